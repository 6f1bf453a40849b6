//! Operations on all pairs of rows within a group, which never store the pairs.
//!
//! Each *own* row meets a span of consecutive *far* rows. A row of either starts with a vector for each head, `a` on the
//! own side and `b` on the far one, and a pair's score is `s = a · b`. A head takes a multiple of four columns.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Column, Op, Program, Value};

/// What is computed, and the further blocks of columns that it needs. `L` and `D` have a column for each head.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PairForm {
    /// `L = log Σ exp(s)`, of `[a]` and `[b]`. It is 0 for an empty span.
    LogSum,
    /// Attention: `Σ exp(s - L) e`, of `[a | L]` and `[b | e]`.
    Weighted,
    /// The gradient by attention's values: the same, of `[a]` and `[b | e | L]`.
    WeightedByFar,
    /// The gradient by its queries: `Σ exp(s - L) (c · e - D) b`, of `[a | c | L | D]` and `[b | e]`.
    Slope,
    /// The gradient by its keys: the same, of `[a | c]` and `[b | e | L | D]`.
    SlopeByFar,
    /// The numbers of the `k` far rows with the largest scores, and then those scores, of `[a]` and `[b]` with one
    /// head. Ties go to the lower number, and a NaN is larger than any score. Where the span is too short, both are -1.
    Best,
}

/// The form and the sizes of an [`Op::AllPairs`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PairShape {
    pub form: PairForm,
    pub heads: usize,
    /// The columns of `a`.
    pub width: usize,
    pub k: usize,
}

/// The first row and the number of rows in each span.
pub type Spans = Arc<[Column; 2]>;

impl PairShape {
    /// The widths of the own rows, the far rows and the result.
    pub fn widths(self) -> [usize; 3] {
        let Self { heads, width, k, .. } = self;
        match self.form {
            PairForm::LogSum => [width, width, heads],
            PairForm::Weighted => [width + heads, 2 * width, width],
            PairForm::WeightedByFar => [width, 2 * width + heads, width],
            PairForm::Slope => [2 * (width + heads), 2 * width, width],
            PairForm::SlopeByFar => [2 * width, 2 * (width + heads), width],
            PairForm::Best => [width, width, 2 * k],
        }
    }

    /// Whether `L` and `D` are the far row's.
    pub fn is_by_far(self) -> bool {
        matches!(self.form, PairForm::WeightedByFar | PairForm::SlopeByFar)
    }

    pub fn has_slope(self) -> bool {
        matches!(self.form, PairForm::Slope | PairForm::SlopeByFar)
    }

    /// The first column of `L`, in the row that has it.
    pub fn statistics_at(self) -> usize {
        if self.form == PairForm::Weighted { self.width } else { 2 * self.width }
    }

    pub fn is_valid(self) -> bool {
        let is_ranked = self.form == PairForm::Best;
        self.heads > 0 && self.width.is_multiple_of(4 * self.heads) && (!is_ranked || self.heads == 1 && self.k > 0)
    }
}

impl Program {
    /// `own` and `far` are the blocks of columns that the form needs. `reverse` has each far row's span of own rows, if
    /// there is to be a gradient.
    pub fn all_pairs(
        &mut self,
        shape: PairShape,
        [own, far]: [&[Value]; 2],
        spans: Value,
        reverse: Option<Spans>,
    ) -> Value {
        let (own, far) = (self.concat(own), self.concat(far));
        self.push(Op::AllPairs { shape, own, far, spans, reverse }, self[own].rows.clone(), shape.widths()[2])
    }
}
