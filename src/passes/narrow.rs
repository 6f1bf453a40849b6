//! Computes only the selected rows of a padded batch.
//!
//! `to_dense_batch` pads each graph to the largest, and the model then drops the padding with a mask. A row-wise
//! operation whose result is only read through such selections is applied to the selected rows instead.

use std::collections::{BTreeMap, BTreeSet};

use super::Planning;
use crate::error::Result;
use crate::ir::{Adjacency, Index, Node, Op, Program, Rows, Value};

/// A product's operand must then be gathered and stored, which takes the time of a fraction of its rows.
const LARGEST_SHARE: f64 = 0.85;
/// A map is fused with its gathers, so it may be repeated for this many times its rows.
const LARGEST_SHARE_OF_A_MAP: f64 = 3.0;

/// The selections through which a value is read, or `None` if something reads all its rows.
type Demand = Option<BTreeSet<Index>>;

/// Returns, for each operand, whether it is read row by row, or `None` if the node cannot be narrowed.
fn own_operands(program: &Program, node: &Node) -> Option<Vec<bool>> {
    let is_padded = matches!(node.rows, Rows::Repeated(_) | Rows::Edges(Adjacency::Complete(_)));
    let is_own = |value: Value| match node.op {
        Op::AllPairs { far, .. } => value != far,
        _ => program[value].rows == node.rows,
    };
    let is_row_wise = match node.op {
        Op::AllPairs { own, far, .. } => own != far,
        Op::Map(..) | Op::MatMul(..) | Op::Normalize(..) | Op::Fold(..) | Op::Slice(..) | Op::Spread(_) => true,
        Op::Concat(_) | Op::Gather(..) => true,
        _ => false,
    };
    (is_padded && is_row_wise && node.epilogue.is_none()).then(|| node.operands().into_iter().map(is_own).collect())
}

/// Returns, for each value, the selections that it is to be computed for, or `None` if it is computed whole.
fn demands(program: &Program, planning: &Planning) -> Result<Vec<Demand>> {
    let mut demands: Vec<Demand> = vec![Some(BTreeSet::new()); program.nodes.len()];
    program.outputs().iter().for_each(|output| demands[output.0] = None);
    for (at, node) in program.nodes.iter().enumerate().rev() {
        let are_own = own_operands(program, node);
        let mut demand = demands[at].take().filter(|_| are_own.is_some());
        if let Some(selections) = &demand {
            let counts = selections.iter().map(|own| planning.rows(&own.domain())).collect::<Result<Vec<_>>>()?;
            let is_fused = matches!(node.op, Op::Map(..) | Op::Gather(..) | Op::Slice(..) | Op::Spread(_));
            let share = if is_fused { LARGEST_SHARE_OF_A_MAP } else { LARGEST_SHARE };
            let rows = planning.rows(&node.rows)?;
            let pays =
                counts.iter().all(|&own| own <= rows) && counts.iter().sum::<usize>() as f64 <= share * rows as f64;
            demand.take_if(|_| !pays);
        }
        for (position, operand) in node.operands().into_iter().enumerate() {
            let added: Demand = match (&node.op, &demand) {
                (Op::Gather(index, _), _) if index.domain().search().is_some() => None,
                (Op::Gather(index, _), None) => Some([index.clone()].into()),
                (Op::Gather(index, _), Some(selections)) => {
                    Some(selections.iter().map(|own| own.then(index)).collect())
                }
                _ => demand.clone().filter(|_| are_own.as_ref().is_some_and(|own| own[position])),
            };
            match (&mut demands[operand.0], added) {
                (Some(held), Some(added)) => held.extend(added),
                (held, _) => *held = None,
            }
        }
        demands[at] = demand;
    }
    Ok(demands)
}

/// The new program, and where each value of the old one is in it.
#[derive(Default)]
struct Narrowed {
    program: Program,
    whole: BTreeMap<Value, Value>,
    selected: BTreeMap<(Value, Index), Value>,
}

impl Narrowed {
    fn rows_of(&mut self, value: Value, selection: Index) -> Value {
        let known = self.selected.get(&(value, selection.clone())).copied();
        known.unwrap_or_else(|| self.program.gather(selection, self.whole[&value]))
    }

    fn add(&mut self, node: &Node, selection: Option<&Index>, are_own: &[bool]) -> Value {
        if let Op::Gather(index, x) = &node.op {
            return self.rows_of(*x, selection.map_or_else(|| index.clone(), |own| own.then(index)));
        }
        let mut node = node.clone();
        for (position, operand) in node.operands_mut().into_iter().enumerate() {
            *operand = match selection.filter(|_| are_own[position]) {
                Some(selection) => self.rows_of(*operand, selection.clone()),
                None => self.whole[operand],
            };
        }
        if let Some(selection) = selection {
            node.rows = selection.domain();
            // The reverse spans refer to the rows before the selection.
            if let Op::AllPairs { reverse, .. } = &mut node.op {
                *reverse = None;
            }
        }
        self.program.nodes.push(node);
        self.program.last()
    }
}

/// Runs after the gradient pass, since a narrowed `AllPairs` has no gradient.
pub fn narrow(program: Program, planning: &Planning) -> Result<Program> {
    if program.nodes.iter().all(|node| own_operands(&program, node).is_none()) {
        return Ok(program);
    }
    let mut new = Narrowed::default();
    new.program.requirements.clone_from(&program.requirements);
    for ((value, node), demand) in program.values().zip(demands(&program, planning)?) {
        new.program.layer = node.layer.clone();
        let Some(selections) = demand else {
            let whole = new.add(node, None, &[]);
            new.whole.insert(value, whole);
            continue;
        };
        for selection in selections {
            let rows = new.add(node, Some(&selection), &own_operands(&program, node).unwrap_or_default());
            new.selected.insert((value, selection), rows);
        }
    }
    let outputs = Vec::from_iter(program.outputs().iter().map(|output| new.whole[output]));
    let narrowed = new.program.keeping(&outputs);
    narrowed.verify().map(|()| narrowed)
}
