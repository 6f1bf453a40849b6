//! MaxK's compact form of a row: the kept values, and then their columns packed into words.

/// `k` of a row's `width` values, in the order of their columns. Both parts are padded with zeros to whole vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SparseTopK {
    pub k: usize,
    pub width: usize,
}

impl SparseTopK {
    pub fn column_bits(self) -> usize {
        match self.width {
            ..=256 => 8,
            257..=65_536 => 16,
            _ => 32,
        }
    }

    /// The word at which the columns begin.
    pub fn columns_at(self) -> usize {
        self.k.next_multiple_of(4)
    }

    /// The words in a row.
    pub fn words(self) -> usize {
        self.columns_at() + (self.k * self.column_bits()).div_ceil(32).next_multiple_of(4)
    }

    /// Writes `(column, value)` entries into a row.
    #[inline(always)]
    pub fn pack(self, entries: impl Iterator<Item = (usize, f32)>, row: &mut [f32]) {
        row.fill(0.0);
        for (slot, (column, value)) in entries.take(self.k).enumerate() {
            let bit = slot * self.column_bits();
            let word = &mut row[self.columns_at() + bit / 32];
            *word = f32::from_bits(word.to_bits() | (column as u32) << (bit % 32));
            row[slot] = value;
        }
    }

    pub fn entries(self, row: &[f32]) -> impl Iterator<Item = (usize, f32)> {
        (0..self.k).map(move |slot| {
            let bit = slot * self.column_bits();
            let shifted = row[self.columns_at() + bit / 32].to_bits() >> (bit % 32);
            ((shifted & u32::MAX >> (32 - self.column_bits())) as usize, row[slot])
        })
    }
}
