use super::*;
use crate::kernels::{Capabilities, Kernel};
use crate::testing::task;

/// Times from a formula, with a log of what was asked.
struct SyntheticStopwatch<F> {
    time: F,
    asked: Vec<Choice>,
    /// The budget, in samples.
    budget: usize,
}

impl<F: FnMut(&Choice, usize) -> Result<f64, String>> Stopwatch for SyntheticStopwatch<F> {
    fn sample(&mut self, choice: &Choice, _: bool) -> Result<f64, String> {
        self.asked.push(choice.clone());
        (self.time)(choice, self.asked.len())
    }

    fn share(&self, cost: f64) -> f64 {
        if cost.is_finite() { cost / self.budget as f64 } else { 0.0 }
    }

    fn spent(&self) -> f64 {
        self.asked.len() as f64 / self.budget as f64
    }
}

fn rows(group: u32, vectors: u32, piece: u32) -> Choice {
    let knobs = [("GROUP", group), ("LANES", 1), ("VECTORS", vectors), ("UNROLL", 1), ("PIECE", piece), ("SORTED", 0)];
    Kernel::named("spmm_rows").unwrap().with(&knobs)
}

/// A convex cost whose minimum is at one configuration.
fn convex_cost(choice: &Choice) -> f64 {
    1.0 + 0.2 * choice.distance(&rows(256, 4, 128)) as f64
}

fn default() -> Choice {
    rows(64, 1, 32)
}

/// Searches with a model that knows nothing. Returns the trials, and every sample that was asked for.
fn search(
    budget: usize,
    earlier: Vec<Trial>,
    time: impl FnMut(&Choice, usize) -> Result<f64, String>,
) -> (Vec<Trial>, Vec<Choice>) {
    let choices = Choice::space(&task("spmm", 64, "rmat:nodes=2048,edges=50000"), &Capabilities::PORTABLE);
    assert!(choices.len() >= 150);
    let space: Vec<_> = choices.into_iter().map(|choice| (choice, 1.0)).collect();
    let mut stopwatch = SyntheticStopwatch { time, asked: Vec::new(), budget };
    let trials = Search { space: &space, default: &default(), limit: 30, seed: 1 }.run(&mut stopwatch, earlier);
    (trials, stopwatch.asked)
}

fn winner(trials: &[Trial]) -> &Choice {
    let standing: Vec<_> = trials.iter().filter(|trial| trial.rejected.is_none()).collect();
    assert_eq!(standing.len(), 1, "{trials:#?}");
    &standing[0].choice
}

#[test]
fn measurements_steer_a_model_that_knows_nothing() {
    let (trials, _) = search(usize::MAX, Vec::new(), |choice, _| Ok(convex_cost(choice)));
    assert_eq!((trials.len(), winner(&trials)), (30, &rows(256, 4, 128)));
}

#[test]
fn a_gain_within_the_noise_leaves_the_default() {
    let mut random = Random::new(5);
    let (trials, _) = search(usize::MAX, Vec::new(), |_, _| Ok(random.between(1.0, 1.3).into()));
    assert_eq!(*winner(&trials), default());
    assert!(
        trials.iter().any(|trial| trial.rejected.as_ref().is_some_and(|reason| reason.contains("within the noise")))
    );
}

#[test]
fn a_machine_that_speeds_up_does_not_crown_the_last_candidate() {
    let speeding_up = |choice: &Choice, asked: usize| {
        Ok(if *choice == default() { 1.0 } else { 1.1 } * if asked < 60 { 2.0 } else { 1.0 })
    };
    assert_eq!(*winner(&search(usize::MAX, Vec::new(), speeding_up).0), default());
}

#[test]
fn failing_and_very_slow_candidates_are_run_once_and_keep_their_reasons() {
    let is_broken = |choice: &Choice| choice.config.get("SORTED") == 1 || *choice == default();
    let is_slow = |choice: &Choice| choice.config.get("UNROLL") == 4;
    let (trials, asked) = search(usize::MAX, Vec::new(), |choice, _| match choice {
        _ if is_broken(choice) => Err("wrong result".to_owned()),
        _ => Ok(convex_cost(choice) * if is_slow(choice) { 1000.0 } else { 1.0 }),
    });
    assert!(!is_broken(winner(&trials)) && !is_slow(winner(&trials)));
    let first_good = trials.iter().position(|trial| trial.cost() < 10.0).unwrap();
    let bad: Vec<_> =
        trials[first_good..].iter().filter(|trial| is_broken(&trial.choice) || is_slow(&trial.choice)).collect();
    assert!(!bad.is_empty());
    for trial in bad {
        assert_eq!(asked.iter().filter(|&choice| *choice == trial.choice).count(), 1);
        assert_eq!(trial.rejected.as_deref() == Some("wrong result"), is_broken(&trial.choice));
    }
}

#[test]
fn a_finalist_that_fails_late_does_not_win() {
    let (trials, _) =
        search(usize::MAX, Vec::new(), |choice, asked| match *choice == rows(256, 4, 128) && asked > 90 {
            true => Err("lost".to_owned()),
            false => Ok(convex_cost(choice)),
        });
    assert_ne!(*winner(&trials), rows(256, 4, 128));
}

#[test]
fn a_search_keeps_to_its_budget_and_resumes_without_repeating_itself() {
    let (partial, asked) = search(40, Vec::new(), |choice, _| Ok(convex_cost(choice)));
    assert!(partial.len() < 30 && asked.len() <= 40, "{} trials, {} samples", partial.len(), asked.len());
    let dropped: Vec<_> =
        partial.iter().filter(|trial| trial.rejected.is_some() && trial.choice != default()).cloned().collect();
    let (whole, asked) = search(usize::MAX, partial, |choice, _| Ok(convex_cost(choice)));
    assert_eq!(whole.len(), 30);
    assert!(!dropped.is_empty() && dropped.iter().all(|trial| !asked.contains(&trial.choice)));
}

/// Samples take their cost out of the budget. Those with `UNROLL=4` are the fastest, and wrong.
struct Timed {
    spent: f64,
    budget: f64,
    checks: usize,
}

impl Stopwatch for Timed {
    fn sample(&mut self, choice: &Choice, check: bool) -> Result<f64, String> {
        let is_wrong = choice.config.get("UNROLL") == 4;
        let cost = convex_cost(choice) * if is_wrong { 0.3 } else { 1.0 };
        (self.spent, self.checks) = (self.spent + cost, self.checks + usize::from(check));
        if check && is_wrong { Err("wrong result".to_owned()) } else { Ok(cost) }
    }

    fn share(&self, cost: f64) -> f64 {
        cost / self.budget
    }

    fn spent(&self) -> f64 {
        self.spent / self.budget
    }
}

#[test]
fn only_a_checked_candidate_wins_and_long_samples_keep_the_budget() {
    let choices = Choice::space(&task("spmm", 64, "rmat:nodes=2048,edges=50000"), &Capabilities::PORTABLE);
    let space = Vec::from_iter(choices.into_iter().map(|choice| (choice, 1.0)));
    for budget in [2.0, 5.0, 9.0, 20.0, 50.0, 1e6] {
        let mut stopwatch = Timed { spent: 0.0, budget, checks: 0 };
        let trials = Search { space: &space, default: &default(), limit: 30, seed: 1 }.run(&mut stopwatch, Vec::new());
        let won = trials.iter().find(|trial| trial.choice == *winner(&trials)).unwrap();
        assert!(!won.unchecked && won.choice.config.get("UNROLL") != 4, "{trials:#?}");
        assert!(stopwatch.spent <= 1.1 * budget, "{} of {budget}", stopwatch.spent);
        assert!(budget < 1e6 || stopwatch.checks < trials.len() && convex_cost(&won.choice) <= 1.2, "{trials:#?}");
    }
}
