//! Each operation's gradient against finite differences, on the reference.

use std::collections::BTreeMap;
use std::sync::Arc;

use ndarray::Array2;

use super::{X, Y, Z, differentiate};
use crate::graph::Graph;
use crate::ir::{
    Adjacency, Binary, EdgeFunction, Edit, Expr, Index, Leaf, Op, Program, Reduce, RowNorm, Rows, Side, Slot, Unary,
    Value,
};
use crate::matrix::Matrix;
use crate::passes::Topology;
use crate::random::Random;
use crate::reference::run_with;

const REDUCTIONS: [Reduce; 4] = [Reduce::Sum, Reduce::Mean, Reduce::Max, Reduce::Min];

fn graph() -> Graph {
    let edges = [(0, 1), (2, 1), (3, 1), (1, 0), (4, 4), (2, 4), (0, 3), (1, 3), (4, 0)];
    Graph::from_edges(6, edges).unwrap().with_batch(&[0, 0, 1, 1, 1, 0]).unwrap()
}

struct Bench {
    program: Program,
    states: BTreeMap<Slot, Array2<f64>>,
    random: Random,
}

impl Bench {
    fn free(&mut self, rows: Rows, width: usize) -> Value {
        let (slot, count) =
            (Slot::Parameter(self.states.len().to_string().into()), Topology::new(&graph()).rows(&rows).unwrap());
        self.states
            .insert(slot.clone(), self.random.matrix(count, width, -2.0, 2.0).unwrap().to_array().mapv(f64::from));
        self.program.push(Op::Leaf(Leaf::State(slot)), rows, width)
    }

    fn nodes(&mut self, width: usize) -> Value {
        self.free(Rows::Nodes, width)
    }

    fn edges(&mut self, width: usize) -> Value {
        self.free(Adjacency::main().edges(), width)
    }
}

/// The sum of `x` times new free weights.
fn weighted_sum(bench: &mut Bench, x: Value) -> Value {
    let weights = bench.free(bench.program[x].rows.clone(), bench.program[x].width);
    let products = bench.program.map(x, &[weights], X * Y);
    let sums = bench.program.total(Reduce::Sum, products);
    bench.program.fold(Reduce::Sum, sums, 1)
}

/// Returns the gradients, which it has compared with differences.
#[track_caller]
fn checked_gradients(bench: &mut Bench, objective: Value, is_plain: bool) -> Vec<Value> {
    let (Bench { program, states, .. }, graph) = (bench, graph());
    let forward = program.clone().keeping(&[objective]);
    let found = differentiate(program, objective, |op| matches!(op, Op::Leaf(Leaf::State(_))), is_plain).unwrap();
    for (slot, values) in &*states {
        let own = found.iter().find(|(leaf, _)| program[*leaf].op == Op::Leaf(Leaf::State(slot.clone())));
        let gradient = own.map(|own| run_with(&program.clone().keeping(&[own.1]), &graph, states).unwrap().remove(0));
        let gradient = gradient.unwrap_or_else(|| Array2::zeros(values.dim()));
        assert_eq!(gradient.dim(), values.dim());
        for (at, actual) in gradient.indexed_iter() {
            let moved = |step: f64| {
                let mut states = states.clone();
                states.get_mut(slot).unwrap()[at] += step;
                run_with(&forward, &graph, &states).unwrap()[0][[0, 0]]
            };
            let expected = (moved(1e-6) - moved(-1e-6)) / 2e-6;
            assert!(
                (actual - expected).abs() <= 1e-6 * expected.abs().max(1.0),
                "{slot:?} {at:?}: {actual}, not {expected}\n{forward}"
            );
        }
    }
    found.into_iter().map(|(_, gradient)| gradient).collect()
}

/// Checks both kinds of rule, and then the gradients of the plain rules' gradients.
#[track_caller]
fn check(write: impl Fn(&mut Bench) -> Value) {
    for is_plain in [true, false] {
        let mut bench = Bench { program: Program::default(), states: BTreeMap::new(), random: Random::new(5) };
        let result = write(&mut bench);
        let objective = weighted_sum(&mut bench, result);
        let gradients = checked_gradients(&mut bench, objective, is_plain);
        assert_eq!(gradients.len(), bench.states.len());
        if is_plain {
            let sums = Vec::from_iter(gradients.into_iter().map(|own| weighted_sum(&mut bench, own)));
            let second = sums.into_iter().reduce(|a, b| bench.program.add(a, b)).unwrap();
            checked_gradients(&mut bench, second, true);
        }
    }
}

fn check_map(expr: Expr) {
    check(|bench| {
        let operands = [bench.nodes(3), bench.nodes(3), bench.free(Rows::Fixed(1), 3)];
        let own = bench.program.map(operands[0], &operands[1..], expr.clone());
        bench.program.map(own, &operands[1..], X + Y * Z)
    });
}

#[test]
fn every_function_of_elements() {
    use Unary::*;
    let smooth = [Sigmoid, Tanh, Silu, Gelu, GeluTanh, Softplus(1.0), Square, Exp, Sin, Cos, Erf];
    for function in smooth.into_iter().chain([Relu, LeakyRelu(0.2), LeakyRelu(-0.5), Elu(1.5), Elu(-1.0), Abs]) {
        check_map(X.apply(function));
        check_map((X * Y + Z).apply(function) * X);
    }
    [Sqrt, Log].into_iter().for_each(|function| check_map((X.apply(Square) + 0.5).apply(function)));
    check_map(
        X * (X.apply(Floor)
            + X.apply(IsNan)
            + X.apply(IsInfinite)
            + X.join(Binary::Less, Y)
            + X.join(Binary::Equal, Y)),
    );
    for operator in [Binary::Add, Binary::Sub, Binary::Mul, Binary::Div, Binary::Max, Binary::Min] {
        check_map(X.join(operator, Y).join(operator, Z).join(operator, 0.7));
    }
    check_map(Expr::from(0.0).join(Binary::Less, X).choose(X.apply(Log), Y));
}

#[test]
fn every_dense_operation() {
    check(|bench| {
        let (x, weights) = (bench.nodes(5), bench.free(Rows::Fixed(5), 3));
        bench.program.matmul(x, weights)
    });
    check(|bench| {
        let weights = bench.free(Rows::Fixed(2), 3);
        bench.program.arrange(weights, [4, 2], |row, column| (row..4).step_by(2).map(move |at| at + column)).unwrap()
    });
    check(|bench| {
        let (x, y) = (bench.nodes(5), bench.nodes(2));
        let parts = [bench.program.slice(x, 1, 2), bench.program.spread(y, 6), bench.program.slice(x, 0, 4), y];
        bench.program.concat(&parts)
    });
    check(|bench| {
        let parts = vec![bench.nodes(2), bench.free(Rows::Graphs, 2)];
        bench.program.push(Op::Stack(parts), Rows::Stacked([Rows::Nodes, Rows::Graphs].into()), 2)
    });
    let on_six = |write: &dyn Fn(&mut Program, Value) -> Value| {
        check(|bench| {
            let x = bench.nodes(6);
            write(&mut bench.program, x)
        })
    };
    REDUCTIONS.into_iter().for_each(|reduce| on_six(&|program, x| program.fold(reduce, x, 2)));
    for kind in [RowNorm::Softmax, RowNorm::LogSoftmax, RowNorm::UnitLength] {
        on_six(&|program, x| program.normalize(kind, x));
    }
    on_six(&|program, x| {
        let kept = program.push_like(x, Op::MaxK(2, x));
        let sums = program.spmm(&Adjacency::main(), Reduce::Mean, kept, None);
        program.add(sums, kept)
    });
}

#[test]
fn every_operation_on_a_graph() {
    let main = &Adjacency::main();
    for reduce in REDUCTIONS {
        for heads in [0, 1, 2] {
            check(|bench| {
                let (x, weights) = (bench.nodes(4), (heads > 0).then(|| bench.edges(heads)));
                bench.program.spmm(main, reduce, x, weights)
            });
        }
        check(|bench| {
            let messages = bench.edges(3);
            let x = bench.program.scatter(main, reduce, messages);
            let pooled = bench.program.group(Index::Batch(Rows::Nodes), reduce, x);
            bench.program.gather(main.end(Side::Source).then(&Index::Batch(Rows::Nodes)), pooled)
        });
    }
    for function in [EdgeFunction::Add, EdgeFunction::Dot { heads: 2 }] {
        check(|bench| {
            let (source, target) = (bench.nodes(4), bench.nodes(4));
            let scores = bench.program.sddmm(main, function, source, target);
            bench.program.edge_softmax(main, scores)
        });
    }
    for (blocks, depth, width) in [(1, 3, 5), (2, 8, 16)] {
        check(|bench| {
            let graph = Adjacency::Segments { relations: 6, columns: 6 };
            let (x, weights) = (bench.free(Rows::Fixed(6), depth), bench.free(Rows::Fixed(24), width));
            bench.program.segment_matmul(&graph, x, weights, blocks)
        });
    }
}

#[test]
fn attention_with_and_without_dropout() {
    for (graph, chance) in
        [(Adjacency::main(), 0.0), (Adjacency::Edited(Arc::new(Adjacency::main()), Edit::OneLoop), 0.4)]
    {
        check(|bench| {
            let (x, source, target, program) = (bench.nodes(6), bench.nodes(2), bench.nodes(2), &mut bench.program);
            let sums = program.sddmm(&graph, EdgeFunction::Add, source, target);
            let scores = program.map(sums, &[], X.apply(Unary::LeakyRelu(0.2)));
            let mut weights = program.edge_softmax(&graph, scores);
            if chance > 0.0 {
                let column_keys = program.constant(Matrix::from_fn(1, 2, |_, column| 1.0 + column as f32).unwrap());
                weights = program.dropout(weights, chance, column_keys);
            }
            program.spmm(&graph, Reduce::Sum, x, Some(weights))
        });
    }
}

#[test]
fn ties_share_a_gradient_evenly() {
    let (mut program, slot) = (Program::default(), Slot::Parameter("x".into()));
    let x = program.push(Op::Leaf(Leaf::State(slot.clone())), Rows::Nodes, 1);
    let largest = program.spmm(&Adjacency::main(), Reduce::Max, x, None);
    let objective = program.total(Reduce::Sum, largest);
    let gradient =
        differentiate(&mut program, objective, |op| matches!(op, Op::Leaf(Leaf::State(_))), false).unwrap()[0].1;
    let (graph, values) =
        (Graph::from_edges(3, [(0, 2), (0, 2), (1, 2), (2, 2)]).unwrap(), ndarray::array![[7.0], [7.0], [1.0]]);
    let gradient = &run_with(&program.keeping(&[gradient]), &graph, &[(slot, values)].into()).unwrap()[0];
    approx::assert_abs_diff_eq!(gradient, &ndarray::array![[2.0 / 3.0], [1.0 / 3.0], [0.0]], epsilon = 1e-12);
}
