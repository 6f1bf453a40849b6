//! A list of layers with their weights, and the program that they write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ndarray::ArrayViewD;
use serde_json::{Map, Value as Json};

use super::args::Args;
use super::edge_weights::EdgeWeightUse;
use super::interface::{Draft, Interface};
use super::scope::Context;
use super::signature::Signature;
use super::{Layer, Learning, ModelNames, Named, Scope, Weights, X, hetero, optional_edges};
use crate::error::{Result, ensure, error};
use crate::graph::{Condition, Graph, RELATIONS, listed};
use crate::ir::{ANY_WIDTH, Adjacency, FieldWidths, GraphReads, Program};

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
    /// The layers whose values are the outputs. If the list is empty, the last layer is the output.
    pub(crate) outputs: Arc<[String]>,
    pub(crate) expects: Arc<Expects>,
    pub(crate) attachments: Arc<Attachments>,
    pub(crate) names: Arc<ModelNames>,
    signature: Arc<Signature>,
    pub(super) interface: Arc<Interface>,
    /// The names of the only outputs that a program is to have. If there are none, it has all.
    selected: Arc<[String]>,
    /// The weights that a session has replaced. One that is a single number is then kept out of the shaders.
    replaced: Arc<BTreeSet<String>>,
    unused: Arc<[String]>,
    edge_weights: Arc<EdgeWeightUse>,
    /// The only stage that it computes. Without one its program is whole, and needs only the host steps' values.
    stage: Option<usize>,
}

/// What the layers read of a graph.
pub(super) struct Inputs {
    pub fields: BTreeSet<String>,
    /// The node types for which some layer has a row of weights per node.
    pub per_node_types: BTreeSet<String>,
}

/// What the layers assume of a graph, but cannot check themselves.
#[derive(Clone, Debug, Default)]
pub struct Expects {
    pub widths: BTreeMap<String, usize>,
    /// Whether the layers would mix the graphs of a batch.
    pub one_graph: bool,
    /// What must be true of the graph's sizes.
    pub conditions: Vec<Condition>,
    /// The lists of edges that the graph may lack.
    pub optional_edges: BTreeSet<String>,
    /// The weights that were not parameters of the exported model, and so are never learned.
    pub fixed: BTreeSet<String>,
    /// Why gradients would be wrong, if they would.
    pub untrainable: Option<String>,
}

/// The key of [`Attachments::metadata`] that records which examples the weights were trained on.
pub const TRAINING_KEY: &str = "wgnn.training";

/// What a model's file holds beside the model, and saving keeps.
#[derive(Clone, Debug, Default)]
pub struct Attachments {
    pub sample: Option<Vec<u8>>,
    pub metadata: BTreeMap<String, String>,
}

/// Bounds the times that a model's layers are written again to find the widths of its inputs.
const MOST_WIDTH_ROUNDS: usize = 4;

struct Written {
    program: Program,
    output_names: Vec<String>,
    context: Context,
    /// What the layers need of the fields whose widths were unknown.
    widths: FieldWidths,
    /// Without a graph, the part of the program that its host steps read back.
    deciding: Option<Program>,
}

/// Whether the layer, or one inside it, has this value for this key.
fn has_entry(layer: &Map<String, Json>, key: &str, value: &Json) -> bool {
    fn holds(entry: &Json, key: &str, value: &Json) -> bool {
        entry.as_object().is_some_and(|layer| has_entry(layer, key, value))
            || entry.as_array().is_some_and(|list| list.iter().any(|own| holds(own, key, value)))
    }
    layer.get(key) == Some(value) || layer.values().any(|own| holds(own, key, value))
}

pub fn unknown_output<'a>(name: &str, known: impl IntoIterator<Item = &'a String>) -> crate::Error {
    error!(Input, "the model has no output `{name}`; its outputs are {}", listed(known))
}

impl Model {
    /// Creates a model. Checks every layer's arguments and weights, and warns of weights that no layer reads.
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
        let mut model = Self::unchecked(layers, outputs, expects, weights);
        (model.signature, model.attachments) = (Signature::of(&attachments)?.into(), attachments.into());
        let Context { used, fields, .. } = model.describe()?;
        model.edge_weights = EdgeWeightUse::new(fields.into_keys()).into();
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

    fn unchecked(layers: Vec<Layer>, outputs: Vec<String>, expects: Expects, weights: Weights) -> Self {
        let (attachments, names, signature, interface, selected, replaced, unused, edge_weights) = Default::default();
        let (layers, outputs, expects, weights) = (layers.into(), outputs.into(), expects.into(), weights.into());
        Self {
            layers,
            weights,
            outputs,
            expects,
            attachments,
            names,
            signature,
            interface,
            selected,
            replaced,
            unused,
            edge_weights,
            stage: None,
        }
    }

    /// Checks the layers by writing them without a graph, and sets the interface from that.
    fn describe(&mut self) -> Result<Context> {
        let Written { mut program, output_names, context, mut widths, deciding } = self.write(Context::default())?;
        let mut assumed_widths = BTreeMap::new();
        widths.exact.extend(self.expects.widths.clone());
        // One field's width can settle another's, as when both are joined for one weight.
        for _ in 0..MOST_WIDTH_ROUNDS {
            let is_unknown = |name: &String| !widths.exact.contains_key(name);
            let are_outputs_known = program.outputs().iter().all(|&output| program[output].width != ANY_WIDTH);
            if assumed_widths == widths.exact || are_outputs_known && !context.fields.keys().any(is_unknown) {
                break;
            }
            assumed_widths.clone_from(&widths.exact);
            // Widths that do not suit the layers are reported when a graph has them.
            let Ok(again) = self.write(Context { assumed_widths: assumed_widths.clone(), ..Context::default() }) else {
                break;
            };
            widths.exact.extend(again.widths.exact);
            program = again.program;
        }
        let reads = GraphReads::of_stages(&program, &deciding);
        let (fields, skippable) = (context.fields.keys().cloned().collect(), &context.assumed_types);
        let skippable = if self.signature.inputs.is_empty() { skippable } else { &BTreeSet::new() };
        let draft = Draft {
            program: &program,
            reads: &reads,
            widths,
            output_names: &output_names,
            fields,
            skippable,
            has_columns: context.host.is_used,
        };
        self.interface = Interface::new(draft, &self.signature, &self.expects).into();
        Ok(context)
    }

    /// Returns the model with other outputs, for [`Session::run_all`](crate::Session::run_all). Each of `names` is one
    /// of its [outputs](Self::outputs), or any of its layers.
    pub fn with_outputs<'a>(self, names: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let layer_of = |name: &'a str| {
            let returned = self.signature.outputs.iter().find(|own| own.name == name);
            (name, returned.map_or(name, |own| &own.stored))
        };
        let named = Vec::from_iter(names.into_iter().map(layer_of));
        // The sample describes the old outputs, so it is dropped.
        let mut metadata = self.attachments.metadata.clone();
        metadata.extend(Signature::entry_with(&self.attachments, &named));
        let attachments = Attachments { sample: None, metadata };
        let (outputs, signature) = (named.iter().map(|own| own.1.to_owned()).collect(), Signature::of(&attachments)?);
        let mut model = Self { outputs, signature: signature.into(), attachments: attachments.into(), ..self };
        model.describe().map(|_| model)
    }

    /// Returns the model that computes only the outputs with these names, or all if there are none.
    pub(crate) fn selecting(&self, selected: &Arc<[String]>) -> Self {
        Self { selected: selected.clone(), ..self.clone() }
    }

    /// Returns the model that computes one [stage](Program::stage). Any number past the host steps is the last stage.
    pub(crate) fn at_stage(&self, stage: usize) -> Self {
        Self { stage: self.stage.or(Some(stage)), ..self.clone() }
    }

    pub(crate) fn is_early_stage(&self) -> bool {
        self.stage.is_some_and(|stage| stage < usize::MAX)
    }

    /// Whether its outputs may depend on host steps that have yet to run.
    pub(crate) fn may_have_steps(&self) -> bool {
        self.interface.has_columns && self.stage.is_none()
    }

    /// Returns the number of its host steps for graphs with the fields of `graph`.
    pub(crate) fn count_steps(&self, graph: &Graph) -> Result<usize> {
        Ok(self.write_for(graph, None)?.context.host.steps.len())
    }

    /// Returns what [`Self::selecting`] takes for these outputs, which is the same in whatever order they are named.
    pub(crate) fn selection<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<Vec<String>> {
        let mut wanted = BTreeSet::new();
        for name in names {
            ensure!(wanted.insert(self.output_name(name).to_owned()), "the output `{name}` is given twice");
        }
        ensure!(!wanted.is_empty(), "expected room for an output, found none");
        let is_all =
            wanted.len() == self.outputs().len() && self.outputs().iter().all(|own| wanted.contains(&own.name));
        Ok(if is_all { Vec::new() } else { wanted.into_iter().collect() })
    }

    /// Keeps one of the outputs that `forward` returned under several names, as the stored sample does.
    pub(crate) fn distinct_outputs<T>(&self, outputs: Vec<(String, T)>) -> Vec<(String, T)> {
        let layer = |name: &String| self.outputs().iter().find(|own| own.name == *name).map(|own| &own.stored_name);
        let mut seen = BTreeSet::new();
        outputs.into_iter().filter(|(name, _)| layer(name).is_none_or(|layer| seen.insert(layer))).collect()
    }

    /// Returns an entry of the metadata in the model's file.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.attachments.metadata.get(key).map(String::as_str)
    }

    /// Returns the keys of that metadata. Those that begin with `wgnn.` are wgnn's own.
    pub fn metadata_keys(&self) -> impl Iterator<Item = &str> {
        self.attachments.metadata.keys().map(String::as_str)
    }

    /// Returns the model with an entry of metadata, which [`Self::save`] keeps.
    pub fn with_metadata(self, key: &str, value: &str) -> Result<Self> {
        ensure!(!["wgnn.model", "wgnn.names"].contains(&key), "the metadata key `{key}` holds the model itself");
        let Attachments { sample, mut metadata } = (*self.attachments).clone();
        metadata.insert(key.to_owned(), value.to_owned());
        let attachments = Attachments { sample, metadata };
        let mut model =
            Self { signature: Signature::of(&attachments)?.into(), attachments: attachments.into(), ..self };
        if key.starts_with("wgnn.") { model.describe().map(|_| model) } else { Ok(model) }
    }

    /// Returns the model with the sample that [`Session::check_sample`](crate::Session::check_sample) runs: a `.npz` of
    /// a graph, and for output `i` the numbers of some rows in `wgnn_rows.i` and their values in `wgnn_answer.i`.
    pub fn with_sample(self, npz: Vec<u8>) -> Self {
        let attachments = Attachments { sample: Some(npz), metadata: self.attachments.metadata.clone() };
        Self { attachments: attachments.into(), ..self }
    }

    /// Returns the names of the weights that no layer reads.
    pub fn unused_weights(&self) -> &[String] {
        &self.unused
    }

    /// Returns the program that the layers write for graphs with the fields of `graph`, and the outputs' names.
    pub(crate) fn program(&self, graph: &Graph) -> Result<(Program, Vec<String>)> {
        self.write_for(graph, None).map(|written| (written.program, written.output_names))
    }

    /// Like [`Self::program`], for training. Also returns `learning`, with the states and running statistics that the
    /// layers registered. The program is not pruned, so the values that `learning` names still exist.
    pub(crate) fn learned(&self, graph: &Graph, mut learning: Learning) -> Result<(Program, Vec<String>, Learning)> {
        if let Some(why) = self.expects.untrainable.as_ref().filter(|_| !learning.is_frozen) {
            return Err(error!(Input, "this model's weights have no gradients: {why}"));
        }
        learning.fixed.clone_from(&self.expects.fixed);
        let Written { program, output_names, context, .. } = self.write_for(graph, Some(learning))?;
        Ok((program, output_names, context.learning.unwrap_or_default()))
    }

    /// Creates a model of `layers` with new weights, initialised as PyG would for graphs with the fields of `graph`.
    ///
    /// An `in_channels` of -1 takes the width of its input. The same seed gives the same weights on any machine.
    pub fn untrained(layers: impl IntoIterator<Item = Layer>, graph: &Graph, seed: u64) -> Result<Self> {
        Self::with_new_weights(layers.into_iter().collect(), Vec::new(), Expects::default(), graph, seed)
    }

    pub(crate) fn with_new_weights(
        layers: Vec<Layer>,
        outputs: Vec<String>,
        expects: Expects,
        graph: &Graph,
        seed: u64,
    ) -> Result<Self> {
        let blank = Self::unchecked(layers, outputs, expects, Weights::new());
        let weights =
            blank.write(Context { graph: Some(graph.clone()), seed: Some(seed), ..Context::default() })?.context.made;
        Self::assemble(
            blank.layers.to_vec(),
            blank.outputs.to_vec(),
            (*blank.expects).clone(),
            weights,
            Attachments::default(),
        )?
        .with_input_names_of(graph, None)
    }

    /// Returns a model of the same layers with `weights`. The stored sample is dropped, since its output is for the old
    /// weights.
    pub(crate) fn with_weights(&self, weights: Weights) -> Result<Self> {
        let attachments = Attachments { sample: None, metadata: self.attachments.metadata.clone() };
        Self::assemble(self.layers.to_vec(), self.outputs.to_vec(), (*self.expects).clone(), weights, attachments)
            .map(|model| Self { names: self.names.clone(), edge_weights: self.edge_weights.clone(), ..model })
    }

    /// Returns the model with some of its weights replaced by tensors of the same shapes.
    ///
    /// The stored sample is dropped, since its answer is for the old weights.
    pub fn replacing_weights(&self, Weights(new): Weights) -> Result<Self> {
        let (mut weights, mut replaced) = ((*self.weights).clone(), (*self.replaced).clone());
        for (name, tensor) in new {
            let old = weights.0.get_mut(&name).ok_or_else(|| error!(Input, "the model has no weight `{name}`"))?;
            ensure!(old.shape == tensor.shape, "{name}: expected the shape {:?}, found {:?}", old.shape, tensor.shape);
            if old.values != tensor.values {
                *old = tensor;
                replaced.insert(name);
            }
        }
        // Writing the layers checks the new values.
        let attachments = Attachments { sample: None, metadata: self.attachments.metadata.clone() }.into();
        let model = Self { weights: weights.into(), replaced: replaced.into(), attachments, ..self.clone() };
        model.write(Context::default()).map(|_| model)
    }

    /// As [`Self::replacing_weights`], for tensors that have been checked.
    pub(crate) fn with_values_of(&self, tensors: &BTreeMap<String, super::Tensor>) -> Self {
        let mut weights = self.weights.clone();
        tensors.iter().for_each(|(name, own)| _ = Arc::make_mut(&mut weights).0.insert(name.clone(), own.clone()));
        Self { weights, ..self.clone() }
    }

    pub(super) fn with_names(&self, names: Arc<ModelNames>) -> Self {
        Self { names, ..self.clone() }
    }

    pub(super) fn inputs_of(&self, graph: &Graph) -> Result<Inputs> {
        let graph = Some(self.matched(graph)?.into_owned());
        let Context { fields, per_node_types, .. } = self.write(Context { graph, ..Context::default() })?.context;
        Ok(Inputs { fields: fields.into_keys().collect(), per_node_types })
    }

    /// Returns the weights under PyG's names and in its shapes, as `load_state_dict` takes them.
    pub fn state_dict(&self) -> impl Iterator<Item = (&str, ArrayViewD<'_, f32>)> {
        self.weights.iter()
    }

    fn write_for(&self, graph: &Graph, learning: Option<Learning>) -> Result<Written> {
        let graph = &*self.matched(graph)?;
        self.check_graph(graph)?;
        for (name, found) in graph.widths() {
            let width = self.expects.widths.get(name).copied().unwrap_or(found);
            let name = self.inputs().iter().find(|own| own.stored_name == name).map_or(name, |own| &own.name);
            ensure!(found == width, "{name}: expected {width} columns, found {found}");
        }
        let written = self.write(Context { graph: Some(graph.clone()), learning, ..Context::default() });
        let written = written.map_err(|cause| self.missing_inputs(graph, 1).unwrap_or(cause))?;
        // Only binding looks for the lists of edges, and it names just the first that is missing.
        self.missing_inputs(graph, 2).filter(|_| self.selected.is_empty()).map_or(Ok(()), Err)?;
        written.program.verify()?;
        if written.context.fields.contains_key(RELATIONS) {
            self.warn_of_unnamed_relations(graph);
        }
        if let Some((name, _)) = graph.lent_fields().find(|(name, _)| !written.context.fields.contains_key(*name)) {
            let known = listed(self.inputs().iter().map(|own| &own.name));
            return Err(error!(Input, "the model does not read the input `{name}`; its inputs are {known}"));
        }
        Ok(written)
    }

    /// Checks what may differ between graphs for which the layers write the same program.
    pub(crate) fn check_graph(&self, graph: &Graph) -> Result<()> {
        ensure!(
            !self.expects.one_graph || graph.num_graphs() <= 1,
            "the model was made without `batch`, and would mix these graphs; export it with one"
        );
        self.edge_weights.check(graph);
        self.expects.conditions.iter().try_for_each(|condition| condition.check(graph))
    }

    fn write(&self, context: Context) -> Result<Written> {
        let optional = &self.expects.optional_edges;
        let remaining = match &context.graph {
            _ if optional.is_empty() => None,
            Some(graph) => optional_edges::remaining(&self.layers, &self.outputs, optional, graph)?,
            None => optional_edges::check_description(&self.layers, &self.outputs).map(|()| None)?,
        };
        let (layers, wanted) = match &remaining {
            Some(remaining) => (&remaining.layers[..], &remaining.outputs[..]),
            None => (&self.layers[..], &self.outputs[..]),
        };
        let layers: Vec<_> = layers.iter().map(|layer| &layer.0).collect();
        let assumed_types = hetero::types_named_in(&layers);
        let any_has = |key, value: Json| layers.iter().any(|layer| has_entry(layer, key, &value));
        let overwrites = any_has("inplace", true.into());
        let has_gradients = context.learning.is_some() || any_has("type", "Gradient".into());
        let mut context =
            Context { assumed_types, overwrites, has_gradients, replaced: self.replaced.clone(), ..context };
        context.assumed_widths.extend(self.expects.widths.clone());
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
        for name in if wanted.is_empty() { std::slice::from_ref(&last) } else { wanted } {
            match named.get(name) {
                Some(Named::Rows(value)) => outputs.push((name.clone(), *value)),
                Some(Named::Typed(parts)) if self.outputs.len() <= 1 => outputs.extend(parts.clone()),
                Some(Named::Typed(parts)) => {
                    outputs.extend(parts.iter().map(|(kind, &x)| (format!("{name}.{kind}"), x)))
                }
                _ => {
                    let known = self.outputs().iter().map(|own| format!(", or `{}`", own.name)).collect::<String>();
                    return Err(error!(
                        Input,
                        "`outputs`: expected the name of a layer that gives rows{known}, found `{name}`"
                    ));
                }
            }
        }
        let mut outputs = self.signature.named(outputs);
        if let Some(name) = self.selected.iter().find(|name| outputs.iter().all(|own| own.0 != **name)) {
            return Err(unknown_output(name, outputs.iter().map(|own| &own.0)));
        }
        outputs.retain(|(name, _)| self.selected.is_empty() || self.selected.contains(name));
        let (mut output_names, mut values): (Vec<_>, Vec<_>) = outputs.into_iter().unzip();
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
        let widths = match context.graph {
            None => FieldWidths::of(&program, &context.expected_widths.borrow()),
            Some(_) => FieldWidths::default(),
        };
        let steps = &context.host.steps;
        let read_back = Vec::from_iter(steps.iter().map(|own| own.1));
        let deciding = (context.graph.is_none() && !steps.is_empty()).then(|| program.clone().keeping(&read_back));
        let program = match (&mut context.learning, self.stage) {
            (Some(learning), _) => {
                learning.steps.clone_from(steps);
                Program { listed_outputs: values, ..program }
            }
            (None, Some(stage)) if !steps.is_empty() => {
                let (program, names) = program.stage(steps, &values, stage.min(steps.len()));
                if !names.is_empty() {
                    output_names = names.iter().map(|name| name.to_string()).collect();
                }
                program
            }
            (None, _) => program.keeping(&values),
        };
        Ok(Written { program, output_names, context, widths, deciding })
    }
}
