//! Which rows of its operands an operation reads. Tiling and pruning both follow from this.

use crate::ir::{Formula, Index, Node, Op, Program, Sink, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    /// The row that it writes.
    Own,
    /// A row for each edge into the row that it writes.
    Edges,
    /// At the ends of its edges.
    Sources,
    Targets,
    /// So many rows of weights for the target of each of its edges.
    Matrices(usize),
    /// Through this one of its tables.
    Table(usize),
    /// All, whichever rows it writes.
    Whole,
    /// As this part of a `Stack` or a `Take`.
    Part(usize),
}

/// For an operation that back ends can run, in the order of [`Node::operands`].
pub fn accesses(program: &Program, node: &Node) -> Vec<(Value, Access)> {
    let own = match &node.op {
        Op::MatMul(..) => vec![Access::Own, Access::Whole],
        Op::SegmentMatMul { x, blocks, .. } => {
            vec![Access::Sources, Access::Matrices((program[*x].width / blocks).next_multiple_of(4))]
        }
        Op::Spmm { weights, .. } | Op::KeptSpmm { weights, .. } => {
            [Access::Sources].into_iter().chain(weights.map(|_| Access::Edges)).collect()
        }
        Op::KeptGather { weights, .. } => {
            [Access::Own, Access::Sources].into_iter().chain(weights.map(|_| Access::Edges)).collect()
        }
        Op::Sddmm { .. } => vec![Access::Sources, Access::Targets],
        Op::SegmentOuter { .. } => vec![Access::Sources, Access::Edges],
        Op::Attention { .. } => vec![Access::Sources, Access::Sources, Access::Own],
        Op::Formula(formula) => (0..formula.terms.len()).map(|term| of_term(formula, term)).collect(),
        Op::Stack(parts) | Op::Take(parts) => (0..parts.len()).map(Access::Part).collect(),
        _ => Vec::new(),
    };
    let pointwise = |operand: Value| if program[operand].rows == node.rows { Access::Own } else { Access::Whole };
    let access = |(at, operand)| (operand, own.get(at).copied().unwrap_or_else(|| pointwise(operand)));
    node.operands().into_iter().enumerate().map(access).collect()
}

fn of_term(formula: &Formula, term: usize) -> Access {
    match &formula.terms[term].index {
        None if matches!(formula.sink, Sink::Scatter(..)) => Access::Edges,
        None => Access::Own,
        Some(Index::All(_)) => Access::Whole,
        Some(index) if formula.is_own_target(index) => Access::Own,
        Some(_) => Access::Table(term),
    }
}

/// What an operation's rows are to its graph.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gait {
    /// It has no graph.
    Dense,
    Targets,
    /// Edges, each on its own.
    Edges,
    /// Edges, with all those of a target together.
    Rows,
    /// Points, with all those of a cloud together.
    Clouds,
}

impl Gait {
    pub fn of(op: &Op) -> Self {
        match op {
            Op::Sddmm { .. } | Op::SegmentMatMul { .. } => Self::Edges,
            Op::EdgeSoftmax { .. } => Self::Rows,
            Op::Search(..) => Self::Clouds,
            _ if op.graph().is_some() && !op.is_leaf() => Self::Targets,
            _ => Self::Dense,
        }
    }
}
