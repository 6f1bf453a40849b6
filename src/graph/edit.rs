//! Adding and removing edges. Node fields are shared with the earlier graph, and edge fields follow their edges.

use std::collections::{BTreeMap, HashSet};

use ndarray::{ArrayView2, aview_mut1};

use super::{EdgeList, Graph, Owner, apply, listed, owner_of};
use crate::error::{Place, Result, ensure, error};
use crate::matrix::Matrix;

impl Graph {
    /// Returns the graph with `edges` after those of the list `name`, such as `edge_index`.
    ///
    /// `fields` has the new edges' rows of each field of that list. All other values stay.
    ///
    /// ```
    /// use wgnn::{Graph, ndarray::array};
    ///
    /// let graph = Graph::from_edges(3, [(0, 1), (1, 2)])?.with_edge_weights(&[1.0, 2.0])?;
    /// let graph = graph.with_added_edges("edge_index", [(2, 0)], &[("edge_weight", array![[3.0]].view())])?;
    /// let graph = graph.without_edges("edge_index", [(0, 1)])?;
    /// assert_eq!(graph.edges(), [(1, 2), (2, 0)]);
    /// assert_eq!(graph.field("edge_weight"), Some(array![[2.0], [3.0]]));
    /// # Ok::<(), wgnn::Error>(())
    /// ```
    pub fn with_added_edges(
        self,
        name: &str,
        edges: impl IntoIterator<Item = (u32, u32)>,
        fields: &[(&str, ArrayView2<f32>)],
    ) -> Result<Self> {
        let (list, mut graph) = (self.list_name(name).into_owned(), std::borrow::Cow::Borrowed(&self));
        let (earlier, ambiguous) = (self.edge_count(&list)?, self.ambiguous_fields(&list));
        for (name, _) in fields.iter().filter(|(name, _)| ambiguous.iter().any(|own| own == name)) {
            apply(&mut graph, |graph| graph.with_edge_reading(name))?;
        }
        let added = Vec::from_iter(edges);
        let rows = graph.rows_for_new_edges(&list, added.len(), fields)?;
        graph.edited(&list, Vec::from_iter(0..earlier), &added, &rows)
    }

    /// Returns the graph without the edges of the list `name` that are among these `(source, target)` pairs, repeated
    /// ones included. The other edges keep their order and their values. A pair that is no edge is passed over.
    pub fn without_edges(self, name: &str, edges: impl IntoIterator<Item = (u32, u32)>) -> Result<Self> {
        let (removed, all) = (HashSet::<_>::from_iter(edges), self.edges_in(name)?);
        let kept = (0..all.len()).filter(|&edge| !removed.contains(&all[edge])).collect();
        self.edited(&self.list_name(name), kept, &[], &BTreeMap::new())
    }

    /// As [`Self::without_edges`], for the edges at these positions of the list.
    pub fn without_edges_at(self, name: &str, positions: impl IntoIterator<Item = usize>) -> Result<Self> {
        let mut is_kept = vec![true; self.edge_count(name)?];
        for position in positions {
            let count = is_kept.len();
            ensure!(position < count, "{name}: expected the position of one of {count} edges, found {position}");
            is_kept[position] = false;
        }
        let kept = (0..is_kept.len()).filter(|&edge| is_kept[edge]).collect();
        self.edited(&self.list_name(name), kept, &[], &BTreeMap::new())
    }

    fn fields_of_list(&self, list: &str) -> Vec<String> {
        let names = self.fields().map(|(name, _)| name.to_owned());
        names.filter(|name| matches!(owner_of(name), Owner::Edges(own) if own == list)).collect()
    }

    /// Returns `given` by stored name, once it is known to have `count` rows for each field of `list`.
    fn rows_for_new_edges<'a>(
        &self,
        list: &str,
        count: usize,
        given: &'a [(&str, ArrayView2<f32>)],
    ) -> Result<BTreeMap<String, ArrayView2<'a, f32>>> {
        let (held, mut rows) = (self.fields_of_list(list), BTreeMap::new());
        let names = |stored: Vec<&String>| listed(&Vec::from_iter(stored.iter().map(|own| self.given_name(own))));
        for (name, values) in given {
            let stored = self.held_name(name).filter(|stored| held.contains(stored)).ok_or_else(|| {
                let known = if held.is_empty() { "none".to_owned() } else { names(held.iter().collect()) };
                error!(Input, "the edges have no field `{name}` (their fields: {known})")
            })?;
            let ((found, columns), width) = (values.dim(), self.stored_field(&stored)?.values.width());
            ensure!(
                (found, columns) == (count, width),
                "{name}: expected {count} × {width} values, a row per new edge, found {found} × {columns}"
            );
            Matrix::from_view(values.view())?.check_finite().at(name)?;
            ensure!(rows.insert(stored, values.view()).is_none(), "`{name}` is given twice");
        }
        let missing = Vec::from_iter(held.iter().filter(|name| count > 0 && !rows.contains_key(*name)));
        ensure!(missing.is_empty(), "the new edges need their rows of {}", names(missing));
        Ok(rows)
    }

    /// The list keeps the edges at the positions `kept`, and then has `added`, whose values are in `rows`.
    fn edited(
        &self,
        list: &str,
        kept: Vec<usize>,
        added: &[(u32, u32)],
        rows: &BTreeMap<String, ArrayView2<f32>>,
    ) -> Result<Self> {
        let (earlier, [sources, targets]) = (self.edge_list(list)?, self.end_counts(list)?);
        if kept.len() == earlier.csr.edges() && added.is_empty() {
            return Ok(self.clone());
        }
        // The new edges are checked on their own, so that an error counts from the first of them.
        super::check_ends(sources, targets, added).at(self.given_name(list))?;
        let pairs = earlier.pairs();
        let pairs = Vec::from_iter(kept.iter().map(|&edge| pairs[edge]).chain(added.iter().copied()));
        let edges = EdgeList::new(sources, targets, &pairs)?;
        let mut stored_at = vec![0; earlier.csr.edges()];
        (0..stored_at.len()).for_each(|stored| stored_at[earlier.given(stored)] = stored as u32);

        let mut graph = self.clone().with_stored_edges(list, edges.clone());
        for name in self.fields_of_list(list) {
            let old = &self.stored_field(&name)?.values;
            let mut values = Matrix::zeros(pairs.len(), old.width())?;
            for stored in 0..pairs.len() {
                let (position, row) = (edges.given(stored), values.row_mut(stored));
                match kept.get(position) {
                    Some(&edge) => row.copy_from_slice(old.row(stored_at[edge] as usize)),
                    None => aview_mut1(row).assign(&rows[&name].row(position - kept.len())),
                }
            }
            graph.set_field(&name, values.into());
            graph.vocabulary.columns.extend(self.vocabulary.columns.get(&name).map(|own| (name, own.clone())));
        }
        Ok(graph)
    }

    /// Puts `edges` in the place of the list `name`, and drops the values that had a row for each of the earlier ones.
    pub(super) fn with_stored_edges(mut self, name: &str, edges: std::sync::Arc<EdgeList>) -> Self {
        let (fields, ambiguous) = (self.fields_of_list(name), self.ambiguous_fields(name));
        self.older_than_edges.extend(ambiguous);
        self.forget_labels_of_list(name);
        self.set_usable(name);
        match name {
            super::MAIN_EDGES => self.main_edges = edges,
            _ => drop(self.other_edges.insert(name.to_owned(), edges)),
        }
        self.without_fields(|own| fields.iter().any(|field| field == own))
    }
}
