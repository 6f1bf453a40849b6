//! Checks that every operation's operands have the shapes it needs.
//!
//! Back ends index without bounds checks on the strength of this.

use super::{
    Adjacency, Arrangement, AttentionSums, EdgeFunction, Expr, Formula, Index, Leaf, Node, Op, Program, Rows, Sink,
    SparseTopK, Transfer, Value,
};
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
        debug_assert!(node.clone().operands_mut().into_iter().map(|value| *value).eq(node.operands()));
        let is = |value: Value, rows: &Rows, width: usize| self[value].rows == *rows && self[value].width == width;
        let like_result = |value: Value| is(value, &node.rows, node.width);
        let edges = node.op.graph().map_or(Rows::Nodes, Adjacency::edges);
        let op_fits = match &node.op {
            Op::Leaf(Leaf::Input(_)) | Op::Leaf(Leaf::Argument(_)) => true,
            Op::Leaf(Leaf::Found(_, rows)) => node.rows == *rows,
            // These have no meaning without the rows that a pass attaches to a bound program.
            Op::Leaf(Leaf::Supplied(_)) | Op::Take(_) | Op::Transfer(Transfer::Offload(_) | Transfer::Reload(_)) => {
                false
            }
            Op::Transfer(Transfer::Send(_, parts)) => {
                node.rows == Rows::Fixed(0) && matches!(parts[..], [x] if self[x].width == node.width)
            }
            Op::Transfer(Transfer::Receive(_)) => true,
            Op::Leaf(Leaf::Constant(matrix)) => node.rows == Rows::Fixed(matrix.rows()) && node.width == matrix.width(),
            Op::Leaf(Leaf::GcnWeights { .. }) => node.rows == edges && node.width == 1,
            Op::Leaf(Leaf::NonzeroValues(_)) | Op::Leaf(Leaf::Count(_)) => node.width == 1,
            Op::Leaf(Leaf::State(_)) => matches!(node.rows, Rows::Fixed(_)),
            Op::Leaf(Leaf::Picked(index, leaf)) => {
                (&node.rows, &leaf.rows, leaf.width) == (&index.domain(), &index.range(), node.width)
            }
            Op::Arrange(Arrangement(sources), x) => {
                let elements =
                    |node: &Node| if let Rows::Fixed(rows) = node.rows { Some(rows * node.width) } else { None };
                [elements(node), elements(&self[*x])] == [sources.rows(), sources.columns()].map(Some)
            }
            Op::SegmentMatMul { graph, x, weights, blocks } => {
                node.rows == edges
                    && self.matrix_rows(graph, *x, *blocks, node).is_some_and(|rows| is(*weights, &rows, node.width))
            }
            Op::SegmentOuter { graph, x, edges: own, blocks } => {
                let is_dense = *graph == Adjacency::members(Index::All(self[*own].rows.clone()));
                (is_dense || self[*own].rows == edges)
                    && self[*own].width == node.width
                    && self.matrix_rows(graph, *x, *blocks, node).as_ref() == Some(&node.rows)
            }
            Op::Masked { k, ranked, x } => like_result(*ranked) && like_result(*x) && (1..=node.width).contains(k),
            Op::MaxkGather { graph, k, kept, x, weights } => {
                node.rows == graph.targets()
                    && node.width == SparseTopK { k: *k, width: self[*x].width }.words()
                    && like_result(*kept)
                    && self[*x].rows == graph.sources()
                    && weights.is_none_or(|weights| is(weights, &edges, 1))
            }
            Op::Gather(index, x) => node.rows == index.domain() && is(*x, &index.range(), node.width),
            Op::Scatter { graph, messages, .. } => node.rows == graph.targets() && is(*messages, &edges, node.width),
            Op::Slice(x, first) => self[*x].rows == node.rows && first + node.width <= self[*x].width,
            Op::Spread(x) => self[*x].rows == node.rows && node.width.is_multiple_of(self[*x].width),
            Op::Fold(_, x) => self[*x].rows == node.rows && self[*x].width.is_multiple_of(node.width),
            Op::Concat(parts) => {
                parts.iter().all(|&part| self[part].rows == node.rows)
                    && parts.iter().map(|&part| self[part].width).sum::<usize>() == node.width
            }
            Op::Stack(parts) => {
                node.rows == Rows::Stacked(parts.iter().map(|&part| self[part].rows.clone()).collect())
                    && parts.iter().all(|&part| self[part].width == node.width)
            }
            Op::AllPairs { shape, own, far, spans, .. } => {
                shape.is_valid()
                    && [self[*own].width, self[*far].width, node.width] == shape.widths()
                    && self[*own].rows == node.rows
                    && is(*spans, &node.rows, 2)
            }
            Op::Contract { graph, shape, near, far } => {
                let [left, right] = shape.in_order(*near, *far).map(|factor| self[factor].width);
                [left, right, node.width] == shape.widths()
                    && [&node.rows, &self[*near].rows, &self[*far].rows] == [&graph.targets(), &edges, &graph.sources()]
            }
            Op::MaxK(k, x) => like_result(*x) && (1..=node.width).contains(k),
            Op::TopK(k, x) => {
                let kept = SparseTopK { k: *k, width: self[*x].width };
                self[*x].rows == node.rows && node.width == kept.words() && (1..=kept.width).contains(k)
            }
            Op::MaxkSpmm { graph, reduce, k, x, weights } => {
                reduce.is_linear()
                    && node.rows == graph.targets()
                    && is(*x, &graph.sources(), SparseTopK { k: *k, width: node.width }.words())
                    && weights.is_none_or(|weights| is(weights, &edges, 1))
            }
            Op::Search(graph, points) => {
                graph.search().is_some()
                    && node.width == 1
                    && [&node.rows, &self[*points].rows] == [&graph.targets(); 2]
            }
            Op::Formula(formula) => self.formula_fits(formula, node),
            Op::Map(x, _) | Op::Normalize(_, x) => like_result(*x),
            Op::MatMul(a, b) => {
                self[*a].rows == node.rows && self.is_factor(*b) && is(*b, &Rows::Fixed(self[*a].width), node.width)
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
            Op::AttentionSums { graph, x, far, own, form } => {
                let ([far_width, own_width], width) = (form.operand_widths(), self[*x].width);
                (&node.rows, node.width) == (&graph.targets(), AttentionSums::columns(form.heads, width)[4])
                    && width.is_multiple_of(form.heads)
                    && self[*x].rows == graph.sources()
                    && is(*far, &graph.sources(), far_width)
                    && is(*own, &graph.targets(), own_width)
            }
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
            reads_within(&pointwise.expr, pointwise.operands.len() + 1)
                && pointwise.operands.iter().all(|&v| like_result(v) || is(v, &Rows::Fixed(1), node.width))
        });
        op_fits && pointwise_fits && (node.epilogue.is_none() || node.op.takes_epilogue())
    }

    /// The rows that a matrix for each of the graph's targets takes, if `x` and the blocks suit a product by segment.
    fn matrix_rows(&self, graph: &Adjacency, x: Value, blocks: usize, node: &Node) -> Option<Rows> {
        let (depth, Rows::Fixed(matrices)) = (self[x].width, graph.targets()) else { return None };
        // Kernels take whole vectors of a block.
        let is_aligned = blocks == 1 || [depth, node.width].iter().all(|size| size.is_multiple_of(4 * blocks));
        (is_aligned && self[x].rows == graph.sources())
            .then(|| Rows::Fixed(matrices * (depth / blocks).next_multiple_of(4)))
    }

    fn formula_fits(&self, formula: &Formula, node: &Node) -> bool {
        let (rows, result_fits) = match &formula.sink {
            Sink::Store => (node.rows.clone(), formula.width == node.width),
            Sink::Fold(_) => (node.rows.clone(), formula.width.is_multiple_of(node.width)),
            Sink::Scatter(graph, _) => (graph.edges(), formula.width == node.width && node.rows == graph.targets()),
        };
        let terms_fit = formula.terms.iter().all(|term| {
            let (operand, window) = (&self[term.value], term.window);
            let rows_fit = match &term.index {
                Some(index) => index.domain() == rows && index.range() == operand.rows,
                None => operand.rows == rows,
            };
            let is_inside = window.at + window.count <= formula.width && window.end() <= operand.width;
            rows_fit && window.count > 0 && is_inside
        });
        result_fits && terms_fit && reads_within(&formula.expr, formula.terms.len())
    }
}

fn reads_within(expr: &Expr, operands: usize) -> bool {
    expr.count(&|part| matches!(part, Expr::Operand(index) if *index >= operands)) == 0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::{Edit, Reduce};

    #[test]
    fn mismatched_shapes_are_found() {
        let mut program = Program::default();
        let x = program.input("x", Rows::Nodes, 6);
        let weights = program.input("edge_weight", Adjacency::main().edges(), 3);
        program.spmm(&Adjacency::main(), Reduce::Sum, x, Some(weights));
        program.verify().unwrap();

        let mut other_graph = program.clone();
        other_graph.spmm(&Adjacency::Edited(Adjacency::main().into(), Edit::OneLoop), Reduce::Sum, x, Some(weights));
        assert!(other_graph.verify().is_err());

        program.matmul(x, x);
        assert!(program.verify().unwrap_err().to_string().contains("%3: nodes × 6 = matmul %0 %0"));
    }
}
