//! Keeps each part near its share of the nodes and of the edges.

use std::cmp::Ordering;

use super::FlatGraph;

const MOST_ROUNDS: usize = 32;
const NODES: &[usize] = &[0];
const EDGES: &[usize] = &[1];
const BOTH: &[usize] = &[0, 1];

/// How far a part may exceed its share, as a fraction of that share.
#[derive(Clone, Copy, Debug)]
pub struct Slack {
    pub nodes: f64,
    pub edges: f64,
}

impl Slack {
    /// In the order of the constraints that [`Loads`] and METIS have.
    pub(super) fn by_kind(self) -> [f64; 2] {
        [self.nodes, self.edges]
    }
}

/// The load of each part. Each pair holds a number of nodes and a number of edges.
#[derive(Clone)]
pub struct Loads {
    held: Vec<[f64; 2]>,
    most: Vec<[f64; 2]>,
    totals: [f64; 2],
}

impl Loads {
    pub fn new(flat: &FlatGraph, shares: &[f64], slack: Slack) -> Self {
        let totals = [flat.nodes(), flat.edges.len().max(1)].map(|count| count as f64);
        let most = |share: &f64| {
            std::array::from_fn(|kind| {
                (totals[kind] * share * (1.0 + slack.by_kind()[kind])).floor().max((totals[kind] * share).ceil())
            })
        };
        Self { held: vec![[0.0; 2]; shares.len()], most: shares.iter().map(most).collect(), totals }
    }

    pub fn parts(&self) -> usize {
        self.held.len()
    }

    pub fn add(&mut self, part: usize, [nodes, edges]: [f64; 2]) {
        self.held[part] = [self.held[part][0] + nodes, self.held[part][1] + edges];
    }

    /// Returns how full `part` is: 1 once it can take no more.
    pub fn fullness(&self, part: usize) -> f64 {
        f64::max(self.held[part][0] / self.most[part][0], self.held[part][1] / self.most[part][1])
    }

    /// The edges that parts hold beyond their limits.
    fn excess_edges(&self) -> u64 {
        self.held.iter().zip(&self.most).map(|(held, most)| (held[1] - most[1]).max(0.0) as u64).sum()
    }

    /// Returns how much a move reduces the two parts' excess over their limits, in the given `kinds` of load.
    fn excess_removed(&self, from: usize, to: usize, weight: [f64; 2], kinds: &[usize]) -> f64 {
        let of_kind = |&kind: &usize| {
            let over = |part: usize, change: f64| (self.held[part][kind] + change - self.most[part][kind]).max(0.0);
            (over(from, 0.0) + over(to, 0.0) - over(from, -weight[kind]) - over(to, weight[kind])) / self.totals[kind]
        };
        kinds.iter().map(of_kind).sum()
    }
}

/// Moves nodes until the parts are within their limits, and returns the number of edges that are still in excess.
///
/// A hub can make it impossible to balance the edges, so the balance of nodes takes priority.
pub fn repair(flat: &FlatGraph, mut loads: Loads, owners: &mut [u32]) -> u64 {
    (0..owners.len()).for_each(|node| loads.add(owners[node] as usize, flat.weight(node)));
    shed_excess(flat, &mut loads, owners, BOTH);
    shed_excess(flat, &mut loads, owners, NODES);
    // Parts with room for edges may have none for nodes, and must then trade light nodes for heavy ones.
    while loads.excess_edges() > 0 {
        let (mut swapped_loads, mut swapped) = (loads.clone(), owners.to_vec());
        shed_excess(flat, &mut swapped_loads, &mut swapped, EDGES);
        shed_excess(flat, &mut swapped_loads, &mut swapped, NODES);
        if swapped_loads.excess_edges() > loads.excess_edges() / 2 {
            break;
        }
        owners.copy_from_slice(&swapped);
        loads = swapped_loads;
    }
    loads.excess_edges()
}

/// Moves nodes out of parts that are too full, starting with those that remove the most excess per edge that they cut.
fn shed_excess(flat: &FlatGraph, loads: &mut Loads, owners: &mut [u32], kinds: &[usize]) {
    let mut links = vec![0; loads.parts()];
    let mut best_move = |node: usize, owners: &[u32], loads: &Loads| {
        let from = Some(owners[node] as usize).filter(|&from| loads.fullness(from) > 1.0)?;
        flat.count_links(node, |other| Some(owners[other]), &mut links);
        let price = |to: usize| {
            let excess_removed = loads.excess_removed(from, to, flat.weight(node), kinds);
            let harm = (excess_removed - loads.excess_removed(from, to, flat.weight(node), BOTH)).max(0.0);
            let cut = f64::from(1 + links[from].saturating_sub(links[to]));
            let price = Price { harm: harm / flat.weight(node)[kinds[0]], cut: cut / excess_removed };
            (to != from && excess_removed > 0.0).then_some((price, to))
        };
        (0..loads.parts()).filter_map(price).min_by(|a, b| a.0.compare(&b.0))
    };
    for _ in 0..MOST_ROUNDS {
        let priced = |node| best_move(node, owners, loads).map(|(price, _)| (price, node));
        let mut candidates: Vec<_> = (0..owners.len()).filter_map(priced).collect();
        if candidates.is_empty() {
            break;
        }
        candidates.sort_by(|a, b| a.0.compare(&b.0));
        for (_, node) in candidates {
            if let Some((_, to)) = best_move(node, owners, loads) {
                loads.add(owners[node] as usize, flat.weight(node).map(|weight| -weight));
                loads.add(to, flat.weight(node));
                owners[node] = to as u32;
            }
        }
    }
}

/// The cost of moving a node to another part.
struct Price {
    /// The excess that the move adds in the other kind of load, per unit of load moved.
    harm: f64,
    /// The edges that the move cuts, per unit of excess removed.
    cut: f64,
}

impl Price {
    fn compare(&self, other: &Self) -> Ordering {
        self.harm.total_cmp(&other.harm).then(self.cut.total_cmp(&other.cut))
    }
}
