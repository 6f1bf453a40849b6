//! Amounts of memory as people write them.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, error};

const BINARY: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

/// A number of bytes, which is parsed from text such as `64MiB`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size(pub u64);

/// Exact, and in a form that reads back.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = if self.0 == 0 { 0 } else { (self.0.trailing_zeros() as usize / 10).min(BINARY.len() - 1) };
        write!(f, "{}{}", self.0 >> (10 * power), BINARY[power])
    }
}

impl FromStr for Size {
    type Err = Error;

    /// `MB` is a million bytes. `MiB`, and `M` alone, are 2^20.
    fn from_str(text: &str) -> Result<Self, Error> {
        let lower = text.trim().to_lowercase();
        let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
        let power =
            |letter: &str| ["", "k", "m", "g", "t"].iter().position(|own| *own == letter).map(|power| power as i32);
        let scale = match (unit.strip_suffix("ib").filter(|letter| !letter.is_empty()), unit.strip_suffix('b')) {
            (None, Some(letter)) => power(letter).map(|power| 1000f64.powi(power)),
            (letter, _) => power(letter.unwrap_or(unit)).map(|power| 1024f64.powi(power)),
        };
        let bytes = number.trim().parse::<f64>().ok().zip(scale).map(|(number, scale)| number * scale);
        let bytes = bytes.filter(|bytes| (0.0..2f64.powi(60)).contains(bytes));
        bytes
            .map(|bytes| Self(bytes as u64))
            .ok_or_else(|| error!(Input, "expected a size such as 64MiB, found `{text}`"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_in_either_kind_of_unit_and_written_exactly() {
        let read = |text: &str| text.parse::<Size>().ok().map(|size| size.0);
        let texts = ["4096", "12 B", "64MiB", "64m", "1.5gib", "2 MB", "1kB"];
        assert_eq!(texts.map(read), [4096, 12, 64 << 20, 64 << 20, 3 << 29, 2_000_000, 1000].map(Some));
        assert_eq!(["", "MiB", "-1", "1e3", "3 bits", "1iB", "1,5GiB", "nan"].map(read), [None; 8]);
        assert_eq!([0, 1000, 3072, 3 << 29].map(|bytes| Size(bytes).to_string()), ["0B", "1000B", "3KiB", "1536MiB"]);
    }
}
