//! The layouts of [`Op::AttentionSums`](super::Op::AttentionSums).
//!
//! For an edge from `j` to `i`, and each head, let `z` be the sum of both ends' scores, `w = exp(LeakyReLU(z) - mᵢ)` with
//! `mᵢ` the largest such exponent at `i`, `l` the activation's slope at `z`, and `d` the edge's dropout factor. One walk
//! gives each node four sums over its edges, where `x` is the other end's row:
//!
//! | Columns | Sum |
//! |---|---|
//! | As many as `x` | `w d x` |
//! | As many as `x` | `w l d x` |
//! | One for each head | `w` |
//! | One for each head | `w l`, or on the transposed graph `w l μᵢ` |
//!
//! Each is padded with zeros to a multiple of four columns. Each end's numbers lie side by side in one operand, a column
//! for each head: the score, a random key if there is dropout, at the target `m`, and there on the transposed graph `μ`.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AttentionSums {
    pub heads: usize,
    pub slope: f64,
    /// The chance that an edge is dropped, if any is.
    pub dropout: Option<f64>,
    /// Whether the walk goes from the attention's sources, so that its targets are the far ends.
    pub is_transposed: bool,
}

impl AttentionSums {
    /// The column of `m`. That of `μ` is `heads` further.
    pub fn largest_at(self) -> usize {
        self.heads * (1 + usize::from(self.dropout.is_some()))
    }

    /// The widths of the far end's numbers, and of the node's own.
    pub fn operand_widths(self) -> [usize; 2] {
        let source = self.largest_at();
        if self.is_transposed { [source + 2 * self.heads, source] } else { [source, source + self.heads] }
    }

    /// The column at which each sum begins for rows that are `width` wide, and then the result's width.
    pub fn columns(heads: usize, width: usize) -> [usize; 5] {
        let (row, narrow) = (width.next_multiple_of(4), heads.next_multiple_of(4));
        [0, row, 2 * row, 2 * row + narrow, 2 * (row + narrow)]
    }

    /// What a kept edge is multiplied by.
    pub fn kept_scale(self) -> f64 {
        self.dropout.map_or(1.0, |chance| if chance < 1.0 { 1.0 / (1.0 - chance) } else { 0.0 })
    }
}
