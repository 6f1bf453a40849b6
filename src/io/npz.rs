//! A graph as NumPy's `.npz`, with PyG's field names.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Cursor, Read};
use std::path::Path;

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::arrays::under_stored_names;
use super::kind::MAX_UNPACKED_BYTES;
use super::npy::{Array, encode, encode_texts, texts};
use super::{graph_from_arrays, write_atomically};
use crate::error::{Place, Result, ensure, error};
use crate::graph::{Aliases, Graph, MAIN_EDGES, NodeIds, Split, Vocabulary, split_type, with_type};

/// The ids that a text file gave the nodes.
pub const NODE_IDS: &str = "node_ids";
const COLUMN_NAMES: &str = "column_names";
const CLASS_NAMES: &str = "class_names";
const RELATION_NAMES: &str = "relation_names";
/// The arrays that hold names and not values. A node type or a field may follow, after a dot.
const NAMES: [&str; 4] = [NODE_IDS, COLUMN_NAMES, CLASS_NAMES, RELATION_NAMES];

pub fn is_one(bytes: &[u8]) -> bool {
    matches!(bytes, [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..])
}

pub fn graph(arrays: BTreeMap<String, Vec<u8>>, aliases: Option<&Aliases>) -> Result<Graph> {
    let (names, numbers): (Vec<_>, Vec<_>) = arrays.iter().partition(|(name, _)| NAMES.contains(&split_type(name).0));
    let numbers = numbers.iter().map(|&(name, bytes)| (name.clone(), Array::parse(bytes))).collect();
    let graph = graph_from_arrays(under_stored_names(numbers, aliases))?;
    names.into_iter().try_fold(graph, |graph, (key, bytes)| with_names(graph, key, bytes).at(key))
}

/// Attaches one of the lists of [`NAMES`].
fn with_names(mut graph: Graph, key: &str, bytes: &[u8]) -> Result<Graph> {
    let names = node_ids(bytes)?;
    let distinct = BTreeSet::from_iter(&names).len();
    let expect = |count: usize| {
        ensure!(
            [names.len(), distinct] == [count; 2],
            "expected {count} that all differ, found {distinct} among {}",
            names.len()
        );
        Ok(())
    };
    match split_type(key) {
        (NODE_IDS, node_type) => {
            expect(graph.node_count(node_type)?)?;
            let number = |id: &String| id.parse().ok().filter(|number: &u64| number.to_string() == *id);
            let numbers: Option<_> = names.iter().map(number).collect();
            return Ok(graph.with_typed_node_ids(node_type, numbers.map_or(NodeIds::Names(names), NodeIds::Numbers)));
        }
        (COLUMN_NAMES, field) => {
            expect(graph.stored_field(field)?.values.width())?;
            graph.vocabulary.columns.insert(field.to_owned(), names.into());
        }
        (CLASS_NAMES, node_type) => {
            expect(names.len())?;
            graph.vocabulary.classes.insert(with_type("y", node_type), names.into());
        }
        _ => {
            expect(names.len())?;
            graph.vocabulary.relations = Some(names.into());
        }
    }
    Ok(graph)
}

fn node_ids(bytes: &[u8]) -> Result<Vec<String>> {
    match Array::parse(bytes) {
        Ok(numbers) => Ok(numbers.to_integers()?.iter().map(i64::to_string).collect()),
        Err(_) => texts(bytes),
    }
}

/// Each array's name, and its `.npy` bytes.
pub fn unpack(bytes: &[u8]) -> Result<BTreeMap<String, Vec<u8>>> {
    let damaged = |cause: &dyn std::fmt::Display| error!(Input, "the archive is truncated or damaged: {cause}");
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(|cause| damaged(&cause))?;
    let (mut entries, mut total) = (BTreeMap::new(), 0u64);
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(|cause| damaged(&cause))?;
        let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
        ensure!(
            !name.ends_with(".pkl"),
            "this is a PyTorch pickle, which is never loaded; save the graph's fields with `numpy.savez`"
        );
        let (name, size) = (name.trim_end_matches(".npy").to_owned(), entry.size());
        // Deflate cannot shrink by more than 1,032 to 1. Entries may overlap, so it is their sum that counts.
        total = total.saturating_add(size);
        ensure!(total / 1032 <= bytes.len() as u64, "{name}: it claims {size} bytes, more than the archive can hold");
        ensure!(total <= MAX_UNPACKED_BYTES, "{name}: the archive unpacks to more than the limit of 256 GiB");
        let mut data = Vec::new();
        data.try_reserve_exact(size as usize)
            .map_err(|_| error!(OutOfMemory, "{name}: cannot allocate {size} bytes"))?;
        // One byte more reaches the end, where the checksum is compared.
        entry.take(size + 1).read_to_end(&mut data).map_err(|cause| damaged(&cause)).at(&name)?;
        entries.insert(name, data);
    }
    Ok(entries)
}

impl Graph {
    /// Writes the graph as a `.npz` with PyG's field names, with every field, label and name that it holds.
    ///
    /// The file is not compressed, since that loads fastest.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let encode = graph_encoder(path.as_ref(), self, &[])?;
        write_atomically(path.as_ref(), |out| encode(out))
    }

    /// Returns what [`Self::save`] writes, which [`Self::from_bytes`] reads.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Cursor::new(Vec::new());
        graph_encoder(Path::new("the bytes"), self, &[])?(&mut bytes).map_err(|cause| error!(Io, "{cause}"))?;
        Ok(bytes.into_inner())
    }
}

pub trait Seekable: io::Write + io::Seek {}

impl<W: io::Write + io::Seek> Seekable for W {}

/// Returns the function that writes the graph with further named lists of `numbers`. `path` is for warnings.
pub fn graph_encoder<'a>(
    path: &Path,
    graph: &'a Graph,
    numbers: &'a [(String, Vec<u32>)],
) -> Result<impl FnOnce(&mut dyn Seekable) -> io::Result<()> + use<'a>> {
    for (name, why) in graph.unusable_fields().filter(|(name, _)| *name != MAIN_EDGES) {
        log::warn!("`{name}` is left out of {}: {why}", path.display());
    }
    // Beside labels that are all 1, the -1 of a missing one would be read as a class. NaN is written for it.
    let are_like_signs =
        graph.has_missing_labels() && graph.labels().is_some_and(|all| all.iter().all(|y| y.abs() == 1));
    let float_labels =
        if are_like_signs && graph.class_names().is_none() { graph.label_values()? } else { graph.targets().cloned() };
    Ok(move |out: &mut dyn Seekable| {
        let mut archive = Archive(ZipWriter::new(out));
        for (name, edges) in graph.edge_lists() {
            let edges = edges.pairs();
            let ids = edges.iter().map(|edge| edge.0).chain(edges.iter().map(|edge| edge.1));
            archive.add(name, &[2, edges.len()], ids.map(i64::from))?;
        }
        for (node_type, count) in graph.node_count("").map(|count| ("", count)).into_iter().chain(graph.node_types()) {
            archive.add(&with_type("num_nodes", node_type), &[], [count as i64])?;
        }
        for (name, values) in graph.fields().filter_map(|(name, _)| Some((name, graph.field(name)?))) {
            let dimensions = if ["edge_weight", "edge_type"].contains(&name) && values.ncols() == 1 { 1 } else { 2 };
            match name == "edge_type" && values.iter().all(|value| value.fract() == 0.0) {
                true => archive.add(name, &values.shape()[..dimensions], values.iter().map(|&value| value as i64)),
                false => archive.add(name, &values.shape()[..dimensions], values.iter().copied()),
            }?;
        }
        for (name, own) in numbers {
            archive.add(name, &[own.len()], own.iter().copied().map(i64::from))?;
        }
        for (node_type, batch) in graph.batches() {
            archive.add(&with_type("batch", node_type), &[batch.len()], batch.iter().copied().map(i64::from))?;
        }
        archive.add_names(graph)?;
        if let Some(labels) = graph.labels().filter(|_| float_labels.is_none()) {
            archive.add("y", &[labels.len()], labels.iter().copied())?;
        }
        for (name, values) in float_labels.iter().map(|values| ("y", &**values)).chain(graph.values_of_pairs()) {
            archive.add(name, &[values.rows(), values.width()], values.to_array())?;
        }
        for (split, mask) in Split::ALL.into_iter().filter_map(|split| Some((split, graph.mask(split)?))) {
            archive.add(&format!("{}_mask", split.name()), &[mask.len()], mask.iter().copied())?;
        }
        archive.0.finish()?;
        graph.check_files_unchanged().map_err(io::Error::other)
    })
}

/// Writes named matrices.
pub fn write_matrices(path: &Path, matrices: &[(String, ndarray::Array2<f32>)]) -> Result<()> {
    write_atomically(path, |out| {
        let mut archive = Archive(ZipWriter::new(out));
        matrices.iter().try_for_each(|(name, matrix)| archive.add(name, matrix.shape(), matrix.iter().copied()))?;
        archive.0.finish()?;
        Ok(())
    })
}

struct Archive<W: io::Write + io::Seek>(ZipWriter<W>);

impl<W: io::Write + io::Seek> Archive<W> {
    fn start(&mut self, name: &str) -> io::Result<impl io::Write> {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
        self.0.start_file(format!("{name}.npy"), options)?;
        Ok(io::BufWriter::new(&mut self.0))
    }

    fn add_names(&mut self, graph: &Graph) -> io::Result<()> {
        for (node_type, count) in graph.node_sets() {
            let key = with_type(NODE_IDS, node_type);
            match graph.typed_node_ids(node_type) {
                Some(NodeIds::Numbers(numbers)) if numbers.iter().all(|&id| i64::try_from(id).is_ok()) => {
                    self.add(&key, &[numbers.len()], numbers.iter().map(|&id| id as i64))?
                }
                Some(_) => {
                    let ids = Vec::from_iter((0..count).map(|node| graph.typed_node_id(node_type, node)));
                    encode_texts(self.start(&key)?, &ids)?
                }
                None => {}
            }
        }
        let Vocabulary { columns, classes, relations } = &graph.vocabulary;
        let columns = columns.iter().map(|(field, names)| (with_type(COLUMN_NAMES, field), names));
        let classes = classes.iter().map(|(field, names)| (with_type(CLASS_NAMES, split_type(field).1), names));
        let relations = relations.iter().map(|names| (RELATION_NAMES.to_owned(), names));
        columns.chain(classes).chain(relations).try_for_each(|(key, names)| encode_texts(self.start(&key)?, names))
    }

    fn add<T: npyz::AutoSerialize>(
        &mut self,
        name: &str,
        shape: &[usize],
        values: impl IntoIterator<Item = T>,
    ) -> io::Result<()> {
        encode(self.start(name)?, shape, values)
    }
}
