//! Edge lists that can be read in two ways. Each check returns an error unless the rest of the file decides.

use std::collections::HashSet;

use rayon::prelude::*;

use super::Listed;
use crate::error::{Result, ensure, setting};
use crate::io::text::{Id, Separator, Table, is_missing, is_number, lines, quoted, value_of};
use crate::process::threads;

/// Seconds since 1970, from 1985 on. Milliseconds and finer units lie above it too.
const EARLIEST_TIME: f64 = 4.7e8;

/// What a sample of one column looks like.
pub struct Profile {
    pub is_number: bool,
    /// Whether all are whole numbers from 0 up, as ids are.
    is_whole: bool,
    /// Whether all are dates, times of day, or numbers that lie close together and could be Unix times.
    pub is_time: bool,
    has_numbers: bool,
    distinct: HashSet<String>,
    /// Of the cells that are numbers.
    values: Vec<f64>,
}

/// Such as `2024-01-31`, `31/01/2024 12:00` or `12:00:05`.
fn is_date(cell: &str) -> bool {
    let start = cell.split([' ', 'T']).next().unwrap_or(cell);
    let parts = |mark| start.split(mark).map(|part| part.parse::<u16>().is_ok()).eq([true; 3]);
    ['-', '/', '.', ':'].into_iter().any(parts)
}

impl Profile {
    pub fn of(sample: &[Vec<String>], column: usize) -> Self {
        let cells: Vec<_> = sample.iter().filter_map(|row| row.get(column)).filter(|cell| !is_missing(cell)).collect();
        let values: Vec<_> = cells.iter().filter_map(|cell| value_of(cell)).collect();
        let is_number = !cells.is_empty() && values.len() == cells.len();
        let is_unix_time = |unit: f64| values.iter().all(|value| (EARLIEST_TIME..4e9).contains(&(value / unit)));
        Self {
            is_number,
            is_whole: is_number
                && cells.len() == sample.len()
                && values.iter().all(|value| value.fract() == 0.0 && *value >= 0.0),
            is_time: is_number && [1.0, 1e3, 1e6, 1e9].into_iter().any(is_unix_time)
                || !cells.is_empty() && cells.iter().all(|cell| is_date(cell)),
            has_numbers: !values.is_empty(),
            distinct: cells.into_iter().cloned().collect(),
            values,
        }
    }

    pub fn is_words(&self) -> bool {
        !self.has_numbers && !self.distinct.is_empty()
    }

    fn largest(&self) -> f64 {
        self.values.iter().copied().fold(0.0, f64::max)
    }

    /// Whether this column and `other` could hold ids of the same nodes.
    fn could_share_ids_with(&self, other: &Self) -> bool {
        let [own, theirs] = [self, other].map(|profile| profile.largest() + 2.0);
        let is_alike = self.is_whole && other.is_whole && own <= 3.0 * theirs && theirs <= 3.0 * own;
        is_alike || self.is_words() && other.is_words() && !self.is_time && !other.is_time
    }
}

/// Stops at the first value that comes twice, which in a column of sources is soon.
fn has_no_repeats(table: &Table, column: usize) -> bool {
    let (mut rows, mut seen) = (table.rows(), HashSet::new());
    while let Ok(Some(row)) = rows.next_filled() {
        if !seen.insert(row.cell(column).to_owned()) {
            return false;
        }
    }
    true
}

/// The advice that gives `columns` these `roles`, and skips the others.
fn spelled(table: &Table, columns: &[usize], roles: &[&str]) -> String {
    let role = |column| columns.iter().position(|&own| own == column).map_or("skip", |own| roles[own]);
    setting("columns").set_to(Vec::from_iter((0..table.width.min(12)).map(role))).to_string()
}

/// Of three `columns` whose roles no name gives, the first two are taken for the ends. This refuses a table in which
/// the first may number or time the rows, or the second may be the relation of a triple.
pub fn check_ends(table: &Table, columns: [usize; 3], sample: &[Vec<String>], third_is_weight: bool) -> Result<()> {
    let [first, second, third] = columns.map(|column| Profile::of(sample, column));
    let place = table.first_place();
    let plain = spelled(table, &columns, &["source", "target", if third_is_weight { "weight" } else { "skip" }]);

    let numbers_rows = || {
        let is_rising = first.is_whole && first.values.is_sorted_by(|a, b| a < b);
        let is_titled = table.header.as_ref().is_some_and(|header| {
            header.words[columns[0]] == "id"
                || header.before_id(columns[0]).is_some() && header.before_id(columns[1]).is_none()
        });
        // Among a few rows, distinct sources are no surprise.
        let least_rows = if is_titled {
            1
        } else if is_rising {
            3
        } else {
            8
        };
        // Data frames seldom write spaces, and a list that someone typed is often a path with weights.
        let is_typed = table.separator == Separator::Spaces && !table.body().starts_with('"');
        let could_be_ends = second.could_share_ids_with(&third)
            || !is_typed && [&second, &third].iter().all(|end| end.is_whole || end.is_words()) && !third.is_time;
        let overlap = !is_typed || 2 * second.distinct.intersection(&third.distinct).count() > third.distinct.len();
        sample.len() >= least_rows
            && first.distinct.len() == sample.len()
            && (third.distinct.len() > 1 || !third_is_weight)
            && could_be_ends
            && overlap
            && has_no_repeats(table, columns[0])
    };
    let has_few = 2 * second.distinct.len() <= third.distinct.len()
        && third.distinct.len() >= 4
        && 2.0 * second.largest() <= third.largest();
    let is_triple = match first.could_share_ids_with(&third) || first.is_whole && third.is_whole && second.is_words() {
        true if first.is_whole => second.is_words() || second.is_whole && has_few,
        true => first.distinct.is_disjoint(&second.distinct) && !first.distinct.is_disjoint(&third.distinct),
        false => false,
    };
    // Words between two columns of numbers are no node.
    let mut readings = Vec::from_iter((!is_triple || !second.is_words() || first.is_words()).then_some(plain));
    let mut doubts = Vec::new();
    if first.is_time && !second.is_time || !(is_triple && second.is_words()) && numbers_rows() {
        readings.push(spelled(table, &columns, &["skip", "source", "target"]));
        doubts.push(format!("column {} may be an index or a time", columns[0] + 1));
    }
    if is_triple {
        readings.push(spelled(table, &columns, &["source", "relation", "target"]));
        doubts.push(format!("column {} may be the relation of a triple", columns[1] + 1));
    }
    ensure!(
        doubts.is_empty(),
        "{place}: {}; say what the columns are, with {}",
        doubts.join(", and "),
        readings.join(" or ")
    );
    Ok(())
}

/// Refuses to take a third column of times for weights.
pub fn check_weights(table: &Table, column: usize, sample: &[Vec<String>]) -> Result<()> {
    let columns = [column - 2, column - 1, column];
    ensure!(
        !Profile::of(sample, column).is_time,
        "{}: column {} may be weights or times; say which with {} or {}",
        table.first_place(),
        column + 1,
        spelled(table, &columns, &["source", "target", "weight"]),
        spelled(table, &columns, &["source", "target", "skip"])
    );
    Ok(())
}

/// Whether the first row is `0,1` or `0,1,2`, which is also how pandas heads columns that have no names.
fn first_row_counts_columns(table: &Table) -> bool {
    let mut rows = table.rows();
    let first = rows.next_filled().ok().flatten();
    first.is_some_and(|row| (0..table.width).all(|column| row.cell(column) == column.to_string()))
}

pub fn has_numbered_header_over_names(table: &Table) -> bool {
    let has_names = |sample: &[Vec<String>]| {
        sample.len() > 1 && (0..table.width.min(3)).any(|column| sample[1..].iter().all(|row| !is_number(&row[column])))
    };
    table.header.is_none() && first_row_counts_columns(table) && has_names(&table.sample(3))
}

/// Zero if each edge is listed as often as its reverse, and almost surely not otherwise.
fn asymmetry(edges: &[(u32, u32)]) -> u64 {
    let mixed = |source: u32, target: u32| {
        let bits = (u64::from(source) << 32 | u64::from(target)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        (bits ^ bits >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9).rotate_left(31).wrapping_mul(0x94D0_49BB_1331_11EB)
    };
    let difference = |&(source, target): &(u32, u32)| mixed(source, target).wrapping_sub(mixed(target, source));
    threads::parallel(|| edges.par_iter().map(difference).reduce(|| 0, u64::wrapping_add))
}

/// Whether a first row that counts the columns may be pandas' header.
fn may_be_numbered_header(table: &Table, listed: &Listed) -> bool {
    let [first, rest @ ..] = &listed.edges[..] else { return false };
    // pandas writes no comment or title above its header, and a symmetric list needs each of its edges.
    let rest_asymmetry = asymmetry(rest);
    if rest.is_empty() || !table.preamble().trim().is_empty() || rest_asymmetry.wrapping_add(asymmetry(&[*first])) == 0
    {
        return false;
    }
    let is_symmetric_without = rest_asymmetry == 0 && rest.len() >= 4;
    let source = |edge: &(u32, u32)| listed.id(edge.0).number();
    let target = |edge: &(u32, u32)| listed.id(edge.1).number();
    // Published lists have spaces or tabs, and begin with this edge because they are sorted.
    match table.separator {
        Separator::Spaces => is_symmetric_without,
        Separator::Tab if table.width == 2 => {
            is_symmetric_without || !(listed.edges.is_sorted_by_key(source) || listed.edges.is_sorted_by_key(target))
        }
        _ => true,
    }
}

/// Whether the first row may give the numbers of nodes and of edges, as some programs expect.
fn may_be_sizes(listed: &Listed) -> bool {
    let [(nodes, edges), rest @ ..] = &listed.edges[..] else { return false };
    let (nodes, edges) = (listed.id(*nodes).number(), listed.id(*edges).number());
    let is_within = |end: u32| listed.id(end).number().is_some_and(|id| Some(id) <= nodes);
    rest.len() > 1
        && edges == Some(rest.len() as u64)
        && rest.iter().all(|edge| is_within(edge.0) && is_within(edge.1))
        && rest.iter().any(|edge| listed.id(edge.0).number() < nodes)
}

/// For a table with no header: refuses a first row that may be one, or notes it where other files may decide.
pub fn check_first_row(table: &Table, listed: &mut Listed) -> Result<()> {
    let [yes, no] = [true, false].map(|value| setting("header").set_to(value));
    let (place, fix) = (table.first_place(), format!("say which with {yes} or {no}"));
    let row = || quoted(lines(table.body()).next().map_or("", |(_, line)| line));
    ensure!(
        !(first_row_counts_columns(table) && may_be_numbered_header(table, listed)),
        "{place}: {} may be an edge, or the header that pandas gives unnamed columns; {fix}",
        row()
    );
    ensure!(!may_be_sizes(listed), "{place}: {} may be an edge, or a header that counts nodes and edges; {fix}", row());
    if let [(source, target), rest @ ..] = &listed.edges[..] {
        let is_new = |end: &u32| {
            matches!(listed.id(*end), Id::Name(_)) && !rest.iter().any(|edge| edge.0 == *end || edge.1 == *end)
        };
        listed.possible_header = (table.may_have_header && is_new(source) && is_new(target)).then_some(place);
    }
    Ok(())
}
