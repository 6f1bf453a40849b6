//! The names that a trained model keeps of its training graph, and the matching of other graphs to them.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::Model;
use crate::communicator::Peers;
use crate::error::{Place, Result, ensure, error};
use crate::graph::{Graph, IdTable, Names, RELATIONS, apply, column_sources, is_edge_list, listed, with_type};
use crate::ir::Rows;
use crate::json::read_versioned;

const FORMAT: u64 = 1;

/// The names that a model keeps. Whatever has no entry here is matched by position.
#[derive(Clone, Debug, Default)]
pub struct ModelNames {
    /// Column names by field, for the fields that the model reads.
    columns: BTreeMap<String, Names>,
    /// Class names by label field: `y` or `y.TYPE`.
    classes: BTreeMap<String, Classes>,
    relations: Option<Names>,
    /// Node ids by node type, for the types that have per-node parameters.
    node_ids: BTreeMap<String, Arc<IdTable>>,
    /// Set once the user has been told that a graph's named relations are matched by position.
    has_warned: OnceLock<()>,
}

#[derive(Clone, Debug)]
struct Classes {
    names: Names,
    /// The width of the output that was trained on these classes. It may have spare columns, or one column for two
    /// classes.
    width: usize,
}

/// A trained model's names, each list in the model's own order. What its files did not name is absent.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct StoredNames {
    /// Column names by field, such as `x`.
    pub columns: BTreeMap<String, Vec<String>>,
    /// The class of each column of the output, under `y` or `y.TYPE`.
    pub classes: BTreeMap<String, Vec<String>>,
    /// Relation names, indexed by the number in `edge_type`.
    pub relations: Option<Vec<String>>,
    /// The node of each row of a per-node parameter, by node type.
    pub node_ids: BTreeMap<String, Vec<String>>,
}

/// [`ModelNames`] as a model's file holds them.
#[derive(Serialize, Deserialize)]
struct Stored<Table> {
    format: u64,
    columns: BTreeMap<String, Vec<String>>,
    classes: BTreeMap<String, StoredClasses>,
    relations: Option<Vec<String>>,
    node_ids: BTreeMap<String, Table>,
}

#[derive(Serialize, Deserialize)]
struct StoredClasses {
    names: Vec<String>,
    width: usize,
}

fn distinct(names: Vec<String>) -> Result<Names> {
    ensure!(BTreeSet::from_iter(&names).len() == names.len(), "a name is listed twice");
    Ok(names.into())
}

impl ModelNames {
    /// Reads what [`Self::to_json`] wrote, for a model with `weights` numbers in all.
    fn from_json(text: &str, weights: usize) -> Result<Self> {
        let stored: Stored<IdTable> = read_versioned(text.as_bytes(), FORMAT)?;
        ensure!(stored.node_ids.values().all(|table| table.count() <= weights), "it has more node ids than weights");
        let mut names = Self { relations: stored.relations.map(distinct).transpose()?, ..Self::default() };
        for (field, columns) in stored.columns {
            names.columns.insert(field, distinct(columns)?);
        }
        for (field, StoredClasses { names: own, width }) in stored.classes {
            names.classes.insert(field, Classes { names: distinct(own)?, width });
        }
        names.node_ids.extend(stored.node_ids.into_iter().map(|(node_type, table)| (node_type, table.into())));
        Ok(names)
    }

    /// Returns `None` if there are no names.
    pub fn to_json(&self) -> Result<Option<String>> {
        if self.columns.is_empty() && self.classes.is_empty() && self.relations.is_none() && self.node_ids.is_empty() {
            return Ok(None);
        }
        let classes = |own: &Classes| StoredClasses { names: own.names.to_vec(), width: own.width };
        let stored = Stored {
            format: FORMAT,
            columns: self.columns.iter().map(|(field, names)| (field.clone(), names.to_vec())).collect(),
            classes: self.classes.iter().map(|(field, own)| (field.clone(), classes(own))).collect(),
            relations: self.relations.as_deref().map(<[_]>::to_vec),
            node_ids: self.node_ids.iter().map(|(node_type, table)| (node_type.clone(), &**table)).collect(),
        };
        serde_json::to_string(&stored).map(Some).map_err(|cause| error!(Internal, "{cause}"))
    }
}

/// The field of `graph` that labels an output with these rows.
fn label_field(graph: &Graph, rows: &Rows) -> String {
    let typed = with_type("y", rows.node_type().unwrap_or_default());
    if graph.stored_field(&typed).is_ok() { typed } else { "y".to_owned() }
}

impl Model {
    /// Returns the names of the columns that the model reads from a field such as `x`, in the order that it reads them.
    ///
    /// A model gets its names from the files that it is trained on. A graph that also has names is matched by name, and
    /// a graph that has none is matched by position.
    pub fn column_names(&self, field: &str) -> Option<&[String]> {
        self.names.columns.get(self.field_name(field)).map(|names| &**names)
    }

    /// Returns the class of each column of the output. If one column tells two classes apart, it scores the second.
    pub fn class_names(&self) -> Option<&[String]> {
        self.typed_class_names("")
    }

    /// Like [`Self::class_names`], for the output of one node type.
    pub fn typed_class_names(&self, node_type: &str) -> Option<&[String]> {
        self.classes_of(node_type).map(|classes| &*classes.names)
    }

    /// Returns the name of each relation, indexed by the model's number for it in `edge_type`.
    pub fn relation_names(&self) -> Option<&[String]> {
        self.names.relations.as_deref()
    }

    /// Returns the id of the node that each row of a per-node parameter, such as an `Embedding`, belongs to.
    pub fn node_ids(&self) -> Option<Vec<String>> {
        self.typed_node_ids("")
    }

    /// Like [`Self::node_ids`], for the parameters of one node type.
    pub fn typed_node_ids(&self, node_type: &str) -> Option<Vec<String>> {
        self.names.node_ids.get(node_type).map(|table| table.ids().collect())
    }

    /// Returns the model with the names that [`ModelNames::to_json`] wrote, if there are any.
    pub(crate) fn with_stored_names(self, stored: Option<&str>) -> Result<Self> {
        let Some(text) = stored else { return Ok(self) };
        let weights = self.weights.0.values().map(|tensor| tensor.values.len()).sum();
        Ok(self.with_names(ModelNames::from_json(text, weights)?.into()))
    }

    /// Returns every name that the model keeps of the files that it was trained on.
    pub fn stored_names(&self) -> StoredNames {
        let ModelNames { columns, classes, relations, node_ids, .. } = &*self.names;
        StoredNames {
            columns: columns.iter().map(|(field, names)| (field.clone(), names.to_vec())).collect(),
            classes: classes.iter().map(|(field, classes)| (field.clone(), classes.names.to_vec())).collect(),
            relations: relations.as_deref().map(<[_]>::to_vec),
            node_ids: node_ids.iter().map(|(kind, table)| (kind.clone(), table.ids().collect())).collect(),
        }
    }

    pub(crate) fn named_columns(&self) -> &BTreeMap<String, Names> {
        &self.names.columns
    }

    fn classes_of(&self, node_type: &str) -> Option<&Classes> {
        self.names.classes.get(&with_type("y", node_type)).or_else(|| self.names.classes.get("y"))
    }

    /// The class names that the model learned for an output of this shape.
    pub(crate) fn output_classes(&self, rows: &Rows, width: usize) -> Option<&[String]> {
        let classes = self.classes_of(rows.node_type().unwrap_or_default())?;
        (classes.width == width).then_some(&*classes.names)
    }

    /// Returns the graph as the layers must read it: with the model's fields, columns, relations and rows of per-node
    /// parameters. Whatever binds a program of this model must bind it to this graph. Matching twice changes nothing.
    pub(crate) fn matched<'a>(&self, graph: &'a Graph) -> Result<Cow<'a, Graph>> {
        let mut graph = Cow::Borrowed(graph);
        // The lists of edges come first, since fields have a row for each of their edges.
        for is_list in [true, false] {
            for (given, stored) in self.aliases().iter().filter(|own| own.0 != own.1 && is_edge_list(own.1) == is_list)
            {
                apply(&mut graph, |graph| graph.reading_as(given, stored))?;
            }
        }
        for (field, names) in &self.names.columns {
            apply(&mut graph, |graph| graph.with_columns_as(field, names))?;
        }
        if let Some(names) = &self.names.relations {
            apply(&mut graph, |graph| graph.with_relations_as(names))?;
        }
        for (node_type, table) in &self.names.node_ids {
            if graph.needs_parameter_rows(node_type)
                && let Some(rows) = table.rows_for(&graph, node_type)?
            {
                graph.to_mut().parameter_rows.insert(node_type.clone(), rows);
            }
        }
        Ok(graph)
    }

    /// Warns once if the graph names its relations and the model, which reads them, does not.
    pub(super) fn warn_of_unnamed_relations(&self, graph: &Graph) {
        if let (None, Some(found)) = (&self.names.relations, graph.relation_names()) {
            self.names.has_warned.get_or_init(|| {
                log::warn!("the model has no names for its relations, and takes them in this order: {}", listed(found));
            });
        }
    }

    /// Returns the graph with its labels numbered as the model's outputs are.
    pub(crate) fn matched_labels<'a>(&self, graph: &'a Graph) -> Result<Cow<'a, Graph>> {
        let mut graph = Cow::Borrowed(graph);
        for (field, classes) in &self.names.classes {
            apply(&mut graph, |graph| graph.with_classes_as(field, &classes.names))?;
        }
        // A typed graph of one labelled type may keep its labels under either name.
        if let [classes] = Vec::from_iter(self.names.classes.values())[..] {
            let fields = Vec::from_iter(graph.vocabulary.classes.keys().cloned());
            let is_renamed = |field: &&String| *field == "y" || self.names.classes.contains_key("y");
            for field in fields.iter().filter(|_| fields.len() == 1).filter(is_renamed) {
                apply(&mut graph, |graph| graph.with_classes_as(field, &classes.names))?;
            }
        }
        Ok(graph)
    }

    /// Puts the gradient with respect to a matched field back in the column order of `graph`. Unread columns get zeros.
    pub(crate) fn in_given_columns(&self, graph: &Graph, field: &str, gradient: Array2<f32>) -> Result<Array2<f32>> {
        let (Some(wanted), Some(found)) = (self.column_names(field), graph.column_names(field)) else {
            return Ok(gradient);
        };
        let mut given = Array2::zeros((gradient.nrows(), found.len()));
        for (column, source) in gradient.columns().into_iter().zip(column_sources(wanted, found).at(field)?) {
            source.into_iter().for_each(|source| given.column_mut(source).assign(&column));
        }
        Ok(given)
    }

    /// Returns the model with the graph's names for those of its inputs that it had no names for.
    pub(crate) fn with_input_names_of(&self, graph: &Graph, peers: Peers) -> Result<Self> {
        let (inputs, mut names) = (self.inputs_of(graph)?, (*self.names).clone());
        for (field, own) in graph.vocabulary.columns.iter().filter(|(field, _)| inputs.fields.contains(*field)) {
            names.columns.entry(field.clone()).or_insert_with(|| own.clone());
        }
        if names.relations.is_none() && inputs.fields.contains(RELATIONS) {
            names.relations.clone_from(&graph.vocabulary.relations);
        }
        for node_type in inputs.per_node_types {
            if !names.node_ids.contains_key(&node_type) && graph.node_count(&node_type).is_ok() {
                let table = IdTable::of(graph, &node_type, peers)?;
                names.node_ids.insert(node_type, table.into());
            }
        }
        Ok(self.with_names(names.into()))
    }

    /// Returns the model with the graph's class names for an output of this shape, unless it has names for those.
    pub(crate) fn with_class_names_of(&self, graph: &Graph, rows: &Rows, width: usize) -> Self {
        let (field, mut names) = (label_field(graph, rows), (*self.names).clone());
        if let Some(own) = graph.vocabulary.classes.get(&field) {
            names.classes.entry(field).or_insert_with(|| Classes { names: own.clone(), width });
        }
        self.with_names(names.into())
    }
}
