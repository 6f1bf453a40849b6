//! Writes each operation as a layer would, on seeded inputs.

use std::sync::Arc;

use super::Recipe;
use crate::error::Result;
use crate::graph::Graph;
use crate::ir::{
    Adjacency, AttentionSums, Contraction, EdgeFunction, Edit, Expr, Index, Op, PairShape, Program, Reduce, Rows,
    Search, Side, Unary, Value,
};
use crate::kernels::Operation;
use crate::matrix::Matrix;
use crate::passes::Topology;
use crate::process::loops::all_chunks;
use crate::random::Random;

const X: Expr = Expr::Operand(0);
const Y: Expr = Expr::Operand(1);
const Z: Expr = Expr::Operand(2);

pub struct Writer<'a> {
    pub recipe: &'a Recipe,
    pub program: Program,
    pub graph: Graph,
    pub random: Random,
    /// Set if the graph is an excerpt of a larger one, whose inputs it then gets.
    pub origins: Option<&'a Origins>,
}

/// For each row of an excerpt's inputs, that row's number in the whole.
pub struct Origins {
    pub targets: Vec<u32>,
    pub edges: Vec<u32>,
    /// Each edge has a source of its own.
    pub sources: Vec<u32>,
}

/// The floats that one thread draws at a time.
const TASK_FLOATS: usize = 1 << 16;

impl Writer<'_> {
    /// Sets a field. Each row has a random stream of its own, so it is the same in any excerpt.
    fn draw(&mut self, name: &str, rows: &Rows, width: usize, value: impl Fn(&mut Random) -> f32 + Sync) -> Result<()> {
        let origins = self.origins.and_then(|origins| match rows {
            Rows::Nodes => Some(&origins.targets),
            Rows::Edges(_) => Some(&origins.edges),
            _ => self.recipe.op.walks_a_graph().then_some(&origins.sources),
        });
        let (mut values, seed) = (Matrix::zeros(Topology::new(&self.graph).rows(rows)?, width)?, self.recipe.seed);
        let (stride, field) = (values.stride(), self.graph.fields().count() as u64);
        all_chunks(values.padded_mut(), TASK_FLOATS.next_multiple_of(stride), |start, out| {
            for (out, row) in out.chunks_exact_mut(stride).zip(start / stride..) {
                let row = origins.map_or(row as u64, |origins| origins[row].into());
                let mut random = Random::new(seed.rotate_left(40) ^ field << 32 ^ row);
                out[..width].fill_with(|| value(&mut random));
            }
            true
        });
        self.graph.set_field(name, Arc::new(values));
        Ok(())
    }

    fn input(&mut self, name: &str, rows: Rows, width: u32, (low, high): (f32, f32)) -> Result<Value> {
        // Half precision holds sixteenths exactly, so the usual tolerance applies to it too. They also tie often,
        // and their distances are exact, so that both sides rank them alike.
        let is_coarse = self.recipe.half
            || self.recipe.is_awkward
            || matches!(self.recipe.op, Operation::Knn { .. } | Operation::AllPairs { .. });
        let exact = |value: f32| if is_coarse { (value * 16.0).round() / 16.0 } else { value };
        self.draw(name, &rows, width as usize, |random| exact(random.between(low, high)))?;
        Ok(self.program.input(name, rows, width as usize))
    }

    pub fn operation(&mut self) -> Result<Value> {
        let Recipe { op, width, range, .. } = *self.recipe;
        let graph = Adjacency::Matrix { columns: self.graph.csr().columns() };
        let edges = Rows::Edges(graph.clone());
        let x = match op {
            Operation::Knn { k } => return self.search(k as usize),
            Operation::Contract { depth } => return self.contraction(graph, depth as usize),
            Operation::AllPairs { form, heads, k } => {
                return self.all_pairs(PairShape { form, heads: heads as usize, width: width as usize, k: k as usize });
            }
            Operation::SegmentGemm { depth, .. } | Operation::Outer { depth, .. } => {
                self.input("x", graph.sources(), depth, range)
            }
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
                let scores = self.program.map(sums, &[], X.apply(Unary::LeakyRelu(0.2)));
                let weights = self.program.edge_softmax(&graph, scores);
                self.program.spmm(&graph, Reduce::Sum, x, Some(weights))
            }
            Operation::AttentionSums { heads } => {
                let dropout = self.recipe.is_awkward.then_some(0.3);
                let form = AttentionSums {
                    heads: heads as usize,
                    slope: 0.2,
                    dropout,
                    is_transposed: !width.is_multiple_of(16),
                };
                // Any numbers will do for the largest scores, as long as no power overflows.
                let [far, own] = form.operand_widths().map(|width| width as u32);
                let (far, own) =
                    (self.input("far", graph.sources(), far, range)?, self.input("own", Rows::Nodes, own, range)?);
                let columns = AttentionSums::columns(form.heads, width as usize)[4];
                self.program.push(Op::AttentionSums { graph, x, far, own, form }, Rows::Nodes, columns)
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
            Operation::Map | Operation::Knn { .. } | Operation::AllPairs { .. } | Operation::Contract { .. } => {
                self.program.map(x, &[], X)
            }
            Operation::Formula => self.formula(x)?,
            Operation::Fold { reduce, heads } => {
                let values = self.formula(x)?;
                self.program.push(Op::Fold(reduce, values), Rows::Nodes, heads as usize)
            }
            Operation::Traverse { reduce } => {
                let own = self.input("y", Rows::Nodes, width, range)?;
                let (source, target) =
                    (self.program.at_end(&graph, Side::Source, x), self.program.at_end(&graph, Side::Target, own));
                let weights = self.input("edge_weight", edges, 1, (0.125, 1.0))?;
                let weights = self.program.spread(weights, width as usize);
                let messages = self.program.map(source, &[target, weights], (X + Y).apply(Unary::LeakyRelu(0.5)) * Z);
                self.program.scatter(&graph, reduce, messages)
            }
            Operation::SegmentGemm { depth, blocks } => {
                let (depth, rows) = ((depth / blocks) as usize, self.graph.csr().rows());
                let (height, bound) = (depth.next_multiple_of(4), (depth as f32).sqrt().recip());
                let entry = |row: usize, _| if row % height < depth { self.random.between(-bound, bound) } else { 0.0 };
                let weights = self.program.constant(Matrix::from_fn(rows * height, width as usize, entry)?);
                let by_relation = Adjacency::Segments { relations: rows, columns: self.graph.csr().columns() };
                self.program.segment_matmul(&by_relation, x, weights, blocks as usize)
            }
            Operation::TopK { k } => self.program.push_like(x, Op::MaxK(k as usize, x)),
            Operation::MaxkSpmm { reduce, heads, k } => {
                let weights = (heads > 0).then(|| self.input("edge_weight", edges, 1, (0.125, 1.0))).transpose()?;
                let kept = self.program.push_like(x, Op::MaxK(k as usize, x));
                self.program.spmm(&graph, reduce, kept, weights)
            }
            Operation::MaxkGather { heads, k } => {
                let weights = (heads > 0).then(|| self.input("edge_weight", edges, 1, (0.125, 1.0))).transpose()?;
                let (ranked, x) = (
                    self.input("ranked", Rows::Nodes, width, range)?,
                    self.program.spmm(&graph, Reduce::Sum, x, weights),
                );
                self.program.push_like(x, Op::Masked { k: k as usize, ranked, x })
            }
            Operation::Outer { depth, blocks } => {
                let (relations, columns) = (self.graph.csr().rows(), self.graph.csr().columns());
                let (graph, height) =
                    (Adjacency::Segments { relations, columns }, (depth / blocks).next_multiple_of(4));
                let edges = self.input("edge_y", graph.edges(), width, range)?;
                let outer = Op::SegmentOuter { graph, x, edges, blocks: blocks as usize };
                self.program.push(outer, Rows::Fixed(relations * height as usize), width as usize)
            }
            Operation::Stack => {
                let few = self.input("y", Rows::Fixed(3), width, range)?;
                self.program.push(
                    Op::Stack(vec![few, x]),
                    Rows::Stacked([Rows::Fixed(3), Rows::Nodes].into()),
                    width as usize,
                )
            }
        })
    }

    /// `x` times a number for each row, plus a row that is looked up.
    fn formula(&mut self, mut x: Value) -> Result<Value> {
        let (&Recipe { width, range, is_awkward, .. }, count) = (self.recipe, 50);
        let columns = width as usize;
        self.draw("numbers", &Rows::Nodes, 1, |random| random.below(count) as f32)?;
        let table = self.input("table", Rows::Fixed(count), width, range)?;
        let rows =
            self.program.gather(Index::Field { name: "numbers".into(), column: 0, rows: Rows::Nodes, count }, table);
        let heads = if is_awkward { (2..width).find(|&heads| width.is_multiple_of(heads)).unwrap_or(1) } else { 1 };
        let scales = self.input("scales", Rows::Nodes, heads, (0.125, 1.0))?;
        let scales = self.program.spread(scales, columns);
        if is_awkward && columns > 1 {
            let cut = columns / 2;
            let parts = [self.program.slice(x, cut, columns - cut), self.program.slice(x, 0, cut)];
            x = self.program.concat(&parts);
        }
        Ok(self.program.map(x, &[scales, rows], X * Y + Z))
    }

    /// The width's least factors are the heads and the rows. The depth's lowest bits say which factors are transposed.
    fn contraction(&mut self, graph: Adjacency, depth: usize) -> Result<Value> {
        let (width, least) = (self.recipe.width as usize, |of: usize| (2..of).find(|own| of.is_multiple_of(*own)));
        let heads = least(width).unwrap_or(1);
        let (rows, is_transposed) = (least(width / heads).unwrap_or(1), [depth & 1 == 1, depth & 2 == 2]);
        let (columns, is_left_far) = (width / heads / rows, self.recipe.is_awkward);
        let shape = Contraction { heads, rows, depth, columns, is_transposed, is_left_far };
        let [near, far] = shape.in_order(shape.widths()[0] as u32, shape.widths()[1] as u32);
        let far = self.input("x", graph.sources(), far, self.recipe.range)?;
        let near = self.input("edge_y", graph.edges(), near, self.recipe.range)?;
        Ok(self.program.push(Op::Contract { graph, shape, near, far }, Rows::Nodes, width))
    }

    /// Spans of 64 rows on average, or in an awkward case some that take several dispatches. Some end past the last row.
    fn all_pairs(&mut self, shape: PairShape) -> Result<Value> {
        let (longest, [own, far, _]) = (if self.recipe.is_awkward { 4096 } else { 128 }, shape.widths());
        // Any numbers will do for the logarithms, as long as no power overflows.
        let own = self.input("x", Rows::Nodes, own as u32, (-0.25, 0.25))?;
        let far = self.input("far", Rows::Fixed(3 * longest / 2), far as u32, (-0.25, 0.25))?;
        self.draw("spans", &Rows::Nodes, 2, |random| random.below(longest) as f32)?;
        let spans = self.program.input("spans", Rows::Nodes, 2);
        Ok(self.program.all_pairs(shape, [&[own], &[far]], spans, None))
    }

    /// A cloud for each of the graph's rows, with a point for each of its edges. A sum shows which edges were found.
    fn search(&mut self, most: usize) -> Result<Value> {
        let (&Recipe { width, range, is_awkward, .. }, mut batch) = (self.recipe, self.graph.csr().targets().to_vec());
        self.random.shuffle(&mut batch);
        self.graph = Graph::from_edges(batch.len(), [])?.with_batch(&batch)?;
        let points = self.input("x", Rows::Nodes, width, range)?;
        let radius = is_awkward.then(|| (0.4 * f64::from(width).sqrt()).to_bits());
        let edit = is_awkward.then_some(Edit::OneLoop);
        let search = Search {
            id: 0,
            points: Rows::Nodes,
            field: None,
            most,
            radius,
            finds_itself: most.is_multiple_of(2),
            edit,
        };
        let graph = Adjacency::Found(search.into());
        self.program.push(Op::Search(graph.clone(), points), Rows::Nodes, 1);
        let marks = self.input("y", Rows::Nodes, 4, (-4.0, 4.0))?;
        Ok(self.program.spmm(&graph, Reduce::Sum, marks, None))
    }

    pub fn epilogue(&mut self, result: Value, expr: &Expr) -> Result<Value> {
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
