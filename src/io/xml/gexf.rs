//! GEXF, as Gephi and NetworkX write it. A dynamic graph is read with all its edges, whenever they exist.

use std::collections::{HashMap, HashSet};

use super::Document;
use super::reader::{Element, Reader};
use crate::error::{Result, ensure, error};
use crate::io::attributes::{Attributes, EdgeRecord};
use crate::io::text::quoted;

/// The column of each attribute, by its id.
type Columns = HashMap<String, usize>;

/// Reads the children of `<gexf>`.
pub fn parse(reader: &mut Reader) -> Result<Document> {
    let mut document = None;
    while let Some(element) = reader.child()? {
        if element.name() == "graph" {
            ensure!(document.is_none(), "expected one graph, found a second; save each in a file of its own");
            document = Some(read_graph(reader, &element)?);
        } else {
            reader.skip()?;
        }
    }
    document.ok_or_else(|| error!(Input, "expected a `graph` element, found none"))
}

fn read_graph(reader: &mut Reader, graph: &Element) -> Result<Document> {
    let mut document = Document { form: "GEXF", ..Document::default() };
    let (mut node_columns, mut edge_columns) = (Columns::new(), Columns::new());
    // The specification's default is undirected.
    let is_directed = graph.get("defaultedgetype")?.is_some_and(|kind| kind == "directed");
    while let Some(section) = reader.child()? {
        match section.name() {
            "attributes" if section.require("class")? == "node" => {
                declare(reader, &mut node_columns, &mut document.node_attributes)?
            }
            "attributes" if section.require("class")? == "edge" => {
                declare(reader, &mut edge_columns, &mut document.edge_attributes)?
            }
            "nodes" => {
                while let Some(node) = reader.child()? {
                    document.nodes.push(node.require("id")?);
                    read_values(reader, &node, &["label"], &node_columns, &mut document.node_attributes)?;
                }
            }
            "edges" => {
                while let Some(edge) = reader.child()? {
                    let is_undirected = edge.get("type")?.map_or(!is_directed, |kind| kind != "directed");
                    let (source, target) = (edge.require("source")?, edge.require("target")?);
                    document.edges.push(EdgeRecord { source, target, is_undirected });
                    read_values(reader, &edge, &["weight", "kind"], &edge_columns, &mut document.edge_attributes)?;
                }
            }
            _ => reader.skip()?,
        }
    }
    Ok(document)
}

/// Reads the children of `<attributes>`.
fn declare(reader: &mut Reader, columns: &mut Columns, attributes: &mut Attributes) -> Result<()> {
    while let Some(attribute) = reader.child()? {
        let id = attribute.require("id")?;
        let column = attributes.column(&attribute.get("title")?.unwrap_or_else(|| id.clone()))?;
        columns.insert(id, column);
        while let Some(child) = reader.child()? {
            let text = reader.text()?;
            if child.name() == "default" {
                attributes.defaults[column] = text.trim().to_owned();
            }
        }
    }
    Ok(())
}

/// Reads a node or an edge into a new row: the `built_in` attributes of its tag, and its `<attvalues>`.
fn read_values(
    reader: &mut Reader,
    item: &Element,
    built_in: &[&str],
    columns: &Columns,
    attributes: &mut Attributes,
) -> Result<()> {
    attributes.begin_row(reader.line());
    for name in built_in {
        if let Some(value) = item.get(name)? {
            let column = attributes.column(name)?;
            attributes.set(column, &value);
        }
    }
    let mut seen = HashSet::new();
    while let Some(child) = reader.child()? {
        ensure!(
            !["nodes", "edges"].contains(&child.name()),
            "graphs within nodes are not read; remove the groups, and keep their members"
        );
        if child.name() != "attvalues" {
            reader.skip()?;
            continue;
        }
        while let Some(value) = reader.child()? {
            let id = value.get("for")?.map_or_else(|| value.require("id"), Ok)?;
            let column = match columns.get(&id) {
                Some(&column) => column,
                // Gephi does not declare a weight that changes over time.
                None if id == "weight" => attributes.column(&id)?,
                None => return Err(error!(Input, "no `attribute` declares {}", quoted(&id))),
            };
            // No one of its values is the attribute's, so it can be no feature, weight or label.
            let cell = if seen.insert(column) { value.require("value")? } else { "changes over time".to_owned() };
            attributes.set(column, &cell);
            reader.skip()?;
        }
    }
    Ok(())
}
