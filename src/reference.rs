//! The meaning of a program: plain `f64` loops over the user's own edge list.
//!
//! It runs programs as the layers wrote them, and shares no arithmetic with the other back ends.

use ndarray::{Array2, ArrayView2, Axis};

use crate::error::{Result, ensure, error, zeroed};
use crate::graph::Graph;
use crate::ir::{Adjacency, EdgeFunction, Node, Op, Program, Reduce, RowNorm};

/// The most by which a result may differ from the reference, as [`difference`] measures it.
pub const TOLERANCE: f64 = 1e-4;
/// The same for a whole model whose features are stored in half precision.
pub const HALF_TOLERANCE: f64 = 1e-2;

type Values = Array2<f64>;

/// The largest difference, with each row scaled by its largest expected magnitude, or by 1 if that is less.
pub fn difference(actual: ArrayView2<f32>, expected: ArrayView2<f64>) -> f64 {
    if actual.dim() != expected.dim() {
        return f64::INFINITY;
    }
    let mut worst: f64 = 0.0;
    for (actual, expected) in actual.rows().into_iter().zip(expected.rows()) {
        let scale = expected.fold(1.0, |scale: f64, value| scale.max(value.abs()));
        for (&actual, expected) in actual.iter().zip(expected) {
            let gap = (f64::from(actual) - expected).abs() / scale;
            worst = worst.max(if gap.is_nan() { f64::INFINITY } else { gap });
        }
    }
    worst
}

pub fn require_within(difference: f64, tolerance: f64) -> Result<f64> {
    if difference > tolerance {
        return Err(error!(
            Numeric,
            "the result differs from the reference by {difference:.1e}; {tolerance:.0e} is allowed"
        ));
    }
    Ok(difference)
}

/// The program's output, with edge rows in the order that the edges were given.
pub fn run(program: &Program, graph: &Graph) -> Result<Values> {
    let (mut values, mut uses) = (Vec::new(), program.use_counts());
    for node in &program.nodes {
        values.push(evaluate(node, &values, graph)?);
        for operand in node.operands() {
            uses[operand.0] -= 1;
            if uses[operand.0] == 0 {
                values[operand.0] = Values::default((0, 0));
            }
        }
    }
    values.pop().ok_or_else(|| error!(Internal, "the program is empty"))
}

fn zeros(rows: usize, width: usize) -> Result<Values> {
    Values::from_shape_vec((rows, width), zeroed(rows.saturating_mul(width))?)
        .map_err(|cause| error!(Internal, "{cause}"))
}

fn field(graph: &Graph, name: &str) -> Result<Values> {
    graph.stored_field(name)?;
    Ok(graph.field(name).unwrap_or_default().mapv(f64::from))
}

fn evaluate(node: &Node, values: &[Values], graph: &Graph) -> Result<Values> {
    let fused = || error!(Internal, "the reference runs programs before any pass, and `{}` has had one", node.layer);
    Ok(match &node.op {
        _ if node.epilogue.is_some() => return Err(fused()),
        Op::Attention { .. } | Op::NonzeroValues(_) | Op::Argument(_) => return Err(fused()),
        Op::Input(name) => field(graph, name)?,
        Op::Constant(matrix) => matrix.to_array().mapv(f64::from),
        Op::GcnWeights { graph: adjacency, field, loop_weight } => {
            gcn_weights(graph, adjacency, field.as_deref(), *loop_weight)?
        }
        Op::Map(x, map) => Values::from_shape_fn(values[x.0].dim(), |(row, column)| {
            map.expr.evaluate(&|operand| {
                let matrix = &values[if operand == 0 { x.0 } else { map.operands[operand - 1].0 }];
                matrix[[if matrix.nrows() == 1 { 0 } else { row }, column]]
            })
        }),
        Op::MatMul(a, b) => {
            let mut product = zeros(values[a.0].nrows(), node.width)?;
            for ((row, inner), &factor) in values[a.0].indexed_iter().filter(|(_, factor)| **factor != 0.0) {
                product.row_mut(row).scaled_add(factor, &values[b.0].row(inner));
            }
            product
        }
        Op::Spmm { graph: adjacency, reduce, x, weights } => {
            spmm(&EdgeList::of(adjacency, graph)?, *reduce, &values[x.0], weights.map(|weights| &values[weights.0]))?
        }
        Op::Sddmm { graph: adjacency, function, source, target } => {
            sddmm(&EdgeList::of(adjacency, graph)?, *function, &values[source.0], &values[target.0], node.width)?
        }
        Op::EdgeSoftmax { graph: adjacency, scores } => {
            edge_softmax(&EdgeList::of(adjacency, graph)?, &values[scores.0])
        }
        Op::Normalize(kind, x) => normalize(*kind, values[x.0].clone()),
    })
}

struct EdgeList {
    /// `(source, target)`.
    pairs: Vec<(usize, usize)>,
    targets: usize,
}

impl EdgeList {
    fn of(adjacency: &Adjacency, graph: &Graph) -> Result<Self> {
        let nodes = graph.num_nodes();
        let given = || graph.edges().into_iter().map(|(source, target)| (source as usize, target as usize));
        let (pairs, targets) = match (adjacency, graph.batch()) {
            (Adjacency::Edges | Adjacency::Matrix { .. }, _) => (given().collect(), nodes),
            (Adjacency::Looped, _) => {
                let loops = (0..nodes).map(|node| (node, node));
                (given().filter(|(source, target)| source != target).chain(loops).collect(), nodes)
            }
            (Adjacency::Pool, None) => ((0..nodes).map(|node| (node, 0)).collect(), 1),
            (Adjacency::Pool, Some(members)) => {
                let pairs = (0..members.rows())
                    .flat_map(|row| members.sources(row).iter().map(move |&node| (node as usize, row)));
                (pairs.collect(), members.rows())
            }
            (Adjacency::Nonzeros { .. }, _) => return Err(error!(Internal, "the reference reads features densely")),
        };
        Ok(Self { pairs, targets })
    }
}

fn gcn_weights(graph: &Graph, adjacency: &Adjacency, name: Option<&str>, loop_weight: f64) -> Result<Values> {
    let mut weights: Vec<f64> = match name {
        Some(name) => field(graph, name)?.into_iter().collect(),
        None => vec![1.0; graph.num_edges()],
    };
    if *adjacency == Adjacency::Looped {
        let (mut others, mut loops) = (Vec::new(), vec![loop_weight; graph.num_nodes()]);
        for ((source, target), weight) in graph.edges().into_iter().zip(weights) {
            if source == target {
                loops[source as usize] = weight;
            } else {
                others.push(weight);
            }
        }
        weights = [others, loops].concat();
    }
    let edges = EdgeList::of(adjacency, graph)?;
    let mut degrees = vec![0.0; edges.targets];
    edges.pairs.iter().zip(&weights).for_each(|(&(_, target), weight)| degrees[target] += weight);
    for (node, &degree) in degrees.iter().enumerate() {
        ensure!(
            degree >= 0.0,
            "{}: node {node}: its incoming weights sum to {degree}, and GCN needs the square root of that degree",
            name.unwrap_or_default()
        );
    }
    Ok(Values::from_shape_fn((weights.len(), 1), |(edge, _)| {
        let (source, target) = edges.pairs[edge];
        let product = degrees[source] * degrees[target];
        if product == 0.0 { 0.0 } else { weights[edge] / product.sqrt() }
    }))
}

fn spmm(edges: &EdgeList, reduce: Reduce, x: &Values, weights: Option<&Values>) -> Result<Values> {
    let mut out = zeros(edges.targets, x.ncols())?;
    let mut counts = vec![0usize; edges.targets];
    let head_width = x.ncols() / weights.map_or(1, Values::ncols);
    for (edge, &(source, target)) in edges.pairs.iter().enumerate() {
        for (column, (total, &value)) in out.row_mut(target).iter_mut().zip(x.row(source)).enumerate() {
            let message = weights.map_or(value, |weights| value * weights[[edge, column / head_width]]);
            *total = match reduce {
                _ if counts[target] == 0 => message,
                Reduce::Sum | Reduce::Mean => *total + message,
                Reduce::Max => total.max(message),
                Reduce::Min => total.min(message),
            };
        }
        counts[target] += 1;
    }
    if reduce == Reduce::Mean {
        out.axis_iter_mut(Axis(0)).zip(counts).for_each(|(mut row, count)| row /= count.max(1) as f64);
    }
    Ok(out)
}

fn sddmm(edges: &EdgeList, function: EdgeFunction, sources: &Values, targets: &Values, width: usize) -> Result<Values> {
    let mut out = zeros(edges.pairs.len(), width)?;
    let head_width = sources.ncols() / width;
    for (edge, &(source, target)) in edges.pairs.iter().enumerate() {
        for (column, (a, b)) in sources.row(source).iter().zip(targets.row(target)).enumerate() {
            out[[edge, column / head_width]] += if function == EdgeFunction::Add { a + b } else { a * b };
        }
    }
    Ok(out)
}

fn edge_softmax(edges: &EdgeList, scores: &Values) -> Values {
    let at_target = |(edge, head): (usize, usize)| [edges.pairs[edge].1, head];
    let mut largest = Values::from_elem((edges.targets, scores.ncols()), f64::NEG_INFINITY);
    scores.indexed_iter().for_each(|(at, &score)| largest[at_target(at)] = largest[at_target(at)].max(score));
    let powers = Values::from_shape_fn(scores.dim(), |at| (scores[at] - largest[at_target(at)]).exp());
    let mut sums = Values::zeros(largest.dim());
    powers.indexed_iter().for_each(|(at, power)| sums[at_target(at)] += power);
    Values::from_shape_fn(scores.dim(), |at| powers[at] / sums[at_target(at)])
}

fn normalize(kind: RowNorm, mut x: Values) -> Values {
    for mut row in x.rows_mut() {
        let largest = row.fold(f64::NEG_INFINITY, |a, &b| a.max(b));
        let sum: f64 = row.iter().map(|value| (value - largest).exp()).sum();
        let length = row.dot(&row).sqrt().max(1e-12);
        row.mapv_inplace(|value| match kind {
            RowNorm::Softmax => (value - largest).exp() / sum,
            RowNorm::LogSoftmax => value - largest - sum.ln(),
            RowNorm::UnitLength => value / length,
        });
    }
    x
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn a_difference_is_scaled_by_its_own_row_and_never_hides_a_nan() {
        let expected = array![[1000.0, 0.0], [0.25, 0.0]];
        assert_eq!(difference(array![[1000.0, 1.0], [0.25, 0.0]].view(), expected.view()), 1e-3);
        assert_eq!(difference(array![[1000.0, 0.0], [0.75, 0.0]].view(), expected.view()), 0.5);
        assert_eq!(difference(array![[f32::NAN, 0.0], [0.25, 0.0]].view(), expected.view()), f64::INFINITY);
        assert_eq!(difference(array![[1000.0, 0.0]].view(), expected.view()), f64::INFINITY);
    }
}
