//! The program that layers write, passes rewrite and back ends run.

mod expr;
mod op;
mod program;
mod verify;

pub use expr::{Binary, Expr, Unary};
pub use op::{Adjacency, EdgeFunction, Op, Pointwise, Reduce, RowNorm, Rows, Value};
pub use program::{Node, Program};
