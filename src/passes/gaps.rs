//! A radius search reserves as many edges for each point as it may find, and leaves gaps where there are fewer
//! neighbours. This pass masks the gaps out of every reduction, so that kernels need not know of them.

use super::rewrite::rewrite;
use crate::error::{Result, error};
use crate::ir::{Adjacency, Binary, Count, Expr, Leaf, Op, Program, Reduce, Search, Side, Value};

const X: Expr = Expr::Operand(0);
const Y: Expr = Expr::Operand(1);
/// Beyond any real value, and still finite after a softmax subtracts from it.
const FAR: f64 = 1e38;

pub fn mask_gaps(program: &Program) -> Result<Program> {
    rewrite(program, |rewriter, node| {
        let has_gaps = |graph: &&Adjacency| graph.search().is_some_and(Search::leaves_gaps);
        let Some(graph) = node.op.graph().filter(has_gaps).filter(|_| !matches!(node.op, Op::Search(..))) else {
            return Ok(None);
        };
        let program = &mut rewriter.program;
        let degree = program.search_of(graph).ok_or_else(|| error!(Internal, "edges are used before their search"))?;
        let mut gaps = Gaps { program, graph, degree };
        Ok(match node.op {
            Op::Leaf(Leaf::Count(Count::Degree(_))) => Some(degree),
            Op::Scatter { reduce, messages, .. } => Some(gaps.scatter(reduce, messages)),
            Op::Spmm { reduce, x, weights, .. } => {
                let mut messages = gaps.program.at_end(graph, Side::Source, x);
                if let Some(weights) = weights {
                    let weights = gaps.program.spread(weights, node.width);
                    messages = gaps.program.map(messages, &[weights], X * Y);
                }
                Some(gaps.scatter(reduce, messages))
            }
            Op::EdgeSoftmax { scores, .. } => {
                let scores = gaps.filled(scores, -FAR);
                Some(gaps.program.edge_softmax(graph, scores))
            }
            _ => None,
        })
    })
}

struct Gaps<'a> {
    program: &'a mut Program,
    graph: &'a Adjacency,
    degree: Value,
}

impl Gaps<'_> {
    /// The edge values, with `filler` in every gap, or zero where a point has only gaps.
    fn filled(&mut self, values: Value, filler: f64) -> Value {
        let place = self.program.count(Count::Place(self.graph.clone()));
        let degree = self.program.at_end(self.graph, Side::Target, self.degree);
        let is_edge = self.program.map(place, &[degree], X.join(Binary::Less, Y));
        let is_edge = self.program.spread(is_edge, self.program[values].width);
        if filler == 0.0 {
            return self.program.map(values, &[is_edge], X.join(Binary::Where, Y));
        }
        let degree = self.program.spread(degree, self.program[values].width);
        self.program.map(
            values,
            &[is_edge, degree],
            Y.choose(X, Expr::from(filler).join(Binary::Where, Expr::Operand(2))),
        )
    }

    fn scatter(&mut self, reduce: Reduce, messages: Value) -> Value {
        let (filler, walked, finish) = match reduce {
            Reduce::Sum => (0.0, reduce, None),
            Reduce::Mean => (0.0, Reduce::Sum, Some(X / Y.join(Binary::Max, 1.0))),
            Reduce::Max => (-FAR, reduce, None),
            Reduce::Min => (FAR, reduce, None),
        };
        let messages = self.filled(messages, filler);
        let reduced = self.program.scatter(self.graph, walked, messages);
        finish.map_or(reduced, |expr| {
            let degree = self.program.spread(self.degree, self.program[reduced].width);
            self.program.map(reduced, &[degree], expr)
        })
    }
}
