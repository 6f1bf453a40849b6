//! A pointwise expression that no producer could take as its epilogue.

use super::kernel::Needs;
use super::{Choice, Kernel, Launch, Work, source};

pub const MAP: Kernel = Kernel {
    name: "map",
    op: "map",
    knobs: &[("GROUP", &[64, 256]), ("VECTORS", &[1, 4])],
    sources: &[source!("map")],
    combine: &[],
    subgroups: false,
    baseline: false,
    needs: |_, _| Some(Needs::default()),
    fits_shape: |_, _| true,
    work: |task, config, _| {
        let steps = task.rows as f64 * f64::from(task.vectors());
        Work { steps, ..Work::least(task) }.spread_over(steps / f64::from(config.get("VECTORS")), config.get("GROUP"))
    },
    record: |kernel, task, config, _| {
        let groups =
            (task.rows * u64::from(task.vectors())).div_ceil((config.get("GROUP") * config.get("VECTORS")).into());
        vec![Launch::new(kernel.sources, task, config, task.rows as usize, 0).groups(groups).storing()]
    },
};

pub fn preferred() -> Choice {
    MAP.with(&[("GROUP", 256), ("VECTORS", 1)])
}
