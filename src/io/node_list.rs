//! Chosen nodes, by the user's ids: with commas between them, in a table, or in a `.npy` of ids or a mask.

use std::collections::HashMap;
use std::path::Path;

use super::kind::{Kind, unpacked};
use super::node_table::is_id_word;
use super::text::text_from;
use super::text::{Header, Id, Table, lines, quoted};
use super::{Array, read};
use crate::error::{Place, Result, ensure, error};
use crate::graph::Graph;

/// Finds nodes by their ids.
pub struct NodeLookup {
    count: usize,
    /// Unless ids are positions.
    positions: Option<HashMap<String, u32>>,
}

impl NodeLookup {
    pub fn new(graph: &Graph, node_type: &str) -> Result<Self> {
        let count = graph.node_count(node_type)?;
        let positions = graph
            .typed_node_ids(node_type)
            .map(|_| (0..count).map(|node| (graph.typed_node_id(node_type, node), node as u32)).collect());
        Ok(Self { count, positions })
    }

    /// `source` is a file, or else ids with commas between them.
    pub fn chosen(&self, source: &Path) -> Result<Vec<u32>> {
        let Some(text) = source.to_str().filter(|_| !source.exists()) else {
            return self.parse(&read(source)?).in_file(source);
        };
        let nodes: Result<Vec<_>> = text.split(',').map(|id| self.find(id.trim())).collect();
        if text.contains(',') {
            nodes
        } else {
            nodes.at(format_args!("there is no file {}, so it is an id", quoted(text)))
        }
    }

    pub(super) fn as_written(&self, id: &str) -> Option<u32> {
        match &self.positions {
            Some(positions) => positions.get(id).copied(),
            None => id.parse().ok().filter(|&node: &u32| (node as usize) < self.count),
        }
    }

    fn find(&self, cell: &str) -> Result<u32> {
        let id = Id::of(cell)?.to_string();
        self.as_written(&id).ok_or_else(|| error!(Input, "the graph has no node {}", quoted(&id)))
    }

    pub fn parse(&self, bytes: &[u8]) -> Result<Vec<u32>> {
        let bytes = unpacked(bytes.into())?;
        let nodes = match Kind::of(&bytes)? {
            Kind::Npy => self.of_array(&Array::parse(&bytes)?),
            Kind::Text => self.of_text(&text_from(&bytes)),
            _ => Err(error!(Input, "expected ids in a text file or a .npy, found an archive")),
        }?;
        ensure!(!nodes.is_empty(), "expected at least one node, found none");
        Ok(nodes)
    }

    fn of_array(&self, array: &Array) -> Result<Vec<u32>> {
        let values = array.to_integers()?;
        ensure!(array.shape.contains(&values.len()) || values.len() == 1, "expected one list, found {:?}", array.shape);
        if array.is_boolean() {
            ensure!(values.len() == self.count, "expected a mask of {} nodes, found {}", self.count, values.len());
            return Ok(values.iter().zip(0..).filter(|(is_set, _)| **is_set != 0).map(|(_, node)| node).collect());
        }
        self.refuse_mask(values.iter().map(|value| (0..2).contains(value)))?;
        let node = |(entry, id): (usize, &i64)| self.find(&id.to_string()).at(format_args!("entry {entry}"));
        values.iter().enumerate().map(node).collect()
    }

    /// Read as ids, it would give nodes 0 and 1 over and over.
    fn refuse_mask(&self, mut are_bits: impl ExactSizeIterator<Item = bool>) -> Result<()> {
        let is_mask = are_bits.len() == self.count && self.count > 2 && are_bits.all(|is_bit| is_bit);
        ensure!(!is_mask, "it has a 0 or a 1 for each node; save a mask as a .npy of booleans, or list the ids");
        Ok(())
    }

    fn of_text(&self, text: &str) -> Result<Vec<u32>> {
        let is_id = |word: &String| word.is_empty() || is_id_word(word);
        // A name on a line of its own may hold spaces and commas.
        let is_heading =
            |(at, line): &(usize, &str)| *at == 0 && is_id(&line.to_lowercase()) && self.as_written(line).is_none();
        let whole_lines = lines(text).map(|(_, line)| line.trim()).enumerate().filter(|line| !is_heading(line));
        let mut nodes =
            whole_lines.map(|(_, line)| self.as_written(line)).collect::<Option<Vec<_>>>().unwrap_or_default();
        if nodes.is_empty() {
            let table = Table::new(text, None, |header| header.words.iter().any(is_id))?;
            // pandas' index has no name, and counts the rows.
            let named = |header: &Header| header.words.iter().position(|word| is_id(word) && !word.is_empty());
            let is_one_row = table.header.is_none() && lines(table.body()).count() == 1;
            let columns = match table.header.as_ref().and_then(named) {
                Some(column) => column..column + 1,
                None if table.width == 1 || is_one_row => 0..table.width,
                None => return Err(error!(Input, "expected one column, or one headed `id`, found {}", table.width)),
            };
            table.for_each_row(|row| {
                columns.clone().try_for_each(|at| self.find(row.cell(at)).map(|node| nodes.push(node)))
            })?;
            if self.positions.iter().flat_map(HashMap::keys).any(|id| id.starts_with(['#', '%'])) {
                table.refuse_comments_like_rows(|_| true)?;
            }
        }
        let bits = ["0", "1"].map(|bit| self.as_written(bit));
        self.refuse_mask(nodes.iter().map(|&node| bits.contains(&Some(node)))).map(|()| nodes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::NodeIds;

    #[test]
    fn nodes_are_found_by_id_however_they_are_listed() {
        let numbered = NodeLookup::new(&Graph::from_edges(9, []).unwrap(), "").unwrap();
        let texts = [
            "7\n3\n7",
            "\u{feff}ID\r\n7.0\r\n\r\n \"3\"\r\n7\r\n",
            "7, 3, 7",
            "# picked\n7\n3\n7\n",
            ",node\n0,7\n1,3\n2,7",
        ];
        texts.iter().for_each(|text| assert_eq!(numbered.parse(text.as_bytes()).unwrap(), [7, 3, 7], "{text:?}"));
        let failure = |text: &str| numbered.parse(text.as_bytes()).unwrap_err().to_string();
        assert_eq!(failure("1\n9\n"), "line 2: the graph has no node \"9\"");
        assert!(failure("1,2\n3,4\n").contains("one column") && failure(&"0\n1\n1\n".repeat(3)).contains("mask"));

        let names = NodeIds::Names(["Ada L.", "name", "Bo, Jr."].map(str::to_owned).into());
        let named = NodeLookup::new(&Graph::from_edges(3, []).unwrap().with_node_ids(names), "").unwrap();
        assert_eq!(named.parse(b"Node\nBo, Jr.\nAda L.\n").unwrap(), [2, 0]);
        assert_eq!(named.parse(b"name\nAda L.\n").unwrap(), [1, 0]);
        assert_eq!(named.chosen(Path::new("Ada L., name")).unwrap(), [0, 1]);
    }
}
