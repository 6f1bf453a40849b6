//! What a graph's files do not say for themselves.

use std::path::PathBuf;

use crate::nn::Model;

/// What the nodes of an edge list are called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ids {
    /// Their positions, counted from 0. Those that no edge names are isolated.
    FromZero,
    /// Their positions, counted from 1.
    FromOne,
    /// Names, which may be numbers.
    Names,
}

/// What a column of an edge list holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Column {
    /// The node that the edge leaves.
    Source,
    /// The node that it enters.
    Target,
    /// `edge_weight`.
    Weight,
    /// `edge_type`, as a number or a name.
    Relation,
    /// A column of `edge_attr`.
    Feature,
    /// Nothing that is wanted.
    Skip,
}

/// How [`Graph::load_with`](crate::Graph::load_with) reads. An error about an ambiguous file names the method here
/// that settles it: `header=true` stands for `.header(true)`, and `ids="from_1"` for `.ids(Ids::FromOne)`.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    pub(crate) features: Option<PathBuf>,
    pub(crate) labels: Option<PathBuf>,
    pub(crate) feature_columns: Vec<String>,
    pub(crate) label_column: Option<String>,
    pub(crate) node_types: Vec<String>,
    pub(crate) adjacency_list: bool,
    pub(crate) undirected: bool,
    pub(crate) transpose: bool,
    pub(crate) ids: Option<Ids>,
    pub(crate) columns: Vec<Column>,
    pub(crate) relations: Vec<String>,
    pub(crate) header: Option<bool>,
    pub(crate) features_header: Option<bool>,
    pub(crate) id_column: Option<bool>,
    pub(crate) empty: Option<f32>,
    pub(crate) decimal_comma: bool,
    pub(crate) attributes: bool,
    pub(crate) maps_features: bool,
    /// Whether a matrix that is not square has a node type for its rows and another for its columns.
    pub(crate) keeps_shape: bool,
    pub(crate) takes_recipes: bool,
    pub(crate) aliases: Option<crate::graph::Aliases>,
}

impl ReadOptions {
    /// Nothing is assumed.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads the arrays of a `.npz` or safetensors file under the names of this model's [inputs](Model::inputs).
    ///
    /// Without it, the lists of edges and the batch must have PyG's names.
    pub fn for_model(self, model: &Model) -> Self {
        Self { aliases: Some(model.aliases().clone()), ..self }
    }

    /// Whether a path that names no file may be a recipe for [`Graph::generate`](crate::Graph::generate).
    pub fn recipes(self, takes_recipes: bool) -> Self {
        Self { takes_recipes, ..self }
    }

    /// Whether it asks for nothing that needs a reader for text.
    pub(super) fn is_for_arrays(&self) -> bool {
        let Self { features, labels, feature_columns, label_column, node_types, columns, relations, .. } = self;
        [features, labels].iter().all(|path| path.is_none())
            && [feature_columns, node_types, relations].iter().all(|names| names.is_empty())
            && (label_column.is_none() && columns.is_empty())
    }

    /// Takes `x` from a `.npy`, a table, a Matrix Market file or SciPy's `.npz`. Rows that have ids are joined by them.
    pub fn features(self, path: impl Into<PathBuf>) -> Self {
        Self { features: Some(path.into()), ..self }
    }

    /// Maps the file of [`Self::features`] and reads rows from it as they are needed, if it is a `.npy` of `f32` in
    /// C order. Any other is read whole.
    ///
    /// # Safety
    ///
    /// Nothing may write to the file or shorten it while the graph, or a session that has run it, lives.
    pub unsafe fn map_features(self, maps_features: bool) -> Self {
        Self { maps_features, ..self }
    }

    /// Takes each node's class from such a file.
    pub fn labels(self, path: impl Into<PathBuf>) -> Self {
        Self { labels: Some(path.into()), ..self }
    }

    /// Takes only these columns as features, in this order. Each is a name, a number from 1, or a range such as `5-9`.
    ///
    /// They are columns of the file of [`Self::features`], or without one, the attributes in a GraphML or GEXF file.
    pub fn feature_columns(self, columns: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { feature_columns: columns.into_iter().map(|column| column.to_string()).collect(), ..self }
    }

    /// Takes the labels from this column, by name or by number from 1.
    ///
    /// It is a column of the file of [`Self::labels`], or else of the features, which then leave it out.
    pub fn label_column(self, column: impl ToString) -> Self {
        Self { label_column: Some(column.to_string()), ..self }
    }

    /// Reads the sources and targets of an edge list or a matrix as two types of node, each with its own ids. The edges are
    /// `edge_index.SOURCES.to.TARGETS`. One name given twice says that they are the same nodes, which have no type.
    pub fn node_types(self, sources: &str, targets: &str) -> Self {
        Self { node_types: vec![sources.to_owned(), targets.to_owned()], ..self }
    }

    /// Reads each line as a node followed by its neighbours. A file whose name ends in `.adjlist` is always read so.
    pub fn adjacency_list(self, adjacency_list: bool) -> Self {
        Self { adjacency_list, ..self }
    }

    /// Adds the reverse of each edge that lacks one. Between two types of node, that is the relation `rev_NAME`.
    pub fn undirected(self, undirected: bool) -> Self {
        Self { undirected, ..self }
    }

    /// Reverses every edge.
    pub fn transpose(self, transpose: bool) -> Self {
        Self { transpose, ..self }
    }

    /// What an edge list's ids are.
    pub fn ids(self, ids: Ids) -> Self {
        Self { ids: Some(ids), ..self }
    }

    /// What each column of an edge list holds.
    pub fn columns(self, columns: impl IntoIterator<Item = Column>) -> Self {
        Self { columns: columns.into_iter().collect(), ..self }
    }

    /// The names of the relations, in the order that the model numbers them.
    pub fn relations(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { relations: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Whether an edge list's first row is a header.
    pub fn header(self, has_one: bool) -> Self {
        Self { header: Some(has_one), ..self }
    }

    /// Whether the first row of the features, and of the labels, is a header.
    pub fn features_header(self, has_one: bool) -> Self {
        Self { features_header: Some(has_one), ..self }
    }

    /// Whether the first column of the features holds ids.
    pub fn id_column(self, has_one: bool) -> Self {
        Self { id_column: Some(has_one), ..self }
    }

    /// What an empty cell of weights or features stands for.
    pub fn empty(self, value: f32) -> Self {
        Self { empty: Some(value), ..self }
    }

    /// Reads `1,234` as a little over 1.
    pub fn decimal_comma(self, decimal_comma: bool) -> Self {
        Self { decimal_comma, ..self }
    }

    /// Puts a TU dataset's attributes before its one-hot labels, as PyG's `use_node_attr` and `use_edge_attr` do.
    pub fn attributes(self, attributes: bool) -> Self {
        Self { attributes, ..self }
    }
}
