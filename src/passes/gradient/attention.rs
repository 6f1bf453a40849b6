//! GAT's attention in training, in two walks over the rows and with nothing stored per edge. Each works the weights out
//! again from the nodes' scores. The walk by target also gives the forward pass its output.
//!
//! With `αᵢⱼ` an edge's weight, `dᵢⱼ` its dropout and `lᵢⱼ` the slope of its activation, its score's gradient is
//! `αᵢⱼ lᵢⱼ (dᵢⱼ gᵢ·xⱼ - gᵢ·yᵢ)`. Summed over either end's edges, the dot product moves outside the sum.

use std::collections::BTreeSet;

use super::{Tape, X, Y};
use crate::error::Result;
use crate::ir::{Adjacency, AttentionSums, Binary, EdgeFunction, Expr, Node, Op, Program, Reduce, Side, Unary, Value};
use crate::passes::hoist::gathered;
use crate::passes::rewrite::rewrite;

pub struct AttentionScores {
    graph: Adjacency,
    x: Value,
    /// The sources' scores, and the targets'.
    scores: [Value; 2],
    slope: f64,
    /// The dropout's chance, with its random keys at the source and at the target.
    dropout: Option<(f64, [Value; 2])>,
}

/// The parts of an [`Op::AttentionSums`].
struct Sums {
    rows: Value,
    sloped_rows: Value,
    weights: Value,
    sloped_weights: Value,
}

impl AttentionScores {
    pub fn of(program: &Program, node: &Node, is_sole: impl Fn(Value) -> bool) -> Option<Self> {
        let sole = |value: Value| is_sole(value).then(|| &program[value].op);
        let &Op::Spmm { ref graph, reduce: Reduce::Sum, x, weights: Some(weights) } = &node.op else { return None };
        let (weights, dropout) = match sole(weights)? {
            Op::Map(weights, map) if map.expr.is_dropout() => {
                let key = |at: usize, side| {
                    Some(gathered(program, map.operands[at]).filter(|own| *own.0 == graph.end(side))?.1)
                };
                (*weights, Some((map.expr.dropout_chance()?, [key(0, Side::Source)?, key(1, Side::Target)?])))
            }
            _ => (weights, None),
        };
        let Op::EdgeSoftmax { scores, .. } = sole(weights)? else { return None };
        let Op::Map(sums, map) = sole(*scores)? else { return None };
        let Expr::Unary(Unary::LeakyRelu(slope), argument) = &map.expr else { return None };
        let Op::Sddmm { function: EdgeFunction::Add, source, target, graph: scored } = sole(*sums)? else {
            return None;
        };
        (**argument == X && scored == graph).then(|| Self {
            graph: graph.clone(),
            x,
            scores: [*source, *target],
            slope: *slope,
            dropout,
        })
    }

    /// Returns each target's largest activated score.
    fn largest(&self, program: &mut Program) -> Value {
        let ([source, target], activated) = (self.scores, (X + Y).apply(Unary::LeakyRelu(self.slope)));
        let mut at_extreme = |reduce| {
            let extreme = program.spmm(&self.graph, reduce, source, None);
            program.map(extreme, &[target], activated.clone())
        };
        // The activation rises with the score, unless its slope is negative.
        let highest = at_extreme(Reduce::Max);
        let lowest = (self.slope < 0.0).then(|| at_extreme(Reduce::Min));
        lowest.map_or(highest, |lowest| program.map(highest, &[lowest], X.join(Binary::Max, Y)))
    }

    /// Sums `x` by target or, with each target's `mean`, by source.
    fn sums(&self, program: &mut Program, x: Value, largest: Value, mean: Option<Value>) -> Sums {
        let (heads, width, is_transposed) = (program[largest].width, program[x].width, mean.is_some());
        let of_end = |end: usize| [self.scores[end]].into_iter().chain(self.dropout.map(|(_, keys)| keys[end]));
        let source = program.concat(&Vec::from_iter(of_end(0)));
        let target = program.concat(&Vec::from_iter(of_end(1).chain([largest]).chain(mean)));
        let (graph, far, own) = if is_transposed {
            (self.graph.transposed().0, target, source)
        } else {
            (self.graph.clone(), source, target)
        };
        let form = AttentionSums { heads, slope: self.slope, dropout: self.dropout.map(|own| own.0), is_transposed };
        let (columns, rows) = (AttentionSums::columns(heads, width), graph.targets());
        let all = program.push(Op::AttentionSums { graph, x, far, own, form }, rows, columns[4]);
        let [rows, sloped_rows, weights, sloped_weights] =
            [0, 1, 2, 3].map(|part| program.slice(all, columns[part], if part < 2 { width } else { heads }));
        Sums { rows, sloped_rows, weights, sloped_weights }
    }
}

/// Each head's columns of `x`, times that head's number.
fn scaled(program: &mut Program, x: Value, by_head: Value) -> Value {
    let scales = program.spread(by_head, program[x].width);
    program.map(x, &[scales], X * Y)
}

fn dots(program: &mut Program, a: Value, b: Value, heads: usize) -> Value {
    let products = program.map(a, &[b], X * Y);
    program.fold(Reduce::Sum, products, heads)
}

impl Tape<'_> {
    pub(super) fn attention(&mut self, own: &AttentionScores, y: Value, g: Value) -> Result<()> {
        let program = &mut *self.program;
        let largest = own.largest(program);
        let by_target = own.sums(program, own.x, largest, None);
        let inverse_sums = program.map(by_target.weights, &[], X.inverse_or_zero());
        let (heads, g) = (program[largest].width, scaled(program, g, inverse_sums));
        let mean = dots(program, g, y, heads);
        let by_source = own.sums(program, g, largest, Some(mean));
        self.accumulate(own.scores[1], |program| {
            let gains = dots(program, g, by_target.sloped_rows, heads);
            Ok(program.map(by_target.sloped_weights, &[gains, mean], Y - X * Expr::Operand(2)))
        })?;
        self.accumulate(own.scores[0], |program| {
            let gains = dots(program, own.x, by_source.sloped_rows, heads);
            Ok(program.map(by_source.sloped_weights, &[gains], Y - X))
        })?;
        self.accumulate(own.x, |_| Ok(by_source.rows))
    }
}

/// Takes attention's output from the sums by target, where its gradient needs those anyway, and where it has dropout,
/// which the fused kernel lacks.
pub fn share_attention_sums(program: &Program) -> Result<Program> {
    let has_sums = |node: &&Node| matches!(node.op, Op::AttentionSums { .. });
    let trained = BTreeSet::from_iter(program.nodes.iter().filter(has_sums).map(|node| &node.layer));
    rewrite(program, |rewriter, node| {
        let found = AttentionScores::of(&rewriter.program, node, |inner| rewriter.sole(inner).is_some());
        Ok(found.filter(|own| own.dropout.is_some() || trained.contains(&node.layer)).map(|own| {
            let program = &mut rewriter.program;
            let largest = own.largest(program);
            let sums = own.sums(program, own.x, largest, None);
            let inverse_sums = program.map(sums.weights, &[], X.inverse_or_zero());
            scaled(program, sums.rows, inverse_sums)
        }))
    })
}
