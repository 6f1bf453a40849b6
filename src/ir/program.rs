//! A flat list of operations in single-assignment form, with its builder and printer.

use std::fmt;
use std::sync::Arc;

use super::{Adjacency, EdgeFunction, Expr, Op, Pointwise, Reduce, RowNorm, Rows, Value};
use crate::matrix::Matrix;

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    /// A `Map` that was fused into this operation, and is applied before the result is stored.
    pub epilogue: Option<Pointwise>,
    pub rows: Rows,
    pub width: usize,
    /// The layer that wrote the operation.
    pub layer: Arc<str>,
}

impl Node {
    pub fn operands_mut(&mut self) -> Vec<&mut Value> {
        let mut operands = self.op.operands_mut();
        operands.extend(self.epilogue.iter_mut().flat_map(|epilogue| &mut epilogue.operands));
        operands
    }

    pub fn operands(&self) -> Vec<Value> {
        self.clone().operands_mut().into_iter().map(|value| *value).collect()
    }

    /// What is applied to each element before it is stored. To a back end a `Map` is a copy with that.
    pub fn pointwise(&self) -> Option<&Pointwise> {
        match &self.op {
            Op::Map(_, map) => Some(map),
            _ => self.epilogue.as_ref(),
        }
    }
}

/// The last value is the output.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub nodes: Vec<Node>,
    /// The label of the operations that are pushed next.
    pub layer: Arc<str>,
}

impl std::ops::Index<Value> for Program {
    type Output = Node;

    fn index(&self, value: Value) -> &Node {
        &self.nodes[value.0]
    }
}

impl Program {
    pub fn output(&self) -> Value {
        Value(self.nodes.len() - 1)
    }

    pub fn values(&self) -> impl Iterator<Item = (Value, &Node)> {
        self.nodes.iter().enumerate().map(|(index, node)| (Value(index), node))
    }

    pub fn push(&mut self, op: Op, rows: Rows, width: usize) -> Value {
        self.nodes.push(Node { op, epilogue: None, rows, width, layer: self.layer.clone() });
        self.output()
    }

    pub fn input(&mut self, name: &str, rows: Rows, width: usize) -> Value {
        self.push(Op::Input(name.to_owned()), rows, width)
    }

    pub fn constant(&mut self, matrix: Matrix) -> Value {
        let (rows, width) = (Rows::Fixed(matrix.rows()), matrix.width());
        self.push(Op::Constant(Arc::new(matrix)), rows, width)
    }

    /// `expr` of `x`, which is operand 0, and of `operands`.
    pub fn map(&mut self, x: Value, operands: &[Value], expr: Expr) -> Value {
        self.push_like(x, Op::Map(x, Pointwise { expr, operands: operands.to_vec() }))
    }

    pub fn add(&mut self, x: Value, other: Value) -> Value {
        self.map(x, &[other], Expr::Operand(0) + Expr::Operand(1))
    }

    pub fn matmul(&mut self, a: Value, b: Value) -> Value {
        self.push(Op::MatMul(a, b), self[a].rows.clone(), self[b].width)
    }

    pub fn spmm(&mut self, graph: &Adjacency, reduce: Reduce, x: Value, weights: Option<Value>) -> Value {
        self.push(Op::Spmm { graph: graph.clone(), reduce, x, weights }, graph.targets(), self[x].width)
    }

    pub fn sddmm(&mut self, graph: &Adjacency, function: EdgeFunction, source: Value, target: Value) -> Value {
        let width = match function {
            EdgeFunction::Add => self[source].width,
            EdgeFunction::Dot { heads } => heads,
        };
        self.push(Op::Sddmm { graph: graph.clone(), function, source, target }, Rows::Edges(graph.clone()), width)
    }

    pub fn edge_softmax(&mut self, graph: &Adjacency, scores: Value) -> Value {
        self.push_like(scores, Op::EdgeSoftmax { graph: graph.clone(), scores })
    }

    pub fn normalize(&mut self, kind: RowNorm, x: Value) -> Value {
        self.push_like(x, Op::Normalize(kind, x))
    }

    fn push_like(&mut self, x: Value, op: Op) -> Value {
        self.push(op, self[x].rows.clone(), self[x].width)
    }

    pub fn constant_at(&self, value: Value) -> Option<&Arc<Matrix>> {
        match &self[value].op {
            Op::Constant(matrix) => Some(matrix),
            _ => None,
        }
    }

    /// How many times each value is read. The output counts as read.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.nodes.len()];
        for value in self.nodes.iter().flat_map(Node::operands).chain([self.output()]) {
            counts[value.0] += 1;
        }
        counts
    }

    /// Only what `output` depends on, ending with it.
    pub fn ending_at(mut self, output: Value) -> Self {
        self.nodes.truncate(output.0 + 1);
        let mut live = vec![false; self.nodes.len()];
        live[output.0] = true;
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if live[index] {
                node.operands().into_iter().for_each(|value| live[value.0] = true);
            }
        }
        let (mut kept, mut renamed) = (Self::default(), Vec::new());
        for (mut node, live) in self.nodes.into_iter().zip(live) {
            renamed.push(Value(kept.nodes.len()));
            if live {
                node.operands_mut().into_iter().for_each(|value| *value = renamed[value.0]);
                kept.nodes.push(node);
            }
        }
        kept
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

impl fmt::Display for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nodes => write!(f, "nodes"),
            Self::Graphs => write!(f, "graphs"),
            Self::Edges(_) => write!(f, "edges"),
            Self::Fixed(count) => write!(f, "{count}"),
        }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (value, node) in self.values() {
            write!(f, "{value}: {} × {} = ", node.rows, node.width)?;
            match &node.op {
                Op::Input(name) => write!(f, "input {name}"),
                Op::Argument(index) => write!(f, "argument {index}"),
                Op::Constant(_) => write!(f, "constant"),
                Op::GcnWeights { graph, .. } => write!(f, "gcn_weights {graph:?}"),
                Op::NonzeroValues(name) => write!(f, "nonzero_values {name}"),
                Op::Map(..) => write!(f, "map"),
                Op::MatMul(..) => write!(f, "matmul"),
                Op::Spmm { graph, reduce, .. } => write!(f, "spmm {reduce:?} {graph:?}"),
                Op::Sddmm { graph, function, .. } => write!(f, "sddmm {function:?} {graph:?}"),
                Op::EdgeSoftmax { graph, .. } => write!(f, "edge_softmax {graph:?}"),
                Op::Normalize(kind, _) => write!(f, "normalize {kind:?}"),
                Op::Attention { graph, .. } => write!(f, "attention {graph:?}"),
            }?;
            node.operands().iter().try_for_each(|operand| write!(f, " {operand}"))?;
            match node.pointwise() {
                Some(pointwise) => writeln!(f, " -> {}", pointwise.expr),
                None => writeln!(f),
            }?;
        }
        Ok(())
    }
}
