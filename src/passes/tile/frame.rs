//! The run of operations that can share a cut: those on one set of rows, and on the edges into them.

use std::ops::Range;
use std::sync::Arc;

use crate::graph::Words;
use crate::ir::{Access, IterationDomain, Rows, Value};
use crate::passes::Bound;

#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    /// A row for each unit.
    Outer,
    /// Several, such as its edges.
    Inner,
}

#[derive(Clone)]
pub struct Frame {
    pub members: Vec<(Value, Level)>,
    /// The number of units, between any two of which a cut may fall.
    pub units: usize,
    outer: Option<Rows>,
    /// The rows of the inner level, and the first of them for each unit.
    inner: Option<(Rows, Words)>,
}

impl Frame {
    /// Returns the frame of as many of the first values as can share one. It has at least the first.
    pub fn longest(bound: &Bound, values: &[Value]) -> Self {
        let node = &bound.program[values[0]];
        let rows = node.rows.clone();
        let count = bound.rows(values[0]) as u32;
        let own_units = match node.op.domain() {
            IterationDomain::Clouds => bound.table(values[0], 0).map(|batch| between_clouds(batch)),
            IterationDomain::Matrices => Some((0..=count).step_by(bound.program.matrix_height(node)).collect()),
            IterationDomain::Whole => Some(vec![0, count]),
            IterationDomain::Rows
            | IterationDomain::Targets
            | IterationDomain::Edges
            | IterationDomain::EdgesByTarget => None,
        };
        if let Some(starts) = own_units {
            let members = vec![(values[0], Level::Inner)];
            return Self { members, units: starts.len() - 1, outer: None, inner: Some((rows, Arc::new(starts))) };
        }
        let mut frame = Self { members: Vec::new(), units: bound.rows(values[0]), outer: Some(rows), inner: None };
        for &value in values {
            let Some(longer) = frame.with(bound, value) else { break };
            frame = longer;
        }
        frame
    }

    pub fn level_of(&self, value: Value) -> Option<Level> {
        self.members.iter().find(|member| member.0 == value).map(|member| member.1)
    }

    pub fn starts(&self, level: Level) -> Option<&Words> {
        self.inner.as_ref().filter(|_| level == Level::Inner).map(|(_, starts)| starts)
    }

    pub fn rows(&self, level: Level, units: &Range<usize>) -> Range<usize> {
        self.starts(level).map_or(units.clone(), |starts| starts[units.start] as usize..starts[units.end] as usize)
    }

    fn with(&self, bound: &Bound, value: Value) -> Option<Self> {
        let (node, mut frame) = (&bound.program[value], self.clone());
        let (domain, mut is_own_graph) = (node.op.domain(), false);
        if let (IterationDomain::Targets | IterationDomain::EdgesByTarget, Some(graph), Ok(csr)) =
            (domain, node.op.graph(), bound.csr(value))
        {
            // Work on a graph's edges goes on with the rows that they enter.
            let is_on_edges = self.inner.is_none() && self.outer == Some(graph.edges()) && self.units == csr.edges();
            if is_on_edges
                && self.members.iter().all(|&(member, _)| bound.program[member].op.domain() != IterationDomain::Targets)
                && (domain == IterationDomain::EdgesByTarget || !self.members.is_empty())
            {
                frame.members.iter_mut().for_each(|member| member.1 = Level::Inner);
                (frame.units, frame.outer) = (csr.rows(), Some(graph.targets()));
                frame.inner = Some((graph.edges(), csr.offsets().clone()));
            }
            is_own_graph = frame.starts(Level::Inner).is_some_and(|starts| starts == csr.offsets());
        }
        let is_inner = |(rows, starts): &(Rows, Words)| {
            *rows == node.rows
                && starts.last() == Some(&(bound.rows(value) as u32))
                && (domain != IterationDomain::EdgesByTarget || is_own_graph)
        };
        let level = match domain {
            IterationDomain::Clouds | IterationDomain::Matrices | IterationDomain::Whole => return None,
            IterationDomain::Rows | IterationDomain::Edges | IterationDomain::EdgesByTarget
                if frame.inner.as_ref().is_some_and(is_inner) =>
            {
                Level::Inner
            }
            IterationDomain::EdgesByTarget => return None,
            IterationDomain::Rows | IterationDomain::Edges | IterationDomain::Targets => {
                (frame.outer.as_ref() == Some(&node.rows) && frame.units == bound.rows(value))
                    .then_some(Level::Outer)?
            }
        };
        let is_at_hand = |(operand, access)| match (frame.level_of(operand), access) {
            (None, _) => true,
            (Some(held), Access::Own) => held == level,
            (Some(held), access) => access == Access::Edges && held == Level::Inner && is_own_graph,
        };
        bound.program.accesses(node).into_iter().all(is_at_hand).then_some(())?;
        frame.members.push((value, level));
        Some(frame)
    }
}

/// The points before which no cloud is left open, and their count.
fn between_clouds(batch: &[u32]) -> Vec<u32> {
    let mut last_points = vec![0; batch.iter().max().map_or(0, |&cloud| cloud as usize + 1)];
    batch.iter().zip(0..).for_each(|(&cloud, point)| last_points[cloud as usize] = point);
    let (mut starts, mut reach) = (vec![0], 0);
    for (&cloud, point) in batch.iter().zip(0..) {
        reach = last_points[cloud as usize].max(reach);
        starts.extend((reach == point).then_some(point + 1));
    }
    starts
}
