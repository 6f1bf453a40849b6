//! A model's outputs as `.npy`, `.npz`, safetensors, or CSV with the user's own ids.

use std::borrow::Cow;
use std::io::Write;
use std::path::Path;

use ndarray::Array2;

use super::{npy, npz, safetensors, write_atomically};
use crate::error::{Place, Result, error};
use crate::graph::{Graph, ends_of};
use crate::ir::{Adjacency, Rows};
use crate::nn::Weights;

#[derive(Clone, Copy, PartialEq)]
pub enum OutputFormat {
    Npy,
    Npz,
    Safetensors,
    Csv,
}

impl OutputFormat {
    /// A name with no extension gets a `.npy`.
    pub fn of(path: &Path) -> Result<Self> {
        match path.extension().map(|extension| extension.to_string_lossy().to_lowercase()).as_deref() {
            None | Some("npy") => Ok(Self::Npy),
            Some("npz") => Ok(Self::Npz),
            Some("safetensors") => Ok(Self::Safetensors),
            Some("csv") => Ok(Self::Csv),
            _ => Err(error!(Input, "expected a name that ends in .npy, .npz, .safetensors or .csv")).in_file(path),
        }
    }
}

/// `rows` says what the first output has a row for, `chosen` which of those nodes if not all, and `classes` what its
/// columns score.
pub fn write_outputs(
    path: &Path,
    outputs: &[(String, Array2<f32>)],
    graph: &Graph,
    rows: &Rows,
    chosen: Option<&[u32]>,
    classes: Option<&[String]>,
) -> Result<()> {
    match (OutputFormat::of(path)?, outputs) {
        (OutputFormat::Npz, _) => npz::write_matrices(path, outputs),
        (OutputFormat::Safetensors, _) => {
            let tensors = outputs.iter().fold(Weights::new(), |tensors, (name, values)| tensors.with(name, values));
            let bytes = safetensors::encode(&tensors, None, [("format".to_owned(), "pt".to_owned())].into())?;
            write_atomically(path, |out| out.write_all(&bytes))
        }
        (OutputFormat::Npy, [(_, only)]) => {
            let ids = rows.node_type().and_then(|node_type| graph.typed_node_ids(node_type));
            if ids.is_some_and(|ids| !ids.are_consecutive()) && chosen.is_none() {
                log::warn!("{} has no ids, so its rows are in wgnn's order; a .csv has them", path.display());
            }
            npy::write_matrix(path, only.view())
        }
        (OutputFormat::Csv, [(_, only)]) => write_csv(path, only, graph, rows, chosen, classes),
        _ => Err(error!(
            Input,
            "the model has {} outputs, so expected a name that ends in .npz or .safetensors",
            outputs.len()
        ))
        .in_file(path),
    }
}

/// A spreadsheet would run a name that begins like a formula, even in quotes.
pub fn as_text(name: &str) -> Cow<'_, str> {
    let mark = if name.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" };
    match name.contains([',', ';', '"', '\t', '\r', '\n']) || name.starts_with(['#', '%']) || !mark.is_empty() {
        true => format!("\"{mark}{}\"", name.replace('"', "\"\"")).into(),
        false => name.into(),
    }
}

/// A column's class. One column that tells two classes apart scores the second.
fn column_heading(column: usize, width: usize, classes: Option<&[String]>) -> Cow<'_, str> {
    let class = classes.and_then(|classes| classes.get(if width == 1 { 1 } else { column }));
    class.map_or_else(|| format!("out{column}").into(), |class| as_text(class))
}

fn write_csv(
    path: &Path,
    values: &Array2<f32>,
    graph: &Graph,
    rows: &Rows,
    chosen: Option<&[u32]>,
    classes: Option<&[String]>,
) -> Result<()> {
    let id = |node_type: &str, node: usize| as_text(&graph.typed_node_id(node_type, node)).into_owned();
    let (heading, key): (_, Box<dyn Fn(usize) -> String>) = match rows {
        Rows::Nodes | Rows::Typed(_) => {
            let node_type = rows.node_type().unwrap_or_default();
            ("id", Box::new(move |row| id(node_type, chosen.map_or(row, |nodes| nodes[row] as usize))))
        }
        Rows::Edges(Adjacency::Given(name)) => {
            let (edges, (source_type, target_type)) =
                (graph.edge_list(name)?.pairs(), ends_of(name).unwrap_or_default());
            let ends = move |edge: usize| {
                let (source, target) = edges[edge];
                format!("{},{}", id(source_type, source as usize), id(target_type, target as usize))
            };
            ("source,target", Box::new(ends))
        }
        _ => (if *rows == Rows::Graphs { "graph" } else { "row" }, Box::new(|row| row.to_string())),
    };
    write_atomically(path, |out| {
        write!(out, "{heading}")?;
        (0..values.ncols())
            .try_for_each(|column| write!(out, ",{}", column_heading(column, values.ncols(), classes)))?;
        for (row, own) in values.rows().into_iter().enumerate() {
            write!(out, "\n{}", key(row))?;
            own.iter().try_for_each(|value| write!(out, ",{value:?}"))?;
        }
        writeln!(out)
    })
}
