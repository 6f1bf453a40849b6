//! Which column of a node table holds the ids, and which the features or the labels.

use std::collections::HashSet;

use super::{Content, Request, select};
use crate::Error;
use crate::error::{Place, Result, ensure, error, setting};
use crate::io::text::{Header, Id, Table, is_missing, is_number};

/// The later ones give way to the earlier: beside `id`, a `name` or an `index` is no id.
const ID_WORDS: [&str; 8] = ["id", "nodeid", "node", "vertexid", "vertex", "nodename", "name", "index"];
const LABEL_WORDS: [&str; 6] = ["label", "labels", "class", "y", "target", "category"];

pub fn is_id_word(word: &str) -> bool {
    ID_WORDS.contains(&word)
}

/// Whether the words of a row show that it is a header.
pub fn is_header(header: &Header, request: Request) -> bool {
    let words = &header.words;
    let is_label = |word: &String| request.content == Content::Labels && LABEL_WORDS.contains(&word.as_str());
    let mut chosen = request.options.feature_columns.iter().chain(&request.options.label_column);
    words.len() > 1 && (is_id_word(&words[0]) || header.before_id(0).is_some())
        || words.len() <= 2 && words.iter().any(is_label)
        || chosen.any(|name| !is_number(name) && header.names.contains(name))
}

pub struct Layout {
    pub ids: Option<usize>,
    pub values: Vec<usize>,
}

/// What the user chose of a table.
struct Chosen {
    features: Option<Vec<usize>>,
    label: Option<usize>,
}

impl Chosen {
    fn of(header: Option<&Header>, width: usize, request: Request) -> Result<Self> {
        let (options, has) = (request.options, |content| request.holds_both || request.content == content);
        let features = (has(Content::Features) && !options.feature_columns.is_empty())
            .then(|| select(&options.feature_columns, header, width).at(setting("feature_columns")))
            .transpose()?;
        let label = match options.label_column.as_ref().filter(|_| has(Content::Labels)) {
            Some(item) => match select(std::slice::from_ref(item), header, width).at(setting("label_column"))?[..] {
                [column] => Some(column),
                ref several => {
                    return Err(error!(Input, "expected one column, found {}", several.len()))
                        .at(setting("label_column"));
                }
            },
            None if has(Content::Labels) && (width > 2 || request.holds_both) => {
                let words = header.iter().flat_map(|header| header.words.iter().enumerate());
                let named: Vec<_> = words.filter(|(_, word)| LABEL_WORDS.contains(&word.as_str())).collect();
                (named.len() == 1).then(|| named[0].0)
            }
            None => None,
        };
        let is_both = label.zip(features.as_ref()).is_some_and(|(label, features)| features.contains(&label));
        ensure!(
            !is_both,
            "the column of labels is among the {}, so a model would be shown its answers",
            setting("feature_columns")
        );
        Ok(Self { features, label })
    }

    fn contains(&self, column: usize) -> bool {
        self.label == Some(column) || self.features.as_ref().is_some_and(|features| features.contains(&column))
    }
}

/// The columns to take of an array, unless that is all of them.
pub fn of_matrix(width: usize, request: Request) -> Result<Option<Vec<usize>>> {
    let Chosen { features, label } = Chosen::of(None, width, request)?;
    Ok(match request.content {
        Content::Labels => label.map(|column| vec![column]),
        Content::Features => {
            features.or_else(|| label.map(|label| (0..width).filter(|&column| column != label).collect()))
        }
    })
}

/// What a whole column holds.
pub struct Survey {
    pub rows: usize,
    /// The number of cells that are neither numbers nor missing.
    pub names: usize,
    pub is_whole: bool,
    pub is_distinct: bool,
    /// The first value, if each later one is one more.
    counts_from: Option<u64>,
    /// A few of its values.
    examples: Vec<Id>,
}

impl Survey {
    /// Leaves out the first `skipped` rows.
    pub fn of(table: &Table, column: usize, skipped: usize) -> Result<Self> {
        let mut survey =
            Self { rows: 0, names: 0, is_whole: true, is_distinct: true, counts_from: None, examples: Vec::new() };
        let (mut seen, mut to_skip) = (HashSet::new(), skipped);
        table.for_each_row(|row| {
            if to_skip > 0 {
                to_skip -= 1;
                return Ok(());
            }
            let (cell, position) = (row.cell(column), survey.rows as u64);
            let id = Id::of(cell).ok();
            let number = id.as_ref().and_then(Id::number);
            survey.counts_from = if position == 0 {
                number
            } else {
                survey.counts_from.filter(|first| number == first.checked_add(position))
            };
            survey.rows += 1;
            survey.names += usize::from(!is_number(cell) && !is_missing(cell));
            survey.is_whole &= number.is_some();
            survey.examples.extend(id.clone().filter(|_| survey.rows.is_power_of_two() && survey.rows <= 16));
            survey.is_distinct = survey.is_distinct && id.is_some_and(|id| seen.insert(id));
            Ok(())
        })?;
        Ok(survey)
    }

    pub fn is_mostly_names(&self) -> bool {
        2 * self.names > self.rows
    }
}

impl Layout {
    pub fn of(table: &Table, request: Request) -> Result<Self> {
        let header = table.header.as_ref();
        let chosen = Chosen::of(header.or(table.comment.as_ref()), table.width, request)?;
        let is_index =
            |column: usize| header.is_some_and(|header| header.is_index(column) || header.words[column] == "index");
        let ids = id_column(table, &chosen, request)?;
        let others =
            (0..table.width).filter(|&column| Some(column) != ids && !is_index(column) && Some(column) != chosen.label);
        let others: Vec<_> = others.collect();
        let values = match request.content {
            Content::Features => chosen.features.unwrap_or(others),
            Content::Labels => {
                let values = chosen.label.map_or(others, |label| vec![label]);
                ensure!(
                    values.len() <= 1,
                    "it has {} columns beside any ids; say which holds the labels with {}",
                    values.len(),
                    setting("label_column")
                );
                values
            }
        };
        ensure!(!values.is_empty(), "expected a column beside the ids, found none");
        Ok(Self { ids, values })
    }
}

fn id_column(table: &Table, chosen: &Chosen, request: Request) -> Result<Option<usize>> {
    let header = table.header.as_ref();
    let index = header.and_then(|header| (0..table.width).find(|&column| header.is_index(column)));
    let is_free = |column: &usize| !chosen.contains(*column);
    let first = (0..table.width).find(|&column| !header.is_some_and(|header| header.is_index(column)));
    let is_for_this_table =
        request.content == Content::Features || request.holds_both || request.options.features.is_none();
    match request.options.id_column.filter(|_| is_for_this_table) {
        Some(true) if table.width > 1 => return Ok(Some(0)),
        Some(false) => return Ok(None),
        _ => {}
    }
    let named = |word: &&str| header?.words.iter().position(|own| own == word).filter(is_free);
    let named = ID_WORDS.iter().find_map(named).filter(|_| table.width > 1);
    let is_frame_index = |column: usize| header.is_some_and(|header| header.words[column] == "index");
    if let Some(column) = named.filter(|&column| !is_frame_index(column)) {
        return Ok(Some(column));
    }
    let (index, first) = match named {
        Some(column) => (Some(column), (0..table.width).find(|&other| other != column && Some(other) != index)),
        None => (index, first),
    };

    // The first column beside the index, if another is left for the values.
    let has_room = table.width - usize::from(index.is_some()) > 1;
    if let Some(column) = first.filter(is_free).filter(|_| has_room) {
        let survey = Survey::of(table, column, 0)?;
        let is_titled = header.is_some_and(|header| header.before_id(column).is_some());
        let is_left_out = chosen.features.is_some() || request.content == Content::Labels || chosen.label.is_some();
        let names_nodes = || survey.examples.iter().any(request.has_node);
        let is_id = match index {
            // Beside an index, such a column may be a title or a date.
            Some(_) if survey.is_mostly_names() => survey.is_distinct && names_nodes(),
            Some(_) => {
                survey.is_distinct
                    && survey.is_whole
                    && (is_titled || is_left_out && chosen.features.is_some() && names_nodes())
            }
            None if table.width == 2 && request.content == Content::Labels && chosen.label.is_none() => true,
            None if survey.is_mostly_names() => !is_left_out || survey.is_distinct && names_nodes(),
            None => {
                survey.is_distinct
                    && survey.is_whole
                    && (is_titled || is_left_out && (chosen.features.is_some() || names_nodes()))
            }
        };
        if is_id {
            return Ok(Some(column));
        }
        if survey.is_distinct && survey.is_whole && survey.rows >= 3 && chosen.features.is_none() {
            let doubt = "holds whole numbers that all differ, which may be ids or a feature";
            ensure!(
                index.is_some() || is_left_out,
                "the first column {doubt}; say which with {} or {}",
                setting("id_column").set_to(true),
                setting("id_column").set_to(false)
            );
            ensure!(
                index.is_none() || !survey.examples.iter().all(request.has_node),
                "column {} {doubt}; list the features with {}, and if it is not among them it holds the ids",
                column + 1,
                setting("feature_columns")
            );
        }
    }
    let Some(index) = index else { return Ok(None) };
    // An index that only counts the rows is no id if the graph counts otherwise, as R's from 1 beside edges from 0.
    let survey = Survey::of(table, index, 0)?;
    let has_node = |number: u64| (request.has_node)(&Id::Number(number));
    let counts_otherwise = match survey.counts_from {
        Some(0) => {
            !has_node(0) && (has_node(survey.rows as u64) || request.options.ids == Some(crate::io::Ids::FromOne))
        }
        Some(1) => has_node(0) || request.options.ids == Some(crate::io::Ids::FromZero),
        _ => false,
    };
    Ok((!counts_otherwise).then_some(index))
}

/// Adds to the error about a cell of features that its column can be left out, if it is one of words.
pub fn with_advice(cause: Error, cell: &str, table: &Table, request: Request) -> Error {
    let has_choice =
        request.content == Content::Features && request.options.feature_columns.is_empty() && table.width > 1;
    if !has_choice || is_missing(cell) || is_number(cell) {
        return cause;
    }
    error!(Input, "{cause}; if this column is no feature, list those that are with {}", setting("feature_columns"))
}

/// Returns what to add to the error about a repeated id, if the header says that its `column` may hold the labels.
pub fn advice_on_repeated_id(table: &Table, column: usize, request: Request) -> String {
    let is_label = table.header.as_ref().is_some_and(|header| LABEL_WORDS.contains(&header.words[column].as_str()));
    if !is_label || request.content != Content::Labels {
        return String::new();
    }
    format!("; if that column holds the labels, say {}", setting("label_column").set_to(column + 1))
}
