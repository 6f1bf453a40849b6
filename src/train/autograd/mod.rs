//! Forward and backward passes as separate calls, for a loss and an optimiser of the caller's own.
//!
//! Both passes are one program, which pauses where it receives its outputs' gradients. A *lane* is such a program with
//! its buffers, and holds the activations of one [`Tape`]. A tape whose lane has gone runs its forward pass again.

mod lane;
mod passes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ndarray::{Array2, ArrayD, ArrayViewD};

use super::state::TrainState;
use crate::device::Device;
use crate::error::{Result, ensure, error};
use crate::graph::Graph;
use crate::ir::Slot;
use crate::matrix::are_finite;
use crate::nn::{Model, Tensor};
use crate::session::Options;
use lane::Lane;
use passes::Form;
pub use passes::Variable;

/// The most lanes that are kept while they hold no activations.
const MOST_IDLE_LANES: usize = 8;

/// Runs a model forward, and later backward, on one device. The caller has the loss and the optimiser.
///
/// ```
/// use wgnn::{Autograd, Device, Graph, Layer, Model, Options, Variable, ndarray::array};
///
/// let graph = Graph::from_edges(2, [(0, 1), (1, 0)])?.with_features(&array![[1.0, 2.0], [0.0, 1.0]])?;
/// let model = Model::untrained([Layer::gcn(2, 1).named("conv")], &graph, 1)?;
/// let (mut autograd, bias) = (Autograd::new(&Device::cpu(), &model, Options::new())?, Variable::weight("conv.bias"));
///
/// let forward = autograd.forward(&graph, Some(1), [bias.clone()])?;
/// // Half the sum of the squared outputs has the outputs as its gradient.
/// let upstream = forward.outputs[0].1.view().into_dyn();
/// let gradients = autograd.backward(&forward.tape, &[(Variable::Upstream(0), upstream)].into())?;
/// autograd.set_weight("conv.bias", (-0.1 * &gradients[&bias]).view())?;
/// # Ok::<(), wgnn::Error>(())
/// ```
pub struct Autograd {
    model: Model,
    state: TrainState,
    /// The weights that have been set, as they are now. The first are the model's.
    weights: BTreeMap<String, Tensor>,
    /// Those that the device does not have yet.
    unsent: BTreeSet<String>,
    versions: Versions,
    /// The one that was used last comes last.
    lanes: Vec<Lane>,
    /// The outputs that the latest loss did not use. The next is taken to use the same.
    unused: BTreeSet<usize>,
}

/// Counts the changes of the weights.
#[derive(Clone, Copy, Debug, Default)]
struct Versions {
    parameters: u64,
    statistics: u64,
}

/// What [`Autograd::forward`] gives.
#[derive(Debug)]
#[non_exhaustive]
pub struct Forward {
    /// The model's outputs, with their names.
    pub outputs: Vec<(String, Array2<f32>)>,
    /// In training, the next values of the running statistics. They take effect when they are set as weights.
    pub statistics: BTreeMap<String, ArrayD<f32>>,
    /// For the backward pass.
    pub tape: Tape,
}

/// A forward pass that can be differentiated. Its activations stay on the device until then, or until it is dropped.
#[derive(Debug)]
pub struct Tape {
    graph: Graph,
    form: Form,
    seed: u64,
    versions: Versions,
    outputs: usize,
    lease: Arc<()>,
}

impl Variable {
    /// Returns [`Self::Weight`].
    pub fn weight(name: &str) -> Self {
        Self::Weight(name.to_owned())
    }

    /// Returns [`Self::Input`].
    pub fn input(name: &str) -> Self {
        Self::Input(name.to_owned())
    }
}

impl Autograd {
    /// `options` are as for [`Training::options`](crate::Training::options).
    pub fn new(device: &Device, model: &Model, options: Options) -> Result<Self> {
        ensure!(!device.is_reference(), "the reference runs no separate backward pass; a `Differentiator` does");
        device.local("a separate backward pass")?;
        let (state, (weights, unsent, versions, lanes, unused)) =
            (TrainState::new(device, &options)?, Default::default());
        Ok(Self { model: model.clone(), state, weights, unsent, versions, lanes, unused })
    }

    /// Sets a parameter or a running statistic. It is sent to the device only if its values have changed.
    pub fn set_weight(&mut self, name: &str, values: ArrayViewD<f32>) -> Result<()> {
        let held = self.weights.get(name).or(self.model.weights.0.get(name));
        let (held, values) =
            (held.ok_or_else(|| error!(Input, "the model has no weight `{name}`"))?, values.as_standard_layout());
        let (shape, values) = (values.shape(), values.as_slice().unwrap_or_default());
        ensure!(held.shape == shape, "{name}: expected the shape {:?}, found {shape:?}", held.shape);
        if bytemuck::cast_slice::<_, u8>(&held.values) == bytemuck::cast_slice::<_, u8>(values) {
            return Ok(());
        }
        ensure!(!self.model.expects.fixed.contains(name), "`{name}` is a constant of the model");
        are_finite(values).then_some(()).ok_or_else(|| error!(Numeric, "`{name}` is not finite"))?;
        self.versions.parameters += u64::from(self.state.states.has(&Slot::Parameter(name.into())));
        self.versions.statistics += u64::from(self.state.states.has(&Slot::Statistic(name.into())));
        self.weights.insert(name.to_owned(), Tensor { shape: shape.to_vec(), values: values.to_vec() });
        self.unsent.insert(name.to_owned());
        Ok(())
    }

    /// Computes the outputs. The tape can give the gradients by the weights and inputs that are `wanted`.
    ///
    /// With a `seed` the model is in training mode, and that seed decides its dropout.
    pub fn forward(
        &mut self,
        graph: &Graph,
        seed: Option<u64>,
        wanted: impl IntoIterator<Item = Variable>,
    ) -> Result<Forward> {
        let graph = self.model.matched(graph)?.into_owned();
        self.model.check_graph(&graph)?;
        let wanted = BTreeSet::from_iter(wanted);
        for own in &wanted {
            let is_known = match own {
                Variable::Weight(name) => self.model.weights.0.contains_key(name),
                Variable::Input(name) => graph.stored_field(name).is_ok(),
                Variable::Upstream(_) => false,
            };
            ensure!(is_known, "expected a weight of the model or a field of the graph, found {own:?}");
        }
        let unused = if wanted.is_empty() { BTreeSet::new() } else { self.unused.clone() };
        let form = Form { is_training: seed.is_some(), wanted, unused, twice: BTreeSet::new() };
        let (seed, lease) = (seed.unwrap_or(0), Arc::default());
        let (outputs, statistics) = self.run_forward(&form, &graph, seed, &lease)?;
        let tape = Tape { graph, form, seed, versions: self.versions, outputs: outputs.len(), lease };
        Ok(Forward { outputs, statistics, tape })
    }

    /// Returns the gradients that follow from `given`, which holds a [`Variable::Upstream`] for each output that the
    /// loss uses. What those outputs do not depend on is left out.
    ///
    /// If `given` also holds a weight or an input, the result is a second gradient: that of the sum of each such
    /// variable's first gradient times its given values. It includes the gradients by the upstreams.
    pub fn backward(
        &mut self,
        tape: &Tape,
        given: &BTreeMap<Variable, ArrayViewD<f32>>,
    ) -> Result<BTreeMap<Variable, ArrayD<f32>>> {
        self.state.device.check_process()?;
        // A training pass normalises by its own batch.
        let (then, now) = (tape.versions, self.versions);
        ensure!(
            then.parameters == now.parameters && (tape.form.is_training || then.statistics == now.statistics),
            "weights were changed between the forward and the backward pass"
        );
        ensure!(!tape.form.wanted.is_empty(), "the forward pass was asked for no gradient");
        let unused = BTreeSet::from_iter((0..tape.outputs).filter(|&at| !given.contains_key(&Variable::Upstream(at))));
        let is_upstream = |own: &&Variable| matches!(own, &&Variable::Upstream(at) if at < tape.outputs);
        let twice = BTreeSet::from_iter(given.keys().filter(|own| !is_upstream(own)).cloned());
        if let Some(unknown) = twice.difference(&tape.form.wanted).next() {
            return Err(error!(Input, "the forward pass was not asked for the gradient by {unknown:?}"));
        }
        self.unused.clone_from(&unused);
        let form = Form { unused, twice, ..tape.form.clone() };
        let holds_it = |lane: &Lane| lane.holder.as_ptr() == Arc::as_ptr(&tape.lease);
        let position = match self.lanes.iter().position(|lane| holds_it(lane) && lane.form == form) {
            Some(position) => self.begin_step(tape.seed).map(|()| position)?,
            None => {
                self.lanes.iter_mut().filter(|lane| holds_it(lane)).for_each(|lane| lane.holder = Default::default());
                self.run_forward(&form, &tape.graph, tape.seed, &tape.lease).map(|_| self.lanes.len() - 1)?
            }
        };
        self.lanes[position].backward(given, &mut self.state)
    }

    /// The most that one pass has held on the device, with the weights.
    pub fn peak_bytes(&self) -> u64 {
        self.state.states.bytes() + self.lanes.iter().map(|lane| lane.step.peak_bytes).max().unwrap_or(0)
    }

    /// Runs on the lane that it leaves last in the list.
    fn run_forward(&mut self, form: &Form, graph: &Graph, seed: u64, lease: &Arc<()>) -> Result<lane::Sent> {
        self.state.device.check_process()?;
        // Under a memory limit only one lane has buffers, and an earlier tape runs its forward pass again.
        let is_limited = self.state.options.runtime.memory_limit.is_some();
        let free = self.lanes.iter().position(|lane| lane.serves(form, graph) && (is_limited || !lane.is_held()));
        let found = free.map(|position| self.lanes.remove(position));
        for lane in self.lanes.iter_mut().filter(|_| is_limited) {
            lane.holder = Default::default();
            lane.step.release();
        }
        let mut idle = self.lanes.iter().enumerate().filter(|(_, lane)| !lane.is_held());
        if let (Some((oldest, _)), MOST_IDLE_LANES..) = (idle.next(), 1 + idle.count()) {
            self.lanes.remove(oldest);
        }
        let mut lane = match found {
            Some(lane) => lane,
            // Searches and host steps run as a lane is made, so it starts from the current weights.
            None => self.send_weights().and_then(|()| {
                let model = self.model.with_values_of(&self.weights);
                Lane::new(&model, &mut self.state, form.clone(), graph)
            })?,
        };
        let sent = self.begin_step(seed).and_then(|()| lane.forward(graph, &mut self.state));
        if sent.is_ok() && !form.wanted.is_empty() {
            lane.holder = Arc::downgrade(lease);
        }
        self.lanes.push(lane);
        sent
    }

    /// The backward pass works the dropout out again, so it too needs the keys of its own tape.
    fn begin_step(&mut self, seed: u64) -> Result<()> {
        self.send_weights().and_then(|()| self.state.begin_step(seed, 0, Default::default()))
    }

    fn send_weights(&mut self) -> Result<()> {
        while let Some(name) = self.unsent.first() {
            let slots = [Slot::Parameter(name.as_str().into()), Slot::Statistic(name.as_str().into())];
            for (slot, form) in slots.iter().filter_map(|slot| Some((slot, self.state.forms.get(slot)?))) {
                self.state.states.set(slot, form.matrix(&self.weights[name].values)?)?;
            }
            self.unsent.pop_first();
        }
        Ok(())
    }
}

impl std::fmt::Debug for Autograd {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Autograd").field("device", &self.state.device).finish_non_exhaustive()
    }
}
