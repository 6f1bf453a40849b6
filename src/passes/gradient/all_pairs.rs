//! The gradient of attention over all pairs. It works the weights out again, in a walk from each side.

use super::{Tape, X, Y};
use crate::error::{Result, error};
use crate::ir::{Node, Op, PairForm, PairShape, Reduce, Value};

impl Tape<'_> {
    pub(super) fn all_pairs(&mut self, node: &Node, y: Value, g: Value) -> Result<()> {
        let (shape, own, far, spans, reverse) = match node.op {
            Op::AllPairs { shape, own, far, spans, reverse: Some(ref reverse) } => (shape, own, far, spans, reverse),
            // The rule below includes what passes through the sum of the weights, and a rank has no gradient.
            Op::AllPairs { shape: PairShape { form: PairForm::LogSum | PairForm::Best, .. }, .. } => return Ok(()),
            _ => return Err(error!(Input, "layer `{}`: attention over all pairs has no second gradient", node.layer)),
        };
        let (PairShape { heads, width, .. }, program) = (shape, &mut *self.program);
        let (queries, log_sums) = (program.slice(own, 0, width), program.slice(own, width, heads));
        let products = program.map(g, &[y], X * Y);
        let (means, reverse) = (program.fold(Reduce::Sum, products, heads), program.columns(reverse.to_vec()));
        let with = |form| PairShape { form, ..shape };
        self.accumulate(own, |program| {
            let by_queries =
                program.all_pairs(with(PairForm::Slope), [&[queries, g, log_sums, means], &[far]], spans, None);
            let nothing = program.map(log_sums, &[], X * 0.0);
            Ok(program.concat(&[by_queries, nothing]))
        })?;
        self.accumulate(far, |program| {
            let (keys, all) = (program.slice(far, 0, width), [queries, g, log_sums, means]);
            let by_keys = program.all_pairs(with(PairForm::SlopeByFar), [&[far], &all], reverse, None);
            let by_values = program.all_pairs(with(PairForm::WeightedByFar), [&[keys], &all[..3]], reverse, None);
            Ok(program.concat(&[by_keys, by_values]))
        })
    }
}
