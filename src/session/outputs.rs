//! Where a call's outputs go, and the plans that compute only some of them.

use std::sync::Arc;

use ndarray::{Array2, ArrayViewMut2};

use super::{Placement, Prepared, Session, Steps};
use crate::error::{Result, ensure};
use crate::gpu::block;
use crate::graph::Graph;
use crate::matrix::{Matrix, Spares};

/// The sets of outputs whose plans a session keeps beside the present one.
const MOST_PARKED: usize = 3;

pub type NamedArrays = Vec<(String, Array2<f32>)>;

/// The arrays that [`Session::run_into`] fills. It is made with `into()`, from the view for a model's only output, or
/// from an array or a `Vec` of pairs of a name and a view.
pub struct OutputArrays<'a>(pub(super) Outputs<'a>);

/// Where a call's outputs go, with their rows in the caller's order.
pub enum Outputs<'a> {
    New(NamedArrays),
    /// For the next stage, in memory from these spares.
    Fields(Vec<(String, Matrix)>, &'a Arc<Spares>),
    /// For a model that has one.
    Only(ArrayViewMut2<'a, f32>),
    Named(Vec<(&'a str, ArrayViewMut2<'a, f32>)>),
}

impl<'a> From<ArrayViewMut2<'a, f32>> for OutputArrays<'a> {
    fn from(array: ArrayViewMut2<'a, f32>) -> Self {
        Self(Outputs::Only(array))
    }
}

impl<'a, 'n: 'a> From<Vec<(&'n str, ArrayViewMut2<'a, f32>)>> for OutputArrays<'a> {
    fn from(arrays: Vec<(&'n str, ArrayViewMut2<'a, f32>)>) -> Self {
        Self(Outputs::Named(arrays))
    }
}

impl<'a, 'n: 'a, const N: usize> From<[(&'n str, ArrayViewMut2<'a, f32>); N]> for OutputArrays<'a> {
    fn from(arrays: [(&'n str, ArrayViewMut2<'a, f32>); N]) -> Self {
        Vec::from(arrays).into()
    }
}

impl Outputs<'_> {
    pub fn into_arrays(self) -> NamedArrays {
        if let Self::New(arrays) = self { arrays } else { Vec::new() }
    }
}

pub fn only_output(outputs: NamedArrays) -> Result<Array2<f32>> {
    let (names, mut arrays): (Vec<_>, Vec<_>) = outputs.into_iter().unzip();
    expect_one(&names).map(|()| arrays.swap_remove(0))
}

/// For calls that take or return one matrix.
pub fn expect_one(output_names: &[String]) -> Result<()> {
    let names = || output_names.join(", ");
    ensure!(output_names.len() == 1, "the model has several outputs ({}); use `run_all`, or name them", names());
    Ok(())
}

/// The plan for a set of outputs that the latest call did not ask for.
pub struct Parked {
    selected: Arc<[String]>,
    prepared: Option<Prepared>,
    steps: Steps,
    placement: Option<Placement>,
}

impl Session {
    /// As [`Self::run`], into arrays of the outputs' shapes. Only the outputs that have an array are computed.
    ///
    /// The run writes straight into the arrays, so after an error their values are unspecified. On the CPU a repeated
    /// call with one view allocates nothing.
    ///
    /// ```no_run
    /// # use wgnn::{Device, Graph, Model, Session, ndarray::Array2};
    /// # let (mut session, graph) = (Session::new(&Device::cpu(), &Model::load("m")?)?, Graph::load("g")?);
    /// let (mut classes, mut stress) = (Array2::zeros((graph.num_nodes(), 3)), Array2::zeros((graph.num_nodes(), 1)));
    /// session.run_into(&graph, [("classes", classes.view_mut()), ("stress", stress.view_mut())])?;
    /// # Ok::<(), wgnn::Error>(())
    /// ```
    pub fn run_into<'a>(&mut self, graph: &Graph, outputs: impl Into<OutputArrays<'a>>) -> Result<()> {
        self.fill(graph, outputs.into().0)
    }

    /// It is not generic, so that it is compiled with this crate's optimisation and not with the caller's.
    fn fill(&mut self, graph: &Graph, mut outputs: Outputs) -> Result<()> {
        block(self.forward(graph, &mut outputs))
    }

    /// Returns each output's name, and its rows and columns on `graph`. It plans as a run would, and the next run keeps
    /// that plan. It computes nothing, unless the model chooses rows by computed values.
    pub fn output_shapes(&mut self, graph: &Graph) -> Result<Vec<(String, (usize, usize))>> {
        // The reference has no plan.
        if self.device.is_reference() {
            return Ok(self.run_all(graph)?.into_iter().map(|(name, values)| (name, values.dim())).collect());
        }
        self.select_outputs(&[]);
        self.device = self.device.revived()?;
        self.prepared.take_if(|prepared| !prepared.execution.is_sound());
        Ok(self.prepare(graph)?.shapes())
    }

    /// Makes the plan for these outputs the present one. No names stand for all.
    pub(super) fn select_outputs(&mut self, names: &[String]) {
        if *self.selected == *names {
            return;
        }
        let known = self.parked.iter().position(|own| *own.selected == *names).map(|at| self.parked.remove(at));
        let Parked { selected, prepared, steps, placement } = known.unwrap_or_else(|| Parked {
            selected: names.into(),
            prepared: None,
            steps: Steps::default(),
            placement: self.placement.as_ref().map(Placement::blank),
        });
        let parked = Parked {
            selected: std::mem::replace(&mut self.selected, selected),
            prepared: std::mem::replace(&mut self.prepared, prepared),
            steps: std::mem::replace(&mut self.steps, steps),
            placement: std::mem::replace(&mut self.placement, placement),
        };
        if self.options.runtime.memory_limit.is_none() && !self.has_new_weights {
            self.parked.insert(0, parked);
            self.parked.truncate(MOST_PARKED);
        }
    }
}
