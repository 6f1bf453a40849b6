//! A graph from its files.

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::Path;

use web_time::Instant;

use super::kind::{Kind, unpacked};
use super::node_table::{Content, NodeTable};
use super::text::text_from;
use super::{ReadOptions, edge_list, has_saved_parts, join, matrix_market, npz, read, safetensors, scipy, tu};
use crate::error::{Place, Result, ensure, error};
use crate::graph::{Graph, is_generator};

impl Graph {
    /// Reads an edge list, a Matrix Market file, SciPy's sparse `.npz`, a `.npz` or safetensors with PyG's field
    /// names, or a TU dataset's folder. A file may be gzipped.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, &ReadOptions::new())
    }

    /// As [`Self::load`], with features and labels from other files, and with what the files leave open.
    ///
    /// ```no_run
    /// let options = wgnn::ReadOptions::new().features("people.csv").undirected(true);
    /// let graph = wgnn::Graph::load_with("friendships.csv", &options)?;
    /// println!("the first row of an output is {}'s", graph.node_id(0));
    /// # Ok::<(), wgnn::Error>(())
    /// ```
    pub fn load_with(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Self> {
        load(path.as_ref(), options, false).map(|(graph, _)| graph)
    }

    /// As [`Self::load`], from the file's bytes.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        parse(bytes.into(), &ReadOptions::new(), None).map(|(graph, _)| graph)
    }
}

/// How a graph was read.
pub struct Found {
    /// For people.
    pub form: String,
    /// When an edge list's text had become numbers, which had yet to be sorted.
    pub parsed: Option<Instant>,
}

impl From<&str> for Found {
    fn from(form: &str) -> Self {
        Self { form: form.to_owned(), parsed: None }
    }
}

pub fn load(path: &Path, options: &ReadOptions, may_generate: bool) -> Result<(Graph, Found)> {
    ensure!(options.empty.is_none_or(f32::is_finite), "`--empty`: expected a finite number");
    let table =
        |path: &Option<_>, content| path.as_deref().map(|path| NodeTable::load(path, content, options)).transpose();
    let (features, labels) = (table(&options.features, Content::Features)?, table(&options.labels, Content::Labels)?);
    let (mut graph, form) = match path.to_str().filter(|text| may_generate && is_generator(text) && !path.exists()) {
        Some(recipe) => (Graph::generate(recipe)?, "a generator".into()),
        None if has_saved_parts(path) => {
            return Err(error!(Input, "these are saved parts, which `infer` and `train` take under MPI")).in_file(path);
        }
        None if path.is_dir() => (tu::load(path, options)?, "a TU dataset".into()),
        None => parse(read(path)?.into(), options, features.as_ref().or(labels.as_ref())).in_file(path)?,
    };
    if let (Some(table), Some(path)) = (features, &options.features) {
        graph.vocabulary.forget("x");
        graph.vocabulary.columns.extend(table.names.clone().map(|names| ("x".to_owned(), names)));
        graph = join::rows_for(&graph, table, options.empty).and_then(|x| graph.with_matrix("x", x)).in_file(path)?;
    }
    if let (Some(table), Some(path)) = (labels, &options.labels) {
        graph.vocabulary.forget("y");
        graph.vocabulary.classes.extend(table.names.clone().map(|names| ("y".to_owned(), names)));
        graph.set_labels(classes(&graph, table).in_file(path)?);
    }
    if options.transpose {
        graph = graph.transposed().in_file(path)?;
    }
    Ok((if options.undirected { graph.undirected().in_file(path)? } else { graph }, form))
}

fn classes(graph: &Graph, table: NodeTable) -> Result<Vec<i64>> {
    let is_by_graph = table.ids.is_none() && !graph.batches().is_empty() && table.values.rows() == graph.num_graphs();
    let values = if is_by_graph { table.values } else { join::rows_for(graph, table, Some(-1.0))? };
    let class = |row: usize| match *values.row(row) {
        [class] if class.fract() == 0.0 => Ok(class as i64),
        _ => Err(error!(
            Input,
            "row {row}: expected one whole number, found {:?}",
            &values.row(row)[..values.width().min(4)]
        )),
    };
    (0..values.rows()).map(class).collect()
}

/// `table` says which nodes an edge list has beyond those that its edges name.
pub fn parse(bytes: Cow<[u8]>, options: &ReadOptions, table: Option<&NodeTable>) -> Result<(Graph, Found)> {
    let bytes = unpacked(bytes)?;
    let (graph, form) = match Kind::of(&bytes)? {
        Kind::Npy => return Err(error!(Input, "expected a .npz with `edge_index`, found a single .npy array")),
        Kind::Npz => match npz::unpack(&bytes)? {
            arrays if scipy::is_matrix(&arrays) => (scipy::parse(&arrays)?.to_graph()?, "SciPy's sparse matrix"),
            arrays => (npz::graph(arrays)?, "NumPy's arrays"),
        },
        Kind::Safetensors => (safetensors::graph(&bytes)?, "safetensors"),
        Kind::Text => match text_from(&bytes) {
            text if matrix_market::is_one(&text) => (matrix_market::parse(&text)?.to_graph()?, "Matrix Market"),
            text => {
                let known: HashSet<_> =
                    table.iter().flat_map(|table| table.ids.iter().flatten()).map(|(id, _)| id).collect();
                let mut listed = edge_list::parse(&text, options, |id| known.contains(id))?;
                drop(text);
                drop(bytes);
                let found = Found { form: std::mem::take(&mut listed.form), parsed: Some(Instant::now()) };
                return Ok((join::graph_of(listed, table, options.ids)?, found));
            }
        },
    };
    let is_for_lists = options.ids.is_some()
        || options.header.is_some()
        || !options.columns.is_empty()
        || !options.relations.is_empty();
    ensure!(!is_for_lists, "`--ids`, `--header`, `--columns` and `--relations` are for edge lists, and this is {form}");
    Ok((graph, form.into()))
}
