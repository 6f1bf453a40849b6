//! A folder with a graph for each part, of which a rank loads only its own.

use std::collections::BTreeMap;
use std::io::{Read, Seek, Write};
use std::path::Path;

use serde::Deserialize;

use super::atomic::PendingFolder;
use super::{Array, npz, read};
use crate::checksum::Checksum;
use crate::communicator::Communicator;
use crate::error::{Place, Result, ensure, error};
use crate::graph::{Graph, LocalPartition, Part, Partition, Split, WholeGraph, split_type};
use crate::json::read_versioned;
use crate::matrix::Matrix;

const FORMAT: u64 = 1;
const MANIFEST: &str = "partition.json";
const SKELETON: &str = "nodes.npz";

#[derive(Deserialize)]
struct Manifest {
    method: String,
    nodes: usize,
    edges: usize,
    files: Vec<String>,
    graph_checksum: u32,
    file_checksums: BTreeMap<String, u32>,
}

impl Partition {
    /// Writes a graph file for each part of `graph`, with its halo, for the ranks of an MPI job to load.
    ///
    /// The folder must be new or empty. It gets all of its files or none.
    pub fn save_parts(&self, folder: impl AsRef<Path>, graph: &Graph) -> Result<()> {
        self.check_graph(graph).and_then(|()| save_parts(folder.as_ref(), graph, self))
    }
}

fn save_parts(folder: &Path, graph: &Graph, partition: &Partition) -> Result<()> {
    if folder.read_dir().map_or(folder.exists(), |mut entries| entries.next().is_some()) {
        return Err(error!(Input, "expected a new or empty folder")).in_file(folder);
    }
    if let Some((name, _)) = graph.fields().find(|(name, _)| ["n_id", "n_part"].contains(&split_type(name).0)) {
        return Err(error!(Input, "the graph has a field `{name}`, a name that saved parts use; rename it"));
    }
    let (mut pending, mut checksums) = (PendingFolder::new(folder), BTreeMap::new());
    let mut write = |name: &str, graph: &Graph, numbers: &[(String, Vec<u32>)]| {
        let encode = npz::graph_encoder(&folder.join(name), graph, numbers)?;
        let mut file = pending.write(name, |out| encode(out))?;
        let mut bytes = Vec::new();
        let read_back = file.rewind().and_then(|()| file.read_to_end(&mut bytes));
        read_back.map_err(|cause| error!(Io, "cannot read it back: {cause}")).in_file(&folder.join(name))?;
        checksums.insert(name.to_owned(), checksum_of(&bytes));
        Ok(())
    };
    let files: Vec<_> = (0..partition.shares.len()).map(|part| format!("part-{part}.npz")).collect();
    for (file, part) in files.iter().zip(0..) {
        let Part { graph, numbers } = partition.part(graph, part)?;
        write(file, &graph, &numbers)?;
    }
    write(SKELETON, &graph.skeleton()?, &[])?;
    let manifest = serde_json::json!({
        "format": FORMAT,
        "method": partition.method,
        "nodes": partition.owners.len(),
        "edges": partition.edge_parts().count(),
        "parts": partition.quality()?.parts,
        "files": files,
        "graph_checksum": Checksum::of_graph(graph),
        "file_checksums": checksums,
    });
    pending.write(MANIFEST, |out| writeln!(out, "{manifest:#}"))?;
    pending.publish()
}

pub fn has_saved_parts(folder: &Path) -> bool {
    folder.join(MANIFEST).is_file()
}

/// The whole graph's ids, labels and masks.
pub fn load_skeleton(folder: &Path) -> Result<Graph> {
    let bytes = Manifest::load(folder)?.read(folder, SKELETON)?;
    Graph::from_bytes(&bytes).in_file(&folder.join(SKELETON))
}

/// This rank's part.
pub fn load_part(folder: &Path, world: &dyn Communicator) -> Result<Graph> {
    let manifest = Manifest::load(folder)?;
    manifest.check(world).in_file(&folder.join(MANIFEST))?;
    let file = &manifest.files[world.rank()];
    let (path, bytes) = (folder.join(file), manifest.read(folder, file)?);
    let arrays = npz::unpack(&bytes).in_file(&path)?;
    drop(bytes);
    manifest.part(arrays, world).in_file(&path)
}

fn checksum_of(bytes: &[u8]) -> u32 {
    let mut sum = Checksum::default();
    sum.words(bytes);
    sum.sum()
}

impl Manifest {
    fn load(folder: &Path) -> Result<Self> {
        let path = folder.join(MANIFEST);
        read_versioned(&read(&path)?, FORMAT).in_file(&path)
    }

    fn read(&self, folder: &Path, file: &str) -> Result<Vec<u8>> {
        let path = folder.join(file);
        let bytes = read(&path)?;
        match self.file_checksums.get(file) == Some(&checksum_of(&bytes)) {
            true => Ok(bytes),
            false => Err(error!(Input, "it is not the file that `{MANIFEST}` was written with")).in_file(&path),
        }
    }

    fn check(&self, world: &dyn Communicator) -> Result<()> {
        world.agree("the graph", &format!("one with the checksum {:08x}", self.graph_checksum))?;
        world.agree(
            "the partition",
            &format!("one with the checksum {:08x}", checksum_of(format!("{:?}", self.file_checksums).as_bytes())),
        )?;
        let (parts, ranks) = (self.files.len(), world.ranks());
        ensure!(parts == ranks, "it has {parts} parts for {ranks} ranks; save as many, or give the whole graph");
        ensure!(
            self.method != "vertex-cut",
            "a run keeps each edge with its target; use another {}",
            crate::error::setting("method")
        );
        let is_inside = |file: &String| Path::new(file).file_name().is_some_and(|name| name == file.as_str());
        ensure!(self.files.iter().all(is_inside), "files: expected names in the same folder");
        Ok(())
    }

    fn part(&self, mut arrays: BTreeMap<String, Vec<u8>>, world: &dyn Communicator) -> Result<Graph> {
        let mut list = |name: &str| {
            let absent = || error!(Input, "it has no `{name}`; a graph with node types must be given whole");
            let numbers = Array::parse(&arrays.remove(name).ok_or_else(absent)?)?.to_integers().at(name)?;
            let number = |&number: &i64| u32::try_from(number).ok().filter(|&number| (number as usize) < self.nodes);
            let numbers = numbers.iter().map(number).collect::<Option<Vec<_>>>();
            numbers.ok_or_else(|| error!(Input, "{name}: expected numbers from 0 to below {}", self.nodes))
        };
        let (numbers, owners) = (list("n_id")?, list("n_part")?);
        let mut graph = npz::graph(arrays, None)?;
        let nodes = graph.num_nodes();
        ensure!([numbers.len(), owners.len()] == [nodes; 2], "expected `n_id` and `n_part` for {nodes} nodes");
        let is_plain = graph.edge_lists().count() == 1 && graph.batches().is_empty();
        ensure!(is_plain, "a batch of graphs, or a graph with several lists of edges, must be given whole");
        let whole = WholeGraph { checksum: self.graph_checksum, nodes: self.nodes, edges: self.edges };
        let local = LocalPartition::new(world, &graph, &numbers, owners, whole)?;
        // A part always has ids, which are the whole graph's positions if that had none.
        let has_own_ids = numbers.iter().enumerate().any(|(node, number)| graph.node_id(node) != number.to_string());
        if world.sum(has_own_ids.into())? == 0 {
            graph = graph.without_node_ids();
        }
        // Numbers that happen to be whole in this part were read as classes.
        let are_numbers = world.sum(graph.targets().is_some().into())? > 0;
        if let Some(labels) = graph.labels().filter(|_| are_numbers) {
            graph.set_targets(Matrix::from_fn(labels.len(), 1, |row, _| labels[row] as f32)?)?;
        }
        for split in Split::ALL {
            if let Some(mask) = graph.mask(split) {
                graph
                    .set_mask(split, mask.iter().enumerate().map(|(node, &is_in)| is_in && node < local.own).collect());
            }
        }
        Ok(graph.into_saved_part(numbers, local))
    }
}
