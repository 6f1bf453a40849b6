//! The report's HTML. Every piece of text from an input file passes through [`escape`].

use wgnn::Result;
use wgnn::unstable::{BenchRun, Measurement, median};

use super::plots::{COLOURS, predicted_against_measured, roofline};
use crate::bench::{rates, short_name};
use crate::output::{date, figure, optional, percent};

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;").replace('\'', "&#39;")
}

fn row(tag: &str, cells: impl IntoIterator<Item = String>) -> String {
    format!("<tr>{}</tr>\n", cells.into_iter().map(|cell| format!("<{tag}>{cell}</{tag}>")).collect::<String>())
}

pub fn page(runs: &[BenchRun]) -> Result<String> {
    let sections = runs.iter().enumerate().map(|(index, run)| section(index, run)).collect::<Result<String>>()?;
    Ok(format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n<meta name=\"viewport\" content=\"width=device-width\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>wgnn benchmark report</title>\n<style>\n{}</style>\n<h1>wgnn benchmark report</h1>\n{}{sections}</html>\n",
        include_str!("report.css"),
        side_by_side(runs)
    ))
}

fn title(index: usize, run: &BenchRun) -> String {
    format!("{}. {}", index + 1, escape(&run.device))
}

fn workload(result: &Measurement) -> String {
    let mut size = format!("width {}", result.width);
    size += &if result.heads > 1 { format!(", {} heads", result.heads) } else { String::new() };
    size += &if result.depth > 0 { format!(", depth {}", result.depth) } else { String::new() };
    size += &result.k.filter(|&k| k > 0).map_or_else(String::new, |k| format!(", k {k}"));
    size += if result.heads == 0 && result.op.ends_with("spmm") { ", no weights" } else { "" };
    size += if result.half { ", f16" } else { "" };
    let graph = if result.edges == 0 { format!("{} rows", result.rows) } else { escape(short_name(&result.graph)) };
    let columns = result.columns.filter(|&columns| columns != result.rows);
    let columns = columns.map_or_else(String::new, |columns| format!(", {columns} columns"));
    let detail = format!("{}: {} rows{columns}, {} edges", escape(&result.graph), result.rows, result.edges);
    format!("<span title=\"{detail}\"><b>{}</b> {graph} <small>{size}</small></span>", escape(&result.op))
}

/// Whether two results time the same work. Where an older run did not store a setting, the work that it counted decides.
fn is_same_workload(a: &Measurement, b: &Measurement) -> bool {
    let sizes = |own: &Measurement| [own.width.into(), own.heads.into(), own.depth.into(), own.rows, own.edges];
    let is_same_k = match (a.k, b.k) {
        (Some(a), Some(b)) => a == b,
        _ => a.operations == b.operations && a.least_bytes == b.least_bytes,
    };
    let is_same_graph = a.edges == 0
        || a.graph == b.graph
            && a.columns.zip(b.columns).is_none_or(|(a, b)| a == b)
            && a.graph_checksum.zip(b.graph_checksum).is_none_or(|(a, b)| a == b);
    a.op == b.op && a.half == b.half && sizes(a) == sizes(b) && is_same_k && is_same_graph
}

fn side_by_side(runs: &[BenchRun]) -> String {
    // Each row has the results of one workload, with at most one from each run.
    let mut workloads: Vec<Vec<Option<&Measurement>>> = Vec::new();
    for (index, result) in
        runs.iter().enumerate().flat_map(|(index, run)| run.results.iter().map(move |own| (index, own)))
    {
        let fits = |row: &Vec<Option<&Measurement>>| {
            row[index].is_none() && row.iter().flatten().all(|other| is_same_workload(other, result))
        };
        let position = workloads.iter().position(fits).unwrap_or(workloads.len());
        workloads.resize(workloads.len().max(position + 1), vec![None; runs.len()]);
        workloads[position][index] = Some(result);
    }
    let rows = workloads.into_iter().map(|results| {
        let name = results.iter().flatten().next().map_or_else(String::new, |result| workload(result));
        let times: Vec<_> = results.iter().map(|result| result.map(|result| result.tuned_ms)).collect();
        let best = times.iter().flatten().copied().fold(f64::INFINITY, f64::min);
        let bar = |ms: f64| format!("<div class=\"bar\" style=\"--share:{}\">{}</div>", percent(best / ms), figure(ms));
        row("td", [name].into_iter().chain(times.iter().map(|time| time.map_or_else(|| "-".to_owned(), bar))))
    });
    let headings =
        ["Workload".to_owned()].into_iter().chain(runs.iter().enumerate().map(|(index, run)| title(index, run)));
    format!(
        "<h2>Side by side</h2>\n<p>Median milliseconds. A bar is the speed as a share of the row's fastest.</p>\n<table>\n{}{}</table>\n",
        row("th", headings),
        rows.collect::<String>()
    )
}

fn section(index: usize, run: &BenchRun) -> Result<String> {
    let key = |(op, colour): (&str, plotters::style::RGBColor)| {
        format!("<span style=\"color:rgb({},{},{})\">●</span> {op} ", colour.0, colour.1, colour.2)
    };
    let errors: Vec<_> = run.results.iter().map(|result| (result.predicted_ms / result.tuned_ms - 1.0).abs()).collect();
    let typical_error = if errors.is_empty() { "none".to_owned() } else { percent(median(&errors)) };
    Ok(format!(
        "<section>\n<h2>{}</h2>\n{}<div class=\"plots\">\n\
         <figure>{}<figcaption>Roofline. Filled: tuned. Hollow: naive.</figcaption></figure>\n\
         <figure>{}<figcaption>Predicted against measured; median error {typical_error}. Hollow: extrapolated.</figcaption></figure>\n\
         </div>\n<p>{}</p>\n{}{}</section>\n",
        title(index, run),
        conditions(run),
        roofline(run)?,
        predicted_against_measured(run)?,
        COLOURS.map(key).concat(),
        details(run),
        run.skipped.iter().map(|reason| format!("<p>Skipped {}</p>\n", escape(reason))).collect::<String>()
    ))
}

fn conditions(run: &BenchRun) -> String {
    let conditions = &run.conditions;
    let is_software = conditions.kind == "software adapter";
    let stamped = run.results.iter().filter(|result| result.timestamps).count();
    let facts = [
        (
            "Kind",
            conditions.kind.clone()
                + if is_software { ": it runs on the CPU, and says little about a GPU" } else { "" },
        ),
        ("Driver", conditions.driver.clone().unwrap_or_else(|| "none".to_owned())),
        ("Host", format!("{}; wgnn {}; {}", conditions.host, conditions.wgnn, date(conditions.time))),
        ("Rates", rates(&run.calibration)),
        ("Timing", format!("{stamped} by timestamps, {} by the wall clock", run.results.len() - stamped)),
        ("Shader checks", if conditions.checked_shaders { "on" } else { "off" }.to_owned()),
        ("Energy", conditions.energy.clone()),
    ];
    format!(
        "<dl>\n{}</dl>\n",
        facts.map(|(name, fact)| format!("<dt>{name}</dt><dd>{}</dd>\n", escape(&fact))).concat()
    )
}

fn details(run: &BenchRun) -> String {
    let headings = [
        "Workload",
        "Naive ms",
        "Tuned ms",
        "Gain",
        "Spread",
        "Predicted",
        "Floor",
        "GB/s",
        "Edges/J",
        "Limited by",
        "Configuration",
    ];
    let rows = run.results.iter().map(|result| {
        let knobs = result.config.iter().flat_map(|config| &config.0).map(|(knob, value)| format!("{knob}={value} "));
        let (kernel, origin) = (result.kernel.as_deref().unwrap_or("-"), result.origin.as_deref().unwrap_or_default());
        let cells = [
            workload(result),
            optional(result.naive_ms),
            figure(result.tuned_ms),
            result.naive_ms.map_or_else(|| "-".to_owned(), |naive| format!("{:.1}×", naive / result.tuned_ms)),
            percent(result.spread),
            figure(result.predicted_ms),
            figure(result.floor_ms),
            figure(result.effective_gbs),
            optional(result.edges_per_joule),
            escape(&result.limiting_term),
            format!(
                "<span title=\"{}\">{} <small>{}</small></span>",
                escape(&knobs.collect::<String>()),
                escape(kernel),
                escape(origin)
            ),
        ];
        row("td", cells)
    });
    format!("<table>\n{}{}</table>\n", row("th", headings.map(str::to_owned)), rows.collect::<String>())
}
