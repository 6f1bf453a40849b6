//! `wgnn explain` for several devices.

use wgnn::unstable::{Forecast, Load, Strategies};

use crate::output::{figure, mebibytes, table};

fn section(forecast: &Forecast, is_chosen: bool) -> String {
    let Forecast { strategy, predicted_ms, fits, devices, replicated, .. } = forecast;
    let row = |(number, Load { device, compute_ms, transfer_ms, sent_bytes, peak_bytes }): (usize, &Load)| {
        let ([compute, transfer], [sent, peak]) =
            ([*compute_ms, *transfer_ms].map(figure), [*sent_bytes, *peak_bytes].map(mebibytes));
        [format!("  {number}"), compute, transfer, sent, peak, device.clone()]
    };
    let rows = devices.iter().enumerate().filter(|(_, load)| load.peak_bytes > 0).map(row);
    let notes = [(is_chosen, " (chosen)"), (!fits, "; it does not fit the memory")];
    let notes: String = notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).collect();
    let mut text = format!("{strategy}: predicted {} ms{notes}\n", figure(*predicted_ms));
    text += &table(["  device", "compute ms>", "transfer ms>", "sends>", "memory>", "name"], rows);
    if !replicated.is_empty() {
        text += &format!("  not split, and replicated on each device that needs them: {}\n", replicated.join(", "));
    }
    text + "\n"
}

pub fn text(all: &Strategies) -> String {
    let note = if all.is_projection { ": a prediction from its description, with nothing measured" } else { "" };
    let mut text = format!("{}{note}\n\n", all.device);
    text.extend(all.strategies.iter().map(|own| section(own, own.strategy == all.chosen)));
    if let (Some(ms), Some(bytes)) = (all.measured_ms, all.counted_bytes) {
        text += &format!("measured with {}: {} ms, {} sent\n", all.chosen, figure(ms), mebibytes(bytes));
    }
    text
}
