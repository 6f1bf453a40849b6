//! A graph's right answers for the rows of an output, and their split.

use std::sync::Arc;

use super::Loss;
use super::workspace::Draw;
use crate::error::{Result, ensure, error};
use crate::graph::{Graph, Split, with_type};
use crate::ir::Rows;
use crate::matrix::Matrix;
use crate::random::Random;

pub enum Answers {
    Classes(Vec<i64>),
    Values(Arc<Matrix>),
}

/// The examples of each [`Split`].
pub type Parts = [Vec<u32>; 3];

/// Validation and testing get these shares, and at least one each if there are three.
pub fn split_at_random(mut examples: Vec<u32>, shares: [f64; 2], seed: u64) -> Parts {
    Random::keyed([Draw::Split as u64, seed]).shuffle(&mut examples);
    let count = examples.len();
    let [validation, test] = shares.map(|share| {
        let own = ((share * count as f64).round() as usize).max(usize::from(count >= 3));
        examples.split_off(examples.len() - own)
    });
    [examples, validation, test].map(|mut part| {
        part.sort_unstable();
        part
    })
}

fn column(values: &Matrix) -> impl Iterator<Item = f32> {
    (0..values.rows()).map(|row| values.row(row)[0])
}

/// A node type's own field, such as `y.paper`.
fn typed_field(graph: &Graph, name: &str, rows: &Rows) -> Result<Option<Arc<Matrix>>> {
    let Rows::Typed(kind) = rows else { return Ok(None) };
    let name = with_type(name, kind);
    graph.why_unusable(&name).map_or_else(|| Ok(graph.stored_field(&name).ok().map(|field| field.values.clone())), Err)
}

/// Whether it holds of the whole graph, of which this may be one rank's part.
fn everywhere(graph: &Graph, holds: bool) -> Result<bool> {
    graph.piece.as_ref().map_or(Ok(holds), |piece| piece.total((!holds).into()).map(|exceptions| exceptions == 0))
}

impl Answers {
    /// For an output of so many rows and columns, with the loss that suits them unless one is given.
    pub fn of(graph: &Graph, rows: &Rows, [count, width]: [usize; 2], loss: Option<Loss>) -> Result<(Self, Loss)> {
        let values = typed_field(graph, "y", rows)?.or_else(|| graph.targets().cloned());
        let answers = match (values, graph.labels()) {
            (Some(values), _)
                if values.width() == 1
                    && width > 1
                    && everywhere(graph, column(&values).all(|y| y.fract() == 0.0))? =>
            {
                Self::Classes(column(&values).map(|class| class as i64).collect())
            }
            (Some(values), _) => Self::Values(values),
            (None, Some(labels)) if width == 1 && loss == Some(Loss::MeanSquaredError) => {
                Self::Values(Matrix::from_fn(labels.len(), 1, |row, _| labels[row] as f32)?.into())
            }
            (None, Some(labels)) => Self::Classes(labels.to_vec()),
            (None, None) => {
                let name = with_type("y", rows.node_type().unwrap_or_default());
                let absent = || {
                    error!(
                        Input,
                        "the graph has no `{name}` to learn; give `--labels`, or learn its edges with `--links`"
                    )
                };
                return Err(graph.why_unusable("y").unwrap_or_else(absent));
            }
        };
        let found = match &answers {
            Self::Classes(classes) => classes.len(),
            Self::Values(values) => values.rows(),
        };
        ensure!(found == count, "y: the output has {}, so expected {count} rows, found {found}", rows.each());
        let loss = answers.suited(graph, width, loss)?;
        ensure!(
            width > 1 || loss != Loss::CrossEntropy,
            "cross entropy needs a column for each class, and the output has one"
        );
        Ok((answers, loss))
    }

    fn suited(&self, graph: &Graph, width: usize, loss: Option<Loss>) -> Result<Loss> {
        let given = |row| if graph.piece.is_some() { graph.whole_node("", row) } else { row };
        let values = match self {
            Self::Classes(classes) => {
                if let Some((row, class)) = classes.iter().enumerate().find(|(_, class)| **class >= width.max(2) as i64)
                {
                    let hint = if width == 1 { "; to learn it as a number, give `--loss mse`" } else { "" };
                    return Err(error!(
                        Input,
                        "y: row {}: the output is {width} wide, which has no class {class}{hint}",
                        given(row)
                    ));
                }
                return Ok(loss.unwrap_or(if width == 1 { Loss::BinaryCrossEntropy } else { Loss::CrossEntropy }));
            }
            Self::Values(values) => values,
        };
        ensure!(values.width() == width, "y: expected the output's {width} columns, found {}", values.width());
        let first = |is_it: fn(f32) -> bool| (0..values.rows()).find(|&row| values.row(row).iter().any(|&y| is_it(y)));
        match (loss, first(|y| !(0.0..=1.0).contains(&y))) {
            (None, _) if everywhere(graph, first(|y| y != 0.0 && y != 1.0).is_none())? => Ok(Loss::BinaryCrossEntropy),
            (None | Some(Loss::MeanSquaredError), _) => Ok(Loss::MeanSquaredError),
            (Some(_), Some(row)) => Err(error!(Input, "y: row {}: this loss expects chances from 0 to 1", given(row))),
            (Some(loss), None) => Ok(loss),
        }
    }

    /// By the graph's masks, or else at random, which the flag tells. Rows whose class is unknown are in no part.
    pub fn split(&self, graph: &Graph, rows: &Rows, count: usize, seed: u64) -> Result<(Parts, bool)> {
        let mut masks = Vec::new();
        for split in Split::ALL {
            let name = format!("{}_mask", split.name());
            let typed = typed_field(graph, &name, rows)?;
            ensure!(typed.as_ref().is_none_or(|mask| mask.width() == 1), "{name}: expected one column, found several");
            let mask = typed.map(|mask| column(&mask).map(|flag| flag != 0.0).collect());
            let mask: Option<Vec<_>> = mask.or_else(|| graph.mask(split).map(<[_]>::to_vec));
            graph.why_unusable(&name).filter(|_| mask.is_none()).map_or(Ok(()), Err)?;
            let found = mask.as_ref().map_or(count, Vec::len);
            ensure!(
                found == count,
                "{name}: the output has {}, so expected {count} entries, found {found}",
                rows.each()
            );
            masks.push(mask);
        }
        let known =
            (0..count as u32).filter(|&row| !matches!(self, Self::Classes(classes) if classes[row as usize] < 0));
        if masks.iter().all(Option::is_none) {
            return Ok((split_at_random(known.collect(), [0.1, 0.1], seed), true));
        }
        let is_in = |part: usize, row: u32| masks[part].as_ref().map(|mask| mask[row as usize]);
        let is_held_out = |row| (1..3).any(|part| is_in(part, row) == Some(true));
        let part =
            |part| known.clone().filter(|&row| is_in(part, row).unwrap_or(part == 0 && !is_held_out(row))).collect();
        let parts: Parts = std::array::from_fn(part);
        let shared = parts[0].iter().filter(|&&row| is_held_out(row)).count();
        if shared > 0 {
            log::warn!("{shared} training examples are also in `val_mask` or `test_mask`, which flatters those scores");
        }
        Ok((parts, false))
    }

    /// What the output should be in these rows.
    pub fn truth(&self, rows: &[u32], width: usize) -> Result<Matrix> {
        match self {
            Self::Values(values) => values.gather(rows),
            Self::Classes(classes) => Matrix::from_fn(rows.len(), width, |row, column| {
                f32::from(classes[rows[row] as usize] == if width == 1 { 1 } else { column as i64 })
            }),
        }
    }
}
