//! The least cut that METIS finds, within the balance of nodes and edges.

use std::sync::{Mutex, PoisonError};

use metis::option::{NCuts, Seed};
use metis::{Graph, Idx};

use super::balance::repair;
use super::{FlatGraph, Loads};
use crate::error::{Result, ensure, error};

/// METIS is run again with new seeds as long as all the runs together process no more edges than this.
const TRIED_EDGES: usize = 8_000_000;
const MOST_TRIES: usize = 8;

/// Serialises calls to METIS, whose random number generator is global.
static TURN: Mutex<()> = Mutex::new(());

pub fn split(flat: &FlatGraph, shares: &[f64], slack: super::Slack, seed: u64) -> Result<Vec<u32>> {
    let total = flat.neighbours.edges().max(flat.edges.len()) + flat.nodes();
    ensure!(total < Idx::MAX as usize / 2, "this graph is too large for METIS; use the method `stream`");
    let (mut offsets, mut others, mut repeats, mut row) = (vec![0], Vec::new(), Vec::new(), Vec::new());
    for node in 0..flat.nodes() {
        flat.neighbours.sources(node).clone_into(&mut row);
        row.sort_unstable();
        for run in row.chunk_by(|a, b| a == b) {
            others.push(run[0] as Idx);
            repeats.push(run.len() as Idx);
        }
        offsets.push(others.len() as Idx);
    }
    // A hub that outweighs a part would be given several parts, which it cannot fill.
    let heaviest = (shares.iter().copied().fold(1.0, f64::min) * flat.edges.len() as f64 / 16.0) as u32;
    let (tries, seed) = ((TRIED_EDGES / total).clamp(1, MOST_TRIES) as Idx, (seed % Idx::MAX as u64) as Idx);
    let limits = slack.by_kind().map(|own| 1.0 + own.clamp(1e-3, 1e3) as f32);
    let balancing = |kinds: usize, halving: bool| -> std::result::Result<_, metis::Error> {
        let weight = |&degree: &u32| [1, degree.min(heaviest).max(1) as Idx].into_iter().take(kinds);
        let weights: Vec<_> = flat.degrees.iter().flat_map(weight).collect();
        let targets: Vec<_> = shares.iter().flat_map(|&share| vec![share as f32; kinds]).collect();
        let (mut owners, _turn) = (vec![0; flat.nodes()], TURN.lock().unwrap_or_else(PoisonError::into_inner));
        let graph = Graph::new(kinds as Idx, shares.len() as Idx, &offsets, &others)?;
        let graph = graph.set_vwgt(&weights).set_adjwgt(&repeats).set_tpwgts(&targets).set_ubvec(&limits[..kinds]);
        let graph = graph.set_option(Seed(seed)).set_option(NCuts(tries));
        if halving { graph.part_recursive(&mut owners) } else { graph.part_kway(&mut owners) }?;
        let mut owners: Vec<_> = owners.into_iter().map(|part| part as u32).collect();
        Ok((repair(flat, Loads::new(flat, shares, slack), &mut owners), flat.cut(&owners), owners))
    };
    // Two constraints start METIS from an even split of the edges, however much slack they have. Recursive bisection
    // finds a dense core that its direct method cuts through.
    let best = || Ok(balancing(1, true)?.min(balancing(1, false)?).min(balancing(2, false)?));
    match best() {
        Ok((.., owners)) => Ok(owners),
        Err(metis::Error::Memory) => Err(error!(OutOfMemory, "METIS is out of memory; the method `stream` needs less")),
        Err(cause) => Err(error!(Internal, "METIS: {cause}")),
    }
}
