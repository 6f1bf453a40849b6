//! Evaluates columns, and the indexes and row sets that are made from them.

use std::sync::Arc;

use super::points::{self, Points};
use super::{Binary, Clouds, Column, Expr, Index, Reduce, Requirement, Rows, Rule, Unary};
use crate::allocation::zeroed;
use crate::error::{Result, ensure, error};
use crate::graph::{Graph, Words, check_size};
use crate::matrix::Matrix;

pub type Numbers = Arc<Vec<f64>>;

/// The rows that an expression works on at a time, so that its intermediate results stay in the cache.
const BLOCK: usize = 256;

/// What knows a graph's structure. All that it takes and gives is in the user's order.
pub trait Host {
    fn graph(&self) -> &Graph;

    /// Notes that the result depends on this field.
    fn note_field(&self, _name: &str) {}

    fn count(&self, rows: &Rows) -> Result<usize>;

    fn given_table(&self, index: &Index) -> Result<Words>;

    /// Returns [`Self::evaluate`]'s result, which it may have kept.
    fn numbers(&self, column: &Column) -> Result<Numbers>;

    fn evaluate(&self, column: &Column) -> Result<Vec<f64>> {
        ensure!(self.graph().saved_part.is_none(), "it computes with row numbers, so it cannot run on saved parts");
        let rows = self.count(column.rows())?;
        Ok(match column.rule() {
            Rule::Field(name, at) => {
                self.note_field(name);
                self.graph().exact_column(name, *at)?
            }
            Rule::Found(name, at) => {
                let values = self.found(name, rows)?;
                (0..rows).map(|row| values.row(row)[*at].into()).collect()
            }
            Rule::Constant(values) => values.iter().copied().map(f64::from).collect(),
            Rule::Size(expr) => vec![expr.evaluate(self.graph())?],
            Rule::Of(index) => self.given_table(index)?.iter().copied().map(f64::from).collect(),
            Rule::Map { expr, operands, is_exact } => {
                let operands = operands.iter().map(|own| self.numbers(own)).collect::<Result<Vec<_>>>()?;
                let mut values = zeroed(rows)?;
                for (block, first) in values.chunks_mut(BLOCK).zip((0..).step_by(BLOCK)) {
                    Block { operands: &operands, first, is_exact: *is_exact }.fill(expr, block);
                }
                values
            }
            Rule::Gather(index, x) => {
                let x = self.numbers(x)?;
                self.given_table(index)?.iter().map(|&row| x[row as usize]).collect()
            }
            Rule::Group(index, reduce, x) => grouped(rows, &self.given_table(index)?, *reduce, &self.numbers(x)?)?,
            Rule::Stack(parts) => {
                let parts = parts.iter().map(|own| self.numbers(own)).collect::<Result<Vec<_>>>()?;
                parts.iter().flat_map(|own| own.iter().copied()).collect()
            }
            Rule::RunningSum(x) => {
                let add = |sum: &mut f64, value: &f64| {
                    *sum += value;
                    Some(*sum)
                };
                self.numbers(x)?.iter().scan(0.0, add).collect()
            }
            Rule::Order(x) => order_of(&self.numbers(x)?),
            Rule::Neighbours(own) => {
                points::neighbours(&self.points(&own.points)?, &self.points(&own.centres)?, own.most, own.radius)?
            }
            Rule::Farthest(own) => points::farthest(&self.points(&own.points)?, &self.repeats(&own.counts)?)?,
        })
    }

    fn points(&self, clouds: &Clouds) -> Result<Points> {
        let coordinates = clouds.coordinates.iter().map(|own| self.numbers(own)).collect::<Result<Vec<_>>>()?;
        Points::new(&coordinates, &self.numbers(&clouds.cloud)?)
    }

    /// Returns the value that a host step has read back.
    fn found(&self, name: &str, rows: usize) -> Result<Arc<Matrix>> {
        self.note_field(name);
        let values = self.graph().stored_field(name).map(|field| field.values.clone()).map_err(|_| {
            error!(Input, "it chooses rows by values that it computes, which takes a `Session` and a whole graph")
        })?;
        (values.rows() == rows).then_some(values).ok_or_else(|| error!(Internal, "{name} is of another graph"))
    }

    /// Returns how often each row is repeated in [`Rows::Repeated`].
    fn repeats(&self, counts: &Column) -> Result<Vec<u32>> {
        let counts = self.numbers(counts)?;
        if let Some((row, count)) = counts.iter().enumerate().find(|(_, own)| !(**own >= 0.0 && is_whole(**own))) {
            return Err(error!(Input, "row {row}: expected a count from 0 up, found {count}"));
        }
        check_size(counts.iter().sum::<f64>() as usize, 0)?;
        Ok(counts.iter().map(|&count| count as u32).collect())
    }

    /// Returns the table of an index that is made from a column, or `None` for another.
    fn made_table(&self, index: &Index) -> Result<Option<Vec<u32>>> {
        Ok(Some(match index {
            Index::Origin(counts) => {
                let (counts, mut table, mut first) = (self.repeats(counts)?, zeroed(self.count(&index.domain())?)?, 0);
                for (count, row) in counts.into_iter().zip(0..) {
                    table[first..][..count as usize].fill(row);
                    first += count as usize;
                }
                table
            }
            Index::Aligned(domain, range) => {
                let (found, count) = (self.count(domain)?, self.count(range)?);
                ensure!(found == count, "expected as many rows in {domain} as in {range}, found {found} and {count}");
                (0..count as u32).collect()
            }
            Index::Column(column, range) => {
                let is_graphs_own = matches!(range, Rows::Nodes | Rows::Typed(_) | Rows::Edges(_) | Rows::Graphs);
                ensure!(
                    !(is_graphs_own && column.holds_given_numbers() && self.graph().is_renumbered()),
                    "an input holds numbers of {range}, and those have changed in this sample or batch of graphs"
                );
                let (numbers, count) = (self.numbers(column)?, self.count(range)? as f64);
                let place = if let Rule::Field(name, _) = column.rule() { format!("{name}: ") } else { String::new() };
                // As in torch, a negative number counts from the end.
                let row_of = |(row, &number): (usize, &f64)| {
                    ensure!(
                        is_whole(number) && (-count..count).contains(&number),
                        "{place}row {row}: expected the number of one of {count} rows, found {number}"
                    );
                    Ok(if number < 0.0 { number + count } else { number } as u32)
                };
                numbers.iter().enumerate().map(row_of).collect::<Result<_>>()?
            }
            _ => return Ok(None),
        }))
    }

    fn require(&self, requirements: &[Requirement]) -> Result<()> {
        requirements.iter().try_for_each(|Requirement { test, message }| {
            ensure!(!self.numbers(test)?.contains(&0.0), "{message}");
            Ok(())
        })
    }
}

/// It avoids `fract`, which is a library call on x86's baseline.
fn is_whole(number: f64) -> bool {
    number as i64 as f64 == number
}

/// Returns the rows in the stable order of their keys.
fn order_of(keys: &[f64]) -> Vec<f64> {
    // Adding zero makes -0 equal to 0. The bits then rank as `total_cmp` does.
    let rank = |key: &f64| {
        let bits = (key + 0.0).to_bits();
        if bits >> 63 == 0 { bits | 1 << 63 } else { !bits }
    };
    let mut ranked =
        Vec::from_iter(keys.iter().map(rank).zip(0u32..).map(|(key, row)| u128::from(key) << 32 | u128::from(row)));
    ranked.sort_unstable();
    ranked.into_iter().map(|own| (own as u32).into()).collect()
}

fn grouped(rows: usize, table: &[u32], reduce: Reduce, x: &[f64]) -> Result<Vec<f64>> {
    let (mut totals, mut counts) = (zeroed::<f64>(rows)?, zeroed::<u32>(rows)?);
    for (&row, &value) in table.iter().zip(x) {
        let (total, count) = (&mut totals[row as usize], &mut counts[row as usize]);
        *total = match reduce {
            _ if *count == 0 => value,
            Reduce::Sum | Reduce::Mean => *total + value,
            Reduce::Max => total.max(value),
            Reduce::Min => total.min(value),
        };
        *count += 1;
    }
    if reduce == Reduce::Mean {
        totals.iter_mut().zip(counts).for_each(|(total, count)| *total /= f64::from(count.max(1)));
    }
    Ok(totals)
}

/// Some rows of an expression's operands.
struct Block<'a> {
    operands: &'a [Numbers],
    first: usize,
    is_exact: bool,
}

impl Block<'_> {
    fn fill(&self, expr: &Expr, out: &mut [f64]) {
        match expr {
            Expr::Constant(value) => out.fill(*value),
            Expr::Operand(at) => match self.operands[*at][..] {
                [only] => out.fill(only),
                ref all => out.copy_from_slice(&all[self.first..][..out.len()]),
            },
            Expr::Unary(function, x) => {
                self.fill(x, out);
                match function {
                    Unary::Floor => out.iter_mut().for_each(|x| *x = x.floor()),
                    _ => out.iter_mut().for_each(|x| *x = function.evaluate(*x)),
                }
            }
            Expr::Binary(operator, a, b) => {
                let second = &mut [0.0; BLOCK][..out.len()];
                self.fill(a, out);
                self.fill(b, second);
                let pairs = out.iter_mut().zip(second.iter().copied());
                match operator {
                    Binary::Add => pairs.for_each(|(a, b)| *a += b),
                    Binary::Sub => pairs.for_each(|(a, b)| *a -= b),
                    Binary::Mul => pairs.for_each(|(a, b)| *a *= b),
                    Binary::Less => pairs.for_each(|(a, b)| *a = f64::from(u8::from(*a < b))),
                    _ => pairs.for_each(|(a, b)| *a = operator.evaluate(*a, b)),
                }
            }
        }
        // `ceil(0.1 * 30)` is 3 in torch, and 4 in `f64`.
        if !self.is_exact {
            out.iter_mut().for_each(|value| *value = f64::from(*value as f32));
        }
    }
}
