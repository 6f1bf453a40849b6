//! Norms that take their statistics from the input: `x' = (x - α·mean) / √(var + ε) · γ + β`.
//!
//! torch's `LayerNorm` takes them over each row. PyG's, here `GraphLayerNorm`, takes them over all of each graph's
//! values, and `GraphNorm`, which alone learns `α`, over each column of each graph.

use super::{Build, Kind, Scope, X, Y, Z, pool};
use crate::error::{Result, error};
use crate::ir::{Expr, Index, Reduce, Unary, Value};

pub const KINDS: &[Kind] = &[
    Kind {
        name: "LayerNorm",
        inputs: &["x"],
        arguments: &["normalized_shape", "eps", "elementwise_affine", "bias"],
        build: Build::Rows(|scope, x| {
            let (width, is_affine) =
                (scope.args.one_size("normalized_shape")?, scope.args.flag("elementwise_affine", true)?);
            let has_bias = scope.args.flag("bias", true)? && is_affine;
            Norm { width, over_columns: true, over_graph: false, is_affine, has_bias }.apply(scope, x)
        }),
    },
    Kind {
        name: "GraphLayerNorm",
        inputs: &["x"],
        arguments: &["in_channels", "eps", "affine", "mode"],
        build: Build::Rows(|scope, x| {
            let over_graph = match scope.args.text("mode", Some("graph"))? {
                "graph" => true,
                "node" => false,
                other => return Err(error!(Input, "`mode`: expected graph or node, found `{other}`")),
            };
            let (width, is_affine) = (scope.args.count("in_channels", None)?, scope.args.flag("affine", true)?);
            Norm { width, over_columns: true, over_graph, is_affine, has_bias: is_affine }.apply(scope, x)
        }),
    },
    Kind {
        name: "GraphNorm",
        inputs: &["x"],
        arguments: &["in_channels", "eps"],
        build: Build::Rows(|scope, x| {
            let width = scope.args.count("in_channels", None)?;
            Norm { width, over_columns: false, over_graph: true, is_affine: true, has_bias: true }.apply(scope, x)
        }),
    },
];

struct Norm {
    width: usize,
    over_columns: bool,
    over_graph: bool,
    is_affine: bool,
    has_bias: bool,
}

impl Norm {
    fn apply(&self, scope: &mut Scope, x: Value) -> Result<Value> {
        let eps = scope.args.number("eps", 1e-5)?;
        scope.expect_width(x, self.width)?;
        let mut mean = self.mean(scope, x)?;
        if !self.over_columns {
            let share = scope.row("mean_scale", self.width)?;
            mean = scope.program.map(mean, &[share], X * Y);
        }
        let mean = self.for_each_element(scope, x, mean);
        let squares = scope.program.map(x, &[mean], (X - Y).apply(Unary::Square));
        let variance = self.mean(scope, squares)?;
        // Without a batch, PyG's own layer norm adds ε to the deviation.
        let is_alone = scope.context.graph.as_ref().is_some_and(|graph| graph.batches().is_empty());
        let deviation = match self.over_columns && self.over_graph && is_alone {
            true => X.apply(Unary::Sqrt) + eps,
            false => (X + eps).apply(Unary::Sqrt),
        };
        // If the squares overflowed this is 0 / 0, which is reported, where plain division would give zeros.
        let inverse = (Expr::from(1.0) / deviation) / (Expr::from(1.0) - X.apply(Unary::IsInfinite));
        let inverse = scope.program.map(variance, &[], inverse);
        let inverse = self.for_each_element(scope, x, inverse);
        let mut out = scope.program.map(x, &[mean, inverse], (X - Y) * Z);
        if self.is_affine {
            let scale = scope.row("weight", self.width)?;
            out = scope.program.map(out, &[scale], X * Y);
        }
        if self.has_bias { scope.shift("bias", out, self.width) } else { Ok(out) }
    }

    fn mean(&self, scope: &mut Scope, mut x: Value) -> Result<Value> {
        if self.over_columns {
            x = scope.program.fold(Reduce::Mean, x, 1);
        }
        if self.over_graph { pool::pool(scope, x, Reduce::Mean) } else { Ok(x) }
    }

    fn for_each_element(&self, scope: &mut Scope, x: Value, mut statistic: Value) -> Value {
        if self.over_graph {
            statistic = scope.program.gather(Index::Batch(scope.program[x].rows.clone()), statistic);
        }
        scope.program.spread(statistic, self.width)
    }
}
