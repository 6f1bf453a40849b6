//! Finds a table's header and its first row, below any comments and titles.

use std::collections::HashSet;

use super::records::{Offset, cells_of, lines};
use super::separator::SampleRow;
use super::{Header, Separator, is_missing, is_number};
use crate::error::{Result, ensure};

pub struct Heading<'a> {
    pub header: Option<Header>,
    /// The header's line, which comes again where files were concatenated.
    pub header_text: Option<&'a str>,
    /// The last comment above the table, if it has a cell for each column. NumPy writes a header so.
    pub comment: Option<Header>,
    pub width: usize,
    pub may_have_header: bool,
    /// Where rows begin. The first may be empty.
    pub rows_start: Offset,
    /// Where the first row that is not empty begins.
    pub first_row: Option<Offset>,
}

fn numbers_in(row: &SampleRow) -> usize {
    row.cells.iter().filter(|cell| is_number(cell)).count()
}

fn column<'a>(rows: &'a [SampleRow], column: usize) -> impl Iterator<Item = &'a str> + Clone {
    rows.iter().map(move |row| row.cells.get(column).map_or("", String::as_str))
}

fn has_distinct_first_cells(rows: &[SampleRow]) -> bool {
    column(rows, 0).filter(|cell| !cell.is_empty()).collect::<HashSet<_>>().len() == rows.len()
}

fn counts_from(first: usize, rows: &[SampleRow]) -> bool {
    column(rows, 0).zip(first..).all(|(cell, number)| cell == number.to_string())
}

/// Whether the first of the rows is a header, though its words are unknown.
fn is_unknown_header(rows: &[SampleRow]) -> bool {
    let [row, below @ ..] = rows else { return false };
    let Some(last) = below.last() else { return false };
    let is_of_numbers = |at: usize| {
        let mut cells = column(below, at).filter(|cell| !is_missing(cell)).peekable();
        cells.peek().is_some() && cells.all(is_number)
    };
    let has_words = row.cells.iter().any(|cell| !is_missing(cell));
    let recurs = below.iter().flat_map(|other| &other.cells).any(|cell| !cell.is_empty() && row.cells.contains(cell));
    let is_unlike_data = has_words && numbers_in(row) == 0 && !recurs && (0..row.cells.len()).any(is_of_numbers);
    // pandas and R leave the cell above the index empty. A row that lacks its first value looks much the same.
    let is_above_index = row.cells.len() > 1
        && row.cells[0].is_empty()
        && has_words
        && column(below, 0).all(|cell| !cell.is_empty())
        && (numbers_in(row) == 0
            || Header::new(row.cells.clone()).is_numbered() && has_distinct_first_cells(below)
            || below.len() > 1 && counts_from(0, below) && !row.text.contains('.'));
    row.cells.len() >= last.cells.len() && (is_above_index || is_unlike_data)
}

/// R's `write.table` puts no cell above the row names, so its header is one cell short.
fn is_r_header(rows: &[SampleRow], separator: Separator) -> bool {
    let [row, below @ ..] = rows else { return false };
    let is_quoted = row.text.starts_with('"') && below.iter().all(|other| other.text.starts_with('"'));
    let is_prose = row.cells.len() < 2 || row.text.contains(", ");
    let has_row_names = if separator == Separator::Spaces {
        Header::new(row.cells.clone()).is_numbered() && counts_from(1, below)
    } else {
        counts_from(1, below)
            || below.iter().all(|other| numbers_in(other) == row.cells.len() && !is_number(&other.cells[0]))
    };
    !below.is_empty()
        && below.iter().all(|other| other.cells.len() == row.cells.len() + 1)
        && numbers_in(row) == 0
        && has_distinct_first_cells(below)
        && (is_quoted || !is_prose && has_row_names)
}

/// The number of titles above the table, and the row that is its header.
fn find_header(rows: &[SampleRow], separator: Separator, is_known: impl Fn(&Header) -> bool) -> (usize, Option<usize>) {
    let last = &rows[rows.len() - 1];
    // A title is one cell, unless spaces part it. Then it must not look like a row that is broken.
    let is_title = |row: &&SampleRow| match (separator, &row.cells[..]) {
        (Separator::Spaces, cells) => cells.len() > last.cells.len() + 1 && 2 * numbers_in(row) < cells.len(),
        (_, [only]) => last.cells.len() > 1 && !is_missing(only) && !only.split_whitespace().all(is_number),
        _ => false,
    };
    let titles = rows.iter().take_while(is_title).count();
    // Above a header, any line that is mostly words is a title.
    let wordy = rows.iter().take_while(|row| is_title(row) || 2 * numbers_in(row) < row.cells.len()).count();
    let candidates = 0..(1 + if numbers_in(last) == 0 { titles.max(2) } else { wordy }).min(rows.len());
    let is_below_titles = |&at: &usize| {
        let is_no_row = |row: &SampleRow| row.cells.len() != last.cells.len() || numbers_in(row) < numbers_in(last);
        rows[titles.min(at)..at].iter().all(is_no_row)
    };
    // Among labels `y` and `n`, the first `y` is no header.
    let is_a_value = |at: usize| {
        last.cells.len() == 1
            && numbers_in(last) == 0
            && column(&rows[at + 1..], 0).any(|cell| rows[at].cells == [cell])
    };
    let known = candidates.clone().find(|&at| is_known(&Header::new(rows[at].cells.clone())) && !is_a_value(at));
    let unknown = || candidates.clone().find(|&at| is_unknown_header(&rows[at..])).filter(is_below_titles);
    (titles, known.filter(is_below_titles).or_else(unknown))
}

impl<'a> Heading<'a> {
    /// `is_known` recognises a header by its words. `has_header` settles whether there is one.
    pub fn of(
        text: &'a str,
        separator: Separator,
        has_header: Option<bool>,
        is_known: impl Fn(&Header) -> bool,
    ) -> Result<Self> {
        let rows = separator.sample(text);
        ensure!(!rows.is_empty(), "expected a table, found no rows");
        let last = &rows[rows.len() - 1];
        let lacks_a_cell = has_header != Some(false)
            && (is_r_header(&rows, separator)
                || rows.len() > 1
                    && is_known(&Header::new(rows[0].cells.clone()))
                    && counts_from(1, &rows[1..])
                    && rows[1..].iter().all(|row| row.cells.len() == rows[0].cells.len() + 1));
        let (titles, found) = if lacks_a_cell { (0, Some(0)) } else { find_header(&rows, separator, &is_known) };
        let header_at = has_header.map_or(found, |has_one| has_one.then(|| found.unwrap_or(titles)));
        let (header_row, first) = (header_at.and_then(|at| rows.get(at)), header_at.map_or(titles, |at| at + 1));
        let data = &rows[first.min(rows.len())..];

        // SNAP and NumPy write the header as the last comment.
        let above = lines(text).take_while(|(number, _)| *number < rows[0].start.line);
        let comment = above.filter(|(_, line)| super::is_comment(line)).last();
        let commented = comment.map(|(_, line)| line.trim_start_matches(['#', '%', ' ']));
        let commented = commented.map(|line| Header::new(cells_of(line, Separator::of(line))));
        let commented = commented.filter(|header| has_header.is_none() && header.names.len() == last.cells.len());

        let index_cell = lacks_a_cell.then(String::new);
        let header = header_row.map(|row| Header::new(index_cell.into_iter().chain(row.cells.clone()).collect()));
        let header = header.or_else(|| commented.clone().filter(is_known));
        // A row may end in empty cells, which spaces cannot show.
        let widest = data.iter().take(if separator == Separator::Spaces { 1 } else { data.len() });
        let widest = widest.map(|row| row.cells.len()).max().unwrap_or(0);
        let first_row = data.first().map(|row| row.start);
        Ok(Self {
            width: header.as_ref().map_or(widest, |header| header.names.len()),
            may_have_header: header.is_none() && has_header.is_none() && numbers_in(last) == 0,
            header_text: header_row.filter(|row| numbers_in(row) == 0 && row.cells.len() > 1).map(|row| row.text),
            // With spaces between its cells, any remark of the right length would pass.
            comment: commented.filter(|header| {
                separator != Separator::Spaces
                    && header.names.iter().all(|name| !name.contains([' ', ':']) && !is_number(name))
            }),
            header,
            rows_start: match (header_row, first_row) {
                (Some(row), _) => row.end,
                (None, Some(first_row)) if titles > 0 => first_row,
                (None, _) if titles > 0 => last.end,
                (None, _) => Offset::START,
            },
            first_row,
        })
    }
}
