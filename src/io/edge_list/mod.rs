//! Tables with an edge in each row, and perhaps its weight, relation, direction and features.

mod adjacency;
mod ambiguity;
mod columns;
mod networkx;
mod plain;
mod two_kinds;

use columns::Role;

use super::ReadOptions;
use super::register::{Entry, Register};
use super::text::{Id, Numbers, Place, Table, quoted};
use crate::error::{Place as _, Result, error};
use crate::graph::Names;
use crate::rounding::check_column;

/// The edges as the file has them.
#[derive(Default)]
pub struct Listed {
    /// Positions in `ids`, or if there are none the file's own numbers.
    pub edges: Vec<(u32, u32)>,
    /// In the order in which they first appear.
    pub ids: Vec<Entry>,
    pub values: EdgeValues,
    /// The header's words for the sources and the targets.
    pub end_words: Option<[String; 2]>,
    /// The place of the first row, if it may be a header of two names, since no other row has either.
    pub possible_header: Option<Place>,
    /// For people: what was understood.
    pub form: String,
}

/// Each list is empty, or has an entry for each edge.
#[derive(Default)]
pub struct EdgeValues {
    pub weights: Option<Vec<f32>>,
    pub relations: Option<Vec<u32>>,
    pub relation_names: Option<Names>,
    /// Row by row.
    pub features: Vec<f32>,
    pub feature_width: usize,
    pub feature_names: Option<Names>,
    pub unusable_features: Option<crate::Error>,
    /// Whether the file says that the edge runs both ways.
    pub undirected: Vec<bool>,
}

impl Listed {
    /// The id of an end of an edge.
    pub fn id(&self, end: u32) -> Id {
        self.ids.get(end as usize).map_or(Id::Number(end.into()), |entry| entry.id.clone())
    }

    pub fn has_node(&self, id: &Id) -> bool {
        match id.number().and_then(|number| u32::try_from(number).ok()) {
            Some(number) if self.ids.is_empty() => self.edges.iter().any(|edge| edge.0 == number || edge.1 == number),
            _ => self.ids.iter().any(|entry| entry.id == *id),
        }
    }
}

/// Reads text: delimited, or in one of NetworkX's two forms.
pub fn parse(text: &str, options: &ReadOptions) -> Result<Listed> {
    if options.adjacency_list || adjacency::is_by_networkx(text) {
        return adjacency::parse(text);
    }
    if networkx::is_edge_list(text) {
        return networkx::parse(text, options);
    }
    let mut table = Table::new(text, options.header, columns::names_both_ends)?;
    if options.header.is_none() && ambiguity::has_numbered_header_over_names(&table) {
        table = Table::new(text, Some(true), columns::names_both_ends)?;
    }
    let listed = of_table(&table, options);
    let listed = listed.map_err(|cause| adjacency::with_advice(cause, &table))?;
    let (roles, header) = (listed.form.clone(), if table.header.is_some() { "a" } else { "no" });
    Ok(Listed { form: format!("an edge list with {header} header, and {roles} between {}", table.separator), ..listed })
}

/// The `form` that it returns lists the roles of the columns.
pub fn of_table(table: &Table, options: &ReadOptions) -> Result<Listed> {
    let roles = columns::roles(table, options)?;
    let mut listed = match plain::parse(table, &roles) {
        Some(listed) => listed,
        None => read_rows(table, &roles, options)?,
    };
    let word_of = |end| Some(table.header.as_ref()?.words[roles.iter().position(|&role| role == end)?].clone());
    listed.end_words = word_of(Role::Source).zip(word_of(Role::Target)).map(Into::into);
    listed.form = format!("{roles:?}").to_lowercase();
    if table.is_text() && table.header.is_none() && options.header.is_none() {
        ambiguity::check_first_row(table, &mut listed)?;
    }
    if options.node_types.is_empty() {
        two_kinds::check(table, &roles, &listed)?;
    }
    Ok(listed)
}

/// Whether a cell of Gephi's column `Type` says that the edge runs both ways.
fn is_undirected(cell: &str) -> Option<bool> {
    let kinds = [("directed", false), ("undirected", true), ("mutual", true)];
    kinds.into_iter().find(|(word, _)| cell.eq_ignore_ascii_case(word)).map(|(_, both_ways)| both_ways)
}

fn read_rows(table: &Table, roles: &[Role], options: &ReadOptions) -> Result<Listed> {
    let (mut nodes, mut relations) = (Register::default(), Register::default());
    let mut numbers = Numbers::new(table.separator, options);
    let (mut edges, mut weights, mut types, mut features) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let mut undirected = Vec::new();
    table.for_each_row(|row| {
        let mut edge = (0, 0);
        for (column, role) in roles.iter().enumerate() {
            let cell = row.cell(column);
            match role {
                Role::Source => edge.0 = nodes.position(cell, row.place)?,
                Role::Target => edge.1 = nodes.position(cell, row.place)?,
                Role::Weight => weights.push(numbers.read(row.place, cell)? as f32),
                Role::Feature => features.push(numbers.read(row.place, cell)?),
                Role::Relation => types.push(relations.position(cell, row.place)?),
                Role::Direction => undirected.push(is_undirected(cell).ok_or_else(|| {
                    error!(Input, "expected Directed or Undirected as in other rows, found {}", quoted(cell))
                })?),
                Role::Skip => {}
            }
        }
        edges.push(edge);
        Ok(())
    })?;
    numbers.finish()?;
    if nodes.has_names() {
        table.refuse_comments_like_rows(|_| true)?;
    }
    let feature_columns: Vec<_> = (0..roles.len()).filter(|&column| roles[column] == Role::Feature).collect();
    let rounding = feature_columns.iter().enumerate().try_for_each(|(own, &column)| {
        check_column(edges.len(), |edge| features[edge * feature_columns.len() + own]).at(table.column_label(column))
    });
    // A format with attributes gives all its numbers as features, which the model may not want.
    let unusable_features = if table.is_text() { rounding.map(|()| None)? } else { rounding.err() };
    let (categories, has_relations) =
        (relations.categories(&options.relations, "relations")?, roles.contains(&Role::Relation));
    let values = EdgeValues {
        weights: roles.contains(&Role::Weight).then_some(weights),
        relations: has_relations.then(|| types.iter().map(|&own| categories.numbers[own as usize]).collect()),
        relation_names: categories.names.filter(|_| has_relations),
        features: features.iter().map(|&value| value as f32).collect(),
        feature_width: feature_columns.len(),
        feature_names: table.header.as_ref().and_then(|header| header.names_of(&feature_columns)),
        unusable_features,
        undirected,
    };
    Ok(Listed { edges, ids: nodes.entries, values, ..Listed::default() })
}
