//! What the tuner and the cost model know about a graph.

use serde::{Deserialize, Serialize};

use super::Csr;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stats {
    pub columns: u64,
    pub edges: u64,
    pub max_degree: u32,
    /// The share of the edges in the fuller half of the rows, as they are numbered: 0.5 when they lie evenly.
    pub fuller_half: f64,
    /// `(rows, edges)` of each degree class that has rows, ascending. Classes are half an octave wide.
    pub degrees: Vec<(u64, u64)>,
    /// For each of [`Self::RECENT`], the share of edges whose source, or the node before that, was read within as many
    /// edges. It is empty for a graph that any cache holds, and in files from before it was counted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub locality: Vec<f64>,
}

/// Counts [`Stats::locality`] in two runs of the edges.
fn locality(csr: &Csr) -> Vec<f64> {
    let (sources, longest) = (csr.indices(), Stats::RECENT[Stats::RECENT.len() - 1]);
    if csr.columns() <= 1024 || sources.len() <= 1024 {
        return Vec::new();
    }
    let (length, mut recent, mut counted) = (sources.len().min(longest * 3 / 2), [0; Stats::RECENT.len()], 0);
    // By a hash of the source: that source, and one more than its latest place in the run.
    let mut latest = vec![(0u32, 0u32); (2 * length).next_power_of_two()];
    let slot = |source: u32| (source.wrapping_mul(0x9e37_79b1) >> 12) as usize % (2 * length).next_power_of_two();
    for quarter in [1, 3].into_iter().take(sources.len().div_ceil(length)) {
        latest.fill((0, 0));
        for (&source, place) in sources[(sources.len() - length) / 4 * quarter..][..length].iter().zip(1..) {
            let seen = |source: u32| Some(latest[slot(source)]).filter(|own| own.0 == source).map_or(0, |own| own.1);
            let earlier = seen(source).max(seen(source.wrapping_sub(1)));
            // The run's first edges only fill the table.
            if place as usize > length * 2 / 3 {
                let is_within = |edges: usize| earlier > 0 && ((place - earlier) as usize) <= edges;
                recent.iter_mut().zip(Stats::RECENT).for_each(|(count, edges)| *count += usize::from(is_within(edges)));
                counted += 1;
            }
            latest[slot(source)] = (source, place);
        }
    }
    recent.map(|count| (100.0 * count as f64 / f64::from(counted)).round() / 100.0).into()
}

impl Stats {
    pub const RECENT: [usize; 3] = [1 << 8, 1 << 11, 1 << 14];

    pub fn of(csr: &Csr) -> Self {
        let mut classes = [(0, 0); 66];
        let mut max_degree = 0;
        for row in 0..csr.rows() {
            let degree = csr.span(row).len() as u64;
            let class = &mut classes[(degree * degree).checked_ilog2().map_or(0, |log| log as usize + 1)];
            *class = (class.0 + 1, class.1 + degree);
            max_degree = max_degree.max(degree as u32);
        }
        let first_half = f64::from(csr.offsets()[csr.rows() / 2]) / csr.edges().max(1) as f64;
        Self {
            fuller_half: (100.0 * first_half.max(1.0 - first_half)).round() / 100.0,
            columns: csr.columns() as u64,
            edges: csr.edges() as u64,
            max_degree,
            degrees: classes.into_iter().filter(|&(rows, _)| rows > 0).collect(),
            locality: locality(csr),
        }
    }

    /// Whether both may be of one graph. Older files lack the locality.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let without_locality = |own: &Self| Self { locality: Vec::new(), ..own.clone() };
        self == other || *self == without_locality(other) || without_locality(self) == *other
    }

    /// Divides the edges by how recently their source was read: `(share of the edges, share of the sources that a cache
    /// must hold for them to hit)`.
    pub fn reuse(&self) -> impl Iterator<Item = (f64, f64)> + '_ {
        let reach = |edges: usize| (edges as f64 / 2.0 / self.columns.max(1) as f64).min(1.0);
        let steps = self.locality.iter().copied().zip(Self::RECENT.map(reach)).chain([(1.0, 1.0)]);
        steps.scan(0.0, |below, (share, reach)| Some((share - std::mem::replace(below, share), reach)))
    }

    /// `(rows, their mean degree)` of each class.
    pub fn classes(&self) -> impl Iterator<Item = (f64, f64)> + '_ {
        self.degrees.iter().map(|&(rows, edges)| (rows as f64, edges as f64 / rows.max(1) as f64))
    }

    pub fn rows(&self) -> f64 {
        self.classes().map(|(rows, _)| rows).sum()
    }

    pub fn mean_degree(&self) -> f64 {
        self.edges as f64 / self.rows().max(1.0)
    }

    /// The mean degree of the rows that have edges, and at least 1.
    pub fn typical_degree(&self) -> f64 {
        let filled: f64 = self.classes().filter(|&(_, degree)| degree > 0.0).map(|(rows, _)| rows).sum();
        (self.edges as f64 / filled.max(1.0)).max(1.0)
    }

    /// The length of the row that a random edge lies in, over the mean: 1 for a regular graph.
    pub fn skew(&self) -> f64 {
        let squares: f64 = self.classes().map(|(rows, degree)| rows * degree * degree).sum();
        if self.edges == 0 { 1.0 } else { squares / self.edges as f64 / self.mean_degree() }
    }
}

#[cfg(test)]
mod tests {
    use crate::graph::Graph;

    #[test]
    fn locality_tells_a_grid_from_the_same_grid_shuffled() {
        let of = |text| Graph::generate(text).unwrap().csr().stats().clone();
        let (grid, shuffled) = (of("grid:nodes=250000"), of("grid:nodes=250000,shuffle=1"));
        assert!(grid.locality[0] > 0.9 && shuffled.locality[2] < 0.15, "{grid:?}, {shuffled:?}");
        approx::assert_relative_eq!(shuffled.reuse().map(|(share, _)| share).sum::<f64>(), 1.0);
    }
}
