//! The arrays of a graph that hold its split, as masks or row numbers, and its labelled pairs of nodes.

use std::collections::BTreeMap;

use super::arrays::{Arrays, node_numbers};
use super::npy::Array;
use crate::error::{Place, Result, ensure, error};
use crate::graph::split_names::{LinkContent, LinkName, SplitName};
use crate::graph::{Graph, MAIN_EDGES, Split, is_edge_list, pairs_of, split_type, with_type};
use crate::matrix::Matrix;

/// Takes the arrays that this module reads out of `arrays`.
pub fn take_from<'a>(arrays: &mut Arrays<'a>) -> Arrays<'a> {
    // `valid` or `test` alone may be a feature. Beside `train` they are the keys of OGB's `get_idx_split`.
    let has_bare_train =
        arrays.keys().filter_map(|name| SplitName::parse(name)).any(|own| own.is_bare && own.split == Split::Train);
    let is_taken = |name: &str| match (LinkName::parse(name), SplitName::parse(name)) {
        (Some(_), _) => !is_edge_list(name),
        (None, own) => own.is_some_and(|own| has_bare_train || !own.is_bare),
    };
    let taken;
    (taken, *arrays) = std::mem::take(arrays).into_iter().partition(|(name, _)| is_taken(name));
    taken
}

/// Adds the arrays of [`take_from`] to a graph that has all others. One that cannot be used is marked so under the name
/// that training looks for, so that training fails and inference does not.
pub fn added(mut graph: Graph, arrays: &Arrays) -> Graph {
    // Lists of pairs come first, since labels and masks have a row for each pair.
    let mut links =
        Vec::from_iter(arrays.iter().filter_map(|(name, array)| Some((LinkName::parse(name)?, name, array))));
    links.sort_by_key(|(link, ..)| !matches!(link.content, LinkContent::Pairs | LinkContent::Edges));
    for (link, name, array) in links {
        let array = array.as_ref().map_err(Clone::clone);
        match array.and_then(|array| with_link_array(graph.clone(), link, name, array)).at(name) {
            Ok(extended) => graph = extended,
            Err(cause) => graph.set_unusable(&link.stored(split_type(name).1), cause),
        }
    }

    let mut by_part = BTreeMap::<_, Vec<_>>::new();
    for (name, array) in arrays.iter().filter(|(name, _)| LinkName::parse(name).is_none()) {
        let Some(own) = SplitName::parse(name) else { continue };
        by_part.entry((own.split, split_type(name).1)).or_default().push((name.as_str(), array));
    }
    for ((split, node_type), arrays) in by_part {
        match with_part(graph.clone(), split, node_type, &arrays) {
            Ok(extended) => graph = extended,
            Err(cause) => graph.set_unusable(&with_type(&split.mask_name(), node_type), cause),
        }
    }
    graph
}

fn with_link_array(graph: Graph, link: LinkName, name: &str, array: &Array) -> Result<Graph> {
    let edge_type = split_type(name).1;
    let stored = link.stored(edge_type);
    match link.content {
        LinkContent::Pairs | LinkContent::Edges => {
            let pairs = pairs_of(node_numbers(array)?.view(), graph.end_counts(&stored)?)?;
            graph.with_new_edges(&stored, pairs)
        }
        LinkContent::Labels => graph.with_link_values(&stored, array.to_matrix()?),
        LinkContent::Mask => {
            let pairs = graph.edge_list(&link.pairs().stored(edge_type)).ok().filter(|list| list.csr.edges() > 0);
            let rows = pairs.map_or_else(|| graph.edge_list(&with_type(MAIN_EDGES, edge_type)), Ok)?.csr.edges();
            graph.with_link_values(&stored, flags(array, name.contains("mask"), rows)?)
        }
    }
}

/// Adds one part of the split from all the arrays that name it, which must agree.
fn with_part(mut graph: Graph, split: Split, node_type: &str, arrays: &[(&str, &Result<Array>)]) -> Result<Graph> {
    let usual_name = with_type(&split.mask_name(), node_type);
    let mut first: Option<(&str, Matrix)> = None;
    let mut is_stored = false;
    for &(name, array) in arrays {
        let (array, Some(own)) = (array.as_ref().map_err(Clone::clone).at(name)?, SplitName::parse(name)) else {
            continue;
        };
        let mask = flags(array, own.says_mask, labelled_rows(&graph, node_type, array)).at(name)?;
        // Under another name it stays a field, which a model may read too.
        if name != usual_name && (mask.rows(), mask.width()) == array.dimensions() {
            let values = array.to_matrix().at(name)?;
            let is_mask = values.to_array() == mask.to_array();
            if let (true, Ok(extended)) = (is_mask, graph.clone().with_matrix(name, values)) {
                (graph, is_stored) = (extended, is_stored || !own.is_bare);
            }
        }
        match &first {
            Some((other, earlier)) => {
                ensure!(
                    earlier.to_array() == mask.to_array(),
                    "`{other}` and `{name}` select different rows; keep one"
                );
            }
            None => first = Some((name, mask)),
        }
    }
    let has_usual_name = arrays.iter().any(|(name, _)| *name == usual_name);
    let Some((name, mask)) = first.filter(|_| has_usual_name || !is_stored) else { return Ok(graph) };
    if !node_type.is_empty() {
        return graph.with_matrix(&usual_name, mask);
    }
    if mask.width() > 1 {
        let is_by_graph = mask.rows() != graph.num_nodes() && mask.rows() == graph.num_graphs();
        let field = if is_by_graph { format!("graph_{usual_name}") } else { usual_name };
        return graph.with_matrix(&field, mask).at(name);
    }
    graph.set_mask(split, (0..mask.rows()).map(|row| mask.row(row)[0] != 0.0).collect());
    Ok(graph)
}

/// How many rows a list of row numbers selects from. Without labels it is a guess, which training checks.
fn labelled_rows(graph: &Graph, node_type: &str, selection: &Array) -> usize {
    if !node_type.is_empty() {
        return graph.node_count(node_type).unwrap_or(0);
    }
    let of_only_type = || match Vec::from_iter(graph.types_with("y"))[..] {
        [only] => graph.node_count(only).ok(),
        _ => None,
    };
    let of_graphs = || {
        let graphs = graph.num_graphs();
        let are_graphs = selection.to_integers().is_ok_and(|rows| rows.iter().all(|&row| row < graphs as i64));
        (graphs > 1 && are_graphs).then_some(graphs)
    };
    (graph.labels().map(<[_]>::len))
        .or_else(|| graph.targets().map(|targets| targets.rows()))
        .or_else(of_only_type)
        .or_else(|| graph.link_values("edge_label").ok().flatten().map(|labels| labels.rows()))
        .or_else(of_graphs)
        .unwrap_or_else(|| graph.num_nodes())
}

/// Returns 0 and 1, with a row for each of `rows` and a column for each split, from a mask or from row numbers.
///
/// The values tell which it is, since torch indexes with either and names are used for both.
fn flags(array: &Array, says_mask: bool, rows: usize) -> Result<Matrix> {
    let (values, (length, width)) = (array.to_integers()?, array.dimensions());
    // One or two numbers below 2 are row numbers, unless the name or the type says otherwise.
    let is_mask =
        values.iter().all(|value| (0..=1).contains(value)) && (says_mask || array.is_boolean() || values.len() > 2);
    if is_mask && !values.is_empty() {
        let has_a_row_for_each_split = width == rows && length != rows;
        return if has_a_row_for_each_split { array.transposed().to_matrix() } else { array.to_matrix() };
    }
    ensure!(length.min(width) <= 1, "expected a mask or one list of row numbers, found the shape {:?}", array.shape);
    let mut mask = Matrix::zeros(rows, 1)?;
    for value in values {
        let row = usize::try_from(value).ok().filter(|&row| row < rows);
        let row =
            row.ok_or_else(|| error!(Input, "expected true or false, or row numbers below {rows}, found {value}"))?;
        ensure!(mask.row(row)[0] == 0.0, "expected true or false, or distinct row numbers, found {value} twice");
        mask.row_mut(row)[0] = 1.0;
    }
    Ok(mask)
}
