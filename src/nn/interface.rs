//! A model's account of its own inputs and outputs, which needs no graph.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::signature::{Port, Signature};
use super::{Expects, Model};
use crate::error::{Error, Result, error};
use crate::graph::{Aliases, Graph, Owner, ends_of, is_edge_list, listed, owner_of, split_type, with_type};
use crate::ir::{ANY_WIDTH, Adjacency, FieldWidths, GraphReads, Program, Rows};

/// One of a model's inputs or outputs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// PyTorch's name: an argument of `forward`, or a key of its result. A result without keys is `output`, or
    /// `output_0`, `output_1` and so on. In a model that was not exported, it is the field's or the layer's name.
    pub name: String,
    /// The name within the model's description: an input's field, or an output's layer. Every call takes it too.
    pub stored_name: String,
    /// Which call sets it.
    pub role: Role,
    /// What it has a row for.
    pub rows: RowKind,
    /// The number of values in a row. An edge list has 2. In a model that was not exported, it is the least that will do
    /// if the layers only pick columns, and `None` if no weight fixes it.
    pub width: Option<usize>,
    /// What its values are.
    pub data_type: DataType,
    /// Set if its values pick rows of a table, as those of `edge_type` do. Any whole number from 0 that is below it is
    /// valid, in every column.
    pub limit: Option<usize>,
    /// Whether a graph may lack it.
    pub is_optional: bool,
}

/// What kind of input a tensor is. Every output is [`Role::Values`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// A matrix, for [`Graph::with_field`].
    Values,
    /// A list of `(source, target)` pairs, for [`Graph::with_edges`].
    Edges,
    /// The number of each node's graph, for [`Graph::with_typed_batch`]. Without it, the nodes are one graph.
    Batch,
}

/// What a tensor has a row for. The type of node is empty in a graph without types.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RowKind {
    /// Each node of a type.
    Nodes {
        /// As [`Graph::node_count`] takes it.
        node_type: String,
    },
    /// Each edge of a list, in the order given.
    Edges {
        /// The name of the input that is the list.
        list: String,
        /// The type of node that the edges come from.
        source_type: String,
        /// The type of node that they go to.
        target_type: String,
    },
    /// Each graph of the batch.
    Graphs,
    /// This many rows, on any graph.
    Fixed(usize),
    /// As many rows as the caller likes, as a list of node numbers has.
    Any,
    /// Rows that the model derives, such as edges with self loops. [`Session::output_shapes`](crate::Session::output_shapes)
    /// counts them.
    Computed,
}

/// The type that PyTorch has for a tensor's values. A graph holds each as `f32`, and so do outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DataType {
    /// Real numbers.
    Float32,
    /// Whole numbers.
    Int64,
    /// 0 or 1.
    Bool,
}

/// A type of node that a model has.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct NodeTypeInfo {
    /// It is empty in a model for graphs without types.
    pub name: String,
    /// Set if the model has weights for each node, and so takes only this number of them.
    pub count: Option<usize>,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["values", "edges", "batch"][*self as usize])
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["float32", "int64", "bool"][*self as usize])
    }
}

/// One word: `nodes`, `edges`, `graphs`, `fixed`, `any` or `computed`.
impl fmt::Display for RowKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Nodes { .. } => "nodes",
            Self::Edges { .. } => "edges",
            Self::Graphs => "graphs",
            Self::Fixed(_) => "fixed",
            Self::Any => "any",
            Self::Computed => "computed",
        })
    }
}

/// As `wgnn inspect MODEL --json` lists it. A key that does not apply is null.
impl serde::Serialize for TensorInfo {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut entry = serde_json::json!({
            "name": self.name, "stored_name": self.stored_name, "role": self.role.to_string(),
            "rows": self.rows.to_string(), "width": self.width, "type": self.data_type.to_string(),
            "limit": self.limit, "optional": self.is_optional,
            "node_type": null, "edge_list": null, "source_type": null, "target_type": null, "row_count": null,
        });
        match &self.rows {
            RowKind::Nodes { node_type } => entry["node_type"] = node_type.as_str().into(),
            RowKind::Edges { list, source_type, target_type } => {
                for (key, name) in [("edge_list", list), ("source_type", source_type), ("target_type", target_type)] {
                    entry[key] = name.as_str().into();
                }
            }
            RowKind::Fixed(count) => entry["row_count"] = (*count).into(),
            RowKind::Graphs | RowKind::Any | RowKind::Computed => {}
        }
        entry.serialize(serializer)
    }
}

impl TensorInfo {
    /// Returns the number of its rows on `graph`. It is `None` if the model computes them, and until the graph has the
    /// list of edges, or the input itself, that they depend on.
    pub fn row_count(&self, graph: &Graph) -> Option<usize> {
        match &self.rows {
            RowKind::Nodes { node_type } => graph.node_count(node_type).ok(),
            RowKind::Edges { list, .. } => graph.edge_count(list).ok(),
            RowKind::Graphs => Some(graph.num_graphs()),
            RowKind::Fixed(count) => Some(*count),
            RowKind::Any => graph.source_field(&self.stored_name).ok().map(|field| field.values.rows()),
            RowKind::Computed => None,
        }
    }

    fn is_in(&self, graph: &Graph) -> bool {
        let stored = self.stored_name.as_str();
        match self.role {
            Role::Edges => graph.edge_list(stored).is_ok(),
            // A layer that names no type reads the field of each.
            _ if graph.source_width(stored).is_ok() => true,
            _ => graph.widths().any(|(name, _)| name == stored || split_type(name).0 == stored),
        }
    }

    /// Its name and shape, and what the graph has in its place.
    fn as_missing_from(&self, graph: &Graph) -> String {
        let rows = match &self.rows {
            _ if self.role == Role::Edges => "a list of edges".to_owned(),
            RowKind::Nodes { node_type } => Rows::nodes(node_type).each(),
            RowKind::Edges { .. } => "a row per edge".to_owned(),
            RowKind::Any => "any number of rows".to_owned(),
            _ => Rows::Graphs.each(),
        };
        let width = self.width.filter(|_| self.role == Role::Values).map(|width| format!(", {width} wide"));
        let unusable = graph.why_unusable(&self.name).or_else(|| graph.why_unusable(&self.stored_name));
        let found = graph.rows_held_as(&self.name).map(|rows| format!("; the graph has it {rows}"));
        let found = unusable.filter(|_| self.role == Role::Values).map(|why| format!("; {why}")).or(found);
        format!("`{}` ({rows}{}{})", self.name, width.unwrap_or_default(), found.unwrap_or_default())
    }
}

#[derive(Debug, Default)]
pub struct Interface {
    inputs: Vec<TensorInfo>,
    outputs: Vec<TensorInfo>,
    node_types: Vec<NodeTypeInfo>,
    aliases: Aliases,
    /// Whether the host computes columns for it, and so whether it may have host steps.
    pub has_columns: bool,
}

/// Orders fields as PyG's layers take them: `x`, other values of the nodes, edges, their values, and the batch.
pub fn usual_place(stored: &str) -> usize {
    match (split_type(stored).0, owner_of(stored)) {
        ("x", _) => 0,
        ("batch", _) => 5,
        (_, Owner::Nodes(_)) => 1,
        (crate::graph::MAIN_EDGES, _) => 2,
        _ if is_edge_list(stored) => 4,
        (_, Owner::Edges(_)) => 3,
        (_, Owner::Graphs) => 6,
        (_, Owner::Itself) => 7,
    }
}

fn data_type(dtype: &str) -> DataType {
    match dtype {
        "bool" => DataType::Bool,
        _ if dtype.contains("int") => DataType::Int64,
        _ => DataType::Float32,
    }
}

/// What the layers wrote without a graph.
pub struct Draft<'a> {
    pub program: &'a Program,
    pub reads: &'a GraphReads,
    pub widths: FieldWidths,
    pub output_names: &'a [String],
    /// Every field that a layer names, whether or not an output depends on it.
    pub fields: BTreeSet<String>,
    /// The edge types that layers pass over if a graph lacks them.
    pub skippable: &'a BTreeSet<String>,
    pub has_columns: bool,
}

impl Interface {
    pub fn new(draft: Draft, signature: &Signature, expects: &Expects) -> Self {
        let Draft { program, reads, widths, output_names, fields, skippable, has_columns } = draft;
        let batches = reads.batches.iter().filter(|_| !expects.one_graph).map(|kind| with_type("batch", kind));
        let list_of = |field: &String| if let Owner::Edges(list) = owner_of(field) { Some(list) } else { None };
        let lists = BTreeSet::from_iter(fields.iter().filter_map(list_of).chain(reads.edge_lists.iter().cloned()));
        let mut unnamed = Vec::from_iter(fields.into_iter().chain(lists).chain(batches));
        unnamed.retain(|stored| signature.inputs.iter().all(|own| own.stored != *stored));
        unnamed.sort_by_key(|stored| usual_place(stored));
        let unnamed = Vec::from_iter(unnamed.into_iter().map(|name| Port { stored: name.clone(), name, dtype: None }));
        let ports = Vec::from_iter(signature.inputs.iter().chain(&unnamed));

        let edges = |list: &str| {
            let (source, target) = ends_of(list).unwrap_or_default();
            let name = ports.iter().find(|own| own.stored == list).map_or(list, |own| &own.name);
            RowKind::Edges { list: name.to_owned(), source_type: source.to_owned(), target_type: target.to_owned() }
        };
        let is_skippable = |list: &str| expects.optional_edges.contains(list) || skippable.contains(split_type(list).1);
        let input = |Port { name, stored, dtype }: &Port| {
            let limit = reads.limits.get(stored).copied();
            let width = widths.exact.get(stored).or(widths.least.get(stored)).copied();
            let (role, rows, is_optional) = match owner_of(stored) {
                _ if is_edge_list(stored) => (Role::Edges, edges(stored), is_skippable(stored)),
                Owner::Nodes(kind) => {
                    let role = if split_type(stored).0 == "batch" { Role::Batch } else { Role::Values };
                    (role, RowKind::Nodes { node_type: kind.to_owned() }, role == Role::Batch)
                }
                Owner::Edges(list) => (Role::Values, edges(&list), is_skippable(&list)),
                Owner::Graphs => (Role::Values, RowKind::Graphs, false),
                Owner::Itself => (Role::Values, RowKind::Any, false),
            };
            let is_whole = role != Role::Values || limit.is_some() || reads.numbered.contains_key(stored);
            TensorInfo {
                name: name.clone(),
                stored_name: stored.clone(),
                width: match role {
                    Role::Values => width.or(limit.map(|_| 1)),
                    Role::Edges => Some(2),
                    Role::Batch => Some(1),
                },
                data_type: dtype
                    .as_deref()
                    .map_or(if is_whole { DataType::Int64 } else { DataType::Float32 }, data_type),
                role,
                rows,
                limit,
                is_optional,
            }
        };
        let output = |(position, name): (usize, &String)| {
            let (node, port) =
                (&program[program.output(position)], signature.outputs.iter().find(|own| own.name == *name));
            TensorInfo {
                name: name.clone(),
                stored_name: port.map_or(name, |own| &own.stored).clone(),
                role: Role::Values,
                rows: match (&node.rows, node.rows.node_type()) {
                    (_, Some(kind)) => RowKind::Nodes { node_type: kind.to_owned() },
                    (Rows::Edges(Adjacency::Given(list)), _) => edges(list),
                    (Rows::Graphs, _) => RowKind::Graphs,
                    (Rows::Fixed(count), _) => RowKind::Fixed(*count),
                    _ => RowKind::Computed,
                },
                width: Some(node.width).filter(|&width| width != ANY_WIDTH),
                data_type: port.and_then(|own| own.dtype.as_deref()).map_or(DataType::Float32, data_type),
                limit: None,
                is_optional: false,
            }
        };
        let inputs = Vec::from_iter(ports.iter().copied().map(input));
        let mut node_types = reads.node_types.clone();
        for input in &inputs {
            let ends = match &input.rows {
                RowKind::Nodes { node_type } => vec![node_type],
                RowKind::Edges { source_type, target_type, .. } => vec![source_type, target_type],
                _ => Vec::new(),
            };
            ends.into_iter().for_each(|kind| _ = node_types.entry(kind.clone()).or_default());
        }
        // A name that is another input's stored name must go on meaning that one.
        let is_taken = |own: &TensorInfo| inputs.iter().any(|other| other.stored_name == own.name && other != own);
        let aliases = inputs.iter().map(|own| (if is_taken(own) { &own.stored_name } else { &own.name }, own));
        Self {
            aliases: BTreeMap::from_iter(aliases.map(|(name, own)| (name.clone(), own.stored_name.clone()))).into(),
            outputs: output_names.iter().enumerate().map(output).collect(),
            node_types: node_types.into_iter().map(|(name, count)| NodeTypeInfo { name, count }).collect(),
            inputs,
            has_columns,
        }
    }
}

impl Model {
    /// Returns what the model reads of a graph, in the order of `forward`.
    ///
    /// ```no_run
    /// let model = wgnn::Model::load("model.safetensors")?;
    /// for input in model.inputs() {
    ///     println!("{}: {:?} columns of {} for the {}", input.name, input.width, input.data_type, input.rows);
    /// }
    /// # Ok::<(), wgnn::Error>(())
    /// ```
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.interface.inputs
    }

    /// Returns what the model gives, in the order of `forward`'s result and of [`Session::run_all`](crate::Session::run_all).
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.interface.outputs
    }

    /// Returns the types of node that the model has. A model for graphs without types has one, with an empty name.
    pub fn node_types(&self) -> &[NodeTypeInfo] {
        &self.interface.node_types
    }

    /// Creates a graph for this model with `counts` nodes of each of its [types](Self::node_types), and no inputs yet.
    ///
    /// The graph takes the model's inputs under their [names](TensorInfo::name), and refuses any other field.
    ///
    /// ```no_run
    /// # let (model, x, w) = (wgnn::Model::load("m")?, wgnn::ndarray::Array2::zeros((3, 4)), wgnn::ndarray::Array2::zeros((2, 1)));
    /// let graph = model.new_graph([("", 3)])?.with_edges("edge_index", [(0, 1), (1, 2)])?;
    /// let graph = graph.with_field("x", &x)?.with_field("w", &w)?;
    /// # Ok::<(), wgnn::Error>(())
    /// ```
    pub fn new_graph<'a>(&self, counts: impl IntoIterator<Item = (&'a str, usize)>) -> Result<Graph> {
        let graph = match Vec::from_iter(counts)[..] {
            [("", nodes)] => Graph::from_edges(nodes, [])?.without_main_edges("none"),
            ref typed => Graph::from_node_types(typed.iter().copied())?,
        };
        Ok(graph.with_aliases(Some(self.aliases().clone())))
    }

    pub(crate) fn aliases(&self) -> &Aliases {
        &self.interface.aliases
    }

    /// The name under which a graph stores the input `name`. Any other name is returned as it is.
    pub(crate) fn field_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.aliases().get(name).map_or(name, String::as_str)
    }

    /// The name of the output that `name`, or the layer `name`, stands for.
    pub(crate) fn output_name<'a>(&'a self, name: &'a str) -> &'a str {
        let by = |key: fn(&TensorInfo) -> &str| self.outputs().iter().find(|own| key(own) == name);
        by(|own| &own.name).or_else(|| by(|own| &own.stored_name)).map_or(name, |own| &own.name)
    }

    /// Returns the one error that lists each input which `graph` lacks, if it lacks at least `least`.
    pub(crate) fn missing_inputs(&self, graph: &Graph, least: usize) -> Option<Error> {
        let is_typed = self.node_types().iter().any(|own| !own.name.is_empty());
        // Of a model that names no types, the fields may be typed and the edges may not.
        let is_comparable = |own: &&TensorInfo| is_typed || own.role != Role::Edges || graph.node_count("").is_ok();
        let required = self.inputs().iter().filter(|own| !own.is_optional).filter(is_comparable);
        let missing = Vec::from_iter(required.filter(|own| !own.is_in(graph)));
        if missing.len() < least.max(1) || is_typed && graph.node_count("").is_ok() {
            return None;
        }
        if let [only] = missing[..]
            && let Some(why) = graph.why_unusable(&only.stored_name).filter(|_| only.role == Role::Values)
        {
            return Some(why);
        }
        let (held, plural) = (graph.given_names(), if missing.len() == 1 { "" } else { "s" });
        let held = if held.is_empty() { "none".to_owned() } else { listed(&held) };
        let missing = Vec::from_iter(missing.iter().map(|own| own.as_missing_from(graph))).join(", ");
        Some(error!(Input, "the graph lacks the input{plural} {missing}; it has {held}"))
    }
}
