//! Fields under the names that a model's `forward` gave them, which need not say what their rows are.
//!
//! A graph stores each field under a name that does say so: a per-edge `w` is `edge_w_values`, as in `wgnn.export`. A
//! graph that a model made knows the stored name of each input. Any other graph goes by the number of rows, and keeps
//! an array that fits both its nodes and its edges as a node field, until a model reads it as something else.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::split_names::is_read_by_training;
use super::{Graph, MAIN_EDGES, Owner, Split, is_edge_list, listed, owner_of, split_type, with_type};
use crate::error::{Place, Result, ensure, error};
use crate::matrix::Matrix;

/// The stored name of each of a model's inputs.
pub type Aliases = Arc<BTreeMap<String, String>>;

/// The stored names that a field may have, if its own name leaves its rows open.
struct Readings {
    per_edge: String,
    per_graph: String,
}

fn as_identifier(root: &str) -> String {
    root.replace('[', "_").replace(']', "")
}

impl Readings {
    fn of(name: &str) -> Option<Self> {
        let (root, kind) = split_type(name);
        let is_open = matches!(owner_of(name), Owner::Nodes(_))
            && !["x", "pos", "batch"].contains(&root)
            && !is_read_by_training(name, true);
        is_open.then(|| Self {
            per_edge: with_type(&format!("edge_{}_values", as_identifier(root)), kind),
            per_graph: format!("graph_{}_values", as_identifier(root)),
        })
    }
}

/// The name that a field was given, if it is stored under one that [`Readings`] made.
fn given_name(stored: &str) -> Option<String> {
    let (root, kind) = split_type(stored);
    let inner = root.strip_prefix("edge_").or_else(|| root.strip_prefix("graph_"))?;
    inner.strip_suffix("_values").map(|root| with_type(root, kind))
}

/// Returns the name under which a model's input is stored. A stored name stands for itself.
pub fn stored_input<'a>(aliases: &'a Aliases, name: &'a str) -> Result<&'a str> {
    match aliases.get(name) {
        Some(stored) => Ok(stored),
        None if aliases.values().any(|stored| stored == name || split_type(stored).0 == name) => Ok(name),
        // A model that names no types takes those of its graph.
        None if aliases.contains_key(split_type(name).0) => Ok(name),
        None if ["num_nodes", "num_graphs", "batch", MAIN_EDGES].contains(&split_type(name).0) => Ok(name),
        None if is_read_by_training(name, true) => Ok(name),
        None => Err(error!(Input, "the model has no input `{name}`; its inputs are {}", listed(aliases.keys()))),
    }
}

impl Graph {
    pub(crate) fn with_aliases(mut self, aliases: Option<Aliases>) -> Self {
        self.aliases = aliases;
        self
    }

    fn alias(&self, name: &str) -> Option<&str> {
        self.aliases.as_ref()?.get(name).map(String::as_str)
    }

    /// The name under which the list of edges `name` is stored.
    pub(crate) fn list_name<'a>(&'a self, name: &'a str) -> Cow<'a, str> {
        match (self.alias(name).unwrap_or(name), split_type(name)) {
            (stored, _) if is_edge_list(stored) || self.aliases.is_some() => stored.into(),
            (_, (root, kind)) => with_type(&format!("edge_{}_index", as_identifier(root)), kind).into(),
        }
    }

    /// The name under which the graph holds the field `name`, if it holds it.
    pub(super) fn held_name(&self, name: &str) -> Option<String> {
        let readings = Readings::of(name).into_iter().flat_map(|own| [own.per_edge, own.per_graph]);
        let mut names = std::iter::once(self.alias(name).unwrap_or(name).to_owned()).chain(readings);
        names.find(|name| self.has_field(name))
    }

    /// The name under which an array of `rows` is to be stored as `name`.
    pub(crate) fn name_for<'a>(&self, name: &'a str, rows: usize) -> Result<Cow<'a, str>> {
        if let Some(aliases) = &self.aliases {
            return stored_input(aliases, name).map(|stored| stored.to_owned().into());
        }
        let Some(Readings { per_edge, per_graph }) = Readings::of(name) else { return Ok(name.into()) };
        let kind = split_type(name).1;
        let (nodes, edges) = (self.node_count(kind).ok(), self.edge_count(&with_type(MAIN_EDGES, kind)).ok());
        let suits = |stored: &str, count| count == Some(rows) && (nodes != Some(rows) || self.has_field(stored));
        if suits(&per_edge, edges) {
            return Ok(per_edge.into());
        }
        if suits(&per_graph, Some(self.num_graphs())) {
            return Ok(per_graph.into());
        }
        if let (Some(nodes), Some(edges), true) = (nodes, edges, nodes != Some(rows)) {
            let graphs = self.num_graphs();
            return Err(error!(
                Input,
                "{name}: expected {nodes} rows, one per node, or {edges} for the edges, or {graphs} for the graphs, \
                 found {rows}"
            ));
        }
        Ok(name.into())
    }

    /// Drops what `name` stood for before it was set as `stored`, so that no model reads the old values.
    pub(crate) fn without_other_readings(self, name: &str, stored: &str) -> Self {
        match Readings::of(name).filter(|_| self.aliases.is_none()) {
            Some(Readings { per_edge, per_graph }) => {
                self.without_fields(|own| own != stored && [name, &per_edge, &per_graph].contains(&own))
            }
            None => self,
        }
    }

    /// The node fields that may be meant for the edges of `list`, since they have as many rows.
    pub(super) fn ambiguous_fields(&self, list: &str) -> Vec<String> {
        let edges = self.edge_count(list).ok().filter(|_| self.aliases.is_none());
        let is_of_list = |own: Readings| owner_of(&own.per_edge) == Owner::Edges(list.to_owned());
        let fields = self.fields().filter(|(_, field)| Some(field.values.rows()) == edges);
        fields.map(|(name, _)| name.to_owned()).filter(|name| Readings::of(name).is_some_and(is_of_list)).collect()
    }

    /// Returns the graph with its node field `name` as a field of the edges.
    pub(super) fn with_edge_reading(&self, name: &str) -> Result<Cow<'_, Self>> {
        Readings::of(name).map_or(Ok(Cow::Borrowed(self)), |own| self.reading_as(name, &own.per_edge))
    }

    /// Returns the graph with every node field moved to the edges or graphs that `other` has it for.
    pub(super) fn with_readings_of(&self, other: &Self) -> Result<Cow<'_, Self>> {
        let mut graph = Cow::Borrowed(self);
        for (stored, given) in other.fields().filter_map(|(stored, _)| Some((stored, given_name(stored)?))) {
            super::apply(&mut graph, |graph| graph.reading_as(&given, stored))?;
        }
        Ok(graph)
    }

    /// Returns the graph with what it holds as `given` under the name `stored`, unless it has that already.
    pub(crate) fn reading_as(&self, given: &str, stored: &str) -> Result<Cow<'_, Self>> {
        if is_edge_list(stored) {
            return self.reading_list_as(given, stored);
        }
        let (root, kind) = split_type(stored);
        if self.widths().any(|(own, _)| own == stored) || root == "batch" && self.batches().contains_key(kind) {
            return Ok(Cow::Borrowed(self));
        }
        let Some(values) = self.values_given_as(given)? else { return Ok(Cow::Borrowed(self)) };
        let graph = self.clone().without_fields(|own| own == given);
        let rows = match owner_of(stored) {
            Owner::Nodes(_) if root == "batch" => return graph.with_batch_column(stored, &values).map(Cow::Owned),
            Owner::Nodes(kind) => self.node_count(kind).ok(),
            Owner::Edges(list) => self.edge_count(&list).ok().filter(|_| !self.older_than_edges.contains(given)),
            Owner::Graphs => Some(self.num_graphs()),
            Owner::Itself => Some(values.rows()),
        };
        if rows != Some(values.rows()) {
            return Ok(Cow::Borrowed(self));
        }
        let mut graph = graph.with_matrix(stored, values.rows_at(0..values.rows())?).at(given)?;
        graph.vocabulary.columns.extend(self.vocabulary.columns.get(given).map(|own| (stored.to_owned(), own.clone())));
        Ok(Cow::Owned(graph))
    }

    /// The values that were set as `name`, in the order that they were given.
    fn values_given_as(&self, name: &str) -> Result<Option<Arc<Matrix>>> {
        let mask = Split::ALL.into_iter().find(|split| split.mask_name() == name).and_then(|split| self.mask(split));
        match mask {
            Some(mask) => Ok(Some(Matrix::from_fn(mask.len(), 1, |row, _| mask[row].into())?.into())),
            None if name == "y" && !self.has_field(name) => self.label_values(),
            None if self.has_field(name) => self.link_values(name),
            None => Ok(None),
        }
    }

    fn reading_list_as(&self, given: &str, stored: &str) -> Result<Cow<'_, Self>> {
        let held = self.list_name(given);
        let Some(list) = self.other_edges.get(&*held).filter(|_| held != stored) else {
            return Ok(Cow::Borrowed(self));
        };
        ensure!(
            self.edge_count(stored).is_ok_and(|edges| edges == 0) || self.edge_list(stored).is_err(),
            "the graph has both `{given}` and `{stored}`, which are one input of the model"
        );
        let mut graph = self.clone();
        graph.other_edges.remove(&*held);
        Ok(Cow::Owned(graph.with_stored_edges(stored, list.clone())))
    }

    /// What the graph holds as `name`, if that has other rows than a model expects of it.
    pub(crate) fn rows_held_as(&self, name: &str) -> Option<&'static str> {
        Some(match owner_of(&self.held_name(name)?) {
            Owner::Nodes(_) if self.older_than_edges.contains(name) => "for the edges as they were; set it again",
            Owner::Nodes(_) => "with a row per node",
            Owner::Edges(_) => "with a row per edge",
            Owner::Graphs => "with a row per graph",
            Owner::Itself => "as a list",
        })
    }

    /// The graph's lists of edges and fields, under the names that they were given.
    pub(crate) fn given_names(&self) -> Vec<String> {
        let stored = self.widths().map(|(name, _)| name).chain(self.edge_lists().map(|(name, _)| name));
        stored.map(|stored| self.given_name(stored)).collect()
    }

    pub(super) fn given_name(&self, stored: &str) -> String {
        let alias = self.aliases.iter().flat_map(|own| own.iter()).find(|(_, own)| *own == stored);
        alias.map(|(name, _)| name.clone()).or_else(|| given_name(stored)).unwrap_or_else(|| stored.to_owned())
    }
}
