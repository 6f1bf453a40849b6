//! Linear deterministic greedy, restreamed: each node joins the part that has the most of its neighbours, and room.
//!
//! After Stanton and Kliot 2012, and Nishimura and Ugander 2013.

use super::{Joined, Loads};
use crate::graph::reorder::breadth_first;

const PASSES: usize = 12;

pub fn split(joined: &Joined, empty: &Loads) -> Vec<u32> {
    let (order, mut owners) = (breadth_first(&joined.neighbours), vec![None; joined.nodes()]);
    for _ in 0..PASSES {
        place(joined, empty.clone(), &order, &mut owners);
    }
    owners.into_iter().flatten().collect()
}

/// Places only the nodes that have no part.
pub fn complete(joined: &Joined, mut loads: Loads, mut owners: Vec<Option<u32>>) -> Vec<u32> {
    for (node, part) in owners.iter().enumerate() {
        part.inspect(|&part| loads.add(part as usize, joined.weight(node)));
    }
    let mut order = breadth_first(&joined.neighbours);
    order.retain(|&node| owners[node as usize].is_none());
    place(joined, loads, &order, &mut owners);
    owners.into_iter().flatten().collect()
}

fn place(joined: &Joined, mut loads: Loads, order: &[u32], owners: &mut [Option<u32>]) {
    let mut links = vec![0; loads.parts()];
    for node in order.iter().map(|&node| node as usize) {
        joined.count_links(node, |other| owners[other], &mut links);
        // The small constant sends a node with no placed neighbour to the emptiest part.
        let appeal = |part: usize| (f64::from(links[part]) + 1e-6) * (1.0 - loads.fullness(part));
        let best = (0..loads.parts()).max_by(|&a, &b| appeal(a).total_cmp(&appeal(b))).unwrap_or(0);
        loads.add(best, joined.weight(node));
        owners[node] = Some(best as u32);
    }
}
