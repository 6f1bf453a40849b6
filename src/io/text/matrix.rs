//! Numbers between commas with no header, as the TU and OGB collections write them.

use ndarray::Array2;

use super::records::{LineKind, Offset, Records};
use super::{Separator, is_missing, quoted, text_from};
use crate::error::{Place, Result, ensure, error};

/// What a cell with no value is.
#[derive(Clone, Copy, PartialEq)]
pub enum Gaps {
    Refused,
    /// NaN, as for labels that are unknown.
    Unknown,
}

/// Blank lines are passed over, so the caller must check the number of rows.
pub fn matrix(bytes: &[u8], gaps: Gaps) -> Result<Array2<f64>> {
    let (text, mut values, mut width) = (text_from(bytes), Vec::new(), None);
    let mut records = Records::new(&text, Offset::START, Separator::Comma, false);
    while let Some(line) = records.next_line() {
        let read = |()| {
            let (found, cells) = (records.cells.written(), &records.cells);
            let width = *width.get_or_insert(found);
            ensure!(found == width, "expected {width} numbers as above, found {found}");
            for cell in (0..width).map(|column| cells.get(column)) {
                let value = cell.parse().ok().filter(|value: &f64| (*value as f32).is_finite());
                let value = value.or_else(|| (gaps == Gaps::Unknown && is_missing(cell)).then_some(f64::NAN));
                values.push(value.ok_or_else(|| error!(Input, "expected a number, found {}", quoted(cell)))?);
            }
            Ok(())
        };
        if line.kind == LineKind::Record {
            line.split.and_then(read).at(format_args!("line {}", line.start.line))?;
        }
    }
    let width = width.unwrap_or(1);
    Array2::from_shape_vec((values.len() / width, width), values).map_err(|cause| error!(Internal, "{cause}"))
}
