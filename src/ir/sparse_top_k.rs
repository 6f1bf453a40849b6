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
    pub fn pack(self, entries: impl Iterator<Item = (usize, f32)>, row: &mut [f32]) {
        row.fill(0.0);
        entries.take(self.k).enumerate().for_each(|(slot, (column, value))| self.set(row, slot, column, value));
    }

    /// Writes one entry into a row that began as zeros.
    #[inline(always)]
    pub fn set(self, row: &mut [f32], slot: usize, column: usize, value: f32) {
        row[slot] = value;
        let columns = &mut row[self.columns_at()..];
        match self.column_bits() {
            8 => bytemuck::cast_slice_mut::<_, u8>(columns)[slot] = column as u8,
            16 => bytemuck::cast_slice_mut::<_, u16>(columns)[slot] = column as u16,
            _ => columns[slot] = f32::from_bits(column as u32),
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
