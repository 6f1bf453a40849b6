//! Everything that reaches the terminal: results, tables, warnings and progress.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use indicatif::{ProgressBar, ProgressStyle};
use wgnn::unstable::{Calibration, Estimate, error};
use wgnn::{ErrorKind, Result};

static IS_HUSHED: AtomicBool = AtomicBool::new(false);

/// For a rank whose results, warnings and progress another shows.
pub fn hush() {
    IS_HUSHED.store(true, Ordering::Relaxed);
    log::set_max_level(log::LevelFilter::Off);
}

/// Names from files must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|letter| if letter.is_control() && letter != '\n' { '\u{fffd}' } else { letter }).collect()
}

pub fn tell(label: &str, message: &dyn Display) {
    // There is nowhere left to report a failure of standard error.
    let _ = writeln!(io::stderr(), "{label}: {}", printable(&message.to_string()));
}

/// Prints `json` or else `text`. A reader that has gone, such as `head`, is no failure.
pub fn print(as_json: bool, json: &impl serde::Serialize, text: impl FnOnce() -> String) -> Result<()> {
    if IS_HUSHED.load(Ordering::Relaxed) {
        return Ok(());
    }
    let text = match as_json {
        true => serde_json::to_string(json).map_err(|cause| error(ErrorKind::Internal, cause.to_string()))?,
        false => printable(text().trim_end()),
    };
    match writeln!(io::stdout(), "{text}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(error(ErrorKind::Io, format!("standard output: {cause}")))
        }
        _ => Ok(()),
    }
}

pub fn show_warnings() {
    struct Warnings;

    impl log::Log for Warnings {
        fn enabled(&self, metadata: &log::Metadata) -> bool {
            metadata.target().starts_with("wgnn")
        }

        fn log(&self, record: &log::Record) {
            if self.enabled(record.metadata()) {
                tell("warning", record.args());
            }
        }

        fn flush(&self) {}
    }

    if log::set_logger(&Warnings).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
}

/// A line on standard error that shows only on a terminal, and is cleared when dropped.
pub fn progress(message: &'static str) -> ProgressBar {
    if IS_HUSHED.load(Ordering::Relaxed) {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar = ProgressBar::new_spinner().with_style(style).with_message(message);
    bar.tick();
    bar
}

/// Columns whose heading ends in `>` are aligned to the right. One with nothing in it but `-` is left out.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let names = headings.map(|heading| heading.trim_end_matches('>').to_owned());
    let rows: Vec<_> = std::iter::once(names).chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(200));
    let is_shown = |&column: &usize| rows.len() == 1 || rows[1..].iter().any(|row| !["", "-"].contains(&&*row[column]));
    let line = |row: &[String; N]| {
        let cells = (0..N).filter(is_shown).map(|column| match (&row[column], widths[column]) {
            (cell, width) if headings[column].ends_with('>') => format!("{cell:>width$}"),
            (cell, width) => format!("{cell:width$}"),
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// Three significant digits, or all of a large number's.
pub fn figure(value: f64) -> String {
    let decimals = if value > 0.0 { (2.0 - value.log10().floor()).clamp(0.0, 9.0) as usize } else { 0 };
    format!("{value:.decimals$}")
}

pub fn optional(value: Option<f64>) -> String {
    value.map_or_else(|| "-".to_owned(), figure)
}

pub fn interval(Estimate { low, high, .. }: Estimate) -> String {
    format!("{} to {}", figure(low), figure(high))
}

pub fn rates(calibration: &Calibration) -> String {
    let Calibration { stream_gbs, gflops, dispatch_ms, gather_gbs, cache_bytes, .. } = calibration;
    let gathers: Vec<_> = gather_gbs.iter().map(|&(_, rate)| figure(rate)).collect();
    let [copy, gflops, dispatch] = [*stream_gbs, *gflops, 1e3 * dispatch_ms].map(figure);
    let cache = cache_bytes.map_or_else(String::new, |bytes| format!(", a cache of about {}", mebibytes(bytes)));
    format!(
        "copy {copy} GB/s, gathers {} GB/s by growing working set{cache}, {gflops} GFLOP/s, {dispatch} µs a dispatch",
        gathers.join(" / ")
    )
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

pub fn mebibytes(bytes: u64) -> String {
    format!("{} MiB", figure(bytes as f64 / f64::from(1 << 20)))
}

/// In UTC.
pub fn date(unix_seconds: u64) -> String {
    // The formatter stops at the year 9999.
    let since = std::time::Duration::from_secs(unix_seconds.min(253_402_300_799));
    humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + since).to_string()
}
