//! Cuts values into runs of columns, as far as operations keep their columns apart. A product ends that: each run
//! meets its rows of the weights, and the results are added.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::error::Result;
use crate::ir::{Expr, Formula, Leaf, Node, Op, Pointwise, Program, Rows, Sink, Term, Value, Window};

/// Kernels move whole vectors.
const VECTOR: usize = 4;
/// The most operands of one sum or concatenation, which leaves a kernel room for its bindings.
const AT_ONCE: usize = 4;

/// Where the cutting starts.
#[derive(Clone, Copy, PartialEq)]
pub enum Seed {
    /// The nodes' features.
    Features,
    /// The weights of products.
    Weights,
}

struct Cutter<'a> {
    old: &'a Program,
    shares: &'a [f64],
    seed: Seed,
    program: Program,
    /// For each new value, the run that it is.
    runs_of: Vec<Option<usize>>,
    /// For each old value, whether it is computed run by run.
    is_cut: Vec<bool>,
    wholes: BTreeMap<Value, Value>,
    pieces: BTreeMap<(Value, usize), Value>,
}

/// A lowered program with a run of columns for each share, and the run that each of its operations works on.
pub fn by_columns(old: &Program, shares: &[f64], seed: Seed) -> Result<(Program, Vec<Option<usize>>)> {
    let (program, runs_of, is_cut, wholes, pieces) = Default::default();
    let mut cutter = Cutter { old, shares, seed, program, runs_of, is_cut, wholes, pieces };
    for (value, node) in old.values() {
        cutter.program.layer = node.layer.clone();
        let is_cut = cutter.cut(value, node)?;
        cutter.is_cut.push(is_cut);
    }
    cutter.program.listed_outputs = old.outputs().into_iter().map(|output| cutter.whole(output)).collect();
    cutter.runs_of.resize(cutter.program.nodes.len(), None);
    Ok((cutter.program, cutter.runs_of))
}

impl Cutter<'_> {
    /// The runs that are not empty, with their numbers.
    fn runs(&self, width: usize) -> Vec<(usize, Range<usize>)> {
        let (scale, mut before, mut start) = (width.div_ceil(VECTOR) as f64 / self.shares.iter().sum::<f64>(), 0.0, 0);
        let run = |share: &f64| {
            before += share;
            let end = width.min(VECTOR * (before * scale).round() as usize);
            std::mem::replace(&mut start, end)..end
        };
        self.shares.iter().map(run).enumerate().filter(|(_, run)| !run.is_empty()).collect()
    }

    fn push(&mut self, node: Node, run_number: Option<usize>) -> Value {
        self.runs_of.resize(self.program.nodes.len(), None);
        self.runs_of.push(run_number);
        self.program.nodes.push(node);
        self.program.last()
    }

    /// Whether the value is now computed run by run.
    fn cut(&mut self, value: Value, node: &Node) -> Result<bool> {
        let is_wide = self.runs(node.width).len() > 1;
        let whole = match &node.op {
            Op::MatMul(x, weights) if self.is_cut[x.0] => self.product(node, *x, *weights)?,
            Op::SegmentOuter { graph, x, blocks: 1, .. } if self.is_cut[x.0] && graph.targets() == Rows::Fixed(1) => {
                self.outer(node, *x)?
            }
            _ => match self.column_wise(node).filter(|apart| is_wide && self.is_worth_cutting(node, apart)) {
                Some(apart) => return self.run_by_run(value, node, &apart).map(|()| true),
                None => {
                    let mut node = node.clone();
                    node.operands_mut().into_iter().for_each(|operand| *operand = self.whole(*operand));
                    self.push(node, None)
                }
            },
        };
        self.wholes.insert(value, whole);
        let is_feature = matches!(node.op, Op::Leaf(Leaf::Input(_))) && node.rows.node_type().is_some();
        Ok(is_wide && is_feature && self.seed == Seed::Features)
    }

    /// If each column depends only on the same column of some operands and on all of the others, which those are.
    fn column_wise(&self, node: &Node) -> Option<Vec<bool>> {
        let mut apart = match &node.op {
            Op::MatMul(..) | Op::SegmentMatMul { blocks: 1, .. } | Op::SegmentOuter { blocks: 1, .. } => {
                vec![false, true]
            }
            Op::Spmm { weights: None, .. } | Op::Map(..) => Vec::new(),
            Op::Spmm { weights: Some(weights), .. } if self.old[*weights].width == 1 => vec![true, false],
            Op::Formula(Formula { terms, sink: Sink::Store | Sink::Scatter(..), width, .. }) => {
                let is_apart = |Term { value, window, .. }: &Term| match window {
                    _ if *window == Window::whole(*width) && self.old[*value].width == *width => Some(true),
                    Window { at: 0, count, repeat, .. } if [count, repeat] == [width; 2] => Some(false),
                    _ => None,
                };
                terms.iter().map(is_apart).collect::<Option<_>>()?
            }
            _ => return None,
        };
        apart.resize(node.operands().len(), true);
        Some(apart)
    }

    fn is_worth_cutting(&self, node: &Node, apart: &[bool]) -> bool {
        let is_weights = |value: Value| matches!(self.old[value].rows, Rows::Fixed(_));
        let has_weights = match node.op {
            Op::MatMul(x, _) | Op::SegmentMatMul { x, .. } => !is_weights(x),
            // A product of sparse features.
            Op::Spmm { x, .. } => is_weights(x) && !matches!(node.rows, Rows::Fixed(_)),
            _ => false,
        };
        let is_cut = |(operand, is_apart): (Value, &bool)| *is_apart && self.is_cut[operand.0] && !is_weights(operand);
        has_weights && self.seed == Seed::Weights || node.operands().into_iter().zip(apart).any(is_cut)
    }

    fn run_by_run(&mut self, value: Value, node: &Node, apart: &[bool]) -> Result<()> {
        for (run_number, run) in self.runs(node.width) {
            let mut node = Node { width: run.len(), ..node.clone() };
            for (operand, &is_apart) in node.operands_mut().into_iter().zip(apart) {
                *operand = if is_apart { self.piece(*operand, run_number, &run)? } else { self.whole(*operand) };
            }
            if let Op::Formula(formula) = &mut node.op {
                formula.width = run.len();
                for (Term { window, .. }, &is_apart) in formula.terms.iter_mut().zip(apart) {
                    *window = Window { count: run.len(), repeat: if is_apart { 1 } else { run.len() }, ..*window };
                }
            }
            let piece = self.push(node, Some(run_number));
            self.pieces.insert((value, run_number), piece);
        }
        Ok(())
    }

    fn product(&mut self, node: &Node, x: Value, weights: Value) -> Result<Value> {
        let (weights, width, mut products) = (self.whole(weights), node.width, Vec::new());
        for (run_number, run) in self.runs(self.old[x].width) {
            let rows = self.program.arrange(weights, [run.len(), width], |row, at| [(run.start + row) * width + at])?;
            let op = Op::MatMul(self.piece(x, run_number, &run)?, rows);
            products.push(self.push(Node { op, epilogue: None, ..node.clone() }, Some(run_number)));
        }
        let sum = self.sum(products);
        let Some(Pointwise { expr, operands }) = &node.epilogue else { return Ok(sum) };
        let operands: Vec<_> = operands.iter().map(|&operand| self.whole(operand)).collect();
        Ok(self.program.map(sum, &operands, expr.clone()))
    }

    /// Each run of `x` gives its rows of the weights' gradient.
    fn outer(&mut self, node: &Node, x: Value) -> Result<Value> {
        let (Op::SegmentOuter { graph, edges, .. }, Rows::Fixed(height)) = (&node.op, &node.rows) else {
            return Err(crate::error::error!(Internal, "expected the gradient of weights"));
        };
        let (edges, width, mut bands) = (self.whole(*edges), node.width, Vec::new());
        for (run_number, run) in self.runs(self.old[x].width) {
            let op = Op::SegmentOuter { graph: graph.clone(), x: self.piece(x, run_number, &run)?, edges, blocks: 1 };
            let rows = Rows::Fixed(run.len().next_multiple_of(VECTOR));
            let band = self.push(Node { op, rows, ..node.clone() }, Some(run_number));
            let pick = |row, column| run.contains(&row).then(|| (row - run.start) * width + column);
            bands.push(self.program.arrange(band, [*height, width], pick)?);
        }
        Ok(self.sum(bands))
    }

    fn sum(&mut self, mut values: Vec<Value>) -> Value {
        while values.len() > 1 {
            let first: Vec<_> = values.drain(..values.len().min(AT_ONCE)).collect();
            values.insert(0, self.program.map(first[0], &first[1..], sum_of(first.len())));
        }
        values[0]
    }

    fn piece(&mut self, value: Value, run_number: usize, run: &Range<usize>) -> Result<Value> {
        if let Some(&piece) = self.pieces.get(&(value, run_number)) {
            return Ok(piece);
        }
        let (whole, Node { rows, width, .. }) = (self.whole(value), &self.old[value]);
        let piece = match rows {
            Rows::Fixed(height) => {
                self.program.arrange(whole, [*height, run.len()], |row, at| [row * width + run.start + at])?
            }
            _ => {
                let window = Window { first: run.start, ..Window::whole(run.len()) };
                let slice = Formula::of(Term { value: whole, index: None, window }, run.len());
                self.program.push(Op::Formula(slice), rows.clone(), run.len())
            }
        };
        Ok(*self.pieces.entry((value, run_number)).or_insert(piece))
    }

    fn whole(&mut self, value: Value) -> Value {
        if let Some(&whole) = self.wholes.get(&value) {
            return whole;
        }
        let Node { rows, width, .. } = &self.old[value];
        let mut parts: Vec<_> =
            self.runs(*width).into_iter().map(|(run_number, run)| (self.pieces[&(value, run_number)], run)).collect();
        while parts.len() > 1 {
            let first: Vec<_> = parts.drain(..parts.len().min(AT_ONCE)).collect();
            let term = |(value, run): &(Value, Range<usize>)| Term {
                value: *value,
                index: None,
                window: Window { at: run.start, ..Window::whole(run.len()) },
            };
            let (terms, width) = (first.iter().map(term).collect(), first[first.len() - 1].1.end);
            let formula = Formula { expr: sum_of(first.len()), terms, width, sink: Sink::Store };
            parts.insert(0, (self.program.push(Op::Formula(formula), rows.clone(), width), 0..width));
        }
        *self.wholes.entry(value).or_insert(parts[0].0)
    }
}

fn sum_of(operands: usize) -> Expr {
    (1..operands).map(Expr::Operand).fold(Expr::Operand(0), |sum, next| sum + next)
}
