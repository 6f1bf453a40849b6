//! Linear deterministic greedy, restreamed: each node joins the part that has the most of its neighbours, and room.
//!
//! After Stanton and Kliot 2012, and Nishimura and Ugander 2013.

use super::{FlatGraph, Loads};
use crate::graph::reorder::breadth_first;

const PASSES: usize = 12;

pub fn split(flat: &FlatGraph, empty: &Loads) -> Vec<u32> {
    let (order, mut owners) = (breadth_first(&flat.neighbours), vec![None; flat.nodes()]);
    for _ in 0..PASSES {
        place(flat, empty.clone(), &order, &mut owners);
    }
    owners.into_iter().flatten().collect()
}

/// Places only the nodes that have no part.
pub fn complete(flat: &FlatGraph, mut loads: Loads, mut owners: Vec<Option<u32>>) -> Vec<u32> {
    for (node, part) in owners.iter().enumerate() {
        part.inspect(|&part| loads.add(part as usize, flat.weight(node)));
    }
    let mut order = breadth_first(&flat.neighbours);
    order.retain(|&node| owners[node as usize].is_none());
    place(flat, loads, &order, &mut owners);
    owners.into_iter().flatten().collect()
}

fn place(flat: &FlatGraph, mut loads: Loads, order: &[u32], owners: &mut [Option<u32>]) {
    let mut links = vec![0; loads.parts()];
    for node in order.iter().map(|&node| node as usize) {
        flat.count_links(node, |other| owners[other], &mut links);
        // The small constant sends a node with no placed neighbour to the emptiest part.
        let score = |part: usize| (f64::from(links[part]) + 1e-6) * (1.0 - loads.fullness(part));
        let best = (0..loads.parts()).max_by(|&a, &b| score(a).total_cmp(&score(b))).unwrap_or(0);
        loads.add(best, flat.weight(node));
        owners[node] = Some(best as u32);
    }
}
