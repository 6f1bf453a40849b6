//! `EdgeConv`: `x'ᵢ = aggrⱼ nn([xᵢ | xⱼ - xᵢ])`. In `DynamicEdgeConv` the `j` are the `k` rows nearest to `xᵢ`,
//! itself among them.

use super::edge_lists::search;
use super::{Build, Ends, Kind, Scope, X, Y, sequential};
use crate::error::Result;
use crate::ir::{Reduce, Side, Value};

pub const KINDS: &[Kind] = &[
    Kind { name: "EdgeConv", inputs: &["x"], arguments: &["nn"], build: Build::Conv(build) },
    Kind {
        name: "DynamicEdgeConv",
        inputs: &["x"],
        arguments: &["nn", "k", "aggr", "num_workers"],
        build: Build::Rows(|scope, x| {
            let graph = search(scope, x, scope.args.count("k", None)?, None, true)?;
            build(scope, &Ends { graph, sources: x, targets: x })
        }),
    },
];

fn build(scope: &mut Scope, ends: &Ends) -> Result<Value> {
    let reduce = scope.args.message_passing(Reduce::Max)?;
    scope.expect_width(ends.sources, scope.program[ends.targets].width)?;
    let program = &mut *scope.program;
    let (source, target) = (
        program.at_end(&ends.graph, Side::Source, ends.sources),
        program.at_end(&ends.graph, Side::Target, ends.targets),
    );
    let difference = program.map(source, &[target], X - Y);
    let input = program.concat(&[target, difference]);
    let messages = sequential::chain(scope, "nn", "nn.", input)?;
    scope.expect_rows(messages, &ends.graph.edges())?;
    Ok(scope.program.scatter(&ends.graph, reduce, messages))
}
