//! Runs the search, the model and the look-up on a table's times.

use std::collections::BTreeMap;
use std::error::Error;

use wgnn::unstable::{Advisor, Choice, Chooser, Database, Random, Search, Stopwatch, Task, median, trial_limit};

use crate::table::Table;

const SEEDS: u64 = 10;
/// Each replayed sample is up to this much slower than the table, as on a busy machine.
const NOISE: f32 = 0.1;

type Times = BTreeMap<Choice, f64>;

struct Replay<'a>(&'a Times, Random);

impl Stopwatch for Replay<'_> {
    fn sample(&mut self, choice: &Choice, _: bool) -> Result<f64, String> {
        let ms = self.0.get(choice).ok_or("it is not in the table")?;
        Ok(ms * f64::from(self.1.between(1.0, 1.0 + NOISE)))
    }
}

fn geometric_mean(values: impl Iterator<Item = f64>) -> f64 {
    let logarithms: Vec<_> = values.map(f64::ln).collect();
    (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp()
}

/// Spearman's, with tied values sharing their rank.
fn rank_correlation(a: &[f64], b: &[f64]) -> f64 {
    let centred_ranks = |values: &[f64]| -> Vec<f64> {
        values.iter().map(|value| values.iter().map(|other| f64::from(value.total_cmp(other) as i8)).sum()).collect()
    };
    let (a, b) = (centred_ranks(a), centred_ranks(b));
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    dot(&a, &b) / (dot(&a, &a) * dot(&b, &b)).sqrt()
}

/// Times are over the exhaustive best.
struct Score {
    space: usize,
    guided: f64,
    random: f64,
    looked_up: f64,
    errors: Vec<f64>,
    correlation: f64,
}

fn score(advisor: &Advisor, task: &Task, times: &Times) -> Result<Score, Box<dyn Error>> {
    let best = times.values().copied().fold(f64::INFINITY, f64::min);
    let slowdown = |choice: &Choice| times.get(choice).map_or(f64::INFINITY, |ms| ms / best);
    let search = |space: &[(Choice, f64)], default: &Choice, seed: u64| {
        let search = Search { space, default, limit: trial_limit(times.len()), seed };
        let trials = search.run(&mut Replay(times, Random::new(seed)), Vec::new());
        trials.iter().find(|trial| trial.rejected.is_none()).map_or(f64::INFINITY, |winner| slowdown(&winner.choice))
    };
    let space: Vec<_> = times.keys().map(|choice| (choice.clone(), advisor.model().predict(task, choice).ms)).collect();
    let default = advisor.choose("", task)?.choice;
    // The same number of trials and the same race, on configurations drawn at random.
    let at_random = |seed: u64| {
        let mut drawn = space.clone();
        Random::new(seed).shuffle(&mut drawn);
        drawn.truncate(trial_limit(times.len()));
        search(&drawn, &drawn[0].0, seed)
    };
    let (predicted, measured): (Vec<_>, Vec<_>) = space.iter().map(|(choice, ms)| (*ms, times[choice])).unzip();
    Ok(Score {
        space: times.len(),
        guided: geometric_mean((0..SEEDS).map(|seed| search(&space, &default, seed))),
        random: geometric_mean((0..SEEDS).map(at_random)),
        looked_up: slowdown(&default),
        errors: predicted
            .iter()
            .zip(&measured)
            .map(|(predicted, measured)| (predicted / measured - 1.0).abs())
            .collect(),
        correlation: rank_correlation(&predicted, &measured),
    })
}

/// The recorded times of the configurations that are still legal. A table stays a fair test of the search and the model
/// after a shader is edited, since the shipped entries were measured with the same kernels as it was.
fn times_of(table: &Table, index: usize) -> Times {
    let time = |choice: Choice| table.ms.get(&choice.to_string()).and_then(|row| row[index]).map(|ms| (choice, ms));
    Choice::space(&table.workloads[index].1, &table.capabilities).into_iter().filter_map(time).collect()
}

/// Prints the scores, and says whether every target is met.
pub fn judge(table: &Table) -> Result<bool, Box<dyn Error>> {
    let shipped = Database::shipped(|key| key == table.adapter.key());
    let mut advisor = Advisor::new(&table.adapter, &table.driver, &table.capabilities, shipped, Vec::new());
    advisor.use_calibration(table.calibration.clone());
    println!(
        "\n{} ({})\n{:24}{:>6}{:>8}{:>8}{:>8}{:>8}{:>8}",
        table.adapter.name, table.driver, "", "space", "guided", "random", "lookup", "error", "rank"
    );
    let mut scores = Vec::new();
    for (index, (graph, task)) in table.workloads.iter().enumerate() {
        if advisor.entries().any(|entry| entry.graph == *graph) {
            return Err(format!("{graph} must be left out of the shipped entries").into());
        }
        let score = score(&advisor, task, &times_of(table, index))?;
        let name = format!("{} {} {}", task.op.name(), graph.split(':').next().unwrap_or_default(), task.width);
        let Score { space, guided, random, looked_up, correlation, .. } = score;
        println!(
            "{name:24}{space:6}{guided:8.3}{random:8.3}{looked_up:8.3}{:8.3}{correlation:8.3}",
            median(&score.errors)
        );
        scores.push(score);
    }

    let mean = |part: fn(&Score) -> f64| geometric_mean(scores.iter().map(part));
    let (guided, random, looked_up) =
        (mean(|score| score.guided), mean(|score| score.random), mean(|score| score.looked_up));
    let error = median(&scores.iter().flat_map(|score| score.errors.clone()).collect::<Vec<_>>());
    let correlation = scores.iter().map(|score| score.correlation).sum::<f64>() / scores.len() as f64;
    let targets = [
        (guided <= 1.05, format!("guided search: {guided:.3} of the best; target 1.05")),
        (guided < random, format!("random search: {random:.3} of the best; target above guided")),
        (looked_up <= 1.15, format!("untuned look-up: {looked_up:.3} of the best; target 1.15")),
        (error <= 0.25, format!("median prediction error: {error:.3}; target 0.25")),
        (correlation >= 0.8, format!("mean rank correlation: {correlation:.3}; target 0.8")),
    ];
    targets.iter().for_each(|(is_met, line)| println!("{:8}{line}", if *is_met { "met" } else { "MISSED" }));
    Ok(targets.iter().all(|(is_met, _)| *is_met))
}
