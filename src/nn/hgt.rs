//! `HGTConv`: `x'ᵢ = Wₜ gelu(Σⱼ αᵢⱼ vⱼ Vᵣ)` for each head, gated against `xᵢ` where the widths agree, and
//! `αᵢ = softmaxⱼ(pᵣ qᵢ·(kⱼ Kᵣ) / √d)` over the edges of every type `r` into `i`. Each node type has its own `q`, `k`, `v`.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value as Json;

use super::hetero::{EdgeType, part, typed_input};
use super::relations::Matrices;
use super::{Build, Kind, Named, Scope, X, Y};
use crate::error::{Place, Result, ensure, error};
use crate::graph::{MAIN_EDGES, split_type};
use crate::ir::{Adjacency, Binary, Index, Op, Reduce, Rows, Side, Unary, Value};

pub const KIND: Kind = Kind {
    name: "HGTConv",
    inputs: &["x"],
    arguments: &["in_channels", "out_channels", "metadata", "heads"],
    build: Build::Any(build),
};

struct Layer<'a> {
    edge_types: Vec<EdgeType<'a>>,
    heads: usize,
    width: usize,
    keys: BTreeMap<String, Value>,
    values: BTreeMap<String, Value>,
}

fn build(scope: &mut Scope) -> Result<Named> {
    let (args, inputs) = (scope.args, typed_input(scope)?);
    let (heads, width) = (args.count("heads", Some(1))?, args.count("out_channels", None)?);
    ensure!(width.is_multiple_of(heads), "{heads} heads cannot share {width} columns equally");
    ensure!(scope.has("k_rel.weight"), "expected `k_rel.weight`; before PyG 2.3 this layer computed something else");
    let [Json::Array(node_types), Json::Array(edge_types)] = args.list("metadata")? else {
        return Err(error!(Input, "`metadata`: expected a list of node types and a list of edge types"));
    };
    let edge_types = edge_types.iter().map(EdgeType::parse).collect::<Result<Vec<_>>>().at("`metadata`")?;
    for (name, _) in scope.context.graph.iter().flat_map(|graph| graph.edge_lists()) {
        let is_known = |kind: &str| edge_types.iter().any(|edges| edges.name() == kind);
        ensure!(
            split_type(name).0 != MAIN_EDGES || is_known(split_type(name).1),
            "`metadata` lacks the graph's `{name}`"
        );
    }

    let (mut layer, mut queries) =
        (Layer { edge_types, heads, width, keys: BTreeMap::new(), values: BTreeMap::new() }, Vec::new());
    for node_type in node_types.iter().filter_map(Json::as_str) {
        let (gate, out) = (format!("skip.{node_type}"), format!("out_lin.lins.{node_type}"));
        scope.ignore(&[&gate, &format!("{out}.weight"), &format!("{out}.bias")]);
        let Some(&x) = inputs.get(node_type) else { continue };
        let (from, [keys, own, values]) = project(scope, node_type, x, width).at(node_type)?;
        layer.keys.insert(node_type.to_owned(), keys);
        layer.values.insert(node_type.to_owned(), values);
        queries.push((node_type, x, from, own));
    }
    let mut outputs = BTreeMap::new();
    for (node_type, x, from, own) in queries {
        if !layer.edge_types.iter().any(|edges| edges.0[2] == node_type) {
            continue;
        }
        let sums = layer.attend(scope, node_type, own).at(node_type)?;
        let hidden = scope.program.map(sums, &[], X.apply(Unary::Gelu));
        let mut out = scope.linear(&format!("out_lin.lins.{node_type}"), hidden, width, width, true)?;
        if from == width {
            let gate = 1.0 / (1.0 + (-scope.number(&format!("skip.{node_type}"))?).exp());
            out = scope.program.map(out, &[x], X * gate + Y * (1.0 - gate));
        }
        outputs.insert(node_type.to_owned(), out);
    }
    Ok(Named::Typed(outputs))
}

/// The input's width, and the keys, queries and values, whose weights PyG stores as one.
fn project(scope: &mut Scope, node_type: &str, x: Value, width: usize) -> Result<(usize, [Value; 3])> {
    let (name, given) = (format!("kqv_lin.lins.{node_type}"), scope.args.0.get("in_channels"));
    let own = given.and_then(|given| given.get(node_type).or(Some(given))).cloned().unwrap_or_default();
    let stated =
        super::args::Args(&[("in_channels".to_owned(), own)].into_iter().collect()).in_channels(Side::Source)?;
    let from = stated.map_or_else(|| scope.input_width(&format!("{name}.weight")), Ok)?;
    scope.expect_width(x, from)?;
    let (weights, biases) = (
        scope.tensor(&format!("{name}.weight"), &[3 * width, from])?,
        scope.tensor(&format!("{name}.bias"), &[3 * width])?,
    );
    let mut third = |at: usize| {
        let own = scope.constant(from, width, |row, column| weights[(at * width + column) * from + row])?;
        let (product, bias) =
            (scope.program.matmul(x, own), scope.constant(1, width, |_, column| biases[at * width + column])?);
        Ok(scope.program.add(product, bias))
    };
    Ok((from, [third(0)?, third(1)?, third(2)?]))
}

impl Layer<'_> {
    /// All the edge types into one node type are one graph, with a relation for each.
    fn attend(&self, scope: &mut Scope, node_type: &str, queries: Value) -> Result<Value> {
        let incoming = self.edge_types.iter().enumerate().filter(|(_, edges)| edges.0[2] == node_type);
        let (numbers, graphs): (Vec<_>, Vec<_>) =
            incoming.filter_map(|(at, edges)| Some((at, edges.edges(scope)?))).unzip();
        if graphs.is_empty() {
            return Ok(scope.program.map(queries, &[], X.join(Binary::Where, 0.0)));
        }
        let (graphs, size): (Arc<[Adjacency]>, _) = (graphs.into(), self.width / self.heads);
        let (graph, relations) = (Adjacency::Merged(graphs.clone()), Index::Part(graphs));
        let prior =
            |&at: &usize| scope.tensor(&format!("p_rel.{}", self.edge_types[at].0.join("__")), &[1, self.heads]);
        let priors = numbers.iter().map(prior).collect::<Result<Vec<_>>>()?;
        let mut per_edge = |name: &str, rows: &BTreeMap<String, Value>, scale: &dyn Fn(usize, usize) -> f32| {
            let weights = scope.tensor(name, &[self.heads * self.edge_types.len(), size, size])?;
            let matrices =
                Matrices::new(scope, [numbers.len(), self.heads, size, size], |relation, head, row, column| {
                    scale(relation, head)
                        * weights[((head * self.edge_types.len() + numbers[relation]) * size + row) * size + column]
                })?;
            let stacked = stack(scope, rows, graph.sources(), self.width)?;
            Ok(matrices.per_edge(scope, graph.end(Side::Source), &relations, stacked))
        };
        let keys =
            per_edge("k_rel.weight", &self.keys, &|relation, head| priors[relation][head] / (size as f32).sqrt())?;
        let values = per_edge("v_rel.weight", &self.values, &|_, _| 1.0)?;

        let program = &mut *scope.program;
        let queries = program.at_end(&graph, Side::Target, queries);
        let products = program.map(keys, &[queries], X * Y);
        let scores = program.fold(Reduce::Sum, products, self.heads);
        let attention = program.edge_softmax(&graph, scores);
        let attention = program.spread(attention, self.width);
        let messages = program.map(values, &[attention], X * Y);
        Ok(program.scatter(&graph, Reduce::Sum, messages))
    }
}

/// The parts for these node types, as one value.
fn stack(scope: &mut Scope, parts: &BTreeMap<String, Value>, rows: Rows, width: usize) -> Result<Value> {
    let of = |set: &Rows| part(parts, set.node_type().unwrap_or(""));
    let Rows::Stacked(sets) = &rows else { return of(&rows) };
    Ok(scope.program.push(Op::Stack(sets.iter().map(of).collect::<Result<_>>()?), rows.clone(), width))
}
