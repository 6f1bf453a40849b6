//! Finds the best configuration in few trials. It knows nothing of devices, so synthetic timings can test it.
//!
//! The cost model proposes candidates, measurements correct the model, and some proposals are random. The finalists
//! then race: they are sampled in turn, so that a slow moment of the machine affects all of them.
//!
//! Timing comes first. A candidate's result is checked only once it leads or reaches the race, and only a checked one
//! can put another out, or win.

use super::Trial;
use crate::kernels::Choice;
use crate::random::Random;
use crate::timing::{median, rounded, spread};

/// A candidate is dropped if its first samples cost this many times the best candidate's.
const FAR_BEHIND: f64 = 1.5;
const FIRST_SAMPLES: usize = 3;
const FINALISTS: usize = 6;
/// After every two rounds of the race, finalists that cost this many times the leader's drop out.
const CUTS: [f64; 4] = [1.3, 1.15, 1.08, 1.04];
const CONFIRMING_ROUNDS: usize = 9;
const LEAST_GAIN: f64 = 0.02;
const ONE_RANDOM_IN: usize = 6;
/// A candidate is checked at once if the best that was checked costs this many times as much.
const LEAD: f64 = 1.1;
/// The shares of the budget at which exploring and the race end.
const EXPLORING: f64 = 0.8;
const RACING: f64 = 0.93;
/// A sample that takes this share of the budget is dear, and is not spent on a repeat or a long shot.
const DEAR: f64 = 0.005;
/// The gain that counts when there was no time to measure the noise.
const UNCONFIRMED_GAIN: f64 = 0.1;

/// The most trials in one search: a tenth of the space, or 30.
pub fn trial_limit(space: usize) -> usize {
    (space / 10).max(30)
}

pub trait Stopwatch {
    /// Takes one measurement. With `check`, it fails unless the result is right.
    fn sample(&mut self, choice: &Choice, check: bool) -> Result<f64, String>;

    /// The share of the budget that a sample of this cost takes.
    fn share(&self, _cost: f64) -> f64 {
        0.0
    }

    /// How many times slower than usual the machine was during the latest sample.
    fn pace(&self) -> f64 {
        1.0
    }

    /// Signals that the choice will not be sampled again soon, so its buffers may be freed.
    fn release(&mut self, _choice: &Choice) {}

    /// Called before each new candidate is tried. An error rejects the candidate without running it.
    fn begin(&mut self, _trials: &[Trial], _next: &Choice) -> Result<(), String> {
        Ok(())
    }

    /// The share of the budget that is spent.
    fn spent(&self) -> f64 {
        0.0
    }
}

pub struct Search<'a> {
    /// Each configuration with its predicted cost.
    pub space: &'a [(Choice, f64)],
    /// What runs if the search finds nothing better.
    pub default: &'a Choice,
    pub limit: usize,
    pub seed: u64,
}

impl Search<'_> {
    /// Continues from `trials`. Afterwards at most one trial is not rejected: the winner.
    pub fn run(&self, stopwatch: &mut dyn Stopwatch, mut trials: Vec<Trial>) -> Vec<Trial> {
        let mut random = Random::new(self.seed + trials.len() as u64);
        while trials.is_empty() || trials.len() < self.limit && stopwatch.spent() < EXPLORING {
            let Some(choice) = self.propose(stopwatch, &trials, &mut random) else { break };
            let trial = first_samples(stopwatch, &trials, choice.clone());
            trials.push(trial);
            self.keep_finalists(stopwatch, &mut trials);
        }
        race(stopwatch, &mut trials);
        self.confirm(stopwatch, &mut trials);
        trials
    }

    fn propose(&self, stopwatch: &dyn Stopwatch, trials: &[Trial], random: &mut Random) -> Option<&Choice> {
        let is_new = |choice: &Choice| trials.iter().all(|trial| trial.choice != *choice);
        if is_new(self.default) {
            return Some(self.default);
        }
        let predicted = |choice: &Choice| self.space.iter().find(|(held, _)| held == choice).map(|(_, cost)| cost.ln());
        // A failure counts as far worse than predicted, which steers away from its neighbours.
        let error = |trial: &Trial| Some((trial.cost().ln() - predicted(&trial.choice)?).min(8.0));
        let errors: Vec<_> = trials
            .iter()
            .filter(|trial| !trial.is_postponed())
            .filter_map(|trial| Some((&trial.choice, error(trial)?)))
            .collect();
        let typical =
            if errors.is_empty() { 0.0 } else { median(&errors.iter().map(|error| error.1).collect::<Vec<_>>()) };
        let hope = |choice: &Choice, cost: f64| {
            let (mut correction, mut evidence) = (0.0, 0.1);
            for (tried, error) in &errors {
                let weight = 0.3f64.powi(choice.distance(tried) as i32);
                correction += weight * (error - typical).min(1.0);
                evidence += weight;
            }
            // Where little has been tried, the model may be too pessimistic, so exploring gets a bonus.
            cost.ln() + correction / evidence - 0.05 / evidence.sqrt()
        };
        let untried = self.space.iter().filter(|(choice, _)| is_new(choice));
        let mut ranked: Vec<_> = untried.map(|(choice, cost)| (hope(choice, *cost), choice)).collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        // It may take twice as long as hoped.
        ranked.retain(|&(hope, _)| stopwatch.spent() + 2.0 * stopwatch.share((hope + typical).exp()) < RACING);
        let explores = trials.len().is_multiple_of(ONE_RANDOM_IN) && stopwatch.share(best_checked(trials)) < DEAR;
        ranked.get(if explores { random.below(ranked.len().div_ceil(2)) } else { 0 }).map(|&(_, choice)| choice)
    }

    /// Releases every candidate but the finalists, since each holds buffers.
    fn keep_finalists(&self, stopwatch: &mut dyn Stopwatch, trials: &mut [Trial]) {
        let best = best_checked(trials);
        for (rank, index) in surviving(trials).into_iter().enumerate() {
            let behind = trials[index].cost() / best;
            if rank >= FINALISTS && behind > 1.0 || behind > FAR_BEHIND {
                reject(stopwatch, &mut trials[index], format!("{behind:.2}× the best so far"));
            }
        }
    }

    /// Compares the winner with the default on fresh samples, since the race also favours lucky ones.
    fn confirm(&self, stopwatch: &mut dyn Stopwatch, trials: &mut [Trial]) {
        let default = trials.iter().position(|trial| trial.choice == *self.default && !trial.samples.is_empty());
        let (Some(&winner), Some(default)) = (surviving(trials).first(), default) else { return };
        if winner == default {
            return;
        }
        trials[default].rejected = None;
        let (mut gains, round) = (Vec::new(), stopwatch.share(trials[default].cost() + trials[winner].cost()));
        let is_due = |rounds: usize, spent: f64| spent + round < 1.0 || rounds < 3 && round < DEAR;
        while gains.len() < CONFIRMING_ROUNDS && is_due(gains.len(), stopwatch.spent()) {
            let [Some(old), Some(new)] = [default, winner].map(|index| sample(stopwatch, &mut trials[index], true))
            else {
                // One of the two failed, so the other wins.
                return;
            };
            gains.push(old / new);
        }
        if trials[default].unchecked {
            return reject(stopwatch, &mut trials[default], UNCHECKED.to_owned());
        }
        gains.extend(gains.is_empty().then(|| trials[default].cost() / trials[winner].cost()));
        // About two standard errors of the median.
        let noise = match gains.len() {
            ..3 => UNCONFIRMED_GAIN,
            rounds => LEAST_GAIN.max(1.9 * spread(&gains) / (rounds as f64).sqrt()),
        };
        match median(&gains) {
            gain if gain > 1.0 + noise => {
                reject(stopwatch, &mut trials[default], format!("the default: {gain:.2}× the winner"))
            }
            gain => reject(
                stopwatch,
                &mut trials[winner],
                format!("its gain of {gain:.3}× is within the noise of {noise:.3}"),
            ),
        }
    }
}

/// Returns the trials that are not rejected, best first.
fn surviving(trials: &[Trial]) -> Vec<usize> {
    let mut surviving: Vec<_> = (0..trials.len()).filter(|&index| trials[index].rejected.is_none()).collect();
    surviving.sort_by(|&a, &b| trials[a].cost().total_cmp(&trials[b].cost()));
    surviving
}

const UNCHECKED: &str = "no time was left to check its result";

/// The lowest cost among the trials that stand and gave the right result.
fn best_checked(trials: &[Trial]) -> f64 {
    trials
        .iter()
        .filter(|trial| trial.rejected.is_none() && !trial.unchecked)
        .map(Trial::cost)
        .fold(f64::INFINITY, f64::min)
}

fn reject(stopwatch: &mut dyn Stopwatch, trial: &mut Trial, reason: String) {
    trial.rejected = Some(reason);
    stopwatch.release(&trial.choice);
}

/// With `checks`, it also checks the result, unless that has been done.
fn sample(stopwatch: &mut dyn Stopwatch, trial: &mut Trial, checks: bool) -> Option<f64> {
    match stopwatch.sample(&trial.choice, checks && trial.unchecked) {
        Ok(cost) => {
            trial.unchecked &= !checks;
            trial.samples.push(rounded(cost));
            trial.paces.push(rounded(stopwatch.pace()));
        }
        Err(reason) => {
            trial.samples.clear();
            trial.paces.clear();
            reject(stopwatch, trial, reason);
        }
    }
    trial.samples.last().copied()
}

fn first_samples(stopwatch: &mut dyn Stopwatch, earlier: &[Trial], choice: Choice) -> Trial {
    let (best, refusal) = (best_checked(earlier), stopwatch.begin(earlier, &choice).err());
    let mut trial = Trial::new(choice, refusal);
    while trial.rejected.is_none() {
        let must_check = trial.unchecked && (best.is_infinite() || LEAD * trial.cost() < best);
        // A very slow candidate is not run again.
        let is_enough = trial.samples.len() >= FIRST_SAMPLES
            || !trial.samples.is_empty()
                && (trial.cost() > 2.0 * FAR_BEHIND * best || stopwatch.share(trial.cost()) > DEAR);
        if is_enough && !must_check {
            break;
        }
        sample(stopwatch, &mut trial, must_check);
    }
    trial
}

/// Checks the finalists, best first, as long as there is time. One always ends up checked, unless all are wrong.
fn check_finalists(stopwatch: &mut dyn Stopwatch, trials: &mut [Trial]) {
    for index in surviving(trials) {
        let has_time = stopwatch.spent() + stopwatch.share(trials[index].cost()) < RACING;
        match trials[index].unchecked {
            true if has_time || best_checked(trials).is_infinite() => _ = sample(stopwatch, &mut trials[index], true),
            true => reject(stopwatch, &mut trials[index], UNCHECKED.to_owned()),
            false => {}
        }
    }
}

fn race(stopwatch: &mut dyn Stopwatch, trials: &mut [Trial]) {
    check_finalists(stopwatch, trials);
    let mut field = surviving(trials);
    let mut raced = vec![Vec::new(); trials.len()];
    for (round, cut) in CUTS.into_iter().enumerate() {
        let has_time = |stopwatch: &dyn Stopwatch, field: &[usize], trials: &[Trial]| {
            stopwatch.spent() + stopwatch.share(field.iter().map(|&index| trials[index].cost()).sum()) < RACING
        };
        let is_last = field.len() <= 1 || !has_time(stopwatch, &field, trials);
        for _ in 0..2 {
            if is_last || !has_time(stopwatch, &field, trials) {
                break;
            }
            field.retain(|&index| {
                sample(stopwatch, &mut trials[index], true).map(|cost| raced[index].push(cost)).is_some()
            });
        }
        let costs: Vec<_> = raced
            .iter()
            .zip(&*trials)
            .map(|(own, trial)| if own.is_empty() { trial.cost() } else { median(own) })
            .collect();
        field.sort_by(|&a, &b| costs[a].total_cmp(&costs[b]));
        let Some(&leader) = field.first() else { return };
        field.retain(|&index| {
            let behind = costs[index] / costs[leader];
            let stays = index == leader || behind <= cut && !is_last && round + 1 < CUTS.len();
            if !stays {
                reject(stopwatch, &mut trials[index], format!("{behind:.2}× the leader of the race"));
            }
            stays
        });
    }
}

#[cfg(test)]
mod tests;
