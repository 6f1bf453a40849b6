//! A run's curves, as SVG. No text from an input file enters them.

use std::io::Write;
use std::path::Path;

use plotters::coord::Shift;
use plotters::prelude::*;

use super::{Epoch, Scores};
use crate::error::{Result, error};
use crate::io::write_atomically;
use crate::timing::rounded;

/// Okabe and Ito's, which most colour-blind readers tell apart.
const TRAINING: RGBColor = RGBColor(0, 114, 178);
const VALIDATION: RGBColor = RGBColor(213, 94, 0);
const PANEL: (u32, u32) = (480, 320);
const MOST_POINTS: usize = 2000;

type Curve = (&'static str, RGBColor, Vec<(f64, f64)>);
type Drawn = std::result::Result<(), Box<dyn std::error::Error>>;

fn panel(area: &DrawingArea<SVGBackend, Shift>, name: &str, curves: &[Curve], kept: f64, last: f64) -> Drawn {
    let values = curves.iter().flat_map(|curve| &curve.2).map(|point| point.1);
    let (low, high) =
        values.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((0.0, 1.0));
    let margin = (0.05 * (high - low)).max(1e-3 * high.abs()).max(1e-12);
    let mut builder = ChartBuilder::on(area);
    builder.margin(14).x_label_area_size(40).y_label_area_size(64);
    let mut chart = builder.build_cartesian_2d(0.0..last.max(5.0), low - margin..high + margin)?;
    let tick = |value: &f64| rounded(*value).to_string();
    let mut mesh = chart.configure_mesh();
    mesh.x_desc("epoch").y_desc(name).x_labels(6).y_labels(6).x_label_formatter(&tick).y_label_formatter(&tick);
    mesh.label_style(("sans-serif", 15)).light_line_style(TRANSPARENT).bold_line_style(BLACK.mix(0.1)).draw()?;
    let marker =
        (kept < last).then(|| ("kept", RGBColor(110, 110, 110), vec![(kept, low - margin), (kept, high + margin)]));
    for (label, colour, points) in curves.iter().chain(&marker).filter(|curve| !curve.2.is_empty()) {
        let style = colour.stroke_width(2);
        let series = LineSeries::new(points.iter().copied(), style).point_size(if points.len() == 1 { 2 } else { 0 });
        chart.draw_series(series)?.label(*label).legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    Ok(legend
        .position(SeriesLabelPosition::MiddleRight)
        .label_font(("sans-serif", 15))
        .background_style(WHITE.mix(0.8))
        .draw()?)
}

/// Draws the losses, and beside them the validation's accuracy or error, into the file at `path`.
pub fn save(path: &Path, history: &[Epoch], kept_epoch: usize) -> Result<()> {
    let shown = history.iter().step_by(history.len().div_ceil(MOST_POINTS).max(1));
    let curve = |value: &dyn Fn(&Epoch) -> Option<f64>| {
        Vec::from_iter(shown.clone().filter_map(|epoch| Some((epoch.number as f64, value(epoch)?))))
    };
    let validated = |value: fn(&Scores) -> Option<f64>| {
        ("validation", VALIDATION, curve(&|epoch| value(epoch.validation.as_ref()?)))
    };
    let mut panels = vec![(
        "loss",
        vec![("training", TRAINING, curve(&|epoch| Some(epoch.loss))), validated(|scores| Some(scores.loss))],
    )];
    let measures = [
        ("ROC AUC", validated(|own| own.roc_auc)),
        ("accuracy", validated(|own| own.accuracy)),
        ("RMSE", validated(|own| own.rmse)),
    ];
    panels.extend(measures.into_iter().find(|(_, curve)| !curve.2.is_empty()).map(|(name, curve)| (name, vec![curve])));
    let mut svg = String::new();
    let draw = |svg: &mut String| -> Drawn {
        let whole = SVGBackend::with_string(svg, (PANEL.0 * panels.len() as u32, PANEL.1)).into_drawing_area();
        whole.fill(&WHITE)?;
        for (area, (name, curves)) in whole.split_evenly((1, panels.len())).iter().zip(&panels) {
            panel(area, name, curves, kept_epoch as f64, history.len() as f64)?;
        }
        Ok(whole.present()?)
    };
    draw(&mut svg).map_err(|cause| error!(Internal, "cannot draw the curves: {cause}"))?;
    write_atomically(path, |out| out.write_all(svg.as_bytes()))
}
