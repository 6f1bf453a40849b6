//! A table's rows, below its header.

use std::borrow::Cow;

use super::cells::{Separator, is_comment, lines};
use super::heading::{Heading, words};
use super::numbers::{Numbers, quoted};
use crate::error::{Place, Result, ensure, error};

pub struct Row<'a, 'b> {
    pub line: usize,
    cells: &'b [Cow<'a, str>],
}

impl Row<'_, '_> {
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |cell| cell)
    }
}

pub struct Table<'a> {
    pub separator: Separator,
    /// In lower case, with only letters and digits.
    pub header: Option<Vec<String>>,
    pub width: usize,
    /// Whether the first row may be a header whose words are unknown, since the data is words too.
    pub may_have_header: bool,
    pub first_line: usize,
    /// From the first row on.
    pub body: &'a str,
    text: &'a str,
}

impl<'a> Table<'a> {
    /// `is_known` recognises a header by its words. `has_header` settles it.
    pub fn new(text: &'a str, has_header: Option<bool>, is_known: impl Fn(&[String]) -> bool) -> Result<Self> {
        let heading = Heading::of(text, has_header, is_known)?;
        let Heading { separator, header, width, may_have_header, .. } = heading;
        let from = |(number, line): (usize, &str)| (number, &text[line.as_ptr().addr() - text.as_ptr().addr()..]);
        let (first_line, body) = heading.first_row.map_or((0, ""), from);
        Ok(Self { separator, header, width, may_have_header, first_line, body, text })
    }

    /// No cells for a row that is all empty. Those past the last are empty.
    fn split(&self, line: &'a str, cells: &mut Vec<Cow<'a, str>>) -> Result<()> {
        self.separator.split(line, cells)?;
        let is_numbers =
            || line.split_whitespace().all(Numbers::is_one) && line.split_whitespace().count() == self.width;
        if self.separator == Separator::One('\t') && cells.len() != self.width && is_numbers() {
            // Lists of numbers mix tabs and spaces freely.
            Separator::Spaces.split(line, cells)?;
        }
        // Without its separators, a short row does not say which cell it lacks.
        let separators = || line.matches(|letter| Separator::One(letter) == self.separator).count();
        let (width, found) = (self.width, cells.len());
        let fits = found == width || found == 0 || found < width && separators() + 1 >= width;
        ensure!(fits, "expected {width} cells between {}, found {}", self.separator, quoted(line.trim()));
        Ok(())
    }

    pub fn for_each_row(&self, mut take: impl FnMut(Row) -> Result<()>) -> Result<()> {
        let mut cells = Vec::new();
        for (number, text) in lines(self.body).filter(|(_, line)| !is_comment(line)) {
            let line = self.first_line + number - 1;
            self.split(text, &mut cells).at(format_args!("line {line}"))?;
            if !cells.is_empty() {
                take(Row { line, cells: &cells }).at(format_args!("line {line}"))?;
            }
        }
        Ok(())
    }

    /// Where ids are names, a comment such as `#rust,#gpu` could be a row.
    pub fn refuse_comments_like_rows(&self) -> Result<()> {
        let mut cells = Vec::new();
        for (number, line) in lines(self.text).filter(|(_, line)| is_comment(line)) {
            let is_name = line.trim_start()[1..].starts_with(char::is_alphanumeric);
            if is_name && self.split(line, &mut cells).is_ok() && self.header != Some(words(&cells)) {
                let fix = "put a space after the mark, or quotes around the name";
                return Err(error!(Input, "line {number}: {} may be a comment or a row; {fix}", quoted(line)));
            }
        }
        Ok(())
    }
}
