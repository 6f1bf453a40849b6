//! The scope in which a layer writes its operations, and the writing of a list of layers.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value as Json};

use super::args::Args;
use super::host_columns::HostColumns;
use super::{Build, Kind, Learning, Weights, X};
use crate::error::{Place, Result, ensure, error};
use crate::graph::{Graph, MAX_COLUMNS, Owner, ends_of, is_edge_list, owner_of, split_type, with_type};
use crate::ir::{ANY_WIDTH, Adjacency, Leaf, Op, Program, Rows, Slot, Value};

/// Keys that every layer may have.
const STRUCTURAL: [&str; 4] = ["type", "name", "inputs", "weights"];
/// Layers that in torch may return their input tensor itself, and not a copy.
const ALIASING: [&str; 6] = ["Identity", "Detach", "Dropout", "Sequential", "Block", "Select"];

/// What a name in a description stands for.
#[derive(Clone)]
pub enum Named {
    Rows(Value),
    /// A value for each node type, or for each edge type as `SOURCE.RELATION.TARGET`.
    Typed(BTreeMap<String, Value>),
    /// Rows for the sources of edges, and others for their targets.
    Pair(Value, Value),
    Edges(Adjacency),
}

/// A convolution's graph, and its input at each end of the edges.
pub struct Ends {
    pub graph: Adjacency,
    pub sources: Value,
    pub targets: Value,
}

/// What all the layers of a model share.
#[derive(Default)]
pub struct Context {
    /// `None` while the model is checked without a graph.
    pub graph: Option<Graph>,
    /// The node and edge types that a check without a graph assumes.
    pub assumed_types: BTreeSet<String>,
    /// The widths of the fields that it assumes. The others are [`ANY_WIDTH`].
    pub assumed_widths: BTreeMap<String, usize>,
    /// The widths that layers ask of values that are [`ANY_WIDTH`].
    pub expected_widths: RefCell<Vec<(Value, usize)>>,
    /// The names of the weights that some layer has read.
    pub used: BTreeSet<String>,
    /// The outputs of the layers before this one in its list.
    pub names: BTreeMap<String, Named>,
    /// The outputs of the layers in the enclosing lists.
    pub outer_names: Vec<BTreeMap<String, Named>>,
    pub fields: BTreeMap<String, Value>,
    /// The leaf of each state that some layer has read.
    pub states: BTreeMap<Slot, Value>,
    /// The node types for which some layer has a row of weights per node.
    pub per_node_types: BTreeSet<String>,
    /// Whether any layer works in place, so that it matters which values are copies.
    pub overwrites: bool,
    /// Whether gradients are taken, in training or by a layer.
    pub has_gradients: bool,
    /// The weights that a session has replaced.
    pub replaced: std::sync::Arc<BTreeSet<String>>,
    pub host: HostColumns,
    pub learning: Option<Learning>,
    /// Set if the model is new, in which case missing weights are created from this seed.
    pub seed: Option<u64>,
    pub made: Weights,
}

pub struct Scope<'a> {
    pub program: &'a mut Program,
    pub args: Args<'a>,
    pub inputs: Vec<Option<Named>>,
    /// The edges that the layer walks.
    pub graph: Adjacency,
    pub context: &'a mut Context,
    pub weights: &'a Weights,
    pub prefix: String,
}

impl Scope<'_> {
    /// Writes a list of layers, which can refer to each other and to `given`. Returns the last layer's name, and what
    /// each name stands for.
    pub fn list(
        &mut self,
        layers: &[&Map<String, Json>],
        given: BTreeMap<String, Named>,
    ) -> Result<(String, BTreeMap<String, Named>)> {
        let (mut last, is_top) = (given.keys().next().cloned(), self.prefix.is_empty());
        self.context.outer_names.push(std::mem::replace(&mut self.context.names, given));
        for (position, &layer) in layers.iter().enumerate() {
            let (args, unnamed) = (Args(layer), format!("_{position}"));
            let name = args.text("name", Some(&unnamed)).at(format_args!("layer {position}"))?;
            let place = if name == unnamed { format!("layer {position}") } else { format!("layer `{name}`") };
            ensure!(!self.context.names.contains_key(name), "{place}: an earlier layer has the same name");
            if is_top {
                self.program.layer = name.into();
            }
            let output = self.listed(layer, name, last.as_deref().unwrap_or("x")).at(place)?;
            if !matches!(output, Named::Edges(_)) {
                last = Some(name.to_owned());
            }
            self.context.names.insert(name.to_owned(), output);
        }
        let last = last.ok_or_else(|| error!(Input, "expected at least one layer that gives rows, found none"))?;
        let outer = self.context.outer_names.pop().unwrap_or_default();
        Ok((last, std::mem::replace(&mut self.context.names, outer)))
    }

    fn listed(&mut self, layer: &Map<String, Json>, name: &str, previous: &str) -> Result<Named> {
        let args = Args(layer);
        let inputs = match layer.contains_key("inputs") {
            true => args.list("inputs")?.iter().map(|entry| self.entry(entry)).collect::<Result<_>>()?,
            false if Kind::named(args.text("type", None)?)?.inputs.is_empty() => Vec::new(),
            false => vec![Some(self.resolve(previous)?)],
        };
        self.nested(args.text("weights", Some(name))?, layer, inputs, self.graph.clone())
    }

    fn entry(&mut self, entry: &Json) -> Result<Option<Named>> {
        match (entry, entry.as_array().map(Vec::as_slice)) {
            (Json::Null, _) => Ok(None),
            (Json::String(name), _) => self.resolve(name).map(Some),
            (_, Some([Json::String(sources), Json::String(targets)])) => {
                Ok(Some(Named::Pair(self.resolve(sources)?.rows()?, self.resolve(targets)?.rows()?)))
            }
            (Json::Object(parts), _) => {
                let part = |(kind, entry): (&String, &Json)| {
                    let named = self.entry(entry)?.ok_or_else(|| error!(Input, "`inputs`: `{kind}` is null"))?;
                    Ok((kind.clone(), named.rows()?))
                };
                Ok(Some(Named::Typed(parts.iter().map(part).collect::<Result<_>>()?)))
            }
            _ => {
                Err(error!(Input, "`inputs`: expected a name, a pair of names, names by type, or null, found {entry}"))
            }
        }
    }

    /// An earlier layer's output, or else a part of the graph.
    fn resolve(&mut self, name: &str) -> Result<Named> {
        if let Some(named) = self.context.names.get(name) {
            return Ok(named.clone());
        }
        if is_edge_list(name) {
            ensure!(ends_of(name).is_some(), "expected an edge type of the form SOURCE.RELATION.TARGET in `{name}`");
            return Ok(Named::Edges(Adjacency::Given(name.into())));
        }
        let is_for_edges = matches!(owner_of(name), Owner::Edges(_));
        let types: Vec<String> = match &self.context.graph {
            _ if name.contains('.') || matches!(owner_of(name), Owner::Graphs | Owner::Itself) => Vec::new(),
            Some(graph) => graph.types_with(name).map(str::to_owned).collect(),
            None => {
                self.context.assumed_types.iter().filter(|kind| kind.contains('.') == is_for_edges).cloned().collect()
            }
        };
        if types.is_empty() {
            return self.field(name).map(Named::Rows);
        }
        let part = |kind: String| self.field(&with_type(name, &kind)).map(|value| (kind, value));
        types.into_iter().map(part).collect::<Result<_>>().map(Named::Typed)
    }

    fn field(&mut self, name: &str) -> Result<Value> {
        if let Some(&value) = self.context.fields.get(name) {
            return Ok(value);
        }
        let rows = match owner_of(name) {
            Owner::Nodes(_) => Rows::nodes(split_type(name).1),
            Owner::Edges(list) => Adjacency::Given(list.into()).edges(),
            Owner::Graphs => Rows::Graphs,
            Owner::Itself => Rows::Listed(name.into()),
        };
        let graph = self.context.graph.as_ref();
        let value = match graph.and_then(|graph| graph.lent_fields().enumerate().find(|(_, lent)| lent.0 == name)) {
            Some((position, (_, width))) => self.program.push(Op::Leaf(Leaf::Argument(position)), rows, width),
            None => {
                let assumed = self.context.assumed_widths.get(name).copied().unwrap_or(ANY_WIDTH);
                let width = graph.map(|graph| graph.source_width(name));
                self.program.input(name, rows, width.unwrap_or(Ok(assumed))?)
            }
        };
        // A copy, so that nothing is precomputed from it ahead of time.
        let is_wanted = self.context.learning.as_ref().is_some_and(|learning| learning.inputs.contains(name));
        let value = if is_wanted { self.program.map(value, &[], X) } else { value };
        self.context.fields.insert(name.to_owned(), value);
        Ok(value)
    }

    /// Writes a layer that is inside this one, with its weights under `name`.
    pub fn nested(
        &mut self,
        name: &str,
        layer: &Map<String, Json>,
        inputs: Vec<Option<Named>>,
        graph: Adjacency,
    ) -> Result<Named> {
        let (args, prefix) = (Args(layer), format!("{}{name}.", self.prefix));
        let kind = Kind::named(args.text("type", None)?)?;
        let (program, context, weights) = (&mut *self.program, &mut *self.context, self.weights);
        let earlier = program.nodes.len();
        let mut output = Scope { program, args, inputs, graph, context, weights, prefix }.build(kind).at(kind.name)?;
        let values = match &mut output {
            Named::Rows(value) => vec![value],
            Named::Typed(parts) => parts.values_mut().collect(),
            _ => Vec::new(),
        };
        for value in values {
            let width = self.program[*value].width;
            ensure!(width <= MAX_COLUMNS, "{}: expected at most 2^24 columns, found {width}", kind.name);
            if self.context.overwrites && value.0 < earlier && !ALIASING.contains(&kind.name) {
                *value = self.program.map(*value, &[], X);
            }
        }
        Ok(output)
    }

    fn build(&mut self, kind: &Kind) -> Result<Named> {
        for name in self.args.0.keys().map(String::as_str) {
            let known: Vec<_> = kind.all_arguments().collect();
            ensure!(
                STRUCTURAL.contains(&name) || known.contains(&name),
                "unknown or unimplemented argument `{name}`; it takes {}",
                if known.is_empty() { "none".to_owned() } else { known.join(", ") }
            );
        }
        let (given, most) =
            (self.inputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1), kind.most_inputs());
        ensure!(given <= most, "`inputs`: expected at most {most}, found {given}");
        if !self.args.is_none("edges") {
            let name = self.args.text("edges", None)?;
            let Named::Edges(graph) = self.resolve(name).at("`edges`")? else {
                return Err(error!(Input, "`edges`: expected a list of edges, found `{name}`"));
            };
            self.graph = graph;
        }
        match (kind.build, self.inputs.first().cloned().flatten()) {
            (Build::Any(build), _) => build(self),
            (Build::Conv(build), _) => self.ends().and_then(|ends| build(self, &ends)).map(Named::Rows),
            (Build::Rows(build), Some(Named::Typed(parts))) => {
                let part = |(kind, x): (String, Value)| self.on_rows(build, x).at(&kind).map(|x| (kind, x));
                parts.into_iter().map(part).collect::<Result<_>>().map(Named::Typed)
            }
            (Build::Rows(build), _) => self.required(0).and_then(|x| self.on_rows(build, x)).map(Named::Rows),
        }
    }

    fn on_rows(&mut self, build: fn(&mut Scope, Value) -> Result<Value>, x: Value) -> Result<Value> {
        let output = build(self, x)?;
        if self.args.flag("inplace", false)? {
            // torch overwrites the tensor, under every name that it has.
            let lists = self.context.outer_names.iter_mut().chain([&mut self.context.names]);
            let named = lists.flat_map(BTreeMap::values_mut).flat_map(|named| match named {
                Named::Rows(value) => vec![value],
                Named::Pair(sources, targets) => vec![sources, targets],
                Named::Typed(parts) => parts.values_mut().collect(),
                _ => Vec::new(),
            });
            named
                .chain(self.context.fields.values_mut())
                .filter(|value| **value == x)
                .for_each(|value| *value = output);
        }
        Ok(output)
    }

    /// The first input, at the two ends of the layer's edges.
    pub fn ends(&self) -> Result<Ends> {
        let (sources, targets) = match self.inputs.first() {
            Some(Some(Named::Pair(sources, targets))) => (*sources, *targets),
            _ => (self.required(0)?, self.required(0)?),
        };
        self.expect_rows(sources, &self.graph.sources())?;
        self.expect_rows(targets, &self.graph.targets())?;
        Ok(Ends { graph: self.graph.clone(), sources, targets })
    }

    pub fn optional(&self, position: usize) -> Result<Option<Value>> {
        let named = self.inputs.get(position).and_then(Option::as_ref);
        named.map(Named::rows).transpose().at(format_args!("input {position}"))
    }

    pub fn required(&self, position: usize) -> Result<Value> {
        self.optional(position)?.ok_or_else(|| error!(Input, "`inputs`: input {position} is missing"))
    }

    pub fn all_inputs(&self) -> Result<Vec<Value>> {
        (0..self.inputs.len().max(1)).map(|position| self.required(position)).collect()
    }

    /// An input that must have a row for each of the layer's edges.
    pub fn edge_input(&self, position: usize) -> Result<Option<Value>> {
        let value = self.optional(position)?;
        value.iter().try_for_each(|&value| self.expect_rows(value, &self.graph.edges()))?;
        Ok(value)
    }

    pub fn edge_weights(&self, position: usize) -> Result<Option<Value>> {
        let weights = self.edge_input(position).at("edge weights")?;
        weights.iter().try_for_each(|&weights| self.expect_width(weights, 1)).at("edge weights")?;
        Ok(weights)
    }

    pub fn expect_width(&self, x: Value, width: usize) -> Result<()> {
        let found = self.program[x].width;
        let is_unknown = found == ANY_WIDTH || width == ANY_WIDTH;
        ensure!(found == width || is_unknown, "expected an input {width} wide, found one {found} wide");
        if found == ANY_WIDTH {
            self.context.expected_widths.borrow_mut().push((x, width));
        }
        Ok(())
    }

    pub fn expect_rows(&self, x: Value, rows: &Rows) -> Result<()> {
        let found = &self.program[x].rows;
        ensure!(found == rows, "expected {}, found {}", rows.each(), found.each());
        Ok(())
    }

    pub fn expect_nodes(&self, x: Value) -> Result<()> {
        let rows = &self.program[x].rows;
        ensure!(rows.node_type().is_some(), "expected a row per node, found {}", rows.each());
        Ok(())
    }
}

impl Named {
    pub fn rows(&self) -> Result<Value> {
        let found = match self {
            Self::Rows(value) => return Ok(*value),
            Self::Typed(_) => "one for each node or edge type; `Select` picks one",
            Self::Pair(..) => "a pair",
            Self::Edges(_) => "a list of edges",
        };
        Err(error!(Input, "expected one matrix, found {found}"))
    }
}

impl Ends {
    /// Returns the input of a layer that does not support bipartite graphs.
    pub fn single(&self) -> Result<Value> {
        ensure!(self.sources == self.targets, "it takes one set of nodes, not a pair, as in PyG");
        Ok(self.sources)
    }
}
