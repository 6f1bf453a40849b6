//! Chooses where each linear map goes, and whether it reads its input as a sparse matrix.

use super::rewrite::{Rewriter, rewrite};
use super::{Planning, Shared, Sparsity};
use crate::error::Result;
use crate::graph::Graph;
use crate::ir::{Adjacency, Binary, Count, Expr, Leaf, Node, Op, Pointwise, Program, Reduce, Rows, Side, Value};

/// A change must promise this much, since the layer's own order fuses best.
const WORTHWHILE: f64 = 0.9;
/// What a sum costs if its halo must travel, over what it costs alone.
const WITH_HALO: f64 = 1.5;

/// `A (X W)` equals `(A X) W` for sums and means, and the narrower side is usually the cheaper.
pub fn place_linear_maps(program: &Program, placer: &Planning) -> Result<Program> {
    rewrite(program, |rewriter, node| match node.op {
        Op::Spmm { .. } => placer.move_after(rewriter, node),
        Op::MatMul(a, weights) => placer.move_before(rewriter, a, weights),
        _ => Ok(None),
    })
}

/// A product of mostly zero features with weights is an SpMM over their nonzeros.
pub fn use_sparse_features(program: &Program, placer: &Planning) -> Result<Program> {
    rewrite(program, |rewriter, node| {
        let program = &mut rewriter.program;
        let (&Op::MatMul(x, weights), false) = (&node.op, placer.shared == Shared::ByColumns) else { return Ok(None) };
        let (Some((field, dropout)), columns) = (features(program, x), program[x].width) else { return Ok(None) };
        let dense = placer.costs.matmul(placer.rows(&node.rows)?, columns, node.width);
        if placer.sparse_product(program, x, node.width)? >= dense * WORTHWHILE {
            return Ok(None);
        }
        let nonzeros = Adjacency::Nonzeros { field: field.clone(), columns };
        let mut values = program.push(Op::Leaf(Leaf::NonzeroValues(field)), Rows::Edges(nonzeros.clone()), 1);
        if let Some(dropout) = dropout {
            // The very keys of the dense form, so that the same elements are dropped.
            let (row_keys, column_keys) =
                (program.count(Count::Key(Rows::Nodes)), program.transpose(dropout.operands[1])?);
            let keys = [
                program.pick(nonzeros.end(Side::Target), row_keys),
                program.at_end(&nonzeros, Side::Source, column_keys),
            ];
            values = program.map(values, &keys, dropout.expr);
        }
        Ok(Some(program.spmm(&nonzeros, Reduce::Sum, weights, Some(values))))
    })
}

/// Whether the fields that `program` reads as sparse are not, in `graph`, both large and far too dense for that.
pub fn suits_sparse_features(program: &Program, graph: &Graph) -> bool {
    program.nodes.iter().all(|node| {
        let Op::Leaf(Leaf::NonzeroValues(name)) = &node.op else { return true };
        graph.stored_field(name).ok().is_none_or(|field| {
            let elements = field.values.rows() * field.values.width();
            elements < 1 << 16 || 3 * field.nonzeros() < elements
        })
    })
}

/// The node field that `x` is, with the dropout that it has been through if any.
fn features(program: &Program, x: Value) -> Option<(String, Option<Pointwise>)> {
    let (x, dropout) = match &program[x].op {
        Op::Map(x, map) if map.expr.is_dropout() => (*x, Some(map.clone())),
        _ => (x, None),
    };
    if let (Op::Leaf(Leaf::Input(field)), Rows::Nodes) = (&program[x].op, &program[x].rows) {
        Some((field.clone(), dropout))
    } else {
        None
    }
}

/// A linear aggregation with at most one weight per edge.
struct Aggregation {
    graph: Adjacency,
    reduce: Reduce,
    x: Value,
    weights: Option<Value>,
}

impl Aggregation {
    fn of(program: &Program, op: Op) -> Option<Self> {
        let Op::Spmm { graph, reduce, x, weights } = op else { return None };
        let one_head = weights.is_none_or(|weights| program[weights].width == 1);
        (reduce.is_linear() && one_head).then_some(Self { graph, reduce, x, weights })
    }

    fn apply(&self, program: &mut Program, x: Value) -> Value {
        program.spmm(&self.graph, self.reduce, x, self.weights)
    }
}

impl Planning<'_> {
    fn sparse_product(&self, program: &Program, x: Value, width: usize) -> Result<f64> {
        let Some((field, _)) = features(program, x) else { return Ok(f64::INFINITY) };
        let edges = self.nonzeros(&field)?;
        Ok(self.costs.spmm(Sparsity { rows: self.rows(&Rows::Nodes)?, edges }, width))
    }

    /// The costs of mapping `x` to `width` columns before the aggregation, and after it.
    fn both_orders(&self, graph: &Adjacency, program: &Program, x: Value, width: usize) -> Result<(f64, f64)> {
        let (sparse, x) = (self.sparse_product(program, x, width)?, &program[x]);
        let (matrix, sources) = (self.sparsity(graph)?, self.rows(&x.rows)?);
        let dense = match x.op {
            Op::MaxK(k, _) => self.costs.maxk_matmul(sources, k, x.width, width),
            _ => self.costs.matmul(sources, x.width, width),
        };
        let unshared = if self.is_pruned { self.topology.csr(graph)?.stats().typical_degree() } else { 1.0 };
        // Each device has the features of its halo, and must be sent whatever is computed.
        let halo = |is_computed| if is_computed && self.shared == Shared::ByRows { WITH_HALO } else { 1.0 };
        let before = unshared * dense.min(sparse) + halo(true) * self.costs.spmm(matrix, width);
        let gathering = halo(!x.op.is_leaf()) * self.costs.spmm(matrix, x.width).min(self.maxk_spmm(matrix, x));
        Ok((before, gathering + self.costs.matmul(matrix.rows, x.width, width)))
    }

    fn move_after(&self, rewriter: &mut Rewriter, node: &Node) -> Result<Option<Value>> {
        let Some(sum) = Aggregation::of(&rewriter.program, node.op.clone()) else { return Ok(None) };
        let Some(Op::MatMul(x, weights)) = rewriter.sole_op(sum.x) else { return Ok(None) };
        let program = &mut rewriter.program;
        let (before, after) = self.both_orders(&sum.graph, program, x, node.width)?;
        Ok((after < before * WORTHWHILE).then(|| {
            let gathered = sum.apply(program, x);
            program.matmul(gathered, weights)
        }))
    }

    fn move_before(&self, rewriter: &mut Rewriter, a: Value, weights: Value) -> Result<Option<Value>> {
        // GIN adds a multiple of each node's own row, which the map passes through too.
        let (gathered, own_row) = match rewriter.sole_op(a) {
            Some(Op::Map(gathered, map)) if map.operands.len() == 1 && is_linear(&map.expr) => (gathered, Some(map)),
            _ => (a, None),
        };
        let sum = rewriter.sole_op(gathered).and_then(|op| Aggregation::of(&rewriter.program, op));
        let Some(sum) = sum.filter(|sum| own_row.as_ref().is_none_or(|map| map.operands == [sum.x])) else {
            return Ok(None);
        };
        let program = &mut rewriter.program;
        let (before, after) = self.both_orders(&sum.graph, program, sum.x, program[weights].width)?;
        Ok((before < after * WORTHWHILE).then(|| {
            let mapped = program.matmul(sum.x, weights);
            let gathered = sum.apply(program, mapped);
            own_row.map_or(gathered, |map| program.map(gathered, &[mapped], map.expr))
        }))
    }
}

/// Whether the expression is a sum of multiples of its operands.
fn is_linear(expr: &Expr) -> bool {
    match expr {
        Expr::Operand(_) => true,
        Expr::Binary(Binary::Add | Binary::Sub, a, b) => is_linear(a) && is_linear(b),
        Expr::Binary(Binary::Mul, a, b) => is_linear(a) && matches!(**b, Expr::Constant(_)),
        _ => false,
    }
}
