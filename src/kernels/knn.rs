//! Nearest neighbours: through a tree that the device builds in up to four dimensions, and by tiles of distances in
//! more. The task's graph lists the points of each cloud.

use super::kernel::Needs;
use super::{Choice, Config, Kernel, Launch, Source, Task, Work, source};
use crate::graph::Csr;
use crate::ir::{Edit, Search};

/// The loop steps that one dispatch may spend on candidates.
const STEPS: u64 = 40_000;
/// The points in a leaf of the tree, and the candidates in a tile.
const LEAF: u64 = 16;
/// What each thread encloses while the box around all points is found.
const FAN: u64 = 64;

const POINTS: Source = source!("knn_points");
const NEAREST: Source = source!("knn");
const BOUNDS: Source = source!("knn_bounds");
const SORT: Source = source!("knn_sort");
const TREE: Source = source!("knn_tree");
const TILES: Source = source!("knn_tiles");

pub const KERNEL: Kernel = Kernel {
    name: "knn",
    op: "knn",
    knobs: &[("GROUP", &[64, 256])],
    sources: &[POINTS, NEAREST, BOUNDS, SORT, TREE, TILES],
    combine: &[],
    subgroups: false,
    baseline: false,
    needs: |task, _| {
        let most = u64::from(task.op.k().min(task.graph.max_degree));
        // The planner checks the room for the distances, which only the search's own graph tells.
        Some(Needs {
            loop_steps: STEPS.max(steps_each(task, most)) + 2 * most + 8,
            workgroup_bytes: if has_tree(task) { 0 } else { 4096 },
            scratch_bytes: 16 * (tree_vectors(task) + task.graph.edges),
        })
    },
    fits_shape: |_, _| true,
    work: |task, config, _| {
        let steps = task.operations() / 12.0;
        let launches = if has_tree(task) { 2.0 * task.edges().max(2.0).log2() } else { 1.0 };
        let work = Work { launches, scalar_loads: steps, steps, ..Work::least(task) };
        Work { gathered: if has_tree(task) { 32.0 } else { 1.0 } * steps, ..work }
            .spread_over(task.edges(), config.get("GROUP"))
    },
    record: |_, task, config, operands| {
        let Some((search, found)) = operands.search else { return Vec::new() };
        let recorder = Recorder { task, config, clouds: operands.csr, search, found };
        if has_tree(task) { recorder.through_tree() } else { recorder.by_tiles() }
    },
};

pub fn preferred() -> Choice {
    KERNEL.with(&[("GROUP", 64)])
}

fn has_tree(task: &Task) -> bool {
    task.vectors() == 1
}

/// As `boxes` in `knn_tree.wgsl`.
fn boxes(task: &Task) -> u64 {
    2 * task.graph.edges.div_ceil(LEAF).next_power_of_two()
}

fn tree_vectors(task: &Task) -> u64 {
    if has_tree(task) { 2 * task.graph.edges + 3 * boxes(task) } else { 0 }
}

/// The loop steps for a candidate of the tree, or for a tile, if each is nearer than all `most` that were found.
fn steps_each(task: &Task, most: u64) -> u64 {
    if has_tree(task) { most + 3 } else { 24 * u64::from(task.vectors()).div_ceil(LEAF) + LEAF * (most + 3) }
}

struct Recorder<'a> {
    task: &'a Task,
    config: &'a Config,
    clouds: &'a Csr,
    search: &'a Search,
    found: &'a Csr,
}

impl Recorder<'_> {
    fn launch(&self, sources: &[Source], count: u64) -> Launch {
        let Self { task, config, clouds, found, .. } = *self;
        Launch::new(sources, task, config, count as usize, 1)
            .table("members", clouds.indices())
            .table("clouds", clouds.targets())
            .table("cloud_offsets", clouds.offsets())
            .partials(tree_vectors(task) + (found.edges() / 4 + found.rows()) as u64)
    }

    fn searching(&self, main: Source) -> Launch {
        let search = self.search;
        self.launch(&[POINTS, NEAREST, main], self.task.graph.edges)
            .with("FINDS_ITSELF", search.finds_itself.into())
            .with("HAS_RADIUS", search.radius.is_some().into())
            .with("DROPS_LOOP", search.edit.is_some_and(Edit::removes_loops).into())
            .with("ADDS_LOOP", search.edit.is_some_and(Edit::adds_loops).into())
            .param("reach", search.query().reach.unwrap_or(0.0).min(f32::MAX).to_bits())
            .table("offsets", self.found.offsets())
            .table("indices", self.found.indices())
    }

    /// The candidates or tiles that one dispatch may take.
    fn run_length(&self) -> u64 {
        (STEPS / steps_each(self.task, self.found.stats().max_degree.into())).max(1)
    }

    fn by_tiles(&self) -> Vec<Launch> {
        // A workgroup may touch the end of one cloud and the start of another.
        let reached = 2 * u64::from(self.task.graph.max_degree) + u64::from(self.config.get("GROUP"));
        let length = LEAF * self.run_length();
        let runs = reached.min(self.task.graph.edges).div_ceil(length).max(1);
        let launch = |run: u64| {
            let launch = self.searching(TILES).param("is_last", (run + 1 == runs).into());
            launch.param("start", (run * length) as u32).param("end", ((run + 1) * length) as u32)
        };
        (0..runs).map(launch).collect()
    }

    /// Adds dispatches that put boxes around `first_fan` of the points, and then around `fan` of those boxes, until one
    /// is left. Returns the vector of scratch at which that one is.
    fn enclose(&self, launches: &mut Vec<Launch>, points: Points, first_fan: u64, fan: u64) -> u64 {
        let (mut kind, mut inner) = if let Points::Sorted(at) = points { (1, at) } else { (0, 0) };
        let (mut inner_count, mut outer, mut room) =
            (self.task.graph.edges, 2 * self.task.graph.edges, boxes(self.task));
        loop {
            let fan = if kind == 2 { fan } else { first_fan };
            let count = inner_count.div_ceil(fan);
            let params =
                [("kind", kind), ("fan", fan), ("inner_count", inner_count), ("inner", inner), ("outer", outer)];
            let launch = self.launch(&[POINTS, BOUNDS], count);
            launches.push(params.into_iter().fold(launch, |launch, (name, value)| launch.param(name, value as u32)));
            if count <= 1 {
                return outer;
            }
            room /= 2;
            (kind, inner_count, inner, outer) = (2, count, outer, outer + 3 * room);
        }
    }

    fn through_tree(&self) -> Vec<Launch> {
        let (points, largest, mut launches) =
            (self.task.graph.edges, u64::from(self.task.graph.max_degree), Vec::new());
        let (mut given, mut sorted) = (self.enclose(&mut launches, Points::Members, FAN, FAN), 0);
        // A cloud of a few leaves is searched as fast in any order.
        let runs = (0..u64::BITS).map(|power| 1 << power).take_while(|&run| run < largest && largest > 4 * LEAF);
        for run in [0].into_iter().chain(runs) {
            sorted = if run == 0 { 0 } else { points - given };
            let launch = self.launch(&[POINTS, SORT], points).param("run", run as u32);
            launches.push(launch.param("given", given as u32).param("written", sorted as u32));
            given = sorted;
        }
        self.enclose(&mut launches, Points::Sorted(sorted), LEAF, 2);
        // At worst a point visits its whole cloud, every box in it, and those around it. Most end in the first dispatch.
        let (most_steps, steps) = (largest + largest / 8 + 4 * LEAF + 128, self.run_length());
        launches.extend((0..most_steps.div_ceil(steps)).map(|run| {
            let launch = self.searching(TREE).param("is_first", (run == 0).into()).param("steps", steps as u32);
            launch.param("sorted", sorted as u32).param("boxes", boxes(self.task) as u32)
        }));
        launches
    }
}

#[derive(Clone, Copy)]
enum Points {
    Members,
    /// The entries at this vector of scratch.
    Sorted(u64),
}
