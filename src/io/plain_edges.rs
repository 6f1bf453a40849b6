//! The fast path for edge lists that are only small whole numbers, and perhaps a weight. It runs on all threads.
//!
//! It gives up on anything else, faults too, and the general reader then has the last word.

use rayon::prelude::*;

use super::Column;
use super::edge_list::Listed;
use super::text::{Separator, Table};

const CHUNK_BYTES: usize = 1 << 20;

pub fn parse(table: &Table, roles: &[Column]) -> Option<Listed> {
    let has_weights = match roles {
        [Column::Source, Column::Target] => false,
        [Column::Source, Column::Target, Column::Weight] => true,
        _ => return None,
    };
    let separator = if let Separator::One(letter) = table.separator { letter as u8 } else { b' ' };
    let (mut chunks, mut rest) = (Vec::new(), table.body.as_bytes());
    while !rest.is_empty() {
        let line_end = rest.iter().skip(CHUNK_BYTES).position(|&byte| byte == b'\n');
        chunks.extend(rest.split_off(..line_end.map_or(rest.len(), |end| CHUNK_BYTES + end + 1)));
    }
    let parts: Vec<_> =
        chunks.par_iter().map(|chunk| Scanner(chunk).rows(separator, has_weights)).collect::<Option<_>>()?;
    let (edges, weights): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
    let mut listed = Listed { edges: edges.concat(), ..Listed::default() };
    listed.values.weights = has_weights.then(|| weights.concat());
    Some(listed)
}

type Rows = (Vec<(u32, u32)>, Vec<f32>);

struct Scanner<'a>(&'a [u8]);

impl Scanner<'_> {
    fn rows(mut self, separator: u8, has_weights: bool) -> Option<Rows> {
        let (mut edges, mut weights) = (Vec::with_capacity(self.0.len() / 12), Vec::new());
        while !self.0.is_empty() {
            let source = self.id()?;
            self.separator(separator)?;
            edges.push((source, self.id()?));
            if has_weights {
                self.separator(separator)?;
                weights.push(self.weight()?);
            }
            let line_end = self.0.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
            self.0 = (line_end > 0 || self.0.is_empty()).then(|| &self.0[line_end..])?;
        }
        Some((edges, weights))
    }

    fn separator(&mut self, separator: u8) -> Option<()> {
        self.0 = self.0.strip_prefix(&[separator])?;
        self.0 = self.0.strip_prefix(b" ").unwrap_or(self.0);
        Some(())
    }

    /// Up to nine digits, with no leading zero.
    #[inline(always)]
    fn id(&mut self) -> Option<u32> {
        let (mut number, mut length) = (0u32, 0);
        while let Some(digit) = self.0.get(length).map(|byte| byte.wrapping_sub(b'0')).filter(|&digit| digit < 10) {
            (number, length) = (number.wrapping_mul(10).wrapping_add(digit.into()), length + 1);
        }
        let is_plain = length == 1 || (2..=9).contains(&length) && self.0[0] != b'0';
        self.0 = &self.0[length..];
        is_plain.then_some(number)
    }

    fn weight(&mut self) -> Option<f32> {
        let length = self.0.iter().take_while(|byte| !matches!(byte, b'\r' | b'\n')).count();
        let cell = std::str::from_utf8(self.0.split_off(..length)?).ok()?;
        // Through f64, as the general reader rounds.
        cell.parse::<f64>().ok().map(|weight| weight as f32).filter(|weight| weight.is_finite())
    }
}
