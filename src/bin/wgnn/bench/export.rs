//! Runs as JSON, CSV and Markdown.

use std::path::Path;

use wgnn::unstable::{BenchRun, BenchRuns, csv_text, error};
use wgnn::{ErrorKind, Result};

use super::names::{Names, facts, title};
use super::text::{LEGEND, cautions, notes, text};
use crate::output::{figure, interval};

#[derive(Clone, Copy)]
pub enum Format {
    Text,
    Json,
    Csv,
    Markdown,
}

impl Format {
    pub fn of(path: &Path) -> Result<Self> {
        match path.extension().map(|extension| extension.to_string_lossy().to_lowercase()).as_deref() {
            Some("json") => Ok(Self::Json),
            Some("csv") => Ok(Self::Csv),
            Some("md") => Ok(Self::Markdown),
            _ => Err(error(
                ErrorKind::Input,
                format!("{}: expected a name that ends in .json, .csv or .md", path.display()),
            )),
        }
    }

    pub fn render(self, all: &BenchRuns) -> Result<String> {
        match self {
            Self::Text => Ok(text(all)),
            Self::Json => json(all),
            Self::Csv => Ok(csv(&all.runs)),
            Self::Markdown => Ok(markdown(&all.runs)),
        }
    }
}

pub fn json(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|cause| error(ErrorKind::Internal, cause.to_string()))
}

/// A row for each score, and for each workload.
fn csv(runs: &[BenchRun]) -> String {
    let (names, mut lines) =
        (Names::of(runs), vec!["device,label,suite,name,graph,unit,value,low,high,notes".to_owned()]);
    for run in runs {
        let suite = run.suite.map(|suite| suite.to_string());
        let first =
            [Some(&run.device), run.label.as_ref(), suite.as_ref()].map(|cell| csv_text(cell.map_or("", |own| own)));
        let scores =
            run.scores.iter().map(|own| (own.name.clone(), "", "score", own.estimate, cautions(run).join(" ")));
        let times = run.results.iter().map(|own| (names.workload(own), &*own.graph, "ms", own.estimate(), notes(own)));
        lines.extend(scores.chain(times).map(|(name, graph, unit, estimate, notes)| {
            let numbers =
                [estimate.value, estimate.low, estimate.high].map(|own| wgnn::unstable::rounded(own).to_string());
            let [name, graph, notes] = [&*name, graph, &*notes].map(csv_text);
            format!("{},{name},{graph},{unit},{},{notes}", first.join(","), numbers.join(","))
        }));
    }
    lines.join("\n")
}

/// Keeps text from becoming markup, or ending its line.
fn escaped(text: &str) -> String {
    let letter = |letter: char| match letter {
        _ if letter.is_control() => " ".to_owned(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '#' | '&' | '~' | '$' | '!' => format!("\\{letter}"),
        _ => letter.to_string(),
    };
    text.chars().map(letter).collect()
}

fn markdown(runs: &[BenchRun]) -> String {
    let names = Names::of(runs);
    let section = |run: &BenchRun| {
        let mut lines = vec![format!("## {}\n", escaped(&title(run)))];
        lines.extend(cautions(run).iter().map(|caution| format!("**Warning: {}**\n", escaped(caution))));
        if let Some(suite) = run.suite {
            lines.push(format!("| Score ({suite}) | Higher is faster | Interval |\n|---|--:|--:|"));
            for score in &run.scores {
                lines.push(format!(
                    "| {} | {} | {} |",
                    escaped(&score.name),
                    figure(score.estimate.value),
                    interval(score.estimate)
                ));
            }
            lines.push(String::new());
        }
        lines.push("| Workload | ms | Interval | Floor | Notes |\n|---|--:|--:|--:|---|".to_owned());
        for result in &run.results {
            let (name, [ms, floor]) =
                (escaped(&names.workload(result)), [result.tuned_ms, result.floor_ms].map(figure));
            lines.push(format!("| {name} | {ms} | {} | {floor} | {} |", interval(result.estimate()), notes(result)));
        }
        lines.push(format!("\n{LEGEND}.\n"));
        lines.extend(facts(run).iter().map(|(name, fact)| format!("- {name}: {}", escaped(fact))));
        lines.extend(run.skipped.iter().map(|reason| format!("- skipped {}", escaped(reason))));
        lines.join("\n")
    };
    Vec::from_iter(runs.iter().map(section)).join("\n\n")
}
