//! Runs as the terminal shows them.

use wgnn::unstable::{BenchRun, BenchRuns, Category, Measurement, Suite};

use super::names::{Names, describe, facts, title};
use crate::output::{figure, interval, optional, percent, table};

pub const LEGEND: &str = "ms: the median of the rounds; interval: where 80% of the rounds lay; floor: the least time that \
                          the device's rates allow";

/// The lines that a reader must see beside any figure of the run.
pub fn cautions(run: &BenchRun) -> Vec<String> {
    let noisy = run.results.iter().filter(|result| result.noisy).count();
    let own = [
        run.interrupted.then(|| "The run was interrupted, and this is what it had finished.".to_owned()),
        (2 * noisy > run.results.len()).then(|| format!("{noisy} of {} workloads are noisy.", run.results.len())),
        (run.suite.is_some() && run.score.is_none())
            .then(|| "There is no overall score, since not every workload was timed.".to_owned()),
    ];
    own.into_iter().flatten().chain(run.warnings.clone()).collect()
}

pub fn notes(result: &Measurement) -> String {
    let notes = [(result.noisy, "noisy"), (result.other_clock, "wall clock")];
    Vec::from_iter(notes.into_iter().filter(|note| note.0).map(|note| note.1)).join(", ")
}

/// A run's scores, and what casts doubt on them.
fn verdict(run: &BenchRun) -> String {
    let cautions: String = cautions(run).iter().map(|caution| format!("warning: {caution}\n")).collect();
    let Some(suite) = run.suite else { return format!("{}\n{cautions}", title(run)) };
    let overall = run.score_of(Suite::OVERALL);
    let score = overall.map_or_else(|| "none".to_owned(), |own| format!("{} ({})", figure(own.value), interval(own)));
    let line = |category: Category| {
        let score = run.score_of(category.name())?;
        Some(format!("  {:20}{:>8}  ({})\n", category.name(), figure(score.value), interval(score)))
    };
    let parts: String = Category::ALL.into_iter().filter_map(line).collect();
    format!("{}\nScore {score}; {suite}; higher is faster\n{parts}{cautions}", title(run))
}

fn details(run: &BenchRun) -> String {
    let (names, results) = (Names::of([run]), || run.results.iter());
    let rows = results().map(|result| {
        [
            describe(result),
            names.graph(result),
            figure(result.tuned_ms),
            interval(result.estimate()),
            optional(result.naive_ms),
            figure(result.predicted_ms) + if result.extrapolating.is_some() { "?" } else { " " },
            figure(result.floor_ms),
            percent(result.bandwidth_share),
            optional(result.joules.map(|joules| 1e3 * joules)),
            optional(result.edges_per_joule),
            result.origin.clone().unwrap_or_default(),
            notes(result),
        ]
    });
    let headings = [
        "workload",
        "graph",
        "ms>",
        "interval>",
        "naive>",
        "predicted>",
        "floor>",
        "of copy>",
        "mJ>",
        "edges/J>",
        "configuration",
        "notes",
    ];
    let further = [
        (
            true,
            "predicted: the cost model's ms, with ? where it extrapolates; of copy: bytes moved per second, over a plain copy's",
        ),
        (results().any(|result| result.naive_ms.is_some()), "naive: the ms of a kernel with a thread for each output"),
        (
            results().any(|result| result.joules.is_some()),
            "mJ, edges/J: the whole card's or package's energy in one run",
        ),
    ];
    let further: String = further.iter().filter(|line| line.0).map(|line| format!("{}\n", line.1)).collect();
    let facts: String = facts(run).iter().map(|(name, fact)| format!("{name:14}{fact}\n")).collect();
    let skipped: String = run.skipped.iter().map(|reason| format!("skipped {reason}\n")).collect();
    format!("{facts}\n{}{LEGEND}\n{further}{skipped}", table(headings, rows))
}

/// A suite's text opens and ends with its scores.
pub fn text(all: &BenchRuns) -> String {
    let mut parts = Vec::from_iter(all.runs.iter().map(|run| format!("{}\n{}", verdict(run), details(run))));
    parts.extend(all.runs.iter().filter(|run| run.suite.is_some()).map(verdict));
    parts.extend(all.failed.iter().map(|cause| format!("failed: {cause}\n")));
    parts.join("\n")
}
