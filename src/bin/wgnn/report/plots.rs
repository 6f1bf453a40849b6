//! Scatter plots on logarithmic axes, as SVG. No text from an input file enters them.

use std::ops::Range;

use plotters::prelude::*;
use wgnn::unstable::{BenchRun, Measurement, error};
use wgnn::{ErrorKind, Result};

/// Okabe and Ito's colours, which most colour-blind readers tell apart. The last is for any other operation.
pub const COLOURS: [(&str, RGBColor); 6] = [
    ("spmm", RGBColor(0, 114, 178)),
    ("attention", RGBColor(213, 94, 0)),
    ("sddmm", RGBColor(0, 158, 115)),
    ("softmax", RGBColor(204, 121, 167)),
    ("gemm", RGBColor(230, 159, 0)),
    ("other", RGBColor(110, 110, 110)),
];

struct Point {
    at: (f64, f64),
    colour: RGBColor,
    filled: bool,
}

impl Point {
    fn new(result: &Measurement, at: (f64, f64), filled: bool) -> Option<Self> {
        let (_, colour) = *COLOURS.iter().find(|(op, _)| *op == result.op).or(COLOURS.last())?;
        [at.0, at.1].iter().all(|value| (1e-9..1e9).contains(value)).then_some(Self { at, colour, filled })
    }
}

/// Whole decades around the values.
fn decades(values: impl Iterator<Item = f64>) -> Range<f64> {
    let (low, high) = values
        .map(|value| value.log10().clamp(-9.0, 9.0))
        .fold((9.0, -9.0), |(low, high): (f64, f64), at| (low.min(at), high.max(at)));
    let (low, high) = if low > high { (0.0, 1.0) } else { ((low - 0.05).floor(), (high + 0.05).ceil()) };
    10f64.powf(low)..10f64.powf(high)
}

/// Filled points are tuned kernels, and hollow ones the naive baseline.
pub fn roofline(run: &BenchRun) -> Result<String> {
    let points = run.results.iter().flat_map(|result| {
        let point = |ms: f64, filled| {
            Point::new(result, (result.operations / result.least_bytes, result.operations / ms / 1e6), filled)
        };
        [result.naive_ms.and_then(|ms| point(ms, false)), point(result.tuned_ms, true)]
    });
    let points: Vec<_> = points.flatten().collect();
    let (peak, bandwidth) = (run.calibration.gflops, run.calibration.stream_gbs);
    let x = decades(points.iter().map(|point| point.at.0).chain([peak / bandwidth]));
    let y = decades(points.iter().map(|point| point.at.1).chain([peak]));
    let roof = [x.start.max(y.start / bandwidth), peak / bandwidth, x.end]
        .map(|intensity| (intensity, peak.min(intensity * bandwidth)));
    scatter(
        &points,
        &roof,
        Axis { range: x, title: "operations per byte that must move" },
        Axis { range: y, title: "GFLOP/s" },
    )
}

/// Hollow points are predictions that extrapolate.
pub fn predicted_against_measured(run: &BenchRun) -> Result<String> {
    let point = |result: &Measurement| {
        Point::new(result, (result.tuned_ms, result.predicted_ms), result.extrapolating.is_none())
    };
    let points: Vec<_> = run.results.iter().filter_map(point).collect();
    let range = decades(points.iter().flat_map(|point| [point.at.0, point.at.1]));
    scatter(
        &points,
        &[(range.start, range.start), (range.end, range.end)],
        Axis { range: range.clone(), title: "measured ms" },
        Axis { range, title: "predicted ms" },
    )
}

struct Axis {
    range: Range<f64>,
    title: &'static str,
}

fn scatter(points: &[Point], line: &[(f64, f64)], x: Axis, y: Axis) -> Result<String> {
    let mut svg = String::new();
    let draw = |svg: &mut String| -> std::result::Result<(), Box<dyn std::error::Error>> {
        let area = SVGBackend::with_string(svg, (420, 290)).into_drawing_area();
        let mut builder = ChartBuilder::on(&area);
        builder.margin(14).x_label_area_size(38).y_label_area_size(52);
        let mut chart = builder.build_cartesian_2d(x.range.log_scale(), y.range.log_scale())?;
        let tick = |value: &f64| wgnn::unstable::rounded(*value).to_string();
        let mut mesh = chart.configure_mesh();
        mesh.x_desc(x.title).y_desc(y.title).x_labels(5).y_labels(5).x_label_formatter(&tick).y_label_formatter(&tick);
        mesh.label_style(("sans-serif", 15)).light_line_style(TRANSPARENT).bold_line_style(BLACK.mix(0.1)).draw()?;
        chart.draw_series(LineSeries::new(line.iter().copied(), BLACK.mix(0.6).stroke_width(2)))?;
        let style = |point: &Point| ShapeStyle { color: point.colour.mix(0.8), filled: point.filled, stroke_width: 1 };
        chart.draw_series(points.iter().map(|point| Circle::new(point.at, 4, style(point))))?;
        Ok(area.present()?)
    };
    draw(&mut svg).map_err(|cause| error(ErrorKind::Internal, format!("cannot draw a plot: {cause}")))?;
    Ok(svg)
}
