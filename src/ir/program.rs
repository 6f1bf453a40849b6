//! A flat list of operations in single-assignment form, with its builder.

use std::sync::Arc;

use super::{
    Adjacency, Binary, Column, Count, EdgeFunction, Expr, Index, Leaf, Op, Pointwise, Reduce, Requirement, RowNorm,
    Rows, Side, Value,
};
use crate::matrix::Matrix;

/// The width of a graph's field while a model is checked without a graph. It fits any layer.
pub const ANY_WIDTH: usize = 0;

#[derive(Clone, Debug, PartialEq)]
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
        let own = self.op.describe().operands.into_iter().map(|(value, _)| value);
        own.chain(self.pointwise().iter().flat_map(|pointwise| pointwise.operands.iter().copied())).collect()
    }

    /// What is applied to each element before it is stored. To a back end a `Map` is a copy with that.
    pub fn pointwise(&self) -> Option<&Pointwise> {
        match &self.op {
            Op::Map(_, map) => Some(map),
            _ => self.epilogue.as_ref(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub nodes: Vec<Node>,
    /// If none is listed, the last value is the output.
    pub listed_outputs: Vec<Value>,
    /// The label of the operations that are pushed next.
    pub layer: Arc<str>,
    /// Binding checks these.
    pub requirements: Vec<Requirement>,
}

impl std::ops::Index<Value> for Program {
    type Output = Node;

    fn index(&self, value: Value) -> &Node {
        &self.nodes[value.0]
    }
}

impl Program {
    pub fn last(&self) -> Value {
        Value(self.nodes.len() - 1)
    }

    pub fn outputs(&self) -> Vec<Value> {
        if self.listed_outputs.is_empty() { vec![self.last()] } else { self.listed_outputs.clone() }
    }

    pub fn output(&self, position: usize) -> Value {
        self.listed_outputs.get(position).copied().unwrap_or_else(|| self.last())
    }

    pub fn values(&self) -> impl Iterator<Item = (Value, &Node)> {
        self.nodes.iter().enumerate().map(|(index, node)| (Value(index), node))
    }

    pub fn push(&mut self, op: Op, rows: Rows, width: usize) -> Value {
        self.nodes.push(Node { op, epilogue: None, rows, width, layer: self.layer.clone() });
        self.last()
    }

    pub fn input(&mut self, name: &str, rows: Rows, width: usize) -> Value {
        self.push(Op::Leaf(Leaf::Input(name.to_owned())), rows, width)
    }

    pub fn constant(&mut self, matrix: Matrix) -> Value {
        let (rows, width) = (Rows::Fixed(matrix.rows()), matrix.width());
        self.push(Op::Leaf(Leaf::Constant(Arc::new(matrix))), rows, width)
    }

    /// `expr` of `x`, which is operand 0, and of `operands`.
    pub fn map(&mut self, x: Value, operands: &[Value], expr: Expr) -> Value {
        // A value that is named twice is still read once, which lets passes absorb it.
        let mut distinct = vec![x];
        for &operand in operands {
            distinct.extend(Some(operand).filter(|operand| !distinct.contains(operand)));
        }
        let place = |at: usize| distinct.iter().position(|&held| held == if at == 0 { x } else { operands[at - 1] });
        let expr = expr.substitute(&|at| Expr::Operand(place(at).unwrap_or(at)));
        self.push_like(x, Op::Map(x, Pointwise { expr, operands: distinct[1..].to_vec() }))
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
        self.push(Op::Sddmm { graph: graph.clone(), function, source, target }, graph.edges(), width)
    }

    pub fn edge_softmax(&mut self, graph: &Adjacency, scores: Value) -> Value {
        self.push_like(scores, Op::EdgeSoftmax { graph: graph.clone(), scores })
    }

    pub fn normalize(&mut self, kind: RowNorm, x: Value) -> Value {
        self.push_like(x, Op::Normalize(kind, x))
    }

    pub fn gather(&mut self, index: Index, x: Value) -> Value {
        let rows = index.domain();
        self.push(Op::Gather(index, x), rows, self[x].width)
    }

    /// As [`Self::gather`], but done ahead of time if the graph alone decides `x`.
    pub fn pick(&mut self, index: Index, x: Value) -> Value {
        match self[x].op {
            Op::Leaf(Leaf::Input(_))
            | Op::Leaf(Leaf::GcnWeights { .. })
            | Op::Leaf(Leaf::NonzeroValues(_))
            | Op::Leaf(Leaf::Count(_)) => {
                self.push(Op::Leaf(Leaf::Picked(index.clone(), self[x].clone().into())), index.domain(), self[x].width)
            }
            _ => self.gather(index, x),
        }
    }

    /// Drops each element with this chance.
    pub fn dropout(&mut self, x: Value, chance: f64, column_keys: Value) -> Value {
        let (keys, [own, a, b]) = (self.keys(x, column_keys), [0, 1, 2].map(Expr::Operand));
        self.map(x, &keys, own.dropped(chance, [a, b]))
    }

    /// Returns the two keys of each element's random number, which its row and its column decide. An edge's keys are
    /// those of its two ends, so that any walk can work the number out again.
    pub fn keys(&mut self, x: Value, column_keys: Value) -> [Value; 2] {
        let (rows, width) = (self[x].rows.clone(), self[x].width);
        let keys_of = |program: &mut Self, rows| {
            let keys = program.count(Count::Key(rows));
            program.spread(keys, width)
        };
        match &rows {
            Rows::Edges(graph) => {
                let [sources, targets] = [graph.sources(), graph.targets()].map(|rows| keys_of(self, rows));
                let sources = self.map(sources, &[column_keys], Expr::Operand(0).join(Binary::Noise, Expr::Operand(1)));
                [self.at_end(graph, Side::Source, sources), self.at_end(graph, Side::Target, targets)]
            }
            _ => [keys_of(self, rows), column_keys],
        }
    }

    /// All the rows of `x`, as one.
    pub fn total(&mut self, reduce: Reduce, x: Value) -> Value {
        if self.is_row(x) { x } else { self.group(Index::All(self[x].rows.clone()), reduce, x) }
    }

    /// For each edge, the row of `x` at that end.
    pub fn at_end(&mut self, graph: &Adjacency, side: Side, x: Value) -> Value {
        self.gather(graph.end(side), x)
    }

    pub fn scatter(&mut self, graph: &Adjacency, reduce: Reduce, messages: Value) -> Value {
        self.push(Op::Scatter { graph: graph.clone(), reduce, messages }, graph.targets(), self[messages].width)
    }

    /// Combines the rows that the index takes to the same row.
    pub fn group(&mut self, index: Index, reduce: Reduce, x: Value) -> Value {
        match index {
            Index::End(graph, Side::Target) => self.scatter(&graph, reduce, x),
            _ => self.spmm(&Adjacency::members(index), reduce, x, None),
        }
    }

    pub fn slice(&mut self, x: Value, first: usize, width: usize) -> Value {
        if width == self[x].width { x } else { self.push(Op::Slice(x, first), self[x].rows.clone(), width) }
    }

    pub fn spread(&mut self, x: Value, width: usize) -> Value {
        if width == self[x].width { x } else { self.push(Op::Spread(x), self[x].rows.clone(), width) }
    }

    pub fn fold(&mut self, reduce: Reduce, x: Value, width: usize) -> Value {
        if width == self[x].width { x } else { self.push(Op::Fold(reduce, x), self[x].rows.clone(), width) }
    }

    /// There must be a part.
    pub fn concat(&mut self, parts: &[Value]) -> Value {
        let widths = parts.iter().map(|&part| self[part].width);
        let width = if widths.clone().any(|width| width == ANY_WIDTH) { ANY_WIDTH } else { widths.sum() };
        match *parts {
            [only] => only,
            _ => self.push(Op::Concat(parts.to_vec()), self[parts[0]].rows.clone(), width),
        }
    }

    pub fn segment_matmul(&mut self, graph: &Adjacency, x: Value, weights: Value, blocks: usize) -> Value {
        self.push(Op::SegmentMatMul { graph: graph.clone(), x, weights, blocks }, graph.edges(), self[weights].width)
    }

    pub fn count(&mut self, count: Count) -> Value {
        let rows = match &count {
            Count::Degree(graph) => graph.targets(),
            Count::Place(graph) => graph.edges(),
            Count::Share(index) => index.domain(),
            Count::Position(rows) | Count::Key(rows) => rows.clone(),
            Count::Size(_) => Rows::Fixed(1),
            Count::Column(column) => column.rows().clone(),
        };
        self.push(Op::Leaf(Leaf::Count(count)), rows, 1)
    }

    /// The columns side by side. There must be one.
    pub fn columns(&mut self, columns: impl IntoIterator<Item = Column>) -> Value {
        let parts = Vec::from_iter(columns.into_iter().map(|column| self.count(Count::Column(column))));
        self.concat(&parts)
    }

    pub fn degree(&mut self, graph: &Adjacency) -> Value {
        self.count(Count::Degree(graph.clone()))
    }

    /// Whether the value is one row that a `Map` on other rows takes for all of them.
    pub fn is_row(&self, value: Value) -> bool {
        self[value].rows == Rows::Fixed(1)
    }

    pub fn searches(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.op, Op::Search(..)))
    }

    /// Whether the host computes columns for it, or an earlier stage supplies values.
    pub fn numbers_rows(&self) -> bool {
        let is_found = |node: &Node| matches!(node.op, Op::Leaf(Leaf::Found(..)));
        super::GraphReads::of(self).has_columns() || self.nodes.iter().any(is_found)
    }

    /// The operation that finds a graph's edges, if one does.
    pub fn search_of(&self, graph: &Adjacency) -> Option<Value> {
        let search = graph.search()?;
        let finds = |node: &Node| matches!(&node.op, Op::Search(found, _) if found.search() == Some(search));
        self.nodes.iter().position(finds).map(Value)
    }

    pub fn push_like(&mut self, x: Value, op: Op) -> Value {
        self.push(op, self[x].rows.clone(), self[x].width)
    }

    pub fn constant_at(&self, value: Value) -> Option<&Arc<Matrix>> {
        match &self[value].op {
            Op::Leaf(Leaf::Constant(matrix)) => Some(matrix),
            _ => None,
        }
    }

    /// How many times each value is read. An output counts as read.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.nodes.len()];
        for value in self.nodes.iter().flat_map(Node::operands).chain(self.outputs()) {
            counts[value.0] += 1;
        }
        counts
    }

    /// Its operands, and the searches whose edges it has or walks.
    pub(super) fn dependencies(&self, node: &Node) -> Vec<Value> {
        let own_edges = if let Rows::Edges(graph) = &node.rows { Some(graph) } else { None };
        let searches = node.op.graph().into_iter().chain(own_edges).filter_map(|graph| self.search_of(graph));
        node.operands().into_iter().chain(searches).collect()
    }

    /// Only what these outputs depend on.
    pub fn keeping(self, outputs: &[Value]) -> Self {
        let mut live = vec![false; self.nodes.len()];
        outputs.iter().for_each(|output| live[output.0] = true);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if live[index] {
                self.dependencies(node).into_iter().for_each(|value| live[value.0] = true);
            }
        }
        let (mut kept, mut renamed) = (Self { requirements: self.requirements, ..Self::default() }, Vec::new());
        for (mut node, live) in self.nodes.into_iter().zip(live) {
            renamed.push(Value(kept.nodes.len()));
            if live {
                node.operands_mut().into_iter().for_each(|value| *value = renamed[value.0]);
                kept.nodes.push(node);
            }
        }
        kept.listed_outputs = outputs.iter().map(|output| renamed[output.0]).collect();
        kept
    }
}
