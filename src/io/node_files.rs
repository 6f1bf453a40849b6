//! The files of features and labels: where each comes from, and which nodes it belongs to.

use std::path::Path;

use super::edge_list::Listed;
use super::join::{self, Side, with_table};
use super::node_table::{Content, NodeTable, Request, RowCount, select};
use super::text::{Header, Id};
use super::{ReadOptions, npy, read};
use crate::error::{Place, Result, ensure, error, setting};
use crate::graph::Graph;
use crate::matrix::Matrix;

#[derive(Clone, Copy)]
enum Source<'a> {
    File(&'a Path),
    Bytes(&'a [u8]),
}

pub struct NodeFiles<'a> {
    pub options: &'a ReadOptions,
    graph: Option<&'a Path>,
    /// The features come first, since they decide the number of nodes.
    tables: Vec<(Content, Source<'a>)>,
    /// Whether one file holds the features and the labels.
    is_one_file: bool,
}

fn in_source<T>(result: Result<T>, source: Source) -> Result<T> {
    if let Source::File(path) = source { result.in_file(path) } else { result }
}

impl<'a> NodeFiles<'a> {
    pub fn of(graph: &'a Path, options: &'a ReadOptions) -> Self {
        let features = options.features.as_deref();
        let labels = options.labels.as_deref().or(features.filter(|_| options.label_column.is_some()));
        let is_same =
            |(a, b): (&Path, &Path)| a == b || a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b));
        let files = [(Content::Features, features), (Content::Labels, labels)];
        let tables = files.into_iter().filter_map(|(content, path)| Some((content, Source::File(path?)))).collect();
        Self { options, graph: Some(graph), tables, is_one_file: features.zip(labels).is_some_and(is_same) }
    }

    pub fn in_memory(table: Option<(&'a [u8], Content)>, options: &'a ReadOptions) -> Self {
        let tables = Vec::from_iter(table.map(|(bytes, content)| (content, Source::Bytes(bytes))));
        Self { options, graph: None, tables, is_one_file: false }
    }

    pub fn in_graph_file<T>(&self, result: Result<T>) -> Result<T> {
        match self.graph {
            Some(path) => result.in_file(path),
            None => result,
        }
    }

    fn has(&self, content: Content) -> bool {
        self.tables.iter().any(|table| table.0 == content)
    }

    fn read(
        &self,
        content: Content,
        source: Source,
        rows: RowCount,
        has_node: &dyn Fn(&Id) -> bool,
    ) -> Result<NodeTable> {
        let options = self.options;
        let request = Request { content, options, holds_both: self.is_one_file, rows, has_node };
        let takes_all = content == Content::Features && options.feature_columns.is_empty() && !self.is_one_file;
        match source {
            Source::Bytes(bytes) => NodeTable::parse(bytes, request),
            Source::File(path) => match (options.maps_features && takes_all).then(|| npy::mapped(path)).flatten() {
                Some(values) => Ok(NodeTable::by_position(values)),
                None => NodeTable::parse(&read(path)?, request).in_file(path),
            },
        }
    }

    /// Of several node `types`, the one that a table is about: its id column or else its file is named after it.
    /// `aliases` are the edge list's own words for the types.
    fn type_of(&self, source: Source, id_word: Option<&str>, types: &[&str], aliases: &[String]) -> Result<usize> {
        let file = if let Source::File(path) = source {
            path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
        } else {
            String::new()
        };
        let named_in = |text: &str| {
            let is_named = |own: &usize| {
                let alias = aliases
                    .get(*own)
                    .map(|alias| alias.strip_suffix("id").unwrap_or(alias))
                    .filter(|alias| alias.len() > 2);
                text.contains(&types[*own].to_lowercase()) || alias.is_some_and(|alias| text.contains(alias))
            };
            let named: Vec<_> = (0..types.len()).filter(is_named).collect();
            (named.len() == 1).then(|| named[0])
        };
        let advice = || format!("head its ids like `{0}_id`, or put `{0}` in its name", types[0]);
        let found = id_word.and_then(named_in).or_else(|| named_in(&file)).or((types.len() == 1).then_some(0));
        in_source(
            found.ok_or_else(|| {
                error!(Input, "it may be about any of the node types {}; {}", types.join(", "), advice())
            }),
            source,
        )
    }

    /// Finds which of the node `types` a table is about, before its rows can be held against those nodes.
    fn find_type(&self, content: Content, source: Source, types: &[&str], aliases: &[String]) -> Result<usize> {
        let id_word = || self.read(content, source, RowCount::AtLeast(0), &|_| true).ok()?.id_word;
        self.type_of(source, (types.len() > 1).then(id_word).flatten().as_deref(), types, aliases)
    }

    fn refuse_columns_without_a_table(&self) -> Result<()> {
        ensure!(
            self.options.feature_columns.is_empty() || self.has(Content::Features),
            "{} needs a table: give {}",
            setting("feature_columns"),
            setting("features")
        );
        self.refuse_label_column_without_a_table()
    }

    fn refuse_label_column_without_a_table(&self) -> Result<()> {
        ensure!(
            self.options.label_column.is_none() || self.has(Content::Labels),
            "{} needs a table: give {}",
            setting("label_column"),
            setting("labels")
        );
        Ok(())
    }

    /// Makes the graph of an edge list, whose nodes are those of its edges and those of the tables.
    pub fn join_to_list(&self, listed: Listed) -> Result<Graph> {
        self.refuse_columns_without_a_table()?;
        let ids = self.options.ids;
        let types: Vec<_> = match &self.options.node_types[..] {
            [sources, targets] if sources != targets => vec![sources.as_str(), targets],
            _ => vec![""],
        };
        let sides = (types.len() == 2).then(|| Side::both(&listed));
        let aliases = listed.end_words.as_ref().map_or(&[][..], |words| words);
        let mut tables: Vec<(usize, NodeTable)> = Vec::new();
        for &(content, source) in &self.tables {
            let own = self.find_type(content, source, &types, aliases)?;
            let side = sides.as_ref().map(|sides| &sides[own]);
            let rows = match tables.iter().find(|(other, _)| *other == own) {
                Some((_, features)) if features.ids.is_none() => RowCount::Exactly(features.values.rows()),
                Some((_, features)) => RowCount::AtLeast(features.values.rows()),
                None => RowCount::AtLeast(side.map_or_else(|| join::mentioned(&listed), Side::mentioned).reach(ids)),
            };
            let has_node = |id: &Id| side.map_or_else(|| listed.has_node(id), |side| side.has_node(id));
            let table = self.read(content, source, rows, &has_node)?;
            tables.push((own, table));
        }
        let first_of = |own: usize| tables.iter().find(|table| table.0 == own).map(|table| &table.1);
        let graph = match sides {
            Some(sides) => join::typed_graph_of(listed, sides, [types[0], types[1]], [0, 1].map(first_of), ids),
            None => join::graph_of(listed, first_of(0), ids),
        };
        self.tables.iter().zip(tables).try_fold(
            self.in_graph_file(graph)?,
            |graph, (&(content, source), (own, table))| {
                in_source(with_table(graph, types[own], content, table, self.options.empty), source)
            },
        )
    }

    /// Joins the tables to a graph whose nodes are settled.
    pub fn join_to_graph(&self, graph: Graph) -> Result<Graph> {
        self.tables.iter().try_fold(graph, |graph, &(content, source)| {
            let types: Vec<_> = graph.node_sets().map(|(name, _)| name).collect();
            let node_type = types[self.find_type(content, source, &types, &[])?].to_owned();
            let nodes = graph.node_count(&node_type)?;
            let rows = match content {
                Content::Labels if !graph.batches().is_empty() => RowCount::NodesOrGraphs(nodes, graph.num_graphs()),
                _ => RowCount::Exactly(nodes),
            };
            let has_node = |id: &Id| match graph.typed_node_ids(&node_type) {
                Some(_) => {
                    (0..nodes).map(|node| graph.typed_node_id(&node_type, node)).any(|own| own == id.to_string())
                }
                None => id.number().is_some_and(|number| number < nodes as u64),
            };
            let table = self.read(content, source, rows, &has_node)?;
            in_source(with_table(graph, &node_type, content, table, self.options.empty), source)
        })
    }

    /// Applies the choice of columns to the graph's own `x`, if no other file has the features.
    pub fn with_chosen_columns(&self, graph: Graph) -> Result<Graph> {
        let items = &self.options.feature_columns;
        self.refuse_label_column_without_a_table()?;
        if items.is_empty() || self.has(Content::Features) {
            return Ok(graph);
        }
        let choose = || {
            let (x, header) =
                (&graph.stored_field("x")?.values, graph.column_names("x").map(|names| Header::new(names.to_vec())));
            let columns = select(items, header.as_ref(), x.width())?;
            let values = Matrix::from_fn(x.rows(), columns.len(), |row, own| x.row(row)[columns[own]])?;
            Ok(NodeTable {
                names: header.and_then(|header| header.names_of(&columns)),
                ..NodeTable::by_position(values)
            })
        };
        let table = self.in_graph_file(choose().at(setting("feature_columns")))?;
        with_table(graph, "", Content::Features, table, None)
    }
}
