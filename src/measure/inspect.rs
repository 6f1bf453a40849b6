//! What a graph holds, so that a user can see whether it was understood.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::allocation::zeroed;
use crate::error::Result;
use crate::graph::{Csr, Graph, MAIN_EDGES, ends_of, split_type};

#[derive(Serialize)]
pub struct Inspection {
    pub nodes: usize,
    pub edges: usize,
    pub graphs: usize,
    /// Those that no edge of `edge_index` touches.
    pub isolated_nodes: usize,
    pub first_ids: Vec<String>,
    pub node_types: BTreeMap<String, usize>,
    pub edge_lists: BTreeMap<String, EdgeFigures>,
    /// Rows and columns.
    pub fields: BTreeMap<String, (usize, usize)>,
    /// By field, where the file named them.
    pub column_names: BTreeMap<String, Vec<String>>,
    pub class_names: Vec<String>,
    pub relation_names: Vec<String>,
    /// Why no model can read them.
    pub unusable: BTreeMap<String, String>,
    pub labelled: usize,
    pub classes: usize,
}

#[derive(Serialize)]
pub struct EdgeFigures {
    pub edges: usize,
    /// Edges that have the ends of an earlier one.
    pub repeats: usize,
    pub self_loops: usize,
    /// Whether every edge has its reverse.
    pub symmetric: bool,
    pub in_degree: Degrees,
    pub out_degree: Degrees,
}

#[derive(Serialize)]
pub struct Degrees {
    pub min: u32,
    pub median: u32,
    pub mean: f64,
    pub max: u32,
}

impl Degrees {
    fn of(mut degrees: Vec<u32>) -> Self {
        degrees.sort_unstable();
        let at = |place: usize| degrees.get(place).copied().unwrap_or(0);
        let mean = degrees.iter().copied().map(f64::from).sum::<f64>() / degrees.len().max(1) as f64;
        Self { min: at(0), median: at(degrees.len() / 2), mean, max: at(degrees.len().saturating_sub(1)) }
    }
}

/// Of the sources, and of the targets.
fn degrees(csr: &Csr) -> Result<[Vec<u32>; 2]> {
    let mut outgoing = zeroed::<u32>(csr.columns())?;
    csr.indices().iter().for_each(|&source| outgoing[source as usize] += 1);
    Ok([outgoing, (0..csr.rows()).map(|row| csr.span(row).len() as u32).collect()])
}

pub fn inspect(graph: &Graph) -> Result<Inspection> {
    let types = graph.node_count("").map(|count| ("", count)).into_iter().chain(graph.node_types());
    let mut touched =
        types.map(|(name, count)| Ok((name, zeroed::<bool>(count)?))).collect::<Result<BTreeMap<_, _>>>()?;
    let mut edge_lists = BTreeMap::new();
    for (name, list) in graph.edge_lists() {
        let (ends, degrees) = (<[&str; 2]>::from(ends_of(name).unwrap_or_default()), degrees(&list.csr)?);
        for (end, degrees) in ends.iter().zip(&degrees).filter(|_| split_type(name).0 == MAIN_EDGES) {
            touched
                .get_mut(end)
                .into_iter()
                .flatten()
                .zip(degrees)
                .for_each(|(is_touched, &degree)| *is_touched |= degree > 0);
        }
        let (mut pairs, is_square, [outgoing, incoming]) = (list.pairs(), ends[0] == ends[1], degrees);
        let self_loops = pairs.iter().filter(|pair| is_square && pair.0 == pair.1).count();
        pairs.sort_unstable();
        pairs.dedup();
        let figures = EdgeFigures {
            edges: list.csr.edges(),
            repeats: list.csr.edges() - pairs.len(),
            self_loops,
            symmetric: is_square
                && pairs.iter().all(|&(source, target)| pairs.binary_search(&(target, source)).is_ok()),
            in_degree: Degrees::of(incoming),
            out_degree: Degrees::of(outgoing),
        };
        edge_lists.insert(name.to_owned(), figures);
    }
    let known = graph.labels().unwrap_or_default().iter().filter(|&&class| class >= 0);
    Ok(Inspection {
        nodes: graph.num_nodes(),
        edges: graph.num_edges(),
        graphs: graph.num_graphs(),
        isolated_nodes: touched.values().flatten().filter(|&&is_touched| !is_touched).count(),
        first_ids: (0..graph.num_nodes().min(5)).map(|node| graph.node_id(node)).collect(),
        node_types: graph.node_types().map(|(name, count)| (name.to_owned(), count)).collect(),
        edge_lists,
        fields: graph
            .fields()
            .map(|(name, field)| (name.to_owned(), (field.values.rows(), field.values.width())))
            .collect(),
        column_names: graph.vocabulary.columns.iter().map(|(field, names)| (field.clone(), names.to_vec())).collect(),
        class_names: graph.class_names().unwrap_or_default().to_vec(),
        relation_names: graph.relation_names().unwrap_or_default().to_vec(),
        unusable: graph.unusable_fields().map(|(name, why)| (name.to_owned(), why.to_string())).collect(),
        labelled: known.clone().count(),
        classes: BTreeSet::from_iter(known).len(),
    })
}
