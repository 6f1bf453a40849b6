//! One operation on seeded data. Checks, the tuner and benchmarks all run these.

use std::sync::{Arc, OnceLock};

use ndarray::Array2;

use crate::error::{Result, ensure, error};
use crate::graph::{Csr, Graph};
use crate::ir::{Adjacency, EdgeFunction, Expr, Program, Reduce, Rows, Unary, Value};
use crate::kernels::{Operation, Task};
use crate::matrix::Matrix;
use crate::passes::{Bound, fuse};
use crate::plan::{self, Precision};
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
}

impl Recipe {
    /// The values lean positive, so that long sums do not cancel to a size that only rounding decides.
    pub fn new(op: Operation, width: u32) -> Self {
        Self { op, width, half: false, seed: 1, range: (-0.5, 1.0), epilogue: None }
    }

    pub fn for_task(task: &Task, seed: u64) -> Self {
        Self { half: task.half, seed, ..Self::new(task.op, task.width) }
    }
}

pub struct Workload {
    /// As a layer would write it.
    pub program: Program,
    pub graph: Graph,
    pub bound: Bound,
    pub task: Task,
    pub precision: Precision,
    expected: OnceLock<Result<Array2<f64>>>,
}

struct Writer<'a> {
    recipe: &'a Recipe,
    program: Program,
    graph: Graph,
    random: Random,
}

impl Writer<'_> {
    fn input(&mut self, name: &str, rows: Rows, width: u32, (low, high): (f32, f32)) -> Result<Value> {
        let count = match rows {
            Rows::Fixed(count) => count,
            Rows::Edges(_) => self.graph.num_edges(),
            Rows::Nodes | Rows::Graphs => self.graph.num_nodes(),
        };
        // Half precision holds sixteenths exactly, so the usual tolerance applies to it too.
        let exact = |value: f32| if self.recipe.half { (value * 16.0).round() / 16.0 } else { value };
        let values = Matrix::from_fn(count, width as usize, |_, _| exact(self.random.between(low, high)))?;
        self.graph.set_field(name, Arc::new(values));
        Ok(self.program.input(name, rows, width as usize))
    }

    fn operation(&mut self) -> Result<Value> {
        let Recipe { op, width, range, .. } = *self.recipe;
        let graph = Adjacency::Matrix { columns: self.graph.csr().columns() };
        let edges = Rows::Edges(graph.clone());
        let x = match op {
            Operation::Softmax => self.input("edge_scores", edges.clone(), width, range),
            Operation::Gemm { depth } => self.input("x", Rows::Nodes, depth, range),
            Operation::Attention { .. } => self.input("x", graph.sources(), width, (-0.5, 1.0)),
            _ => self.input("x", if op.walks_a_graph() { graph.sources() } else { Rows::Nodes }, width, range),
        }?;
        Ok(match op {
            Operation::Spmm { reduce, heads } => {
                let weights = (heads > 0).then(|| self.input("edge_weight", edges, heads, (0.125, 1.0))).transpose()?;
                self.program.spmm(&graph, reduce, x, weights)
            }
            Operation::Attention { heads } => {
                let source = self.input("source", graph.sources(), heads, range)?;
                let target = self.input("target", Rows::Nodes, heads, range)?;
                let sums = self.program.sddmm(&graph, EdgeFunction::Add, source, target);
                let scores = self.program.map(sums, &[], Expr::Operand(0).apply(Unary::LeakyRelu(0.2)));
                let weights = self.program.edge_softmax(&graph, scores);
                self.program.spmm(&graph, Reduce::Sum, x, Some(weights))
            }
            Operation::Sddmm { .. } | Operation::EdgeAdd => {
                let heads = op.heads() as usize;
                let function = if op == Operation::EdgeAdd { EdgeFunction::Add } else { EdgeFunction::Dot { heads } };
                let y = self.input("y", Rows::Nodes, width, range)?;
                self.program.sddmm(&graph, function, x, y)
            }
            Operation::Softmax => self.program.edge_softmax(&graph, x),
            Operation::Gemm { depth } => {
                let bound = (depth as f32).sqrt().recip();
                let weights =
                    self.program.constant(self.random.matrix(depth as usize, width as usize, -bound, bound)?);
                self.program.matmul(x, weights)
            }
            Operation::RowNorm { kind } => self.program.normalize(kind, x),
            Operation::Map => self.program.map(x, &[], Expr::Operand(0)),
        })
    }

    fn epilogue(&mut self, result: Value, expr: &Expr) -> Result<Value> {
        let width = self.program[result].width;
        let mut operands = Vec::new();
        if expr.uses(1) + expr.uses(2) > 0 {
            operands.push(self.program.constant(self.random.matrix(1, width, -1.0, 1.0)?));
        }
        if expr.uses(2) > 0 {
            operands.push(self.input("residual", Rows::Nodes, width as u32, (-1.0, 1.0))?);
        }
        Ok(self.program.map(result, &operands, expr.clone()))
    }
}

impl Workload {
    /// A dense operation takes only its row count from `csr`.
    pub fn new(recipe: &Recipe, csr: &Arc<Csr>) -> Result<Self> {
        recipe.op.check(recipe.width)?;
        let graph = Graph::from_csr(csr.clone(), None);
        let mut writer = Writer { recipe, program: Program::default(), graph, random: Random::new(recipe.seed) };
        writer.program.layer = recipe.op.name().into();
        let result = writer.operation()?;
        if let Some(expr) = &recipe.epilogue {
            writer.epilogue(result, expr)?;
        }
        let Writer { program, graph, .. } = writer;
        let (bound, precision) =
            (Bound::new(fuse(&program)?, &graph)?, if recipe.half { Precision::F16 } else { Precision::F32 });
        let first = plan::tasks(&bound, precision).into_iter().next();
        let (_, task) = first.ok_or_else(|| error!(Internal, "a workload has no operation"))?;
        Ok(Self { program, graph, bound, task, precision, expected: OnceLock::new() })
    }

    /// How far a result is from the reference's. An error if that is more than `tolerance`.
    pub fn compare(&self, actual: &Matrix, tolerance: f64) -> Result<f64> {
        let expected =
            self.expected.get_or_init(|| reference::run(&self.program, &self.graph)).as_ref().map_err(Clone::clone)?;
        reference::require_within(reference::difference(actual.to_array().view(), expected.view()), tolerance)
    }
}

/// A graph with a task's rows and degrees, and sources drawn at random, for when only its statistics are known.
pub fn lookalike(task: &Task, seed: u64) -> Result<Arc<Csr>> {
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
