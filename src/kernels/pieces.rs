//! What kernels that walk rows in pieces share: their knobs, and estimates from degree statistics.

use super::{Capabilities, Config, Source, Task, Work, source};
use crate::graph::{Division, Order, Schedule, piece_length};

pub const SOURCE: Source = source!("pieces");
pub const JOINERS: Source = source!("joiners");

/// The threads that share each vector of a split row: one, unless some row has many pieces.
pub fn joiners(schedule: &Schedule) -> u32 {
    let most_pieces = schedule.splits.chunks_exact(4).map(|split| split[2] - split[1]).max();
    if most_pieces.is_some_and(|most| most >= 64) { 16 } else { 1 }
}

/// `PIECE` and `SORTED` steer the host's schedule, and compile nothing.
pub fn division(config: &Config) -> Division {
    let order = if config.get("SORTED") == 1 { Order::Sorted } else { Order::Natural };
    Division { piece: config.get("PIECE"), order }
}

/// The most edges in one piece.
pub fn longest(task: &Task, config: &Config) -> u64 {
    piece_length(config.get("PIECE"), task.graph.max_degree).min(task.graph.max_degree).into()
}

/// The most pieces in one row.
pub fn most_per_row(task: &Task) -> u64 {
    u64::from(task.graph.max_degree.isqrt()) + 4
}

/// An upper bound on the slots of scratch, for rows that are cut only when they exceed a piece.
pub fn most_slots(task: &Task, config: &Config) -> u64 {
    let piece = f64::from(config.get("PIECE"));
    // Degrees within a class differ by less than half.
    let long =
        task.graph.classes().filter(|&(_, degree)| 1.5 * degree > piece && f64::from(task.graph.max_degree) > piece);
    long.map(|(rows, degree)| (rows * (degree / piece + 1.0)).ceil() as u64).fold(0, u64::saturating_add)
}

/// The pieces of a graph, as estimated from its degree classes.
pub struct Pieces {
    /// `(count, edges in each, whether their row is split)`, shortest first.
    classes: Vec<(f64, f64, bool)>,
    pub count: f64,
    pub slots: f64,
}

impl Pieces {
    pub fn of(task: &Task, piece: u32) -> Self {
        let mut pieces = Self { classes: Vec::new(), count: 0.0, slots: 0.0 };
        for (rows, degree) in task.graph.classes() {
            let per_row = (degree / f64::from(piece).max(degree.sqrt())).ceil().max(1.0);
            pieces.classes.push((rows * per_row, degree / per_row, per_row > 1.0));
            pieces.count += rows * per_row;
            if per_row > 1.0 {
                pieces.slots += rows * per_row;
            }
        }
        pieces.classes.sort_by(|a, b| a.1.total_cmp(&b.1));
        pieces
    }

    /// The sum of `cost(edges)` over the pieces.
    pub fn sum(&self, cost: impl Fn(f64) -> f64) -> f64 {
        self.classes.iter().map(|&(count, edges, _)| count * cost(edges)).sum()
    }

    /// Like [`Self::sum`], when groups of `together` pieces, drawn at random, each take as long as their slowest piece.
    ///
    /// The pieces of a split row are adjacent and equally long, so they do not wait for each other.
    pub fn sum_in_step(&self, together: f64, cost: impl Fn(f64) -> f64) -> f64 {
        let whole_rows = self.count - self.slots;
        let (mut total, mut below) = (0.0, 0.0);
        for &(count, edges, is_split) in &self.classes {
            if is_split {
                total += count * cost(edges);
            } else {
                let chance = |rows: f64| (rows / whole_rows).powf(together.max(1.0));
                total += whole_rows * (chance(below + count) - chance(below)) * cost(edges);
                below += count;
            }
        }
        total
    }

    /// The edges in the `count` longest pieces.
    fn edges_in_longest(&self, mut count: f64) -> f64 {
        let take = |&(pieces, length, _): &(f64, f64, bool)| {
            let taken = pieces.min(count);
            count -= taken;
            taken * length
        };
        self.classes.iter().rev().map(take).sum()
    }

    /// A wave runs a loop's body once more for its slowest lane to leave, and an unrolled loop has a second after it.
    pub fn loop_ends(&self, task: &Task, config: &Config) -> f64 {
        let unroll = f64::from(config.get("UNROLL"));
        self.count * (if unroll > 1.0 { unroll + 1.0 } else { 1.0 }) / task.edges().max(1.0)
    }

    /// The chance that two pieces differ in length, and so that sorting separates them.
    fn variety(&self) -> f64 {
        1.0 - self.classes.iter().map(|&(count, ..)| (count / self.count).powi(2)).sum::<f64>()
    }

    /// How evenly the work falls when each piece has `threads` threads, and takes `cost(edges)` edges' time.
    pub fn balance(
        &self,
        task: &Task,
        config: &Config,
        device: &Capabilities,
        threads: f64,
        cost: impl Fn(f64) -> f64,
    ) -> Work {
        let (edges, is_sorted) = (task.edges().max(1.0), config.get("SORTED") == 1);
        let sorted_half = self.edges_in_longest(self.count / 2.0) / edges;
        // Cutting long rows moves the middle of the list towards them.
        let natural_half = 0.5 + (task.graph.fuller_half - 0.5).max(0.0) * (1.0 - self.slots / self.count.max(1.0));
        Work {
            idle: idle(self.sum_in_step(if is_sorted { 1.0 } else { f64::from(device.wave) / threads }, cost), edges),
            lopsided: (2.0 * if is_sorted { sorted_half } else { natural_half.min(sorted_half) } - 1.0).max(0.0),
            loop_ends: self.loop_ends(task, config),
            scattered: if is_sorted {
                16.0 * f64::from(task.vectors()) * task.rows as f64 * self.variety()
            } else {
                0.0
            },
            largest_share: self.edges_in_longest(f64::from(config.get("GROUP")) / threads) / edges,
            ..Work::default()
        }
    }
}

/// The time lost to neighbours' longer loops, as a share of `busy`.
pub fn idle(in_step: f64, busy: f64) -> f64 {
    (in_step / busy.max(1.0) - 1.0).max(0.0)
}

/// The iterations of a loop over `edges` that takes `unroll` at a time, and then the rest singly.
pub fn unrolled_steps(edges: f64, unroll: u32) -> f64 {
    let unroll = f64::from(unroll);
    let rest = edges.min((unroll - 1.0) / 2.0 + (unroll - edges).max(0.0));
    rest + (edges - rest) / unroll
}
