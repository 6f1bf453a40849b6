//! `HGTConv`: `x'ᵢ = Wₜ gelu(Σⱼ αᵢⱼ vⱼ Vᵣ)` for each head, gated against `xᵢ` where the widths agree, and
//! `αᵢ = softmaxⱼ(pᵣ qᵢ·(kⱼ Kᵣ) / √d)` over the edges of every type `r` into `i`. Each node type has its own `q`, `k`, `v`.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value as Json;

use super::hetero::{EdgeType, part, typed_input};
use super::relations::{BlockShape, Matrices, stacked};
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
    ensure!(
        scope.has("k_rel.weight") || scope.context.seed.is_some(),
        "expected `k_rel.weight`; before PyG 2.3 this layer computed something else"
    );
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
        scope.declare(&gate, &[1]).and_then(|()| scope.declare_linear(&out, width, width, true))?;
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
            out = scope.map_with(&[out, x], &format!("skip.{node_type}"), true, |skip| {
                X * skip.clone().apply(Unary::Sigmoid) + Y * (skip * -1.0).apply(Unary::Sigmoid)
            })?;
        }
        outputs.insert(node_type.to_owned(), out);
    }
    Ok(Named::Typed(outputs))
}

/// Returns the input's width, and the keys, queries and values, whose weights PyG stores as one.
fn project(scope: &mut Scope, node_type: &str, x: Value, width: usize) -> Result<(usize, [Value; 3])> {
    let (name, given) = (format!("kqv_lin.lins.{node_type}"), scope.args.0.get("in_channels"));
    let own = given.and_then(|given| given.get(node_type).or(Some(given))).cloned().unwrap_or_default();
    let stated =
        super::args::Args(&[("in_channels".to_owned(), own)].into_iter().collect()).in_channels(Side::Source)?;
    let from = stated.map_or_else(|| scope.input_width(&format!("{name}.weight"), scope.program[x].width), Ok)?;
    scope.expect_width(x, from)?;
    let (weights, biases) = (format!("{name}.weight"), format!("{name}.bias"));
    let mut third = |at: usize| {
        let own = scope.arranged(&weights, &[3 * width, from], [from, width], |row, column| {
            Some((at * width + column) * from + row)
        })?;
        let product = scope.program.matmul(x, own);
        let bias = scope.arranged(&biases, &[3 * width], [1, width], |_, column| Some(at * width + column))?;
        Ok(scope.program.add(product, bias))
    };
    Ok((from, [third(0)?, third(1)?, third(2)?]))
}

impl Layer<'_> {
    /// A row for each of these edge types, with a number for each head.
    fn priors(&self, scope: &mut Scope, numbers: &[usize]) -> Result<Value> {
        let size = [numbers.len(), self.heads];
        numbers.iter().enumerate().try_fold(scope.constant(size[0], size[1], |_, _| 0.0)?, |others, (place, &at)| {
            let name = format!("p_rel.{}", self.edge_types[at].0.join("__"));
            let own = scope.arranged(&name, &[1, self.heads], size, |row, head| (row == place).then_some(head))?;
            scope.program.map_weights(&[own, others], X + Y)
        })
    }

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
        let (priors, heads, types) = (self.priors(scope, &numbers)?, self.heads, self.edge_types.len());
        let mut per_edge = |name: &str, rows: &BTreeMap<String, Value>, priors: Option<Value>| {
            let all = stacked(scope, name, &[heads * types, size, size])?;
            let mut matrices = Matrices::new(
                scope,
                all,
                BlockShape { count: numbers.len(), blocks: heads, depth: size, width: size },
                |relation, head, row, column| ((head * types + numbers[relation]) * size + row) * size + column,
            )?;
            if let Some(priors) = priors {
                // In two steps, so that no element's gradient is a long sum.
                let (rows, program) = (scope.program.height(matrices.weights), &mut *scope.program);
                let height = rows / numbers.len();
                let priors = program.arrange(priors, [rows, heads], |row, head| [row / height * heads + head])?;
                let priors =
                    program.arrange(priors, [rows, self.width], |row, column| [row * heads + column / size])?;
                matrices.weights = program.map_weights(&[matrices.weights, priors], X * Y / (size as f64).sqrt())?;
            }
            let stacked = stack(scope, rows, graph.sources(), self.width)?;
            Ok(matrices.per_edge(scope, graph.end(Side::Source), &relations, stacked))
        };
        let (keys, values) =
            (per_edge("k_rel.weight", &self.keys, Some(priors))?, per_edge("v_rel.weight", &self.values, None)?);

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
