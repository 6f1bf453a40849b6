//! Batches: many graphs as one.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{Graph, MAIN_EDGES, NodeIds, Owner, Vocabulary, apply, check_size, ends_of, listed, owner_of};
use crate::error::{Place, Result, ensure, error};

impl Graph {
    /// Creates the disjoint union of `graphs`, as PyG's `Batch` does. They must have the same fields and types.
    ///
    /// A model then runs on all of them in one call. Its output has their nodes, edges or graphs in this order. Columns
    /// and relations that have names are matched by name.
    ///
    /// ```
    /// use wgnn::{Graph, ndarray::array};
    ///
    /// let pair = Graph::from_edges(2, [(0, 1)])?.with_features(&array![[1.0], [2.0]])?;
    /// assert_eq!(Graph::batch_of([&pair, &pair])?.edges(), [(0, 1), (2, 3)]);
    /// # Ok::<(), wgnn::Error>(())
    /// ```
    pub fn batch_of<'a>(graphs: impl IntoIterator<Item = &'a Self>) -> Result<Self> {
        let graphs: Vec<_> = graphs.into_iter().collect();
        // A field that fits both the nodes and the edges of one graph is whatever it is in the others.
        let model = graphs.iter().max_by_key(|graph| graph.fields().filter(|own| own.0.contains("_values")).count());
        let alike = graphs.iter().map(|graph| graph.with_readings_of(model.unwrap_or(graph)));
        let alike = alike.collect::<Result<Vec<_>>>()?;
        let (graphs, vocabulary) = with_common_names(&Vec::from_iter(alike.iter().map(|graph| &**graph)))?;
        let graphs = Vec::from_iter(graphs.iter().map(|graph| &**graph));
        let first = *graphs.first().ok_or_else(|| error!(Input, "expected at least one graph to batch, found none"))?;
        let mut batches: BTreeMap<&str, Vec<u32>> = first.node_sets().map(|(name, _)| (name, Vec::new())).collect();
        let (mut edges, mut earlier_graphs) = (BTreeMap::<&str, Vec<(u32, u32)>>::new(), 0);
        for (position, graph) in graphs.iter().enumerate() {
            ensure!(
                graph.has_parts_of(first),
                "graph {position}: expected the fields, widths and types of graph 0, found others"
            );
            for (name, list) in graph.edge_lists() {
                let (source, target) = ends_of(name).unwrap_or_default();
                let [source, target] = [source, target].map(|end| batches[end].len() as u32);
                edges.entry(name).or_default().extend(list.pairs().into_iter().map(|(a, b)| (source + a, target + b)));
            }
            for (name, batch) in &mut batches {
                batch.extend(graph.batch(name)?.iter().map(|own| earlier_graphs as u32 + own));
                check_size(batch.len().max(earlier_graphs + graph.num_graphs()), 0)?;
            }
            earlier_graphs += graph.num_graphs();
        }
        let mut joined = match batches.get("") {
            Some(batch) => Self::from_edges(batch.len(), edges.remove(MAIN_EDGES).unwrap_or_default())?,
            None => Self::from_node_types(batches.iter().map(|(&name, batch)| (name, batch.len())))?,
        };
        first.unusable_fields().for_each(|(name, why)| joined.set_unusable(name, why.clone()));
        joined = edges.into_iter().try_fold(joined, |joined, (name, pairs)| joined.with_edges(name, pairs))?;
        joined = batches.iter().try_fold(joined, |joined, (name, batch)| joined.with_typed_batch(name, batch))?;
        // A graph without nodes still has its row in a pooled output.
        (joined.min_graphs, joined.is_regrouped) = (earlier_graphs, graphs.len() > 1);
        for &node_type in batches.keys().filter(|kind| graphs.iter().all(|graph| graph.states_ids(kind))) {
            joined = with_distinct_ids(joined, &graphs, node_type)?;
        }
        joined = first.fields().try_fold(joined, |joined, (name, _)| {
            if owner_of(name) == Owner::Graphs {
                graphs.iter().try_for_each(|graph| graph.field_of_checked_size(name).map(drop))?;
            }
            let parts: Vec<_> = graphs.iter().filter_map(|graph| graph.field(name)).collect();
            let views: Vec<_> = parts.iter().map(|part| part.view()).collect();
            let values =
                ndarray::concatenate(ndarray::Axis(0), &views).map_err(|cause| error!(Internal, "{cause}")).at(name)?;
            joined.with_stored_view(name, values.view())
        })?;
        (joined.vocabulary, joined.aliases) = (vocabulary, first.aliases.clone());
        joined.older_than_edges = graphs.iter().flat_map(|graph| graph.older_than_edges.iter().cloned()).collect();
        joined.with_labels_of(&graphs)
    }
}

/// Returns the graphs with their columns in the first one's order and their relations numbered alike, and those names.
fn with_common_names<'a>(graphs: &[&'a Graph]) -> Result<(Vec<Cow<'a, Graph>>, Vocabulary)> {
    let mut common = Vocabulary::default();
    for graph in graphs.iter().rev() {
        common.columns.extend(graph.vocabulary.columns.clone());
    }
    let relations = Vec::from_iter(graphs.iter().filter_map(|graph| graph.vocabulary.relations.as_ref()));
    common.relations = match relations[..] {
        [] => None,
        [first, ..] if relations.iter().all(|own| *own == first) => Some(first.clone()),
        _ => Some(BTreeSet::from_iter(relations.iter().flat_map(|own| own.iter().cloned())).into_iter().collect()),
    };
    let renamed = |graph: &'a Graph| {
        let mut renamed = Cow::Borrowed(graph);
        for (field, names) in &common.columns {
            let own = graph.column_names(field).map(<[_]>::len);
            ensure!(
                own == Some(names.len()),
                "{field}: expected the columns {}, as in the other graphs",
                listed(&**names)
            );
            apply(&mut renamed, |graph| graph.with_columns_as(field, names))?;
        }
        if let Some(names) = &common.relations {
            let is_named = graph.relation_names().is_some() || graph.num_edges() == 0;
            ensure!(is_named, "its relations have no names, and those of other graphs have");
            apply(&mut renamed, |graph| graph.with_relations_as(names))?;
        }
        Ok(renamed)
    };
    let renamed =
        graphs.iter().enumerate().map(|(position, graph)| renamed(graph).at(format_args!("graph {position}")));
    Ok((renamed.collect::<Result<_>>()?, common))
}

/// Copies the graphs' ids for `node_type` to `batch`, unless two nodes have the same id.
fn with_distinct_ids(batch: Graph, graphs: &[&Graph], node_type: &str) -> Result<Graph> {
    let (mut ids, mut seen) = (Vec::new(), HashSet::new());
    for graph in graphs {
        for id in (0..graph.node_count(node_type)?).map(|node| graph.typed_node_id(node_type, node)) {
            if !seen.insert(id.clone()) {
                return Ok(batch);
            }
            ids.push(id);
        }
    }
    Ok(batch.with_typed_node_ids(node_type, NodeIds::Names(ids)))
}
