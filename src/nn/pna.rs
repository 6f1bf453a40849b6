//! `PNAConv`: in each tower, `x'ᵢ = post([xᵢ | sₖ(dᵢ) · aggrₗ pre([xᵢ | xⱼ | eⱼᵢ])])` over every scaler `s` of the
//! degree and every aggregator. A last linear map mixes the towers.

use super::{Build, Ends, Kind, Scope, Tensor, X, Y, activation};
use crate::error::{Place, Result, ensure, error};
use crate::ir::{Adjacency, Binary, Expr, Reduce, Side, Unary, Value};

pub const KIND: Kind = Kind {
    name: "PNAConv",
    inputs: &["x", "edge_attr"],
    arguments: &[
        "in_channels",
        "out_channels",
        "aggregators",
        "scalers",
        "deg",
        "edge_dim",
        "towers",
        "pre_layers",
        "post_layers",
        "divide_input",
        "act",
        "act_kwargs",
        "train_norm",
    ],
    build: Build::Conv(build),
};

/// PyG treats a variance up to this as zero.
const LEAST_VARIANCE: f64 = 1e-5;

fn build(scope: &mut Scope, ends: &Ends) -> Result<Value> {
    let (args, graph, x) = (scope.args, &ends.graph, ends.single()?);
    ensure!(args.is_none("aggr"), "it takes `aggregators`, not `aggr`");
    args.message_passing(Reduce::Sum)?;
    let (from, to, towers) =
        (args.count("in_channels", None)?, args.count("out_channels", None)?, args.count("towers", Some(1))?);
    let is_divided = args.flag("divide_input", false)?;
    ensure!(
        to.is_multiple_of(towers) && (!is_divided || from.is_multiple_of(towers)),
        "{towers} towers cannot share the columns equally"
    );
    let width = if is_divided { from / towers } else { from };
    scope.expect_width(x, from)?;
    let (features, edge_dim) = (scope.edge_input(1)?, args.optional_count("edge_dim")?);
    ensure!(features.is_some() == edge_dim.is_some(), "`edge_dim` and an input of edge features need each other");
    let edges =
        features.zip(edge_dim).map(|(features, from)| scope.linear("edge_encoder", features, from, width, true));
    let (edges, aggregators, scales) = (edges.transpose()?, args.names("aggregators")?, scales(scope, graph)?);

    let mut outputs = Vec::new();
    for tower in 0..towers {
        let program = &mut *scope.program;
        let own = program.slice(x, if is_divided { tower * width } else { 0 }, width);
        let parts: Vec<_> = [Side::Target, Side::Source]
            .map(|side| program.at_end(graph, side, own))
            .into_iter()
            .chain(edges)
            .collect();
        let messages = network(scope, &format!("pre_nns.{tower}"), &parts, width, args.steps("pre_layers", Some(1))?)?;
        let each =
            aggregators.iter().map(|name| aggregate(scope, graph, name, messages)).collect::<Result<Vec<_>>>()?;
        let (all, mut parts) = (scope.program.concat(&each), vec![own]);
        for scale in &scales {
            parts.push(scale.map_or(all, |scale| {
                let scale = scope.program.spread(scale, scope.program[all].width);
                scope.program.map(all, &[scale], X * Y)
            }));
        }
        outputs.push(network(
            scope,
            &format!("post_nns.{tower}"),
            &parts,
            to / towers,
            args.steps("post_layers", Some(1))?,
        )?);
    }
    let joined = scope.program.concat(&outputs);
    scope.linear("lin", joined, to, to, true)
}

/// Linear maps with the activation between them, numbered as in `Sequential`.
fn network(scope: &mut Scope, name: &str, parts: &[Value], width: usize, layers: usize) -> Result<Value> {
    let input = scope.program.concat(parts);
    let mut x = scope.linear(&format!("{name}.0"), input, scope.program[input].width, width, true)?;
    for layer in 1..layers {
        x = activation::resolved(scope, &format!("{name}.{}", 2 * layer - 1), x).at("`act`")?;
        x = scope.linear(&format!("{name}.{}", 2 * layer), x, width, width, true)?;
    }
    Ok(x)
}

fn aggregate(scope: &mut Scope, graph: &Adjacency, name: &str, messages: Value) -> Result<Value> {
    let program = &mut *scope.program;
    if let Some(reduce) = super::args::reduce_named(name) {
        return Ok(program.scatter(graph, reduce, messages));
    }
    ensure!(["var", "std"].contains(&name), "`aggregators`: expected sum, mean, min, max, var or std, found `{name}`");
    // The variance is taken about the mean, since the mean of the squares would cancel away the digits of a small
    // variance.
    let mean = program.scatter(graph, Reduce::Mean, messages);
    let mean = program.at_end(graph, Side::Target, mean);
    let squares = program.map(messages, &[mean], (X - Y).apply(Unary::Square));
    let variance = program.scatter(graph, Reduce::Mean, squares);
    let deviation = X.apply(Unary::Sqrt).join(Binary::Where, Expr::from(LEAST_VARIANCE).join(Binary::Less, X));
    Ok(if name == "var" { variance } else { program.map(variance, &[], deviation) })
}

/// Each scaler's factor for each node, unless that is 1.
fn scales(scope: &mut Scope, graph: &Adjacency) -> Result<Vec<Option<Value>>> {
    let histogram = scope.args.numbers("deg")?;
    let mut average = |name: &'static str, of: fn(f64) -> f64| {
        let total: f64 = (0..).zip(&histogram).map(|(degree, nodes)| of(f64::from(degree)) * nodes).sum();
        let mean = total / histogram.iter().sum::<f64>();
        scope.declare_as(name, Some(Tensor { shape: vec![1], values: vec![mean as f32] }));
        // Older releases did not store the average degree.
        Ok((name, if scope.has(name) { scope.number(name)? } else { mean }))
    };
    let (linear, log) =
        (average("aggr_module.avg_deg_lin", |degree| degree)?, average("aggr_module.avg_deg_log", f64::ln_1p)?);
    let (names, is_parameter) = (scope.args.names("scalers")?, scope.args.flag("train_norm", false)?);
    let degree = scope.program.degree(graph);
    let scale = |name: &str| {
        let (factor, (weight, mean)): (fn(Expr) -> Expr, _) = match name {
            "identity" => return Ok(None),
            "amplification" => (|mean| (X + 1.0).apply(Unary::Log) / mean, log),
            "attenuation" => (|mean| mean / (X.join(Binary::Max, 1.0) + 1.0).apply(Unary::Log), log),
            "linear" => (|mean| X / mean, linear),
            "inverse_linear" => (|mean| mean / X.join(Binary::Max, 1.0), linear),
            _ => {
                return Err(error!(
                    Input,
                    "`scalers`: expected identity, amplification, attenuation, linear or inverse_linear, found `{name}`"
                ));
            }
        };
        ensure!((mean as f32).is_normal(), "`deg`: the scaler `{name}` needs a mean degree that is not zero");
        match scope.has(weight) {
            true => scope.map_with(&[degree], weight, is_parameter, factor).map(Some),
            false => Ok(Some(scope.program.map(degree, &[], factor(mean.into())))),
        }
    };
    names.into_iter().map(scale).collect()
}
