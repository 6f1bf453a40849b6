//! What `networkx.write_edgelist` writes: two nodes and a Python dictionary, as in `0 1 {'weight': 0.5}`.

use super::Listed;
use crate::error::{Place as _, Result, ensure, error};
use crate::io::ReadOptions;
use crate::io::attributes::{Attributes, EdgeRecord, edges_of};
use crate::io::text::{Place, is_comment, lines, quoted};

fn rows(text: &str) -> impl Iterator<Item = (usize, &str)> {
    lines(text).filter(|(_, line)| !is_comment(line)).map(|(number, line)| (number, line.trim()))
}

/// The nodes, the delimiter, and what the braces hold.
fn split(line: &str) -> Option<(&str, char, &str)> {
    let (before, dictionary) = line.strip_suffix('}')?.split_once('{')?;
    let delimiter = before.chars().next_back().filter(|letter| " \t,;|".contains(*letter))?;
    (dictionary.is_empty() || dictionary.starts_with('\''))
        .then(|| (&before[..before.len() - 1], delimiter, dictionary))
}

pub fn is_edge_list(text: &str) -> bool {
    rows(text).next().is_some_and(|(_, line)| split(line).is_some())
}

/// Splits at each `mark` that is outside quotes and brackets.
fn split_outside(text: &str, mark: char) -> impl Iterator<Item = &str> {
    let (mut depth, mut quote, mut is_escaped) = (0usize, None, false);
    text.split(move |letter: char| {
        match (quote, letter) {
            _ if std::mem::take(&mut is_escaped) => {}
            (Some(_), '\\') => is_escaped = true,
            (Some(open), _) => quote = (letter != open).then_some(open),
            (None, '\'' | '"') => quote = Some(letter),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') => depth = depth.saturating_sub(1),
            (None, _) => return letter == mark && depth == 0,
        }
        false
    })
}

/// A Python literal as a cell: without its quotes, and without the `np.float64(…)` that NumPy 2 puts around a number.
fn cell_of(literal: &str) -> &str {
    let literal = literal.trim();
    let call = literal.strip_prefix("np.").and_then(|call| call.strip_suffix(')')?.split_once('('));
    call.map_or(literal, |(_, inside)| inside).trim_matches(['\'', '"'])
}

pub fn parse(text: &str, options: &ReadOptions) -> Result<Listed> {
    let (mut attributes, mut edges) = (Attributes::default(), Vec::new());
    for (number, line) in rows(text) {
        let mut read = || {
            let malformed = || error!(Input, "expected two nodes and a dictionary as above, found {}", quoted(line));
            let (nodes, delimiter, dictionary) = split(line).ok_or_else(malformed)?;
            // Nodes that are tuples hold the delimiter, as in a grid's `(0, 1)`.
            let ends: Vec<_> = match nodes.starts_with('(') {
                true => split_outside(nodes, delimiter).collect(),
                false => nodes.split(delimiter).collect(),
            };
            ensure!(
                ends.len() == 2,
                "expected two nodes, found {}; if names hold spaces, write the list with `delimiter=\"\\t\"`",
                quoted(nodes)
            );
            attributes.begin_row(number);
            for item in split_outside(dictionary, ',').filter(|item| !item.trim().is_empty()) {
                let key = split_outside(item, ':').next().unwrap_or(item);
                let value = item.get(key.len() + 1..).ok_or_else(malformed)?;
                let column = attributes.column(cell_of(key))?;
                attributes.set(column, cell_of(value));
            }
            edges.push(EdgeRecord { source: ends[0].to_owned(), target: ends[1].to_owned(), is_undirected: false });
            Ok(())
        };
        read().at(Place::Line(number))?;
    }
    Ok(Listed { form: "NetworkX's edge list".to_owned(), ..edges_of(&edges, attributes, options)? })
}
