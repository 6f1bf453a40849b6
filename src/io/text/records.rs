//! Text as blank lines, comments and records. The `csv` crate splits each record into cells.

use std::io::{Cursor, SeekFrom};

use csv::{Position, Reader, ReaderBuilder, StringRecord};

use super::Separator;
use super::cell::is_spreadsheet_error;
use crate::error::{Result, ensure, error};

/// Each line that is not blank, with its number from 1. Lines end in LF, CRLF or CR.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> + Clone {
    let all = text.split('\n').flat_map(|line| line.trim_end_matches('\r').split('\r'));
    (1..).zip(all).filter(|(_, line)| !line.trim().is_empty())
}

pub fn is_comment(line: &str) -> bool {
    let line = line.trim_start();
    let first_cell = || line.split([',', ';', '|', '\t', ' ']).next().unwrap_or(line);
    line.starts_with(['#', '%']) && !is_spreadsheet_error(first_cell())
}

fn first_line(text: &str) -> &str {
    &text[..memchr::memchr2(b'\r', b'\n', text.as_bytes()).unwrap_or(text.len())]
}

/// The cells of one record, without their quotes and padding.
#[derive(Default)]
pub struct Cells {
    fields: StringRecord,
    /// The fields that are cells. A run of spaces leaves empty fields, which are not.
    kept: Vec<usize>,
}

impl Cells {
    /// Cells past the last are empty.
    pub fn get(&self, column: usize) -> &str {
        self.kept.get(column).map_or("", |&field| self.fields[field].trim())
    }

    /// The number of cells, with the empty ones at the end.
    pub fn written(&self) -> usize {
        self.kept.len()
    }

    /// The number of cells up to the last that is not empty.
    pub fn filled(&self) -> usize {
        (0..self.written()).rposition(|column| !self.get(column).is_empty()).map_or(0, |last| last + 1)
    }

    pub fn to_vec(&self) -> Vec<String> {
        (0..self.filled()).map(|column| self.get(column).to_owned()).collect()
    }

    pub fn set_to_words(&mut self, line: &str) {
        self.fields = line.split_whitespace().collect();
        self.kept = (0..self.fields.len()).collect();
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum LineKind {
    Blank,
    Comment,
    Record,
}

/// A place in a text.
#[derive(Clone, Copy)]
pub struct Offset {
    pub byte: usize,
    pub line: usize,
}

impl Offset {
    pub const START: Self = Self { byte: 0, line: 1 };
}

pub struct Line<'a> {
    pub kind: LineKind,
    pub start: Offset,
    /// Without its line end. A record spans several lines if a quoted cell does.
    pub text: &'a str,
    /// Why a record could not be split. Reading can go on at the next line.
    pub split: Result<()>,
}

pub struct Records<'a> {
    text: &'a str,
    separator: Separator,
    has_comments: bool,
    pub next: Offset,
    /// Of the latest record.
    pub cells: Cells,
    reader: Reader<Cursor<&'a [u8]>>,
    /// Whether only line ends lie between `reader` and `next`.
    is_in_step: bool,
    /// Reads a record again, once [`Separator::respell`] has rewritten it.
    second_reader: Reader<Cursor<Vec<u8>>>,
}

fn csv_reader<T: AsRef<[u8]>>(separator: Separator, bytes: T) -> Reader<Cursor<T>> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator.byte()).has_headers(false).flexible(true).from_reader(Cursor::new(bytes))
}

fn seek<T: AsRef<[u8]>>(reader: &mut Reader<Cursor<T>>, byte: usize) -> csv::Result<()> {
    let mut position = Position::new();
    position.set_byte(byte as u64);
    reader.seek_raw(SeekFrom::Start(byte as u64), position)
}

impl<'a> Records<'a> {
    pub fn new(text: &'a str, start: Offset, separator: Separator, has_comments: bool) -> Self {
        let (reader, second_reader) = (csv_reader(separator, text.as_bytes()), csv_reader(separator, Vec::new()));
        let cells = Cells::default();
        Self { text, separator, has_comments, next: start, cells, reader, is_in_step: false, second_reader }
    }

    pub fn next_line(&mut self) -> Option<Line<'a>> {
        let start = self.next;
        let mut text = first_line(self.text.get(start.byte..).filter(|rest| !rest.is_empty())?);
        let (kind, split) = if text.trim().is_empty() {
            (LineKind::Blank, Ok(()))
        } else if self.has_comments && is_comment(text) {
            (LineKind::Comment, Ok(()))
        } else {
            (LineKind::Record, self.split(text).map(|record| text = record))
        };
        self.is_in_step &= text.is_empty() || kind == LineKind::Record && split.is_ok();
        let end = start.byte + text.len();
        // Python's csv module ends lines in CR CR LF on Windows, unless it is told not to.
        let line_end = ["\n", "\r\n", "\r\r\n", "\r"].into_iter().find(|mark| self.text[end..].starts_with(mark));
        self.next.byte = end + line_end.map_or(0, str::len);
        self.next.line += 1;
        Some(Line { kind, start, text, split })
    }

    /// Splits the record that begins with `line` into `cells`, and returns its whole text.
    fn split(&mut self, line: &'a str) -> Result<&'a str> {
        let unreadable = |cause: csv::Error| error!(Input, "{cause}");
        let fields = &mut self.cells.fields;
        if !std::mem::replace(&mut self.is_in_step, true) {
            seek(&mut self.reader, self.next.byte).map_err(unreadable)?;
        }
        self.reader.read_record(fields).map_err(unreadable)?;
        let read = self.text.get(self.next.byte..self.reader.position().byte() as usize).unwrap_or(line);
        let record = read.trim_end_matches(['\r', '\n']);
        if let Some(respelled) = self.separator.respell(record, fields) {
            *self.second_reader.get_mut() = Cursor::new(respelled.into_bytes());
            seek(&mut self.second_reader, 0)
                .and_then(|()| self.second_reader.read_record(fields))
                .map_err(unreadable)?;
        }
        // A stray quote would take the rows below it into one cell, and they would be lost.
        for field in fields.iter().filter(|field| read.len() > line.len() + 1 && field.contains(['\r', '\n'])) {
            let written = field.replace('"', "\"\"");
            ensure!(record.contains(&format!("\"{written}\"")), "a quote is not closed");
        }
        let ends_in_quote = fields.iter().next_back().is_some_and(|last| last.ends_with(['\r', '\n']));
        ensure!(!ends_in_quote || record.trim_end().ends_with('"'), "a quote is not closed");
        if record.len() > line.len() {
            self.next.line += lines(record).last().map_or(0, |(number, _)| number - 1);
        }
        let is_cell = |&field: &usize| self.separator != Separator::Spaces || !fields[field].is_empty();
        self.cells.kept.clear();
        self.cells.kept.extend((0..fields.len()).filter(is_cell));
        Ok(record)
    }
}

/// The cells of one line that is no comment. A line that cannot be split is one cell.
pub fn cells_of(line: &str, separator: Separator) -> Vec<String> {
    let mut records = Records::new(line, Offset::START, separator, false);
    match records.next_line() {
        Some(Line { kind: LineKind::Record, split: Ok(()), .. }) => records.cells.to_vec(),
        _ => vec![line.to_owned()],
    }
}
