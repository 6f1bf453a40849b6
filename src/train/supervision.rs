//! The pairs of nodes that link prediction learns from: those that the graph labels, or else its edges.

use std::collections::HashSet;

use super::masks::{Mask, Masks};
use super::targets::Labels;
use crate::error::{Result, ensure, error};
use crate::graph::split_names::{LinkContent, LinkName};
use crate::graph::{Graph, MAIN_EDGES, Split, ends_of, split_type, with_type};
use crate::matrix::Matrix;

pub type Pair = (u32, u32);

/// Pairs with their labels, and what the graph says of their split.
#[derive(Default)]
pub struct Supervision {
    pub pairs: Vec<Pair>,
    /// Row by row.
    labels: Vec<f32>,
    width: usize,
    /// Whether any label is the user's, and not just a 1 for an edge.
    pub has_own_labels: bool,
    /// None at all if the split is to be drawn.
    pub masks: Masks,
}

/// The list of edges that `asked` means. In a graph with node types, `edge_index` means the only edge type that has
/// labelled pairs, or else the only one that is not the reverse of another.
pub fn edges_to_learn(graph: &Graph, asked: &str) -> Result<String> {
    let asked = match split_type(asked) {
        ("edge_label_index", edge_type) => with_type(MAIN_EDGES, edge_type),
        _ if asked.matches('.').count() == 2 => with_type(MAIN_EDGES, asked),
        _ => asked.to_owned(),
    };
    if asked != MAIN_EDGES || graph.node_types().next().is_none() {
        return graph.edge_list(&asked).map(|_| asked);
    }
    let all = Vec::from_iter(graph.edge_lists().filter(|(name, _)| split_type(name).0 == MAIN_EDGES));
    let has_pairs = |edges: &str| {
        let is_own = |name: &str| split_type(name).1 == split_type(edges).1 && LinkName::parse(name).is_some();
        graph.edge_lists().any(|(name, list)| is_own(name) && list.csr.edges() > 0)
    };
    let mut candidates = Vec::from_iter(all.iter().filter(|(name, _)| has_pairs(name)));
    if candidates.is_empty() {
        candidates.extend(all.iter().filter(|(name, _)| !all.iter().any(|(other, _)| is_named_reverse(name, other))));
    }
    match candidates[..] {
        [(only, _)] => Ok((*only).to_owned()),
        // One relation under two names, such as `rates` and `rated_by`: either gives the same pairs.
        [(first, forward), (second, backward)]
            if ends_of(first) == ends_of(second).map(|(a, b)| (b, a)) && {
                let reversed = HashSet::<Pair>::from_iter(backward.pairs().into_iter().map(|(a, b)| (b, a)));
                reversed == HashSet::from_iter(forward.pairs())
            } =>
        {
            Ok((*first).to_owned())
        }
        _ => {
            let names = Vec::from_iter(candidates.iter().map(|(name, _)| *name)).join(", ");
            Err(error!(Input, "say which links to learn, since the graph has these edge types: {names}"))
        }
    }
}

/// Whether `name` is what PyG's `ToUndirected` calls the reverse of `edges`.
pub fn is_named_reverse(name: &str, edges: &str) -> bool {
    match Vec::from_iter(split_type(edges).1.split('.'))[..] {
        [source, relation, target] => name == format!("{MAIN_EDGES}.{target}.rev_{relation}.{source}"),
        _ => false,
    }
}

impl Supervision {
    /// `is_undirected` says that `edges` has every edge both ways round, which is then one example.
    pub fn of(graph: &Graph, edges: &str, is_undirected: bool, split_column: Option<usize>) -> Result<Self> {
        let (edge_type, mut own) = (split_type(edges).1, Self::default());
        if let Some((_, why)) =
            graph.unusable_fields().find(|(name, _)| split_type(name).1 == edge_type && LinkName::parse(name).is_some())
        {
            return Err(why.clone());
        }
        own.add_lists(graph, edge_type, None)?;
        own.add_lists(graph, edge_type, Some(Split::Train))?;
        let has_own_pairs = !own.pairs.is_empty();
        if !has_own_pairs {
            let labels =
                graph.link_values(&with_type("edge_label", edge_type))?.filter(|_| split_type(edges).0 == MAIN_EDGES);
            own.add(edges, graph.edge_list(edges)?.pairs(), labels.as_deref(), 1.0)?;
        }
        own.masks = masks_of(graph, edge_type, own.pairs.len(), split_column)?;
        let has_masks = own.masks.iter().any(Option::is_some);
        if !has_own_pairs && !own.has_own_labels && !has_masks {
            let (source, target) = ends_of(edges).unwrap_or_default();
            own.pairs.retain(|(a, b)| !(source == target && a == b || is_undirected && a > b));
            own.pairs.sort_unstable();
            own.pairs.dedup();
            own.labels.truncate(own.pairs.len());
        }
        // Pairs that the user chose are one part of the user's split, and are not split again.
        if has_own_pairs && !has_masks {
            own.masks[0] = Some(Mask { name: "edge_label".to_owned(), flags: vec![true; own.pairs.len()] });
        }
        for split in [Split::Validation, Split::Test] {
            let first = own.pairs.len();
            own.add_lists(graph, edge_type, Some(split))?;
            if own.pairs.len() > first {
                let absent = || Mask { name: format!("{}_edge_label_index", split.name()), flags: Vec::new() };
                let flags = &mut own.masks[split as usize].get_or_insert_with(absent).flags;
                flags.resize(first, false);
                flags.resize(own.pairs.len(), true);
            }
        }
        own.masks.iter_mut().flatten().for_each(|mask| mask.flags.resize(own.pairs.len(), false));
        Ok(own)
    }

    /// Adds the lists that name this part, or those that name none.
    fn add_lists(&mut self, graph: &Graph, edge_type: &str, split: Option<Split>) -> Result<()> {
        let first = self.pairs.len();
        let mut has_positives = false;
        for is_positive in [None, Some(true), Some(false)] {
            let pairs = LinkName { content: LinkContent::Pairs, split, is_positive };
            let name = pairs.stored(edge_type);
            let Ok(list) = graph.edge_list(&name) else { continue };
            let count = list.csr.edges();
            let of_these = |link: LinkName| graph.link_values(&link.stored(edge_type));
            let labels = of_these(LinkName { content: LinkContent::Labels, ..pairs })?;
            if split.is_none() && is_positive.is_none() {
                // Without labels or a mask of its own, `edge_label_index` is only the input of a model that scores it.
                let mut is_described = labels.as_ref().is_some_and(|labels| labels.rows() == count);
                for split in Split::ALL.map(Some) {
                    let mask = of_these(LinkName { content: LinkContent::Mask, split, is_positive })?;
                    is_described |= mask.is_some_and(|mask| mask.rows() == count);
                }
                if !is_described {
                    continue;
                }
            }
            self.add(&name, list.pairs(), labels.as_deref(), f32::from(is_positive != Some(false)))?;
            has_positives |= is_positive != Some(false);
        }
        let name = LinkName { content: LinkContent::Edges, split, is_positive: None }.stored(edge_type);
        let is_needed = !has_positives && split.is_some_and(|split| split != Split::Train || first == 0);
        match graph.edge_list(&name) {
            Ok(list) if is_needed => self.add(&name, list.pairs(), None, 1.0),
            _ => Ok(()),
        }
    }

    /// Adds pairs with their `labels`, or else each with the label `default`.
    fn add(&mut self, name: &str, pairs: Vec<Pair>, labels: Option<&Matrix>, default: f32) -> Result<()> {
        let (count, width) = (pairs.len(), labels.map_or(1, Matrix::width));
        let (rows, expected) =
            (labels.map_or(count, Matrix::rows), if self.pairs.is_empty() { width } else { self.width });
        ensure!(rows == count, "{name}: expected a label for each of its {count} pairs, found {rows}");
        ensure!(width == expected, "{name}: expected labels of {expected} columns, as for other pairs, found {width}");
        match labels {
            Some(labels) => self.labels.extend((0..rows).flat_map(|row| labels.row(row))),
            None => self.labels.resize(self.labels.len() + count, default),
        }
        self.pairs.extend(pairs);
        (self.width, self.has_own_labels) = (width, self.has_own_labels || labels.is_some() || default == 0.0);
        Ok(())
    }

    pub fn labels(&self) -> Result<Labels> {
        let width = self.width.max(1);
        let values = Matrix::from_fn(self.pairs.len(), width, |row, column| self.labels[row * width + column])?;
        Ok(Labels { name: "edge_label".to_owned(), values: values.into(), are_classes: false })
    }
}

/// The masks of `count` pairs or edges: `edge_train_mask` and the like, or a plain `train_mask` that is not the nodes'.
fn masks_of(graph: &Graph, edge_type: &str, count: usize, column: Option<usize>) -> Result<Masks> {
    let has_node_labels =
        graph.labels().is_some() || graph.targets().is_some() || graph.types_with("y").next().is_some();
    let mut masks = Masks::default();
    for split in Split::ALL {
        let name = LinkName { content: LinkContent::Mask, split: Some(split), is_positive: None }.stored(edge_type);
        let plain = graph.mask(split).filter(|flags| flags.len() != graph.num_nodes() || !has_node_labels);
        masks[split as usize] = match (graph.link_values(&name)?, plain) {
            (Some(values), _) => Some(Mask::of(&name, &values, column)?),
            (None, Some(flags)) if flags.len() == count || flags.len() != graph.num_nodes() && !has_node_labels => {
                Some(Mask { name: split.mask_name(), flags: flags.to_vec() })
            }
            _ => graph.why_unusable(&split.mask_name()).filter(|_| !has_node_labels).map_or(Ok(None), Err)?,
        };
    }
    for Mask { name, flags } in masks.iter().flatten() {
        ensure!(flags.len() == count, "{name}: expected an entry for each of {count} pairs, found {}", flags.len());
    }
    Ok(masks)
}
