//! Partitions by hashes, which take one look at each node.

use super::FlatGraph;
use crate::random::Random;

const SIGNATURE: usize = 3;

/// Assigns the nodes in `order` to one part after another.
fn in_runs(order: &[u32], shares: &[f64]) -> Vec<u32> {
    let (mut owners, mut filled) = (vec![0; order.len()], 0.0);
    for (share, part) in shares.iter().zip(0..) {
        let mut position = |more: f64| {
            filled += more;
            ((filled * order.len() as f64).round() as usize).min(order.len())
        };
        order[position(0.0)..position(*share)].iter().for_each(|&node| owners[node as usize] = part);
    }
    owners
}

fn hash(node: usize, seed: u64, which: usize) -> u32 {
    Random::keyed([seed, which as u64, node as u64]).below(u32::MAX as usize) as u32
}

pub fn by_number(nodes: usize, shares: &[f64], seed: u64) -> Vec<u32> {
    let mut order: Vec<_> = (0..nodes as u32).collect();
    order.sort_by_cached_key(|&node| hash(node as usize, seed, 0));
    in_runs(&order, shares)
}

/// MinHash: two neighbourhoods have the same least hash as often as they overlap, so sorting brings them together.
pub fn by_neighbourhood(flat: &FlatGraph, shares: &[f64], seed: u64) -> Vec<u32> {
    let hashes: Vec<[u32; SIGNATURE]> =
        (0..flat.nodes()).map(|node| std::array::from_fn(|which| hash(node, seed, which))).collect();
    let mut order: Vec<_> = (0..flat.nodes() as u32).collect();
    order.sort_by_cached_key(|&node| {
        let others = flat.neighbours.sources(node as usize).iter().map(|&other| hashes[other as usize]);
        others.fold(hashes[node as usize], |least, own| std::array::from_fn(|which| least[which].min(own[which])))
    });
    in_runs(&order, shares)
}
