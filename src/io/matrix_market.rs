//! Matrix Market: real, integer and pattern matrices, by coordinate or as an array, with any symmetry.

use super::entries::Entries;
use super::text::{lines, quoted};
use crate::error::{Place, Result, ensure, error};

#[derive(Clone, Copy)]
struct Banner {
    is_array: bool,
    is_pattern: bool,
    /// What an entry's mirror image is multiplied by, if it has one.
    mirror: Option<f32>,
}

pub fn is_one(text: &str) -> bool {
    let first = lines(text).next().map_or("", |(_, line)| line.trim_start());
    let is_banner = |word: &str| ["matrixmarket", "coordinate"].contains(&word.to_lowercase().as_str());
    first.starts_with("%%") || first.starts_with('%') && first[1..].split_whitespace().take(3).any(is_banner)
}

fn banner(line: &str) -> Result<Banner> {
    let line = line.trim().trim_start_matches('%').to_lowercase();
    let ["matrixmarket", object, format, field, symmetry] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        return Err(error!(Input, "expected `%%MatrixMarket matrix FORMAT FIELD SYMMETRY`, found {}", quoted(&line)));
    };
    ensure!(object == "matrix", "expected a matrix, found {}", quoted(object));
    ensure!(["coordinate", "array"].contains(&format), "expected coordinate or array, found {}", quoted(format));
    let is_real = ["real", "double"].contains(&field);
    let is_known =
        is_real || ["integer", "unsigned-integer"].contains(&field) || (field, format) == ("pattern", "coordinate");
    ensure!(is_known, "expected real, integer or pattern values, found {}", quoted(field));
    let mirror = match symmetry {
        "general" => None,
        "symmetric" => Some(1.0),
        "skew-symmetric" => Some(-1.0),
        "hermitian" if is_real => Some(1.0),
        _ => {
            return Err(error!(
                Input,
                "expected a general, symmetric or skew-symmetric matrix of {field}s, found {}",
                quoted(symmetry)
            ));
        }
    };
    Ok(Banner { is_array: format == "array", is_pattern: field == "pattern", mirror })
}

fn words<const N: usize>(line: &str, count: usize) -> Result<[&str; N]> {
    let mut words = line.split_whitespace();
    let taken: [_; N] = std::array::from_fn(|at| if at < count { words.next() } else { Some("") });
    ensure!(
        !taken.contains(&None) && words.next().is_none(),
        "expected {count} numbers, found {}",
        quoted(line.trim())
    );
    Ok(taken.map(Option::unwrap_or_default))
}

fn count(word: &str) -> Result<usize> {
    word.parse().map_err(|_| error!(Input, "expected a size, found {}", quoted(word)))
}

fn index(word: &str, count: usize) -> Result<usize> {
    let index = word.parse::<usize>().ok().filter(|index| (1..=count).contains(index));
    index
        .map(|index| index - 1)
        .ok_or_else(|| error!(Input, "expected an index from 1 to {count}, found {}", quoted(word)))
}

fn value(word: &str) -> Result<f32> {
    // Fortran writes its exponents with a D.
    let value = word.parse::<f64>().or_else(|_| word.replacen(['d', 'D'], "e", 1).parse()).map(|value| value as f32);
    let value = value.ok().filter(|value| value.is_finite());
    value.ok_or_else(|| error!(Input, "expected a number that is finite in f32, found {}", quoted(word)))
}

/// The matrix with no entries yet, and how many lines are to follow in `room` bytes.
fn sizes(line: &str, banner: Banner, room: usize) -> Result<(Entries, u64)> {
    let [rows, columns, listed] = words(line, if banner.is_array { 2 } else { 3 })?;
    let entries = Entries::new(count(rows)?, count(columns)?)?;
    let (rows, columns) = (entries.shape.0 as u64, entries.shape.1 as u64);
    ensure!(banner.mirror.is_none() || rows == columns, "a symmetric matrix must be square, found {rows} × {columns}");
    let promised = match (banner.is_array, banner.mirror) {
        (false, _) => count(listed)? as u64,
        (_, None) => rows * columns,
        (_, Some(1.0)) => rows * (rows + 1) / 2,
        _ => rows * rows.saturating_sub(1) / 2,
    };
    ensure!(promised <= room as u64 / 2, "it promises {promised} entries, which is more than the file can hold");
    Ok((entries, promised))
}

pub fn parse(text: &str) -> Result<Entries> {
    let at = |number: usize| format!("line {number}");
    let (first, line) = lines(text).next().unwrap_or((1, ""));
    let banner = banner(line).at(at(first))?;
    let mut lines = lines(text).filter(|(_, line)| !line.trim_start().starts_with('%'));
    let (mut last, line) = lines.next().ok_or_else(|| error!(Input, "line {first}: the file ends before its sizes"))?;
    let (mut entries, promised) = sizes(line, banner, text.len()).at(at(last))?;

    let ((rows, columns), mut found) = (entries.shape, 0);
    // An array goes down each column. Of a symmetric one, only the lower triangle is there.
    let top = |column| banner.mirror.map_or(0, |sign| column + usize::from(sign < 0.0));
    let mut array_places = (0..columns).flat_map(|column| (top(column)..rows).map(move |row| (row, column)));
    for (number, line) in lines {
        let mut entry = || {
            ensure!(found < promised, "expected {promised} entries, found more");
            if let Some((row, column)) = banner.is_array.then(|| array_places.next()).flatten() {
                return Ok((row, column, value(words::<1>(line, 1)?[0])?));
            }
            let [row, column, weight] = words(line, if banner.is_pattern { 2 } else { 3 })?;
            Ok((index(row, rows)?, index(column, columns)?, if banner.is_pattern { 1.0 } else { value(weight)? }))
        };
        let (row, column, value) = entry().at(format_args!("line {number}"))?;
        if value != 0.0 || !banner.is_array {
            entries.push(row, column, value);
            banner.mirror.filter(|_| row != column).inspect(|sign| entries.push(column, row, sign * value));
        }
        (last, found) = (number, found + 1);
    }
    ensure!(found == promised, "line {last}: the file ends after {found} of its {promised} entries");
    Ok(entries)
}
