//! A list of layers with their weights, and the program that they write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Map, Value as Json};

use super::args::Args;
use super::scope::Context;
use super::{Layer, Named, Scope, Weights, X, hetero};
use crate::error::{Result, ensure, error};
use crate::graph::Graph;
use crate::ir::{Adjacency, Op, Program};

/// A trained network. It never changes, and clones share their data.
///
/// ```
/// use wgnn::{Layer, Model, Weights, ndarray::array};
///
/// let weights = Weights::new().with("conv.lin.weight", &array![[1.0, -1.0]]).with("conv.bias", &array![0.5]);
/// let model = Model::new([Layer::gcn(2, 1).named("conv"), Layer::new("ReLU")], weights)?;
/// # Ok::<(), wgnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Model {
    pub(crate) layers: Arc<[Layer]>,
    pub(crate) weights: Arc<Weights>,
    /// The layers whose values are the outputs. If there are none, the last one's is.
    pub(crate) outputs: Arc<[String]>,
    pub(crate) expects: Arc<Expects>,
    pub(crate) attachments: Arc<Attachments>,
    unused: Arc<[String]>,
}

/// What the layers take for granted of a graph, and would not notice the lack of.
#[derive(Clone, Debug, Default)]
pub struct Expects {
    pub widths: BTreeMap<String, usize>,
    /// Whether they would mix the graphs of a batch.
    pub one_graph: bool,
}

/// What a model's file holds beside the model, and saving keeps.
#[derive(Debug, Default)]
pub struct Attachments {
    pub sample: Option<Vec<u8>>,
    pub metadata: BTreeMap<String, String>,
}

struct Written {
    program: Program,
    output_names: Vec<String>,
    used: BTreeSet<String>,
}

fn works_in_place(layer: &Map<String, Json>) -> bool {
    fn holds_one(entry: &Json) -> bool {
        entry.as_object().is_some_and(works_in_place) || entry.as_array().is_some_and(|list| list.iter().any(holds_one))
    }
    layer.get("inplace").is_some_and(|flag| flag == true) || layer.values().any(holds_one)
}

impl Model {
    /// Checks every layer's arguments and weights, and warns of weights that no layer reads.
    pub fn new(layers: impl IntoIterator<Item = Layer>, weights: Weights) -> Result<Self> {
        Self::assemble(layers.into_iter().collect(), Vec::new(), Expects::default(), weights, Attachments::default())
    }

    pub(crate) fn assemble(
        layers: Vec<Layer>,
        outputs: Vec<String>,
        expects: Expects,
        weights: Weights,
        attachments: Attachments,
    ) -> Result<Self> {
        let (layers, outputs, weights, attachments) =
            (layers.into(), outputs.into(), weights.into(), attachments.into());
        let mut model = Self { layers, weights, outputs, expects: expects.into(), attachments, unused: Arc::default() };
        let used = model.write(None)?.used;
        let is_unused = |name: &&String| !used.contains(*name) && !name.ends_with("num_batches_tracked");
        model.unused = model.weights.0.keys().filter(is_unused).cloned().collect();
        if !model.unused.is_empty() {
            log::warn!(
                "no layer reads these weights, so the description may be incomplete: {}",
                model.unused.join(", ")
            );
        }
        Ok(model)
    }

    /// Makes these layers' values the outputs, for [`Session::run_all`](crate::Session::run_all).
    pub fn with_outputs<'a>(self, layers: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        // What was attached describes the outputs that it had.
        let model =
            Self { outputs: layers.into_iter().map(str::to_owned).collect(), attachments: Arc::default(), ..self };
        model.write(None).map(|_| model)
    }

    /// The names of the weights that no layer reads.
    pub fn unused_weights(&self) -> &[String] {
        &self.unused
    }

    /// The operations as the layers write them, for graphs with fields like this one's, and the outputs' names.
    pub(crate) fn program(&self, graph: &Graph) -> Result<(Program, Vec<String>)> {
        self.check_batch(graph)?;
        for (name, found) in graph.widths() {
            let width = self.expects.widths.get(name).copied().unwrap_or(found);
            ensure!(found == width, "{name}: expected {width} columns, found {found}");
        }
        let Written { program, output_names, .. } = self.write(Some(graph))?;
        program.verify()?;
        for (position, (name, _)) in graph.lent_fields().enumerate() {
            let is_read = program.nodes.iter().any(|node| node.op == Op::Argument(position));
            ensure!(is_read, "the model does not read the input `{name}`");
        }
        Ok((program, output_names))
    }

    pub(crate) fn check_batch(&self, graph: &Graph) -> Result<()> {
        ensure!(
            !self.expects.one_graph || graph.num_graphs() <= 1,
            "the model was made without `batch`, and would mix these graphs; export it with one"
        );
        Ok(())
    }

    fn write(&self, graph: Option<&Graph>) -> Result<Written> {
        let layers: Vec<_> = self.layers.iter().map(|layer| &layer.0).collect();
        let assumed_types = hetero::types_named_in(&layers);
        let overwrites = layers.iter().any(|layer| works_in_place(layer));
        let mut context = Context { graph: graph.cloned(), assumed_types, overwrites, ..Context::default() };
        let (mut program, no_arguments) = (Program::default(), Map::new());
        let (last, named) = Scope {
            program: &mut program,
            args: Args(&no_arguments),
            inputs: Vec::new(),
            graph: Adjacency::main(),
            context: &mut context,
            weights: &self.weights,
            prefix: String::new(),
        }
        .list(&layers, BTreeMap::new())?;

        let mut outputs = Vec::new();
        for name in if self.outputs.is_empty() { std::slice::from_ref(&last) } else { &self.outputs } {
            match named.get(name) {
                Some(Named::Rows(value)) => outputs.push((name.clone(), *value)),
                Some(Named::Typed(parts)) if self.outputs.len() <= 1 => outputs.extend(parts.clone()),
                Some(Named::Typed(parts)) => {
                    outputs.extend(parts.iter().map(|(kind, &x)| (format!("{name}.{kind}"), x)))
                }
                _ => {
                    return Err(error!(
                        Input,
                        "`outputs`: expected the name of a layer that gives rows, found `{name}`"
                    ));
                }
            }
        }
        let (output_names, mut values): (Vec<_>, Vec<_>) = outputs.into_iter().unzip();
        ensure!(!values.is_empty(), "no node type of this graph gets an output");
        ensure!(BTreeSet::from_iter(&output_names).len() == values.len(), "`outputs`: a name is listed twice");
        for value in &mut values {
            let has_gaps =
                program[*value].rows.search().is_some_and(|search| search.leaves_gaps() || search.edit.is_some());
            ensure!(!has_gaps, "an output cannot have a row for each edge of a radius graph, or of an edited search");
            if program[*value].op.is_leaf() {
                *value = program.map(*value, &[], X);
            }
        }
        Ok(Written { program: program.keeping(&values), output_names, used: context.used })
    }
}
