//! The report's HTML. Every piece of text from an input file passes through [`escape`].

use wgnn::Result;
use wgnn::unstable::{BenchRun, median};

use super::bars;
use super::plots::{COLOURS, predicted_against_measured, roofline};
use crate::bench::{self, Names, cautions, facts, notes};
use crate::output::{figure, interval, optional, percent};

pub fn escape(text: &str) -> String {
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
         <title>wgnn benchmark report</title>\n<style>\n{}</style>\n<h1>wgnn benchmark report</h1>\n{}{}{}{sections}</html>\n",
        include_str!("report.css"),
        legend(runs),
        bars::scores(runs),
        bars::workloads(runs)
    ))
}

fn title(index: usize, run: &BenchRun) -> String {
    format!("{}. {}", index + 1, escape(&bench::title(run)))
}

/// Each run's number and colour, with what casts doubt on it.
fn legend(runs: &[BenchRun]) -> String {
    let item = |(index, run): (usize, &BenchRun)| {
        let cautions: String = cautions(run).iter().map(|caution| format!(" <em>{}</em>", escape(caution))).collect();
        format!(
            "<li class=\"run{}\"><b>{}</b><span>{}{cautions}</span></li>\n",
            index % 6,
            index + 1,
            escape(&bench::title(run))
        )
    };
    format!("<ul class=\"legend\">\n{}</ul>\n", runs.iter().enumerate().map(item).collect::<String>())
}

fn section(index: usize, run: &BenchRun) -> Result<String> {
    let key = |(op, colour): (&str, plotters::style::RGBColor)| {
        format!("<span style=\"color:rgb({},{},{})\">●</span>&nbsp;{op} ", colour.0, colour.1, colour.2)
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
    let facts = facts(run).into_iter().map(|(name, fact)| format!("<dt>{name}</dt><dd>{}</dd>\n", escape(&fact)));
    format!("<dl>\n{}</dl>\n", facts.collect::<String>())
}

fn details(run: &BenchRun) -> String {
    let headings = [
        "Workload",
        "ms",
        "Interval",
        "Notes",
        "Naive ms",
        "Predicted",
        "Floor",
        "GB/s",
        "Edges/J",
        "Limited by",
        "Configuration",
    ];
    let names = Names::of([run]);
    let rows = run.results.iter().map(|result| {
        let knobs = result.config.iter().flat_map(|config| &config.0).map(|(knob, value)| format!("{knob}={value} "));
        let (kernel, origin) = (result.kernel.as_deref().unwrap_or("-"), result.origin.as_deref().unwrap_or_default());
        let cells = [
            format!("<span title=\"{}\">{}</span>", escape(&result.graph), escape(&names.workload(result))),
            figure(result.tuned_ms),
            interval(result.estimate()),
            notes(result),
            optional(result.naive_ms),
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
    format!(
        "<div class=\"wide\"><table>\n{}{}</table></div>\n",
        row("th", headings.map(str::to_owned)),
        rows.collect::<String>()
    )
}
