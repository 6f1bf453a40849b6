//! What a configuration will do, counted from the graph's statistics. The cost model prices it.

use super::Task;

#[derive(Clone, Debug, Default)]
pub struct Work {
    pub launches: f64,
    /// Bytes that are read or written in order.
    pub streamed: f64,
    /// Bytes of rows that are read out of order, from a set of `working_set` bytes.
    pub gathered: f64,
    pub working_set: f64,
    /// Loads of one index, weight or score, by any thread.
    pub scalar_loads: f64,
    /// Floating-point operations.
    pub operations: f64,
    /// Loop iterations, over all threads.
    pub steps: f64,
    pub threads: f64,
    pub groups: f64,
    /// Barriers, over all threads.
    pub barriers: f64,
    /// Vectors that are shuffled, or moved through workgroup memory.
    pub exchanges: f64,
    /// The time that threads wait for a neighbour's longer loop, as a share of the time that they work.
    pub idle: f64,
    /// The time spent entering and leaving unrolled and plain loops, as a share of the time that threads work.
    pub loop_ends: f64,
    /// Bytes of output that are written out of order.
    pub scattered: f64,
    /// By how much the heavier half of the workgroups, in their order, exceeds half of the work: 0 to 1.
    pub lopsided: f64,
    /// The largest share of the work that falls to one workgroup.
    pub largest_share: f64,
}

impl Work {
    /// The work that the task itself implies, with no regard to a kernel.
    pub fn least(task: &Task) -> Self {
        Self {
            launches: 1.0,
            streamed: task.effective_bytes() - task.gathered_bytes(),
            gathered: task.gathered_bytes(),
            working_set: task.working_set(),
            operations: task.operations(),
            ..Self::default()
        }
    }

    /// Sets the threads, in workgroups of `group` that all have about the same work.
    pub fn spread_over(self, threads: f64, group: u32) -> Self {
        let groups = (threads / f64::from(group)).ceil().max(1.0);
        Self { threads: groups * f64::from(group), groups, largest_share: self.largest_share.max(1.0 / groups), ..self }
    }
}
