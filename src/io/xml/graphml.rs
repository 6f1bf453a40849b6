//! GraphML, as NetworkX, igraph, Gephi and yEd write it.

use std::collections::HashMap;

use super::Document;
use super::reader::Reader;
use crate::error::{Result, ensure, error};
use crate::io::attributes::{Attributes, EdgeRecord};
use crate::io::text::quoted;

/// The column of each `key` that names an attribute, by the key's id. A key for drawings has none.
type Keys = HashMap<String, Option<usize>>;

/// Reads the children of `<graphml>`.
pub fn parse(reader: &mut Reader) -> Result<Document> {
    let mut document = Document { form: "GraphML", ..Document::default() };
    let (mut node_keys, mut edge_keys, mut graphs) = (Keys::new(), Keys::new(), 0);
    while let Some(element) = reader.child()? {
        match element.name() {
            "key" => {
                let (id, owner) = (element.require("id")?, element.get("for")?.unwrap_or_else(|| "all".to_owned()));
                let name = element.get("attr.name")?.or(element.get("yfiles.type")?.is_none().then(|| id.clone()));
                let mut default = String::new();
                while let Some(child) = reader.child()? {
                    let text = reader.text()?;
                    if child.name() == "default" {
                        default = text.trim().to_owned();
                    }
                }
                let nodes = ("node", &mut node_keys, &mut document.node_attributes);
                for (kind, keys, attributes) in [nodes, ("edge", &mut edge_keys, &mut document.edge_attributes)] {
                    if owner == kind || owner == "all" {
                        // NetworkX gives one name several keys if its values have several types.
                        let column = name.as_deref().map(|name| attributes.column(name)).transpose()?;
                        column
                            .filter(|_| !default.is_empty())
                            .inspect(|&column| attributes.defaults[column].clone_from(&default));
                        keys.insert(id.clone(), column);
                    }
                }
            }
            "graph" => {
                graphs += 1;
                ensure!(graphs == 1, "expected one graph, found a second; save each in a file of its own");
                let is_undirected = element.get("edgedefault")?.is_some_and(|kind| kind == "undirected");
                read_graph(reader, &mut document, [&node_keys, &edge_keys], is_undirected)?;
            }
            _ => reader.skip()?,
        }
    }
    ensure!(graphs == 1, "expected a `graph` element, found none");
    Ok(document)
}

fn read_graph(
    reader: &mut Reader,
    document: &mut Document,
    [node_keys, edge_keys]: [&Keys; 2],
    is_undirected: bool,
) -> Result<()> {
    while let Some(element) = reader.child()? {
        match element.name() {
            "node" => {
                document.nodes.push(element.require("id")?);
                read_data(reader, node_keys, &mut document.node_attributes)?;
            }
            "edge" => {
                let is_undirected =
                    element.get("directed")?.map_or(is_undirected, |flag| flag == "false" || flag == "0");
                let (source, target) = (element.require("source")?, element.require("target")?);
                document.edges.push(EdgeRecord { source, target, is_undirected });
                read_data(reader, edge_keys, &mut document.edge_attributes)?;
            }
            "hyperedge" => {
                return Err(error!(Input, "hyperedges are not read; make each a node, with an edge to each member"));
            }
            _ => reader.skip()?,
        }
    }
    Ok(())
}

/// Reads the children of a node or an edge into a new row.
fn read_data(reader: &mut Reader, keys: &Keys, attributes: &mut Attributes) -> Result<()> {
    attributes.begin_row(reader.line());
    while let Some(element) = reader.child()? {
        ensure!(
            element.name() != "graph",
            "graphs within nodes are not read; remove the groups, and keep their members"
        );
        if element.name() != "data" {
            reader.skip()?;
            continue;
        }
        let key = element.require("key")?;
        match keys.get(&key).ok_or_else(|| error!(Input, "no `key` declares the attribute {}", quoted(&key)))? {
            Some(column) => attributes.set(*column, &reader.text()?),
            None => reader.skip()?,
        }
    }
    Ok(())
}
