//! The cost model of the CPU. An operation's factors are fitted to a few generated workloads when it is first needed.

use std::ops::Range;
use std::sync::Arc;

use web_time::Instant;

use super::fit::fit;
use super::{Calibration, DriftProbe, Prediction};
use crate::cpu::{Executor, Level};
use crate::error::Result;
use crate::graph::{Csr, Stats};
use crate::kernels::{Operation, Sizes, Task};
use crate::process::interrupt;
use crate::random::Random;
use crate::timing::{elapsed_ms, median, rounded};
use crate::workload::{Recipe, Workload, usual_graph};

const TERMS: [&str; 9] = [
    "launches",
    "rows",
    "uneven rows",
    "edges",
    "gathers",
    "cache misses",
    "streaming",
    "streaming from memory",
    "arithmetic",
];
const STIFFNESS: f64 = 0.03;
const LEAST_RUNS: usize = 6;
/// Caches and branch predictors take many runs to settle, and a benchmark times the settled state.
const SAMPLING_MS: f64 = 30.0;
/// A task with less traffic runs on one thread, in well under a millisecond. It is not worth a fit.
const LEAST_TRAFFIC: f64 = 8e6;
/// Larger workloads are left out of a fit, which then takes about a second.
const MOST_TRAFFIC: f64 = 7e8;

struct Shape {
    rows: usize,
    degrees: Range<usize>,
    /// The sources of a row are among this many that follow it.
    band: usize,
}

const SHAPES: [Shape; 7] = [
    Shape { rows: 4096, degrees: 1..128, band: 4096 },
    Shape { rows: 16_384, degrees: 1..24, band: 16_384 },
    Shape { rows: 20_000, degrees: 8..9, band: 20_000 },
    Shape { rows: 50_000, degrees: 1..8, band: 64 },
    Shape { rows: 60_000, degrees: 1..20, band: 60_000 },
    Shape { rows: 70_000, degrees: 3..4, band: 256 },
    Shape { rows: 200_000, degrees: 1..6, band: 200_000 },
];

fn terms(task: &Task, rates: &Calibration) -> [f64; TERMS.len()] {
    // A row or an edge costs about as much as this many floating-point operations in vectors.
    let (per_row, per_edge) = (256.0, 32.0);
    let (gathered, streamed) = (task.gathered_bytes(), task.effective_bytes() - task.gathered_bytes());
    // The processor mispredicts the end of a row whose length is not the usual one.
    let classes = || task.graph.degrees.iter().map(|class| class.0);
    let uneven_rows = classes().sum::<u64>() - classes().max().unwrap_or(0);
    [
        rates.dispatch_ms,
        rates.arithmetic_ms(per_row * task.rows as f64),
        rates.arithmetic_ms(4.0 * per_row * uneven_rows as f64),
        rates.arithmetic_ms(per_edge * task.edges()),
        rates.gather_ms(gathered, 0.0),
        rates.miss_ms(gathered, task.working_set(), &task.graph),
        rates.gather_ms(streamed, 0.0),
        // Unlike random reads, a stream keeps its full rate until it all but fills a cache.
        rates.miss_ms(streamed, task.least_bytes() / 4.0, &Stats::default()),
        rates.arithmetic_ms(task.operations()),
    ]
}

/// Returns `None` unless the operation has been fitted.
pub fn predict(task: &Task, rates: &Calibration) -> Option<Prediction> {
    let factors = <[f64; TERMS.len()]>::try_from(&rates.factors.get(task.op.name())?[..]).ok()?;
    let (terms, is_small) = (terms(task, rates), task.traffic() < LEAST_TRAFFIC);
    let doubt = is_small.then_some("it is smaller than any workload that was measured");
    Some(Prediction::new(TERMS, std::array::from_fn(|term| terms[term] * factors[term]), doubt))
}

impl Calibration {
    /// Fits the CPU's factors for the operation of `task`, unless it has them or is tiny. Returns whether it did.
    pub fn fit_cpu(&mut self, task: &Task) -> Result<bool> {
        let (name, mut samples) = (task.op.name(), Vec::new());
        if task.traffic() < LEAST_TRAFFIC || predict(task, self).is_some() {
            return Ok(false);
        }
        let (mut drift_probe, mut random) = (DriftProbe::on_cpu(self)?, Random::new(1));
        for Shape { rows, degrees, band } in SHAPES {
            let row = |row: usize, sources: &mut Vec<u32>| {
                let degree = degrees.start + random.below(degrees.len());
                sources.extend((0..degree).map(|_| ((row + random.below(band)) % rows) as u32));
            };
            let csr = Arc::new(Csr::from_rows(rows, rows, row)?);
            for width in
                if matches!(task.op, Operation::Softmax | Operation::EdgeAdd) { [1, 4, 8] } else { [16, 64, 256] }
            {
                let op = Operation::named(name, width, Sizes::default())?;
                let csr = usual_graph(op, &csr)?;
                let graph = if op.walks_a_graph() { csr.stats().clone() } else { Stats::default() };
                let own = Task { op, rows: csr.rows() as u64, width, half: false, graph };
                if (LEAST_TRAFFIC / 2.0..MOST_TRAFFIC).contains(&own.traffic())
                    && own.least_bytes() < MOST_TRAFFIC / 4.0
                {
                    let ms = paced_ms(&Workload::new(&Recipe::new(op, width), &csr)?, &mut drift_probe)?;
                    samples.push((terms(&own, self), ms));
                }
            }
        }
        self.factors.insert(name.to_owned(), fit(&samples, [1.0; TERMS.len()], STIFFNESS).map(rounded).into());
        Ok(true)
    }
}

fn paced_ms(workload: &Workload, drift_probe: &mut DriftProbe) -> Result<f64> {
    let mut executor = Executor::new(workload.bound.clone(), Level::new())?;
    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < LEAST_RUNS || elapsed_ms(start) < SAMPLING_MS {
        let start = Instant::now();
        interrupt::check().and_then(|()| executor.run())?;
        samples.push(elapsed_ms(start));
    }
    Ok(median(&samples[samples.len() / 2..]) / drift_probe.settled_pace()?)
}
