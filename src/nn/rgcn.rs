//! `RGCNConv`: `x'ᵢ = xᵢ W + Σᵣ aggrⱼ(xⱼ) Wᵣ + b`, where `j` runs over the neighbours by relation `r`.
//!
//! Without features, each node's row is one-hot, and so picks a row of each matrix.

use super::relations::{BasisNames, Matrices, edge_types, neighbourhoods, whole};
use super::{Build, Kind, Named, Scope, X, Y};
use crate::error::{Result, ensure, error};
use crate::ir::{Adjacency, Count, Index, Reduce, Side, Value};

const BASES: BasisNames = BasisNames { coefficients: "comp", bases: "weight" };

const fn kind(name: &'static str) -> Kind {
    Kind {
        name,
        inputs: &["x or null", "edge_type"],
        arguments: &[
            "in_channels",
            "out_channels",
            "num_relations",
            "num_bases",
            "num_blocks",
            "root_weight",
            "is_sorted",
            "bias",
            "edges",
            "aggr",
            "flow",
        ],
        build: Build::Any(|scope| build(scope).map(Named::Rows)),
    }
}

pub const KINDS: &[Kind] = &[kind("RGCNConv"), kind("FastRGCNConv")];

fn build(scope: &mut Scope) -> Result<Value> {
    let (args, graph, relations) = (scope.args, scope.graph.clone(), edge_types(scope)?);
    let (reduce, to) = (args.message_passing(Reduce::Mean)?, args.count("out_channels", None)?);
    args.flag("is_sorted", false)?;
    let width =
        |side| args.in_channels(side)?.ok_or_else(|| error!(Input, "`in_channels` cannot be -1 here, as in PyG"));
    let (from, own_width, has_root) = (width(Side::Source)?, width(Side::Target)?, args.flag("root_weight", true)?);

    let (sums, root) = if let Some(Some(_)) = scope.inputs.first() {
        let (ends, matrices) = (scope.ends()?, Matrices::of_layer(scope, BASES, from, to)?);
        scope.expect_width(ends.sources, from)?;
        let sums = if reduce.is_linear() {
            let messages = matrices.per_edge(scope, graph.end(Side::Source), &relations, ends.sources);
            aggregate(scope, &relations, reduce, messages, None)
        } else {
            let rows = scope.program.at_end(&graph, Side::Source, ends.sources);
            aggregate(scope, &relations, reduce, rows, Some(&matrices))
        };
        (sums, has_root.then(|| scope.times(ends.targets, "root", own_width, to)).transpose()?)
    } else {
        ensure!(args.is_none("num_blocks"), "`num_blocks` needs features, as in PyG");
        scope.has_parameters_for(&graph.sources());
        if has_root {
            scope.has_parameters_for(&graph.targets());
        }
        let (numbers, table) = (Index::Number(graph.sources(), from), whole(scope, BASES, from, to)?);
        let cells = Index::Cell(relations.clone().into(), graph.end(Side::Source).then(&numbers).into());
        let messages = scope.program.gather(cells, table);
        let root = has_root.then(|| scope.matrix("root", own_width, to)).transpose()?;
        let root = root.map(|root| scope.program.gather(Index::Number(graph.targets(), own_width), root));
        (aggregate(scope, &relations, reduce, messages, None), root)
    };
    let out = root.map_or(sums, |root| scope.program.add(sums, root));
    scope.bias(out)
}

/// Reduces within each relation, and sums the relations. A maximum or minimum may come before the `matrices`.
fn aggregate(
    scope: &mut Scope,
    relations: &Index,
    reduce: Reduce,
    mut messages: Value,
    matrices: Option<&Matrices>,
) -> Value {
    let (program, graph) = (&mut *scope.program, &scope.graph);
    let pairs = neighbourhoods(graph, relations);
    if reduce == Reduce::Mean {
        let shares = program.count(Count::Share(Index::Pair(pairs.clone())));
        let shares = program.spread(shares, program[messages].width);
        messages = program.map(messages, &[shares], X * Y);
    }
    if reduce.is_linear() {
        return program.scatter(graph, Reduce::Sum, messages);
    }
    let (mut extremes, pairs) = (program.group(Index::Pair(pairs.clone()), reduce, messages), Adjacency::Pairs(pairs));
    if let Some(matrices) = matrices {
        let own_rows = pairs.through(Index::Same(pairs.edges()));
        extremes = program.segment_matmul(&own_rows, extremes, matrices.weights, matrices.blocks);
    }
    program.group(pairs.end(Side::Source), Reduce::Sum, extremes)
}
