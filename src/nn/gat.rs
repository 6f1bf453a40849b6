//! `GATConv`: `x'ᵢ = Σⱼ αᵢⱼ W xⱼ + b` for each head, where `αᵢ = softmaxⱼ(leaky_relu(aₛ·W xⱼ + aₜ·W xᵢ))`.

use super::{Kind, Scope};
use crate::error::Result;
use crate::ir::{Adjacency, EdgeFunction, Expr, Reduce, Unary, Value};
use crate::matrix::Matrix;

pub const KIND: Kind = Kind {
    name: "GATConv",
    arguments: &[
        "in_channels",
        "out_channels",
        "heads",
        "concat",
        "negative_slope",
        "dropout",
        "add_self_loops",
        "edge_dim",
        "fill_value",
        "bias",
        "residual",
        "aggr",
        "flow",
    ],
    inputs: 1,
    build,
};

fn build(scope: &mut Scope, x: Value) -> Result<Value> {
    let args = scope.args;
    let reduce = args.message_passing(Reduce::Sum)?;
    let (heads, channels) = (args.count("heads", Some(1))?, args.count("out_channels", None)?);
    let slope = args.number("negative_slope", 0.2)?;
    let graph = if args.flag("add_self_loops", true)? { Adjacency::Looped } else { Adjacency::Edges };
    args.probability("dropout")?;
    // `fill_value` acts only on edge features, which this refuses.
    args.only("edge_dim", &[serde_json::Value::Null])?;
    scope.expect_nodes(x)?;

    let paired = args.0.get("in_channels").is_some_and(serde_json::Value::is_array);
    let source_weight = if paired { "lin_src.weight" } else { "lin.weight" };
    let (from, width) = (scope.in_channels(source_weight)?, heads.saturating_mul(channels));
    let sources = scope.project(source_weight, x, from, width)?;
    let targets = if paired { scope.project("lin_dst.weight", x, from, width)? } else { sources };
    let source_scores = score(scope, "att_src", sources, heads, channels)?;
    let target_scores = score(scope, "att_dst", targets, heads, channels)?;

    let program = &mut *scope.program;
    let sums = program.sddmm(&graph, EdgeFunction::Add, source_scores, target_scores);
    let scores = program.map(sums, &[], Expr::Operand(0).apply(Unary::LeakyRelu(slope)));
    let attention = program.edge_softmax(&graph, scores);
    let mut out = program.spmm(&graph, reduce, sources, Some(attention));
    if !args.flag("concat", true)? && heads > 1 {
        let share = |row: usize, column: usize| if row % channels == column { 1.0 / heads as f32 } else { 0.0 };
        let mean_of_heads = program.constant(Matrix::from_fn(width, channels, share)?);
        out = program.matmul(out, mean_of_heads);
    }
    if args.flag("residual", false)? {
        let residual = scope.project("res.weight", x, from, scope.program[out].width)?;
        out = scope.program.add(out, residual);
    }
    scope.bias("bias", out)
}

/// Each head's dot product with its attention vector, as one product with a block-diagonal matrix.
fn score(scope: &mut Scope, name: &str, x: Value, heads: usize, channels: usize) -> Result<Value> {
    let vectors = &scope.tensor(name, &[1, heads, channels])?.values;
    let entry = |row: usize, head: usize| if row / channels == head { vectors[row] } else { 0.0 };
    let blocks = scope.program.constant(Matrix::from_fn(heads * channels, heads, entry)?);
    Ok(scope.program.matmul(x, blocks))
}
