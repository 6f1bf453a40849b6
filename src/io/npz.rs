//! A graph as NumPy's `.npz`, with PyG's field names.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read};
use std::path::Path;

use ndarray::ArrayView2;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::npy::{Array, encode};
use super::write_atomically;
use crate::error::{Place, Result, ensure, error};
use crate::graph::{Graph, Split};

pub const MAGIC: &[u8] = b"PK";

pub fn parse(bytes: &[u8]) -> Result<Graph> {
    let mut entries = unpack(bytes)?;
    let names = entries.keys().cloned().collect::<Vec<_>>().join(", ");
    let edge_index =
        entries.remove("edge_index").ok_or_else(|| error!(Input, "expected `edge_index`, found {names}"))?;
    let edge_index = Array::parse(&edge_index).at("edge_index")?;
    let ids = edge_index.to_integers().at("edge_index")?;
    let ids =
        ArrayView2::from_shape(edge_index.dimensions(), &ids).map_err(|cause| error!(Input, "edge_index: {cause}"))?;

    let rows_of =
        |name: &str| entries.get(name).map(|bytes| Array::parse(bytes).at(name).map(|array| array.dimensions().0));
    let nodes = match entries.get("num_nodes") {
        Some(bytes) => node_count(bytes).at("num_nodes")?,
        None => match rows_of("x").or_else(|| rows_of("batch")) {
            Some(rows) => rows?,
            None => ids.iter().max().map_or(0, |&last| last.saturating_add(1).max(0) as usize),
        },
    };
    entries.remove("num_nodes");

    let mut graph = Graph::from_edge_index(nodes, ids)?;
    for (name, bytes) in entries {
        match with_entry(graph.clone(), &name, &bytes) {
            Ok(extended) => graph = extended,
            Err(cause) if ["x", "batch"].contains(&name.as_str()) => return Err(cause),
            // Files carry all sorts of things. A bad one matters only to a model that reads it.
            Err(cause) => graph.set_unusable(&name, cause),
        }
    }
    Ok(graph)
}

fn unpack(bytes: &[u8]) -> Result<BTreeMap<String, Vec<u8>>> {
    let damaged = |cause: &dyn std::fmt::Display| error!(Input, "the archive is truncated or damaged: {cause}");
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(|cause| damaged(&cause))?;
    let mut entries = BTreeMap::new();
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(|cause| damaged(&cause))?;
        let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
        ensure!(
            !name.ends_with(".pkl"),
            "this is a PyTorch pickle, which is never loaded; save the graph's fields with `numpy.savez`"
        );
        let (name, size) = (name.trim_end_matches(".npy").to_owned(), entry.size());
        // Deflate cannot shrink by more than 1,032 to 1.
        ensure!(size / 1032 <= bytes.len() as u64, "{name}: it claims {size} bytes, more than the archive can hold");
        let mut data = Vec::new();
        data.try_reserve_exact(size as usize)
            .map_err(|_| error!(OutOfMemory, "{name}: cannot allocate {size} bytes"))?;
        // One byte more reaches the end, where the checksum is compared.
        entry.take(size + 1).read_to_end(&mut data).map_err(|cause| damaged(&cause)).at(&name)?;
        entries.insert(name, data);
    }
    Ok(entries)
}

fn node_count(bytes: &[u8]) -> Result<usize> {
    match Array::parse(bytes)?.to_integers()?[..] {
        [count] if count >= 0 => Ok(count as usize),
        ref other => Err(error!(Input, "expected one count, found {:?}", &other[..other.len().min(4)])),
    }
}

fn with_entry(mut graph: Graph, name: &str, bytes: &[u8]) -> Result<Graph> {
    let array = Array::parse(bytes).at(name)?;
    let column = || {
        ensure!(array.dimensions().1 == 1, "{name}: expected one column, found the shape {:?}", array.shape);
        array.to_integers().at(name)
    };
    if let Some(split) = Split::ALL.into_iter().find(|split| name.strip_suffix("_mask") == Some(split.name())) {
        let flags = column()?;
        ensure!(
            array.is_boolean() || flags.iter().all(|flag| (0..=1).contains(flag)),
            "{name}: expected true or false"
        );
        graph.set_mask(split, flags.iter().map(|&flag| flag != 0).collect());
        return Ok(graph);
    }
    match name {
        "y" => {
            graph.set_labels(column()?);
            Ok(graph)
        }
        "batch" => {
            let number = |(node, id): (usize, i64)| {
                u32::try_from(id)
                    .map_err(|_| error!(Input, "batch: node {node}: expected a graph's number, found {id}"))
            };
            graph.with_batch(&column()?.into_iter().enumerate().map(number).collect::<Result<Vec<_>>>()?)
        }
        _ => graph.with_matrix(name, array.to_matrix().at(name)?),
    }
}

/// Writes the graph with every field that it holds. Uncompressed, since that loads fastest.
pub fn write_graph(path: &Path, graph: &Graph) -> Result<()> {
    for (name, why) in graph.unusable_fields() {
        log::warn!("`{name}` is left out of {}: {why}", path.display());
    }
    write_atomically(path, |out| {
        let mut archive = Archive(ZipWriter::new(out));
        let (edges, nodes) = (graph.edges(), graph.num_nodes());
        let ids = edges.iter().map(|edge| edge.0).chain(edges.iter().map(|edge| edge.1));
        archive.add("edge_index", &[2, edges.len()], ids.map(i64::from))?;
        archive.add("num_nodes", &[], [nodes as i64])?;
        for (name, values) in graph.fields().filter_map(|(name, _)| Some((name, graph.field(name)?))) {
            let dimensions = if name == "edge_weight" && values.ncols() == 1 { 1 } else { 2 };
            archive.add(name, &values.shape()[..dimensions], values.iter().copied())?;
        }
        if let Some(members) = graph.batch() {
            let mut batch = vec![0; nodes];
            for (&node, &number) in members.indices().iter().zip(members.targets().iter()) {
                batch[node as usize] = i64::from(number);
            }
            archive.add("batch", &[nodes], batch)?;
        }
        if let Some(labels) = graph.labels() {
            archive.add("y", &[labels.len()], labels.iter().copied())?;
        }
        for (split, mask) in Split::ALL.into_iter().filter_map(|split| Some((split, graph.mask(split)?))) {
            archive.add(&format!("{}_mask", split.name()), &[mask.len()], mask.iter().copied())?;
        }
        archive.0.finish()?;
        Ok(())
    })
}

struct Archive<W: io::Write + io::Seek>(ZipWriter<W>);

impl<W: io::Write + io::Seek> Archive<W> {
    fn add<T: npyz::AutoSerialize>(
        &mut self,
        name: &str,
        shape: &[usize],
        values: impl IntoIterator<Item = T>,
    ) -> io::Result<()> {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
        self.0.start_file(format!("{name}.npy"), options)?;
        encode(io::BufWriter::new(&mut self.0), shape, values)
    }
}
