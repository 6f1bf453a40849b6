//! GraphML and GEXF: nodes and edges with named attributes.

mod gexf;
mod graph;
mod graphml;
mod reader;

pub use graph::graph_of;
use reader::{Event, Reader};

use super::attributes::{Attributes, EdgeRecord};
use super::text::quoted;
use crate::error::{Place, Result, error};

/// What both formats hold.
#[derive(Default)]
pub struct Document {
    pub form: &'static str,
    /// The ids of the nodes. `node_attributes` has a row for each.
    pub nodes: Vec<String>,
    pub node_attributes: Attributes,
    pub edges: Vec<EdgeRecord>,
    pub edge_attributes: Attributes,
}

/// Whether the text begins as XML does, and not as a list of names in angle brackets.
pub fn is_one(text: &str) -> bool {
    ["<?xml", "<!", "<graphml", "<gexf", "<html"].iter().any(|start| text.trim_start().starts_with(start))
}

pub fn parse(text: &str) -> Result<Document> {
    let mut reader = Reader::new(text);
    let mut read = || match reader.next()? {
        Some(Event::Open(root)) if root.name() == "graphml" => graphml::parse(&mut reader),
        Some(Event::Open(root)) if root.name() == "gexf" => gexf::parse(&mut reader),
        Some(Event::Open(root)) if root.name().eq_ignore_ascii_case("html") => {
            Err(error!(Input, "this is a web page, and no graph; download the file itself"))
        }
        Some(Event::Open(root)) => Err(error!(
            Input,
            "this is XML with the root {}, which is not read; export it as GraphML or GEXF",
            quoted(root.name())
        )),
        _ => Err(error!(Input, "expected GraphML or GEXF, found no element")),
    };
    read().at(format_args!("line {}", reader.line()))
}
