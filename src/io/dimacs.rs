//! The formats of the DIMACS challenges: shortest paths, flows and colouring. Nodes count from 1.

use super::text::{lines, quoted};
use crate::error::{Place, Result, ensure, error};
use crate::graph::{Graph, NodeIds, check_size};
use crate::matrix::Matrix;

fn rows(text: &str) -> impl Iterator<Item = (usize, &str)> {
    lines(text).filter(|(_, line)| line.split_whitespace().next() != Some("c"))
}

struct Problem<'a> {
    kind: &'a str,
    nodes: usize,
    edges: usize,
}

fn problem(line: &str) -> Option<Problem<'_>> {
    let ["p", kind, nodes, edges] = line.split_whitespace().take(5).collect::<Vec<_>>()[..] else { return None };
    let is_word = kind.chars().all(|letter| letter.is_ascii_alphabetic());
    is_word.then_some(Problem { kind, nodes: nodes.parse().ok()?, edges: edges.parse().ok()? })
}

pub fn is_one(text: &str) -> bool {
    rows(text).next().is_some_and(|(_, line)| problem(line).is_some())
}

/// An arc `a` is directed. An edge `e` runs both ways. One number after its ends is its weight, and several, such as
/// the bounds and the cost of a flow, are its features.
pub fn parse(text: &str) -> Result<Graph> {
    let mut rows = rows(text);
    let (first, problem) = rows
        .next()
        .and_then(|(number, line)| Some((number, problem(line)?)))
        .ok_or_else(|| error!(Input, "expected a line `p KIND NODES EDGES`"))?;
    ensure!(problem.kind != "cnf", "line {first}: this is a DIMACS formula, and no graph");
    check_size(problem.nodes, problem.edges).at(format_args!("line {first}"))?;
    let (mut edges, mut both_ways, mut values, mut width) = (Vec::new(), Vec::new(), Vec::new(), None);
    for (number, line) in rows {
        let mut read = || {
            let words: Vec<_> = line.split_whitespace().collect();
            let (is_arc, source, target, rest) = match words[..] {
                // The supplies, terminals and coordinates of nodes.
                ["n" | "v" | "x" | "d", ..] => return Ok(()),
                [kind @ ("a" | "e"), source, target, ref rest @ ..] => (kind == "a", source, target, rest),
                // The PACE challenges leave out the `e`.
                [source, target] => (false, source, target, &[][..]),
                _ => return Err(error!(Input, "expected an arc `a` or an edge `e`, found {}", quoted(line))),
            };
            let node = |word: &str| {
                let node = word.parse::<usize>().ok().filter(|node| (1..=problem.nodes).contains(node));
                node.map(|node| node as u32 - 1)
                    .ok_or_else(|| error!(Input, "expected a node from 1 to {}, found {}", problem.nodes, quoted(word)))
            };
            let width = *width.get_or_insert(rest.len());
            ensure!(rest.len() == width, "expected {width} numbers after the nodes as above, found {}", rest.len());
            for word in rest {
                let value = word.parse::<f32>().ok().filter(|value| value.is_finite());
                values.push(value.ok_or_else(|| error!(Input, "expected a finite number, found {}", quoted(word)))?);
            }
            edges.push((node(source)?, node(target)?));
            both_ways.push(!is_arc);
            Ok(())
        };
        read().at(format_args!("line {number}"))?;
    }
    // Some colouring instances count each edge in both directions, and list it in one.
    let is_whole = edges.len() == problem.edges || 2 * edges.len() == problem.edges && !both_ways.contains(&false);
    ensure!(is_whole, "line {first}: it promises {} edges, and the file has {}", problem.edges, edges.len());
    let graph = Graph::from_pairs(problem.nodes, &edges)?;
    let graph = match width.unwrap_or(0) {
        0 => graph,
        1 => graph.with_edge_weights(&values)?,
        width => graph.with_matrix(
            "edge_attr",
            Matrix::from_fn(edges.len(), width, |edge, column| values[edge * width + column])?,
        )?,
    };
    let graph = if both_ways.contains(&true) { graph.with_reverses(|edge| both_ways[edge])? } else { graph };
    Ok(graph.with_node_ids(NodeIds::Numbers((1..=problem.nodes as u64).collect())))
}
