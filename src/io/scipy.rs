//! What `scipy.sparse.save_npz` writes, in the formats CSR, CSC and COO.

use std::collections::BTreeMap;

use super::entries::Entries;
use super::npy::{Array, texts};
use crate::error::{Place, Result, ensure, error};

type Arrays = BTreeMap<String, Vec<u8>>;

pub fn is_matrix(arrays: &Arrays) -> bool {
    ["format", "shape", "data"].iter().all(|name| arrays.contains_key(*name))
}

pub fn parse(arrays: &Arrays) -> Result<Entries> {
    let bytes = |name: &str| arrays.get(name).ok_or_else(|| error!(Input, "the sparse matrix has no `{name}`"));
    let integers = |name: &str| Array::parse(bytes(name)?).and_then(|array| array.to_integers()).at(name);
    let [rows @ (0..), columns @ (0..)] = integers("shape")?[..] else {
        return Err(error!(Input, "shape: expected the two sizes of a matrix"));
    };
    let size = |count: i64| usize::try_from(count).unwrap_or(usize::MAX);
    let mut entries = Entries::new(size(rows), size(columns))?;
    let format = texts(bytes("format")?).at("format")?.concat();
    let is_known = ["csr", "csc", "coo"].contains(&format.as_str());
    ensure!(is_known, "expected the format csr, csc or coo, found `{format}`; save `matrix.tocsr()`");
    let values = Array::parse(bytes("data")?).and_then(|array| array.to_rounded_matrix()).at("data")?;
    let count = values.rows();
    let expanded = |major: i64| {
        let starts = integers("indptr")?;
        let is_sound = starts.len() as i64 == major + 1 && starts[0] == 0 && starts.is_sorted();
        ensure!(
            is_sound && starts.last() == Some(&(count as i64)),
            "indptr: expected {} offsets from 0 up to {count}",
            major + 1
        );
        Ok((0..).zip(starts.windows(2)).flat_map(|(line, span)| (span[0]..span[1]).map(move |_| line)).collect())
    };
    let (down, across): (Vec<_>, Vec<_>) = match format.as_str() {
        "csr" => (expanded(rows)?, integers("indices")?),
        "csc" => (integers("indices")?, expanded(columns)?),
        _ if arrays.contains_key("coords") => {
            let mut both = integers("coords")?;
            let across = both.split_off(both.len() / 2);
            (both, across)
        }
        _ => (integers("row")?, integers("col")?),
    };
    ensure!(
        [down.len(), across.len(), values.width()] == [count, count, 1],
        "expected a row and a column for each of {count} values"
    );
    values.check_finite().at("data")?;
    for (entry, (row, column)) in down.into_iter().zip(across).enumerate() {
        let is_inside = (0..rows).contains(&row) && (0..columns).contains(&column);
        ensure!(is_inside, "entry {entry}: ({row}, {column}) is outside the shape {rows} × {columns}");
        entries.push(row as usize, column as usize, values.row(entry)[0]);
    }
    Ok(entries)
}
