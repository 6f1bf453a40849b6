//! The list of cases: awkward graphs, awkward widths, and every option of every operation.

use std::fmt;
use std::sync::Arc;

use crate::error::Result;
use crate::graph::{Csr, Graph};
use crate::ir::{Binary, Expr, PairForm, Reduce, RowNorm, Unary};
use crate::kernels::{Choice, Kernel, Operation};
use crate::random::Random;
use crate::reference::TOLERANCE;
use crate::workload::{Recipe, Workload};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    NoNodes,
    NoEdges,
    /// Not square, with isolated nodes, repeated and unsorted edges, and two rows that get split.
    Awkward,
    /// 200,000 leaves.
    Star,
    /// One row with the given number of edges.
    Row(usize),
    /// The given number of rows, with one edge each.
    Rows(usize),
}

impl Shape {
    fn csr(self) -> Result<Arc<Csr>> {
        let mut random = Random::new(3);
        let csr = match self {
            Self::NoNodes => Csr::from_edges(0, 0, &[])?.0,
            Self::NoEdges => Csr::from_edges(9, 9, &[])?.0,
            Self::Awkward => {
                let (rows, columns) = (131, 97);
                let mut edge = |target: usize| (random.below(columns) as u32, target as u32);
                let degree = |row: usize| {
                    [(5, 1300), (130, 513)].iter().find(|hub| hub.0 == row).map_or(row * row % 37, |hub| hub.1)
                };
                let mut edges: Vec<_> = (0..rows).flat_map(|row| vec![row; degree(row)]).map(&mut edge).collect();
                random.shuffle(&mut edges);
                Csr::from_edges(rows, columns, &edges)?.0
            }
            Self::Star => return Ok(Graph::generate("star:nodes=200001")?.csr().clone()),
            Self::Row(edges) => Csr::from_rows(1, 1, |_, sources| sources.resize(edges, 0))?,
            Self::Rows(rows) => Csr::from_rows(rows, 50, |_, sources| sources.push(random.below(50) as u32))?,
        };
        Ok(Arc::new(csr))
    }
}

#[derive(Clone, Debug)]
pub struct Case {
    pub recipe: Recipe,
    pub shape: Shape,
    /// Whether the kernel stores its result in half precision.
    pub half_output: bool,
    pub is_large: bool,
    /// Whether an exhaustive check runs the tuner's whole space on this case.
    pub is_swept: bool,
    /// A configuration that must be among those tried.
    pub forced: Option<Choice>,
}

impl Case {
    pub fn new(op: Operation, width: u32, shape: Shape) -> Self {
        let is_large = matches!(shape, Shape::Star | Shape::Rows(10_000..));
        Self { recipe: Recipe::new(op, width), shape, half_output: false, is_large, is_swept: false, forced: None }
    }

    fn between(mut self, low: f32, high: f32) -> Self {
        self.recipe.range = (low, high);
        self
    }

    fn half(mut self) -> Self {
        self.recipe.half = true;
        self
    }

    fn half_output(self) -> Self {
        Self { half_output: true, ..self.half() }
    }

    fn then(mut self, epilogue: Expr) -> Self {
        self.recipe.epilogue = Some(epilogue);
        self
    }

    fn awkward(mut self) -> Self {
        self.recipe.is_awkward = true;
        self
    }

    fn swept(self) -> Self {
        Self { is_swept: true, ..self }
    }

    /// Forces a configuration, with which the case takes more than 65,535 workgroups.
    fn forcing(self, kernel: &str, knobs: &[(&str, u32)]) -> Self {
        Self { forced: Kernel::named(kernel).map(|kernel| kernel.with(knobs)), ..self }
    }

    pub fn workload(&self) -> Result<Workload> {
        Workload::new(&self.recipe, &self.shape.csr()?)
    }

    /// The tolerance, which is zero where the arithmetic is exact, so that one lost edge in 200,000 shows.
    pub fn tolerance(&self) -> f64 {
        match self.recipe {
            Recipe { epilogue: Some(_), .. } => TOLERANCE,
            Recipe { op: Operation::Spmm { reduce: Reduce::Max | Reduce::Min, heads: 0 }, .. } => 0.0,
            Recipe { op: Operation::Spmm { reduce: Reduce::Sum, heads: 0 }, half: true, .. } => 0.0,
            Recipe { op: Operation::TopK { .. } | Operation::Knn { .. } | Operation::Stack, .. } => 0.0,
            _ => TOLERANCE,
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Recipe { op, width, half, range: (low, high), epilogue, .. } = &self.recipe;
        write!(f, "{op:?} at width {width} on {:?}, values {low} to {high}", self.shape)?;
        f.write_str(if *half { ", f16" } else { "" })?;
        epilogue.iter().try_for_each(|expr| write!(f, ", then {expr}"))
    }
}

const X: Expr = Expr::Operand(0);

fn with_bias() -> Expr {
    (X + Expr::Operand(1)).apply(Unary::Relu)
}

fn with_residual() -> Expr {
    (X + Expr::Operand(1) - Expr::Operand(2)).apply(Unary::LeakyRelu(0.1))
}

pub fn cases() -> Vec<Case> {
    [
        spmm(),
        attention(),
        per_edge(),
        gemm(),
        by_row(),
        pointwise(),
        formulas(),
        relational(),
        max_k(),
        searches(),
        contractions(),
        all_pairs(),
    ]
    .concat()
}

fn contractions() -> Vec<Case> {
    let case = |depth, width, shape| Case::new(Operation::Contract { depth }, width, shape);
    vec![
        case(4, 8, Shape::NoEdges),
        case(1, 30, Shape::Awkward).swept(),
        case(18, 7, Shape::Awkward).awkward(),
        case(3, 27, Shape::Awkward).awkward(),
        case(8, 80, Shape::Awkward),
    ]
}

fn all_pairs() -> Vec<Case> {
    let case = |form, heads, k, width, shape| Case::new(Operation::AllPairs { form, heads, k }, width, shape);
    vec![
        case(PairForm::Weighted, 2, 0, 8, Shape::NoNodes),
        case(PairForm::LogSum, 3, 0, 12, Shape::Rows(40)).awkward(),
        case(PairForm::Weighted, 2, 0, 40, Shape::Rows(20)).awkward(),
        case(PairForm::WeightedByFar, 1, 0, 44, Shape::Awkward),
        case(PairForm::Slope, 3, 0, 24, Shape::Awkward).swept(),
        case(PairForm::SlopeByFar, 2, 0, 8, Shape::Awkward),
        case(PairForm::Best, 1, 5, 12, Shape::Rows(40)).awkward(),
        case(PairForm::Best, 1, 40, 4, Shape::Awkward),
    ]
}

fn spmm() -> Vec<Case> {
    let case = |reduce, heads, width, shape| Case::new(Operation::Spmm { reduce, heads }, width, shape);
    let wide_teams = [("GROUP", 64), ("LANES", 32), ("VECTORS", 1), ("UNROLL", 1), ("PIECE", 32), ("SORTED", 0)];
    vec![
        case(Reduce::Sum, 1, 1433, Shape::NoNodes),
        case(Reduce::Mean, 20, 40, Shape::NoEdges),
        case(Reduce::Max, 0, 7, Shape::NoEdges).then(with_bias()),
        case(Reduce::Sum, 1, 1, Shape::Awkward),
        case(Reduce::Mean, 0, 3, Shape::Awkward),
        case(Reduce::Mean, 1, 7, Shape::Awkward).then(with_residual()).swept(),
        case(Reduce::Sum, 1, 64, Shape::Awkward).swept(),
        case(Reduce::Sum, 0, 1433, Shape::Awkward),
        case(Reduce::Max, 0, 7, Shape::Awkward).between(-9.0, -1.0),
        case(Reduce::Min, 0, 20, Shape::Awkward).between(1.0, 9.0),
        case(Reduce::Max, 3, 15, Shape::Awkward).between(-9.0, -1.0),
        case(Reduce::Sum, 4, 48, Shape::Awkward),
        case(Reduce::Mean, 0, 27, Shape::Awkward).then(with_residual()).half_output(),
        case(Reduce::Sum, 0, 3, Shape::Star).half(),
        case(Reduce::Mean, 1, 7, Shape::Star),
        case(Reduce::Max, 0, 1, Shape::Star).between(-9.0, -1.0),
        case(Reduce::Sum, 1, 3, Shape::Rows(140_000)).forcing("spmm_rows", &wide_teams),
    ]
}

fn attention() -> Vec<Case> {
    let case = |heads, width, shape| Case::new(Operation::Attention { heads }, width, shape);
    // The awkward ones have dropout, and those whose width is no multiple of 16 are of the transposed graph.
    let sums = |heads, width, shape| Case::new(Operation::AttentionSums { heads }, width, shape);
    vec![
        case(20, 140, Shape::NoNodes),
        case(2, 8, Shape::NoEdges).then(with_bias()),
        case(1, 1, Shape::Awkward),
        case(3, 3, Shape::Awkward),
        case(1, 7, Shape::Awkward).swept(),
        case(3, 15, Shape::Awkward).then(with_bias()),
        case(4, 64, Shape::Awkward).swept(),
        case(8, 64, Shape::Awkward).between(-60.0, 60.0),
        case(5, 200, Shape::Awkward).between(-900.0, -800.0).half(),
        case(1, 1433, Shape::Awkward),
        case(2, 32, Shape::Awkward).half_output(),
        case(2, 6, Shape::Star),
        case(2, 16, Shape::Star).between(-8.0, 8.0),
        sums(2, 8, Shape::NoEdges),
        sums(1, 1, Shape::Awkward),
        sums(3, 15, Shape::Awkward).awkward(),
        sums(4, 64, Shape::Awkward).swept(),
        sums(8, 64, Shape::Awkward).awkward(),
        sums(5, 360, Shape::Awkward),
        sums(2, 6, Shape::Star),
    ]
}

fn per_edge() -> Vec<Case> {
    let dot = |heads, width, shape| Case::new(Operation::Sddmm { heads }, width, shape);
    let mut cases = vec![
        dot(1, 1, Shape::Awkward),
        dot(1, 3, Shape::Awkward),
        dot(1, 7, Shape::Star),
        dot(1, 64, Shape::Awkward).swept(),
        dot(1, 1433, Shape::Awkward),
        dot(3, 15, Shape::Awkward).then(X.apply(Unary::Sigmoid)),
        dot(4, 64, Shape::Awkward).half(),
        dot(1, 3, Shape::Rows(140_000)).forcing("sddmm_dot", &[("GROUP", 64), ("LANES", 32), ("EDGES", 1)]),
    ];
    for op in [Operation::Sddmm { heads: 1 }, Operation::EdgeAdd, Operation::Softmax] {
        cases.extend([Shape::NoNodes, Shape::NoEdges].map(|shape| Case::new(op, 43, shape)));
    }
    for op in [Operation::EdgeAdd, Operation::Softmax] {
        cases.extend([1, 7, 64].map(|width| Case::new(op, width, Shape::Awkward).between(-4.0, 4.0)));
        cases.push(Case::new(op, 3, Shape::Awkward).between(-200.0, 200.0).then(X * 2.0).swept());
        // Scaled, since each of a hub's shares would be within the tolerance of zero.
        cases.push(Case::new(op, 1, Shape::Star).then(X * 200_000.0));
    }
    cases
}

fn gemm() -> Vec<Case> {
    let case = |rows, depth, width| Case::new(Operation::Gemm { depth }, width, Shape::Rows(rows));
    let tall = [("GROUP", 64), ("LANES", 16), ("VECTORS", 1), ("ROWS", 1), ("SPLIT", 1)];
    vec![
        case(0, 45, 47),
        case(1, 1, 1),
        case(131, 1, 257),
        case(131, 3, 3),
        case(131, 13, 7).then(with_residual()),
        case(300, 64, 64).then(with_bias()).swept(),
        case(70, 1433, 16).swept(),
        case(9, 7, 1433),
        case(77, 300, 36).then(with_residual()).half_output(),
        case(131, 13, 7).half(),
        case(150, 200, 70).then(with_bias()).half().swept(),
        case(70, 1433, 16).half(),
        case(3, 300_000, 3),
        case(270_000, 3, 3).forcing("gemm_registers", &tall),
    ]
}

fn by_row() -> Vec<Case> {
    let case = |kind, rows, width| Case::new(Operation::RowNorm { kind }, width, Shape::Rows(rows));
    vec![
        case(RowNorm::Softmax, 0, 43),
        case(RowNorm::Softmax, 131, 1),
        case(RowNorm::Softmax, 131, 7).between(-300.0, 300.0),
        case(RowNorm::LogSoftmax, 131, 3).between(-300.0, -200.0),
        case(RowNorm::LogSoftmax, 131, 64).swept(),
        case(RowNorm::LogSoftmax, 9, 1433).half_output(),
        case(RowNorm::LogSoftmax, 2, 300_000),
        case(RowNorm::UnitLength, 131, 7).then(with_residual()),
        case(RowNorm::UnitLength, 5, 3).between(0.0, 0.0),
        case(RowNorm::UnitLength, 5, 64).between(-1e30, 1e30),
        case(RowNorm::Softmax, 66_000, 3).forcing("row_norm", &[("GROUP", 64), ("LANES", 64)]),
    ]
}

fn pointwise() -> Vec<Case> {
    let case = |rows, width| Case::new(Operation::Map, width, Shape::Rows(rows));
    let both_sides = (Expr::Constant(2.0) - X * X) / ((X * Expr::Operand(1)).apply(Unary::Sigmoid) + 1.0);
    let mut cases = vec![
        case(0, 43),
        case(131, 1433).then(with_residual()).half_output(),
        case(131, 7).then(both_sides.join(Binary::Max, Expr::Operand(2)).join(Binary::Min, 1.5)).swept(),
        case(131, 3).between(0.0, 9.0).then(X.apply(Unary::Sqrt)),
        case(131, 7).then(X.apply(Unary::Detach).dropped(0.3, [Expr::Operand(2), Expr::Operand(1)])),
    ];
    let saturating = [Unary::Elu(1.5), Unary::Sigmoid, Unary::Tanh];
    for function in saturating.into_iter().chain([Unary::Silu, Unary::Gelu, Unary::GeluTanh, Unary::Softplus(20.0)]) {
        // At width 1 each value is its own row, and so is held to its own size.
        cases.extend([6.0, 200.0].map(|size| case(2000, 1).between(-size, size).then(X.apply(function))));
    }
    for function in
        [Unary::Square, Unary::Abs, Unary::Floor, Unary::Sin, Unary::Cos, Unary::Atan, Unary::Erf, Unary::Exp]
    {
        cases.extend([3.0, 80.0].map(|size| case(2000, 1).between(-size, size).then(X.apply(function))));
    }
    cases
        .extend([Unary::Sin, Unary::Cos].map(|function| case(2000, 1).between(8000.0, 8400.0).then(X.apply(function))));
    let inverse = || Expr::Constant(1.0) / X.apply(Unary::Floor);
    cases.extend([
        case(2000, 1).between(1e-6, 3.0).then(X.apply(Unary::Log)),
        case(2000, 1).between(0.0, 3.0).then(X.apply(Unary::Floor).apply(Unary::Log).apply(Unary::Exp)),
        case(2000, 1).between(-3.0, 3.0).then(inverse().apply(Unary::IsInfinite).choose(7.0, inverse())),
        case(2000, 1).between(-3.0, 3.0).then(X.apply(Unary::Log).apply(Unary::IsNan) + X.join(Binary::Less, 1.0)),
    ]);
    for function in [Unary::Elu(1.0), Unary::Tanh] {
        cases.push(case(2000, 1).between(-1e-4, 1e-4).then(X.apply(function) * 1e4));
    }
    cases
}

fn formulas() -> Vec<Case> {
    let stored = |rows, width| Case::new(Operation::Formula, width, Shape::Rows(rows));
    let fold = |reduce, heads, rows, width| Case::new(Operation::Fold { reduce, heads }, width, Shape::Rows(rows));
    let traverse = |reduce, width, shape| Case::new(Operation::Traverse { reduce }, width, shape);
    vec![
        stored(0, 43),
        stored(131, 1),
        stored(131, 15).awkward().swept(),
        stored(131, 24).awkward().half_output(),
        stored(131, 64).then(with_bias()),
        stored(9, 1434).awkward(),
        fold(Reduce::Sum, 1, 0, 43),
        fold(Reduce::Sum, 4, 131, 64).swept(),
        fold(Reduce::Mean, 3, 131, 15).awkward(),
        fold(Reduce::Max, 5, 131, 35).between(-9.0, -1.0),
        fold(Reduce::Min, 1, 131, 7).between(1.0, 9.0).half(),
        fold(Reduce::Mean, 2, 9, 1434).awkward(),
        fold(Reduce::Mean, 1, 2, 300_000),
        traverse(Reduce::Sum, 43, Shape::NoNodes),
        traverse(Reduce::Max, 7, Shape::NoEdges).then(with_bias()),
        traverse(Reduce::Sum, 1, Shape::Awkward),
        traverse(Reduce::Mean, 7, Shape::Awkward).then(with_bias()).swept(),
        traverse(Reduce::Sum, 64, Shape::Awkward),
        traverse(Reduce::Max, 20, Shape::Awkward).between(-9.0, -1.0),
        traverse(Reduce::Min, 1433, Shape::Awkward).between(1.0, 9.0),
        traverse(Reduce::Mean, 27, Shape::Awkward).half_output(),
        traverse(Reduce::Mean, 3, Shape::Star),
    ]
}

fn relational() -> Vec<Case> {
    let case = |depth, blocks, width, shape| Case::new(Operation::SegmentGemm { depth, blocks }, width, shape);
    let outer = |depth, blocks, width, shape| Case::new(Operation::Outer { depth, blocks }, width, shape);
    vec![
        case(5, 1, 7, Shape::NoEdges),
        case(1, 1, 1, Shape::Awkward),
        case(13, 1, 7, Shape::Awkward).half(),
        case(64, 1, 64, Shape::Awkward).swept(),
        case(24, 3, 60, Shape::Awkward),
        case(1433, 1, 3, Shape::Awkward),
        case(3, 1, 3, Shape::Row(200_000)),
        outer(5, 1, 7, Shape::NoEdges),
        outer(1, 1, 1, Shape::Awkward),
        outer(13, 1, 70, Shape::Awkward).swept(),
        outer(24, 3, 60, Shape::Awkward),
        outer(433, 1, 3, Shape::Awkward),
        outer(3, 1, 3, Shape::Row(200_000)),
        Case::new(Operation::Stack, 7, Shape::Rows(0)),
        Case::new(Operation::Stack, 70, Shape::Rows(131)).swept(),
    ]
}

fn max_k() -> Vec<Case> {
    let top = |k, rows, width| Case::new(Operation::TopK { k }, width, Shape::Rows(rows));
    let sum = |reduce, heads, k, width, shape| Case::new(Operation::MaxkSpmm { reduce, heads, k }, width, shape);
    let back = |heads, k, width, shape| Case::new(Operation::MaxkGather { heads, k }, width, shape);
    vec![
        top(3, 0, 43),
        top(1, 131, 1),
        top(7, 131, 7).between(-9.0, -1.0),
        top(5, 131, 27).awkward(),
        top(3, 5, 9).between(0.0, 0.0),
        top(16, 131, 256).awkward().swept(),
        top(33, 9, 1433).between(-1e30, 1e30),
        sum(Reduce::Sum, 1, 3, 43, Shape::NoNodes),
        sum(Reduce::Mean, 0, 3, 7, Shape::NoEdges).then(with_bias()),
        sum(Reduce::Mean, 0, 5, 27, Shape::Awkward).then(with_residual()),
        sum(Reduce::Sum, 1, 16, 256, Shape::Awkward).swept(),
        sum(Reduce::Sum, 0, 70, 200, Shape::Awkward).half_output(),
        sum(Reduce::Mean, 1, 33, 1433, Shape::Awkward),
        sum(Reduce::Mean, 1, 2, 7, Shape::Star),
        back(1, 3, 43, Shape::NoNodes),
        back(0, 3, 7, Shape::NoEdges),
        back(1, 18, 256, Shape::Awkward).swept(),
        back(0, 37, 1433, Shape::Awkward),
        back(1, 2, 7, Shape::Star),
    ]
}

fn searches() -> Vec<Case> {
    let case = |k, width, shape| Case::new(Operation::Knn { k }, width, shape);
    vec![
        case(3, 3, Shape::NoEdges),
        case(1, 1, Shape::Awkward),
        case(5, 3, Shape::Awkward).swept(),
        case(20, 7, Shape::Awkward),
        case(8, 3, Shape::Awkward).awkward(),
        case(7, 2, Shape::Awkward).awkward(),
        case(3, 1, Shape::Rows(9)),
        case(4, 4, Shape::Row(700)).between(-8.0, 8.0),
        case(9, 3, Shape::Row(1100)).between(-3.0, 3.0).awkward(),
        // All points are the same.
        case(3, 3, Shape::Row(700)).between(0.0, 0.0),
        // These searches take several dispatches.
        case(200, 2, Shape::Row(600)),
        case(90, 67, Shape::Row(900)),
    ]
}
