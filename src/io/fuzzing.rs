//! One entry to every parser, for the fuzzer and for the inputs that it has found.

use super::node_table::Content;
use super::text::{Gaps, matrix};
use super::{Column, Ids, NodeLookup, ReadOptions, Sample, graph, partition};
use crate::error::Result;
use crate::graph::Graph;
use crate::nn::{Model, Weights};

/// The first two bytes pick the parser and its options. It must return, whatever the rest is.
pub fn read_as_anything(input: &[u8]) -> Result<()> {
    let [parser, flags, bytes @ ..] = input else { return Ok(()) };
    let is_set = |bit: u8| flags >> bit & 1 == 1;
    let options = ReadOptions {
        ids: [None, Some(Ids::FromZero), Some(Ids::FromOne), Some(Ids::Names)][usize::from(flags % 4)],
        header: is_set(2).then_some(is_set(3)),
        features_header: is_set(2).then_some(is_set(3)),
        id_column: is_set(4).then_some(is_set(3)),
        empty: is_set(5).then_some(0.0),
        columns: if is_set(6) {
            vec![Column::Source, Column::Relation, Column::Target, Column::Feature]
        } else {
            Vec::new()
        },
        node_types: if parser & 8 != 0 { vec!["user".to_owned(), "item".to_owned()] } else { Vec::new() },
        adjacency_list: parser & 16 != 0,
        feature_columns: if parser & 32 != 0 { vec!["a".to_owned(), "2-3".to_owned()] } else { Vec::new() },
        label_column: (parser & 64 != 0).then(|| "2".to_owned()),
        ..ReadOptions::new()
    };
    let content = if is_set(7) { Content::Labels } else { Content::Features };
    let text = String::from_utf8_lossy(bytes);
    match parser % 8 {
        0 => graph::from_bytes(bytes, None, &options)?.undirected()?.transposed().map(drop),
        1 => graph::from_bytes(b"0 1\n1 2", Some((bytes, content)), &options).map(drop),
        2 => {
            let (edges, table) = text.split_once('~').unwrap_or_default();
            graph::from_bytes(edges.as_bytes(), Some((table.as_bytes(), content)), &options).map(drop)
        }
        3 if is_set(7) => NodeLookup::new(&Graph::from_edges(9, [])?, "")?.parse(bytes).map(drop),
        3 if is_set(6) => partition::parse_owners(bytes, &Graph::from_edges(9, [])?).map(drop),
        3 => matrix(bytes, Gaps::Unknown).map(drop),
        4 => Model::from_bytes(bytes).map(drop),
        5 => Model::from_description(&text, Weights::new()).map(drop),
        6 => Sample::parse(bytes).map(drop),
        _ => Graph::generate(&text).map(drop),
    }
}
