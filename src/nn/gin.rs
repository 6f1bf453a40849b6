//! `GINConv`: `x'ᵢ = nn((1 + ε) xᵢ + Σⱼ xⱼ)`.

use super::{Kind, Scope, sequential};
use crate::error::Result;
use crate::ir::{Adjacency, Expr, Reduce, Value};

pub const KIND: Kind =
    Kind { name: "GINConv", arguments: &["nn", "eps", "train_eps", "aggr", "flow"], inputs: 1, build };

fn build(scope: &mut Scope, x: Value) -> Result<Value> {
    let reduce = scope.args.message_passing(Reduce::Sum)?;
    // The arguments only start ε off: the `state_dict` holds it whether it was trained or not.
    scope.args.number("eps", 0.0)?;
    scope.args.flag("train_eps", false)?;
    let eps = f64::from(scope.tensor("eps", &[1])?.values[0]);
    scope.expect_nodes(x)?;

    let gathered = scope.program.spmm(&Adjacency::Edges, reduce, x, None);
    let sum = scope.program.map(gathered, &[x], Expr::Operand(0) + Expr::Operand(1) * (1.0 + eps));
    sequential::chain(scope, "nn", "nn.", sum)
}
