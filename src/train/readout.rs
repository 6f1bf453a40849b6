//! Which of a model's outputs, or what of them, is compared with the right targets.

use ndarray::Array2;

use super::Training;
use super::edge_labels::EdgeRows;
use super::examples::Batch;
use super::links::scored_list;
use crate::error::{Result, ensure, error, setting};
use crate::graph::{Graph, ends_of, with_type};
use crate::ir::{Adjacency, EdgeFunction, Program, Rows, Value};
use crate::matrix::Matrix;

#[derive(Clone)]
pub enum Readout {
    Output(usize),
    /// For each pair of this list, the dot product of these outputs' rows at its source and at its target.
    Dot(String, [usize; 2]),
}

/// The output with this name, or else the only one.
pub fn output_named(names: &[String], name: Option<&str>) -> Result<usize> {
    let position = match name {
        Some(name) => names.iter().position(|own| own == name),
        None => (names.len() == 1).then_some(0),
    };
    position.ok_or_else(|| {
        error!(Input, "say which output is meant, with {}: {}", setting("training.output"), names.join(", "))
    })
}

impl Readout {
    /// `named` is the output that the user has named, if any.
    pub fn choose(
        program: &Program,
        names: &[String],
        named: Option<&str>,
        graph: &Graph,
        training: &Training,
    ) -> Result<Self> {
        let outputs = program.outputs();
        let with_rows =
            |rows: &Rows| Vec::from_iter((0..outputs.len()).filter(|&at| program[outputs[at]].rows == *rows));
        let Some(edges) = &training.links else {
            let has_labels = |&at: &usize| {
                let rows = &program[outputs[at]].rows;
                rows.node_type().is_some_and(|kind| graph.stored_field(&with_type("y", kind)).is_ok())
                    || EdgeRows::of(rows).is_some_and(|edges| edges.label_field(graph).is_some())
            };
            return match (named, &Vec::from_iter((0..outputs.len()).filter(has_labels))[..]) {
                (None, &[only]) => Ok(Self::Output(only)),
                _ => output_named(names, named).map(Self::Output),
            };
        };
        let list = scored_list(edges);
        if let [own] = with_rows(&Adjacency::Given(list.as_str().into()).edges())[..] {
            return Ok(Self::Output(own));
        }
        let end = |kind: &str| match with_rows(&Rows::nodes(kind))[..] {
            [only] => Ok(only),
            [] => {
                let has_incoming = graph.edge_lists().any(|(name, _)| ends_of(name).is_some_and(|ends| ends.1 == kind));
                let cause = match has_incoming {
                    true => String::new(),
                    false => format!("; no edge leads to `{kind}`, so read the graph as undirected"),
                };
                Err(error!(
                    Input,
                    "to learn `{edges}`, a model must score `{list}`, or give a row to each node at its ends{cause}"
                ))
            }
            _ => output_named(names, named),
        };
        let (source, target) = ends_of(edges).unwrap_or_default();
        let ends = [end(source)?, end(target)?];
        let [a, b] = ends.map(|at| &program[outputs[at]]);
        ensure!(
            a.rows == Rows::nodes(source) && b.rows == Rows::nodes(target),
            "that output is not of the nodes that `{edges}` joins"
        );
        ensure!(a.width == b.width, "a dot product needs outputs of one width, found {} and {}", a.width, b.width);
        Ok(Self::Dot(list, ends))
    }

    pub fn value(&self, program: &mut Program) -> Value {
        match self {
            Self::Output(position) => program.output(*position),
            Self::Dot(list, ends) => {
                let [source, target] = ends.map(|position| program.output(position));
                program.layer = "links".into();
                program.sddmm(&Adjacency::Given(list.as_str().into()), EdgeFunction::Dot { heads: 1 }, source, target)
            }
        }
    }

    /// The same for a batch's chosen rows, from what a session gave.
    pub fn of_outputs(&self, outputs: &[(String, Array2<f32>)], batch: &Batch) -> Result<Matrix> {
        match self {
            Self::Output(position) => {
                let (output, chosen) = (&outputs[*position].1, &batch.chosen);
                Matrix::from_fn(chosen.len(), output.ncols(), |row, column| output[[chosen[row] as usize, column]])
            }
            Self::Dot(list, ends) => {
                let ([sources, targets], pairs) = (ends.map(|at| &outputs[at].1), batch.graph.edge_list(list)?.pairs());
                let dot =
                    |(source, target): (u32, u32)| sources.row(source as usize).dot(&targets.row(target as usize));
                Matrix::from_fn(pairs.len(), 1, |row, _| dot(pairs[row]))
            }
        }
    }
}
