// MaxK's compact row: K values, and then their columns in COLUMN_BITS each. Zeros pad both to whole vectors.

override K: u32;
override COLUMN_BITS: u32;
// In words.
override COLUMNS_AT: u32;
override KEPT_ROW: u32;
