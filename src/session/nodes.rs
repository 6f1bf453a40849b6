//! A session's calls for chosen nodes.

use ndarray::{Array2, ArrayView2};

use super::selection::Selection;
use super::{Batches, FeatureTraffic, NodeOutput, Session};
use crate::device::Device;
use crate::error::{Result, ensure};
use crate::graph::Graph;

impl Session {
    /// The output's rows for these nodes, in this order, computed from only the part of the graph that they depend on.
    ///
    /// They are those of [`Self::run`] unless [`Batches::fan_out`] is set. Later calls on the same graph keep what the
    /// first has prepared, so that their time depends on the nodes' neighbourhoods, and not on the graph. Several
    /// devices take the batches in turn.
    ///
    /// ```no_run
    /// # use wgnn::{Batches, Device, Graph, Model, Session};
    /// # let (model, graph) = (Model::load("model.safetensors")?, Graph::load("graph.npz")?);
    /// let mut session = Session::new(&Device::auto()?, &model)?;
    /// let exact = session.run_nodes(&graph, &[7, 3], &Batches::new())?;
    /// let sampled = session.run_nodes(&graph, &[7, 3], &Batches::new().fan_out([10, 10]))?;
    /// # Ok::<(), wgnn::Error>(())
    /// ```
    pub fn run_nodes(&mut self, graph: &Graph, nodes: &[u32], batches: &Batches) -> Result<Array2<f32>> {
        let run = |session: &mut Self| session.select(graph, nodes, batches)?.run(nodes, batches);
        let attempt = |session: &mut Self| session.outliving_losses(run);
        let output = attempt(self).or_else(|cause| {
            self.recover(cause)?;
            attempt(self)
        });
        let output = graph.check_files_unchanged().and(output);
        // No nodes say nothing of those to come.
        self.selection.take_if(|_| nodes.is_empty());
        output
    }

    /// What the latest [`Self::run_nodes`] read of the features, if it had a [cache](Batches::cache).
    pub fn feature_traffic(&self) -> Option<FeatureTraffic> {
        self.selection.as_ref()?.traffic()
    }

    /// Returns the number of nodes that [`Self::run_nodes`] chooses from: those of the output's type.
    pub fn output_nodes(&self, graph: &Graph, batches: &Batches) -> Result<usize> {
        graph.node_count(&NodeOutput::of(&self.model, graph, batches)?.node_type)
    }

    pub(crate) fn select(&mut self, graph: &Graph, nodes: &[u32], batches: &Batches) -> Result<&mut Selection> {
        ensure!(graph.saved_part.is_none(), "nodes are chosen from the whole graph, and these are saved parts");
        if self.device.group().is_some() && self.selection.is_none() && !self.options.sharing.is_by_nodes() {
            log::warn!("chosen nodes are shared out by batches, whatever the strategy");
        }
        self.ran_nodes_last = true;
        self.prepared.take_if(|_| self.options.runtime.memory_limit.is_some());
        self.device = self.device.revived()?;
        // A sample has rows of its own, so binding refuses it.
        let graph = &if batches.fan_out.is_none() { self.with_read_backs(graph)? } else { graph.clone() };
        let kept = self.selection.take().filter(|selection| selection.serves(graph, batches));
        let new = || Selection::new(&self.device, &self.model, graph, nodes, &self.options, batches);
        Ok(self.selection.insert(kept.map_or_else(new, Ok)?))
    }

    /// As [`Self::verify`]. The reference runs on the whole graph, or on the same samples.
    pub(crate) fn verify_nodes(
        &self,
        graph: &Graph,
        nodes: &[u32],
        batches: &Batches,
        output: ArrayView2<f32>,
    ) -> Result<f64> {
        let batches = Batches { cache: None, ..batches.clone() };
        let expected = Self::new(&Device::reference(), &self.model)?.run_nodes(graph, nodes, &batches)?;
        self.compare([(output.view(), expected.mapv(f64::from).view())], "the reference")
    }
}
