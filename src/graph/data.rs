//! The graph that users hand to a session.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use ndarray::{Array2, ArrayView2, AsArray, Ix2};

use super::{Csr, Field, MAX_NODES, check_size, is_edge_field};
use crate::error::{Place, Result, ensure, error};
use crate::matrix::Matrix;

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
    topology: Arc<Topology>,
    fields: BTreeMap<String, Arc<Field>>,
    /// Fields of a file that no model can use, and why. They matter only if a model asks for one.
    unusable: BTreeMap<String, crate::Error>,
    /// A row per graph of the batch, listing its nodes.
    batch: Option<Arc<Csr>>,
    labels: Option<Arc<Vec<i64>>>,
    masks: BTreeMap<Split, Arc<Vec<bool>>>,
}

struct Topology {
    csr: Arc<Csr>,
    /// Each stored edge's place in the user's list, unless they are the same.
    order: Option<Vec<u32>>,
    /// Each stored node's number in the user's graph, if they were renumbered.
    node_order: Option<Vec<u32>>,
    looped: OnceLock<Result<Arc<Csr>>>,
}

/// A part of the labelled rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Split {
    Train,
    Validation,
    Test,
}

impl Split {
    pub const ALL: [Self; 3] = [Self::Train, Self::Validation, Self::Test];

    /// PyG's name for the split's mask, less `_mask`.
    pub fn name(self) -> &'static str {
        ["train", "val", "test"][self as usize]
    }
}

impl Graph {
    /// A graph of `(source, target)` pairs, in any order. Repeated edges all count.
    pub fn from_edges(num_nodes: usize, edges: impl IntoIterator<Item = (u32, u32)>) -> Result<Self> {
        let edges: Vec<_> = edges.into_iter().collect();
        let (csr, order) = Csr::from_edges(num_nodes, num_nodes, &edges)?;
        Ok(Self::from_csr(Arc::new(csr), (!order.is_sorted()).then_some(order)))
    }

    /// A graph from PyG's `edge_index`: 2 × E, sources above targets.
    pub fn from_edge_index<'a>(num_nodes: usize, edge_index: impl AsArray<'a, i64, Ix2>) -> Result<Self> {
        let edge_index: ArrayView2<i64> = edge_index.into();
        let (rows, edges) = edge_index.dim();
        ensure!(rows == 2, "edge_index: expected the shape 2 × E, found {rows} × {edges}");
        check_size(num_nodes, edges)?;
        for ((side, edge), &node) in edge_index.indexed_iter() {
            ensure!(
                (0..num_nodes as i64).contains(&node),
                "edge_index: edge {edge}: {} node {node} is out of range for a graph of {num_nodes} nodes",
                ["source", "target"][side]
            );
        }
        let pairs = edge_index.columns().into_iter().map(|edge| (edge[0] as u32, edge[1] as u32));
        Self::from_edges(num_nodes, pairs)
    }

    pub(crate) fn from_csr(csr: Arc<Csr>, order: Option<Vec<u32>>) -> Self {
        Self::renumbered(csr, order, None)
    }

    pub(super) fn renumbered(csr: Arc<Csr>, order: Option<Vec<u32>>, node_order: Option<Vec<u32>>) -> Self {
        Self {
            topology: Arc::new(Topology { csr, order, node_order, looped: OnceLock::new() }),
            fields: BTreeMap::new(),
            unusable: BTreeMap::new(),
            batch: None,
            labels: None,
            masks: BTreeMap::new(),
        }
    }

    /// Sets the node features, `x`: a row per node.
    pub fn with_features<'a>(self, x: impl AsArray<'a, f32, Ix2>) -> Result<Self> {
        self.with_field("x", x)
    }

    /// Sets `edge_weight`: a number per edge, in the order the edges were given.
    pub fn with_edge_weights(self, weights: &[f32]) -> Result<Self> {
        self.with_matrix("edge_weight", Matrix::column(weights)?)
    }

    /// Sets a field that a layer's `inputs` can name.
    ///
    /// It has a row per edge if its name begins with `edge_`, and otherwise a row per node.
    pub fn with_field<'a>(self, name: &str, values: impl AsArray<'a, f32, Ix2>) -> Result<Self> {
        self.with_matrix(name, Matrix::from_view(values.into())?)
    }

    pub(crate) fn with_matrix(mut self, name: &str, values: Matrix) -> Result<Self> {
        let per_edge = is_edge_field(name);
        let (rows, unit) = if per_edge { (self.num_edges(), "edge") } else { (self.num_nodes(), "node") };
        ensure!(values.rows() == rows, "{name}: expected {rows} rows, one per {unit}, found {}", values.rows());
        ensure!(values.width() > 0, "{name}: expected at least one column, found none");
        values.check_finite().at(name)?;
        let values = match self.edge_order() {
            Some(order) if per_edge => values.gather(order)?,
            _ => values,
        };
        self.set_field(name, Arc::new(values));
        Ok(self)
    }

    /// Sets a field whose rows are already in stored order. Binding checks its shape.
    pub(crate) fn set_field(&mut self, name: &str, values: Arc<Matrix>) {
        self.unusable.remove(name);
        self.fields.insert(name.to_owned(), Arc::new(Field::new(values)));
    }

    pub(crate) fn set_unusable(&mut self, name: &str, why: crate::Error) {
        self.unusable.insert(name.to_owned(), why);
    }

    pub(crate) fn unusable_fields(&self) -> impl Iterator<Item = (&str, &crate::Error)> {
        self.unusable.iter().map(|(name, why)| (name.as_str(), why))
    }

    /// Makes this a batch of graphs: `batch[i]` numbers the graph that node `i` belongs to.
    pub fn with_batch(mut self, batch: &[u32]) -> Result<Self> {
        let nodes = self.num_nodes();
        ensure!(batch.len() == nodes, "batch: expected {nodes} entries, one per node, found {}", batch.len());
        let graphs = batch.iter().max().map_or(0, |&last| last as usize + 1);
        ensure!(graphs <= MAX_NODES, "batch: expected graph numbers below {MAX_NODES}, found {}", graphs - 1);
        let members: Vec<_> = (0..).zip(batch.iter().copied()).collect();
        self.batch = Some(Arc::new(Csr::from_edges(graphs, nodes, &members)?.0));
        Ok(self)
    }

    pub(crate) fn set_labels(&mut self, labels: Vec<i64>) {
        self.labels = Some(Arc::new(labels));
    }

    pub(crate) fn set_mask(&mut self, split: Split, mask: Vec<bool>) {
        self.masks.insert(split, Arc::new(mask));
    }

    /// The number of nodes.
    pub fn num_nodes(&self) -> usize {
        self.csr().rows()
    }

    /// The number of directed edges.
    pub fn num_edges(&self) -> usize {
        self.csr().edges()
    }

    /// The `(source, target)` pairs, in the order they were given.
    pub fn edges(&self) -> Vec<(u32, u32)> {
        let mut edges = vec![(0, 0); self.num_edges()];
        for row in 0..self.num_nodes() {
            for stored in self.csr().span(row) {
                let given = self.edge_order().map_or(stored, |order| order[stored] as usize);
                edges[given] = (self.csr().indices()[stored], row as u32);
            }
        }
        edges
    }

    /// A copy of the named field, such as `x`.
    pub fn field(&self, name: &str) -> Option<Array2<f32>> {
        let values = &self.fields.get(name)?.values;
        let mut array = values.to_array();
        if let Some(order) = self.edge_order().filter(|_| is_edge_field(name)) {
            for (stored, &given) in order.iter().enumerate() {
                array.row_mut(given as usize).assign(&ndarray::aview1(values.row(stored)));
            }
        }
        Some(array)
    }

    /// The class of each node, or of each graph in a batch. A negative class means unknown.
    pub fn labels(&self) -> Option<&[i64]> {
        self.labels.as_ref().map(|labels| labels.as_slice())
    }

    pub(crate) fn mask(&self, split: Split) -> Option<&[bool]> {
        self.masks.get(&split).map(|mask| mask.as_slice())
    }

    pub(crate) fn csr(&self) -> &Arc<Csr> {
        &self.topology.csr
    }

    pub(crate) fn edge_order(&self) -> Option<&[u32]> {
        self.topology.order.as_deref()
    }

    pub(crate) fn node_order(&self) -> Option<&[u32]> {
        self.topology.node_order.as_deref()
    }

    /// The number by which the user knows a stored node.
    pub(crate) fn given_node(&self, stored: usize) -> usize {
        self.node_order().map_or(stored, |order| order[stored] as usize)
    }

    pub(crate) fn looped(&self) -> Result<Arc<Csr>> {
        self.topology.looped.get_or_init(|| self.csr().with_one_loop_each().map(Arc::new)).clone()
    }

    pub(crate) fn batch(&self) -> Option<&Arc<Csr>> {
        self.batch.as_ref()
    }

    pub(crate) fn set_batch(&mut self, members: Csr) {
        self.batch = Some(Arc::new(members));
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = (&str, &Field)> {
        self.fields.iter().map(|(name, field)| (name.as_str(), &**field))
    }

    pub(crate) fn stored_field(&self, name: &str) -> Result<&Field> {
        if let Some(why) = self.unusable.get(name) {
            return Err(why.clone());
        }
        self.fields.get(name).map(|field| &**field).ok_or_else(|| {
            let names: Vec<_> = self.fields.keys().map(String::as_str).collect();
            let held = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            error!(Input, "the graph has no field `{name}` (its fields: {held})")
        })
    }

    /// Whether a model would read the very same memory from both graphs.
    pub(crate) fn shares_inputs_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.topology, &other.topology)
            && self.batch().map(Arc::as_ptr) == other.batch().map(Arc::as_ptr)
            && self.fields.len() == other.fields.len()
            && self.fields.iter().zip(&other.fields).all(|(a, b)| a.0 == b.0 && Arc::ptr_eq(a.1, b.1))
    }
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
