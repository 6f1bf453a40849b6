//! HDRF: each edge joins a part that already has its ends, and of two ends the hub is the one that is copied.
//!
//! After Petroni et al. 2015.

use super::FlatGraph;
use crate::allocation::zeroed;
use crate::error::Result;
use crate::random::Random;

/// How much balance counts beside having the ends, which is worth 1 to 2 for each.
const BALANCE: f64 = 1.1;
const EDGE_SLACK: f64 = 0.02;

/// Returns each node's owner, which is one of the parts that have it, and each edge's part.
pub fn split(flat: &FlatGraph, shares: &[f64], seed: u64) -> Result<(Vec<u32>, Vec<u32>)> {
    let (parts, words) = (shares.len(), shares.len().div_ceil(32));
    let mut copies: Vec<u32> = zeroed(flat.nodes() * words)?;
    let has = |copies: &[u32], node: usize, part: usize| copies[node * words + part / 32] >> (part % 32) & 1 == 1;
    let (mut placed, mut loads) = (vec![0; flat.edges.len()], vec![0.0; parts]);
    // In a file's order a graph is often one growing blob, which would all go to one part.
    let mut order: Vec<_> = (0..flat.edges.len() as u32).collect();
    Random::new(seed).shuffle(&mut order);
    let most = order.len() as f64 * (1.0 + EDGE_SLACK);
    for edge in order {
        let ends = <[u32; 2]>::from(flat.edges[edge as usize]).map(|node| node as usize);
        let degrees = ends.map(|node| flat.neighbours.span(node).len().max(1) as f64);
        let (low, high) =
            loads.iter().fold((f64::MAX, 0.0), |(low, high), &load| (low.min(load), f64::max(high, load)));
        let appeal = |part: usize| {
            let held = (0..2).filter(|&end| has(&copies, ends[end], part));
            let saved: f64 = held.map(|end| 2.0 - degrees[end] / (degrees[0] + degrees[1])).sum();
            BALANCE * (high - loads[part]) / (1.0 + high - low) + if loads[part] < most { saved } else { 0.0 }
        };
        let best =
            (0..parts).map(|part| (appeal(part), part)).max_by(|a, b| a.0.total_cmp(&b.0)).map_or(0, |own| own.1);
        ends.iter().for_each(|node| copies[node * words + best / 32] |= 1 << (best % 32));
        (placed[edge as usize], loads[best]) = (best as u32, loads[best] + shares[best].recip());
    }
    // Nodes with the fewest parts to choose from go first, and those with no edge last.
    let choices = |node: usize| copies[node * words..][..words].iter().map(|word| word.count_ones()).sum::<u32>();
    let (mut nodes, mut owners, mut loads) = (Vec::from_iter(0..flat.nodes()), vec![0; flat.nodes()], vec![0.0; parts]);
    nodes.sort_by_cached_key(|&node| choices(node).wrapping_sub(1));
    for node in nodes {
        let is_isolated = choices(node) == 0;
        let open = (0..parts).filter(|&part| is_isolated || has(&copies, node, part));
        let best = open.min_by(|&a, &b| f64::total_cmp(&loads[a], &loads[b])).unwrap_or(0);
        (owners[node], loads[best]) = (best as u32, loads[best] + shares[best].recip());
    }
    Ok((owners, placed))
}
