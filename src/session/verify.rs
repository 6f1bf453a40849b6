//! A session's checks of its answers, against the reference and against PyTorch.

use ndarray::{Array2, ArrayView2};

use super::Session;
use super::outputs::expect_one;
use crate::dist::HaloPrecision;
use crate::error::{Place, Result, error};
use crate::graph::Graph;
use crate::io::Sample;
use crate::plan::Precision;
use crate::reference::{self, BYTE_TOLERANCE, HALF_TOLERANCE, TOLERANCE};

impl Session {
    /// Compares an output with the reference's, and fails if it is off by more than the precision allows.
    ///
    /// Returns the largest difference, each row being scaled by its largest expected magnitude, or by 1 if that
    /// is less. The allowance is 1e-4, or 1e-2 in half precision, or 1e-1 with 8-bit halos.
    pub fn verify(&self, graph: &Graph, output: ArrayView2<f32>) -> Result<f64> {
        let graph = &self.with_read_backs(graph)?;
        let graph = &*self.model.matched(graph)?;
        let (program, names) = self.model.program(graph)?;
        expect_one(&names)?;
        self.compare([(output.view(), reference::run(&program, graph)?[0].view())], "the reference")
    }

    /// Runs the sample that `wgnn.export` stored in the model, and fails unless this device gives PyTorch's answer.
    ///
    /// Returns the largest difference, which is measured and limited as in [`Self::verify`].
    pub fn check_sample(&self) -> Result<f64> {
        let bytes = self.model.attachments.sample.as_ref();
        let sample =
            Sample::parse(bytes.ok_or_else(|| error!(Input, "the model holds no sample; `wgnn.export` stores one"))?);
        let sample = sample.at("the sample")?;
        // In a session of its own, so that this one does not specialise on so small a graph.
        let mut own = Self::with_options(&self.device, &self.model, self.options.clone().fall_back_to_cpu(false))?;
        let pairs = sample.beside(&self.model.distinct_outputs(own.run_all(&sample.graph).at("the sample")?))?;
        self.compare(pairs.iter().map(|(actual, expected)| (actual.view(), expected.view())), "PyTorch's")
    }

    pub(crate) fn verify_all(&self, graph: &Graph, outputs: &[(String, Array2<f32>)]) -> Result<f64> {
        let graph = &self.with_read_backs(graph)?;
        let graph = &*self.model.matched(graph)?;
        let expected = reference::run(&self.model.program(graph)?.0, graph)?;
        self.compare(
            outputs.iter().zip(&expected).map(|(actual, expected)| (actual.1.view(), expected.view())),
            "the reference",
        )
    }

    pub(super) fn compare<'a>(
        &self,
        pairs: impl IntoIterator<Item = (ArrayView2<'a, f32>, ArrayView2<'a, f64>)>,
        with: &str,
    ) -> Result<f64> {
        let halo = self.device.group().map_or(HaloPrecision::F32, |_| self.options.sharing.halo);
        let tolerance = match (halo, self.options.runtime.precision) {
            (HaloPrecision::Int8, _) => BYTE_TOLERANCE,
            (HaloPrecision::F16, _) | (_, Precision::F16) => HALF_TOLERANCE,
            _ => TOLERANCE,
        };
        let differences = pairs.into_iter().map(|(actual, expected)| reference::difference(actual, expected));
        reference::require_within(differences.fold(0.0, f64::max), tolerance, with)
    }
}
