//! Models, and what they say of their inputs and outputs.

use std::ffi::{c_char, c_void};
use std::ptr::{from_ref, null};

use wgnn::RowKind;

use crate::arguments::{Strings, array, bad_input, create_handle, entry, free, give, non_null, optional_text, text};
use crate::graph::Graph;
use crate::status::Status;

/// Which call sets an input. Every output is `WGNN_ROLE_VALUES`.
#[repr(C)]
#[allow(clippy::enum_variant_names, reason = "C has one namespace")]
pub enum Role {
    /// A matrix, for `wgnn_graph_set_field`.
    WgnnRoleValues = 0,
    /// A list of edges, for `wgnn_graph_set_edges`.
    WgnnRoleEdges = 1,
    /// The number of each node's graph, for `wgnn_graph_set_batch`. Without it, the nodes are one graph.
    WgnnRoleBatch = 2,
}

/// What a tensor has a row for.
#[repr(C)]
#[allow(clippy::enum_variant_names, reason = "C has one namespace")]
pub enum Rows {
    WgnnRowsNodes = 0,
    WgnnRowsEdges = 1,
    WgnnRowsGraphs = 2,
    /// It has `row_count` rows on any graph.
    WgnnRowsFixed = 3,
    /// Rows that the model derives. `wgnn_session_shape_on` counts them.
    WgnnRowsComputed = 4,
    /// As many as the caller likes, as a list of node numbers has.
    WgnnRowsAny = 5,
}

/// PyTorch's type for a tensor's values. Fields and outputs are passed as floats, whichever it is.
#[repr(C)]
#[allow(clippy::enum_variant_names, reason = "C has one namespace")]
pub enum DataType {
    WgnnTypeFloat32 = 0,
    WgnnTypeInt64 = 1,
    WgnnTypeBool = 2,
}

/// One of a model's inputs or outputs. A string that does not apply to it is empty, as is the type of node in a graph
/// without types. Later releases may add members at the end.
#[repr(C)]
pub struct TensorInfo {
    /// PyTorch's name: an argument of `forward`, or a key of its result.
    pub name: *const c_char,
    pub role: Role,
    pub rows: Rows,
    /// The number of values in a row, or 0 if no weight of a hand-written model fixes it. A list of edges has 2.
    pub width: usize,
    pub data_type: DataType,
    /// Unless it is 0, the values pick rows of a table, and any whole number from 0 that is below it is valid.
    pub limit: usize,
    pub is_optional: bool,
    /// For `WGNN_ROWS_NODES`.
    pub node_type: *const c_char,
    /// For `WGNN_ROWS_EDGES`: the input that is the list, and the types of node at its ends.
    pub edge_list: *const c_char,
    pub source_type: *const c_char,
    pub target_type: *const c_char,
    /// For `WGNN_ROWS_FIXED`.
    pub row_count: usize,
}

/// A type of node that a model has. Later releases may add members at the end.
#[repr(C)]
pub struct NodeTypeInfo {
    /// It is empty in a model for graphs without types.
    pub name: *const c_char,
    /// Unless it is 0, the model has weights for each node, and takes only this number of them.
    pub count: usize,
}

/// A trained network. What it gives pointers to is valid until it is freed.
pub struct Model {
    pub(crate) inner: wgnn::Model,
    inputs: Vec<TensorInfo>,
    outputs: Vec<TensorInfo>,
    node_types: Vec<NodeTypeInfo>,
    metadata: Vec<(String, *const c_char)>,
    _strings: Strings,
}

fn described(own: &wgnn::TensorInfo, strings: &mut Strings) -> TensorInfo {
    let (rows, [node_type, list, source, target], row_count) = match &own.rows {
        RowKind::Nodes { node_type } => (Rows::WgnnRowsNodes, [node_type, "", "", ""], 0),
        RowKind::Edges { list, source_type, target_type } => {
            (Rows::WgnnRowsEdges, ["", list, source_type, target_type], 0)
        }
        RowKind::Graphs => (Rows::WgnnRowsGraphs, [""; 4], 0),
        RowKind::Fixed(count) => (Rows::WgnnRowsFixed, [""; 4], *count),
        RowKind::Any => (Rows::WgnnRowsAny, [""; 4], 0),
        _ => (Rows::WgnnRowsComputed, [""; 4], 0),
    };
    TensorInfo {
        name: strings.keep(&own.name),
        role: match own.role {
            wgnn::Role::Edges => Role::WgnnRoleEdges,
            wgnn::Role::Batch => Role::WgnnRoleBatch,
            _ => Role::WgnnRoleValues,
        },
        rows,
        width: own.width.unwrap_or(0),
        data_type: match own.data_type {
            wgnn::DataType::Int64 => DataType::WgnnTypeInt64,
            wgnn::DataType::Bool => DataType::WgnnTypeBool,
            _ => DataType::WgnnTypeFloat32,
        },
        limit: own.limit.unwrap_or(0),
        is_optional: own.is_optional,
        node_type: strings.keep(node_type),
        edge_list: strings.keep(list),
        source_type: strings.keep(source),
        target_type: strings.keep(target),
        row_count,
    }
}

impl From<wgnn::Model> for Model {
    fn from(inner: wgnn::Model) -> Self {
        let mut strings = Strings::default();
        let [inputs, outputs] =
            [inner.inputs(), inner.outputs()].map(|list| list.iter().map(|own| described(own, &mut strings)).collect());
        let node_type =
            |own: &wgnn::NodeTypeInfo| NodeTypeInfo { name: strings.keep(&own.name), count: own.count.unwrap_or(0) };
        let node_types = inner.node_types().iter().map(node_type).collect();
        let entry = |key: &str| (key.to_owned(), strings.keep(inner.metadata(key).unwrap_or_default()));
        Self {
            metadata: inner.metadata_keys().map(entry).collect(),
            inputs,
            outputs,
            node_types,
            _strings: strings,
            inner,
        }
    }
}

/// Loads a model. For a single-file model, pass NULL for `weights_path`. Otherwise `path` is a model.json, and
/// `weights_path` is its weights file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_model_load(
    path: *const c_char,
    weights_path: *const c_char,
    out: *mut *mut Model,
) -> Status {
    unsafe {
        create_handle(out, || match (text(path, "path")?, optional_text(weights_path, "weights_path")?) {
            (path, Some(weights)) => wgnn::Model::load_with_weights(path, weights).map(Model::from),
            (path, None) => wgnn::Model::load(path).map(Model::from),
        })
    }
}

/// Loads a single-file model from the `size` bytes at `bytes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_model_from_memory(bytes: *const c_void, size: usize, out: *mut *mut Model) -> Status {
    unsafe { create_handle(out, || wgnn::Model::from_bytes(array(bytes.cast(), size, "bytes")?).map(Model::from)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_model_input_count(model: Option<&Model>, count: *mut usize) -> Status {
    unsafe { give(count, "count", || Ok(non_null(model, "model")?.inputs.len())) }
}

/// Sets `*info` to input `index`, in the order of `forward`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_model_input(model: Option<&Model>, index: usize, info: *mut *const TensorInfo) -> Status {
    unsafe { give(info, "info", || entry(&non_null(model, "model")?.inputs, index).map(from_ref)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_model_output_count(model: Option<&Model>, count: *mut usize) -> Status {
    unsafe { give(count, "count", || Ok(non_null(model, "model")?.outputs.len())) }
}

/// Sets `*info` to output `index`, in the order of `forward`'s result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_model_output(
    model: Option<&Model>,
    index: usize,
    info: *mut *const TensorInfo,
) -> Status {
    unsafe { give(info, "info", || entry(&non_null(model, "model")?.outputs, index).map(from_ref)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_model_node_type_count(model: Option<&Model>, count: *mut usize) -> Status {
    unsafe { give(count, "count", || Ok(non_null(model, "model")?.node_types.len())) }
}

/// Sets `*info` to the type of node `index`. A model for graphs without types has one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_model_node_type(
    model: Option<&Model>,
    index: usize,
    info: *mut *const NodeTypeInfo,
) -> Status {
    unsafe { give(info, "info", || entry(&non_null(model, "model")?.node_types, index).map(from_ref)) }
}

/// Sets `*value` to the entry `key` of the metadata in the model's file, or to NULL if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_model_metadata(
    model: Option<&Model>,
    key: *const c_char,
    value: *mut *const c_char,
) -> Status {
    unsafe {
        give(value, "value", || {
            let (key, entries) = (text(key, "key")?, &non_null(model, "model")?.metadata);
            Ok(entries.iter().find(|own| own.0 == key).map_or(null(), |own| own.1))
        })
    }
}

/// Creates a graph for `model`, with `counts[i]` nodes of its type `i`, and no inputs yet. The graph takes the model's
/// inputs under their names, and refuses any other field.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_model_new_graph(
    model: Option<&Model>,
    counts: *const usize,
    num_types: usize,
    out: *mut *mut Graph,
) -> Status {
    let work = || {
        let (model, counts) = (&non_null(model, "model")?.inner, unsafe { array(counts, num_types, "counts") }?);
        let names = Vec::from_iter(model.node_types().iter().map(|own| own.name.as_str()));
        if names.len() != num_types {
            return Err(bad_input(format!(
                "counts: expected {}, one for each type of node, found {num_types}",
                names.len()
            )));
        }
        model.new_graph(names.into_iter().zip(counts.iter().copied())).map(Graph)
    };
    unsafe { create_handle(out, work) }
}

/// As `wgnn_graph_load`, for a file whose arrays have the names of the model's inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_model_load_graph(
    model: Option<&Model>,
    path: *const c_char,
    out: *mut *mut Graph,
) -> Status {
    let options = || Ok(wgnn::ReadOptions::new().for_model(&non_null(model, "model")?.inner));
    unsafe { create_handle(out, || wgnn::Graph::load_with(text(path, "path")?, &options()?).map(Graph)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_model_free(model: *mut Model) {
    unsafe { free(model) }
}
