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
    size += if result.half { ", f16" } else { "" };
    let graph = if result.edges == 0 { format!("{} rows", result.rows) } else { escape(short_name(&result.graph)) };
    let detail = format!("{}: {} rows, {} edges", escape(&result.graph), result.rows, result.edges);
    format!("<span title=\"{detail}\"><b>{}</b> {graph} <small>{size}</small></span>", escape(&result.op))
}

fn side_by_side(runs: &[BenchRun]) -> String {
    let identity = |result: &Measurement| (workload(result), result.heads);
    let mut workloads = Vec::new();
    for result in runs.iter().flat_map(|run| &run.results) {
        if !workloads.contains(&identity(result)) {
            workloads.push(identity(result));
        }
    }
    let rows = workloads.into_iter().map(|wanted| {
        let time_in =
            |run: &BenchRun| run.results.iter().find(|result| identity(result) == wanted).map(|result| result.tuned_ms);
        let times: Vec<_> = runs.iter().map(time_in).collect();
        let best = times.iter().flatten().copied().fold(f64::INFINITY, f64::min);
        let bar = |ms: f64| format!("<div class=\"bar\" style=\"--share:{}\">{}</div>", percent(best / ms), figure(ms));
        row("td", [wanted.0].into_iter().chain(times.iter().map(|time| time.map_or_else(|| "-".to_owned(), bar))))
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
