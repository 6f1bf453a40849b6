//! Named attributes of nodes or edges, as GraphML, GEXF and NetworkX have them: any item may lack any attribute.

use std::collections::HashMap;

use super::edge_list::{self, Listed};
use super::text::{Table, TableWriter, is_missing, is_number, quoted};
use super::{Column, ReadOptions};
use crate::error::{Result, ensure, setting};

/// Attributes are written out as a full table, so their number multiplies the size of the file.
const MAX_EMPTY_CELLS: usize = if cfg!(fuzzing) { 1 << 16 } else { 1 << 28 };

const RELATION_NAMES: [&str; 6] = ["relation", "rel", "edge_type", "type", "kind", "predicate"];

struct Item {
    line: usize,
    /// Each with its column.
    cells: Vec<(usize, String)>,
}

#[derive(Default)]
pub struct Attributes {
    pub names: Vec<String>,
    /// For each column, the value of an item that has none.
    pub defaults: Vec<String>,
    columns: HashMap<String, usize>,
    items: Vec<Item>,
}

impl Attributes {
    /// Returns the column of this name, which is added if it is new.
    pub fn column(&mut self, name: &str) -> Result<usize> {
        if let Some(&column) = self.columns.get(name) {
            return Ok(column);
        }
        ensure!(self.names.len() < 1 << 16, "expected at most 65,536 attributes, found more");
        self.columns.insert(name.to_owned(), self.names.len());
        self.names.push(name.to_owned());
        self.defaults.push(String::new());
        Ok(self.names.len() - 1)
    }

    pub fn begin_row(&mut self, line: usize) {
        self.items.push(Item { line, cells: Vec::new() });
    }

    /// Sets an attribute of the latest row.
    pub fn set(&mut self, column: usize, value: &str) {
        if let Some(item) = self.items.last_mut() {
            item.cells.push((column, value.trim().to_owned()));
        }
    }

    /// What each column holds, over all items.
    pub fn contents(&self) -> Vec<Content> {
        let mut contents = vec![Content { values: 0, has_words: false }; self.names.len()];
        for (column, cell) in self.items.iter().flat_map(|item| &item.cells).filter(|(_, cell)| !is_missing(cell)) {
            contents[*column].values += 1;
            contents[*column].has_words |= !is_number(cell);
        }
        for (content, default) in contents.iter_mut().zip(&self.defaults).filter(|(_, default)| !default.is_empty()) {
            *content = Content { values: self.items.len(), has_words: content.has_words || !is_number(default) };
        }
        contents
    }

    /// Whether two items have the same value in this column.
    pub fn has_repeats(&self, column: usize) -> bool {
        let mut seen = std::collections::HashSet::new();
        let mut cells = self.items.iter().flat_map(|item| &item.cells).filter(|cell| cell.0 == column);
        cells.any(|(_, cell)| !seen.insert(cell))
    }

    /// A table of the `leading` columns, whose cells `lead` gives for each item, and then of all attributes.
    pub fn table<'a, const N: usize>(
        &self,
        leading: [&str; N],
        lead: impl Fn(usize) -> [&'a str; N],
    ) -> Result<Table<'static>> {
        let written: usize = self.items.iter().map(|item| item.cells.len()).sum();
        let (items, width) = (self.items.len(), self.names.len());
        ensure!(
            items.saturating_mul(width) <= MAX_EMPTY_CELLS + written,
            "{items} items with {width} attributes would be a table of more than 2^28 empty cells"
        );
        let mut writer =
            TableWriter::new(leading.iter().map(|&name| name.to_owned()).chain(self.names.clone()).collect());
        let mut cells = Vec::new();
        for (number, item) in self.items.iter().enumerate() {
            cells.clear();
            cells.extend(self.defaults.iter().map(String::as_str));
            item.cells.iter().for_each(|(column, cell)| cells[*column] = cell);
            writer.push(
                Some(item.line),
                lead(number).into_iter().map(str::as_bytes).chain(cells.iter().map(|cell| cell.as_bytes())),
            )?;
        }
        writer.finish()
    }
}

#[derive(Clone, Copy)]
pub struct Content {
    /// The number of items that have a value.
    pub values: usize,
    pub has_words: bool,
}

pub struct EdgeRecord {
    pub source: String,
    pub target: String,
    pub is_undirected: bool,
}

/// `attributes` has a row for each edge. `weight` is its weight, a name such as `relation` its relation, and the
/// other numbers that every edge has are its features.
pub fn edges_of(edges: &[EdgeRecord], mut attributes: Attributes, options: &ReadOptions) -> Result<Listed> {
    ensure!(options.columns.is_empty(), "{} is for tables, and this file names what it holds", setting("columns"));
    let (mut columns, mut has_weights, mut has_relations) = (vec![Column::Source, Column::Target], false, false);
    let mut weight_of_one = None;
    for (column, (name, content)) in attributes.names.iter().zip(attributes.contents()).enumerate() {
        let (word, is_complete) = (name.to_lowercase(), content.values == edges.len());
        columns.push(match word.as_str() {
            _ if content.values == 0 => Column::Skip,
            "weight" if !std::mem::replace(&mut has_weights, true) => {
                weight_of_one = attributes.defaults[column].is_empty().then_some(column);
                Column::Weight
            }
            _ if is_complete
                && RELATION_NAMES.contains(&word.as_str())
                && !std::mem::replace(&mut has_relations, true) =>
            {
                Column::Relation
            }
            "id" | "key" | "networkx_key" | "edge id" => Column::Skip,
            _ if !content.has_words && (is_complete || options.empty.is_some()) && !is_time(&word) => Column::Feature,
            _ => {
                log::warn!("the edges' attribute {} is left out: it is no feature that every edge has", quoted(name));
                Column::Skip
            }
        });
    }
    // NetworkX and Gephi give an edge without a weight the weight 1.
    if let Some(column) = weight_of_one {
        attributes.defaults[column] = "1".to_owned();
    }
    let table = attributes.table(["source", "target"], |edge| [edges[edge].source.as_str(), &edges[edge].target])?;
    let mut listed = edge_list::of_table(&table, &ReadOptions { columns, ..options.clone() })?;
    ensure!(listed.edges.len() == edges.len(), "expected a source and a target for each edge");
    if edges.iter().any(|edge| edge.is_undirected) {
        listed.values.undirected = edges.iter().map(|edge| edge.is_undirected).collect();
    }
    Ok(listed)
}

fn is_time(word: &str) -> bool {
    ["time", "timestamp", "date"].contains(&word)
}
