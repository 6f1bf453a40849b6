//! Snapshots of what tiling, splitting and offloading make of one small program, and of the plans for it.
//!
//! `INSTA_UPDATE=always cargo test --lib plan::` rewrites them after a change that is meant.

use std::sync::Arc;

use insta::assert_snapshot;

use super::*;
use crate::error::Result;
use crate::graph::Graph;
use crate::ir::{Adjacency, Expr, Leaf, Op, Program, Reduce, Rows, Unary};
use crate::kernels::Capabilities;
use crate::passes::split::{Grouping, Placement, ShardingPlan, Splitting, split};
use crate::passes::{Action, Bound, Eviction, Policy, TileBudget, Topology, flatten, fuse, reschedule, schedule, tile};

const NODES: usize = 64;
const WIDTH: usize = 16;

fn ring() -> Graph {
    let edges = (0..NODES as u32).map(|node| (node, (node + 1) % NODES as u32));
    Graph::from_edges(NODES, edges).unwrap().with_features(&ndarray::Array2::ones((NODES, WIDTH))).unwrap()
}

/// A product, `hops` aggregations, and then each earlier value added again, last first, as a backward pass reads them.
fn lowered(graph: &Graph, hops: usize) -> Lowered {
    let mut program = Program::default();
    let (x, weights) = (program.input("x", Rows::Nodes, WIDTH), program.constant(Matrix::zeros(WIDTH, WIDTH).unwrap()));
    let mut values = vec![program.matmul(x, weights)];
    (0..hops).for_each(|hop| values.push(program.spmm(&Adjacency::main(), Reduce::Sum, values[hop], None)));
    values.into_iter().rev().reduce(|sum, earlier| {
        let sum = program.spmm(&Adjacency::main(), Reduce::Mean, sum, None);
        program.map(sum, &[earlier], (Expr::Operand(0) + Expr::Operand(1)).apply(Unary::Relu))
    });
    Lowered::new(Bound::new(fuse(&program).unwrap(), graph).unwrap(), Precision::F32)
}

struct FixedCosts;

impl RematCosts for FixedCosts {
    fn predicted_ms(&self, _: &Stage) -> f64 {
        1.0
    }

    fn rates(&self) -> Result<Rates> {
        Ok(Rates { bus: 1e6, store: 1e6 })
    }
}

fn planned(lowered: &Lowered, binding_bytes: u64, limit: Option<u64>, remat: Option<&dyn RematCosts>) -> Plan {
    let device = &Capabilities { binding_bytes, ..Capabilities::PORTABLE };
    let chooser = &|| Box::new(BuiltIn(device)) as Box<dyn Chooser>;
    let (interface, fit) = Default::default();
    let planner = MemoryPlanner {
        chooser,
        remat,
        interface,
        fit,
        device,
        buffer_bytes: 1 << 28,
        alignment: 256,
        limit,
        reserved: 0,
    };
    planner.plan(lowered).inspect(|plan| assert!(limit.is_none_or(|limit| plan.most_bytes() <= limit))).unwrap()
}

#[test]
fn a_resident_plan_is_one_submission() {
    let plan = planned(&lowered(&ring(), 1), 1 << 20, None, None);
    assert_eq!(plan.segments(0..plan.steps.len()).count(), 1);
    assert_snapshot!(plan);
}

#[test]
fn tiled() {
    let (whole, budget) = (lowered(&ring(), 1), TileBudget { binding: 3000, streamed: None, alignment: 256 });
    let phases = tile(&whole.bound, &whole.row_bytes(), budget).unwrap();
    assert_snapshot!(
        "tiled_program",
        flatten(&whole.bound, &phases, &whole.row_bytes(), budget.binding).unwrap().0.bound.program
    );
    assert_snapshot!("tiled_plan", planned(&whole, 3072, None, None));
    assert_snapshot!("streamed_plan", planned(&whole, 1 << 20, Some(16 << 10), None));
}

#[test]
fn split_by_nodes() {
    let (graph, owners) = (ring(), Vec::from_iter((0..NODES as u32).map(|node| node / 32)));
    let whole = lowered(&graph, 1);
    let plan = &ShardingPlan {
        groupings: vec![Grouping::new(&graph, &owners, 2)],
        placements: vec![Placement { grouping: 0, ranks: vec![0, 1] }],
        placement_of: vec![Some(0); whole.layouts.len()],
        is_pipeline: false,
    };
    let (keeps_rows, chosen, is_training, is_sketch) = Default::default();
    let splitting = Splitting {
        plan,
        built: &[true; 2],
        hosts: &[0],
        keeps_rows,
        chosen,
        is_training,
        is_sketch,
        packs: &|_| true,
    };
    let share = split(&whole.bound, &Topology::new(&graph), &splitting).unwrap().shares.remove(1).unwrap();
    assert_snapshot!("share_program", share.derived.bound.program);
    assert_snapshot!("share_plan", planned(&whole.part(&share.derived), 1 << 20, None, None));
}

#[test]
fn offloaded() {
    let whole = lowered(&ring(), 7);
    let operands = Vec::from_iter(whole.bound.program.nodes.iter().map(|node| node.operands()));
    let eviction =
        |value, policy| Eviction { value: crate::ir::Value(value), after: crate::ir::Value(value + 1), policy };
    let order = schedule(&operands, &[eviction(2, Policy::Recompute), eviction(3, Policy::Offload)]);
    assert_eq!(order.iter().filter(|own| own.action == Action::Compute).count(), operands.len() + 1);
    assert_snapshot!(
        "offloaded_program",
        Arc::unwrap_or_clone(reschedule(&whole.bound, &order).unwrap().bound.program)
    );
    let limit = planned(&whole, 1 << 20, None, None).most_bytes() - 4096;
    assert_snapshot!("offloaded_plan", planned(&whole, 1 << 20, Some(limit), Some(&FixedCosts)));
}

/// For each tensor, a moment and weights are replaced. With `swaps`, each also reads the weights of the next.
fn momentum_steps(tensors: usize, storage_buffers: u32, swaps: bool) -> Plan {
    let (mut program, mut carried, [x, y]) = (Program::default(), Vec::new(), [0, 1].map(Expr::Operand));
    for tensor in 0..tensors {
        let name = |tensor: usize| Arc::from((tensor % tensors).to_string());
        let (own, moment) = (Slot::Parameter(name(tensor)), Slot::Moment(0, name(tensor)));
        let gradient = if swaps { Slot::Parameter(name(tensor + 1)) } else { Slot::Statistic(name(tensor)) };
        let [weights, before, gradient] = [own.clone(), moment.clone(), gradient]
            .map(|slot| program.push(Op::Leaf(Leaf::State(slot)), Rows::Fixed(5), 7));
        let velocity = program.map(before, &[gradient], x.clone() + y.clone());
        let next = program.map(weights, &[velocity], x.clone() - y.clone());
        program.listed_outputs.extend([velocity, next]);
        carried.extend([moment, own]);
    }
    let (device, carried) = (&Capabilities { storage_buffers, ..Capabilities::PORTABLE }, &carried[..]);
    let lowered = Lowered::new(Bound::new(program, &ring()).unwrap(), Precision::F32);
    Plan::resident(&lowered, None, Interface { carried, ..Interface::default() }, device, &BuiltIn(device)).unwrap()
}

#[test]
fn states_are_replaced_in_place_unless_another_update_reads_them() {
    let counts = |plan: Plan| {
        (plan.dispatches.len(), plan.steps.iter().filter(|step| matches!(step, Step::Copy { .. })).count())
    };
    assert_eq!(counts(momentum_steps(20, 1 << 20, false)), (1, 0));
    assert_eq!(counts(momentum_steps(20, 8, false)), (10, 0));
    assert_eq!(counts(momentum_steps(20, 1 << 20, true)), (40, 40));
}
