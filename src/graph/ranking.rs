//! Estimates, from the graph's structure alone, which nodes' features will be read most.

use std::collections::BTreeMap;

use super::{Graph, ends_of};
use crate::allocation::zeroed;
use crate::error::Result;

/// PageRank's iterations. They are few, so that the weight stays near the seeds.
const STEPS: usize = 3;
const DAMPING: f32 = 0.85;

/// A number for each node of each type.
pub type Scores = BTreeMap<String, Vec<f32>>;

impl Graph {
    pub(crate) fn zero_scores(&self) -> Result<Scores> {
        self.node_sets().map(|(name, count)| Ok((name.to_owned(), zeroed(count)?))).collect()
    }

    /// Sums, for each source node, the `share` of each edge that leaves it. `share` takes the target's type, number and
    /// in-degree.
    fn propagate_to_sources(&self, share: impl Fn(&str, usize, usize) -> f32) -> Result<Scores> {
        let mut scores = self.zero_scores()?;
        for (name, list) in self.edge_lists() {
            let (source_type, target_type) = ends_of(name).unwrap_or_default();
            let own = scores.entry(source_type.to_owned()).or_default();
            for target in 0..list.csr.rows() {
                let sources = list.csr.sources(target);
                let share = share(target_type, target, sources.len());
                sources.iter().for_each(|&source| own[source as usize] += share);
            }
        }
        Ok(scores)
    }

    /// A node is read along the edges that leave it.
    pub(crate) fn out_degrees(&self) -> Result<Scores> {
        self.propagate_to_sources(|_, _, _| 1.0)
    }

    /// PageRank over the reversed edges, in which half the weight starts on the seeds and half is spread over all
    /// nodes.
    pub(crate) fn reverse_page_rank(&self, node_type: &str, seeds: &[u32]) -> Result<Scores> {
        let mut start = self.zero_scores()?;
        start.values_mut().for_each(|own| own.fill(1.0));
        let (own, extra) =
            (start.entry(node_type.to_owned()).or_default(), self.num_nodes() as f32 / seeds.len() as f32);
        seeds.iter().for_each(|&seed| own[seed as usize] += extra);
        (0..STEPS).try_fold(start.clone(), |scores, _| {
            let mut next =
                self.propagate_to_sources(|own, target, edges| DAMPING * scores[own][target] / edges as f32)?;
            let pairs = next.values_mut().flatten().zip(start.values().flatten());
            pairs.for_each(|(score, start)| *score += (1.0 - DAMPING) * start);
            Ok(next)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn page_rank_favours_what_the_seeds_read_where_degree_cannot() {
        // Two copies of a node that three others read.
        let graph = Graph::from_edges(8, [(0, 1), (0, 2), (0, 3), (4, 5), (4, 6), (4, 7), (5, 4), (1, 0)]).unwrap();
        assert_eq!(graph.out_degrees().unwrap()[""], [3.0, 1.0, 0.0, 0.0, 3.0, 1.0, 0.0, 0.0]);
        let scores = &graph.reverse_page_rank("", &[6]).unwrap()[""];
        assert!(scores[4] > 2.0 * scores[0] && scores[5] > scores[1] && scores[0] > scores[2]);
    }
}
