//! Lines, and the cells of a line. A CSV library would know neither runs of spaces nor padding around quotes.

use std::borrow::Cow;

use crate::error::{Result, ensure, error};

/// Each line that is not blank, with its number from 1. Lines end in LF, CRLF or CR.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> + Clone {
    let all = text.split('\n').flat_map(|line| line.trim_end_matches('\r').split('\r'));
    (1..).zip(all).filter(|(_, line)| !line.trim().is_empty())
}

pub fn is_comment(line: &str) -> bool {
    line.trim_start().starts_with(['#', '%'])
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Separator {
    One(char),
    Spaces,
}

impl Separator {
    /// Commas come late, since beside another separator they are decimal.
    pub fn of(line: &str) -> Self {
        let is_used = |&letter: &char| line.trim().split('"').step_by(2).any(|unquoted| unquoted.contains(letter));
        [';', '\t', ',', '|'].into_iter().find(is_used).map_or(Self::Spaces, Self::One)
    }

    fn is(self, letter: char) -> bool {
        match self {
            Self::One(own) => letter == own,
            Self::Spaces => letter.is_whitespace(),
        }
    }

    /// Without padding or quotes, and without the empty cells that end the line.
    pub fn split<'a>(self, line: &'a str, cells: &mut Vec<Cow<'a, str>>) -> Result<()> {
        let is_padding = |letter: char| letter.is_whitespace() && (self == Self::Spaces || !self.is(letter));
        let mut rest = Some(line);
        cells.clear();
        while let Some(text) = rest.map(|text| text.trim_start_matches(is_padding)) {
            let (inside, after) = text.strip_prefix('"').map_or(Ok((None, text)), unquoted)?;
            let (plain, next) = after.split_once(|letter| self.is(letter)).map_or((after, None), |(a, b)| (a, Some(b)));
            ensure!(inside.is_none() || plain.trim().is_empty(), "expected a separator after a closing quote");
            cells.push(inside.unwrap_or(plain.trim().into()));
            rest = next;
        }
        cells.truncate(cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1));
        Ok(())
    }
}

/// The cell that an opening quote began, and what follows it. Two quotes inside stand for one.
fn unquoted(text: &str) -> Result<(Option<Cow<'_, str>>, &str)> {
    let mut end = 0;
    loop {
        end += text[end..].find('"').ok_or_else(|| error!(Input, "a quote is not closed on its line"))?;
        if !text[end + 1..].starts_with('"') {
            let inside = text[..end].trim();
            let cell = if inside.contains('"') { inside.replace("\"\"", "\"").into() } else { inside.into() };
            return Ok((Some(cell), &text[end + 1..]));
        }
        end += 2;
    }
}

impl std::fmt::Display for Separator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::One(';') => "semicolons",
            Self::One('\t') => "tabs",
            Self::One(',') => "commas",
            Self::One(_) => "bars",
            Self::Spaces => "spaces",
        })
    }
}
