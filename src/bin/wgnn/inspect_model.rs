//! `wgnn inspect MODEL`.

use serde_json::json;

use wgnn::{Model, Result, Role, RowKind, TensorInfo};

use crate::args::Shared;
use crate::output::{print, table};

fn rows(tensor: &TensorInfo) -> String {
    match &tensor.rows {
        RowKind::Nodes { node_type } if !node_type.is_empty() => format!("`{node_type}` nodes"),
        RowKind::Edges { list, .. } if tensor.role == Role::Values => format!("edges of `{list}`"),
        RowKind::Fixed(count) => count.to_string(),
        other => other.to_string(),
    }
}

fn line(tensor: &TensorInfo, is_input: bool) -> [String; 5] {
    let notes = [
        (tensor.role == Role::Edges).then(|| "sources and targets".to_owned()),
        (tensor.role == Role::Batch).then(|| "the graph of each node".to_owned()),
        tensor.limit.map(|limit| format!("from 0 to {}", limit - 1)),
        tensor.is_optional.then(|| "optional".to_owned()),
        (is_input && tensor.name != tensor.stored_name).then(|| format!("also `{}`", tensor.stored_name)),
    ];
    let width = tensor.width.map_or_else(|| "any".to_owned(), |width| width.to_string());
    let notes = Vec::from_iter(notes.into_iter().flatten()).join("; ");
    [tensor.name.clone(), rows(tensor), width, tensor.data_type.to_string(), notes]
}

pub fn run(shared: &Shared, model: &Model) -> Result<()> {
    let weights: usize = model.state_dict().map(|(_, tensor)| tensor.len()).sum();
    let node_types = Vec::from_iter(model.node_types().iter().map(|own| json!({"name": own.name, "count": own.count})));
    let summary = json!({
        "inputs": model.inputs(), "outputs": model.outputs(), "node_types": node_types, "weights": weights,
        "metadata": Vec::from_iter(model.metadata_keys()),
    });
    print(shared.json, &summary, || {
        let listed = |title, tensors: &[TensorInfo]| {
            table([title, "rows", "width>", "type", ""], tensors.iter().map(|own| line(own, title == "input")))
        };
        let fixed = model.node_types().iter().filter_map(|own| {
            Some(format!("It has weights for each of {} nodes {}", own.count?, own.name).trim_end().to_owned() + ".\n")
        });
        let (inputs, outputs) = (listed("input", model.inputs()), listed("output", model.outputs()));
        format!(
            "{}\n\n{}\n\nIt has {weights} weights.\n{}",
            inputs.trim_end(),
            outputs.trim_end(),
            String::from_iter(fixed)
        )
    })
}
