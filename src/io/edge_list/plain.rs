//! The fast path for edge lists that are only small whole numbers, and perhaps a weight. It runs on all threads.
//!
//! It gives up on anything else, faults too, and the general reader then has the last word.

use rayon::prelude::*;

use super::Listed;
use super::columns::Role;
use crate::allocation::zeroed;
use crate::io::text::Table;
use crate::process::threads;

const CHUNK_BYTES: usize = if cfg!(fuzzing) { 64 } else { 1 << 20 };

pub fn parse(table: &Table, roles: &[Role]) -> Option<Listed> {
    let has_weights = match roles {
        [Role::Source, Role::Target] => false,
        [Role::Source, Role::Target, Role::Weight] => true,
        _ => return None,
    };
    let separator = table.separator.byte();
    let (mut chunks, mut rest) = (Vec::new(), table.body().as_bytes());
    while !rest.is_empty() {
        let line_end = rest.iter().skip(CHUNK_BYTES).position(|&byte| byte == b'\n');
        chunks.extend(rest.split_off(..line_end.map_or(rest.len(), |end| CHUNK_BYTES + end + 1)));
    }
    let room = |chunk: &&[u8]| memchr::memchr_iter(b'\n', chunk).count() + usize::from(!chunk.ends_with(b"\n"));
    let rooms: Vec<_> = threads::parallel(|| chunks.par_iter().map(room).collect());
    let mut edges = zeroed(rooms.iter().sum()).ok()?;
    let mut unfilled = &mut edges[..];
    let places: Vec<_> = rooms.iter().map(|&room| unfilled.split_off_mut(..room)).collect::<Option<_>>()?;
    let scan = |(chunk, place)| Scanner(chunk).rows(separator, has_weights, place);
    let parts: Vec<_> = threads::parallel(|| chunks.into_par_iter().zip(places).map(scan).collect::<Option<_>>())?;
    // Blank lines leave gaps.
    let (mut filled, mut start) = (0, 0);
    for ((count, _), room) in parts.iter().zip(rooms) {
        if start > filled {
            edges.copy_within(start..start + count, filled);
        }
        (filled, start) = (filled + count, start + room);
    }
    edges.truncate(filled);
    let mut listed = Listed { edges, ..Listed::default() };
    listed.values.weights = has_weights.then(|| parts.into_iter().flat_map(|(_, weights)| weights).collect());
    Some(listed)
}

/// The number that the first `length` bytes spell, which are digits.
#[inline(always)]
fn short_id(bytes: &[u8], length: usize) -> Option<u32> {
    let digits = u64::from_le_bytes(*bytes.first_chunk()?) & 0x0F0F_0F0F_0F0F_0F0F;
    if !(1..=8).contains(&length) || digits as u8 == 0 && length > 1 {
        return None;
    }
    let pairs = ((digits << (64 - 8 * length)).wrapping_mul(1 + (10 << 8)) >> 8) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs.wrapping_mul(1 + (100 << 16)) >> 16) & 0x0000_FFFF_0000_FFFF;
    Some((fours.wrapping_mul(1 + (10_000 << 32)) >> 32) as u32)
}

struct Scanner<'a>(&'a [u8]);

impl Scanner<'_> {
    /// Returns the number of edges, and their weights.
    fn rows(mut self, separator: u8, has_weights: bool, edges: &mut [(u32, u32)]) -> Option<(usize, Vec<f32>)> {
        let (mut count, mut weights) = (0, Vec::new());
        while !self.0.is_empty() {
            if !has_weights && let Some(edge) = self.short_line(separator) {
                *edges.get_mut(count)? = edge;
                count += 1;
                continue;
            }
            if self.line_end().is_some() {
                continue;
            }
            let source = self.id()?;
            self.separator(separator)?;
            *edges.get_mut(count)? = (source, self.id()?);
            count += 1;
            if has_weights {
                self.separator(separator)?;
                weights.push(self.weight()?);
            }
            self.line_end()?;
        }
        Some((count, weights))
    }

    #[inline(always)]
    fn line_end(&mut self) -> Option<()> {
        let length = self.0.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
        self.0 = (length > 0 || self.0.is_empty()).then(|| &self.0[length..])?;
        Some(())
    }

    #[inline(always)]
    fn separator(&mut self, separator: u8) -> Option<()> {
        self.0 = self.0.strip_prefix(&[separator])?;
        if let [b' ', rest @ ..] = self.0 {
            self.0 = rest;
        }
        Some(())
    }

    /// A whole line of two ids within 16 bytes. Their lengths cost no branch, and the next line need not wait.
    #[inline(always)]
    fn short_line(&mut self, separator: u8) -> Option<(u32, u32)> {
        const EACH: u128 = u128::MAX / 255;
        let bytes: &[u8; 32] = self.0.first_chunk()?;
        let digits = u128::from_le_bytes(*bytes.first_chunk()?) ^ (EACH * 0x30);
        let others = (((digits & (EACH * 0x7F)) + EACH * 0x76) | digits) & (EACH * 0x80);
        let [middle, end] = [others, others & others.wrapping_sub(1)].map(|marks| marks.trailing_zeros() as usize / 8);
        let next = end + 1 + usize::from(bytes[end] == b'\r');
        if bytes[middle] != separator || bytes[next - 1] != b'\n' {
            return None;
        }
        let edge = (short_id(bytes, middle)?, short_id(&bytes[middle + 1..], end.wrapping_sub(middle + 1))?);
        self.0 = &self.0[next..];
        Some(edge)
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn edges_of(text: &str) -> Option<Vec<(u32, u32)>> {
        let table = Table::new(text, Some(false), |_| false).unwrap();
        parse(&table, &[Role::Source, Role::Target]).map(|listed| listed.edges)
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(200))]
        #[test]
        fn ids_of_every_length_are_read_as_written(
            lines in prop::collection::vec(("0|[1-9][0-9]{0,8}", "0|[1-9][0-9]{0,8}", "\n|\r\n|\n\n"), 1..30),
            odd in "0[0-9],1|1,00|1,|,1|1,2,3|1;2|1,2x|1,1234567890|1,-2|1,é",
        ) {
            let text: String = lines.iter().map(|(source, target, end)| format!("{source},{target}{end}")).collect();
            let expected = lines.iter().map(|line| (line.0.parse().unwrap(), line.1.parse().unwrap())).collect();
            prop_assert_eq!(edges_of(&text), Some(expected));
            prop_assert_eq!(edges_of(&format!("{0}{odd}\n{0}", text.repeat(20))), None);
        }
    }

    #[test]
    fn blank_lines_leave_no_gaps_between_chunks() {
        let edges: Vec<_> = (0..300_000).map(|edge| (edge, edge / 3)).collect();
        let text: String = edges.iter().map(|(source, target)| format!("{source} {target}\n\n")).collect();
        assert!(edges_of(&text) == Some(edges));
    }
}
