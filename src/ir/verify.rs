//! Checks that every operation's operands have the shapes it needs.
//!
//! Back ends index without bounds checks on the strength of this.

use super::{EdgeFunction, Expr, Node, Op, Program, Rows, Value};
use crate::error::{Result, error};

impl Program {
    pub fn verify(&self) -> Result<()> {
        match self.values().find(|&(value, node)| !self.is_well_formed(value, node)) {
            Some((value, node)) => {
                Err(error!(Internal, "operation {value} of `{}` is ill-formed in\n{self}", node.layer))
            }
            None if self.nodes.is_empty() => Err(error!(Internal, "the program is empty")),
            None => Ok(()),
        }
    }

    fn is_well_formed(&self, value: Value, node: &Node) -> bool {
        if node.width == 0 || node.operands().iter().any(|operand| *operand >= value) {
            return false;
        }
        let is = |value: Value, rows: &Rows, width: usize| self[value].rows == *rows && self[value].width == width;
        let like_result = |value: Value| is(value, &node.rows, node.width);
        let edges = node.op.graph().map_or(Rows::Nodes, |graph| Rows::Edges(graph.clone()));
        let op_fits = match &node.op {
            Op::Input(_) | Op::Argument(_) => true,
            Op::Constant(matrix) => node.rows == Rows::Fixed(matrix.rows()) && node.width == matrix.width(),
            Op::GcnWeights { .. } => node.rows == edges && node.width == 1,
            Op::NonzeroValues(_) => node.width == 1,
            Op::Map(x, _) | Op::Normalize(_, x) => like_result(*x),
            Op::MatMul(a, b) => {
                self[*a].rows == node.rows && self[*b].op.is_leaf() && is(*b, &Rows::Fixed(self[*a].width), node.width)
            }
            Op::Spmm { graph, x, weights, .. } => {
                node.rows == graph.targets()
                    && is(*x, &graph.sources(), node.width)
                    && weights.is_none_or(|w| self[w].rows == edges && node.width.is_multiple_of(self[w].width))
            }
            Op::Sddmm { graph, function, source, target } => {
                let width = self[*source].width;
                let result_fits = match *function {
                    EdgeFunction::Add => node.width == width,
                    EdgeFunction::Dot { heads } => node.width == heads && width.is_multiple_of(heads),
                };
                node.rows == edges
                    && result_fits
                    && is(*source, &graph.sources(), width)
                    && is(*target, &graph.targets(), width)
            }
            Op::EdgeSoftmax { scores, .. } => node.rows == edges && like_result(*scores),
            Op::Attention { graph, x, source, target, .. } => {
                let heads = self[*source].width;
                node.rows == graph.targets()
                    && node.width.is_multiple_of(heads)
                    && is(*x, &graph.sources(), node.width)
                    && is(*source, &graph.sources(), heads)
                    && is(*target, &graph.targets(), heads)
            }
        };
        let pointwise_fits = node.pointwise().is_none_or(|pointwise| {
            let unknown = |expr: &Expr| matches!(expr, Expr::Operand(index) if *index > pointwise.operands.len());
            pointwise.expr.count(&unknown) == 0
                && pointwise
                    .operands
                    .iter()
                    .all(|&v| like_result(v) || is(v, &Rows::Fixed(1), node.width) && self[v].op.is_leaf())
        });
        op_fits && pointwise_fits && (node.epilogue.is_none() || node.op.takes_epilogue())
    }
}

impl Op {
    /// Whether a `Map` can be fused into this operation.
    pub fn takes_epilogue(&self) -> bool {
        matches!(self, Self::MatMul(..) | Self::Spmm { .. } | Self::Attention { .. } | Self::Normalize(..))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::{Adjacency, Reduce};

    #[test]
    fn mismatched_shapes_are_found() {
        let mut program = Program::default();
        let x = program.input("x", Rows::Nodes, 6);
        let weights = program.input("edge_weight", Rows::Edges(Adjacency::Edges), 3);
        program.spmm(&Adjacency::Edges, Reduce::Sum, x, Some(weights));
        program.verify().unwrap();

        let mut other_graph = program.clone();
        other_graph.spmm(&Adjacency::Looped, Reduce::Sum, x, Some(weights));
        assert!(other_graph.verify().is_err());

        program.matmul(x, x);
        assert!(program.verify().unwrap_err().to_string().contains("%3: nodes × 6 = matmul %0 %0"));
    }
}
