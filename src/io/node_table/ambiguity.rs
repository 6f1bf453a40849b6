//! Node tables whose rows can be counted in two ways. The graph's nodes decide, or else it is an error.

use std::collections::HashSet;

use super::columns::Survey;
use super::{Content, Request};
use crate::error::{Result, ensure, error, setting};
use crate::io::register::Entry;
use crate::io::text::{Id, RowKind, Separator, Table, is_missing, is_number, lines, quoted};

/// What spreadsheets and pandas call a row of sums.
const TOTAL_NAMES: [&str; 8] = ["total", "totals", "grand total", "sum", "all", "summe", "gesamt", "totale"];

/// Refuses a last row of sums, which would become a node without edges. `features` has `width` values for each of `ids`.
pub fn check_last_row(ids: &[Entry], features: &[f64], width: usize, request: Request) -> Result<()> {
    let [_, _, .., Entry { id: id @ Id::Name(name), place }] = ids else { return Ok(()) };
    let (above, last) = features.split_at(features.len() - width);
    let is_sum = |column: usize| {
        let sum: f64 = above.iter().skip(column).step_by(width).sum();
        sum != 0.0 && (sum - last[column]).abs() <= 1e-3 * sum.abs()
    };
    let is_total = TOTAL_NAMES.contains(&name.to_lowercase().as_str()) && (0..width).any(is_sum);
    ensure!(
        !is_total || (request.has_node)(id),
        "{place}: `{id}` has no edges, and holds the sums of the rows above; remove it, or move it up if it is a node"
    );
    Ok(())
}

/// Whether what was split at spaces is one column of labels such as `Neural Networks`.
pub fn has_spaces_within_labels(table: &Table, request: Request) -> bool {
    let sample = || lines(table.body()).take(20).map(|(_, line)| line.split_whitespace().collect::<Vec<_>>());
    let is_an_id = |words: Vec<&str>| is_number(words[0]) || Id::of(words[0]).is_ok_and(|id| (request.has_node)(&id));
    table.separator == Separator::Spaces
        && request.options.label_column.is_none()
        && !table.body().starts_with('"')
        && table.body().contains(' ')
        && !sample().take(3).any(is_an_id)
}

/// For a table that shows no header: whether its first row is one after all. That may be so if it numbers the columns
/// as pandas does, or if its label is a word that no other row has.
pub fn is_first_row_a_header(table: &Table, request: Request) -> Result<bool> {
    let (mut rows, width) = (table.rows(), table.width);
    let Some(row) = rows.next_filled()? else { return Ok(false) };
    let (place, first) = (row.place, Vec::from_iter((0..width).map(|column| row.cell(column).to_owned())));
    let counts = |cells: &[String]| cells.iter().enumerate().all(|(number, cell)| *cell == number.to_string());
    let is_numbered =
        counts(&first) || width > 1 && !is_number(&first[0]) && !is_missing(&first[0]) && counts(&first[1..]);
    let is_words = request.content == Content::Labels && first.iter().all(|cell| !is_number(cell) && !is_missing(cell));
    if !is_numbered && !is_words {
        return Ok(false);
    }
    let (mut below, mut recurring) = (0, HashSet::new());
    while let Some(row) = rows.next_any()? {
        below += usize::from(row.kind != RowKind::Blank);
        recurring.extend([0, width - 1].into_iter().filter(|&column| row.cell(column) == first[column]));
    }
    if below == 0 || !is_numbered && recurring.contains(&(width - 1)) {
        return Ok(false);
    }
    let cause = if is_numbered {
        "it numbers the columns".to_owned()
    } else {
        format!("no other row has {}", quoted(&first[width - 1]))
    };
    let [yes, no] = [true, false].map(|value| setting("features_header").set_to(value));
    let doubt = error!(Input, "{place}: {cause}, so it may be a header; say which with {yes} or {no}");

    let (options, ids) = (request.options, Survey::of(table, 0, 1)?);
    let is_told_of_ids =
        options.id_column == Some(true) || request.content == Content::Labels || !options.feature_columns.is_empty();
    if width > 1 && options.id_column != Some(false) && ids.is_distinct && (is_told_of_ids || ids.is_mostly_names()) {
        let is_a_node = Id::of(&first[0]).is_ok_and(|id| (request.has_node)(&id));
        return match (recurring.contains(&0), is_a_node) {
            (false, true) => Ok(false),
            (true, _) => Ok(true),
            // A node that has no edges, or a header.
            (false, false) if is_number(&first[0]) == ids.is_mostly_names() => Ok(true),
            (false, false) => Err(doubt),
        };
    }
    match (request.rows.allows(below), request.rows.allows(below + 1)) {
        (true, true) => Err(doubt),
        (is_header, _) => Ok(is_header),
    }
}

/// In a table of one column without ids, a blank line may be a row with an empty cell. Returns the number of rows if
/// the blank lines count, and `None` if they are only spacing.
pub fn rows_with_blank_lines(table: &Table, request: Request) -> Result<Option<usize>> {
    if table.width > 1 {
        return Ok(None);
    }
    // The number of blank lines before each row.
    let (mut rows, mut gaps, mut blanks, mut first_blank) = (table.rows(), Vec::new(), 0, None);
    while let Some(row) = rows.next_any()? {
        if row.kind == RowKind::Blank {
            first_blank.get_or_insert(row.place);
            blanks += 1;
        } else {
            gaps.push(std::mem::take(&mut blanks));
        }
    }
    let (without, with) = (gaps.len(), gaps.len() + gaps.iter().sum::<usize>());
    let is_double_spaced = gaps.len() > 2 && gaps[1..].iter().all(|&gap| gap == gaps[1]) && gaps[1] > 0;
    let Some(place) = first_blank.filter(|_| !is_double_spaced) else { return Ok(None) };
    if !request.rows.allows(without) {
        // The last rows may be blank too.
        return Ok((with..=with + blanks).find(|&rows| request.rows.allows(rows)));
    }
    ensure!(
        with == without || !request.rows.allows(with),
        "{place}: it is blank, and may be a row with no value or only spacing; write `\"\"` there, or remove it"
    );
    Ok(None)
}
