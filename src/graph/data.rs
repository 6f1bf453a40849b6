//! The graph that users hand to a session.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ndarray::{Array2, ArrayView2, AsArray, Ix2};

use super::labels::{Labels, check_targets};
use super::partition::LocalPartition;
use super::sample::Origin;
use super::split_names::{holds_targets, is_read_by_training};
use super::{
    Aliases, Csr, EdgeList, Field, MAIN_EDGES, MAX_COLUMNS, MAX_NODES, NodeIds, Owner, Vocabulary, Words, owner_of,
    pairs_of,
};
use crate::error::{Place, Result, ensure, error};
use crate::matrix::{Matrix, Spares};

/// A directed graph with its features. Messages flow from source to target.
///
/// A graph never changes, and clones share their data.
///
/// ```
/// use wgnn::{Graph, ndarray::array};
///
/// let path = Graph::from_edges(3, [(0, 1), (1, 2)])?.with_features(&array![[1.0], [2.0], [3.0]])?;
/// assert_eq!((path.num_nodes(), path.num_edges()), (3, 2));
/// # Ok::<(), wgnn::Error>(())
/// ```
#[derive(Clone)]
pub struct Graph {
    /// The untyped edges. In a graph with node types, this list is empty and has no nodes.
    pub(super) main_edges: Arc<EdgeList>,
    pub(super) other_edges: BTreeMap<String, Arc<EdgeList>>,
    pub(super) node_types: BTreeMap<String, usize>,
    /// Each stored node's number in the user's graph, if they were renumbered.
    pub(super) node_order: Option<Words>,
    /// Where the nodes of each type came from, if this is a sample of the user's graph.
    pub(super) origins: BTreeMap<String, Origin>,
    /// The whole graph, if this is the sampled neighbourhood of some of its nodes.
    pub(super) sampled_from: Option<Arc<Graph>>,
    /// Node ids by node type. A type whose ids are its positions has no entry.
    pub(super) node_ids: BTreeMap<String, Arc<NodeIds>>,
    /// The node types to which a file gave ids that equal their positions.
    pub(super) ids_are_positions: BTreeSet<String>,
    /// By node type, each stored node's row in a model's per-node parameters, once it was matched to that model.
    pub(crate) parameter_rows: BTreeMap<String, Words>,
    pub(crate) vocabulary: Vocabulary,
    fields: BTreeMap<String, Arc<Field>>,
    /// Fields of a file that no model can use, and why. They matter only if a model asks for one.
    unusable: BTreeMap<String, crate::Error>,
    /// The widths of the fields that only a device holds. They are a program's arguments, in this order.
    lent: BTreeMap<String, usize>,
    /// For each type of node, the graph that each belongs to.
    batches: BTreeMap<String, Words>,
    /// Whether it was joined from several graphs, or taken from a batch, so that its nodes have new numbers.
    pub(super) is_regrouped: bool,
    /// A lower bound on the number of graphs in the batch, since the last graphs may have no nodes.
    pub(super) min_graphs: usize,
    /// The rows of an output, in the user's order, that a training step uses.
    pub(crate) chosen: Words,
    pub(super) labels: Labels,
    /// Set if this is one saved part of a graph whose other parts are on other ranks.
    pub(crate) saved_part: Option<Arc<LocalPartition>>,
    /// Set if a model made the graph, which then takes that model's inputs under their names, and no other fields.
    pub(crate) aliases: Option<Aliases>,
    /// The node fields that had as many rows as a list of edges which has since changed. They cannot be its fields.
    pub(super) older_than_edges: BTreeSet<String>,
    /// The memory of fields that were replaced, for those that replace the present ones.
    spares: Arc<Spares>,
}

impl Graph {
    /// Creates a graph from `(source, target)` pairs, in any order. Repeated edges are all kept.
    pub fn from_edges(num_nodes: usize, edges: impl IntoIterator<Item = (u32, u32)>) -> Result<Self> {
        Self::from_pairs(num_nodes, &edges.into_iter().collect::<Vec<_>>())
    }

    pub(crate) fn from_pairs(num_nodes: usize, edges: &[(u32, u32)]) -> Result<Self> {
        EdgeList::new(num_nodes, num_nodes, edges).map(Self::around)
    }

    /// Creates a graph from PyG's `edge_index`: 2 × E, sources above targets.
    pub fn from_edge_index<'a>(num_nodes: usize, edge_index: impl AsArray<'a, i64, Ix2>) -> Result<Self> {
        Self::from_pairs(num_nodes, &pairs_of(edge_index.into(), [num_nodes; 2]).at(MAIN_EDGES)?)
    }

    /// As [`Self::from_edge_index`]. If `earlier` has these very edges, they are shared and not sorted again.
    pub(crate) fn recognizing(nodes: usize, edge_index: ArrayView2<i64>, earlier: Option<&Self>) -> Result<Self> {
        match earlier.filter(|earlier| earlier.main_edges.is_listed_by(edge_index, [nodes; 2])) {
            Some(earlier) => Ok(Self::around(earlier.main_edges.clone())),
            None => Self::from_edge_index(nodes, edge_index),
        }
    }

    /// Lets its fields take the memory of those that `earlier` no longer needs.
    pub(crate) fn succeeding(self, earlier: &Self) -> Self {
        Self { spares: earlier.spares.clone(), ..self }
    }

    pub(crate) fn from_csr(csr: Arc<Csr>, order: Option<Vec<u32>>) -> Self {
        Self::around(EdgeList::stored(csr, order))
    }

    pub(super) fn around(main_edges: Arc<EdgeList>) -> Self {
        Self {
            main_edges,
            other_edges: BTreeMap::new(),
            node_types: BTreeMap::new(),
            node_order: None,
            origins: BTreeMap::new(),
            sampled_from: None,
            node_ids: BTreeMap::new(),
            ids_are_positions: BTreeSet::new(),
            parameter_rows: BTreeMap::new(),
            vocabulary: Vocabulary::default(),
            fields: BTreeMap::new(),
            unusable: BTreeMap::new(),
            lent: BTreeMap::new(),
            batches: BTreeMap::new(),
            is_regrouped: false,
            min_graphs: 0,
            chosen: Words::default(),
            labels: Labels::default(),
            saved_part: None,
            aliases: None,
            older_than_edges: BTreeSet::new(),
            spares: Arc::default(),
        }
    }

    /// Sets the node features, `x`: a row per node.
    ///
    /// On a clone of a graph that a session has run, this is the call for new features: the session keeps all that it
    /// derived from the edges. The values are copied once.
    pub fn with_features<'a>(self, x: impl AsArray<'a, f32, Ix2>) -> Result<Self> {
        self.with_field("x", x)
    }

    /// Sets `edge_weight`: a number per edge, in the order the edges were given.
    pub fn with_edge_weights(self, weights: &[f32]) -> Result<Self> {
        self.with_matrix("edge_weight", Matrix::column(weights)?)
    }

    /// Sets a field: one of a model's [inputs](crate::Model::inputs), or what a layer's `inputs` can name.
    ///
    /// `values` has a row per edge if `name` begins with `edge_`, a row per graph of the batch if `name` begins with
    /// `graph_`, and a row per node if it is `x` or `pos`. Under any other name it may have any of the three, so set the
    /// edges and the batch first. In a graph with types, the type follows a dot.
    pub fn with_field<'a>(self, name: &str, values: impl AsArray<'a, f32, Ix2>) -> Result<Self> {
        self.with_view(name, values.into())
    }

    /// It is not generic, so that it is compiled with this crate's optimisation and not with the caller's.
    fn with_view(self, name: &str, values: ArrayView2<f32>) -> Result<Self> {
        let stored = &*self.name_for(name, values.nrows())?;
        ensure!(!super::is_edge_list(stored), "`{name}` is a list of edges, and cannot be set as a field");
        let graph = self.with_stored_view(stored, values).map_err(|cause| cause.renamed(stored, name))?;
        Ok(graph.without_other_readings(name, stored))
    }

    pub(super) fn with_stored_view(mut self, name: &str, values: ArrayView2<f32>) -> Result<Self> {
        self.vocabulary.forget(name);
        match name {
            _ if super::split_type(name).0 == "batch" => self.with_batch_column(name, &Matrix::from_view(values)?),
            _ if is_read_by_training(name, true) => self.with_named_values(name, Matrix::from_view(values)?),
            _ => self.with_finite_values(name, values),
        }
    }

    /// Sets `batch`, or that of a node type, from a column of whole numbers.
    pub(super) fn with_batch_column(self, name: &str, values: &Matrix) -> Result<Self> {
        ensure!(values.width() == 1, "{name}: expected one column, found {}", values.width());
        let number = |node: usize| {
            let value = values.row(node)[0];
            let is_exact = value.fract() == 0.0 && (0.0..=MAX_COLUMNS as f32).contains(&value);
            ensure!(is_exact, "{name}: node {node}: expected a graph's number, found {value}");
            Ok(value as u32)
        };
        let numbers = (0..values.rows()).map(number).collect::<Result<Vec<_>>>()?;
        self.with_typed_batch(super::split_type(name).1, &numbers)
    }

    /// As [`Self::with_matrix`] in one pass over `values`, for a field that holds no targets.
    pub(crate) fn with_finite_values(mut self, name: &str, values: ArrayView2<f32>) -> Result<Self> {
        let order = self.order_of_field(name, values.dim())?;
        let values = Matrix::finite_copy(values, order, &self.spares).at(name)?;
        self.set_field(name, Arc::new(values));
        Ok(self)
    }

    pub(crate) fn with_matrix(mut self, name: &str, values: Matrix) -> Result<Self> {
        let order = self.order_of_field(name, (values.rows(), values.width()))?;
        if holds_targets(name) { check_targets(&values) } else { values.check_finite() }.at(name)?;
        let values = if let Some(order) = order { values.gather(order)? } else { values };
        self.set_field(name, Arc::new(values));
        Ok(self)
    }

    /// Checks a field's shape. Returns the given row for each stored one, unless they are the same.
    fn order_of_field(&self, name: &str, (found, width): (usize, usize)) -> Result<Option<&[u32]>> {
        let edges = self.edges_of(name).at(name)?;
        let (rows, unit) = match (owner_of(name), edges) {
            (_, Some(edges)) => (edges.csr.edges(), "edge"),
            (Owner::Nodes(node_type), _) => (self.node_count(node_type).at(name)?, "node"),
            // The batch may be set later, so binding checks these.
            _ => (found, "graph"),
        };
        ensure!(found == rows, "{name}: expected {rows} rows, one per {unit}, found {found}");
        ensure!(width > 0, "{name}: expected at least one column, found none");
        Ok(edges.and_then(|edges| edges.order.as_deref()))
    }

    /// Sets a field whose rows are already in stored order. Binding checks its shape.
    pub(crate) fn set_field(&mut self, name: &str, values: Arc<Matrix>) {
        self.unusable.remove(name);
        self.older_than_edges.remove(name);
        self.fields.insert(name.to_owned(), Arc::new(Field::new(values)));
    }

    pub(super) fn has_field(&self, name: &str) -> bool {
        self.fields.contains_key(name)
    }

    pub(super) fn without_fields(mut self, is_dropped: impl Fn(&str) -> bool) -> Self {
        self.fields.retain(|name, _| !is_dropped(name));
        self.vocabulary.columns.retain(|name, _| !is_dropped(name));
        self
    }

    /// Replaces a field by one with the same rows, sharing the data that `field` has cached.
    pub(super) fn share_field(&mut self, name: &str, field: Arc<Field>) {
        self.fields.insert(name.to_owned(), field);
    }

    /// Returns the graph with `fields`, which are names and widths, marked as held in device buffers. They replace any
    /// fields of the same names.
    pub(crate) fn lending<'a>(&self, fields: impl IntoIterator<Item = (&'a str, usize)>) -> Result<Self> {
        let mut graph = self.clone();
        for (name, width) in fields {
            ensure!((1..=MAX_COLUMNS).contains(&width), "{name}: expected from 1 to 2^24 columns, found {width}");
            ensure!(graph.lent.insert(name.to_owned(), width).is_none(), "the input `{name}` is given twice");
            graph.fields.remove(name);
            graph.unusable.remove(name);
        }
        Ok(graph)
    }

    pub(crate) fn lent_fields(&self) -> impl Iterator<Item = (&str, usize)> {
        self.lent.iter().map(|(name, &width)| (name.as_str(), width))
    }

    /// Returns the name and width of every field, whether the host or a device holds it.
    pub(crate) fn widths(&self) -> impl Iterator<Item = (&str, usize)> {
        self.fields().map(|(name, field)| (name, field.values.width())).chain(self.lent_fields())
    }

    pub(crate) fn set_unusable(&mut self, name: &str, why: crate::Error) {
        self.unusable.insert(name.to_owned(), why);
    }

    pub(super) fn set_usable(&mut self, name: &str) {
        self.unusable.remove(name);
    }

    pub(crate) fn unusable_fields(&self) -> impl Iterator<Item = (&str, &crate::Error)> {
        self.unusable.iter().map(|(name, why)| (name.as_str(), why))
    }

    /// Makes this a batch of graphs: `batch[i]` is the number of the graph that node `i` belongs to.
    pub fn with_batch(self, batch: &[u32]) -> Result<Self> {
        self.with_typed_batch("", batch)
    }

    /// Like [`Self::with_batch`], for the nodes of one type.
    pub fn with_typed_batch(mut self, node_type: &str, batch: &[u32]) -> Result<Self> {
        let nodes = self.node_count(node_type).at("batch")?;
        ensure!(batch.len() == nodes, "batch: expected {nodes} entries, one per node, found {}", batch.len());
        let last = batch.iter().copied().max().unwrap_or(0) as usize;
        ensure!(last < MAX_NODES, "batch: expected graph numbers below {MAX_NODES}, found {last}");
        self.batches.insert(node_type.to_owned(), Arc::new(batch.to_vec()));
        self.min_graphs = 0;
        Ok(self)
    }

    /// States that the batch has `count` graphs. It is needed only if the last ones have no nodes.
    pub fn with_num_graphs(mut self, count: usize) -> Result<Self> {
        self.min_graphs = 0;
        let reached = self.num_graphs();
        ensure!((reached..MAX_NODES).contains(&count), "num_graphs: expected {reached} or more, found {count}");
        Ok(Self { min_graphs: count, ..self })
    }

    /// Whether its nodes have other numbers than in the graph whose fields it has.
    pub(crate) fn is_renumbered(&self) -> bool {
        self.is_regrouped || !self.origins.is_empty()
    }

    /// Returns the number of nodes, of all types.
    pub fn num_nodes(&self) -> usize {
        self.csr().rows() + self.node_types.values().sum::<usize>()
    }

    /// Returns the number of directed edges in `edge_index`, of all types.
    pub fn num_edges(&self) -> usize {
        let typed = self.other_edges.iter().filter(|(name, _)| super::split_type(name).0 == MAIN_EDGES);
        self.csr().edges() + typed.map(|(_, edges)| edges.csr.edges()).sum::<usize>()
    }

    /// Returns the `(source, target)` pairs of the untyped edges, in the order they were given.
    pub fn edges(&self) -> Vec<(u32, u32)> {
        self.main_edges.pairs()
    }

    /// Returns a copy of the field `name`, such as `x`.
    pub fn field(&self, name: &str) -> Option<Array2<f32>> {
        let name = &self.held_name(name)?;
        let values = &self.fields.get(name)?.values;
        let mut array = values.to_array();
        if let Some(order) = self.edges_of(name).ok().flatten().and_then(|edges| edges.order.as_ref()) {
            for (stored, &given) in order.iter().enumerate() {
                array.row_mut(given as usize).assign(&ndarray::aview1(values.row(stored)));
            }
        }
        Some(array)
    }

    /// Returns the name and the width of each field. A per-edge `w` is listed as files hold it, as `edge_w_values`.
    pub fn field_widths(&self) -> impl Iterator<Item = (&str, usize)> {
        self.widths()
    }

    pub(crate) fn csr(&self) -> &Arc<Csr> {
        &self.main_edges.csr
    }

    pub(crate) fn node_order(&self) -> Option<&Words> {
        self.node_order.as_ref()
    }

    /// The number by which the user knows a stored node.
    pub(crate) fn given_node(&self, stored: usize) -> usize {
        self.node_order().map_or(stored, |order| order[stored] as usize)
    }

    /// Like [`Self::given_node`], but numbered in the whole graph if this graph is a part of it.
    pub(crate) fn whole_node(&self, node_type: &str, stored: usize) -> usize {
        self.origins.get(node_type).map_or_else(|| self.given_node(stored), |origin| origin.nodes[stored] as usize)
    }

    /// Marks the graph as one rank's part, whose nodes have `numbers` in the whole graph.
    pub(crate) fn into_saved_part(mut self, numbers: Vec<u32>, local: LocalPartition) -> Self {
        self.origins.insert(String::new(), Origin { nodes: Arc::new(numbers), count: local.whole.nodes });
        Self { saved_part: Some(Arc::new(local)), ..self }
    }

    /// Returns a copy without edges or fields, which keeps only what is needed to name and score an output.
    pub(crate) fn skeleton(&self) -> Result<Self> {
        let (node_ids, vocabulary, labels) = (self.node_ids.clone(), self.vocabulary.clone(), self.labels.clone());
        Ok(Self { node_ids, vocabulary, labels, ..Self::from_edges(self.num_nodes(), [])? })
    }

    pub(crate) fn batches(&self) -> &BTreeMap<String, Words> {
        &self.batches
    }

    /// Returns the number of graphs in the batch, which is 1 if the graph is no batch.
    pub fn num_graphs(&self) -> usize {
        let in_batch = |batch: &Words| batch.iter().max().map_or(0, |&last| last as usize + 1);
        self.batches.values().map(in_batch).max().unwrap_or(1).max(self.min_graphs)
    }

    /// The graph that each node of this type belongs to.
    pub(crate) fn batch(&self, node_type: &str) -> Result<Words> {
        let nodes = self.node_count(node_type)?;
        if let Some(batch) = self.batches.get(node_type) {
            return Ok(batch.clone());
        }
        ensure!(self.batches.is_empty(), "the graph has a `batch` for other node types, and none for `{node_type}`");
        crate::allocation::zeroed(nodes).map(Arc::new)
    }

    pub(crate) fn why_unusable(&self, name: &str) -> Option<crate::Error> {
        self.unusable.get(name).cloned()
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = (&str, &Field)> {
        self.fields.iter().map(|(name, field)| (name.as_str(), &**field))
    }

    /// Fails if a field lies in a mapped file that has changed, so that nothing computed from it can be trusted.
    pub(crate) fn check_files_unchanged(&self) -> Result<()> {
        self.fields().try_for_each(|(_, field)| field.values.check_file_unchanged())
    }

    pub(crate) fn stored_field(&self, name: &str) -> Result<&Field> {
        if let Some(why) = self.why_unusable(name) {
            return Err(why);
        }
        self.fields.get(name).map(|field| &**field).ok_or_else(|| {
            let names: Vec<_> = self.fields.keys().map(String::as_str).collect();
            let held = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            error!(Input, "the graph has no field `{name}` (its fields: {held})")
        })
    }

    /// Returns the field `name`. If it has a row for each graph, checks their number against the batch.
    pub(crate) fn field_of_checked_size(&self, name: &str) -> Result<&Field> {
        let field = self.stored_field(name)?;
        if owner_of(name) == Owner::Graphs {
            let (graphs, rows) = (self.num_graphs(), field.values.rows());
            ensure!(rows == graphs, "{name}: expected {graphs} rows, one per graph of the batch, found {rows}");
        }
        Ok(field)
    }

    /// A column of a field, in stored order, whose values must be whole numbers below `count`.
    pub(crate) fn numbers(&self, name: &str, column: usize, count: usize) -> Result<Vec<u32>> {
        let (values, edges) = (&self.field_of_checked_size(name)?.values, self.edges_of(name)?);
        let number = |row: usize| {
            let value = values.row(row)[column];
            ensure!(
                value.fract() == 0.0 && (0.0..count as f32).contains(&value),
                "{name}: row {}: expected a whole number from 0 to {}, found {value}",
                match (edges, owner_of(name)) {
                    (Some(edges), _) => edges.given(row),
                    (_, Owner::Graphs) => row,
                    _ => self.given_node(row),
                },
                count - 1
            );
            Ok(value as u32)
        };
        (0..values.rows()).map(number).collect()
    }

    /// Whether the graphs have the same types, lists of edges, and fields of the same widths.
    pub(crate) fn has_parts_of(&self, other: &Self) -> bool {
        self.widths().eq(other.widths())
            && self.lent == other.lent
            && self.node_types.keys().eq(other.node_types.keys())
            && self.other_edges.keys().eq(other.other_edges.keys())
            && self.unusable.keys().eq(other.unusable.keys())
    }

    /// Whether both graphs have the same nodes and edges, so that only their fields can differ.
    pub(crate) fn shares_structure_with(&self, other: &Self) -> bool {
        // Parts of a graph may have equal edges between different nodes.
        let are_whole = self.origins.is_empty() && other.origins.is_empty();
        (are_whole || Arc::ptr_eq(&self.main_edges, &other.main_edges))
            && (&self.node_types, self.min_graphs, &self.chosen) == (&other.node_types, other.min_graphs, &other.chosen)
            && self.main_edges.equals(&other.main_edges)
            && self.other_edges.keys().eq(other.other_edges.keys())
            && self.other_edges.values().zip(other.other_edges.values()).all(|(a, b)| a.equals(b))
            && (&self.batches, &self.node_order) == (&other.batches, &other.node_order)
            && self.parameter_rows == other.parameter_rows
    }

    /// Whether a model would read the very same memory from both graphs.
    pub(crate) fn shares_inputs_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.main_edges, &other.main_edges)
            && same(&self.other_edges, &other.other_edges)
            && same(&self.batches, &other.batches)
            && same(&self.fields, &other.fields)
            && self.lent == other.lent
    }
}

/// Whether both maps hold the very same allocations under the same names.
fn same<T>(a: &BTreeMap<String, Arc<T>>, b: &BTreeMap<String, Arc<T>>) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.0 == b.0 && Arc::ptr_eq(a.1, b.1))
}

impl std::fmt::Debug for Graph {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Graph")
            .field("nodes", &self.num_nodes())
            .field("edges", &self.num_edges())
            .field("fields", &self.fields.keys())
            .finish()
    }
}
