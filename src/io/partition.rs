//! Files with a part for each node or edge.

use std::io::Write;
use std::path::Path;

use super::kind::{Kind, unpacked};
use super::outputs::as_text;
use super::text::text_from;
use super::text::{Id, Table, quoted};
use super::{Array, NodeLookup, npy, read, write_atomically};
use crate::error::{Place, Result, ensure, error};
use crate::graph::{Graph, MOST_PARTS, Partition};

fn write_numbers(path: &Path, numbers: &[u32]) -> Result<()> {
    write_atomically(path, |out| npy::encode(out, &[numbers.len()], numbers.iter().copied().map(i64::from)))
}

fn has_own_order(graph: &Graph) -> bool {
    graph.node_ids().is_some_and(|ids| !ids.are_consecutive())
}

/// As a `.npy`, or as a `.csv` with the user's ids.
pub fn write_owners(path: &Path, graph: &Graph, partition: &Partition) -> Result<()> {
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csv")) {
        if has_own_order(graph) {
            log::warn!("{} has no ids, so its entries are in wgnn's order; a .csv has them", path.display());
        }
        return write_numbers(path, &partition.owners);
    }
    graph.node_count("").in_file(path)?;
    write_atomically(path, |out| {
        writeln!(out, "id,part")?;
        let mut owners = partition.owners.iter().enumerate();
        owners.try_for_each(|(node, part)| writeln!(out, "{},{part}", as_text(&graph.node_id(node))))
    })
}

pub fn write_edge_parts(path: &Path, partition: &Partition) -> Result<()> {
    write_numbers(path, &Vec::from_iter(partition.edge_parts()))
}

/// What [`write_owners`] wrote for an earlier form of this graph. New nodes have no part.
pub fn read_owners(path: &Path, graph: &Graph) -> Result<Vec<Option<u32>>> {
    parse_owners(&read(path)?, graph).in_file(path)
}

pub(super) fn parse_owners(bytes: &[u8], graph: &Graph) -> Result<Vec<Option<u32>>> {
    let bytes = unpacked(bytes.into())?;
    match Kind::of(&bytes)? {
        Kind::Npy => by_position(&Array::parse(&bytes)?, graph),
        Kind::Text => by_id(&text_from(&bytes), graph),
        _ => Err(error!(Input, "expected parts in a .npy or a .csv, found an archive")),
    }
}

fn part_named(text: &str) -> Result<u32> {
    let part = Id::of(text)?.to_string().parse().ok().filter(|&part: &u32| (part as usize) < MOST_PARTS);
    part.ok_or_else(|| error!(Input, "expected a part from 0 to {}, found {}", MOST_PARTS - 1, quoted(text)))
}

fn by_position(array: &Array, graph: &Graph) -> Result<Vec<Option<u32>>> {
    let (parts, nodes) = (array.to_integers()?, graph.num_nodes());
    ensure!(array.shape.contains(&parts.len()), "expected one list, found the shape {:?}", array.shape);
    ensure!(
        !has_own_order(graph),
        "new edges can change the order of this graph's ids, so expected a .csv, which has them"
    );
    // A new node of one type would shift those of the next.
    let may_grow = graph.node_types().count() <= 1;
    ensure!(
        parts.len() == nodes || may_grow && parts.len() < nodes,
        "the graph has {nodes} nodes, and this has {}",
        parts.len()
    );
    let part = |node: usize| parts.get(node).map(|part| part_named(&part.to_string()).at(format_args!("entry {node}")));
    (0..nodes).map(|node| part(node).transpose()).collect()
}

fn by_id(text: &str, graph: &Graph) -> Result<Vec<Option<u32>>> {
    let (lookup, mut owners, mut gone) = (NodeLookup::new(graph, "")?, vec![None; graph.num_nodes()], 0);
    let table = Table::new(text, None, |header| header.words.iter().any(|word| word == "part"))?;
    let column = |name: &str| {
        let found = table.header.iter().flat_map(|header| &header.words).position(|word| word == name);
        found.ok_or_else(|| error!(Input, "expected columns headed `id` and `part`"))
    };
    let (ids, parts) = (column("id")?, column("part")?);
    table.for_each_row(|row| {
        let (id, part) = (Id::of(row.cell(ids))?.to_string(), part_named(row.cell(parts))?);
        // An id that looks like a formula was written with a mark.
        let node = lookup.as_written(&id).or_else(|| lookup.as_written(id.strip_prefix('\'')?));
        gone += usize::from(node.is_none());
        let before = node.and_then(|node| owners[node as usize].replace(part));
        ensure!(before.is_none(), "the node {} comes twice", quoted(&id));
        Ok(())
    })?;
    ensure!(owners.iter().any(Option::is_some), "it has none of the graph's nodes");
    if gone > 0 {
        log::warn!("{gone} nodes of the earlier partition are not in the graph");
    }
    Ok(owners)
}
