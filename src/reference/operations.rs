//! Each operation's arithmetic.

use ndarray::{ArrayView2, Axis, s};

use super::Values;
use super::all_pairs::all_pairs;
use super::structure::{Edge, Structure};
use crate::allocation::zeroed;
use crate::error::{Result, ensure, error};
use crate::ir::{
    Adjacency, AttentionSums, Count, EdgeFunction, Edit, Expr, Host, Leaf, Node, Op, Reduce, RowNorm, Value, key_of,
};

fn zeros(rows: usize, width: usize) -> Result<Values> {
    Values::from_shape_vec((rows, width), zeroed(rows.saturating_mul(width))?)
        .map_err(|cause| error!(Internal, "{cause}"))
}

fn field(structure: &Structure, name: &str) -> Result<Values> {
    structure.graph.field_of_checked_size(name)?;
    Ok(structure.graph.field(name).unwrap_or_default().mapv(f64::from))
}

pub fn evaluate(node: &Node, values: &[Values], structure: &mut Structure) -> Result<Values> {
    let fused = || error!(Internal, "the reference runs programs before any pass, and `{}` has had one", node.layer);
    if let Op::Search(Adjacency::Found(search), points) = &node.op {
        structure.search(search, &values[points.0])?;
    }
    let (of, shape) = (|value: &Value| &values[value.0], (structure.rows(&node.rows)?, node.width));
    let edges = node.op.graph().map_or(Ok(Vec::new()), |graph| structure.edges(graph))?;
    let joined = |axis: usize, parts: &[Value]| {
        let parts: Vec<ArrayView2<f64>> = parts.iter().map(|part| of(part).view()).collect();
        ndarray::concatenate(Axis(axis), &parts).map_err(|cause| error!(Internal, "{cause}"))
    };
    Ok(match &node.op {
        _ if node.epilogue.is_some() => return Err(fused()),
        Op::Attention { .. }
        | Op::Leaf(Leaf::NonzeroValues(_))
        | Op::Leaf(Leaf::Argument(_))
        | Op::Leaf(Leaf::Count(Count::Place(_))) => {
            return Err(fused());
        }
        Op::Formula(_) | Op::TopK(..) | Op::MaxkSpmm { .. } | Op::Leaf(Leaf::Supplied(_)) | Op::Take(_) => {
            return Err(fused());
        }
        Op::MaxkGather { .. } | Op::Transfer(_) | Op::Leaf(Leaf::State(_)) => return Err(fused()),
        Op::Leaf(Leaf::Picked(index, leaf)) => {
            evaluate(leaf, values, structure)?.select(Axis(0), &structure.table(index)?)
        }
        Op::Leaf(Leaf::Count(Count::Position(_))) => Values::from_shape_fn(shape, |(row, _)| row as f64),
        Op::Leaf(Leaf::Count(Count::Column(column))) => {
            let numbers = structure.numbers(column)?;
            column.check_single_precision(&numbers)?;
            Values::from_shape_fn(shape, |(row, _)| numbers[row])
        }
        Op::Leaf(Leaf::Found(name, _)) => structure.found(name, shape.0)?.to_array().mapv(f64::from),
        Op::Leaf(Leaf::Count(Count::Size(expr))) => Values::from_elem(shape, expr.evaluate(structure.graph)?),
        Op::Leaf(Leaf::Count(Count::Key(rows))) => Values::from_shape_fn(shape, |(row, _)| {
            key_of(rows.node_type().map_or(row, |node_type| structure.graph.whole_node(node_type, row))).into()
        }),
        Op::Arrange(order, x) => Values::from_shape_fn(shape, |(row, column)| {
            let element = |&at: &u32| of(x)[[at as usize / of(x).ncols(), at as usize % of(x).ncols()]];
            order.0.sources(row * node.width + column).iter().map(element).sum()
        }),
        Op::SegmentOuter { x, edges: own, blocks, .. } => segment_outer(&edges, shape.0, of(x), of(own), *blocks)?,
        Op::Masked { k, ranked, x } => masked(*k, of(ranked), of(x).clone()),
        Op::Leaf(Leaf::Input(name)) => field(structure, name)?,
        Op::Leaf(Leaf::Constant(matrix)) => matrix.to_array().mapv(f64::from),
        Op::Leaf(Leaf::GcnWeights { graph, field, loop_weight }) => {
            gcn_weights(structure, graph, field.as_deref(), *loop_weight)?
        }
        Op::Leaf(Leaf::Count(Count::Degree(_))) | Op::Search(..) => tally(edges.iter().map(|edge| edge.1), shape.0)?,
        Op::Leaf(Leaf::Count(Count::Share(index))) => {
            let table = structure.table(index)?;
            tally(table.iter().copied(), structure.rows(&index.range())?)?.select(Axis(0), &table).recip()
        }
        Op::Map(x, map) => Values::from_shape_fn(shape, |(row, column)| {
            map.expr.evaluate(&|operand| {
                let matrix = of(if operand == 0 { x } else { &map.operands[operand - 1] });
                matrix[[if matrix.nrows() == 1 { 0 } else { row }, column]]
            })
        }),
        Op::MatMul(a, b) => {
            let mut product = zeros(shape.0, shape.1)?;
            for ((row, inner), &factor) in of(a).indexed_iter().filter(|(_, factor)| **factor != 0.0) {
                product.row_mut(row).scaled_add(factor, &of(b).row(inner));
            }
            product
        }
        Op::SegmentMatMul { x, weights, blocks, .. } => segment_matmul(&edges, of(x), of(weights), *blocks),
        Op::Spmm { reduce, x, weights, .. } => spmm(&edges, shape.0, *reduce, of(x), weights.as_ref().map(of))?,
        Op::Scatter { reduce, messages, .. } => {
            let own_rows: Vec<_> = edges.iter().map(|edge| edge.1).enumerate().collect();
            spmm(&own_rows, shape.0, *reduce, of(messages), None)?
        }
        Op::Sddmm { function, source, target, .. } => sddmm(&edges, *function, of(source), of(target), node.width)?,
        Op::EdgeSoftmax { graph, scores } => edge_softmax(&edges, structure.rows(&graph.targets())?, of(scores)),
        Op::AttentionSums { x, far, own, form, .. } => attention_sums(&edges, *form, of(x), of(far), of(own))?,
        Op::Contract { shape: own, near, far, .. } => {
            let (mut sums, [left_steps, right_steps]) = (zeros(shape.0, shape.1)?, own.steps());
            for (edge, &(source, target)) in edges.iter().enumerate() {
                let [left, right] = own.in_order(of(near).row(edge), of(far).row(source));
                for (cell, sum) in sums.row_mut(target).iter_mut().enumerate() {
                    let (head, row, column) =
                        (cell / own.columns / own.rows, cell / own.columns % own.rows, cell % own.columns);
                    let (a, b) = (
                        head * own.rows * own.depth + row * left_steps[0],
                        head * own.depth * own.columns + column * right_steps[0],
                    );
                    *sum += (0..own.depth)
                        .map(|at| left[a + at * left_steps[1]] * right[b + at * right_steps[1]])
                        .sum::<f64>();
                }
            }
            sums
        }
        Op::AllPairs { shape, own, far, spans, .. } => all_pairs(*shape, of(own), of(far), of(spans))?,
        Op::Normalize(kind, x) => normalize(*kind, of(x).clone()),
        Op::Gather(index, x) => {
            let table = structure.table(index)?;
            Values::from_shape_fn(shape, |(row, column)| of(x)[[table[row], column]])
        }
        Op::Slice(x, first) => of(x).slice(s![.., *first..first + node.width]).to_owned(),
        Op::Spread(x) => Values::from_shape_fn(shape, |(row, at)| of(x)[[row, at / (node.width / of(x).ncols())]]),
        Op::Fold(reduce, x) => {
            let run = of(x).ncols() / node.width;
            let runs: Vec<_> = (0..of(x).ncols()).map(|column| (column, column / run)).collect();
            spmm(&runs, node.width, *reduce, &of(x).t().to_owned(), None)?.reversed_axes()
        }
        Op::Concat(parts) => joined(1, parts)?,
        Op::Stack(parts) => joined(0, parts)?,
        Op::MaxK(k, x) => masked(*k, of(x), of(x).clone()),
    })
}

/// How often each number below `count` occurs.
fn tally(numbers: impl Iterator<Item = usize>, count: usize) -> Result<Values> {
    let mut counts = zeros(count, 1)?;
    numbers.for_each(|number| counts[[number, 0]] += 1.0);
    Ok(counts)
}

fn gcn_weights(structure: &Structure, graph: &Adjacency, name: Option<&str>, loop_weight: f64) -> Result<Values> {
    let (edges, nodes) = (structure.edges(graph)?, structure.rows(&graph.targets())?);
    let mut weights: Vec<f64> = match name {
        Some(name) => field(structure, name)?.into_iter().collect(),
        None => vec![1.0; edges.len()],
    };
    if let (Adjacency::Edited(given, Edit::OneLoop), Some(_)) = (graph, name) {
        let (mut others, mut loops) = (Vec::new(), vec![loop_weight; nodes]);
        for ((source, target), weight) in structure.edges(given)?.into_iter().zip(weights) {
            if source == target {
                loops[source] = weight;
            } else {
                others.push(weight);
            }
        }
        weights = [others, loops].concat();
    }
    let mut degrees = vec![0.0; nodes];
    edges.iter().zip(&weights).for_each(|(&(_, target), weight)| degrees[target] += weight);
    for (node, &degree) in degrees.iter().enumerate() {
        ensure!(
            degree >= 0.0,
            "{}: node {node}: its incoming weights sum to {degree}, and GCN needs the square root of that degree",
            name.unwrap_or_default()
        );
    }
    Ok(Values::from_shape_fn((weights.len(), 1), |(edge, _)| {
        let product = degrees[edges[edge].0] * degrees[edges[edge].1];
        if product == 0.0 { 0.0 } else { weights[edge] / product.sqrt() }
    }))
}

fn segment_matmul(edges: &[Edge], x: &Values, weights: &Values, blocks: usize) -> Values {
    let (depth, width) = (x.ncols() / blocks, weights.ncols() / blocks);
    let mut out = Values::zeros((edges.len(), weights.ncols()));
    for (edge, &(source, matrix)) in edges.iter().enumerate() {
        for (column, &factor) in x.row(source).iter().enumerate() {
            let (row, block) = (matrix * depth.next_multiple_of(4) + column % depth, column / depth * width);
            out.slice_mut(s![edge, block..block + width])
                .scaled_add(factor, &weights.slice(s![row, block..block + width]));
        }
    }
    out
}

fn segment_outer(edges: &[Edge], rows: usize, x: &Values, own: &Values, blocks: usize) -> Result<Values> {
    let (mut out, depth, width) = (zeros(rows, own.ncols())?, x.ncols() / blocks, own.ncols() / blocks);
    for (edge, &(source, matrix)) in edges.iter().enumerate() {
        for (column, &factor) in x.row(source).iter().enumerate() {
            let (row, block) = (matrix * depth.next_multiple_of(4) + column % depth, column / depth * width);
            out.slice_mut(s![row, block..block + width]).scaled_add(factor, &own.slice(s![edge, block..block + width]));
        }
    }
    Ok(out)
}

fn spmm(edges: &[Edge], targets: usize, reduce: Reduce, x: &Values, weights: Option<&Values>) -> Result<Values> {
    let mut out = zeros(targets, x.ncols())?;
    let mut counts = vec![0usize; targets];
    let head_width = x.ncols() / weights.map_or(1, Values::ncols);
    for (edge, &(source, target)) in edges.iter().enumerate() {
        for (column, (total, &value)) in out.row_mut(target).iter_mut().zip(x.row(source)).enumerate() {
            let message = weights.map_or(value, |weights| value * weights[[edge, column / head_width]]);
            *total = match reduce {
                _ if counts[target] == 0 => message,
                Reduce::Sum | Reduce::Mean => *total + message,
                _ if total.is_nan() || message.is_nan() => f64::NAN,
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

fn sddmm(edges: &[Edge], function: EdgeFunction, sources: &Values, targets: &Values, width: usize) -> Result<Values> {
    let mut out = zeros(edges.len(), width)?;
    let head_width = sources.ncols() / width;
    for (edge, &(source, target)) in edges.iter().enumerate() {
        for (column, (a, b)) in sources.row(source).iter().zip(targets.row(target)).enumerate() {
            out[[edge, column / head_width]] += if function == EdgeFunction::Add { a + b } else { a * b };
        }
    }
    Ok(out)
}

fn edge_softmax(edges: &[Edge], targets: usize, scores: &Values) -> Values {
    let at_target = |(edge, head): (usize, usize)| [edges[edge].1, head];
    let mut largest = Values::from_elem((targets, scores.ncols()), f64::NEG_INFINITY);
    scores.indexed_iter().for_each(|(at, &score)| largest[at_target(at)] = largest[at_target(at)].max(score));
    let powers = Values::from_shape_fn(scores.dim(), |at| (scores[at] - largest[at_target(at)]).exp());
    let mut sums = Values::zeros(largest.dim());
    powers.indexed_iter().for_each(|(at, power)| sums[at_target(at)] += power);
    Values::from_shape_fn(scores.dim(), |at| powers[at] / sums[at_target(at)])
}

fn attention_sums(edges: &[Edge], form: AttentionSums, x: &Values, far: &Values, own: &Values) -> Result<Values> {
    let (heads, head_width, columns) =
        (form.heads, x.ncols() / form.heads, AttentionSums::columns(form.heads, x.ncols()));
    let (mut out, keys) = (zeros(own.nrows(), columns[4])?, [0, 1].map(Expr::Operand));
    let dropped = form.dropout.map_or(1.0.into(), |chance| Expr::from(1.0).dropped(chance, keys));
    for (&(other, node), head) in edges.iter().flat_map(|edge| (0..heads).map(move |head| (edge, head))) {
        let ends = [far.row(other), own.row(node)];
        let [source, target] = if form.is_transposed { [ends[1], ends[0]] } else { ends };
        let score = source[head] + target[head];
        let slope = if score > 0.0 { 1.0 } else { form.slope };
        let weight = (score * slope - target[form.largest_at() + head]).exp();
        let kept = dropped.evaluate(&|end| [source, target][end][heads + head]);
        for column in head * head_width..(head + 1) * head_width {
            out[[node, column]] += weight * kept * x[[other, column]];
            out[[node, columns[1] + column]] += weight * slope * kept * x[[other, column]];
        }
        let factor = if form.is_transposed { target[form.largest_at() + heads + head] } else { 1.0 };
        out[[node, columns[2] + head]] += weight;
        out[[node, columns[3] + head]] += weight * slope * factor;
    }
    Ok(out)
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

fn masked(k: usize, ranked: &Values, mut x: Values) -> Values {
    for (mut row, ranked) in x.rows_mut().into_iter().zip(ranked.rows()) {
        let mut ranking: Vec<_> = (0..row.len()).collect();
        ranking.sort_by(|&a, &b| ranked[b].total_cmp(&ranked[a]));
        ranking[k..].iter().for_each(|&column| row[column] = 0.0);
    }
    x
}
