//! The gradients of operations that walk a graph. SpMM and SDDMM are each other's gradients.

use super::{Tape, X, Y, Z};
use crate::error::Result;
use crate::ir::{Adjacency, Binary, Count, EdgeFunction, Expr, Op, Program, Reduce, Side, Value};

/// Returns `g`, divided by each target's degree if the reduction is a mean.
fn divide_by_degree(program: &mut Program, graph: &Adjacency, reduce: Reduce, g: Value) -> Value {
    if reduce != Reduce::Mean {
        return g;
    }
    let degree = program.degree(graph);
    let degree = program.spread(degree, program[g].width);
    program.map(g, &[degree], X / Y.join(Binary::Max, 1.0))
}

/// For each source, the weighted sum of its edges' targets.
fn transposed_spmm(
    program: &mut Program,
    graph: &Adjacency,
    reduce: Reduce,
    g: Value,
    weights: Option<Value>,
) -> Value {
    let (transposed, origins) = graph.transposed();
    let (g, weights) = match (graph, weights) {
        (Adjacency::Members(index), None) => {
            let g = divide_by_degree(program, graph, reduce, g);
            return program.gather((**index).clone(), g);
        }
        (_, None) => (g, (reduce == Reduce::Mean).then(|| program.count(Count::Share(transposed.end(Side::Source))))),
        (_, Some(weights)) => (divide_by_degree(program, graph, reduce, g), Some(program.pick(origins, weights))),
    };
    program.spmm(&transposed, Reduce::Sum, g, weights)
}

/// Divides `g` equally among the messages that tie for each target's extreme `y`.
fn share_of_ties(program: &mut Program, graph: &Adjacency, messages: Value, y: Value, g: Value) -> Value {
    let extreme = program.at_end(graph, Side::Target, y);
    let ties = program.map(messages, &[extreme], X.join(Binary::Equal, Y));
    let ties = program.scatter(graph, Reduce::Sum, ties);
    program.map(g, &[ties], X / Y.join(Binary::Max, 1.0))
}

fn where_equal() -> Expr {
    X.join(Binary::Where, Y.join(Binary::Equal, Z))
}

/// The gradient of each message of a maximum or minimum.
fn to_ties(program: &mut Program, graph: &Adjacency, messages: Value, y: Value, g: Value) -> Value {
    let share = share_of_ties(program, graph, messages, y, g);
    let [share, extreme] = [share, y].map(|own| program.at_end(graph, Side::Target, own));
    program.map(share, &[messages, extreme], where_equal())
}

impl Tape<'_> {
    pub(super) fn scatter(
        &mut self,
        graph: &Adjacency,
        reduce: Reduce,
        messages: Value,
        y: Value,
        g: Value,
    ) -> Result<()> {
        self.accumulate(messages, |program| {
            if !reduce.is_linear() {
                return Ok(to_ties(program, graph, messages, y, g));
            }
            let g = divide_by_degree(program, graph, reduce, g);
            Ok(program.at_end(graph, Side::Target, g))
        })
    }

    pub(super) fn linear_spmm(
        &mut self,
        graph: &Adjacency,
        reduce: Reduce,
        x: Value,
        weights: Option<Value>,
        g: Value,
        is_plain: bool,
    ) -> Result<()> {
        if let Some(weights) = weights {
            self.accumulate(weights, |program| {
                let (g, heads) = (divide_by_degree(program, graph, reduce, g), program[weights].width);
                Ok(program.sddmm(graph, EdgeFunction::Dot { heads }, x, g))
            })?;
        }
        match self.program[x].op {
            // This gradient is computed apart from those of the value's other readers, so that only the kept columns
            // are gathered.
            Op::MaxK(k, ranked) if !is_plain => self.accumulate(ranked, |program| {
                let x = transposed_spmm(program, graph, reduce, g, weights);
                Ok(program.push_like(x, Op::Masked { k, ranked, x }))
            }),
            _ => self.accumulate(x, |program| Ok(transposed_spmm(program, graph, reduce, g, weights))),
        }
    }

    pub(super) fn extreme_spmm(
        &mut self,
        graph: &Adjacency,
        x: Value,
        weights: Option<Value>,
        y: Value,
        g: Value,
    ) -> Result<()> {
        let (rows, width) = (self.program.at_end(graph, Side::Source, x), self.program[x].width);
        let Some(weights) = weights else {
            // Both traversals compare as they go, and store nothing per edge.
            return self.accumulate(x, |program| {
                let (share, (transposed, _)) = (share_of_ties(program, graph, rows, y, g), graph.transposed());
                let [share, extreme] = [share, y].map(|own| program.at_end(&transposed, Side::Source, own));
                let own = program.at_end(&transposed, Side::Target, x);
                let messages = program.map(share, &[own, extreme], where_equal());
                Ok(program.scatter(&transposed, Reduce::Sum, messages))
            });
        };
        let spread = self.program.spread(weights, width);
        let messages = self.program.map(rows, &[spread], X * Y);
        let g = to_ties(self.program, graph, messages, y, g);
        self.accumulate(weights, |program| {
            let products = program.map(g, &[rows], X * Y);
            Ok(program.fold(Reduce::Sum, products, program[weights].width))
        })?;
        self.accumulate(x, |program| {
            let products = program.map(g, &[spread], X * Y);
            Ok(program.group(graph.end(Side::Source), Reduce::Sum, products))
        })
    }

    pub(super) fn sddmm(
        &mut self,
        graph: &Adjacency,
        function: EdgeFunction,
        source: Value,
        target: Value,
        g: Value,
    ) -> Result<()> {
        if function == EdgeFunction::Add {
            self.accumulate(source, |program| Ok(program.group(graph.end(Side::Source), Reduce::Sum, g)))?;
            return self.accumulate(target, |program| Ok(program.scatter(graph, Reduce::Sum, g)));
        }
        self.accumulate(source, |program| Ok(transposed_spmm(program, graph, Reduce::Sum, target, Some(g))))?;
        self.accumulate(target, |program| Ok(program.spmm(graph, Reduce::Sum, source, Some(g))))
    }

    pub(super) fn edge_softmax(&mut self, graph: &Adjacency, scores: Value, y: Value, g: Value) -> Result<()> {
        self.accumulate(scores, |program| {
            let products = program.map(g, &[y], X * Y);
            let means = program.scatter(graph, Reduce::Sum, products);
            let means = program.at_end(graph, Side::Target, means);
            Ok(program.map(g, &[y, means], Y * (X - Z)))
        })
    }
}
