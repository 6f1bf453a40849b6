//! Compares every kernel with the reference, on one list of cases.

mod cases;
#[cfg(test)]
mod tests;
mod variants;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use cases::{Case, cases};
use serde::Serialize;
pub use variants::shader_variants;

use crate::cpu::{Executor, Level};
use crate::device::Device;
use crate::error::{Result, error};
use crate::gpu::{Gpu, Interpreter, block};
use crate::ir::Expr;
use crate::kernels::{Capabilities, Choice, KERNELS, Task, built_in_choice};
use crate::passes::Bound;
use crate::plan::Plan;
use crate::runtime::Backend;
use crate::workload::{Workload, plan_with};

/// Rounding once to half precision loses up to 2⁻¹¹ of a value.
const ONE_HALF_ROUNDING: f64 = 6e-4;

#[derive(Debug, Serialize)]
pub struct Outcome {
    pub case: String,
    pub kernel: String,
    pub difference: Option<f64>,
    pub failure: Option<String>,
}

impl Outcome {
    fn new(case: &Case, kernel: String, result: Result<f64>) -> Self {
        Self {
            case: case.to_string(),
            kernel,
            difference: result.clone().ok(),
            failure: result.err().map(|cause| cause.to_string()),
        }
    }
}

/// Which configurations run on each case. At either depth, every kernel that can compute a case runs on it.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// The built-in default, and one more of each kernel, chosen so that every knob takes every value.
    Rotating,
    /// Also every shader variant that the tuner may pick, on the cases that are marked `is_swept`.
    Exhaustive,
}

/// Runs every case, and calls `report` with each outcome.
pub fn check(device: &Device, depth: Depth, report: &mut dyn FnMut(Outcome)) -> Result<()> {
    let mut rotation = Rotation::default();
    for case in cases() {
        let workload = case.workload()?;
        match &device.local("checking kernels")?.backend {
            Backend::Gpu(adapter) => {
                for choice in rotation.choices(&case, &workload.task, &adapter.gpu.capabilities, depth) {
                    report(Outcome::new(
                        &case,
                        choice.to_string(),
                        check_choice(&adapter.gpu, &case, &workload, &choice),
                    ));
                }
            }
            Backend::Cpu => report(Outcome::new(&case, "cpu".to_owned(), check_cpu(Level::new(), &case, &workload))),
            Backend::Reference => return Err(error!(Input, "the reference is what the others are checked against")),
        }
    }
    Ok(())
}

fn check_cpu(level: Level, case: &Case, workload: &Workload) -> Result<f64> {
    let mut executor = Executor::new(workload.bound.clone(), level)?;
    executor.poison();
    executor.run()?;
    workload.compare(executor.output(0), case.tolerance())
}

fn check_choice(gpu: &Arc<Gpu>, case: &Case, workload: &Workload, choice: &Choice) -> Result<f64> {
    let mut interpreter = Interpreter::guarded(gpu, plan(case, workload, choice, &gpu.capabilities)?)?;
    block(interpreter.run(false, None))?;
    interpreter.check_guards()?;
    workload.compare(&interpreter.read(0)?, if case.half_output { ONE_HALF_ROUNDING } else { case.tolerance() })
}

fn plan(case: &Case, workload: &Workload, choice: &Choice, device: &Capabilities) -> Result<Plan> {
    let mut bound = workload.bound.clone();
    if case.half_output {
        // A plan's output is never half, so a copy follows the kernel.
        let mut program = (*bound.program).clone();
        program.listed_outputs = vec![program.map(program.output(0), &[], Expr::Operand(0))];
        bound = Bound::new(program, &workload.graph)?;
    }
    plan_with(&bound, workload.precision, choice, device)
}

/// Counts how often each pair of knob values has been tried.
#[derive(Default)]
struct Rotation(BTreeMap<(String, [(String, u32); 2]), u32>);

impl Rotation {
    fn pairs(choice: &Choice) -> impl Iterator<Item = (String, [(String, u32); 2])> + '_ {
        let knobs = || choice.config.0.iter().map(|(knob, &value)| (knob.clone(), value));
        knobs()
            .enumerate()
            .flat_map(move |(at, a)| knobs().skip(at).map(move |b| (choice.kernel.clone(), [a.clone(), b])))
    }

    fn choices(&mut self, case: &Case, task: &Task, device: &Capabilities, depth: Depth) -> Vec<Choice> {
        let mut chosen: Vec<_> = built_in_choice(task, device).into_iter().collect();
        let space = Choice::space(task, device);
        for kernel in KERNELS.iter().filter(|kernel| !kernel.baseline) {
            let own =
                |choices: &[Choice]| choices.iter().filter(|choice| choice.kernel == kernel.name).cloned().collect();
            let mut options: Vec<_> = if case.is_large { own(&space) } else { Vec::new() };
            // Wasteful configurations must be right too, but on a large case they take too long.
            if options.is_empty() {
                options = kernel.choices().into_iter().filter(|choice| choice.is_legal(task, device)).collect();
            }
            let times_tried =
                |choice: &Choice| Self::pairs(choice).map(|pair| self.0.get(&pair).copied().unwrap_or(0)).sum::<u32>();
            if let Some(choice) = options.into_iter().min_by_key(times_tried) {
                Self::pairs(&choice).for_each(|pair| *self.0.entry(pair).or_default() += 1);
                chosen.push(choice);
            }
        }
        chosen.extend(case.forced.clone().filter(|choice| choice.is_legal(task, device)));
        if depth == Depth::Exhaustive && case.is_swept {
            chosen.extend(space);
        }
        chosen.sort();
        chosen.dedup();
        chosen
    }
}
