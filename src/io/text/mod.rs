//! Tables in text, as people and spreadsheets save them.

mod cells;
mod decode;
mod heading;
mod numbers;
mod table;

pub use cells::{Separator, lines};
pub use decode::{json_from, text_from};
pub use numbers::{Id, Numbers, quoted};
pub use table::{Row, Table};
