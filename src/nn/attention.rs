//! What the attention layers share.

use super::edge_lists::{carry_features, edited};
use super::{Ends, Scope};
use crate::error::Result;
use crate::ir::{Adjacency, Edit, Side, Value};

#[derive(Clone, Copy)]
pub struct Heads {
    pub count: usize,
    pub channels: usize,
}

impl Heads {
    pub fn of(scope: &Scope) -> Result<Self> {
        scope.args.probability("dropout", 0.0)?;
        Ok(Self { count: scope.args.count("heads", Some(1))?, channels: scope.args.count("out_channels", None)? })
    }

    pub fn width(self) -> usize {
        self.count.saturating_mul(self.channels)
    }

    /// Concatenates the heads, or averages them if `concat` is false.
    pub fn join(self, scope: &mut Scope, x: Value) -> Result<Value> {
        if scope.args.flag("concat", true)? || self.count == 1 {
            return Ok(x);
        }
        let share =
            |row: usize, column: usize| if row % self.channels == column { 1.0 / self.count as f32 } else { 0.0 };
        let mean = scope.constant(self.width(), self.channels, share)?;
        Ok(scope.program.matmul(x, mean))
    }

    /// The layer's result from the heads' sums, with GAT's residual and bias.
    pub fn finish(self, scope: &mut Scope, ends: &Ends, sums: Value) -> Result<Value> {
        let mut out = self.join(scope, sums)?;
        if scope.args.flag("residual", false)? {
            let from = scope.in_channels(Side::Target, "res.weight")?;
            let residual = scope.project("res.weight", ends.targets, from, scope.program[out].width)?;
            out = scope.program.add(out, residual);
        }
        scope.bias(out)
    }

    /// Returns GAT's graph, with self-loops unless `add_self_loops` is false, and the projected features of its edges.
    pub fn edges(self, scope: &mut Scope) -> Result<(Adjacency, Option<Value>)> {
        let (mut features, edge_dim) = (scope.edge_input(1)?, scope.args.optional_count("edge_dim")?);
        let mut graph = scope.graph.clone();
        if scope.args.flag("add_self_loops", true)? {
            features = features.map(|features| carry_features(scope, Edit::OneLoop, features, "mean")).transpose()?;
            graph = edited(scope, Edit::OneLoop)?;
        }
        let mapped = features
            .zip(edge_dim)
            .map(|(features, from)| scope.project("lin_edge.weight", features, from, self.width()));
        Ok((graph, mapped.transpose()?))
    }
}
