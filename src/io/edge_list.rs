//! Text with an edge on each line, and perhaps its weight, relation and features.

use std::collections::HashMap;

use super::text::{Id, Numbers, Row, Table, quoted};
use super::{Column, ReadOptions, plain_edges};
use crate::error::{Result, ensure, error};
use crate::graph::{Graph, Names, check_size};
use crate::matrix::Matrix;

const NAMES: [(Column, &str); 5] = [
    (
        Column::Source,
        "source src from fromnodeid fromnode fromid sourceid srcid sourcenode start startid head subject u row node1 id1",
    ),
    (
        Column::Target,
        "target dst dest destination to tonodeid tonode toid targetid dstid targetnode end endid tail object v col node2 id2",
    ),
    (Column::Weight, "weight weights edgeweight w value"),
    (Column::Relation, "relation rel edgetype type predicate relationtype"),
    // pandas' index.
    (Column::Skip, ""),
];

/// The edges as the file has them.
#[derive(Default)]
pub struct Listed {
    /// Positions in `ids`, or if there are none the file's own numbers.
    pub edges: Vec<(u32, u32)>,
    /// In the order in which they first appear, each with that line.
    pub ids: Vec<(Id, usize)>,
    pub values: EdgeValues,
    /// For people: what was understood.
    pub form: String,
}

#[derive(Default)]
pub struct EdgeValues {
    pub weights: Option<Vec<f32>>,
    relations: Option<Vec<u32>>,
    relation_names: Option<Names>,
    features: Vec<f32>,
}

impl EdgeValues {
    pub fn put_on(self, mut graph: Graph) -> Result<Graph> {
        if let Some(weights) = self.weights {
            graph = graph.with_edge_weights(&weights)?;
        }
        if let Some(relations) = self.relations {
            graph = graph.with_edge_types(&relations)?;
            graph.vocabulary.relations = self.relation_names;
        }
        let (edges, width) = (graph.num_edges(), self.features.len() / graph.num_edges().max(1));
        if width == 0 {
            return Ok(graph);
        }
        graph.with_matrix(
            "edge_attr",
            Matrix::from_fn(edges, width, |edge, column| self.features[edge * width + column])?,
        )
    }
}

fn role_of(word: &str) -> Option<Column> {
    NAMES.into_iter().find(|(_, names)| names.split(' ').any(|name| name == word)).map(|(role, _)| role)
}

fn names_both_ends(header: &[String]) -> bool {
    [Column::Source, Column::Target].iter().all(|&end| header.iter().any(|word| role_of(word) == Some(end)))
}

fn roles(table: &Table, options: &ReadOptions) -> Result<Vec<Column>> {
    let (width, ends) = (table.width, [Column::Source, Column::Target]);
    let advice = "say what each column holds, as in `--columns source,target,skip`";
    ensure!(width >= 2, "line {}: expected a source and a target, found one cell", table.first_line);
    let roles = match &table.header {
        _ if !options.columns.is_empty() => options.columns.clone(),
        Some(header) => {
            let is_positional = |at: usize| {
                at < 2
                    && !header
                        .iter()
                        .any(|word| role_of(word).is_some_and(|role| ends.contains(&role)) || word.is_empty())
            };
            let unknown = |word| {
                log::warn!("the column {} is of no known kind, and is left out; {advice}", quoted(word));
                Column::Skip
            };
            let role =
                |(at, word)| if is_positional(at) { ends[at] } else { role_of(word).unwrap_or_else(|| unknown(word)) };
            header.iter().map(String::as_str).enumerate().map(role).collect()
        }
        None if width == 2 || width == 3 && !table.may_have_header => {
            [&ends[..], &[Column::Weight]].concat()[..width].to_vec()
        }
        None => return Err(error!(Input, "line {}: it has {width} columns and no header; {advice}", table.first_line)),
    };
    ensure!(roles.len() == width, "`--columns`: expected {width}, one for each in the file, found {}", roles.len());
    let count = |wanted| roles.iter().filter(|&&role| role == wanted).count();
    let is_sound = ends.map(count) == [1, 1] && count(Column::Weight) <= 1 && count(Column::Relation) <= 1;
    ensure!(is_sound, "expected one source, one target, and at most one weight and one relation; {advice}");
    Ok(roles)
}

/// Numbers each distinct id in turn.
#[derive(Default)]
pub struct Register {
    positions: HashMap<Id, u32>,
    pub ids: Vec<(Id, usize)>,
}

impl Register {
    pub fn number(&mut self, row: &Row, column: usize) -> Result<u32> {
        let id = Id::of(row.cell(column))?;
        if let Some(&position) = self.positions.get(&id) {
            return Ok(position);
        }
        check_size(self.ids.len() + 1, 0)?;
        self.ids.push((id.clone(), row.line));
        self.positions.insert(id, self.ids.len() as u32 - 1);
        Ok(self.ids.len() as u32 - 1)
    }

    /// The number that a model knows each by: its own, its place among the `known` names, or else its rank.
    pub fn as_categories(&self, what: &str, known: &[String]) -> Result<(Vec<u32>, Option<Names>)> {
        let own = |(id, _): &(Id, usize)| {
            if let &Id::Number(number @ ..=0xFF_FFFF) = id { Some(number as u32) } else { None }
        };
        if let (Some(numbers), []) = (self.ids.iter().map(own).collect(), known) {
            return Ok((numbers, None));
        }
        let mut names = known.to_vec();
        if names.is_empty() {
            names.extend(self.ids.iter().map(|(id, _)| id.to_string()));
            names.sort();
            let first: Vec<_> = names.iter().take(8).map(|name| quoted(name)).collect();
            log::warn!("the {} {what} are numbered from 0 in sorted order: {}", names.len(), first.join(", "));
        }
        let places: HashMap<_, _> = names.iter().cloned().zip(0..).collect();
        let place = |(id, line): &(Id, usize)| {
            places
                .get(&id.to_string())
                .copied()
                .ok_or_else(|| error!(Input, "line {line}: `{id}` is not among the `--{what}`"))
        };
        Ok((self.ids.iter().map(place).collect::<Result<_>>()?, Some(names.into())))
    }
}

/// `is_node` knows the ids that other files have.
pub fn parse(text: &str, options: &ReadOptions, is_node: impl Fn(&Id) -> bool) -> Result<Listed> {
    let table = Table::new(text, options.header, names_both_ends)?;
    let roles = roles(&table, options)?;
    let (names, header) = (format!("{roles:?}").to_lowercase(), if table.header.is_some() { "a" } else { "no" });
    let form = format!("an edge list with {header} header, and {names} between {}", table.separator);
    if let Some(plain) = plain_edges::parse(&table, &roles) {
        return Ok(Listed { form, ..plain });
    }

    let (mut nodes, mut relations, mut numbers) =
        (Register::default(), Register::default(), Numbers::new(table.separator, options));
    let (mut edges, mut weights, mut types, mut features) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    table.for_each_row(|row| {
        let mut edge = (0, 0);
        for (column, role) in roles.iter().enumerate() {
            match role {
                Column::Source => edge.0 = nodes.number(&row, column)?,
                Column::Target => edge.1 = nodes.number(&row, column)?,
                Column::Weight => weights.push(numbers.read(row.line, row.cell(column))?),
                Column::Feature => features.push(numbers.read(row.line, row.cell(column))?),
                Column::Relation => types.push(relations.number(&row, column)?),
                Column::Skip => {}
            }
        }
        edges.push(edge);
        Ok(())
    })?;
    numbers.finish()?;
    if nodes.ids.iter().any(|(id, _)| matches!(id, Id::Name(_))) {
        table.refuse_comments_like_rows()?;
    }
    let recurs = |node: u32| {
        is_node(&nodes.ids[node as usize].0) || edges[1..].iter().any(|edge| edge.0 == node || edge.1 == node)
    };
    if let Some(&(source, target)) =
        edges.first().filter(|edge| table.may_have_header && !recurs(edge.0) && !recurs(edge.1))
    {
        let [source, target] = [source, target].map(|node| &nodes.ids[node as usize].0);
        let fix = "say which with `--header yes` or `--header no`";
        return Err(error!(
            Input,
            "line {}: `{source}` and `{target}` may be a header or an edge; {fix}", table.first_line
        ));
    }
    let (categories, relation_names) = relations.as_categories("relations", &options.relations)?;
    let values = EdgeValues {
        weights: roles.contains(&Column::Weight).then_some(weights),
        relations: roles
            .contains(&Column::Relation)
            .then(|| types.iter().map(|&own| categories[own as usize]).collect()),
        relation_names,
        features,
    };
    Ok(Listed { edges, ids: nodes.ids, values, form })
}
