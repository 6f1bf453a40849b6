//! Parquet tables, as pandas, Polars and Spark write them.

use super::text::Table;
use crate::error::{Result, error};

#[cfg(not(feature = "parquet"))]
pub fn table(_: Vec<u8>) -> Result<Table<'static>> {
    Err(error!(Input, "this is Parquet, and wgnn was built without its feature `parquet`; save the table as CSV"))
}

/// A column of lists, such as an embedding, becomes a column for each element, named `NAME[0]`, `NAME[1]` and so on.
#[cfg(feature = "parquet")]
pub fn table(bytes: Vec<u8>) -> Result<Table<'static>> {
    // The crate panics on some damaged pages.
    let read = std::panic::catch_unwind(|| reader::table(bytes));
    read.unwrap_or_else(|_| Err(error!(Input, "the Parquet file is damaged")))
}

#[cfg(feature = "parquet")]
mod reader {
    use std::fmt::Write;

    use parquet::errors::ParquetError;
    use parquet::file::reader::{FileReader, SerializedFileReader};
    use parquet::record::Field;

    use crate::error::{Result, ensure, error};
    use crate::graph::check_size;
    use crate::io::text::{Table, TableWriter, quoted};

    fn unreadable(cause: ParquetError) -> crate::Error {
        error!(Input, "cannot read the Parquet file: {cause}; it may be compressed with Snappy, gzip, LZ4 or Zstandard")
    }

    /// Numbers keep every digit.
    fn write_cell(cell: &mut String, field: &Field) -> std::fmt::Result {
        match field {
            Field::Null => Ok(()),
            Field::Str(text) => cell.write_str(text),
            Field::Bytes(bytes) => cell.write_str(&String::from_utf8_lossy(bytes.data())),
            Field::Float16(value) => write!(cell, "{}", f64::from(*value)),
            Field::Float(value) => write!(cell, "{}", f64::from(*value)),
            Field::Double(value) => write!(cell, "{value}"),
            Field::TimestampMillis(value) | Field::TimestampMicros(value) => write!(cell, "{value}"),
            other => write!(cell, "{other}"),
        }
    }

    /// The number of cells that a field fills, if it is a list of numbers.
    fn elements(field: &Field) -> Option<&[Field]> {
        let Field::ListInternal(list) = field else { return None };
        let is_number = |element: &Field| !matches!(element, Field::Str(_) | Field::Group(_) | Field::ListInternal(_));
        Some(list.elements()).filter(|elements| !elements.is_empty() && elements.iter().all(is_number))
    }

    pub fn table(bytes: Vec<u8>) -> Result<Table<'static>> {
        let file = SerializedFileReader::new(bytes::Bytes::from(bytes)).map_err(unreadable)?;
        let metadata = file.metadata().file_metadata();
        check_size(0, usize::try_from(metadata.num_rows()).unwrap_or(usize::MAX))?;
        let columns: Vec<_> = metadata.schema().get_fields().iter().map(|field| field.name().to_owned()).collect();
        ensure!(!columns.is_empty(), "expected a table, found no columns");
        let mut rows = file.get_row_iter(None).map_err(unreadable)?.peekable();

        // The first row says how long each list is.
        let lengths: Vec<_> = match rows.peek() {
            Some(Ok(row)) => row.get_column_iter().map(|(_, field)| elements(field).map(<[_]>::len)).collect(),
            _ => vec![None; columns.len()],
        };
        let names = columns.iter().zip(&lengths).flat_map(|(name, length)| match length {
            Some(length) => (0..*length).map(|element| format!("{name}[{element}]")).collect(),
            None => vec![name.clone()],
        });
        let names: Vec<_> = names.collect();
        let (mut cells, mut writer) = (vec![String::new(); names.len()], TableWriter::new(names));
        for row in rows {
            let (row, mut unfilled) = (row.map_err(unreadable)?, cells.iter_mut());
            for ((name, field), length) in row.get_column_iter().zip(&lengths) {
                // A list of another length has no value in any of its columns, which matters only if they are read.
                let list = length.map(|length| (length, elements(field).filter(|list| list.len() == length)));
                for (element, cell) in unfilled.by_ref().take(length.unwrap_or(1)).enumerate() {
                    cell.clear();
                    let written = match list {
                        Some((_, Some(list))) => write_cell(cell, &list[element]),
                        Some((length, None)) if *field != Field::Null => write!(cell, "no list of {length}"),
                        _ => write_cell(cell, field),
                    };
                    written.map_err(|_| error!(Input, "cannot read the column {}", quoted(name)))?;
                }
            }
            writer.push(None, &cells)?;
        }
        writer.finish()
    }
}
