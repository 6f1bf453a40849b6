//! What parts the cells of a table, and how it is told from the first rows.

use csv::StringRecord;

use super::records::{LineKind, Offset, Records, is_comment, lines};

/// ASCII's unit separator, which no table uses.
const UNUSED: u8 = 0x1F;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Separator {
    Semicolon,
    Tab,
    Comma,
    Bar,
    /// `::`, as in MovieLens.
    Colons,
    /// Any run of spaces and tabs.
    Spaces,
    /// Each line is one cell.
    None,
}

/// One of a table's first records.
pub struct SampleRow<'a> {
    pub start: Offset,
    pub end: Offset,
    pub text: &'a str,
    pub cells: Vec<String>,
}

/// The records that are looked at to understand a table. The last is surely data.
const SAMPLE_ROWS: usize = 20;

impl Separator {
    /// Commas come late, since beside another separator they are decimal.
    const BY_PREFERENCE: [Self; 5] = [Self::Semicolon, Self::Tab, Self::Colons, Self::Comma, Self::Bar];

    /// The delimiter that the `csv` crate is given.
    pub fn byte(self) -> u8 {
        match self {
            Self::Semicolon => b';',
            Self::Tab => b'\t',
            Self::Comma => b',',
            Self::Bar => b'|',
            Self::Spaces => b' ',
            Self::Colons | Self::None => UNUSED,
        }
    }

    /// Rewrites a record in the plain form that the `csv` crate reads, if its `fields` show that it was in another:
    /// with padding before a quote, with tabs among spaces, or with `::`.
    pub fn respell(self, record: &str, fields: &StringRecord) -> Option<String> {
        if self == Self::Colons {
            return Some(record.replace("::", "\u{1f}"));
        }
        let is_padded = |field: &str| field.starts_with([' ', '\t']) && field.trim_start().starts_with('"');
        let is_needed = if self == Self::Spaces { record.contains('\t') } else { fields.iter().any(is_padded) };
        let is_padding = |letter: char| matches!(letter, ' ' | '\t') && letter as u8 != self.byte();
        let part = |(number, part): (usize, &str)| match self {
            _ if number % 2 == 1 => part.to_owned(),
            Self::Spaces => part.replace('\t', " "),
            _ => part.trim_end_matches(is_padding).to_owned(),
        };
        is_needed.then(|| record.split('"').enumerate().map(part).collect::<Vec<_>>().join("\""))
    }

    /// The first records that are not all empty, as this separator splits them.
    pub fn sample(self, text: &str) -> Vec<SampleRow<'_>> {
        let (mut records, mut sample) = (Records::new(text, Offset::START, self, true), Vec::new());
        while sample.len() < SAMPLE_ROWS
            && let Some(line) = records.next_line()
        {
            if line.kind == LineKind::Record && line.text.contains(|letter: char| !",;|\" \t".contains(letter)) {
                // A title may have a stray quote. In a row it is an error later.
                let cells = if line.split.is_ok() { records.cells.to_vec() } else { vec![line.text.to_owned()] };
                sample.push(SampleRow { start: line.start, end: records.next, text: line.text, cells });
            }
        }
        sample
    }

    /// The separator that gives the most rows the same number of cells, so that no title or broken row decides it.
    pub fn of(text: &str) -> Self {
        let top = || lines(text).map(|(_, line)| line).filter(|line| !is_comment(line)).take(SAMPLE_ROWS);
        let mut best = (Self::Spaces, 0.0);
        for separator in Self::BY_PREFERENCE {
            let letter = if separator == Self::Colons { ':' } else { separator.byte().into() };
            let agreement = if top().any(|line| line.contains(letter)) { separator.agreement(text) } else { 0.0 };
            if agreement > best.1 {
                best = (separator, agreement);
            }
        }
        best.0
    }

    /// The share of the first rows that have the commonest width, or 0 if it is missing from most.
    fn agreement(self, text: &str) -> f64 {
        let sample = self.sample(text);
        let width = |row: &SampleRow| {
            let unquoted = row.text.trim_matches(' ').split('"').step_by(2);
            let marks: usize = unquoted.map(|part| part.matches(char::from(self.byte())).count()).sum();
            match self {
                // Names hold `::` too, as in C++ and IPv6.
                Self::Colons if row.cells.len() > 2 && row.cells[0].parse::<u64>().is_ok() => row.cells.len(),
                Self::Colons => 1,
                _ if marks == 0 && row.text.matches('"').count().is_multiple_of(2) => 1,
                _ if row.cells.iter().any(|cell| cell.contains('\t')) && !row.text.contains('"') => 1,
                Self::Tab if !row.text.trim().contains('\t') && !row.text.ends_with('\t') => 1,
                // A row may end in empty cells.
                _ => row.cells.len().max(1 + marks),
            }
        };
        let widths: Vec<_> = sample.iter().map(width).filter(|&width| width > 1).collect();
        let commonest = widths.iter().map(|width| widths.iter().filter(|other| *other == width).count()).max();
        let is_used =
            2 * widths.len() >= sample.len() || sample.last().is_some_and(|last| width(last) > 1) && widths.len() > 1;
        commonest.filter(|_| is_used).map_or(0.0, |count| count as f64 / sample.len() as f64)
    }
}

impl std::fmt::Display for Separator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Semicolon => "semicolons",
            Self::Tab => "tabs",
            Self::Comma => "commas",
            Self::Bar => "bars",
            Self::Colons => "double colons",
            Self::Spaces => "spaces",
            Self::None => "line ends",
        })
    }
}
