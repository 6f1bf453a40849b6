//! What a field's name says about it, as in PyG: `x.author`, `edge_attr.author.writes.paper`.

/// The edges that layers walk unless they name others.
pub const MAIN_EDGES: &str = "edge_index";

/// What a field has one row for.
#[derive(Debug, PartialEq)]
pub enum Owner<'a> {
    /// The nodes of this type, which is empty in a graph without types.
    Nodes(&'a str),
    /// The edges of the list with this name.
    Edges(String),
    Graphs,
    /// It has as many rows as it likes.
    Itself,
}

/// The field's own name, and the node or edge type that follows it.
pub fn split_type(name: &str) -> (&str, &str) {
    name.split_once('.').unwrap_or((name, ""))
}

pub fn with_type(field: &str, kind: &str) -> String {
    if kind.is_empty() { field.to_owned() } else { format!("{field}.{kind}") }
}

pub fn owner_of(name: &str) -> Owner<'_> {
    match split_type(name) {
        (field, kind) if field.starts_with("edge_") => Owner::Edges(with_type(MAIN_EDGES, kind)),
        ("y", edge_type) if edge_type.contains('.') => Owner::Edges(with_type(MAIN_EDGES, edge_type)),
        (field, _) if field.starts_with("graph_") => Owner::Graphs,
        (field, _) if field.starts_with("list_") && field.ends_with("_values") => Owner::Itself,
        (_, kind) => Owner::Nodes(kind),
    }
}

/// The types of the sources and the targets, if the name is that of a list of edges.
pub fn ends_of(name: &str) -> Option<(&str, &str)> {
    let (field, kind) = split_type(name);
    let ends = match kind.split('.').collect::<Vec<_>>()[..] {
        [""] => Some(("", "")),
        [source, _, target] if !source.is_empty() && !target.is_empty() => Some((source, target)),
        _ => None,
    };
    ends.filter(|_| is_edge_list(field))
}

pub fn is_edge_list(name: &str) -> bool {
    let field = split_type(name).0;
    field.starts_with("edge_") && field.ends_with("_index")
}
