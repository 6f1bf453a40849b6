//! `GCNConv`: `X' = D^-1/2 (A + I) D^-1/2 X Wᵀ + b`, where `D` sums each node's incoming weights.

use super::edge_lists::{carry, edited};
use super::{Build, Ends, Kind, Scope, X, Y, Z};
use crate::error::{Result, ensure};
use crate::ir::{Adjacency, Edit, Fill, Leaf, Op, Reduce, Side, Unary, Value};

pub const KIND: Kind = Kind {
    name: "GCNConv",
    inputs: &["x", "edge_weight"],
    arguments: &["in_channels", "out_channels", "improved", "cached", "add_self_loops", "normalize", "bias"],
    build: Build::Conv(build),
};

fn build(scope: &mut Scope, ends: &Ends) -> Result<Value> {
    let (args, x) = (scope.args, ends.single()?);
    let normalize = args.flag("normalize", true)?;
    let loops = if args.is_none("add_self_loops") { normalize } else { args.flag("add_self_loops", true)? };
    ensure!(normalize || !loops, "`add_self_loops` needs `normalize`, as in PyG");
    let loop_weight = if args.flag("improved", false)? { 2.0 } else { 1.0 };
    let step = Step::new(scope, 1, normalize, loops.then_some(loop_weight))?;
    let (from, to) = (scope.in_channels(Side::Source, "lin.weight")?, args.count("out_channels", None)?);
    let projected = scope.project("lin.weight", x, from, to)?;
    let gathered = step.apply(scope, projected);
    scope.bias(gathered)
}

/// One hop along weighted edges.
pub struct Step {
    pub graph: Adjacency,
    pub reduce: Reduce,
    pub weights: Option<Value>,
}

impl Step {
    /// Takes the edge weights from input `weights_at`. Normalising adds self-loops if `loop_weight` is set.
    pub fn new(scope: &mut Scope, weights_at: usize, normalize: bool, loop_weight: Option<f64>) -> Result<Self> {
        let (reduce, weights) = (scope.args.message_passing(Reduce::Sum)?, scope.edge_weights(weights_at)?);
        // `cached` is ignored, since the normalisation is always cached with its graph.
        scope.args.flag("cached", false)?;
        if !normalize {
            return Ok(Self { graph: scope.graph.clone(), reduce, weights });
        }
        let graph = if loop_weight.is_some() { edited(scope, Edit::OneLoop)? } else { scope.graph.clone() };
        // PyG fills in the weights after it adds the loops, so without weights a loop weighs 1 like the rest.
        let loop_weight = loop_weight.map(|weight| if weights.is_some() { weight } else { 1.0 });
        let known =
            |field| Op::Leaf(Leaf::GcnWeights { graph: graph.clone(), field, loop_weight: loop_weight.unwrap_or(1.0) });
        let weights = match (weights.map(|weights| scope.program[weights].op.clone()), graph.search()) {
            (None, None) => scope.program.push(known(None), graph.edges(), 1),
            (Some(Op::Leaf(Leaf::Input(name))), _) => scope.program.push(known(Some(name)), graph.edges(), 1),
            _ => match (weights, loop_weight) {
                (Some(weights), Some(filler)) => {
                    let looped = carry(scope, Edit::OneLoop, weights, Fill::LastLoop, Reduce::Sum, filler)?;
                    normalized(scope, &graph, Some(looped))
                }
                _ => normalized(scope, &graph, weights),
            },
        };
        Ok(Self { graph, reduce, weights: Some(weights) })
    }

    pub fn apply(&self, scope: &mut Scope, x: Value) -> Value {
        scope.program.spmm(&self.graph, self.reduce, x, self.weights)
    }
}

/// The normalisation of weights or edges that are known only as the model runs.
fn normalized(scope: &mut Scope, graph: &Adjacency, weights: Option<Value>) -> Value {
    let program = &mut *scope.program;
    let degrees = match weights {
        Some(weights) => program.scatter(graph, Reduce::Sum, weights),
        None => program.degree(graph),
    };
    let scales = program.map(degrees, &[], X.apply(Unary::Sqrt).inverse_or_zero());
    let [source, target] = [Side::Source, Side::Target].map(|side| program.at_end(graph, side, scales));
    match weights {
        Some(weights) => program.map(weights, &[source, target], X * Y * Z),
        None => program.map(source, &[target], X * Y),
    }
}
