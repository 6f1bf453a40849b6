//! Cuts a program at its host steps.
//!
//! A *host step* reads a value back, so that the host can choose rows by it. The program runs in one *stage* for each
//! step, and a last one for its outputs. What a later stage needs of an earlier one is read back too, and is supplied
//! to it as a leaf, so nothing is computed twice.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Expr, Leaf, Node, Op, Program, Rows, Value};

/// A value that is read back, with the name under which a graph then holds it.
pub type Readback = (Arc<str>, Value);

impl Program {
    /// Whether doing the operation again costs less than reading its result back, or nothing else is possible.
    fn is_redone(node: &Node) -> bool {
        let only_moves =
            matches!(node.op, Op::Leaf(_) | Op::Gather(..) | Op::Slice(..) | Op::Spread(_) | Op::Concat(_));
        let is_of_weights = matches!(node.rows, Rows::Fixed(_)) && node.op.graph().is_none();
        only_moves || is_of_weights || matches!(node.op, Op::Search(..)) || node.rows.search().is_some()
    }

    /// Returns the stage that reads back `steps[stage]`, with the names of its outputs, which are all that it reads
    /// back. The stage after those has `outputs`, and no names.
    pub fn stage(mut self, steps: &[Readback], outputs: &[Value], stage: usize) -> (Self, Vec<Arc<str>>) {
        let (mut home, mut crossing) = (vec![None; self.nodes.len()], BTreeSet::new());
        let roots = steps.iter().map(|(_, value)| vec![*value]).chain([outputs.to_vec()]);
        for (own, mut pending) in roots.enumerate() {
            let mut seen = BTreeSet::new();
            while let Some(value) = pending.pop() {
                let node = &self[value];
                if home[value.0].is_some_and(|earlier| earlier < own) {
                    crossing.insert(value);
                } else if seen.insert(value) {
                    home[value.0] = Some(own).filter(|_| !Self::is_redone(node));
                    pending.extend(self.dependencies(node));
                }
            }
        }
        let name_of = |value: Value| {
            let step = steps.iter().find(|own| own.1 == value);
            step.map_or_else(|| format!("#{}", value.0).into(), |own| own.0.clone())
        };
        for &value in crossing.iter().filter(|value| home[value.0] < Some(stage)) {
            self.nodes[value.0].op = Op::Leaf(Leaf::Found(name_of(value), self[value].rows.clone()));
        }
        let (wanted, names) = match steps.get(stage) {
            Some(&(_, step)) => {
                crossing.retain(|value| home[value.0] == Some(stage));
                crossing.insert(step);
                self.requirements.clear();
                crossing.into_iter().map(|value| (value, name_of(value))).unzip()
            }
            None => (outputs.to_vec(), Vec::new()),
        };
        let computed = |value: Value| match self[value].op.is_leaf() {
            true => self.map(value, &[], Expr::Operand(0)),
            false => value,
        };
        let wanted = Vec::from_iter(wanted.into_iter().map(computed));
        (self.keeping(&wanted), names)
    }
}
