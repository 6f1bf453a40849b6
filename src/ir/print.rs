//! Programs as text, for `wgnn explain` and for errors.

use std::fmt;

use super::{Adjacency, Formula, Op, Program, Rows, Sink, Value};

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
            Self::Chosen => write!(f, "examples"),
            Self::Typed(name) => write!(f, "`{name}` nodes"),
            Self::Stacked(sets) => write!(f, "nodes of {} types", sets.len()),
            Self::Edges(graph) => write!(f, "edges of {graph}"),
            Self::Fixed(count) => write!(f, "{count}"),
        }
    }
}

impl Rows {
    /// What there is a row for, as in "a row per node".
    pub fn each(&self) -> String {
        match self {
            Self::Nodes | Self::Stacked(_) => "a row per node".to_owned(),
            Self::Typed(name) => format!("a row per `{name}` node"),
            Self::Graphs => "a row per graph".to_owned(),
            Self::Chosen => "a row per example".to_owned(),
            Self::Edges(graph) => format!("a row per edge of {graph}"),
            Self::Fixed(1) => "a single row".to_owned(),
            Self::Fixed(count) => format!("{count} rows"),
        }
    }
}

impl fmt::Display for Adjacency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Given(name) => write!(f, "`{name}`"),
            Self::Edited(graph, edit) => write!(f, "{edit:?}({graph})"),
            Self::Carried(graph, edit, _) => write!(f, "Carried({edit:?}({graph}))"),
            Self::Members(index) => write!(f, "Members({})", index.range()),
            Self::Through(graph, index) => write!(f, "{graph} from {}", index.range()),
            Self::Merged(graphs) => write!(f, "Merged({} edge types)", graphs.len()),
            Self::Pairs(pairs) => write!(f, "{}Pairs", if pairs.compact { "Compact" } else { "" }),
            Self::Cut(graph, longest) => write!(f, "Cut({graph}, {longest})"),
            Self::Joined(graph, longest) => write!(f, "Joined({graph}, {longest})"),
            Self::Found(search) => write!(f, "Nearest({})", search.most),
            Self::Nonzeros { field, .. } => write!(f, "Nonzeros(`{field}`)"),
            Self::Matrix { .. } | Self::Segments { .. } => write!(f, "Matrix"),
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
                Op::GcnWeights { graph, .. } => write!(f, "gcn_weights {graph}"),
                Op::NonzeroValues(name) => write!(f, "nonzero_values {name}"),
                Op::Supplied(_) => write!(f, "supplied"),
                Op::Picked(..) => write!(f, "picked"),
                Op::State(slot) => write!(f, "state {slot:?}"),
                Op::Arrange(..) => write!(f, "arrange"),
                Op::Park(_) => write!(f, "park"),
                Op::Send(..) => write!(f, "send"),
                Op::Receive(_) => write!(f, "receive"),
                Op::Restore(_) => write!(f, "restore"),
                Op::SegmentOuter { graph, .. } => write!(f, "outer {graph}"),
                Op::Masked { k, .. } => write!(f, "masked {k}"),
                Op::KeptGather { graph, .. } => write!(f, "maxk_gather {graph}"),
                Op::Take(_) => write!(f, "take"),
                Op::Count(_) => write!(f, "count"),
                Op::SegmentMatMul { graph, .. } => write!(f, "segment_matmul {graph}"),
                Op::Gather(..) => write!(f, "gather"),
                Op::Scatter { graph, reduce, .. } => write!(f, "scatter {reduce:?} {graph}"),
                Op::Slice(_, first) => write!(f, "slice from {first}"),
                Op::Spread(_) => write!(f, "spread"),
                Op::Fold(reduce, _) => write!(f, "fold {reduce:?}"),
                Op::Concat(_) => write!(f, "concat"),
                Op::Stack(_) => write!(f, "stack"),
                Op::MaxK(k, _) => write!(f, "max_k {k}"),
                Op::TopK(k, _) => write!(f, "top_k {k}"),
                Op::KeptSpmm { graph, reduce, .. } => write!(f, "maxk_spmm {reduce:?} {graph}"),
                Op::Search(graph, _) => write!(f, "search {graph}"),
                Op::Formula(Formula { expr, sink, .. }) => match sink {
                    Sink::Store => write!(f, "formula {expr}"),
                    Sink::Fold(reduce) => write!(f, "fold {reduce:?} {expr}"),
                    Sink::Scatter(graph, reduce) => write!(f, "traverse {reduce:?} {graph} {expr}"),
                },
                Op::Map(..) => write!(f, "map"),
                Op::MatMul(..) => write!(f, "matmul"),
                Op::Spmm { graph, reduce, .. } => write!(f, "spmm {reduce:?} {graph}"),
                Op::Sddmm { graph, function, .. } => write!(f, "sddmm {function:?} {graph}"),
                Op::EdgeSoftmax { graph, .. } => write!(f, "edge_softmax {graph}"),
                Op::Normalize(kind, _) => write!(f, "normalize {kind:?}"),
                Op::Attention { graph, .. } => write!(f, "attention {graph}"),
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
