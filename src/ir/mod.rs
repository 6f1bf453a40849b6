//! The program that layers write, passes rewrite and back ends run.
//!
//! # Terms
//!
//! A [`Program`] is a flat list of [`Node`]s in single-assignment form. Each node has one [`Op`] and yields one
//! [`Value`], which is the node's position in the list. A value is a matrix of `f32`. Its width is a number, and its
//! [`Rows`] are a description, such as "a row per node" or "a row per edge of this graph". Row counts are filled in when
//! the program is bound to a graph, so one program serves graphs of any size.
//!
//! An operation is one of three kinds:
//!
//! - A [`Leaf`] is supplied from outside: a field of the graph, a weight, or a column that follows from the edges.
//! - A [`Transfer`] moves rows between a device and the host, or between devices, and computes nothing.
//! - Every other operation is a computation.
//!
//! An [`Adjacency`] describes a bipartite graph whose edges are stored by target, and an [`Index`] describes a map from
//! one set of rows to another. Pooling, relations, self loops and sparse features are further adjacencies, and need no
//! operations of their own.
//!
//! A [`Column`] holds exact numbers that the host computes while it binds a program. A column of counts gives a new set of
//! rows, one of row numbers gives an index, and two indexes give a graph. So masks, sorts and joins need no operations
//! either. If a column depends on what the model computes, a *host step* reads that value back ([`Program::stage`]).
//!
//! An *epilogue* is a pointwise expression that was fused into a computation, and is applied before its result is stored.
//!
//! # Invariants
//!
//! - An operand precedes every operation that reads it.
//! - [`Program::verify`] checks every operand's rows and width. Back ends index without bounds checks because of it, so
//!   each rewrite verifies its result.
//! - [`Op::describe`] is the only statement of which rows an operation reads. Tiling, pruning and splitting all work
//!   from it. It has no wildcard, so a new operation does not compile until it is described.
//! - Layers write the plain computations. Fused ones, `Take`, `Offload` and `Reload` are made only by passes.

mod all_pairs;
mod attention_sums;
mod column;
mod contraction;
mod derivative;
mod describe;
mod expr;
mod formula;
mod host;
mod inputs;
mod op;
mod points;
mod print;
mod program;
mod sparse_top_k;
mod stages;
mod structure;
mod verify;
mod weights;
mod widths;

pub use all_pairs::{PairForm, PairShape, Spans};
pub use attention_sums::AttentionSums;
pub use column::{Clouds, Column, DEEPEST_COLUMN, Farthest, Neighbours, Requirement, Rule};
pub use contraction::{Contraction, Factor};
pub use describe::{Access, Description, IterationDomain, Lifetime};
pub use expr::{Binary, Expr, Unary, key_of, noise};
pub use formula::{Formula, Sink, Term, Window};
pub use host::{Host, Numbers};
pub use inputs::GraphReads;
pub use op::{Count, EdgeFunction, Leaf, Op, Pointwise, Reduce, Residence, RowNorm, Slot, Transfer, Value};
pub use program::{ANY_WIDTH, Node, Program};
pub use sparse_top_k::SparseTopK;
pub use stages::Readback;
pub use structure::{Adjacency, Edit, Fill, Index, Pairs, Rows, Search, Side};
pub use weights::Arrangement;
pub use widths::FieldWidths;
