//! What each operation iterates over, and which rows of its operands it reads.

use super::{Adjacency, Count, Formula, Index, Leaf, Node, Op, Program, Reduce, Sink, Term, Transfer, Value};

/// What the rows of an operation's result are, and so where its work can be cut.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IterationDomain {
    /// It walks no graph, and each row can be computed on its own.
    Rows,
    /// The targets of its graph.
    Targets,
    /// The edges of its graph, each on its own.
    Edges,
    /// The edges of its graph, with all those into one target together.
    EdgesByTarget,
    /// A matrix of several rows for each target of its graph.
    Matrices,
    /// Points, with all those of one cloud together.
    Clouds,
    /// It cannot be cut by rows.
    Whole,
}

/// Which rows of an operand go into one row of the result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    /// The row with the same number.
    Own,
    /// A row for each edge into the target.
    Edges,
    /// The rows at the sources of the edges.
    Sources,
    /// The rows at the targets of the edges.
    Targets,
    /// The matrix of weights that belongs to the edge's target.
    Matrices,
    /// The rows that the table of this term of a formula names.
    Table(usize),
    /// All rows, whichever are written.
    Whole,
    /// The rows that this part contributes to a `Stack`, a `Take` or a transfer.
    Part(usize),
}

/// How long a leaf keeps its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lifetime {
    /// Until the weights are replaced.
    Model,
    /// Until the edges change.
    Topology,
    /// For one call.
    Call,
}

pub struct Description<'a> {
    /// As a program is printed.
    pub name: &'static str,
    pub domain: IterationDomain,
    /// The graph that it walks or, for a leaf or a search, describes.
    pub graph: Option<&'a Adjacency>,
    /// Without those of an epilogue, or the further operands of a `Map`.
    pub operands: Vec<(Value, Access)>,
    /// How results over parts of a target's edges combine, if they can.
    pub reduce: Option<Reduce>,
    /// Whether a `Map` can be fused into it.
    pub takes_epilogue: bool,
}

impl<'a> Description<'a> {
    fn new(name: &'static str, domain: IterationDomain) -> Self {
        Self { name, domain, graph: None, operands: Vec::new(), reduce: None, takes_epilogue: false }
    }

    fn on(self, graph: &'a Adjacency) -> Self {
        Self { graph: Some(graph), ..self }
    }

    fn reads<'v>(mut self, values: impl IntoIterator<Item = &'v Value>, access: Access) -> Self {
        self.operands.extend(values.into_iter().map(|&value| (value, access)));
        self
    }

    fn joins(mut self, parts: &[Value]) -> Self {
        self.operands.extend(parts.iter().enumerate().map(|(part, &value)| (value, Access::Part(part))));
        self
    }

    fn reducing(self, reduce: Reduce) -> Self {
        Self { reduce: Some(reduce), ..self }
    }

    fn with_epilogue(self) -> Self {
        Self { takes_epilogue: true, ..self }
    }
}

impl Op {
    pub fn describe(&self) -> Description<'_> {
        use Access::{Own, Sources};
        use IterationDomain::{Clouds, Edges, EdgesByTarget, Matrices, Rows, Targets, Whole};
        let of = Description::new;
        match self {
            Self::Leaf(leaf) => Description { graph: leaf.graph(), ..of(leaf.name(), Rows) },
            Self::Transfer(Transfer::Offload(x)) => of("offload", Whole).joins(&[*x]),
            Self::Transfer(Transfer::Reload(x)) => of("reload", Whole).joins(&[*x]),
            Self::Transfer(Transfer::Send(_, parts)) => of("send", Whole).joins(parts),
            Self::Transfer(Transfer::Receive(_)) => of("receive", Whole),
            Self::Arrange(_, x) => of("arrange", Whole).reads([x], Access::Whole),
            Self::Take(parts) => of("take", Rows).joins(parts),
            Self::Stack(parts) => of("stack", Rows).joins(parts),
            Self::Map(x, _) => of("map", Rows).reads([x], Own),
            Self::Slice(x, _) => of("slice", Rows).reads([x], Own),
            Self::Spread(x) => of("spread", Rows).reads([x], Own),
            Self::Fold(_, x) => of("fold", Rows).reads([x], Own),
            Self::Concat(parts) => of("concat", Rows).reads(parts, Own),
            Self::MaxK(_, x) => of("max_k", Rows).reads([x], Own),
            Self::TopK(_, x) => of("top_k", Rows).reads([x], Own),
            Self::Masked { ranked, x, .. } => of("masked", Rows).reads([ranked, x], Own),
            Self::Normalize(_, x) => of("normalize", Rows).reads([x], Own).with_epilogue(),
            Self::Gather(_, x) => of("gather", Rows).reads([x], Access::Table(0)),
            Self::MatMul(x, weights) => {
                of("matmul", Rows).reads([x], Own).reads([weights], Access::Whole).with_epilogue()
            }
            Self::SegmentMatMul { graph, x, weights, .. } => {
                of("segment_matmul", Edges).on(graph).reads([x], Sources).reads([weights], Access::Matrices)
            }
            Self::SegmentOuter { graph, x, edges, .. } => {
                of("outer", Matrices).on(graph).reads([x], Sources).reads([edges], Access::Edges).reducing(Reduce::Sum)
            }
            Self::Contract { graph, near, far, .. } => of("contract", Targets)
                .on(graph)
                .reads([far], Sources)
                .reads([near], Access::Edges)
                .reducing(Reduce::Sum),
            Self::Scatter { graph, reduce, messages } => {
                of("scatter", Targets).on(graph).reads([messages], Access::Edges).reducing(*reduce)
            }
            Self::Spmm { graph, reduce, x, weights } | Self::MaxkSpmm { graph, reduce, x, weights, .. } => {
                let name = if matches!(self, Self::Spmm { .. }) { "spmm" } else { "maxk_spmm" };
                let sum = of(name, Targets).on(graph).reads([x], Sources).reads(weights, Access::Edges);
                sum.reducing(*reduce).with_epilogue()
            }
            // Its rows end with packed column numbers, so partial results cannot be added.
            Self::MaxkGather { graph, kept, x, weights, .. } => of("maxk_gather", Targets)
                .on(graph)
                .reads([kept], Own)
                .reads([x], Sources)
                .reads(weights, Access::Edges),
            Self::Sddmm { graph, source, target, .. } => {
                of("sddmm", Edges).on(graph).reads([source], Sources).reads([target], Access::Targets)
            }
            Self::EdgeSoftmax { graph, scores } => of("edge_softmax", EdgesByTarget).on(graph).reads([scores], Own),
            Self::Attention { graph, x, source, target, .. } => {
                of("attention", Targets).on(graph).reads([x, source], Sources).reads([target], Own).with_epilogue()
            }
            Self::AttentionSums { graph, x, far, own, .. } => {
                of("attention_sums", Targets).on(graph).reads([x, far], Sources).reads([own], Own).reducing(Reduce::Sum)
            }
            Self::AllPairs { own, far, spans, .. } => {
                of("all_pairs", Rows).reads([own, spans], Own).reads([far], Access::Whole)
            }
            Self::Search(graph, points) => of("search", Clouds).on(graph).reads([points], Own),
            Self::Formula(formula) => {
                let read = |(position, term): (usize, &Term)| (term.value, access_of_term(formula, position));
                let description = match &formula.sink {
                    Sink::Store => of("formula", Rows),
                    Sink::Fold(_) => of("fold", Rows),
                    Sink::Scatter(graph, reduce) => of("traverse", Targets).on(graph).reducing(*reduce).with_epilogue(),
                };
                Description { operands: formula.terms.iter().enumerate().map(read).collect(), ..description }
            }
        }
    }

    pub fn domain(&self) -> IterationDomain {
        self.describe().domain
    }

    pub fn graph(&self) -> Option<&Adjacency> {
        self.describe().graph
    }

    pub fn takes_epilogue(&self) -> bool {
        self.describe().takes_epilogue
    }
}

fn access_of_term(formula: &Formula, term: usize) -> Access {
    match &formula.terms[term].index {
        None if matches!(formula.sink, Sink::Scatter(..)) => Access::Edges,
        None => Access::Own,
        Some(Index::All(_)) => Access::Whole,
        Some(index) if formula.is_own_target(index) => Access::Own,
        Some(_) => Access::Table(term),
    }
}

impl Leaf {
    fn name(&self) -> &'static str {
        match self {
            Self::Input(_) => "input",
            Self::Argument(_) => "argument",
            Self::Found(..) => "found",
            Self::Constant(_) => "constant",
            Self::GcnWeights { .. } => "gcn_weights",
            Self::NonzeroValues(_) => "nonzero_values",
            Self::Count(_) => "count",
            Self::Picked(..) => "picked",
            Self::State(_) => "state",
            Self::Supplied(_) => "supplied",
        }
    }

    fn graph(&self) -> Option<&Adjacency> {
        match self {
            Self::GcnWeights { graph, .. } | Self::Count(Count::Degree(graph) | Count::Place(graph)) => Some(graph),
            Self::Count(Count::Share(_) | Count::Position(_) | Count::Key(_) | Count::Size(_)) => None,
            Self::Count(Count::Column(_)) | Self::Found(..) => None,
            Self::Input(_) | Self::Argument(_) | Self::Constant(_) | Self::NonzeroValues(_) => None,
            Self::Picked(..) | Self::State(_) | Self::Supplied(_) => None,
        }
    }

    pub fn lifetime(&self) -> Lifetime {
        match self {
            Self::Constant(_) | Self::State(_) => Lifetime::Model,
            Self::GcnWeights { .. } | Self::Count(_) => Lifetime::Topology,
            Self::Picked(_, node) => match &node.op {
                Op::Leaf(leaf) => leaf.lifetime().max(Lifetime::Topology),
                _ => Lifetime::Call,
            },
            Self::Input(_) | Self::Argument(_) | Self::NonzeroValues(_) | Self::Supplied(_) => Lifetime::Call,
            Self::Found(..) => Lifetime::Call,
        }
    }
}

impl Program {
    /// Returns every operand of `node` with the rows that it reads, in the order of [`Node::operands`].
    pub fn accesses(&self, node: &Node) -> Vec<(Value, Access)> {
        let mut accesses = node.op.describe().operands;
        let access = |&value: &Value| (value, if self[value].rows == node.rows { Access::Own } else { Access::Whole });
        accesses.extend(node.pointwise().iter().flat_map(|pointwise| &pointwise.operands).map(access));
        accesses
    }

    /// The rows that each target's matrix takes in the weights of a product by segment, or in their gradient.
    pub fn matrix_height(&self, node: &Node) -> usize {
        match node.op {
            Op::SegmentMatMul { x, blocks, .. } | Op::SegmentOuter { x, blocks, .. } => {
                (self[x].width / blocks).next_multiple_of(4)
            }
            _ => 1,
        }
    }
}
