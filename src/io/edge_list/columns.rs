//! What each column of an edge list holds, from its header or from the order that lists usually have.

use super::ambiguity::{Profile, check_ends, check_weights};
use super::is_undirected;
use crate::error::{Result, ensure, error, setting};
use crate::io::text::{Header, Table, quoted};
use crate::io::{Column, ReadOptions};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Source,
    Target,
    Weight,
    Relation,
    Feature,
    /// Gephi's `Type`: Directed or Undirected.
    Direction,
    Skip,
}

const NAMES: [(Role, &str); 4] = [
    (
        Role::Source,
        "source src from fromnodeid fromnode fromid sourceid srcid sourcenode start startid head subject u row node1 id1",
    ),
    (
        Role::Target,
        "target dst dest destination to tonodeid tonode toid targetid dstid targetnode end endid tail object v col node2 id2",
    ),
    (Role::Weight, "weight weights edgeweight w value"),
    (Role::Relation, "relation rel edgetype type predicate relationtype relationid"),
];

/// Names of a first column that is about the row, and is no node.
const ROW_NAMES: &str =
    "index idx edgeid eid edge rowid rownumber time timestamp ts unixtime date datetime createdat year day";

fn advice() -> String {
    let example = setting("columns").set_to(["source", "target", "skip"]);
    format!("say what each column holds with {}, as in {example}", setting("columns"))
}

fn role_of(word: &str) -> Option<Role> {
    NAMES.into_iter().find(|(_, names)| names.split(' ').any(|name| name == word)).map(|(role, _)| role)
}

pub fn names_both_ends(header: &Header) -> bool {
    [Role::Source, Role::Target].iter().all(|&end| header.words.iter().any(|word| role_of(word) == Some(end)))
        || (0..header.names.len()).filter(|&column| header.before_id(column).is_some()).count() >= 2
}

pub fn roles(table: &Table, options: &ReadOptions) -> Result<Vec<Role>> {
    let width = table.width;
    ensure!(width >= 2, "{}: expected a source and a target, found one cell", table.first_place());
    // With two columns there is nothing to decide, and the sample would only cost time.
    let sample = if width > 2 { table.sample(32) } else { Vec::new() };
    let is_direction = |column: usize| {
        !sample.is_empty() && sample.iter().all(|row| row.get(column).is_some_and(|cell| is_undirected(cell).is_some()))
    };
    let mut roles = match &table.header {
        _ if !options.columns.is_empty() => options.columns.iter().map(|&column| column.into()).collect(),
        Some(header) if !header.is_numbered() => by_name(table, header, &sample, is_direction)?,
        header => {
            let is_index = |&column: &usize| header.as_ref().is_some_and(|header| header.is_index(column));
            by_position(table, Vec::from_iter((0..width).filter(|column| !is_index(column))), &sample, options)?
        }
    };
    ensure!(
        roles.len() == width,
        "{}: expected {width}, one for each in the file, found {}",
        setting("columns"),
        roles.len()
    );
    for (column, role) in roles.iter_mut().enumerate() {
        if *role == Role::Relation && is_direction(column) {
            *role = Role::Direction;
        }
    }
    let count = |wanted| roles.iter().filter(|&&role| role == wanted).count();
    let is_sound = [Role::Source, Role::Target].map(count) == [1, 1]
        && [Role::Weight, Role::Relation, Role::Direction].into_iter().all(|role| count(role) <= 1);
    ensure!(is_sound, "expected one source, one target, and at most one weight and one relation; {}", advice());
    Ok(roles)
}

/// A source, a target and perhaps a weight, in the given `columns`.
fn by_position(table: &Table, columns: Vec<usize>, sample: &[Vec<String>], options: &ReadOptions) -> Result<Vec<Role>> {
    let place = table.first_place();
    let profile = |own: usize| Profile::of(sample, columns[own]);
    // The ratings of MovieLens: user, item, rating and time.
    let is_ratings = columns.len() == 4 && !options.node_types.is_empty() && profile(3).is_time;
    if columns.len() > 3 && !is_ratings || columns.len() == 3 && profile(2).is_words() {
        let is_square = sample.len() == columns.len() && profile(0).is_number;
        ensure!(
            !is_square || columns.len() == 3,
            "{place}: it has as many rows as columns; save an adjacency matrix with `scipy.io.mmwrite`, or if each row is an edge, {}",
            advice()
        );
        return Err(error!(
            Input,
            "{place}: it has {} columns and no names for them; {}, and give {} if sources and targets are two kinds of node",
            table.width,
            advice(),
            setting("node_types")
        ));
    }
    ensure!(columns.len() >= 2, "{place}: expected a source and a target beside the index, found one cell");
    if let [first, second, third] = columns[..] {
        check_ends(table, [first, second, third], sample, true)?;
        check_weights(table, third, sample)?;
    }
    let mut roles = vec![Role::Skip; table.width];
    columns.iter().zip([Role::Source, Role::Target, Role::Weight]).for_each(|(&column, role)| roles[column] = role);
    Ok(roles)
}

/// Known names have their roles. If no end is named, the first two other columns are the ends.
fn by_name(
    table: &Table,
    header: &Header,
    sample: &[Vec<String>],
    is_direction: impl Fn(usize) -> bool,
) -> Result<Vec<Role>> {
    let known = |column: usize| match role_of(&header.words[column]) {
        _ if header.is_index(column) || header.words[column].is_empty() => Some(Role::Skip),
        None if is_direction(column) => Some(Role::Direction),
        role => role,
    };
    let mut roles: Vec<_> = (0..table.width).map(known).collect();
    let mut unknown: Vec<_> = (0..table.width).filter(|&column| roles[column].is_none()).collect();
    if !roles.iter().any(|role| matches!(role, Some(Role::Source | Role::Target))) {
        while unknown.len() > 2 && ROW_NAMES.split(' ').any(|name| name == header.words[unknown[0]]) {
            unknown.remove(0);
        }
        if let [first, second, third, ..] = unknown[..] {
            check_ends(table, [first, second, third], sample, false)?;
        }
        unknown.iter().zip([Role::Source, Role::Target]).for_each(|(&column, end)| roles[column] = Some(end));
    }
    let left_out = |column: usize| {
        log::warn!("the column {} is of no known kind, and is left out; {}", quoted(&header.names[column]), advice());
        Role::Skip
    };
    Ok(roles.into_iter().enumerate().map(|(column, role)| role.unwrap_or_else(|| left_out(column))).collect())
}

impl From<Column> for Role {
    fn from(column: Column) -> Self {
        match column {
            Column::Source => Self::Source,
            Column::Target => Self::Target,
            Column::Weight => Self::Weight,
            Column::Relation => Self::Relation,
            Column::Feature => Self::Feature,
            Column::Skip => Self::Skip,
        }
    }
}
