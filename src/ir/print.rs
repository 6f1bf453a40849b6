//! Programs as text, for `wgnn explain` and for errors.

use std::fmt;

use super::{Adjacency, Formula, Leaf, Op, Program, Rows, Sink, Transfer, Value};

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
            Self::Stacked(sets) => write!(f, "{} sets of rows", sets.len()),
            Self::Listed(name) => write!(f, "rows of `{name}`"),
            Self::Repeated(counts) if *counts.rows() == Self::Fixed(1) => write!(f, "a range"),
            Self::Repeated(_) => write!(f, "chosen rows"),
            Self::Edges(graph) => write!(f, "edges of {graph}"),
            Self::Fixed(count) => write!(f, "{count}"),
        }
    }
}

impl Rows {
    /// What there is a row for, as in "a row per node".
    pub fn each(&self) -> String {
        match self {
            Self::Nodes => "a row per node".to_owned(),
            Self::Listed(name) => format!("a row for each of `{name}`"),
            Self::Stacked(_) | Self::Repeated(_) => "rows that the model derives".to_owned(),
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
            Self::Listed(_) => write!(f, "Listed"),
            Self::Complete(_) => write!(f, "Complete"),
            Self::Found(search) => write!(f, "Nearest({})", search.most),
            Self::Nonzeros { field, .. } => write!(f, "Nonzeros(`{field}`)"),
            Self::Matrix { .. } | Self::Segments { .. } => write!(f, "Matrix"),
        }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (value, node) in self.values() {
            let description = node.op.describe();
            write!(f, "{value}: {} × {} = {}", node.rows, node.width, description.name)?;
            description.reduce.iter().try_for_each(|reduce| write!(f, " {reduce:?}"))?;
            description.graph.iter().try_for_each(|graph| write!(f, " {graph}"))?;
            // An operation's settings only help the reader, so one that is not listed here prints none.
            match &node.op {
                Op::Leaf(Leaf::Input(name) | Leaf::NonzeroValues(name)) => write!(f, " {name}"),
                Op::Leaf(Leaf::State(slot)) => write!(f, " {slot:?}"),
                Op::Leaf(Leaf::Argument(number))
                | Op::Transfer(Transfer::Send(number, _) | Transfer::Receive(number))
                | Op::MaxK(number, _)
                | Op::TopK(number, _)
                | Op::Masked { k: number, .. } => write!(f, " {number}"),
                Op::Slice(_, first) => write!(f, " from {first}"),
                Op::Fold(reduce, _) => write!(f, " {reduce:?}"),
                Op::Formula(Formula { expr, sink: Sink::Fold(reduce), .. }) => write!(f, " {reduce:?} {expr}"),
                Op::Formula(Formula { expr, .. }) => write!(f, " {expr}"),
                Op::Sddmm { function, .. } => write!(f, " {function:?}"),
                Op::AllPairs { shape, .. } => write!(f, " {:?}", shape.form),
                Op::Normalize(kind, _) => write!(f, " {kind:?}"),
                _ => Ok(()),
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
