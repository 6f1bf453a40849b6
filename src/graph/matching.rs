//! Puts a graph's columns, relations and classes in the order of another list of names, such as a trained model's.
//!
//! Rows never move, so outputs stay in the order of the user's graph. A graph that is already in the wanted order is
//! not copied, and a [`Field`](super::Field) keeps its rearranged values for the next run.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use unicode_normalization::UnicodeNormalization;

use super::{Graph, Names};
use crate::error::{Place, Result, ensure, error};
use crate::matrix::Matrix;

/// The field that numbers each edge's relation.
pub const RELATIONS: &str = "edge_type";
/// The most names that a message lists.
const LISTED_NAMES: usize = 8;

/// The first few names, for a message.
pub fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let mut names = names.into_iter();
    let first = Vec::from_iter(names.by_ref().take(LISTED_NAMES).map(|name| format!("`{name}`"))).join(", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// Replaces `graph` by what `step` returns, if that is another graph.
pub fn apply(graph: &mut Cow<Graph>, step: impl FnOnce(&Graph) -> Result<Cow<Graph>>) -> Result<()> {
    if let Cow::Owned(changed) = step(graph)? {
        *graph = Cow::Owned(changed);
    }
    Ok(())
}

/// A heading without its case, its spaces and its Unicode form.
fn folded(name: &str) -> String {
    name.nfkc()
        .filter(|letter| !letter.is_whitespace())
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
        .collect()
}

/// Whether the column flags one value of a TU dataset's labels, as `node_labels=3` does. A folder in which that value
/// never occurs may lack the column.
fn is_one_hot(name: &str) -> bool {
    (name.starts_with("node_labels") || name.starts_with("edge_labels")) && name.contains('=')
}

fn positions(names: &[String]) -> HashMap<&str, usize> {
    names.iter().map(String::as_str).zip(0..).collect()
}

/// Returns the position among `found` of each `wanted` column, or `None` for a one-hot column that is all zeros.
///
/// Equal names are paired first. Of the rest, two are paired if they alone are equal once [`folded`].
pub fn column_sources(wanted: &[String], found: &[String]) -> Result<Vec<Option<usize>>> {
    let (wanted_at, found_at) = (positions(wanted), positions(found));
    let unpaired = |names: &[String], others: &HashMap<&str, usize>| {
        let mut groups = HashMap::<_, Vec<_>>::new();
        for (position, name) in names.iter().enumerate().filter(|(_, name)| !others.contains_key(name.as_str())) {
            groups.entry(folded(name)).or_default().push(position);
        }
        groups
    };
    let (wanted_groups, found_groups) = (unpaired(wanted, &found_at), unpaired(found, &wanted_at));
    let (mut sources, mut missing) = (Vec::new(), Vec::new());
    for name in wanted {
        let mut source = found_at.get(name.as_str()).copied();
        if source.is_none()
            && let key = folded(name)
            && let Some(candidates) = found_groups.get(&key)
        {
            ensure!(
                candidates.len() == 1 && wanted_groups[&key].len() == 1,
                "the columns {} cannot be paired with the expected {}; spell them exactly so",
                listed(candidates.iter().map(|&at| &found[at])),
                listed(wanted_groups[&key].iter().map(|&at| &wanted[at]))
            );
            source = Some(candidates[0]);
        }
        if source.is_none() && !(is_one_hot(name) && found.iter().any(|name| is_one_hot(name))) {
            missing.push(name);
        }
        sources.push(source);
    }
    let plural = if missing.len() == 1 { "" } else { "s" };
    ensure!(missing.is_empty(), "expected the column{plural} {}, found only {}", listed(missing), listed(found));
    Ok(sources)
}

fn rearranged(field: &str, values: &Matrix, names: &[String], sources: &[Option<usize>]) -> Result<Matrix> {
    let used = BTreeSet::from_iter(sources.iter().flatten().copied());
    let (one_hot, plain): (Vec<_>, Vec<_>) =
        (0..names.len()).filter(|column| !used.contains(column)).partition(|&column| is_one_hot(&names[column]));
    if let Some(&column) = one_hot.iter().find(|&&column| (0..values.rows()).any(|row| values.row(row)[column] != 0.0))
    {
        return Err(error!(Input, "there is no column for the label `{}`, which training never saw", names[column]));
    }
    if !plain.is_empty() {
        let unused = listed(plain.iter().map(|&column| &names[column]));
        log::warn!("{field}: the model was trained without {unused}, and does not read such columns");
    }
    Matrix::from_fn(values.rows(), sources.len(), |row, column| {
        sources[column].map_or(0.0, |from| values.row(row)[from])
    })
}

/// The number among `wanted` of each of a graph's relations or classes.
struct Renumbering<'a> {
    /// `relation` or `class`.
    noun: &'a str,
    wanted: &'a [String],
    found: &'a [String],
    numbers: Vec<Option<usize>>,
}

impl<'a> Renumbering<'a> {
    fn new(noun: &'a str, wanted: &'a [String], found: &'a [String]) -> Self {
        let wanted_at = positions(wanted);
        Self { noun, wanted, found, numbers: found.iter().map(|name| wanted_at.get(name.as_str()).copied()).collect() }
    }

    /// What is renumbered, for messages: `relation` or `class`.
    fn of(&self, value: f64) -> Result<f64> {
        if value < 0.0 || value.is_nan() {
            return Ok(value);
        }
        let Self { noun, wanted, found, numbers } = self;
        let own = value as usize;
        ensure!(
            value.fract() == 0.0 && own < found.len(),
            "{value} is none of the graph's {} {noun} names",
            found.len()
        );
        let unknown = || error!(Input, "the model does not know the {noun} `{}`, only {}", found[own], listed(*wanted));
        numbers[own].map(|number| number as f64).ok_or_else(unknown)
    }

    fn of_column(&self, values: &Matrix) -> Result<Matrix> {
        ensure!(values.width() == 1, "expected one column of {} numbers, found {}", self.noun, values.width());
        let renumbered = (0..values.rows()).map(|row| self.of(values.row(row)[0].into()).map(|value| value as f32));
        Matrix::column(&renumbered.collect::<Result<Vec<_>>>()?)
    }
}

/// Whether some name is a small whole number other than its own position, as among `1`, `2` and `other`.
///
/// A file that has only such names is read as numbers without names, which then have two possible meanings.
fn has_misplaced_numbers(names: &[String]) -> bool {
    names.iter().enumerate().any(|(position, name)| name.parse::<u32>().is_ok_and(|number| number as usize != position))
}

impl Graph {
    /// Returns the graph with the columns of `field` in the order of `wanted`. A field without names stays as it is.
    pub(crate) fn with_columns_as(&self, field: &str, wanted: &Names) -> Result<Cow<'_, Self>> {
        let (Some(found), Ok(stored)) = (self.vocabulary.columns.get(field), self.stored_field(field)) else {
            return Ok(Cow::Borrowed(self));
        };
        if found == wanted {
            return Ok(Cow::Borrowed(self));
        }
        let (sources, mut graph) = (column_sources(wanted, found).at(field)?, self.clone());
        if !sources.iter().copied().eq((0..found.len()).map(Some)) {
            let values = stored.matched(&sources, || rearranged(field, &stored.values, found, &sources));
            graph.share_field(field, values.at(field)?);
        }
        graph.vocabulary.columns.insert(field.to_owned(), wanted.clone());
        Ok(Cow::Owned(graph))
    }

    /// Returns the graph with its relations numbered as in `wanted`.
    pub(crate) fn with_relations_as(&self, wanted: &Names) -> Result<Cow<'_, Self>> {
        let mut graph = self.renumbered(RELATIONS, "relation", wanted, self.vocabulary.relations.as_ref())?;
        if let Cow::Owned(graph) = &mut graph {
            graph.vocabulary.relations = Some(wanted.clone());
        }
        Ok(graph)
    }

    /// Returns the graph with the classes in `field`, such as `y` or `y.paper`, numbered as in `wanted`.
    pub(crate) fn with_classes_as(&self, field: &str, wanted: &Names) -> Result<Cow<'_, Self>> {
        let mut graph = self.renumbered(field, "class", wanted, self.vocabulary.classes.get(field))?;
        if let Cow::Owned(graph) = &mut graph {
            graph.vocabulary.classes.insert(field.to_owned(), wanted.clone());
        }
        Ok(graph)
    }

    fn renumbered(&self, field: &str, noun: &str, wanted: &Names, found: Option<&Names>) -> Result<Cow<'_, Self>> {
        let is_in_order = found.map_or_else(|| !has_misplaced_numbers(wanted), |found| wanted.starts_with(found));
        if is_in_order || !(field == "y" && self.labels().is_some() || self.stored_field(field).is_ok()) {
            return Ok(Cow::Borrowed(self));
        }
        let mut graph = self.clone();
        let found = match found {
            Some(found) => found.clone(),
            None if self.numbers_are_names(field, noun, wanted).at(field)? => {
                return self.renumbered_by_value(field, wanted).map(Cow::Owned);
            }
            None => return Ok(Cow::Owned(graph)),
        };
        let renumbering = Renumbering::new(noun, wanted, &found);
        if let Some(labels) = self.labels().filter(|_| field == "y") {
            let renumbered = labels.iter().map(|&label| renumbering.of(label as f64).map(|label| label as i64));
            graph.set_labels(renumbered.collect::<Result<_>>().at(field)?);
            // Among named classes, -1 is never a label.
            graph.labels.has_missing_labels = true;
        } else if let Ok(stored) = self.stored_field(field) {
            let values = stored.matched(&renumbering.numbers, || renumbering.of_column(&stored.values));
            graph.share_field(field, values.at(field)?);
        }
        Ok(Cow::Owned(graph))
    }

    /// The distinct numbers from 0 up in a field of relations or classes.
    fn numbers_in(&self, field: &str) -> BTreeSet<usize> {
        match (self.labels().filter(|_| field == "y"), self.stored_field(field).map(|stored| &stored.values)) {
            (Some(labels), _) => labels.iter().filter_map(|&label| label.try_into().ok()).collect(),
            (None, Ok(values)) => {
                let numbers = (0..values.rows()).map(|row| values.row(row)[0]);
                numbers.filter(|&value| value >= 0.0).map(|value| value as usize).collect()
            }
            _ => BTreeSet::new(),
        }
    }

    /// Decides whether numbers without names spell some of the `wanted` names, or are positions among them.
    fn numbers_are_names(&self, field: &str, noun: &str, wanted: &[String]) -> Result<bool> {
        let (numbers, wanted_at) = (self.numbers_in(field), positions(wanted));
        let by_name = |number: usize| wanted_at.get(number.to_string().as_str()).copied();
        let can_be_names = numbers.iter().all(|&number| by_name(number).is_some());
        let can_be_positions = numbers.iter().all(|&number| number < wanted.len());
        let readings_agree = numbers.iter().all(|&number| by_name(number) == Some(number));
        // A saved part sees only some of the numbers, so the ranks might decide differently.
        ensure!(
            self.saved_part.is_none() && (readings_agree || !(can_be_names && can_be_positions)),
            "its numbers may be the model's {noun} names, {}, or positions among those; list what they stand for in \
             the array `{noun}_names` of a .npz",
            listed(wanted)
        );
        Ok(can_be_names && !readings_agree)
    }

    /// Replaces each number by the position of its spelling among `wanted`, where all of them are.
    fn renumbered_by_value(&self, field: &str, wanted: &[String]) -> Result<Self> {
        let (wanted_at, mut graph) = (positions(wanted), self.clone());
        let position = |number: i64| {
            wanted_at.get(number.to_string().as_str()).filter(|_| number >= 0).map_or(number, |&at| at as i64)
        };
        match self.labels().filter(|_| field == "y") {
            Some(labels) => {
                graph.set_labels(labels.iter().copied().map(position).collect());
                graph.labels.has_missing_labels = true;
            }
            None => {
                let values = &self.stored_field(field)?.values;
                let renumbered = |row: usize, _| match values.row(row)[0] {
                    value if value.fract() == 0.0 => position(value as i64) as f32,
                    value => value,
                };
                graph.set_field(field, Matrix::from_fn(values.rows(), 1, renumbered)?.into());
            }
        }
        Ok(graph)
    }
}
