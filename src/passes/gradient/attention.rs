//! GAT's attention with nothing stored per edge: each traversal recomputes the weights from the nodes' scores.
//!
//! With `αᵢⱼ` an edge's weight, `dᵢⱼ` its dropout and `lᵢⱼ` the slope of its activation, its score's gradient is
//! `αᵢⱼ lᵢⱼ (dᵢⱼ gᵢ·xⱼ - gᵢ·yᵢ)`. Summed over either end's edges, the dot product moves outside the sum.

use super::{Tape, X, Y};
use crate::error::Result;
use crate::ir::{Adjacency, Binary, EdgeFunction, Expr, Node, Op, Program, Reduce, Side, Unary, Value};
use crate::passes::hoist::gathered;
use crate::passes::rewrite::rewrite;

pub struct AttentionScores {
    graph: Adjacency,
    x: Value,
    /// The sources' scores, and the targets'.
    scores: [Value; 2],
    slope: f64,
    /// The dropout's expression, with its random keys at the source and at the target.
    dropout: Option<(Expr, [Value; 2])>,
}

/// What a traversal multiplies the exponentials of the scores by.
#[derive(Clone, Copy)]
struct Factors {
    slope: bool,
    dropout: bool,
}

const EXPONENTIALS: Factors = Factors { slope: false, dropout: false };
const DROPPED: Factors = Factors { slope: false, dropout: true };
const SLOPED: Factors = Factors { slope: true, dropout: false };
const BOTH: Factors = Factors { slope: true, dropout: true };

impl AttentionScores {
    pub fn of(program: &Program, node: &Node, is_sole: impl Fn(Value) -> bool) -> Option<Self> {
        let sole = |value: Value| is_sole(value).then(|| &program[value].op);
        let &Op::Spmm { ref graph, reduce: Reduce::Sum, x, weights: Some(weights) } = &node.op else { return None };
        let (weights, dropout) = match sole(weights)? {
            Op::Map(weights, map) if map.expr.is_dropout() => {
                let key = |at: usize, side| {
                    Some(gathered(program, map.operands[at]).filter(|own| *own.0 == graph.end(side))?.1)
                };
                (*weights, Some((map.expr.clone(), [key(0, Side::Source)?, key(1, Side::Target)?])))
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

    /// Returns each target's largest score, and the reciprocal of its sum of exponentials.
    fn statistics(&self, program: &mut Program) -> (Value, Value) {
        let [source, target] =
            [(Side::Source, 0), (Side::Target, 1)].map(|(side, at)| program.at_end(&self.graph, side, self.scores[at]));
        let scores = program.map(source, &[target], (X + Y).apply(Unary::LeakyRelu(self.slope)));
        let largest = program.scatter(&self.graph, Reduce::Max, scores);
        let sums = self.walk(program, Side::Target, largest, EXPONENTIALS, None);
        (largest, program.map(sums, &[], X.inverse_or_zero()))
    }

    /// For each node at the given side, the sum over its edges of the score's exponential times the other end's row of
    /// `values`.
    fn walk(
        &self,
        program: &mut Program,
        side: Side,
        largest: Value,
        factors: Factors,
        values: Option<Value>,
    ) -> Value {
        let (heads, dropout) = (program[largest].width, self.dropout.as_ref().filter(|_| factors.dropout));
        let (walked, ends) = match side {
            Side::Target => (self.graph.clone(), [Side::Source, Side::Target]),
            Side::Source => (self.graph.transposed().0, [Side::Target, Side::Source]),
        };
        let (width, mut operands) = (values.map_or(heads, |values| program[values].width), Vec::new());
        // Each end's numbers are concatenated, so that they take one binding and one cache line.
        for (at, mut parts) in [vec![self.scores[0]], vec![self.scores[1], largest]].into_iter().enumerate() {
            parts.extend(dropout.map(|(_, keys)| keys[at]));
            let packed = program.concat(&parts);
            operands.extend((0..parts.len()).map(|part| {
                let own = program.slice(packed, part * heads, heads);
                let own = program.at_end(&walked, ends[at], own);
                program.spread(own, width)
            }));
        }
        let (target, far) = (1 + usize::from(dropout.is_some()), Expr::Operand(operands.len()));
        let sum = X + Expr::Operand(target);
        let mut weight =
            (sum.clone().apply(Unary::LeakyRelu(self.slope)) - Expr::Operand(target + 1)).apply(Unary::Exp);
        if factors.slope {
            weight = weight * (Expr::from(0.0).join(Binary::Less, sum) * (1.0 - self.slope) + self.slope);
        }
        if let Some((expr, _)) = dropout {
            weight = expr.substitute(&|at| [weight.clone(), Y, Expr::Operand(target + 2)][at].clone());
        }
        operands.extend(values.map(|values| program.at_end(&walked, Side::Source, values)));
        let messages = program.map(operands[0], &operands[1..], if values.is_some() { weight * far } else { weight });
        program.scatter(&walked, Reduce::Sum, messages)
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
        let (largest, inverse_sums) = own.statistics(self.program);
        let (heads, g) = (self.program[largest].width, scaled(self.program, g, inverse_sums));
        let mean = dots(self.program, g, y, heads);
        self.accumulate(own.scores[1], |program| {
            let rows = own.walk(program, Side::Target, largest, BOTH, Some(own.x));
            let (gains, slopes) =
                (dots(program, g, rows, heads), own.walk(program, Side::Target, largest, SLOPED, None));
            Ok(program.map(slopes, &[gains, mean], Y - X * Expr::Operand(2)))
        })?;
        self.accumulate(own.scores[0], |program| {
            let rows = own.walk(program, Side::Source, largest, BOTH, Some(g));
            let (gains, means) =
                (dots(program, own.x, rows, heads), own.walk(program, Side::Source, largest, SLOPED, Some(mean)));
            Ok(program.map(means, &[gains], Y - X))
        })?;
        self.accumulate(own.x, |program| Ok(own.walk(program, Side::Source, largest, DROPPED, Some(g))))
    }
}

/// The fused kernel has no dropout, so the forward pass of attention with dropout uses these traversals too.
pub fn lower_dropped_attention(program: &Program) -> Result<Program> {
    rewrite(program, |rewriter, node| {
        let found = AttentionScores::of(&rewriter.program, node, |inner| rewriter.sole(inner).is_some());
        Ok(found.filter(|own| own.dropout.is_some()).map(|own| {
            let (largest, inverse_sums) = own.statistics(&mut rewriter.program);
            let sums = own.walk(&mut rewriter.program, Side::Target, largest, DROPPED, Some(own.x));
            scaled(&mut rewriter.program, sums, inverse_sums)
        }))
    })
}
