//! Graphs.

use std::ffi::c_char;

use wgnn::Result;
use wgnn::ndarray::ArrayView2;

use crate::arguments::{array, bad_input, create_handle, free, non_null, optional_text, text};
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

/// Sets a field such as "x", "edge_attr", "edge_type" or "x.author". `values` has a row for each node; or for each edge
/// if `name` begins with "edge_"; or for each graph of the batch if `name` begins with "graph_".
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
    change(graph, |graph| {
        let too_many = || bad_input(format!("values: {rows} × {columns} elements are too many"));
        let values = unsafe { array(values, rows.checked_mul(columns).ok_or_else(too_many)?, "values") }?;
        let values = ArrayView2::from_shape((rows, columns), values).map_err(|_| too_many())?;
        graph.with_field(unsafe { text(name, "name") }?, values)
    })
}

/// Adds an edge list called `name`, such as "edge_index.author.writes.paper" or "edge_label_index".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_graph_add_edges(
    graph: Option<&mut Graph>,
    name: *const c_char,
    sources: *const u32,
    targets: *const u32,
    num_edges: usize,
) -> Status {
    change(graph, |graph| unsafe { graph.with_edges(text(name, "name")?, pairs(sources, targets, num_edges)?) })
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

#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_graph_free(graph: *mut Graph) {
    unsafe { free(graph) }
}
