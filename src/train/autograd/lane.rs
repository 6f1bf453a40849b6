//! One compiled pass, which holds the activations of one forward pass at a time.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use ndarray::{Array2, ArrayD, ArrayViewD, CowArray, Ix2};

use super::passes::{Form, Layout, Passes, Variable};
use crate::error::{Place, Result, ensure, error};
use crate::graph::{Graph, Words};
use crate::ir::{Rows, Slot};
use crate::matrix::{Destination, Matrix};
use crate::nn::{Learning, Model};
use crate::passes::split::Transport;
use crate::passes::{Bound, Topology, TopologyCache};
use crate::train::state::TrainState;
use crate::train::step::{Blueprint, Choices, Step};

pub struct Lane {
    pub form: Form,
    pub step: Step,
    /// The tape whose activations it holds.
    pub holder: Weak<()>,
    /// The latest graph, with what the host's steps found on it.
    graph: Graph,
    /// The first graph, as it was given.
    suited: Graph,
    latest: Option<(Bound, TopologyCache)>,
    layout: Layout,
    output_names: Vec<String>,
    statistics: Vec<Slot>,
}

/// The host's side of a pass's exchanges, by their numbers.
#[derive(Default)]
struct Exchanges<'a> {
    /// With their rows as they are stored.
    sent: BTreeMap<usize, Array2<f32>>,
    given: BTreeMap<usize, Given<'a>>,
}

struct Given<'a> {
    variable: Variable,
    values: CowArray<'a, f32, Ix2>,
    /// The given row for each stored one, unless they are the same.
    order: Option<Words>,
}

impl Transport for Exchanges<'_> {
    fn send(&mut self, exchange: usize, from: &Matrix) -> Result<()> {
        self.sent.insert(exchange, from.to_array());
        Ok(())
    }

    fn receive(&mut self, exchange: usize, into: &mut Matrix) -> Result<()> {
        let given = self.given.get(&exchange).ok_or_else(|| error!(Internal, "a gradient is missing"))?;
        let (expected, found) = ((into.rows(), into.width()), given.values.dim());
        let mut fill = || {
            ensure!(expected == found, "expected the shape {expected:?}, found {found:?}");
            into.copy_finite(given.values.view(), given.order.as_deref().map(Vec::as_slice))
        };
        fill().at(format_args!("the gradient for {}", given.variable.described()))
    }
}

/// The outputs of a forward pass, and the next values of the running statistics.
pub type Sent = (Vec<(String, Array2<f32>)>, BTreeMap<String, ArrayD<f32>>);

impl Variable {
    fn described(&self) -> String {
        match self {
            Self::Weight(name) | Self::Input(name) => format!("`{name}`"),
            Self::Upstream(output) => format!("output {output}"),
        }
    }
}

impl Lane {
    pub fn new(model: &Model, state: &mut TrainState, form: Form, graph: &Graph) -> Result<Self> {
        let inputs =
            form.wanted.iter().filter_map(|own| if let Variable::Input(name) = own { Some(name) } else { None });
        let learning =
            Learning { is_training: form.is_training, inputs: inputs.cloned().collect(), ..Learning::default() };
        let choices = &Choices::default();
        let blueprint = Blueprint { model, learning, graph, features: None, choices, tuning: None };
        let ((step, learning, _), layout) = if form.wanted.is_empty() {
            let passes = Passes::<false> { form: &form, layout: RefCell::default() };
            (Step::new(state, &passes, blueprint)?, passes.layout.take())
        } else {
            let passes = Passes::<true> { form: &form, layout: RefCell::default() };
            (Step::new(state, &passes, blueprint)?, passes.layout.take())
        };
        Ok(Self {
            form,
            step,
            holder: Weak::new(),
            graph: graph.clone(),
            suited: graph.clone(),
            latest: None,
            layout,
            output_names: model.program(graph)?.1,
            statistics: learning.updates.into_keys().collect(),
        })
    }

    pub fn serves(&self, form: &Form, graph: &Graph) -> bool {
        self.form == *form && self.suited.has_parts_of(graph)
    }

    pub fn is_held(&self) -> bool {
        self.holder.strong_count() > 0
    }

    pub fn forward(&mut self, graph: &Graph, state: &mut TrainState) -> Result<Sent> {
        self.holder = Weak::new();
        let batch = Arc::new(self.step.first_program().bind_after(graph.clone(), &mut self.latest)?);
        let mut exchanges = Exchanges::default();
        self.graph = self.step.begin(&batch, state, &mut exchanges)?;
        let mut sent = (0..).map(|exchange| {
            let mut values =
                exchanges.sent.remove(&exchange).ok_or_else(|| error!(Internal, "an output was not sent"))?;
            Destination { array: values.view_mut(), order: None }.check().map(|()| values)
        });
        let output = |((name, rows), values): ((&String, &Rows), Result<Array2<f32>>)| match rows {
            Rows::Edges(_) => Ok((name.clone(), self.in_given_order(rows, &Matrix::from_view(values?.view())?)?)),
            _ => Ok((name.clone(), values?)),
        };
        let outputs = self.output_names.iter().zip(&self.layout.outputs).zip(&mut sent).map(output);
        let outputs = outputs.collect::<Result<_>>()?;
        let mut statistics = BTreeMap::new();
        for (slot, values) in self.statistics.iter().zip(sent) {
            let Slot::Statistic(name) = slot else { continue };
            let values = Matrix::from_view(values?.view())?;
            statistics.insert(name.to_string(), state.forms[slot].tensor(&values).into_array()?);
        }
        Ok((outputs, statistics))
    }

    fn in_given_order(&self, rows: &Rows, values: &Matrix) -> Result<Array2<f32>> {
        match rows {
            Rows::Edges(_) => Ok(Topology::new(&self.graph).in_given_order(rows, values)?.to_array()),
            _ => Ok(values.to_array()),
        }
    }

    /// Runs the rest of the pass. `given` has the gradients for the outputs, and in a second pass for the variables.
    pub fn backward(
        &mut self,
        given: &BTreeMap<Variable, ArrayViewD<f32>>,
        state: &mut TrainState,
    ) -> Result<BTreeMap<Variable, ArrayD<f32>>> {
        self.holder = Weak::new();
        let upstreams = self.layout.outputs.iter().enumerate().map(|(at, rows)| (Variable::Upstream(at), rows.clone()));
        let mut exchanges = Exchanges::default();
        for (exchange, (variable, rows)) in upstreams.chain(self.layout.second.iter().cloned()).enumerate() {
            let Some(values) = given.get(&variable) else { continue };
            let stored = Self::as_matrix(&variable, values.view(), state);
            let values = stored.at(format_args!("the gradient for {}", variable.described()))?;
            let order = if let Rows::Edges(_) = rows { Topology::new(&self.graph).given_order(&rows)? } else { None };
            exchanges.given.insert(exchange, Given { variable, values, order });
        }
        self.step.finish(state, &mut exchanges)?;

        let mut gradients = BTreeMap::<_, ArrayD<f32>>::new();
        for (position, (variable, rows)) in self.layout.gradients.iter().enumerate() {
            let own = self.step.with_output(position, |values| match (values.first_beyond(f32::MAX), variable) {
                (Some((.., value)), _) => {
                    Err(error!(Numeric, "the gradient by {} is {value} on this graph", variable.described()))
                }
                (_, Variable::Weight(name)) => {
                    state.forms[&Slot::Parameter(name.as_str().into())].tensor(values).into_array()
                }
                _ => self.in_given_order(rows, values).map(Array2::into_dyn),
            })?;
            match gradients.get_mut(variable) {
                Some(sum) => *sum += &own,
                None => _ = gradients.insert(variable.clone(), own),
            }
        }
        Ok(gradients)
    }

    fn as_matrix<'a>(
        variable: &Variable,
        values: ArrayViewD<'a, f32>,
        state: &TrainState,
    ) -> Result<CowArray<'a, f32, Ix2>> {
        let Variable::Weight(name) = variable else {
            return values.into_dimensionality().map(CowArray::from).map_err(|_| error!(Input, "expected a matrix"));
        };
        let form = &state.forms[&Slot::Parameter(name.as_str().into())];
        ensure!(values.shape() == form.shape, "expected the shape {:?}, found {:?}", form.shape, values.shape());
        Ok(form.matrix(&Vec::from_iter(values.iter().copied()))?.to_array().into())
    }
}
