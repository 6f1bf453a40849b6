//! Finds a table's separator, its header and its first row, below any comments and titles.

use std::borrow::Cow;

use super::cells::{Separator, is_comment, lines};
use super::numbers::Numbers;
use crate::error::{Result, ensure};

/// The lines that are looked at. The last is surely data.
const SAMPLE: usize = 20;

type Cells<'a> = Vec<Cow<'a, str>>;

pub struct Heading<'a> {
    pub separator: Separator,
    pub header: Option<Vec<String>>,
    pub width: usize,
    pub may_have_header: bool,
    pub first_row: Option<(usize, &'a str)>,
}

pub fn words(cells: &[Cow<str>]) -> Vec<String> {
    let plain =
        |cell: &Cow<str>| cell.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect();
    cells.iter().map(plain).collect()
}

/// A title may have a stray quote. In a row it is an error later.
fn cells_of(line: &str, separator: Separator) -> Cells<'_> {
    let mut cells = Vec::new();
    separator.split(line, &mut cells).map_or_else(|_| vec![line.into()], |()| cells)
}

fn numbers_in(row: &Cells) -> usize {
    row.iter().filter(|cell| Numbers::is_one(cell)).count()
}

/// Whether the first of the rows is a header, though its words are unknown.
fn heads(rows: &[Cells]) -> bool {
    let [row, below @ .., last] = rows else { return false };
    let below = || below.iter().chain([last]);
    let is_of_numbers = |column: usize| {
        let mut cells = below().filter_map(|row| row.get(column)).filter(|cell| !cell.is_empty()).peekable();
        cells.peek().is_some() && cells.all(|cell| Numbers::is_one(cell))
    };
    // pandas leaves the first cell empty, and numbers the other columns.
    let is_of_pandas =
        row.len() > 1 && row[0].is_empty() && below().all(|row| !row.first().is_none_or(|cell| cell.is_empty()));
    let is_unlike_data = numbers_in(row) == 0 && !below().flatten().any(|cell| !cell.is_empty() && row.contains(cell));
    row.len() >= last.len() && (is_of_pandas || is_unlike_data && (0..row.len()).any(is_of_numbers))
}

impl<'a> Heading<'a> {
    pub fn of(text: &'a str, has_header: Option<bool>, is_known: impl Fn(&[String]) -> bool) -> Result<Self> {
        let is_filled = |line: &str| line.contains(|letter: char| !letter.is_whitespace() && !",;|\"".contains(letter));
        let sample: Vec<_> =
            lines(text).filter(|(_, line)| !is_comment(line) && is_filled(line)).take(SAMPLE).collect();
        ensure!(!sample.is_empty(), "expected a table, found no rows");
        // The most common, so that no title and no broken line decides it.
        let separators: Vec<_> = sample.iter().map(|(_, line)| Separator::of(line)).collect();
        let votes = |own: &Separator| separators.iter().filter(|&other| other == own).count();
        let separator = separators.iter().copied().max_by_key(votes).unwrap_or(Separator::Spaces);
        let rows: Vec<_> = sample.iter().map(|(_, line)| cells_of(line, separator)).collect();
        let last = &rows[rows.len() - 1];

        // A title is one cell, unless spaces part it. Then it must not look like a row that is broken.
        let is_title = |row: &&Cells| match separator {
            Separator::One(_) => row.len() == 1 && last.len() > 1 && !row[0].split_whitespace().all(Numbers::is_one),
            Separator::Spaces => row.len() > last.len() + 1 && 2 * numbers_in(row) < row.len(),
        };
        let titles = rows.iter().take_while(is_title).count();
        // Above a header, any line that is mostly words is a title.
        let wordy = rows.iter().take_while(|row| is_title(row) || 2 * numbers_in(row) < row.len()).count();
        let above = ..(1 + if numbers_in(last) == 0 { titles.max(2) } else { wordy }).min(rows.len());
        let is_below_titles = |&at: &usize| {
            rows[titles.min(at)..at].iter().all(|row| row.len() != last.len() || numbers_in(row) < numbers_in(last))
        };
        let known = rows[above].iter().position(|row| is_known(&words(row))).filter(is_below_titles);
        let found = known.or_else(|| (0..above.end).find(|&at| heads(&rows[at..])).filter(is_below_titles));
        let header = has_header.map_or(found, |has_one| has_one.then(|| found.unwrap_or(titles)));
        let first = header.map_or(titles, |header| header + 1);

        // SNAP and NumPy write the header as the last comment.
        let commented = lines(text).take_while(|(number, _)| *number < sample[0].0).last();
        let commented = commented.map(|(_, line)| line.trim_start_matches(['#', '%', ' ']));
        let commented = commented.map(|line| words(&cells_of(line, Separator::of(line))));
        let commented = commented.filter(|words| has_header.is_none() && words.len() == last.len() && is_known(words));
        let header = header.and_then(|at| rows.get(at)).map(|row| words(row)).or(commented);
        Ok(Self {
            separator,
            width: header.as_ref().map_or_else(|| width(&rows[first.min(rows.len())..], separator), Vec::len),
            may_have_header: header.is_none() && has_header.is_none() && numbers_in(last) == 0,
            header,
            first_row: sample.get(first).copied(),
        })
    }
}

/// The first row's, unless that may end in empty cells.
fn width(rows: &[Cells], separator: Separator) -> usize {
    let counted = if separator == Separator::Spaces { 1 } else { rows.len() };
    rows.iter().take(counted).map(Vec::len).max().unwrap_or(0)
}
