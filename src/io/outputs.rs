//! A model's outputs as `.npy`, `.npz`, safetensors, or CSV with the user's own ids.

use std::borrow::Cow;
use std::io::Write;
use std::path::Path;

use ndarray::Array2;

use super::{npy, npz, safetensors, write_atomically};
use crate::error::{Place, Result, error};
use crate::graph::Graph;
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

/// `first_rows` says what the first output has a row for, unless it has one for each of the `chosen` nodes.
pub fn write_outputs(
    path: &Path,
    outputs: &[(String, Array2<f32>)],
    graph: &Graph,
    (first_rows, chosen): (&Rows, Option<&[u32]>),
) -> Result<()> {
    match (OutputFormat::of(path)?, outputs) {
        (OutputFormat::Npz, _) => npz::write_matrices(path, outputs),
        (OutputFormat::Safetensors, _) => {
            let tensors = outputs.iter().fold(Weights::new(), |tensors, (name, values)| tensors.with(name, values));
            let bytes = safetensors::encode(&tensors, None, [("format".to_owned(), "pt".to_owned())].into())?;
            write_atomically(path, |out| out.write_all(&bytes))
        }
        (OutputFormat::Npy, [(_, only)]) => {
            if graph.node_ids().is_some_and(|ids| !ids.are_consecutive())
                && *first_rows == Rows::Nodes
                && chosen.is_none()
            {
                log::warn!("{} has no ids, so its rows are in wgnn's order; a .csv has them", path.display());
            }
            npy::write_matrix(path, only.view())
        }
        (OutputFormat::Csv, [(_, only)]) => write_csv(path, only, graph, first_rows, chosen),
        _ => Err(error!(
            Input,
            "the model has {} outputs, so expected a name that ends in .npz or .safetensors",
            outputs.len()
        ))
        .in_file(path),
    }
}

/// A spreadsheet would run a name that begins like a formula, even in quotes.
pub(super) fn as_text(name: &str) -> Cow<'_, str> {
    let mark = if name.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" };
    match name.contains([',', ';', '"', '\t', '\r', '\n']) || name.starts_with(['#', '%']) || !mark.is_empty() {
        true => format!("\"{mark}{}\"", name.replace('"', "\"\"")).into(),
        false => name.into(),
    }
}

fn write_csv(path: &Path, values: &Array2<f32>, graph: &Graph, rows: &Rows, chosen: Option<&[u32]>) -> Result<()> {
    let node = |node: usize| as_text(&graph.node_id(node)).into_owned();
    let (heading, key): (_, Box<dyn Fn(usize) -> String>) = match rows {
        Rows::Nodes | Rows::Typed(_) => ("id", Box::new(|row| node(chosen.map_or(row, |nodes| nodes[row] as usize)))),
        Rows::Edges(Adjacency::Given(name)) => {
            let edges = graph.edge_list(name)?.pairs();
            (
                "source,target",
                Box::new(move |edge| [edges[edge].0, edges[edge].1].map(|end| node(end as usize)).join(",")),
            )
        }
        _ => (if *rows == Rows::Graphs { "graph" } else { "row" }, Box::new(|row| row.to_string())),
    };
    write_atomically(path, |out| {
        write!(out, "{heading}")?;
        (0..values.ncols()).try_for_each(|column| write!(out, ",out{column}"))?;
        for (row, own) in values.rows().into_iter().enumerate() {
            write!(out, "\n{}", key(row))?;
            own.iter().try_for_each(|value| write!(out, ",{value:?}"))?;
        }
        writeln!(out)
    })
}
