//! `wgnn compare`.

use std::path::PathBuf;

use serde::Serialize;
use wgnn::unstable::{BenchRun, Estimate, error, side_by_side};
use wgnn::{ErrorKind, Result};

use crate::args::Shared;
use crate::bench::{Names, cautions, facts, load_runs, title};
use crate::output::{figure, print, table};

#[derive(clap::Args)]
pub struct Args {
    /// What `wgnn bench --json` printed before
    #[arg(value_name = "OLD.json")]
    old: PathBuf,
    /// And after
    #[arg(value_name = "NEW.json")]
    new: PathBuf,
    /// Fail if a score or a workload is slower by more than this, beyond the noise
    #[arg(long, default_value = "10%", value_parser = Threshold::parse)]
    threshold: Threshold,
}

/// A share by which a time may grow.
#[derive(Clone, Copy, Serialize)]
pub struct Threshold(f64);

impl Threshold {
    /// A bare number could be a share or a percentage.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let percent = text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
        let percent = percent.filter(|percent| (0.0..f64::INFINITY).contains(percent));
        percent.map(|percent| Self(percent / 100.0)).ok_or("expected a percentage, such as 10%")
    }

    /// Judges a ratio of a new time to an old one.
    pub fn outcome(self, ratio: Estimate) -> Outcome {
        let most = 1.0 + self.0;
        match () {
            _ if ratio.low > most => Outcome::Slower,
            _ if ratio.high < most.recip() => Outcome::Faster,
            _ if (most.recip()..=most).contains(&ratio.value) => Outcome::Same,
            _ => Outcome::Unclear,
        }
    }
}

impl std::fmt::Display for Threshold {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}%", wgnn::unstable::rounded(100.0 * self.0))
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Slower,
    Faster,
    Same,
    /// Beyond the threshold, but not beyond the noise.
    Unclear,
}

impl Outcome {
    pub fn text(self) -> &'static str {
        match self {
            Self::Slower => "SLOWER",
            Self::Faster => "faster",
            Self::Same => "",
            Self::Unclear => "within the noise",
        }
    }
}

pub fn ratio_text(ratio: Estimate) -> String {
    format!("{:.2}× ({:.2} to {:.2})", ratio.value, ratio.low, ratio.high)
}

#[derive(Serialize)]
struct Row {
    name: String,
    unit: &'static str,
    old: f64,
    new: f64,
    /// The new time over the old, for a score too.
    ratio: Estimate,
    outcome: Outcome,
}

#[derive(Serialize)]
struct Comparison {
    old: String,
    new: String,
    rows: Vec<Row>,
    /// What differs between the runs beside their times, and what casts doubt on them.
    notes: Vec<String>,
}

impl Comparison {
    fn of(old: &BenchRun, new: &BenchRun, threshold: Threshold) -> Self {
        let row = |name, unit, old: Estimate, new: Estimate| {
            let ratio = if unit == "ms" { new.over(old) } else { old.over(new) };
            Row { name, unit, old: old.value, new: new.value, ratio, outcome: threshold.outcome(ratio) }
        };
        let score =
            |name: &String| Some(row(format!("{name} score"), "score", old.score_of(name)?, new.score_of(name)?));
        let scores = old.scores.iter().filter(|_| old.suite == new.suite).filter_map(|own| score(&own.name));
        let (mut rows, mut notes, names) = (Vec::from_iter(scores), Vec::new(), Names::of([old, new]));
        if let Some((a, b)) = old.suite.zip(new.suite).filter(|(a, b)| a != b) {
            notes.push(format!("The scores do not compare: one is of {a}, and the other of {b}."));
        }
        for results in side_by_side(&[old, new]) {
            match results[..] {
                [Some(a), Some(b)] => {
                    rows.push(row(names.workload(a), "ms", a.estimate(), b.estimate()));
                    let has_two_clocks = a.timestamps != b.timestamps;
                    notes.extend(
                        has_two_clocks.then(|| format!("{} was timed by different clocks.", names.workload(a))),
                    );
                }
                [Some(only), None] => notes.push(format!("Only the old run has {}.", names.workload(only))),
                [None, Some(only)] => notes.push(format!("Only the new run has {}.", names.workload(only))),
                _ => {}
            }
        }
        for name in ["driver", "processor", "host", "switches", "shader checks", "tuning"] {
            let [a, b] = [old, new]
                .map(|run| facts(run).into_iter().find(|fact| fact.0 == name).map_or("none".into(), |fact| fact.1));
            notes.extend((a != b && old.format == new.format).then(|| format!("Old {name}: {a}. New: {b}.")));
        }
        for (age, run) in [("Old", old), ("New", new)] {
            notes.extend(cautions(run).iter().map(|caution| format!("{age} run: {caution}")));
        }
        Self { old: title(old), new: title(new), rows, notes }
    }

    fn text(&self) -> String {
        let rows = self.rows.iter().map(|Row { name, unit, old, new, ratio, outcome }| {
            [
                name.clone(),
                figure(*old),
                figure(*new),
                (*unit).to_owned(),
                ratio_text(*ratio),
                outcome.text().to_owned(),
            ]
        });
        let notes: String = self.notes.iter().map(|note| format!("note: {note}\n")).collect();
        let rows = table(["", "old>", "new>", "unit", "new time over old>", "outcome"], rows);
        format!("old: {}\nnew: {}\n\n{rows}{notes}\n", self.old, self.new)
    }
}

pub fn run(shared: &Shared, Args { old, new, threshold }: &Args) -> Result<()> {
    let (before, after) = (load_runs(old)?, load_runs(new)?);
    // Single runs are compared whatever their devices, and several by their devices' names.
    let mut unpaired = Vec::from_iter(&after);
    let paired = before.iter().filter_map(|run| {
        let position =
            unpaired.iter().position(|other| before.len() + after.len() == 2 || other.device == run.device)?;
        Some(Comparison::of(run, unpaired.remove(position), *threshold))
    });
    let comparisons = Vec::from_iter(paired);
    let rows = || comparisons.iter().flat_map(|comparison| &comparison.rows);
    if rows().next().is_none() {
        let message = format!("{} and {} have no workload in common on the same device", old.display(), new.display());
        return Err(error(ErrorKind::Input, message));
    }
    let slower = rows().filter(|row| row.outcome == Outcome::Slower).count();
    let summary = format!("{slower} of {} rows are slower by more than {threshold}, beyond the noise", rows().count());
    let json = serde_json::json!({"threshold": threshold, "slower": slower, "comparisons": comparisons});
    print(shared.json, &json, || comparisons.iter().map(Comparison::text).collect::<String>() + &summary)?;
    if slower == 0 { Ok(()) } else { Err(error(ErrorKind::Numeric, summary)) }
}
