//! The graph of a document, with features and labels from the attributes of its nodes.

use super::Document;
use crate::error::{Place, Result, ensure, setting};
use crate::graph::Graph;
use crate::io::ReadOptions;
use crate::io::attributes::edges_of;
use crate::io::join::{self, with_table};
use crate::io::node_table::{Content, NodeTable, Request, RowCount, select};
use crate::io::register::Register;
use crate::io::text::Header;

/// Attributes that hold a class, unless each node has its own, as it has of Gephi's `label`.
const LABEL_NAMES: [&str; 5] = ["label", "class", "target", "category", "y"];

/// Unless columns are chosen, the features are the nodes' numeric attributes.
pub fn graph_of(document: Document, options: &ReadOptions) -> Result<Graph> {
    let Document { nodes: ids, node_attributes: attributes, edges, edge_attributes, .. } = document;
    let table = attributes.table(["id"], |node| [ids[node].as_str()])?;
    let mut nodes = Register::default();
    table.for_each_row(|row| {
        let (count, position) = (nodes.entries.len(), nodes.position(row.cell(0), row.place)? as usize);
        ensure!(position == count, "the id `{}` is on {} too", row.cell(0), nodes.entries[position].place);
        Ok(())
    })?;
    ensure!(nodes.entries.len() == ids.len(), "expected an id for each node, found an empty one");
    let mut graph = join::graph_of_declared(edges_of(&edges, edge_attributes, options)?, &nodes)?;

    let (header, contents) = (Header::new(attributes.names.clone()), attributes.contents());
    let choose = |items: &[String], origin| select(items, Some(&header), contents.len()).at(origin);
    let has_other_labels = options.labels.is_some() || options.features.is_some() && options.label_column.is_some();
    // Beside `x`, `y` is a coordinate.
    let is_label = |column: &usize| {
        let word = header.words[*column].as_str();
        LABEL_NAMES.contains(&word)
            && !(word == "y" && header.words.iter().any(|other| other == "x"))
            && attributes.has_repeats(*column)
    };
    let label = match &options.label_column {
        Some(item) if !has_other_labels => {
            choose(std::slice::from_ref(item), setting("label_column"))?.first().copied()
        }
        _ => (0..contents.len()).find(is_label),
    };
    let is_chosen = !options.feature_columns.is_empty() && options.features.is_none();
    let is_feature = |column: &usize| {
        let is_a_name = ["id", "name", "label"].contains(&header.words[*column].as_str());
        contents[*column].values > 0 && !contents[*column].has_words && Some(*column) != label && !is_a_name
    };
    let features = if is_chosen {
        choose(&options.feature_columns, setting("feature_columns"))?
    } else {
        (0..contents.len()).filter(is_feature).collect()
    };
    let label = label.filter(|label| options.label_column.is_some() || !features.contains(label));
    ensure!(
        !label.is_some_and(|label| features.contains(&label)),
        "the column of labels is among the {}, so a model would be shown its answers",
        setting("feature_columns")
    );

    for (content, columns) in [(Content::Features, features), (Content::Labels, Vec::from_iter(label))] {
        let request =
            Request { content, options, holds_both: true, rows: RowCount::Exactly(ids.len()), has_node: &|_| true };
        if columns.is_empty() {
            continue;
        }
        // The table's first column holds the ids.
        match NodeTable::of_attributes(&table, columns.iter().map(|column| column + 1).collect(), request) {
            Ok(own) => graph = with_table(graph, "", content, own, options.empty)?,
            // Features that nobody chose matter only to a model that reads them.
            Err(cause) if content == Content::Features && !is_chosen => graph.set_unusable("x", cause),
            Err(cause) => return Err(cause),
        }
    }
    Ok(graph)
}
