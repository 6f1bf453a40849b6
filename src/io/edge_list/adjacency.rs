//! Adjacency lists: on each line a node, and then the nodes that its edges lead to.

use super::Listed;
use crate::Error;
use crate::error::{Place as _, Result, ensure, error, setting};
use crate::io::register::Register;
use crate::io::text::{Place, Separator, Table, is_comment, lines};

/// `networkx.write_adjlist` begins with the command line, the time and the graph's name, as comments.
pub fn is_by_networkx(text: &str) -> bool {
    let mut top = lines(text).map(|(_, line)| line);
    top.next().is_some_and(|line| line.starts_with('#')) && top.next().is_some_and(|line| line.starts_with("# GMT "))
}

pub fn parse(text: &str) -> Result<Listed> {
    let (mut nodes, mut edges) = (Register::default(), Vec::new());
    let rows = lines(text).filter(|(_, line)| !is_comment(line));
    let has_commas = rows.clone().take(20).any(|(_, line)| line.contains(','));
    for (number, line) in rows {
        let place = Place::Line(number);
        ensure!(
            !line.trim_end().ends_with('}'),
            "{place}: this is NetworkX's multi-line adjacency list, which is not read; save it with `networkx.write_graphml`"
        );
        // Also as in `0: 1, 2`.
        let cells = line.split(|letter: char| letter == ',' && has_commas || letter.is_whitespace());
        let mut cells = cells.filter(|cell| !cell.is_empty() && *cell != ":");
        let Some(first) = cells.next() else { continue };
        let source = nodes.position(first.strip_suffix(':').unwrap_or(first), place).at(place)?;
        for cell in cells {
            edges.push((source, nodes.position(cell, place).at(place)?));
        }
    }
    ensure!(!nodes.entries.is_empty(), "expected an adjacency list, found no rows");
    Ok(Listed { edges, ids: nodes.entries, form: "an adjacency list".to_owned(), ..Listed::default() })
}

/// Adds to an error about an edge list that it may be an adjacency list, if its first lines have many lengths.
pub fn with_advice(cause: Error, table: &Table) -> Error {
    let rows = lines(table.body()).filter(|(_, line)| !is_comment(line)).take(20);
    let mut widths: Vec<_> = rows.map(|(_, line)| line.split_whitespace().count()).collect();
    widths.sort_unstable();
    widths.dedup();
    if table.separator != Separator::Spaces || table.header.is_some() || widths.len() < 3 {
        return cause;
    }
    let advice = setting("adjacency_list").set_to(true);
    error!(Input, "{cause}; if each line is a node followed by its neighbours, say {advice}")
}
