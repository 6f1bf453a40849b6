//! Charts of bars with their intervals. Every track has the same width, so the bars of a chart share one scale.

use wgnn::unstable::{BenchRun, Category, Estimate, Suite, side_by_side};

use super::page::escape;
use crate::bench::{Names, notes};
use crate::output::{figure, interval};

struct Bar {
    /// The run's position.
    run: usize,
    /// Its length, in a unit in which longer is faster.
    speed: Estimate,
    /// The value that it stands for.
    shown: Estimate,
    note: String,
}

/// `full` is the speed at the end of a track.
fn chart(heading: &str, bars: &[Bar], full: f64, unit: &str) -> String {
    let bar = |Bar { run, speed, shown, note }: &Bar| {
        let [length, low, high] = [speed.value, speed.low, speed.high].map(|own| 100.0 * (own / full).min(1.0));
        let mark = if note.is_empty() { String::new() } else { format!("<abbr title=\"{note}\">*</abbr>") };
        format!(
            "<div class=\"bar run{}\" title=\"{}{unit}\"><b>{}</b><span class=\"track\"><i style=\"width:{length:.2}%\"></i>\
             <u style=\"left:{low:.2}%;width:{:.2}%\"></u></span><span>{}{unit}{mark}</span></div>\n",
            run % 6,
            interval(*shown),
            run + 1,
            high - low,
            figure(shown.value)
        )
    };
    format!("<div class=\"chart\"><h3>{}</h3>\n{}</div>\n", escape(heading), bars.iter().map(bar).collect::<String>())
}

fn fastest<'a>(bars: impl IntoIterator<Item = &'a Bar>) -> f64 {
    bars.into_iter().map(|bar| bar.speed.high).fold(0.0, f64::max)
}

/// A section for each suite, since scores compare only within one.
pub fn scores(runs: &[BenchRun]) -> String {
    let mut suites = Vec::new();
    runs.iter()
        .filter_map(|run| run.suite)
        .for_each(|suite| suites.extend((!suites.contains(&suite)).then_some(suite)));
    let section = |suite: Suite| {
        let bars = |name: &'static str| {
            let own = runs.iter().enumerate().filter(|(_, run)| run.suite == Some(suite));
            let bar = |(run, own): (usize, &BenchRun)| {
                own.score_of(name).map(|speed| Bar { run, speed, shown: speed, note: String::new() })
            };
            (name, Vec::from_iter(own.filter_map(bar)))
        };
        let all = Vec::from_iter([Suite::OVERALL].into_iter().chain(Category::ALL.map(Category::name)).map(bars));
        let full = fastest(all.iter().flat_map(|(_, bars)| bars));
        let charts = all.iter().filter(|(_, bars)| !bars.is_empty()).map(|(name, bars)| chart(name, bars, full, ""));
        format!(
            "<h2>Scores</h2>\n<p>Higher is faster ({suite}). All bars share one scale, and a line spans 80% of the rounds.</p>\n\
             <div class=\"charts scores\">\n{}</div>\n",
            charts.collect::<String>()
        )
    };
    suites.into_iter().map(section).collect()
}

pub fn workloads(runs: &[BenchRun]) -> String {
    let (names, mut charts) = (Names::of(runs), String::new());
    for results in side_by_side(&Vec::from_iter(runs)) {
        let timed = || results.iter().enumerate().filter_map(|(run, result)| Some((run, (*result)?)));
        let bars = timed().map(|(run, own)| Bar {
            run,
            speed: own.estimate().recip(),
            shown: own.estimate(),
            note: notes(own),
        });
        let (bars, name) = (Vec::from_iter(bars), timed().next().map(|(_, own)| names.workload(own)));
        charts += &chart(&name.unwrap_or_default(), &bars, fastest(&bars), " ms");
    }
    format!(
        "<h2>Workloads</h2>\n<p>A bar is the speed as a share of the fastest run's, so longer is faster. A * marks a time that \
         is noisy or from another clock.</p>\n<div class=\"charts\">\n{charts}</div>\n"
    )
}
