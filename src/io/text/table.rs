//! A table's rows, below its header.
//!
//! Formats that are not delimited text, such as Parquet and the attributes of GraphML, become a [`Table`] through a
//! [`TableWriter`], so that one reader of edges and one of features serve them all.

use std::borrow::Cow;

use super::heading::Heading;
use super::records::{Cells, LineKind, Offset, Records, cells_of, is_comment, lines};
use super::{Header, Separator, is_number, quoted};
use crate::error::{Place as _, Result, ensure, error};

/// Where a row is in the user's file, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Line(usize),
    /// In a format that has no lines.
    Row(usize),
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Line(number) => write!(f, "line {number}"),
            Self::Row(number) => write!(f, "row {number}"),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum RowKind {
    Filled,
    /// Written with separators or quotes, and no values.
    Empty,
    /// A line with nothing on it.
    Blank,
}

pub struct Row<'a> {
    pub place: Place,
    pub kind: RowKind,
    cells: &'a Cells,
}

impl Row<'_> {
    pub fn cell(&self, column: usize) -> &str {
        if self.kind == RowKind::Filled { self.cells.get(column) } else { "" }
    }
}

enum Source {
    Text,
    /// From a [`TableWriter`], with the line of each row if the format has lines.
    Written(Vec<usize>),
}

pub struct Table<'a> {
    pub separator: Separator,
    pub header: Option<Header>,
    /// The last comment above the table, if that may name its columns.
    pub comment: Option<Header>,
    pub width: usize,
    /// Whether the first row may be a header whose words are unknown, since the data is words too.
    pub may_have_header: bool,
    header_text: Option<&'a str>,
    text: Cow<'a, str>,
    rows_start: Offset,
    first_row: Offset,
    source: Source,
}

impl<'a> Table<'a> {
    /// `is_known` recognises a header by its words. `has_header` settles whether there is one.
    pub fn new(text: &'a str, has_header: Option<bool>, is_known: impl Fn(&Header) -> bool) -> Result<Self> {
        Self::with_separator(text, Separator::of(text), has_header, is_known)
    }

    pub fn with_separator(
        text: &'a str,
        separator: Separator,
        has_header: Option<bool>,
        is_known: impl Fn(&Header) -> bool,
    ) -> Result<Self> {
        let Heading { header, header_text, comment, width, may_have_header, rows_start, first_row } =
            Heading::of(text, separator, has_header, is_known)?;
        let first_row = first_row.unwrap_or(Offset { byte: text.len(), ..rows_start });
        let (text, source) = (text.into(), Source::Text);
        Ok(Self {
            separator,
            header,
            comment,
            width,
            may_have_header,
            header_text,
            text,
            rows_start,
            first_row,
            source,
        })
    }

    pub fn is_text(&self) -> bool {
        matches!(self.source, Source::Text)
    }

    /// The text above the first row that is not empty.
    pub fn preamble(&self) -> &str {
        &self.text[..self.first_row.byte]
    }

    /// The text from the first row that is not empty.
    pub fn body(&self) -> &str {
        &self.text[self.first_row.byte..]
    }

    /// For messages: the column's number from 1, or its name where the user's file has no numbered columns.
    pub fn column_label(&self, column: usize) -> String {
        match &self.header {
            Some(header) if !self.is_text() => format!("column {}", quoted(&header.names[column])),
            _ => format!("column {}", column + 1),
        }
    }

    pub fn first_place(&self) -> Place {
        self.place(self.first_row.line, 0)
    }

    fn place(&self, line: usize, row: usize) -> Place {
        match &self.source {
            Source::Text => Place::Line(line),
            Source::Written(lines) => lines.get(row).map_or(Place::Row(row + 1), |&line| Place::Line(line)),
        }
    }

    /// All rows, also the empty ones and blank lines.
    pub fn rows(&self) -> Rows<'_> {
        self.rows_from(self.rows_start)
    }

    fn rows_from(&self, start: Offset) -> Rows<'_> {
        Rows { table: self, records: Records::new(&self.text, start, self.separator, self.is_text()), count: 0 }
    }

    /// Calls `take` with each row that is not empty, and puts the row's place before any error.
    pub fn for_each_row(&self, mut take: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        let mut rows = self.rows();
        while let Some(row) = rows.next_filled()? {
            take(&row).at(row.place)?;
        }
        Ok(())
    }

    /// The first cells of rows from all over the table: its first rows, and in a long one runs at even intervals.
    /// A run ends at a row that cannot be read, which reading the table will report.
    pub fn sample(&self, columns: usize) -> Vec<Vec<String>> {
        const FIRST_ROWS: usize = 256;
        const RUNS: usize = 16;
        const ROWS_IN_RUN: usize = 16;
        let (mut sample, mut reached) = (Vec::new(), 0);
        for run in 0..RUNS {
            let wanted = self.first_row.byte + self.body().len() / RUNS * run;
            let line_end = memchr::memchr(b'\n', &self.text.as_bytes()[wanted..]);
            let byte = if run == 0 { Some(wanted) } else { line_end.map(|end| wanted + end + 1) };
            let Some(byte) = byte.filter(|&byte| byte >= reached) else { continue };
            let mut rows = self.rows_from(Offset { byte, line: 1 });
            for _ in 0..if run == 0 { FIRST_ROWS } else { ROWS_IN_RUN } {
                let Ok(Some(row)) = rows.next_filled() else { break };
                sample.push((0..columns.min(self.width)).map(|column| row.cell(column).to_owned()).collect());
            }
            reached = rows.records.next.byte;
        }
        sample
    }

    /// Refuses a comment such as `#rust,#gpu` that could be a row. `could_be_row` is given its cells.
    pub fn refuse_comments_like_rows(&self, could_be_row: impl Fn(&[String]) -> bool) -> Result<()> {
        for (number, line) in lines(&self.text).filter(|(_, line)| self.is_text() && is_comment(line)) {
            if !line.trim_start()[1..].starts_with(|letter: char| letter.is_alphanumeric()) {
                continue;
            }
            let cells = cells_of(line, self.separator);
            let is_header = self.header.as_ref().is_some_and(|header| header.words == Header::new(cells.clone()).words);
            let fix = "put a space after the mark, or quotes around the name";
            ensure!(
                cells.len() != self.width || is_header || !could_be_row(&cells),
                "line {number}: {} may be a comment or a row; {fix}",
                quoted(line)
            );
        }
        Ok(())
    }
}

pub struct Rows<'a> {
    table: &'a Table<'a>,
    records: Records<'a>,
    count: usize,
}

impl Rows<'_> {
    pub fn next_any(&mut self) -> Result<Option<Row<'_>>> {
        Ok(self.advance()?.map(|(place, kind)| Row { place, kind, cells: &self.records.cells }))
    }

    pub fn next_filled(&mut self) -> Result<Option<Row<'_>>> {
        while let Some((place, kind)) = self.advance()? {
            if kind == RowKind::Filled {
                return Ok(Some(Row { place, kind, cells: &self.records.cells }));
            }
        }
        Ok(None)
    }

    fn advance(&mut self) -> Result<Option<(Place, RowKind)>> {
        while let Some(line) = self.records.next_line() {
            let place = self.table.place(line.start.line, self.count);
            let repeats_header = self.table.header_text == Some(line.text.trim_start_matches('\u{feff}'));
            match line.kind {
                LineKind::Blank => return Ok(Some((place, RowKind::Blank))),
                LineKind::Record if !repeats_header => {
                    self.count += 1;
                    return line
                        .split
                        .and_then(|()| self.check_width(line.text))
                        .at(place)
                        .map(|kind| Some((place, kind)));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    fn check_width(&mut self, text: &str) -> Result<RowKind> {
        let (cells, width, separator) = (&mut self.records.cells, self.table.width, self.table.separator);
        let is_numbers = || text.split_whitespace().all(is_number) && text.split_whitespace().count() == width;
        if separator == Separator::Tab && cells.filled() != width && is_numbers() {
            // Lists of numbers mix tabs and spaces freely.
            cells.set_to_words(text);
        }
        // Without its separators, a short row does not say which cell it lacks.
        let filled = cells.filled();
        let fits = filled == 0 || filled <= width && cells.written() >= width;
        ensure!(fits || width != 1, "expected one value on the line, found {}", quoted(text.trim()));
        ensure!(fits, "expected {width} cells between {separator}, found {}", quoted(text.trim()));
        Ok(if filled == 0 { RowKind::Empty } else { RowKind::Filled })
    }
}

/// Makes a [`Table`] of cells that come from another format.
pub struct TableWriter {
    header: Header,
    writer: csv::Writer<Vec<u8>>,
    lines: Vec<usize>,
}

impl TableWriter {
    pub fn new(names: Vec<String>) -> Self {
        Self { header: Header::new(names), writer: csv::Writer::from_writer(Vec::new()), lines: Vec::new() }
    }

    /// `line` is where the user's file has the row, if it has lines.
    pub fn push<T: AsRef<[u8]>>(&mut self, line: Option<usize>, cells: impl IntoIterator<Item = T>) -> Result<()> {
        self.lines.extend(line);
        self.writer.write_record(cells).map_err(|cause| error!(Input, "{cause}"))
    }

    pub fn finish(self) -> Result<Table<'static>> {
        let text = self.writer.into_inner().ok().and_then(|bytes| String::from_utf8(bytes).ok());
        Ok(Table {
            separator: Separator::Comma,
            width: self.header.names.len(),
            header: Some(self.header),
            comment: None,
            may_have_header: false,
            header_text: None,
            text: text.ok_or_else(|| error!(Input, "its text is not UTF-8"))?.into(),
            rows_start: Offset::START,
            first_row: Offset::START,
            source: Source::Written(self.lines),
        })
    }
}
