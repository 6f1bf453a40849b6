//! A model's plan, with each operation's predicted and measured time.

use web_time::Instant;

use serde::Serialize;

use super::StreamedPhase;
use crate::cpu::Executor;
use crate::error::{Result, ensure};
use crate::gpu::{Interpreter, Setup, Trace, block};
use crate::graph::Graph;
use crate::kernels::Choice;
use crate::plan::{Lowered, Origin, Precision};
use crate::runtime::TunedGpu;
use crate::session::Session;
use crate::timing::{elapsed_ms, median};
use crate::tune::{Calibration, DriftProbe, Prediction};

const RUNS: usize = 7;

#[derive(Serialize)]
pub struct Explanation {
    pub device: String,
    pub peak_bytes: u64,
    #[serde(flatten)]
    pub setup: Setup,
    pub calibration: Calibration,
    pub steps: Vec<Step>,
    /// In place of the steps, if the model is streamed.
    pub phases: Vec<StreamedPhase>,
    /// The plan's buffers and steps, or on the CPU the program, as text.
    pub listing: String,
}

/// One operation. It takes a second dispatch where rows or the depth are split.
#[derive(Serialize)]
pub struct Step {
    pub layer: String,
    pub op: &'static str,
    pub workload: String,
    /// Whether it is a product with mostly zero features, done as an SpMM whose edges are their nonzeros.
    pub sparse_features: bool,
    #[serde(flatten)]
    pub choice: Option<Choice>,
    pub origin: Option<Origin>,
    /// Whether its entry was measured with another driver, which lowers confidence in it.
    pub other_driver: bool,
    #[serde(flatten)]
    pub prediction: Prediction,
    pub measured_ms: f64,
    pub floor_ms: f64,
    pub dispatches: Vec<Span>,
}

/// Medians over several runs.
#[derive(Clone, Serialize)]
pub struct Span {
    pub name: &'static str,
    pub workgroups: Option<u32>,
    pub start_ms: f64,
    pub measured_ms: f64,
}

pub fn explain(session: &mut Session, graph: &Graph) -> Result<Explanation> {
    ensure!(!session.device().local("calibration")?.is_reference(), "the reference has no plan to explain");
    let device = session.prepare(graph)?.device.local("calibration")?.clone();
    let (mut calibration, prepared) = (device.calibration(false)?, session.prepare(graph)?);
    prepared.settle()?;
    block(prepared.forward(false))?;
    let (peak_bytes, listing, setup) =
        (prepared.execution.peak_bytes(), prepared.execution.to_string(), prepared.setup);
    let (mut steps, mut phases) = (Vec::new(), Vec::new());
    for executable in prepared.execution.executables_mut() {
        executable.tasks().iter().try_for_each(|(task, _)| device.fit_cpu(&mut calibration, task))?;
        if let Some(executor) = executable.executor_mut() {
            steps = on_cpu(executor, &calibration)?;
        }
        match executable.interpreter_mut().zip(device.gpu()) {
            Some((interpreter, _)) if interpreter.plan.is_streamed() => {
                interpreter.trace = Some(Trace::default());
                block(interpreter.run(false, None))?;
                phases = StreamedPhase::all_of(&interpreter.plan, &interpreter.trace.take().unwrap_or_default());
            }
            Some((interpreter, adapter)) => steps = on_adapter(interpreter, adapter, &calibration)?,
            None => {}
        }
    }
    Ok(Explanation { device: device.name(), peak_bytes, setup, calibration, steps, phases, listing })
}

/// The median `(start, length)` of each span over several runs.
fn typical_spans(mut run: impl FnMut() -> Result<Vec<(f64, f64)>>) -> Result<Vec<(f64, f64)>> {
    let runs = (0..RUNS).map(|_| run()).collect::<Result<Vec<_>>>()?;
    let mut end = 0.0;
    let typical = |index: usize| {
        let (starts, lengths): (Vec<_>, Vec<_>) = runs.iter().map(|run| run[index]).unzip();
        // Medians come from different runs, and could overlap.
        let span = (median(&starts).max(end), median(&lengths));
        end = span.0 + span.1;
        span
    };
    Ok((0..runs[0].len()).map(typical).collect())
}

fn on_adapter(interpreter: &mut Interpreter, adapter: &TunedGpu, calibration: &Calibration) -> Result<Vec<Step>> {
    let passes: Vec<_> = (0..interpreter.plan.dispatches.len()).map(|index| index..index + 1).collect();
    let (advisor, mut drift_probe, mut paces) =
        (adapter.advisor(), DriftProbe::new(&adapter.gpu, calibration)?, Vec::new());
    let spans = typical_spans(|| {
        paces.push(drift_probe.pace()?);
        interpreter.time_each(&passes)
    })?;
    let span = |index: usize| {
        let dispatch = &interpreter.plan.dispatches[index];
        Span {
            name: dispatch.shader.name,
            workgroups: Some(dispatch.groups),
            start_ms: spans[index].0,
            measured_ms: spans[index].1,
        }
    };
    let steps = interpreter.plan.stages.iter().map(|stage| Step {
        layer: stage.layer.to_string(),
        op: stage.task.op.name(),
        workload: stage.task.to_string(),
        sparse_features: stage.reads_nonzeros,
        choice: Some(stage.advice.choice.clone()),
        origin: Some(stage.advice.origin),
        other_driver: stage.advice.other_driver,
        prediction: advisor.model().predict(&stage.task, &stage.advice.choice).at_pace(median(&paces)),
        measured_ms: spans[stage.dispatches.clone()].iter().map(|span| span.1).sum(),
        floor_ms: calibration.floor_ms(&stage.task),
        dispatches: stage.dispatches.clone().map(span).collect(),
    });
    Ok(steps.collect())
}

fn on_cpu(executor: &mut Executor, calibration: &Calibration) -> Result<Vec<Step>> {
    let (mut drift_probe, mut paces) = (DriftProbe::on_cpu(calibration)?, Vec::new());
    let spans = typical_spans(|| {
        paces.push(drift_probe.pace()?);
        let (start, mut ends) = (Instant::now(), vec![0.0]);
        executor.run_observed(&mut || ends.push(elapsed_ms(start)))?;
        Ok(ends.windows(2).map(|pair| (pair[0], pair[1] - pair[0])).collect())
    })?;
    let tasks = Lowered::new(executor.bound().clone(), Precision::F32).tasks().into_iter().zip(spans);
    let steps = tasks.map(|((value, task), (start_ms, measured_ms))| Step {
        layer: executor.bound().program[value].layer.to_string(),
        op: task.op.name(),
        workload: task.to_string(),
        sparse_features: executor.bound().program[value].op.reads_nonzeros(),
        choice: None,
        origin: None,
        other_driver: false,
        prediction: Prediction::for_cpu(&task, calibration).at_pace(median(&paces)),
        measured_ms,
        floor_ms: calibration.floor_ms(&task),
        dispatches: vec![Span { name: task.op.name(), workgroups: None, start_ms, measured_ms }],
    });
    Ok(steps.collect())
}
