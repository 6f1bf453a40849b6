//! Layers. Each writes its operations into a program, and knows nothing of devices.

mod activation;
mod all_pairs;
mod args;
mod attention;
mod batch_norm;
mod cheb;
mod columns;
mod contract;
pub mod custom;
mod edge_conv;
mod edge_lists;
mod edge_weights;
mod embedding;
mod expression;
mod gat;
mod gated;
mod gatv2;
mod gcn;
mod gcn2;
mod gin;
mod gradient;
mod graph_conv;
mod hetero;
mod hgt;
mod host_columns;
mod indexing;
mod initial;
mod interface;
mod kind;
mod layer;
mod learning;
mod legacy;
mod linear;
mod messages;
mod model;
mod names;
mod norm;
mod optional_edges;
mod parameters;
mod pna;
mod pool;
mod propagation;
mod relations;
mod rgat;
mod rgcn;
mod sage;
mod scope;
mod sequential;
mod signature;
mod size;
mod tag;
mod transformer;
mod weights;

pub use interface::{DataType, NodeTypeInfo, Role, RowKind, TensorInfo};
#[cfg(test)]
pub use kind::layer_types;
use kind::{Build, Kind};
pub use layer::Layer;
pub use learning::{Learning, Searches, Stored};
pub use model::{Attachments, Expects, Model, TRAINING_KEY, unknown_output};
use names::ModelNames;
pub use names::StoredNames;
use scope::{Ends, Named, Scope};
pub use weights::{Tensor, Weights};

use crate::ir::Expr;

/// A map's own value, and its further operands.
const X: Expr = Expr::Operand(0);
const Y: Expr = Expr::Operand(1);
const Z: Expr = Expr::Operand(2);
