//! A graph from its files.

use std::borrow::Cow;
use std::path::Path;

use web_time::Instant;

use super::edge_list::{self, Listed};
use super::kind::{Kind, unpacked};
use super::node_files::NodeFiles;
use super::node_table::Content;
use super::text::text_from;
use super::{
    ReadOptions, dimacs, foreign, has_saved_parts, matrix_market, npz, ogb, parquet, read, safetensors, scipy, tu, xml,
};
use crate::error::{Place, Result, ensure, error, left_out, setting};
use crate::graph::{Graph, is_generator};

const TEXT_READERS: &str = "readers for text or tables; convert the graph to a .npz";

impl Graph {
    /// Reads an edge list in text or Parquet, an adjacency list, GraphML, GEXF, DIMACS, Matrix Market, SciPy's sparse
    /// `.npz`, a `.npz` or safetensors with PyG's field names, or the folder of a TU or OGB dataset. A file may be gzipped.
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
        load(path.as_ref(), options).map(|(graph, _)| graph)
    }

    /// As [`Self::load`], from the file's bytes.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        from_bytes(bytes, None, &ReadOptions::new())
    }
}

/// How a graph was read.
pub struct Found {
    /// For people.
    pub form: String,
    /// When an edge list's text had become numbers, which had yet to be sorted.
    pub parsed: Option<Instant>,
}

/// What a graph's own file holds.
enum Parsed {
    /// With its form, for people.
    Graph(Graph, &'static str),
    /// Its nodes depend on the features and labels too.
    Listed(Listed),
    Xml(xml::Document),
}

pub fn load(path: &Path, options: &ReadOptions) -> Result<(Graph, Found)> {
    ensure!(options.empty.is_none_or(f32::is_finite), "{}: expected a finite number", setting("empty"));
    let parsed = match path.to_str().filter(|text| options.takes_recipes && is_generator(text) && !path.exists()) {
        Some(recipe) => Parsed::Graph(Graph::generate(recipe)?, "a generator"),
        None if has_saved_parts(path) => {
            return Err(error!(Input, "these are saved parts, which `infer` and `train` take under MPI")).in_file(path);
        }
        None if cfg!(inference_only) && path.is_dir() => return Err(left_out(TEXT_READERS)).in_file(path),
        None if !cfg!(inference_only) && ogb::is_one(path) => Parsed::Graph(ogb::load(path)?, "an OGB dataset"),
        None if !cfg!(inference_only) && path.is_dir() => Parsed::Graph(tu::load(path, options)?, "a TU dataset"),
        None => parse(read(path)?.into(), Some(path), options).in_file(path)?,
    };
    let (mut graph, found) = complete(parsed, &NodeFiles::of(path, options))?;
    if options.transpose {
        graph = graph.transposed().in_file(path)?;
    }
    Ok((if options.undirected { graph.undirected().in_file(path)? } else { graph }, found))
}

/// `table` is the bytes of the features or of the labels.
pub fn from_bytes(bytes: &[u8], table: Option<(&[u8], Content)>, options: &ReadOptions) -> Result<Graph> {
    complete(parse(bytes.into(), None, options)?, &NodeFiles::in_memory(table, options)).map(|(graph, _)| graph)
}

/// Joins the features and the labels.
fn complete(parsed: Parsed, files: &NodeFiles) -> Result<(Graph, Found)> {
    if cfg!(inference_only) {
        let (Parsed::Graph(graph, form), true) = (parsed, files.options.is_for_arrays()) else {
            return Err(left_out(TEXT_READERS));
        };
        return Ok((graph, Found { form: form.to_owned(), parsed: None }));
    }
    let (graph, form, has_own_columns) = match parsed {
        Parsed::Listed(mut listed) => {
            let found = Found { form: std::mem::take(&mut listed.form), parsed: Some(Instant::now()) };
            return Ok((files.join_to_list(listed)?, found));
        }
        Parsed::Xml(document) => {
            let form = document.form;
            (files.in_graph_file(xml::graph_of(document, files.options))?, form, true)
        }
        Parsed::Graph(graph, form) => (graph, form, false),
    };
    let options = files.options;
    let is_for_lists = options.ids.is_some()
        || options.header.is_some()
        || options.adjacency_list
        || !options.columns.is_empty()
        || matches!(&options.node_types[..], [sources, targets] if sources != targets && graph.node_count(sources).is_err())
        || !options.relations.is_empty() && !has_own_columns;
    if is_for_lists {
        let settings =
            [setting("ids"), setting("header"), setting("columns"), setting("relations"), setting("node_types")];
        let (settings, last) = (settings.map(|setting| setting.to_string()).join(", "), setting("adjacency_list"));
        return files.in_graph_file(Err(error!(Input, "{settings} and {last} are for edge lists, and this is {form}")));
    }
    let graph = if has_own_columns { graph } else { files.with_chosen_columns(graph)? };
    Ok((files.join_to_graph(graph)?, Found { form: form.to_owned(), parsed: None }))
}

fn parse(bytes: Cow<[u8]>, path: Option<&Path>, options: &ReadOptions) -> Result<Parsed> {
    let bytes = unpacked(bytes)?;
    Ok(match Kind::of(&bytes)? {
        Kind::Npy => return Err(error!(Input, "expected a .npz with `edge_index`, found a single .npy array")),
        Kind::Npz => match npz::unpack(&bytes)? {
            arrays if scipy::is_matrix(&arrays) => {
                Parsed::Graph(scipy::parse(&arrays)?.to_graph(options)?, "SciPy's sparse matrix")
            }
            arrays => {
                let has_arrays = arrays.is_empty() || arrays.values().any(|bytes| bytes.starts_with(super::npy::MAGIC));
                ensure!(
                    has_arrays,
                    "this is a zip archive, which is not read; unpack it, and give the file or the folder inside"
                );
                Parsed::Graph(npz::graph(arrays, options.aliases.as_ref())?, "NumPy's arrays")
            }
        },
        Kind::Safetensors => Parsed::Graph(safetensors::graph(&bytes, options.aliases.as_ref())?, "safetensors"),
        Kind::Parquet | Kind::Text if cfg!(inference_only) => return Err(left_out(TEXT_READERS)),
        Kind::Parquet => {
            let listed = edge_list::of_table(&parquet::table(bytes.into_owned())?, options)?;
            Parsed::Listed(Listed { form: format!("an edge list in Parquet, with {}", listed.form), ..listed })
        }
        Kind::Text => parse_text(&text_from(&bytes), path, options)?,
    })
}

fn parse_text(text: &str, path: Option<&Path>, options: &ReadOptions) -> Result<Parsed> {
    if matrix_market::is_one(text) {
        return Ok(Parsed::Graph(matrix_market::parse(text)?.to_graph(options)?, "Matrix Market"));
    }
    if xml::is_one(text) {
        return xml::parse(text).map(Parsed::Xml);
    }
    if dimacs::is_one(text) {
        return Ok(Parsed::Graph(dimacs::parse(text)?, "DIMACS"));
    }
    foreign::refuse_text(text)?;
    // The user has said what the lines are.
    let is_described = options.adjacency_list || options.header.is_some() || !options.columns.is_empty();
    let path = path.filter(|_| !is_described);
    path.map_or(Ok(()), |path| foreign::refuse_by_name(path, text))?;
    let adjacency_list = options.adjacency_list || path.is_some_and(|path| foreign::extension(path) == "adjlist");
    edge_list::parse(text, &ReadOptions { adjacency_list, ..options.clone() }).map(Parsed::Listed)
}
