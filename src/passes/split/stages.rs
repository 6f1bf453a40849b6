//! Gives a model's layers to the stages of a pipeline.

use std::sync::Arc;

use crate::ir::{Op, Rows, Value};
use crate::passes::Bound;

/// An edge's random read costs about as much as this many multiplications.
const EDGE_COST: f64 = 8.0;

fn work(bound: &Bound, value: Value) -> f64 {
    let node = &bound.program[value];
    let rows = match node.op {
        Op::MatMul(x, _) | Op::SegmentMatMul { x, .. } => (bound.rows(value) * bound.program[x].width) as f64,
        Op::SegmentOuter { x, edges, .. } => (bound.rows(edges) * bound.program[x].width) as f64,
        _ => EDGE_COST * bound.csr(value).map_or(bound.rows(value), |csr| csr.edges()) as f64,
    };
    rows * node.width as f64
}

/// Each operation's stage. A layer stays whole, with its gradients, and the stages' work follows their shares.
pub fn stages(bound: &Bound, shares: &[f64]) -> Vec<usize> {
    let mut layers: Vec<(&Arc<str>, f64)> = Vec::new();
    let is_shared_out = |node: &crate::ir::Node| node.op.graph().is_some() || !matches!(node.rows, Rows::Fixed(_));
    for (value, node) in bound.program.values().filter(|(_, node)| !node.op.is_leaf() && is_shared_out(node)) {
        match layers.iter_mut().find(|(layer, _)| **layer == node.layer) {
            Some((_, total)) => *total += work(bound, value),
            None => layers.push((&node.layer, work(bound, value))),
        }
    }
    let scale = layers.iter().map(|(_, work)| work).sum::<f64>() / shares.iter().sum::<f64>();
    let (mut stage, mut done, mut due, mut chosen) = (0, 0.0, shares[0] * scale, Vec::new());
    for (_, work) in &layers {
        // One stage at a time, so that none is left out while layers remain.
        if done > 0.0 && done + work / 2.0 > due && stage + 1 < shares.len() {
            stage += 1;
            due += shares[stage] * scale;
        }
        done += work;
        chosen.push(stage);
    }
    let stage_of = |own: &Arc<str>| layers.iter().position(|(layer, _)| *layer == own).map_or(0, |at| chosen[at]);
    bound.program.nodes.iter().map(|node| stage_of(&node.layer)).collect()
}
