//! Tables in text, as people and spreadsheets save them.

mod cell;
mod decode;
mod header;
mod heading;
mod matrix;
mod records;
mod separator;
mod table;

pub use cell::{Id, Numbers, is_missing, is_number, quoted, value_of};
pub use decode::text_from;
pub use header::Header;
pub use matrix::{Gaps, matrix};
pub use records::{is_comment, lines};
pub use separator::Separator;
pub use table::{Place, RowKind, Table, TableWriter};
