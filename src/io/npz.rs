//! A graph as NumPy's `.npz`, with PyG's field names.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Cursor, Read};
use std::path::Path;

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::kind::MAX_UNPACKED_BYTES;
use super::npy::{Array, encode, encode_texts, texts};
use super::{graph_from_arrays, write_atomically};
use crate::error::{Place, Result, ensure, error};
use crate::graph::{Graph, MAIN_EDGES, NodeIds, Split, with_type};

/// The ids that a text file gave the nodes.
pub const NODE_IDS: &str = "node_ids";

pub fn is_one(bytes: &[u8]) -> bool {
    matches!(bytes, [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..])
}

pub fn graph(mut arrays: BTreeMap<String, Vec<u8>>) -> Result<Graph> {
    let ids = arrays.remove(NODE_IDS).map(|bytes| node_ids(&bytes).at(NODE_IDS)).transpose()?;
    let graph = graph_from_arrays(arrays.iter().map(|(name, bytes)| (name.clone(), Array::parse(bytes))).collect())?;
    let Some(ids) = ids else { return Ok(graph) };
    let (nodes, distinct) = (graph.node_count("").at(NODE_IDS)?, BTreeSet::from_iter(&ids).len());
    ensure!(
        [ids.len(), distinct] == [nodes; 2],
        "{NODE_IDS}: expected {nodes} that all differ, found {distinct} among {}",
        ids.len()
    );
    let number = |id: &String| id.parse().ok().filter(|number: &u64| number.to_string() == *id);
    Ok(graph.with_node_ids(ids.iter().map(number).collect::<Option<_>>().map_or(NodeIds::Names(ids), NodeIds::Numbers)))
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

/// Writes the graph with every field that it holds. Uncompressed, since that loads fastest.
pub fn write_graph(path: &Path, graph: &Graph) -> Result<()> {
    write_graph_with(path, graph, &[])
}

/// With further named lists of numbers.
pub fn write_graph_with(path: &Path, graph: &Graph, numbers: &[(String, Vec<u32>)]) -> Result<()> {
    for (name, why) in graph.unusable_fields().filter(|(name, _)| *name != MAIN_EDGES) {
        log::warn!("`{name}` is left out of {}: {why}", path.display());
    }
    write_atomically(path, |out| {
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
        match graph.node_ids() {
            Some(NodeIds::Numbers(numbers)) if numbers.iter().all(|&id| i64::try_from(id).is_ok()) => {
                archive.add(NODE_IDS, &[numbers.len()], numbers.iter().map(|&id| id as i64))?
            }
            Some(_) => encode_texts(
                archive.start(NODE_IDS)?,
                &Vec::from_iter((0..graph.num_nodes()).map(|node| graph.node_id(node))),
            )?,
            None => {}
        }
        if let Some(labels) = graph.labels() {
            archive.add("y", &[labels.len()], labels.iter().copied())?;
        }
        if let Some(targets) = graph.targets().map(|targets| targets.to_array()) {
            archive.add("y", targets.shape(), targets.iter().copied())?;
        }
        for (split, mask) in Split::ALL.into_iter().filter_map(|split| Some((split, graph.mask(split)?))) {
            archive.add(&format!("{}_mask", split.name()), &[mask.len()], mask.iter().copied())?;
        }
        archive.0.finish()?;
        Ok(())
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

    fn add<T: npyz::AutoSerialize>(
        &mut self,
        name: &str,
        shape: &[usize],
        values: impl IntoIterator<Item = T>,
    ) -> io::Result<()> {
        encode(self.start(name)?, shape, values)
    }
}
