//! Scores an output against a graph's labels.

use std::collections::BTreeMap;

use ndarray::{ArrayView1, ArrayView2};

use crate::graph::{Graph, Split};
use crate::train::classes_for;

/// The share of right answers in each split, or under `all` if there are no splits.
///
/// Empty unless the output has a row for each label and a column for each class, and if the split cannot be used.
pub fn accuracy(graph: &Graph, output: ArrayView2<f32>) -> BTreeMap<&'static str, f64> {
    let Some(labels) = classes(graph, output.nrows(), output.ncols()) else { return BTreeMap::new() };
    let masks = match graph.masks("", None) {
        Ok(masks) => masks,
        Err(cause) => {
            log::warn!("no accuracy is given, since the graph's split cannot be used: {cause}");
            return BTreeMap::new();
        }
    };
    let score = |counts: &dyn Fn(usize) -> bool| {
        share_right((0..labels.len()).filter(|&row| counts(row)).map(|row| (labels[row], output.row(row))))
    };
    let masks = Split::ALL.into_iter().zip(masks).filter_map(|(split, mask)| Some((split, mask?.flags)));
    let masks = masks.filter(|(_, flags)| flags.len() == labels.len());
    let by_split: BTreeMap<_, _> =
        masks.filter_map(|(split, flags)| Some((split.name(), score(&|row| flags[row])?))).collect();
    if by_split.is_empty() { score(&|_| true).map(|share| ("all", share)).into_iter().collect() } else { by_split }
}

/// The share of right answers among the chosen nodes that have a label, if the output has a column for each class.
pub fn accuracy_of_nodes(graph: &Graph, nodes: &[u32], output: ArrayView2<f32>) -> Option<f64> {
    let labels = classes(graph, graph.node_count("").ok()?, output.ncols())?;
    share_right(nodes.iter().map(|&node| labels[node as usize]).zip(output.rows()))
}

/// Each row's class as training reads it, or -1.
fn classes(graph: &Graph, rows: usize, columns: usize) -> Option<Vec<i64>> {
    (columns > 1).then(|| classes_for(graph, rows, columns))?
}

fn share_right<'a>(answers: impl Iterator<Item = (i64, ArrayView1<'a, f32>)>) -> Option<f64> {
    let known: Vec<_> =
        answers.filter(|(label, _)| *label >= 0).map(|(label, row)| first_largest(row) as i64 == label).collect();
    (!known.is_empty()).then(|| known.iter().filter(|&&is_right| is_right).count() as f64 / known.len() as f64)
}

fn first_largest(row: ArrayView1<f32>) -> usize {
    (0..row.len()).fold(0, |best, column| if row[column] > row[best] { column } else { best })
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn unknown_labels_and_other_splits_do_not_count() {
        let mut graph = Graph::from_edges(4, []).unwrap();
        let output = array![[1.0, 0.0], [1.0, 0.0], [0.0, 1.0], [2.0, 2.0]];
        graph.set_labels(vec![0, 1, -1, 0]);
        assert_eq!(accuracy(&graph, output.view()), [("all", 2.0 / 3.0)].into());
        graph.set_mask(Split::Test, vec![true, true, true, false]);
        assert_eq!(accuracy(&graph, output.view()), [("test", 0.5)].into());
        graph.set_labels(vec![0, 1, 2, 0]);
        assert!(accuracy(&graph, output.view()).is_empty());
    }
}
