//! Attaches a graph to a program: row counts, compressed rows, and the values that the host supplies.

use std::sync::Arc;

use crate::error::{Result, ensure, error};
use crate::graph::{Csr, Graph};
use crate::ir::{Adjacency, Node, Op, Program, Rows, Value};
use crate::matrix::Matrix;

/// A verified program in which every index that an operation can reach is in range.
#[derive(Clone)]
pub struct Bound {
    pub program: Program,
    values: Vec<Attached>,
}

#[derive(Clone)]
struct Attached {
    rows: usize,
    csr: Option<Arc<Csr>>,
    leaf: Option<Arc<Matrix>>,
}

impl Bound {
    pub fn new(program: Program, graph: &Graph) -> Result<Self> {
        program.verify()?;
        let values = program.nodes.iter().map(|node| attach(node, graph)).collect::<Result<_>>()?;
        Ok(Self { program, values })
    }

    pub fn rows(&self, value: Value) -> usize {
        self.values[value.0].rows
    }

    /// The graph that the value's operation walks.
    pub fn csr(&self, value: Value) -> Result<&Arc<Csr>> {
        self.values[value.0].csr.as_ref().ok_or_else(|| error!(Internal, "{value} walks no graph"))
    }

    pub fn leaf(&self, value: Value) -> Option<&Arc<Matrix>> {
        self.values[value.0].leaf.as_ref()
    }

    /// For each value, the last operation that reads it. The output outlives them all.
    pub fn last_uses(&self) -> Vec<usize> {
        let mut last = vec![usize::MAX; self.values.len()];
        for (value, node) in self.program.values() {
            node.operands().iter().for_each(|operand| last[operand.0] = value.0);
        }
        last
    }
}

fn attach(node: &Node, graph: &Graph) -> Result<Attached> {
    let rows = row_count(&node.rows, graph)?;
    let csr = node.op.graph().map(|adjacency| csr_of(adjacency, graph)).transpose()?;
    let leaf = match &node.op {
        Op::Input(name) => Some(graph.stored_field(name)?.values.clone()),
        Op::Constant(matrix) => Some(matrix.clone()),
        Op::NonzeroValues(name) => Some(graph.stored_field(name)?.compressed()?.1),
        Op::GcnWeights { graph: adjacency, field, loop_weight } => {
            Some(Arc::new(gcn_weights(graph, adjacency, field.as_deref(), *loop_weight)?))
        }
        _ => None,
    };
    let leaf_fits = leaf.as_ref().is_none_or(|matrix| (matrix.rows(), matrix.width()) == (rows, node.width));
    let graph_fits = match node.op.graph().zip(csr.as_ref()) {
        Some((adjacency, csr)) => {
            (csr.columns(), csr.rows())
                == (row_count(&adjacency.sources(), graph)?, row_count(&adjacency.targets(), graph)?)
        }
        None => true,
    };
    if !(leaf_fits && graph_fits) {
        return Err(error!(Internal, "the graph's data does not have the shape that `{}` was written for", node.layer));
    }
    Ok(Attached { rows, csr, leaf })
}

pub fn csr_of(adjacency: &Adjacency, graph: &Graph) -> Result<Arc<Csr>> {
    match adjacency {
        Adjacency::Edges | Adjacency::Matrix { .. } => Ok(graph.csr().clone()),
        Adjacency::Looped => graph.looped(),
        Adjacency::Nonzeros { field, .. } => Ok(graph.stored_field(field)?.compressed()?.0),
        Adjacency::Pool => match graph.batch() {
            Some(members) => Ok(members.clone()),
            None => {
                Csr::from_rows(1, graph.num_nodes(), |_, all| all.extend(0..graph.num_nodes() as u32)).map(Arc::new)
            }
        },
    }
}

pub fn row_count(rows: &Rows, graph: &Graph) -> Result<usize> {
    Ok(match rows {
        Rows::Nodes => graph.num_nodes(),
        Rows::Graphs => graph.batch().map_or(1, |members| members.rows()),
        Rows::Edges(adjacency) => csr_of(adjacency, graph)?.edges(),
        Rows::Fixed(count) => *count,
    })
}

fn gcn_weights(graph: &Graph, adjacency: &Adjacency, field: Option<&str>, loop_weight: f64) -> Result<Matrix> {
    let (plain, walked) = (graph.csr(), csr_of(adjacency, graph)?);
    let given = field.map(|name| graph.stored_field(name)).transpose()?;
    let mut matrix = Matrix::zeros(walked.edges(), 1)?;
    let weights = matrix.padded_mut();
    let mut scales = Vec::with_capacity(plain.rows());
    for row in 0..plain.rows() {
        let (mut next, mut own_loop) = (walked.span(row).start, loop_weight as f32);
        for edge in plain.span(row) {
            let weight = given.map_or(1.0, |field| field.values.row(edge)[0]);
            if *adjacency == Adjacency::Looped && plain.indices()[edge] as usize == row {
                own_loop = weight;
            } else {
                weights[next] = weight;
                next += 1;
            }
        }
        if *adjacency == Adjacency::Looped {
            weights[next] = own_loop;
        }
        let degree: f64 = weights[walked.span(row)].iter().copied().map(f64::from).sum();
        ensure!(
            degree >= 0.0,
            "{}: node {}: its incoming weights sum to {degree}, and GCN needs the square root of that degree",
            field.unwrap_or_default(),
            graph.given_node(row)
        );
        scales.push(if degree == 0.0 { 0.0 } else { degree.sqrt().recip() });
    }
    for row in 0..walked.rows() {
        for (weight, &source) in weights[walked.span(row)].iter_mut().zip(walked.sources(row)) {
            *weight = (scales[source as usize] * f64::from(*weight) * scales[row]) as f32;
        }
    }
    Ok(matrix)
}
