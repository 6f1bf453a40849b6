//! A dataset of the Open Graph Benchmark as it is downloaded: `raw/*.csv.gz`, with `split/` beside it.

use std::path::{Path, PathBuf};

use ndarray::{Array2, Axis};

use super::kind::unpacked;
use super::read;
use super::text::{Gaps, lines, matrix, quoted, text_from};
use crate::error::{Place, Result, ensure, error};
use crate::graph::{Graph, MAIN_EDGES, MAX_NODES, Split, check_size, with_type};
use crate::matrix::Matrix;
use crate::rounding::check_column;

/// The files do not say that a dataset lists each edge one way only, and OGB's loader adds the reverse. These are
/// the beginnings of such datasets' names, and the names of splits that only such datasets have.
const UNDIRECTED: [&str; 7] =
    ["ogbgmol", "ogbgppa", "ogbnproteins", "ogbnproducts", "ogblppa", "ogblcollab", "ogblddi"];
const UNDIRECTED_SPLITS: [&str; 5] = ["scaffold", "species", "sales_ranking", "throughput", "target"];

/// The file `stem` in `folder`, gzipped or not.
fn file(folder: &Path, stem: &str) -> Option<PathBuf> {
    ["csv.gz", "csv"].iter().map(|extension| folder.join(format!("{stem}.{extension}"))).find(|path| path.is_file())
}

fn raw_folder(path: &Path) -> Option<PathBuf> {
    let is_raw = |folder: &PathBuf| {
        ["num-node-list", "num-node-dict"].iter().any(|stem| file(folder, stem).is_some())
            || folder.ends_with("raw") && folder.join("data.npz").is_file()
    };
    [path.to_owned(), path.join("raw")].into_iter().find(is_raw)
}

pub fn is_one(path: &Path) -> bool {
    path.is_dir() && raw_folder(path).is_some()
}

/// The numbers of one file.
struct Values {
    path: PathBuf,
    numbers: Array2<f64>,
}

impl Values {
    fn optional(folder: &Path, stem: &str, gaps: Gaps) -> Result<Option<Self>> {
        let Some(path) = file(folder, stem) else { return Ok(None) };
        let numbers = unpacked(read(&path)?.into()).and_then(|bytes| matrix(&bytes, gaps)).in_file(&path)?;
        Ok(Some(Self { path, numbers }))
    }

    fn required(folder: &Path, stem: &str) -> Result<Self> {
        Self::optional(folder, stem, Gaps::Refused)?
            .ok_or_else(|| error!(Input, "{}: expected {stem}.csv.gz", folder.display()))
    }

    /// All of them, row by row. `limit` gives what each row's numbers must be below.
    fn whole(&self, width: usize, limit: impl Fn(usize, usize) -> usize) -> Result<Vec<u32>> {
        let found = self.numbers.ncols();
        ensure!(
            found == width || self.numbers.is_empty(),
            "{}: expected {width} numbers on each line, found {found}",
            self.path.display()
        );
        let whole = |((row, column), &value): ((usize, usize), &f64)| {
            let limit = limit(row, column);
            ensure!(
                value.fract() == 0.0 && (0.0..limit as f64).contains(&value),
                "line {}: expected a whole number below {limit}, found {value}",
                row + 1
            );
            Ok(value as u32)
        };
        self.numbers.indexed_iter().map(whole).collect::<Result<_>>().in_file(&self.path)
    }

    fn expect_rows(&self, rows: usize) -> Result<()> {
        ensure!(
            self.numbers.nrows() == rows,
            "{}: expected {rows} lines, found {}",
            self.path.display(),
            self.numbers.nrows()
        );
        Ok(())
    }

    /// With each of its `rows` rows `repeats` times.
    fn to_matrix(&self, rows: usize, repeats: usize) -> Result<Matrix> {
        self.expect_rows(rows)?;
        self.numbers
            .axis_iter(Axis(1))
            .try_for_each(|column| check_column(rows, |row| column[row]))
            .in_file(&self.path)?;
        Matrix::from_fn(rows * repeats, self.numbers.ncols(), |row, column| {
            self.numbers[[row / repeats, column]] as f32
        })
    }
}

/// The field that a file of `raw/` becomes, such as `node_year`.
fn field_of(stem: &str) -> Option<&str> {
    match stem {
        "node-feat" => Some("x"),
        "edge-feat" => Some("edge_attr"),
        "edge_reltype" => Some("edge_type"),
        _ => Some(stem).filter(|stem| stem.starts_with("node_") || stem.starts_with("edge_")),
    }
}

/// Sets the fields of `kind`, a node or edge type, from the files in `folder`. Each edge's row comes `repeats` times.
fn with_fields(mut graph: Graph, folder: &Path, kind: &str, repeats: usize) -> Result<Graph> {
    let names =
        folder.read_dir().into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok());
    for name in names.collect::<std::collections::BTreeSet<_>>() {
        let Some(stem) = name.trim_end_matches(".gz").strip_suffix(".csv") else { continue };
        let Some(field) = field_of(stem).map(|field| with_type(field, kind)) else { continue };
        let (rows, repeats) = match stem.starts_with("edge") {
            true => (graph.edge_list(&with_type(MAIN_EDGES, kind))?.csr.edges() / repeats, repeats),
            false => (graph.node_count(kind)?, 1),
        };
        match Values::required(folder, stem).and_then(|values| values.to_matrix(rows, repeats)) {
            Ok(values) => graph = graph.with_matrix(&field, values)?,
            Err(cause) if stem.ends_with("-feat") => return Err(cause),
            Err(cause) => graph.set_unusable(&field, cause),
        }
    }
    Ok(graph)
}

/// The one folder of `split/`, if there is any.
fn split_folder(raw: &Path) -> Result<Option<PathBuf>> {
    let entries = raw.join("../split").read_dir().into_iter().flatten().flatten();
    let folders: Vec<_> = entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect();
    ensure!(folders.len() <= 1, "the dataset has {} splits in `split/`; keep the one to train on", folders.len());
    Ok(folders.into_iter().next())
}

/// Sets the masks of `rows` labelled rows from the lists in `folder`.
fn with_split(mut graph: Graph, folder: &Path, node_type: &str, rows: usize) -> Result<Graph> {
    for (split, stem) in Split::ALL.into_iter().zip(["train", "valid", "test"]) {
        let Some(list) = Values::optional(folder, stem, Gaps::Refused)? else { continue };
        let mut mask = vec![false; rows];
        list.whole(1, |_, _| rows)?.into_iter().for_each(|row| mask[row as usize] = true);
        if node_type.is_empty() {
            graph.set_mask(split, mask);
        } else {
            let flags = Matrix::from_fn(rows, 1, |row, _| f32::from(mask[row]))?;
            graph = graph.with_matrix(&format!("{}_mask.{node_type}", split.name()), flags)?;
        }
    }
    Ok(graph)
}

fn is_undirected(raw: &Path) -> bool {
    let name_of = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let dataset = raw.join("..").canonicalize().map(|path| name_of(&path).replace(['_', '-'], "")).unwrap_or_default();
    UNDIRECTED.iter().any(|name| dataset.starts_with(name))
        || UNDIRECTED_SPLITS.iter().any(|split| raw.join("../split").join(split).is_dir())
        // ogbl-collab, under the name that its archive has.
        || file(raw, "edge_year").is_some()
}

pub fn load(path: &Path) -> Result<Graph> {
    let raw = raw_folder(path).ok_or_else(|| error!(Input, "{}: expected an OGB dataset", path.display()))?;
    if file(&raw, "num-node-dict").is_some() {
        return load_typed(&raw);
    }
    ensure!(
        file(&raw, "num-node-list").is_some(),
        "{}: this is OGB's binary form, which is not read; load it with the package `ogb`, and save its arrays with `numpy.savez`",
        path.display()
    );
    let counts = |stem, limit| Values::required(&raw, stem)?.whole(1, |_, _| limit);
    let (nodes, edges) = (counts("num-node-list", MAX_NODES + 1)?, counts("num-edge-list", 1 << 31)?);
    let total = |counts: &[u32]| counts.iter().map(|&count| count as usize).sum::<usize>();
    ensure!(
        nodes.len() == edges.len(),
        "{}: it counts the nodes of {} graphs and the edges of {}",
        path.display(),
        nodes.len(),
        edges.len()
    );
    check_size(total(&nodes), total(&edges)).in_file(path)?;
    let listed = Values::required(&raw, "edge")?;
    listed.expect_rows(total(&edges))?;

    // Each graph numbers its own nodes from 0.
    let each = |counts: &[u32]| {
        Vec::from_iter(counts.iter().zip(0u32..).flat_map(|(&count, graph)| std::iter::repeat_n(graph, count as usize)))
    };
    let graph_of_edge = each(&edges);
    let starts: Vec<_> = nodes.iter().scan(0, |next, &count| Some(std::mem::replace(next, *next + count))).collect();
    let ends = listed.whole(2, |edge, _| nodes[graph_of_edge[edge] as usize] as usize)?;
    let repeats = 1 + usize::from(is_undirected(&raw));
    let pairs = ends.as_chunks().0.iter().zip(&graph_of_edge).flat_map(|(&[source, target], &graph)| {
        let (source, target) = (source + starts[graph as usize], target + starts[graph as usize]);
        [(source, target), (target, source)].into_iter().take(repeats)
    });
    let mut graph = with_fields(Graph::from_edges(total(&nodes), pairs).in_file(path)?, &raw, "", repeats)?;

    let is_by_graph = nodes.len() > 1 || file(&raw, "graph-label").is_some();
    if is_by_graph {
        ensure!(nodes.last() != Some(&0), "{}: its last graph has no nodes", path.display());
        graph = graph.with_batch(&each(&nodes))?;
    }
    let is_by_node = file(&raw, "node-label").is_some() || !is_by_graph;
    let (stem, rows) = if is_by_node { ("node-label", total(&nodes)) } else { ("graph-label", nodes.len()) };
    match Values::optional(&raw, stem, Gaps::Unknown)
        .and_then(|labels| labels.map(|labels| labels.to_matrix(rows, 1)).transpose())
    {
        Ok(Some(labels)) => graph = graph.with_label_values("", labels)?,
        Ok(None) => {}
        // Such as the words that label ogbg-code2.
        Err(cause) => graph.set_unusable("y", cause),
    }
    match split_folder(&raw) {
        Ok(Some(folder)) => with_split(graph, &folder, "", rows),
        Ok(None) => Ok(graph),
        Err(cause) => {
            graph.set_unusable("train_mask", cause);
            Ok(graph)
        }
    }
}

/// The cells of each line of a small file of names.
fn names_in(folder: &Path, stem: &str) -> Result<Vec<Vec<String>>> {
    let path = file(folder, stem).ok_or_else(|| error!(Input, "{}: expected {stem}.csv.gz", folder.display()))?;
    let bytes = unpacked(read(&path)?.into()).in_file(&path)?;
    let rows: Vec<Vec<_>> = lines(&text_from(&bytes))
        .map(|(_, line)| line.split(',').map(|cell| cell.trim().to_owned()).collect())
        .collect();
    // They name folders, which must lie within the dataset.
    let odd = rows.iter().flatten().find(|name| name.contains(['/', '\\', '.']));
    odd.map_or(Ok(()), |name| Err(error!(Input, "expected a name without dots or slashes, found {}", quoted(name))))
        .in_file(&path)?;
    Ok(rows)
}

/// A graph with node and edge types, such as ogbn-mag.
fn load_typed(raw: &Path) -> Result<Graph> {
    let counts = names_in(raw, "num-node-dict")?;
    let counts: Option<Vec<_>> = match &counts[..] {
        [types, counts] if types.len() == counts.len() => {
            types.iter().zip(counts).map(|(name, count)| Some((name.as_str(), count.parse().ok()?))).collect()
        }
        _ => None,
    };
    let counts = counts.ok_or_else(|| {
        error!(Input, "{}: expected node types above one line of their counts in num-node-dict", raw.display())
    })?;
    let mut graph = Graph::from_node_types(counts.iter().copied()).in_file(raw)?;
    for triplet in names_in(raw, "triplet-type-list")? {
        let (kind, folder) = (triplet.join("."), raw.join("relations").join(triplet.join("___")));
        let name = with_type(MAIN_EDGES, &kind);
        let limits = graph.end_counts(&name).in_file(raw)?;
        let ends = Values::required(&folder, "edge")?.whole(2, |_, side| limits[side])?;
        graph = graph.with_new_edges(&name, ends.as_chunks().0.iter().map(|&[source, target]| (source, target)))?;
        graph = with_fields(graph, &folder, &kind, 1)?;
    }
    let split = split_folder(raw).in_file(raw)?;
    for (node_type, count) in counts {
        graph = with_fields(graph, &raw.join("node-feat").join(node_type), node_type, 1)?;
        if let Some(labels) = Values::optional(&raw.join("node-label").join(node_type), "node-label", Gaps::Unknown)? {
            graph = graph.with_label_values(node_type, labels.to_matrix(count, 1)?)?;
        }
        if let Some(folder) = &split {
            graph = with_split(graph, &folder.join(node_type), node_type, count)?;
        }
    }
    Ok(graph)
}
