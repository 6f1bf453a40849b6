//! The matrices that the host supplies to a program: the graph's fields, and what follows from its edges.

use std::sync::Arc;

use super::topology::{Topology, last_loop};
use crate::allocation::zeroed;
use crate::error::{Result, ensure, error};
use crate::graph::EDGES_PER_TASK;
use crate::ir::{Adjacency, Count, Edit, Host, Index, Leaf, Lifetime, Op, Rows, Side, key_of};
use crate::matrix::Matrix;
use crate::process::loops::map_ranges;

/// Returns `None` for a leaf that the device holds already.
pub fn matrix_of(leaf: &Leaf, topology: &Topology) -> Result<Option<Arc<Matrix>>> {
    Ok(Some(match leaf {
        Leaf::Argument(_) | Leaf::State(_) | Leaf::Supplied(_) => return Ok(None),
        Leaf::Input(name) => topology.graph.field_of_checked_size(name)?.values.clone(),
        Leaf::Found(name, rows) => {
            let values = topology.found(name, topology.rows(rows)?)?;
            topology.given_order(rows)?.map_or(Ok(values.clone()), |order| values.gather(&order).map(Arc::new))?
        }
        Leaf::Constant(matrix) => matrix.clone(),
        Leaf::NonzeroValues(name) => topology.graph.stored_field(name)?.compressed()?.1,
        Leaf::GcnWeights { graph, field, loop_weight } => {
            topology.leaf(leaf, || gcn_weights(topology, graph, field.as_deref(), *loop_weight))?
        }
        Leaf::Count(count) => topology.leaf(leaf, || counted(topology, count))?,
        Leaf::Picked(index, source) => {
            let pick = || {
                let source = if let Op::Leaf(source) = &source.op { matrix_of(source, topology)? } else { None };
                source
                    .ok_or_else(|| error!(Internal, "the host picks rows that it lacks"))?
                    .gather(&topology.table(index)?)
            };
            if leaf.lifetime() == Lifetime::Topology { topology.leaf(leaf, pick)? } else { pick()?.into() }
        }
    }))
}

fn counted(topology: &Topology, count: &Count) -> Result<Matrix> {
    let mut counts = counted_here(topology, count)?;
    let Some((part, ranks)) = topology.graph.part_among(topology.peers)? else { return Ok(counts) };
    let refusal = || error!(Input, "it counts what no part knows, so it cannot run on saved parts");
    match count {
        Count::Key(_) | Count::Size(_) | Count::Degree(Adjacency::Carried(..)) => {}
        Count::Degree(graph) if graph.targets() == Rows::Nodes => part.complete(ranks, counts.padded_mut())?,
        Count::Degree(Adjacency::Members(index)) if topology.rows(&index.range())? == 1 => {
            counts.row_mut(0)[0] = match index.domain() {
                Rows::Nodes => part.whole.nodes,
                Rows::Chosen => ranks.sum(topology.rows(&Rows::Chosen)?)?,
                Rows::Edges(graph) if graph.targets() == Rows::Nodes => {
                    ranks.sum(topology.csr(&graph)?.offsets()[part.own] as usize)?
                }
                _ => return Err(refusal()),
            } as f32;
        }
        // A new loop is filled from the edges into its own node.
        Count::Share(index) if matches!(index.range(), Rows::Edges(Adjacency::Edited(..))) => {}
        Count::Share(index) if index.range() == Rows::Nodes => {
            let (mut shares, table) = (zeroed::<f32>(part.owners.len())?, topology.table(index)?);
            table.iter().zip(&*counts.padded_mut()).for_each(|(&node, &share)| shares[node as usize] = share);
            part.complete(ranks, &mut shares)?;
            table.iter().zip(counts.padded_mut()).for_each(|(&node, share)| *share = shares[node as usize]);
        }
        Count::Share(Index::Pair(pairs)) if pairs.nodes == Adjacency::main().end(Side::Target) => {
            part.complete_edges(ranks, topology.graph.csr(), counts.padded_mut())?;
        }
        _ => return Err(refusal()),
    }
    Ok(counts)
}

fn counted_here(topology: &Topology, count: &Count) -> Result<Matrix> {
    match count {
        Count::Degree(graph) => {
            let csr = topology.csr(graph)?;
            Matrix::from_fn(csr.rows(), 1, |row, _| csr.span(row).len() as f32)
        }
        Count::Place(graph) => {
            let csr = topology.csr(graph)?;
            Matrix::from_fn(csr.edges(), 1, |edge, _| (edge - csr.span(csr.targets()[edge] as usize).start) as f32)
        }
        Count::Share(index) => {
            let (mut sizes, table) = (zeroed::<u32>(topology.rows(&index.range())?)?, topology.table(index)?);
            table.iter().for_each(|&group| sizes[group as usize] += 1);
            Matrix::from_fn(table.len(), 1, |row, _| (sizes[table[row] as usize] as f32).recip())
        }
        Count::Position(rows) => Matrix::from_fn(topology.rows(rows)?, 1, |row, _| row as f32),
        Count::Column(column) => {
            let (numbers, order) = (topology.numbers(column)?, topology.given_order(column.rows())?);
            column.check_single_precision(&numbers)?;
            let given = |row: usize| order.as_ref().map_or(row, |order| order[row] as usize);
            Matrix::from_fn(numbers.len(), 1, |row, _| numbers[given(row)] as f32)
        }
        Count::Size(expr) => Matrix::column(&[expr.evaluate(topology.graph)? as f32]),
        Count::Key(rows) => Matrix::from_fn(topology.rows(rows)?, 1, |row, _| {
            key_of(rows.node_type().map_or(row, |node_type| topology.graph.whole_node(node_type, row)))
        }),
    }
}

fn gcn_weights(topology: &Topology, adjacency: &Adjacency, field: Option<&str>, loop_weight: f64) -> Result<Matrix> {
    let (graph, walked) = (topology.graph, topology.csr(adjacency)?);
    let mut matrix = Matrix::zeros(walked.edges(), 1)?;
    let weights = matrix.padded_mut();
    match (field.map(|name| topology.reading(name).stored_field(name)).transpose()?, adjacency) {
        (None, _) => {}
        (Some(given), Adjacency::Edited(plain, Edit::OneLoop)) => {
            let plain = topology.csr(plain)?;
            walked.fill_rows(weights, |row, weights| {
                let kept = plain.span(row).filter(|&edge| plain.indices()[edge] as usize != row).map(Some);
                for (weight, origin) in weights.iter_mut().zip(kept.chain([last_loop(&plain, row)])) {
                    *weight = origin.map_or(loop_weight as f32, |origin| given.values.row(origin)[0]);
                }
            });
        }
        (Some(given), _) => walked.fill_rows(weights, |row, weights| {
            weights.iter_mut().zip(walked.span(row)).for_each(|(weight, edge)| *weight = given.values.row(edge)[0]);
        }),
    }
    let degree = |row| match field {
        Some(_) => weights[walked.span(row)].iter().copied().map(f64::from).sum::<f64>(),
        None => walked.span(row).len() as f64,
    };
    let mut scales = map_ranges(walked.rows(), EDGES_PER_TASK / 8, |rows| Vec::from_iter(rows.map(degree))).concat();
    graph.part_among(topology.peers)?.into_iter().try_for_each(|(part, ranks)| part.complete(ranks, &mut scales))?;
    for (row, scale) in scales.iter_mut().enumerate() {
        let degree = *scale;
        ensure!(
            degree >= 0.0,
            "{}: node {}: its incoming weights sum to {degree}, and GCN needs the square root of that degree",
            field.unwrap_or_default(),
            graph.given_node(row)
        );
        *scale = if degree == 0.0 { 0.0 } else { degree.sqrt().recip() };
    }
    walked.fill_rows(weights, |row, weights| {
        for (weight, &source) in weights.iter_mut().zip(walked.sources(row)) {
            let given = if field.is_some() { f64::from(*weight) } else { 1.0 };
            *weight = (scales[source as usize] * given * scales[row]) as f32;
        }
    });
    Ok(matrix)
}
