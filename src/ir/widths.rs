//! Infers how wide the fields must be that a program was written without, as [`ANY_WIDTH`].

use std::collections::BTreeMap;

use super::{ANY_WIDTH, Leaf, Op, Program, Rows, Value};

#[derive(Default)]
pub struct FieldWidths {
    /// The fields whose width follows from a layer's weights or arguments.
    pub exact: BTreeMap<String, usize>,
    /// The fields of which single columns are read, each with the width that holds the last of them.
    pub least: BTreeMap<String, usize>,
}

/// A width of `times` that of `field`, and `plus` columns more.
#[derive(Clone, Copy)]
struct Affine<'a> {
    field: &'a str,
    times: usize,
    plus: usize,
}

impl FieldWidths {
    /// `expected` has the widths that layers asked of values whose own was unknown.
    pub fn of(program: &Program, expected: &[(Value, usize)]) -> Self {
        let (forms, mut needs, mut widths) = (affine_widths(program), expected.to_vec(), Self::default());
        for node in &program.nodes {
            match &node.op {
                Op::MatMul(x, weights) => {
                    if let Rows::Fixed(depth) = program[*weights].rows {
                        needs.push((*x, depth));
                    }
                }
                Op::Map(..) | Op::Stack(_) => {
                    let known = node.operands().iter().map(|&value| program[value].width).fold(ANY_WIDTH, usize::max);
                    needs.extend(node.operands().into_iter().map(|value| (value, known)));
                }
                Op::Slice(whole, start) => {
                    if let Some(Affine { field, times: 1, plus: 0 }) = forms[whole.0] {
                        let least = widths.least.entry(field.to_owned()).or_default();
                        *least = (*least).max(start + node.width);
                    }
                }
                _ => {}
            }
        }
        for (value, width) in needs {
            if let Some(Affine { field, times, plus }) = forms[value.0]
                && width > plus
                && (width - plus).is_multiple_of(times)
            {
                widths.exact.entry(field.to_owned()).or_insert((width - plus) / times);
            }
        }
        widths
    }
}

/// Returns each unknown width in terms of one field's, where it depends on no other.
fn affine_widths(program: &Program) -> Vec<Option<Affine<'_>>> {
    let mut forms: Vec<Option<Affine>> = Vec::new();
    for node in &program.nodes {
        let form = match &node.op {
            _ if node.width != ANY_WIDTH => None,
            Op::Leaf(Leaf::Input(field)) => Some(Affine { field, times: 1, plus: 0 }),
            Op::Map(x, _) | Op::Gather(_, x) | Op::Normalize(_, x) | Op::MaxK(_, x) | Op::Spmm { x, .. } => forms[x.0],
            Op::Scatter { messages: x, .. } | Op::EdgeSoftmax { scores: x, .. } => forms[x.0],
            Op::Stack(parts) => parts.iter().find_map(|part| forms[part.0]),
            Op::Concat(parts) => parts.iter().find_map(|part| forms[part.0]).and_then(|Affine { field, .. }| {
                parts.iter().try_fold(Affine { field, times: 0, plus: 0 }, |sum, &part| {
                    let known = Some(Affine { field, times: 0, plus: program[part].width });
                    let own = if program[part].width == ANY_WIDTH { forms[part.0] } else { known };
                    let own = own.filter(|own| own.field == field)?;
                    let (times, plus) = (sum.times.checked_add(own.times)?, sum.plus.checked_add(own.plus)?);
                    Some(Affine { field, times, plus })
                })
            }),
            _ => None,
        };
        forms.push(form);
    }
    forms
}
