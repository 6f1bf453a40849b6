//! What runs and workloads are called, wherever they are shown.

use wgnn::unstable::{BenchRun, Measurement, Mode};

use crate::output::{date, percent, rates};

/// Names graphs as briefly as keeps those of some runs apart.
pub struct Names<'a>(Vec<&'a Measurement>);

/// A generator's kind, or a file's name.
fn short_name(graph: &str) -> &str {
    graph.split(':').next().unwrap_or(graph)
}

fn walks_a_graph(result: &Measurement) -> bool {
    result.mode != Mode::Kernel || result.edges > 0 && result.op != "outer"
}

impl<'a> Names<'a> {
    pub fn of(runs: impl IntoIterator<Item = &'a BenchRun>) -> Self {
        Self(runs.into_iter().flat_map(|run| &run.results).filter(|own| walks_a_graph(own)).collect())
    }

    pub fn graph(&self, result: &Measurement) -> String {
        if !walks_a_graph(result) {
            return format!("{} rows", result.rows.max(result.edges));
        }
        let forms: [fn(&Measurement) -> String; 3] = [
            |own| short_name(&own.graph).to_owned(),
            |own| format!("{}, {} nodes", short_name(&own.graph), own.rows),
            |own| own.graph.clone(),
        ];
        let is_unique = |form: &fn(&Measurement) -> String| {
            self.0.iter().all(|other| other.has_graph_of(result) || form(other) != form(result))
        };
        forms.into_iter().find(is_unique).map_or_else(
            || format!("{} ({} edges, #{:08x})", result.graph, result.edges, result.graph_checksum.unwrap_or(0)),
            |form| form(result),
        )
    }

    pub fn workload(&self, result: &Measurement) -> String {
        format!("{} on {}", describe(result), self.graph(result))
    }
}

/// The work, without its graph.
pub fn describe(result: &Measurement) -> String {
    let mode = match result.mode {
        Mode::Kernel => "",
        Mode::Resident => " resident",
        Mode::Call => " call",
        Mode::Epoch => " epoch",
    };
    let details = [
        (result.width > 0).then(|| format!("width {}", result.width)),
        (result.heads > 1).then(|| format!("{} heads", result.heads)),
        (result.depth > 0 && result.depth != result.width).then(|| format!("depth {}", result.depth)),
        result.k.filter(|&k| k > 0).map(|k| format!("k {k}")),
        (result.heads == 0 && result.op.ends_with("spmm")).then(|| "no weights".to_owned()),
        result.half.then(|| "f16".to_owned()),
    ];
    details.into_iter().flatten().fold(format!("{}{mode}", result.op), |text, detail| text + ", " + &detail)
}

pub fn title(run: &BenchRun) -> String {
    run.label.as_ref().map_or_else(|| run.device.clone(), |label| format!("{label}: {}", run.device))
}

/// The conditions of a run, each with its name.
pub fn facts(run: &BenchRun) -> Vec<(&'static str, String)> {
    let conditions = &run.conditions;
    let is_software = conditions.kind == "software adapter";
    let switches = Vec::from_iter(conditions.switches.iter().map(|(name, value)| format!("{name}={value}")));
    let age = match run.calibration.time.map(|time| conditions.time.saturating_sub(time)) {
        Some(0..60) => "measured for this run".to_owned(),
        Some(seconds) => {
            format!("{} old", humantime::format_duration(std::time::Duration::from_secs(seconds / 60 * 60)))
        }
        None => "of unknown age".to_owned(),
    };
    let tuned =
        |share: f64| format!("{} of the kernels have a tuned configuration; `wgnn tune` finds more", percent(share));
    let facts = [
        (
            "kind",
            Some(
                conditions.kind.clone()
                    + if is_software { ": it runs on the CPU, and says little about a GPU" } else { "" },
            ),
        ),
        ("driver", conditions.driver.clone()),
        ("processor", conditions.cpu.clone()),
        ("host", Some(format!("{}; wgnn {}", conditions.host, conditions.wgnn))),
        ("date", Some(date(conditions.time))),
        ("switches", (!switches.is_empty()).then(|| switches.join(" "))),
        ("shader checks", conditions.checked_shaders.then(|| "on".to_owned())),
        (
            "tuning",
            conditions.tuned.map(|share| if share < 1.0 { tuned(share) } else { "every kernel is tuned".to_owned() }),
        ),
        ("calibration", Some(format!("{age}: {}", rates(&run.calibration)))),
        ("energy", Some(conditions.energy.clone()).filter(|energy| energy != "not available")),
    ];
    facts.into_iter().filter_map(|(name, fact)| Some((name, fact?))).collect()
}
