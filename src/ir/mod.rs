//! The program that layers write, passes rewrite and back ends run.

mod derivative;
mod expr;
mod formula;
mod kept;
mod op;
mod print;
mod program;
mod structure;
mod verify;
mod weights;

pub use expr::{Binary, Expr, Unary, key_of, noise};
pub use formula::{Formula, Sink, Term, Window};
pub use kept::Kept;
pub use op::{Count, EdgeFunction, Op, Pointwise, Reduce, Residence, RowNorm, Slot, Value};
pub use program::{ANY_WIDTH, Node, Program};
pub use structure::{Adjacency, Edit, Fill, Index, Pairs, Rows, Search, Side};
pub use weights::Arrangement;
