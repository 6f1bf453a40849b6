//! Runs PageRank to convergence on a device. Only single numbers come back to the host until the end.
//!
//! usage: page_rank [DEVICE [GRAPH]]

use wgnn::ndarray::Array2;
use wgnn::sparse::{DenseMatrix, Norm, SparseMatrix};
use wgnn::sprs::TriMat;
use wgnn::{Device, Graph, ReadOptions, Reduce};

const DAMPING: f32 = 0.85;
const TOLERANCE: f64 = 1e-6;
const MOST_STEPS: usize = 200;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let device = Device::named(&arguments.next().unwrap_or_else(|| "auto".to_owned()))?;
    let source = arguments.next().unwrap_or_else(|| "rmat:nodes=16384,edges=200000,seed=1".to_owned());
    let graph = Graph::load_with(source, &ReadOptions::new().recipes(true))?;
    let (nodes, edges) = (graph.num_nodes(), graph.edges());

    // Each row has the chances of leaving its node along each edge, so ranks move by the transpose.
    let (mut degrees, mut chances) = (vec![0.0f32; nodes], TriMat::new((nodes, nodes)));
    edges.iter().for_each(|&(source, _)| degrees[source as usize] += 1.0);
    for &(source, target) in &edges {
        chances.add_triplet(source as usize, target as usize, 1.0 / degrees[source as usize]);
    }
    let moves = SparseMatrix::upload(&device, chances.to_csr::<usize>().view())?.transpose()?;
    let uniform = DenseMatrix::upload(&device, &Array2::from_elem((nodes, 1), 1.0 / nodes as f32))?;
    let is_dead_end = Array2::from_shape_fn((nodes, 1), |(node, _)| f32::from(degrees[node] == 0.0));
    let is_dead_end = DenseMatrix::upload(&device, &is_dead_end)?;

    let (mut ranks, mut next) = (uniform.clone(), DenseMatrix::zeros(&device, nodes, 1)?);
    for step in 1..=MOST_STEPS {
        // A walker starts anew at random, and always at a dead end.
        let restarting = 1.0 - DAMPING + DAMPING * ranks.dot(&is_dead_end)? as f32;
        moves.spmm_into(&ranks, Reduce::Sum, &mut next)?;
        next.scale_and_add(DAMPING, restarting, &uniform)?;
        ranks.add_scaled(-1.0, &next)?;
        let change = ranks.norm(Norm::L1)?;
        std::mem::swap(&mut ranks, &mut next);
        if change < TOLERANCE {
            println!("{} converged in {step} steps; the ranks add up to {:.4}", device.name(), ranks.norm(Norm::L1)?);
            let mut ranked = Vec::from_iter(ranks.download()?.into_iter().enumerate());
            ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
            ranked.iter().take(5).for_each(|&(node, rank)| println!("node {} has {rank:.5}", graph.node_id(node)));
            return Ok(());
        }
    }
    Err(format!("no convergence in {MOST_STEPS} steps").into())
}
