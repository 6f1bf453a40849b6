//! Graphs.

use std::ffi::{c_char, c_void};

use wgnn::{PartitionOptions, Result};

use crate::arguments::{array, bad_input, create_handle, fill, free, give, non_null, optional_text, text};
use crate::arrays::{Input, inputs, matrix};
use crate::status::{Status, call};

/// A directed graph with its fields. Messages flow from source to target.
pub struct Graph(pub(crate) wgnn::Graph);

unsafe fn pairs(sources: *const u32, targets: *const u32, count: usize) -> Result<impl Iterator<Item = (u32, u32)>> {
    let (sources, targets) = unsafe { (array(sources, count, "sources")?, array(targets, count, "targets")?) };
    Ok(sources.iter().copied().zip(targets.iter().copied()))
}

/// Applies `work` to a cheap clone of `graph`, so that a failure leaves `graph` unchanged.
fn change(graph: Option<&mut Graph>, work: impl FnOnce(wgnn::Graph) -> Result<wgnn::Graph>) -> Status {
    call(|| {
        let graph = non_null(graph, "graph")?;
        work(graph.0.clone()).map(|changed| graph.0 = changed)
    })
}

/// Creates a graph whose edge `i` goes from `sources[i]` to `targets[i]`. Nodes are numbered from 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_graph_new(
    num_nodes: usize,
    sources: *const u32,
    targets: *const u32,
    num_edges: usize,
    out: *mut *mut Graph,
) -> Status {
    unsafe { create_handle(out, || wgnn::Graph::from_edges(num_nodes, pairs(sources, targets, num_edges)?).map(Graph)) }
}

/// Creates a heterogeneous graph with `counts[i]` nodes of the type `names[i]`, and no edges yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_graph_new_typed(
    names: *const *const c_char,
    counts: *const usize,
    num_types: usize,
    out: *mut *mut Graph,
) -> Status {
    unsafe {
        create_handle(out, || {
            let types = array(names, num_types, "names")?.iter().zip(array(counts, num_types, "counts")?);
            let types = types.map(|(&name, &count)| Ok((text(name, "names")?, count))).collect::<Result<Vec<_>>>()?;
            wgnn::Graph::from_node_types(types).map(Graph)
        })
    }
}

/// Loads a graph from a .npz with PyG's field names, an edge list, or any other format that the `wgnn` command reads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_graph_load(path: *const c_char, out: *mut *mut Graph) -> Status {
    unsafe { create_handle(out, || wgnn::Graph::load(text(path, "path")?).map(Graph)) }
}

/// Creates a batch that is the disjoint union of `graphs`, so that a model runs on all of them in one call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_graph_batch(graphs: *const *const Graph, count: usize, out: *mut *mut Graph) -> Status {
    unsafe {
        create_handle(out, || {
            let graphs = array(graphs, count, "graphs")?.iter().map(|graph| Ok(&non_null(graph.as_ref(), "graphs")?.0));
            wgnn::Graph::batch_of(graphs.collect::<Result<Vec<_>>>()?).map(Graph)
        })
    }
}

/// Sets a field: one of a model's inputs, such as "x", "edge_attr" or "x.author". `values` has a row for each node, each
/// edge or each graph of the batch, so set the edges and the batch first.
///
/// Setting a field again is the call for new features: the next run keeps all that it derived from the edges.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_graph_set_field(
    graph: Option<&mut Graph>,
    name: *const c_char,
    values: *const f32,
    rows: usize,
    columns: usize,
) -> Status {
    change(graph, |graph| unsafe {
        graph.with_field(text(name, "name")?, matrix(values, (rows, columns), 0, "values")?)
    })
}

/// Sets several fields, whose rows may have a stride.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_graph_set_fields(
    graph: Option<&mut Graph>,
    fields: *const Input,
    count: usize,
) -> Status {
    change(graph, |graph| unsafe { with_inputs(graph, fields, count) })
}

pub unsafe fn with_inputs(graph: wgnn::Graph, fields: *const Input, count: usize) -> Result<wgnn::Graph> {
    unsafe { inputs(fields, count) }?
        .into_iter()
        .try_fold(graph, |graph, (name, values)| graph.with_field(name, values))
}

/// Adds a list of edges that the graph does not have yet, such as "edge_index.author.writes.paper" or
/// "edge_label_index".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_graph_add_edges(
    graph: Option<&mut Graph>,
    name: *const c_char,
    sources: *const u32,
    targets: *const u32,
    num_edges: usize,
) -> Status {
    change(graph, |graph| match unsafe { text(name, "name") }? {
        name if graph.edge_count(name).is_ok() => {
            Err(bad_input(format!("the graph already has `{name}`; use wgnn_graph_append_edges, or _set_edges")))
        }
        name => graph.with_edges(name, unsafe { pairs(sources, targets, num_edges) }?),
    })
}

/// Sets the list of edges `name`, such as "edge_index". If the graph has that list, it is replaced, and the fields that
/// had a row for each of its edges are dropped. All other fields stay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_graph_set_edges(
    graph: Option<&mut Graph>,
    name: *const c_char,
    sources: *const u32,
    targets: *const u32,
    num_edges: usize,
) -> Status {
    change(graph, |graph| unsafe { graph.with_edges(text(name, "name")?, pairs(sources, targets, num_edges)?) })
}

/// Puts edges after those of the list `name`. `fields` has their rows of each field of that list. All other values stay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_graph_append_edges(
    graph: Option<&mut Graph>,
    name: *const c_char,
    sources: *const u32,
    targets: *const u32,
    num_edges: usize,
    fields: *const Input,
    num_fields: usize,
) -> Status {
    change(graph, |graph| unsafe {
        graph.with_added_edges(text(name, "name")?, pairs(sources, targets, num_edges)?, &inputs(fields, num_fields)?)
    })
}

/// Removes each edge of the list `name` that goes from some `sources[i]` to `targets[i]`, repeated ones included. The
/// other edges keep their order and their values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_graph_remove_edges(
    graph: Option<&mut Graph>,
    name: *const c_char,
    sources: *const u32,
    targets: *const u32,
    count: usize,
) -> Status {
    change(graph, |graph| unsafe { graph.without_edges(text(name, "name")?, pairs(sources, targets, count)?) })
}

/// As `wgnn_graph_remove_edges`, for the edges at these positions of the list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_graph_remove_edges_at(
    graph: Option<&mut Graph>,
    name: *const c_char,
    positions: *const usize,
    count: usize,
) -> Status {
    change(graph, |graph| unsafe {
        graph.without_edges_at(text(name, "name")?, array(positions, count, "positions")?.iter().copied())
    })
}

/// Marks `graph` as a batch, in which node `i` belongs to graph `batch[i]`. Pass NULL for `node_type` if the graph has
/// no node types.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_graph_set_batch(
    graph: Option<&mut Graph>,
    node_type: *const c_char,
    batch: *const u32,
    num_nodes: usize,
) -> Status {
    change(graph, |graph| unsafe {
        graph.with_typed_batch(optional_text(node_type, "node_type")?.unwrap_or(""), array(batch, num_nodes, "batch")?)
    })
}

/// Sets `*count` to the number of nodes of `node_type`, or of all types if that is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_graph_node_count(
    graph: Option<&Graph>,
    node_type: *const c_char,
    count: *mut usize,
) -> Status {
    unsafe {
        give(count, "count", || {
            let graph = &non_null(graph, "graph")?.0;
            optional_text(node_type, "node_type")?.map_or(Ok(graph.num_nodes()), |own| graph.node_count(own))
        })
    }
}

/// Sets `*count` to the number of edges in the list `name`, or in "edge_index" of all types if that is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_graph_edge_count(
    graph: Option<&Graph>,
    name: *const c_char,
    count: *mut usize,
) -> Status {
    unsafe {
        give(count, "count", || {
            let graph = &non_null(graph, "graph")?.0;
            optional_text(name, "name")?.map_or(Ok(graph.num_edges()), |own| graph.edge_count(own))
        })
    }
}

/// Sets `*count` to the number of graphs in the batch, which is 1 if the graph is no batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_graph_graph_count(graph: Option<&Graph>, count: *mut usize) -> Status {
    unsafe { give(count, "count", || Ok(non_null(graph, "graph")?.0.num_graphs())) }
}

/// Copies the ends of the list `name`, which must have `count` edges, in their order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_graph_read_edges(
    graph: Option<&Graph>,
    name: *const c_char,
    sources: *mut u32,
    targets: *mut u32,
    count: usize,
) -> Status {
    call(|| unsafe {
        let ends: (Vec<_>, Vec<_>) = non_null(graph, "graph")?.0.edges_in(text(name, "name")?)?.into_iter().unzip();
        if ends.0.len() != count {
            return Err(bad_input(format!("count: expected {}, the edges of the list, found {count}", ends.0.len())));
        }
        fill(sources, &ends.0, "sources").and_then(|()| fill(targets, &ends.1, "targets"))
    })
}

/// Creates a graph that shares the data of `graph`. A change to either leaves the other as it is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_graph_clone(graph: Option<&Graph>, out: *mut *mut Graph) -> Status {
    unsafe { create_handle(out, || Ok(Graph(non_null(graph, "graph")?.0.clone()))) }
}

/// As `wgnn_graph_load`, from the `size` bytes at `bytes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_graph_from_memory(bytes: *const c_void, size: usize, out: *mut *mut Graph) -> Status {
    unsafe { create_handle(out, || wgnn::Graph::from_bytes(array(bytes.cast(), size, "bytes")?).map(Graph)) }
}

/// Writes the graph as a .npz with PyG's field names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_graph_save(graph: Option<&Graph>, path: *const c_char) -> Status {
    call(|| non_null(graph, "graph")?.0.save(unsafe { text(path, "path") }?))
}

/// Splits the nodes into `parts` with few edges between them, and sets `owners[i]` to the part of node `i`. `count` is
/// the number of nodes. Those of several types follow each other in the order of the types' names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_graph_partition(
    graph: Option<&Graph>,
    parts: usize,
    owners: *mut u32,
    count: usize,
) -> Status {
    call(|| match &non_null(graph, "graph")?.0 {
        graph if graph.num_nodes() != count => {
            Err(bad_input(format!("count: expected {}, the graph's nodes, found {count}", graph.num_nodes())))
        }
        graph => unsafe { fill(owners, graph.partition(&PartitionOptions::new(parts))?.owners(), "owners") },
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_graph_free(graph: *mut Graph) {
    unsafe { free(graph) }
}
