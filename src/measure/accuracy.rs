//! Scores an output against a graph's labels.

use std::collections::BTreeMap;

use ndarray::{ArrayView1, ArrayView2};

use crate::graph::{Graph, Split};

/// The share of right answers in each split, or under `all` if there are no splits.
///
/// Empty unless the output has a row for each label and a column for each class.
pub fn accuracy(graph: &Graph, output: ArrayView2<f32>) -> BTreeMap<&'static str, f64> {
    let are_classes =
        |labels: &&[i64]| labels.len() == output.nrows() && labels.iter().all(|&label| label < output.ncols() as i64);
    let Some(labels) = graph.labels().filter(are_classes).filter(|_| output.ncols() > 1) else {
        return BTreeMap::new();
    };
    let score = |counts: &dyn Fn(usize) -> bool| {
        let rows: Vec<_> = (0..labels.len()).filter(|&row| labels[row] >= 0 && counts(row)).collect();
        let right = rows.iter().filter(|&&row| first_largest(output.row(row)) as i64 == labels[row]).count();
        (!rows.is_empty()).then(|| right as f64 / rows.len() as f64)
    };
    let masks = Split::ALL
        .into_iter()
        .filter_map(|split| Some((split, graph.mask(split).filter(|mask| mask.len() == labels.len())?)));
    let by_split: BTreeMap<_, _> =
        masks.filter_map(|(split, mask)| Some((split.name(), score(&|row| mask[row])?))).collect();
    if by_split.is_empty() { score(&|_| true).map(|share| ("all", share)).into_iter().collect() } else { by_split }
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
