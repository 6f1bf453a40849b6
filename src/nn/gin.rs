//! `GINConv`: `x'ᵢ = nn((1 + ε) xᵢ + Σⱼ xⱼ)`. In `GINEConv` the message is `relu(xⱼ + eⱼᵢ)`.

use super::{Build, Ends, Kind, Scope, X, Y, sequential};
use crate::error::{Result, error};
use crate::ir::{Reduce, Side, Unary, Value};

pub const KINDS: &[Kind] = &[
    Kind {
        name: "GINConv",
        inputs: &["x"],
        arguments: &["nn", "eps", "train_eps"],
        build: Build::Conv(|scope, ends| {
            let gathered =
                scope.program.spmm(&ends.graph, scope.args.message_passing(Reduce::Sum)?, ends.sources, None);
            update(scope, ends, gathered)
        }),
    },
    Kind {
        name: "GINEConv",
        inputs: &["x", "edge_attr"],
        arguments: &["nn", "eps", "train_eps", "edge_dim"],
        build: Build::Conv(with_edges),
    },
];

fn with_edges(scope: &mut Scope, ends: &Ends) -> Result<Value> {
    let mut edges = scope.edge_input(1)?.ok_or_else(|| error!(Input, "`inputs`: the edge features are missing"))?;
    if let Some(from) = scope.args.optional_count("edge_dim")? {
        // The first layer of `nn` sets this width, and its weight has it too.
        let to = scope.input_width("nn.0.weight", scope.program[ends.sources].width)?;
        edges = scope.linear("lin", edges, from, to, true)?;
    }
    scope.expect_width(ends.sources, scope.program[edges].width)?;
    let sources = scope.program.at_end(&ends.graph, Side::Source, ends.sources);
    let messages = scope.program.map(sources, &[edges], (X + Y).apply(Unary::Relu));
    let gathered = scope.program.scatter(&ends.graph, scope.args.message_passing(Reduce::Sum)?, messages);
    update(scope, ends, gathered)
}

fn update(scope: &mut Scope, ends: &Ends, gathered: Value) -> Result<Value> {
    // The arguments only initialise ε: the `state_dict` holds it whether it was trained or not.
    scope.args.number("eps", 0.0)?;
    let is_trained = scope.args.flag("train_eps", false)?;
    scope.expect_width(ends.targets, scope.program[gathered].width)?;
    let sum = scope.map_with(&[gathered, ends.targets], "eps", is_trained, |eps| X + Y * (eps + 1.0))?;
    sequential::chain(scope, "nn", "nn.", sum)
}
