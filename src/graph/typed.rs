//! Node types, edge types, and further lists of edges.

use ndarray::ArrayView2;

use super::{EdgeList, Graph, MAIN_EDGES, Owner, check_size, ends_of, owner_of, pairs_of, split_type};
use crate::error::{Place, Result, ensure, error};
use crate::matrix::Matrix;

impl Graph {
    /// Creates a heterogeneous graph with the number of nodes of each type that `counts` lists, and no edges yet. Each
    /// type's nodes are numbered from 0.
    ///
    /// The graph's fields and edges are named as in PyG, with their type after a dot.
    ///
    /// ```
    /// use wgnn::{Graph, ndarray::array};
    ///
    /// let graph = Graph::from_node_types([("author", 1), ("paper", 2)])?
    ///     .with_edges("edge_index.author.writes.paper", [(0, 0), (0, 1)])?
    ///     .with_field("x.author", &array![[1.0, 2.0]])?
    ///     .with_field("x.paper", &array![[3.0], [4.0]])?;
    /// assert_eq!((graph.num_nodes(), graph.num_edges()), (3, 2));
    /// # Ok::<(), wgnn::Error>(())
    /// ```
    pub fn from_node_types<'a>(counts: impl IntoIterator<Item = (&'a str, usize)>) -> Result<Self> {
        let mut graph = Self::from_edges(0, [])?;
        for (name, count) in counts {
            ensure!(!name.is_empty() && !name.contains('.'), "expected a node type with no dot, found `{name}`");
            check_size(count, 0).at(name)?;
            ensure!(graph.node_types.insert(name.to_owned(), count).is_none(), "the node type `{name}` is given twice");
        }
        Ok(graph)
    }

    /// Sets the list of edges `name` to these `(source, target)` pairs.
    ///
    /// The name is `edge_index`, or `edge_index.SOURCE.RELATION.TARGET` for an edge type. Other lists, such as the pairs
    /// to score in link prediction, have names like `edge_label_index`, followed in the same way by their type if any.
    ///
    /// If the graph has that list, it is replaced, and the fields that had a row for each of its edges are dropped. All
    /// other fields stay.
    pub fn with_edges(self, name: &str, edges: impl IntoIterator<Item = (u32, u32)>) -> Result<Self> {
        self.with_pairs(name, &Vec::from_iter(edges))
    }

    fn with_pairs(self, name: &str, edges: &[(u32, u32)]) -> Result<Self> {
        let stored = self.list_name(name).into_owned();
        if let Some(aliases) = self.aliases.as_ref().filter(|_| !super::is_edge_list(&stored)) {
            super::stored_input(aliases, name)?;
        }
        let [sources, targets] = self.end_counts(&stored)?;
        Ok(self.with_stored_edges(&stored, EdgeList::new(sources, targets, edges).at(name)?))
    }

    /// As [`Self::with_edges`] for a file's list, which must not take the place of another.
    pub(crate) fn with_new_edges(self, name: &str, edges: impl IntoIterator<Item = (u32, u32)>) -> Result<Self> {
        ensure!(name != MAIN_EDGES && !self.other_edges.contains_key(name), "the graph already has `{name}`");
        self.replacing_edges(name, edges)
    }

    /// Returns the number of edges in the list `name`, such as `edge_index`.
    pub fn edge_count(&self, name: &str) -> Result<usize> {
        self.edge_list(&self.list_name(name)).map(|list| list.csr.edges())
    }

    /// Returns the `(source, target)` pairs of the list `name`, in the order they were given.
    pub fn edges_in(&self, name: &str) -> Result<Vec<(u32, u32)>> {
        self.edge_list(&self.list_name(name)).map(EdgeList::pairs)
    }

    /// Like [`Self::with_edges`] for a 2 × E array, in the manner of [`Self::recognizing`].
    pub(crate) fn with_edge_index(
        mut self,
        name: &str,
        edges: ArrayView2<i64>,
        earlier: Option<&Self>,
    ) -> Result<Self> {
        let (counts, known) = (self.end_counts(name)?, earlier.and_then(|earlier| earlier.other_edges.get(name)));
        let Some(known) = known.filter(|known| known.is_listed_by(edges, counts)) else {
            return self.with_new_edges(name, pairs_of(edges, counts).at(name)?);
        };
        self.other_edges.insert(name.to_owned(), known.clone());
        Ok(self)
    }

    /// Like [`Self::with_edges`], but leaves the fields and labels of the list to the caller.
    pub(crate) fn replacing_edges(&self, name: &str, edges: impl IntoIterator<Item = (u32, u32)>) -> Result<Self> {
        let ([sources, targets], mut graph) = (self.end_counts(name)?, self.clone());
        graph.other_edges.insert(name.to_owned(), EdgeList::new(sources, targets, &Vec::from_iter(edges)).at(name)?);
        Ok(graph)
    }

    /// Sets `edge_type`: each edge's relation, in the order the edges were given.
    pub fn with_edge_types(mut self, relations: &[u32]) -> Result<Self> {
        self.vocabulary.forget("edge_type");
        self.with_matrix("edge_type", Matrix::from_fn(relations.len(), 1, |edge, _| relations[edge] as f32)?)
    }

    /// Marks the graph as lacking `edge_index`. A point cloud needs no edges, but a model that reads them must not take
    /// their absence for an empty list.
    pub(crate) fn without_main_edges(mut self, found: &str) -> Self {
        self.set_unusable(MAIN_EDGES, error!(Input, "expected `edge_index`, found {found}"));
        self
    }

    /// Returns each node type with its number of nodes. There are none in a graph without types.
    pub fn node_types(&self) -> impl Iterator<Item = (&str, usize)> {
        self.node_types.iter().map(|(name, &count)| (name.as_str(), count))
    }

    /// Like [`Self::node_types`], with the empty type in a graph that has none.
    pub(crate) fn node_sets(&self) -> impl Iterator<Item = (&str, usize)> {
        self.node_types().chain(self.node_types.is_empty().then(|| ("", self.csr().rows())))
    }

    /// Returns the number of nodes of `node_type`. Untyped nodes have the empty type.
    pub fn node_count(&self, node_type: &str) -> Result<usize> {
        let types = || self.node_types.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        match (node_type, self.node_types.is_empty()) {
            ("", true) => Ok(self.csr().rows()),
            ("", false) => Err(error!(Input, "expected a graph without node types, found one with {}", types())),
            (_, true) => Err(error!(Input, "expected the node type `{node_type}`, found a graph without types")),
            (_, false) => (self.node_types.get(node_type).copied())
                .ok_or_else(|| error!(Input, "expected the node type `{node_type}`, found only {}", types())),
        }
    }

    /// How many sources and targets the named list of edges can reach.
    pub(crate) fn end_counts(&self, name: &str) -> Result<[usize; 2]> {
        let (source, target) = ends_of(name).ok_or_else(|| {
            error!(Input, "expected a name like edge_label_index or edge_index.SOURCE.RELATION.TARGET, found `{name}`")
        })?;
        Ok([self.node_count(source).at(name)?, self.node_count(target).at(name)?])
    }

    pub(crate) fn edge_list(&self, name: &str) -> Result<&EdgeList> {
        if name == MAIN_EDGES {
            self.node_count("")?;
            return self.why_unusable(name).map_or(Ok(&self.main_edges), Err);
        }
        self.other_edges.get(name).map(|edges| &**edges).ok_or_else(|| {
            self.why_unusable(name).unwrap_or_else(|| {
                let held: Vec<_> = self.edge_lists().map(|(name, _)| name).collect();
                error!(Input, "the graph has no `{name}` (its edges: {})", held.join(", "))
            })
        })
    }

    pub(crate) fn edge_lists(&self) -> impl Iterator<Item = (&str, &EdgeList)> {
        let main = self.edge_list(MAIN_EDGES).ok().map(|edges| (MAIN_EDGES, edges));
        main.into_iter().chain(self.other_edges.iter().map(|(name, edges)| (name.as_str(), &**edges)))
    }

    /// The list of edges that a field has a row for, if it is such a field.
    pub(super) fn edges_of(&self, field: &str) -> Result<Option<&EdgeList>> {
        match owner_of(field) {
            Owner::Edges(list) => self.edge_list(&list).map(Some),
            _ => Ok(None),
        }
    }

    /// The types for which the graph has this field.
    pub(crate) fn types_with<'a>(&'a self, field: &'a str) -> impl Iterator<Item = &'a str> {
        let names = self.widths().map(|(name, _)| name).chain(self.unusable_fields().map(|(name, _)| name));
        names.map(split_type).filter(move |&(own, kind)| own == field && !kind.is_empty()).map(|(_, kind)| kind)
    }
}
