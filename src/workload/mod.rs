//! One operation on seeded data. Checks, the tuner and benchmarks all run these.

mod spot_check;
mod writer;

use std::sync::{Arc, OnceLock};

use ndarray::Array2;
use spot_check::Excerpt;
use writer::{Origins, Writer};

use crate::error::{Result, ensure, error};
use crate::graph::{Csr, Graph};
use crate::ir::{Expr, Leaf, Node, Op, Program, SparseTopK};
use crate::kernels::{Capabilities, Choice, Operation, Task, built_in_choice};
use crate::matrix::Matrix;
use crate::passes::{Bound, fuse, mask_gaps};
use crate::plan::{Advice, Chooser, Lowered, Origin, Plan, Precision};
use crate::random::Random;
use crate::reference;

/// How to make a workload from a graph.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub op: Operation,
    pub width: u32,
    pub half: bool,
    pub seed: u64,
    /// The range of the features and scores.
    pub range: (f32, f32),
    /// Applied to the result, with a row as operand 1 and a whole matrix as operand 2.
    pub epilogue: Option<Expr>,
    /// Whether to take the operation's rarer paths: ties, columns that are not aligned, a radius, added loops.
    pub is_awkward: bool,
}

impl Recipe {
    /// The values are mostly positive, so that long sums do not cancel to a size that only rounding decides.
    pub fn new(op: Operation, width: u32) -> Self {
        Self { op, width, half: false, seed: 1, range: (-0.5, 1.0), epilogue: None, is_awkward: false }
    }

    pub fn for_task(task: &Task, seed: u64) -> Self {
        Self { half: task.half, seed, ..Self::new(task.op, task.width) }
    }

    /// Returns the program, and the graph with its inputs.
    fn write(&self, csr: &Arc<Csr>, origins: Option<&Origins>) -> Result<(Program, Graph)> {
        let (graph, random) = (Graph::from_csr(csr.clone(), None), Random::new(self.seed));
        let mut writer = Writer { recipe: self, program: Program::default(), graph, random, origins };
        writer.program.layer = self.op.name().into();
        let result = writer.operation()?;
        if let Some(expr) = &self.epilogue {
            writer.epilogue(result, expr)?;
        }
        Ok((writer.program, writer.graph))
    }
}

pub struct Workload {
    /// The program, as a layer would write it.
    pub program: Program,
    pub graph: Graph,
    pub bound: Bound,
    pub task: Task,
    pub precision: Precision,
    recipe: Recipe,
    expected: OnceLock<Result<Array2<f64>>>,
    excerpts: OnceLock<Result<Vec<Excerpt>>>,
}

impl Workload {
    /// A dense operation takes only its row count from `csr`.
    pub fn new(recipe: &Recipe, csr: &Arc<Csr>) -> Result<Self> {
        recipe.op.check(recipe.width)?;
        let (program, mut graph) = recipe.write(csr, None)?;
        let lowered = fuse(&mask_gaps(&with_one_kernel_for_max_k(program.clone(), &mut graph)?)?)?;
        let (bound, precision) =
            (Bound::new(lowered, &graph)?, if recipe.half { Precision::F16 } else { Precision::F32 });
        let own = Lowered::new(bound.clone(), precision)
            .tasks()
            .into_iter()
            .find(|(_, task)| task.op.name() == recipe.op.name());
        let (_, task) = own.ok_or_else(|| error!(Internal, "a workload lacks its operation"))?;
        let (expected, excerpts) = Default::default();
        Ok(Self { program, graph, bound, task, precision, recipe: recipe.clone(), expected, excerpts })
    }

    /// Plans the workload, using `choice` for the operation under test.
    pub fn plan(&self, choice: &Choice, device: &Capabilities) -> Result<Plan> {
        plan_with(&self.bound, self.precision, choice, device)
    }

    /// Returns the difference between `actual` and the reference's result, or an error if that exceeds `tolerance`.
    pub fn compare(&self, actual: &Matrix, tolerance: f64) -> Result<f64> {
        let run = || reference::run(&self.program, &self.graph).map(|mut outputs| outputs.swap_remove(0));
        self.compare_with(actual, self.expected.get_or_init(run).as_ref().map_err(Clone::clone)?, tolerance)
    }

    fn compare_with(&self, actual: &Matrix, expected: &Array2<f64>, tolerance: f64) -> Result<f64> {
        let mut dense = actual.to_array();
        if let Operation::TopK { k } | Operation::MaxkGather { k, .. } = self.task.op {
            let kept = SparseTopK { k: k as usize, width: expected.ncols() };
            dense = Array2::zeros(expected.dim());
            for (row, mut values) in dense.rows_mut().into_iter().enumerate() {
                for (column, value) in kept.entries(actual.row(row)) {
                    *values.get_mut(column).ok_or_else(|| error!(Numeric, "row {row} keeps the column {column}"))? +=
                        value;
                }
            }
        }
        reference::require_within(reference::difference(dense.view(), expected.view()), tolerance, "the reference")
    }
}

/// Rewrites the program so that each of MaxK's kernels is timed alone: the top-k kernel outputs its compact rows, and
/// the host prepares compact rows for the SpMM.
fn with_one_kernel_for_max_k(mut program: Program, graph: &mut Graph) -> Result<Program> {
    let Some(at) = program.nodes.iter().position(|node| matches!(node.op, Op::MaxK(..) | Op::Masked { .. })) else {
        return Ok(program);
    };
    let (width, op_at) = (program.nodes[at].width, |at: usize| program.nodes.get(at).map(|node| node.op.clone()));
    match (op_at(at - 1), op_at(at), op_at(at + 1)) {
        (Some(Op::Spmm { graph: walked, x, weights, .. }), Some(Op::Masked { k, ranked, .. }), _) => {
            pack_input(&mut program.nodes[ranked.0], graph, "ranked", SparseTopK { k, width })?;
            program.nodes[at].op = Op::MaxkGather { graph: walked, k, kept: ranked, x, weights };
            program.nodes[at].width = program[ranked].width;
        }
        (_, Some(Op::MaxK(k, _)), Some(Op::Spmm { graph: walked, reduce, x, weights })) => {
            pack_input(&mut program.nodes[at], graph, "x", SparseTopK { k, width })?;
            program.nodes[at + 1].op = Op::MaxkSpmm { graph: walked, reduce, k, x, weights };
        }
        (_, Some(Op::MaxK(k, x)), _) => {
            (program.nodes[at].op, program.nodes[at].width) = (Op::TopK(k, x), SparseTopK { k, width }.words())
        }
        _ => {}
    }
    let outputs = program.outputs();
    Ok(program.keeping(&outputs))
}

/// Makes the node an input that holds the compact form of a field.
fn pack_input(node: &mut Node, graph: &mut Graph, field: &str, kept: SparseTopK) -> Result<()> {
    let dense = graph.stored_field(field)?.values.clone();
    let mut compact = Matrix::zeros(dense.rows(), kept.words())?;
    for row in 0..dense.rows() {
        let mut entries: Vec<_> = dense.row(row).iter().copied().enumerate().collect();
        entries.sort_by(|a, b| b.1.total_cmp(&a.1));
        entries[..kept.k].sort_by_key(|entry| entry.0);
        kept.pack(entries.into_iter(), compact.row_mut(row));
    }
    graph.set_field("kept", Arc::new(compact));
    (node.op, node.width) = (Op::Leaf(Leaf::Input("kept".to_owned())), kept.words());
    Ok(())
}

/// Uses one choice for the tasks of that choice's operation, and the default for any other task.
struct OneChoice<'a>(&'a Choice, &'a Capabilities);

impl Chooser for OneChoice<'_> {
    fn choose(&self, _: &str, task: &Task) -> Result<Advice> {
        let is_another = self.0.definition().is_some_and(|kernel| kernel.op != task.op.name());
        Ok(Advice::new(if is_another { built_in_choice(task, self.1)? } else { self.0.clone() }, Origin::Frozen))
    }
}

pub fn plan_with(bound: &Bound, precision: Precision, choice: &Choice, device: &Capabilities) -> Result<Plan> {
    Plan::of(&Lowered::new(bound.clone(), precision), device, &OneChoice(choice, device))
}

/// The points in a cloud, and the relations, of [`usual_graph`].
const CLOUD: usize = 1024;
const RELATIONS: usize = 32;

/// Returns the graph that an operation usually has in a model on `csr`. The rows of some are relations or clouds.
pub fn usual_graph(op: Operation, csr: &Arc<Csr>) -> Result<Arc<Csr>> {
    let grouped = |groups: usize| {
        Csr::grouping(groups, &Vec::from_iter((0..csr.rows()).map(|row| (row * groups / csr.rows()) as u32)))
    };
    match op {
        Operation::Outer { .. } => grouped(1).map(Arc::new),
        Operation::SegmentGemm { .. } => grouped(RELATIONS).map(Arc::new),
        Operation::Knn { .. } => grouped(csr.rows().div_ceil(CLOUD)).map(Arc::new),
        _ => Ok(csr.clone()),
    }
}

/// Generates a graph with a task's rows and degrees, and sources drawn at random, for when only its statistics are
/// known.
pub fn synthetic_graph(task: &Task, seed: u64) -> Result<Arc<Csr>> {
    let (stats, mut random) = (&task.graph, Random::new(seed));
    crate::graph::check_size(task.rows.max(stats.columns) as usize, stats.edges as usize)?;
    ensure!(stats.edges == 0 || stats.columns > 0, "a graph with edges needs columns");
    let spread_evenly =
        |&(rows, edges): &(u64, u64)| (0..rows).map(move |row| edges / rows + u64::from(row < edges % rows));
    let mut degrees: Vec<u64> = stats.degrees.iter().flat_map(spread_evenly).collect();
    degrees.resize(task.rows as usize, 0);
    random.shuffle(&mut degrees);
    let columns = stats.columns as usize;
    let fill =
        |row: usize, sources: &mut Vec<u32>| sources.extend((0..degrees[row]).map(|_| random.below(columns) as u32));
    Csr::from_rows(degrees.len(), columns, fill).map(Arc::new)
}
