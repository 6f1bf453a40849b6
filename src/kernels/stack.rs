//! Puts values one below the other, with a dispatch for each.

use super::kernel::Needs;
use super::{Choice, Kernel, Launch, Work, source};

pub const KERNEL: Kernel = Kernel {
    name: "stack",
    op: "stack",
    knobs: &[("GROUP", &[64, 256])],
    sources: &[source!("stack")],
    combine: &[],
    subgroups: false,
    baseline: false,
    needs: |_, _| Some(Needs::default()),
    fits_shape: |_, _| true,
    work: |task, config, _| {
        Work::least(task).spread_over(task.rows as f64 * f64::from(task.vectors()), config.get("GROUP"))
    },
    record: |kernel, task, config, operands| {
        let launch = |(part, &rows): (usize, &usize)| {
            let above: usize = operands.parts[..part].iter().sum();
            let launch = Launch::new(kernel.sources, task, config, rows, task.vectors());
            Launch { part: Some(part), ..launch.param("first_row", above as u32) }
        };
        operands.parts.iter().enumerate().map(launch).collect()
    },
};

pub fn preferred() -> Choice {
    KERNEL.with(&[("GROUP", 256)])
}
