//! `wgnn db`.

use std::path::{Path, PathBuf};

use serde_json::json;
use wgnn::unstable::{AdapterFile, Database, Entry, Verdict, error, gpu_of, median, verify};
use wgnn::{ErrorKind, Result};

use crate::args::Shared;
use crate::compare::{Outcome, Threshold, ratio_text};
use crate::output::{date, figure, optional, print, progress, table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// A line for each entry, yours and shipped
    List(Filter),
    /// Entries in full, with every trial
    Show(Filter),
    /// Add other files' or folders' entries to your database
    Merge {
        #[arg(required = true)]
        sources: Vec<PathBuf>,
    },
    /// Delete some of your entries
    Remove {
        /// Delete those whose line in `db list` has all of these words; `yours` alone means every one
        #[arg(required = true)]
        words: Vec<String>,
    },
    /// Check and time the device's entries again
    Verify {
        #[command(flatten)]
        filter: Filter,
        /// Fail if one of your entries is now slower by more than this, such as 10%, beyond the noise
        #[arg(long, value_parser = Threshold::parse)]
        threshold: Option<Threshold>,
    },
}

#[derive(clap::Args)]
pub struct Filter {
    /// Keep entries whose line in `db list` has all of these words, such as spmm width=64 yours
    words: Vec<String>,
}

#[derive(serde::Serialize)]
struct Held {
    adapter: String,
    /// `yours` or `shipped`.
    source: &'static str,
    stale: bool,
    cut_short: bool,
    #[serde(flatten)]
    entry: Entry,
}

impl Held {
    fn line(&self) -> [String; 6] {
        let Self { adapter, source, stale, cut_short, entry } = self;
        let state = match () {
            _ if *stale => "stale",
            _ if *cut_short => "partial",
            _ => "current",
        };
        [
            adapter.clone(),
            (*source).to_owned(),
            state.to_owned(),
            entry.bucket().to_string(),
            figure(entry.best_ms),
            entry.winner.to_string(),
        ]
    }
}

impl Filter {
    fn entries(&self, database: &Database, is_wanted: impl Fn(&str) -> bool) -> Vec<Held> {
        let files = [("yours", database.stored(&is_wanted)), ("shipped", Database::shipped(&is_wanted))];
        let files = files.into_iter().flat_map(|(source, files)| files.into_iter().map(move |file| (source, file)));
        let held = files.flat_map(|(source, AdapterFile { adapter, entries, .. })| {
            entries.into_iter().map(move |entry| Held {
                adapter: adapter.key(),
                source,
                stale: entry.is_stale(),
                cut_short: entry.is_cut_short(),
                entry,
            })
        });
        let has_every_word = |held: &Held| {
            let line = held.line().join(" ");
            let has = |word: &str| held.adapter.contains(word) || line.split(' ').any(|own| own == word);
            self.words.iter().flat_map(|words| words.split_whitespace()).all(has)
        };
        held.filter(has_every_word).collect()
    }
}

pub fn run(shared: &Shared, command: &Command) -> Result<()> {
    let database = shared.database();
    match command {
        Command::List(filter) => {
            let held = filter.entries(&database, |_| true);
            let brief = |Held { adapter, source, stale, cut_short, entry }: &Held| {
                let Entry { key, winner, best_ms, .. } = entry;
                json!({"adapter": adapter, "source": source, "stale": stale, "cut_short": cut_short, "key": key,
                       "winner": winner, "best_ms": best_ms})
            };
            print(shared.json, &json!({"entries": held.iter().map(brief).collect::<Vec<_>>()}), || {
                table(["adapter", "source", "state", "key", "ms>", "configuration"], held.iter().map(Held::line))
            })
        }
        Command::Show(filter) => {
            let held = filter.entries(&database, |_| true);
            print(shared.json, &json!({"entries": held}), || {
                held.iter().map(in_full).collect::<String>() + &format!("{} entries", held.len())
            })
        }
        Command::Merge { sources } => merge(shared, sources),
        Command::Remove { words } => remove(shared, &Filter { words: words.clone() }),
        Command::Verify { filter, threshold } => verify_all(shared, filter, *threshold),
    }
}

fn in_full(held: &Held) -> String {
    let Entry { task, graph, seed, objective, conditions, kernel_hashes, winner, space, trials, .. } = &held.entry;
    let [adapter, source, state, key, ..] = held.line();
    let won = trials.iter().find(|trial| trial.choice == *winner).map_or(0.0, |trial| median(&trial.samples));
    let rows = trials.iter().map(|trial| {
        let cost = (!trial.samples.is_empty()).then(|| median(&trial.samples));
        let outcome = match &trial.rejected {
            None => "winner".to_owned(),
            Some(reason) if cost.is_none_or(|cost| cost >= won) => reason.clone(),
            Some(reason) if trial.unchecked => {
                format!("{reason}; its lower median is from few samples of an unchecked result")
            }
            Some(reason) => format!("{reason}; its lower median did not hold when the machine's drift was allowed for"),
        };
        [trial.choice.to_string(), optional(cost), trial.samples.len().to_string(), outcome]
    });
    format!(
        "{adapter}: {key} ({source}, {state})\n{task} on {graph}, seed {seed}; objective {objective:?}; {} of {space} configurations\n\
         {}; wgnn {}, wgpu {}; {}; {}; kernel hash {}\n{}\n",
        trials.len(),
        conditions.driver,
        conditions.wgnn,
        conditions.wgpu,
        date(conditions.time),
        if conditions.timestamps { "timestamps" } else { "wall clock" },
        kernel_hashes.get(&winner.kernel).map_or("unknown", String::as_str),
        table(["configuration", "median>", "samples>", "outcome"], rows)
    )
}

fn merge(shared: &Shared, sources: &[PathBuf]) -> Result<()> {
    let files_of = |source: &Path| match source.is_dir().then(|| Database::files_in(source)) {
        Some(paths) if paths.is_empty() => {
            Err(error(ErrorKind::Input, format!("{}: it holds no tuning file", source.display())))
        }
        paths => paths.unwrap_or_else(|| vec![source.to_owned()]).iter().map(|path| AdapterFile::load(path)).collect(),
    };
    // All are read first, so that a bad one changes nothing.
    let files = sources.iter().map(|source| files_of(source)).collect::<Result<Vec<Vec<_>>>>()?.concat();
    let (offered, mut taken) = (files.iter().map(|file| file.entries.len()).sum::<usize>(), 0);
    for file in files {
        taken += shared.database().update(&file.adapter.clone(), |own| own.absorb(file))?;
    }
    print(shared.json, &json!({"offered": offered, "taken": taken}), || {
        format!("Took {taken} of {offered} entries. In each bucket the more recent one stays, unless it is stale.")
    })
}

fn remove(shared: &Shared, filter: &Filter) -> Result<()> {
    let (database, mut removed) = (shared.database(), 0);
    if filter.words.iter().all(|word| word.trim().is_empty()) {
        return Err(error(ErrorKind::Input, "expected a word to choose entries by; `yours` means every one"));
    }
    let held = filter.entries(&database, |_| true);
    for AdapterFile { adapter, .. } in database.stored(|_| true) {
        let own = Vec::from_iter(held.iter().filter(|held| held.source == "yours" && held.adapter == adapter.key()));
        if !own.is_empty() {
            let is_chosen = |entry: &mut Entry| own.iter().any(|held| held.entry == *entry);
            removed += database.update(&adapter, |file| file.entries.extract_if(.., is_chosen).count())?;
        }
    }
    print(shared.json, &json!({"removed": removed}), || {
        format!("Removed {removed} of your entries. Shipped ones stay.")
    })
}

fn verify_all(shared: &Shared, filter: &Filter, threshold: Option<Threshold>) -> Result<()> {
    let device = shared.open_device()?;
    let gpu = gpu_of(&device, "verifying")?;
    let held = filter.entries(&shared.database(), |key| key == gpu.adapter.identity.key());
    let (bar, mut verdicts) = (progress("verifying"), Vec::new());
    for (index, Held { entry, .. }) in held.iter().enumerate() {
        bar.set_message(format!("{}/{} {}", index + 1, held.len(), entry.task));
        verdicts.push(verify(gpu, entry)?);
    }
    bar.finish_and_clear();
    // Shipped entries were timed on another machine.
    let outcome = |(held, verdict): (&Held, &Verdict)| {
        Some(threshold.filter(|_| held.source == "yours")?.outcome(verdict.ratio?))
    };
    let slower = held.iter().zip(&verdicts).filter(|&pair| outcome(pair) == Some(Outcome::Slower)).count();
    print(shared.json, &json!({"device": device.name(), "results": verdicts, "slower": slower}), || {
        let rows = held.iter().zip(&verdicts).map(|(held, verdict)| {
            let note = verdict.failure.as_deref().unwrap_or(if verdict.same_graph {
                ""
            } else {
                "on a graph of the same degrees"
            });
            let (recorded, measured) = (figure(verdict.recorded_ms), optional(verdict.measured_ms));
            [
                held.source.to_owned(),
                verdict.key.clone(),
                verdict.status.to_owned(),
                recorded,
                measured,
                verdict.ratio.map(ratio_text).unwrap_or_default(),
                outcome((held, verdict)).map_or("", Outcome::text).to_owned(),
                note.to_owned(),
            ]
        });
        format!(
            "{}\n{}",
            device.name(),
            table(["source", "key", "status", "recorded ms>", "now ms>", "now over recorded>", "outcome", ""], rows)
        )
    })?;
    match verdicts.iter().filter(|verdict| verdict.failure.is_some()).count() {
        0 if slower > 0 => {
            Err(error(ErrorKind::Numeric, format!("{slower} entries have slowed down on {}", device.name())))
        }
        0 => Ok(()),
        wrong => Err(error(ErrorKind::Numeric, format!("{wrong} entries fail on {}; tune them again", device.name()))),
    }
}
