//! Evaluates columns, and the indexes and row sets that are made from them.

use std::sync::Arc;

use super::points::{self, Points};
use super::{Binary, Clouds, Column, Expr, Index, Reduce, Requirement, Rows, Rule, Unary};
use crate::allocation::zeroed;
use crate::error::{Result, ensure, error};
use crate::graph::{Csr, Graph, Words, check_size};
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
                Vec::from_iter(parts.iter().map(|own| own.as_slice())).concat()
            }
            Rule::RunningSum(x) => {
                let add = |sum: &mut f64, value: &f64| {
                    *sum += value;
                    Some(*sum)
                };
                self.numbers(x)?.iter().scan(0.0, add).collect()
            }
            Rule::Order(x) => order_of(&self.numbers(x)?)?,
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

    /// Returns the number of rows in [`Rows::Repeated`], and checks its counts.
    fn total(&self, counts: &Column) -> Result<usize> {
        let counts = self.numbers(counts)?;
        if let Some(row) = first_failing(&counts, |&own| (own >= 0.0) & is_whole(own)) {
            return Err(error!(Input, "row {row}: expected a count from 0 up, found {}", counts[row]));
        }
        let total = counts.iter().map(|&own| u128::from(whole(own))).sum::<u128>();
        let total = usize::try_from(total).unwrap_or(usize::MAX);
        check_size(total, 0).map(|()| total)
    }

    /// Returns how often each row is repeated in [`Rows::Repeated`].
    fn repeats(&self, counts: &Column) -> Result<Vec<u32>> {
        self.count(&Rows::Repeated(counts.clone()))?;
        Ok(self.numbers(counts)?.iter().map(|&own| whole(own) as u32).collect())
    }

    /// Returns the table of an index that is made from a column, or `None` for another.
    fn made_table(&self, index: &Index) -> Result<Option<Vec<u32>>> {
        Ok(Some(match index {
            Index::Origin(counts) => {
                let (total, mut first) = (self.count(&index.domain())?, 0);
                let mut table = zeroed(total + 1)?;
                for (count, row) in self.repeats(counts)?.into_iter().zip(0..) {
                    // A mask's counts would mispredict a branch. The next row overwrites one that is left out.
                    table[first] = row;
                    if count > 1 {
                        table[first..][..count as usize].fill(row);
                    }
                    first += count as usize;
                }
                table.truncate(total);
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
                let is_row = |&number: &f64| is_whole(number) & (-count..count).contains(&number);
                if let Some(row) = first_failing(&numbers, is_row) {
                    let number = numbers[row];
                    let expected = format!("expected the number of one of {count} rows");
                    return Err(error!(Input, "{place}row {row}: {expected}, found {number}"));
                }
                // As in torch, a negative number counts from the end.
                numbers.iter().map(|&number| whole(number + if number < 0.0 { count } else { 0.0 }) as u32).collect()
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

/// Adding it rounds a number to a whole one, which the sum's lowest bits then hold. Unlike `fract` and casts, that
/// vectorises on x86's baseline.
const ROUNDING: f64 = (1u64 << 52) as f64;

fn is_whole(number: f64) -> bool {
    let size = number.abs();
    (size < ROUNDING) & (size + ROUNDING - ROUNDING == size)
}

/// `number` is whole, and not negative.
fn whole(number: f64) -> u64 {
    (number + ROUNDING).to_bits() - ROUNDING.to_bits()
}

fn first_failing(numbers: &[f64], test: impl Fn(&f64) -> bool) -> Option<usize> {
    // A fold has no early exit, so it vectorises.
    let all_pass = numbers.iter().fold(true, |all, own| all & test(own));
    numbers.iter().take_while(|_| !all_pass).position(|own| !test(own))
}

/// Returns the rows in the stable order of their keys.
fn order_of(keys: &[f64]) -> Result<Vec<f64>> {
    // The numbers of graphs or nodes take a counting sort.
    let count = keys.len();
    if first_failing(keys, |&key| is_whole(key) & (0.0..count as f64).contains(&key)).is_none() {
        let groups = Csr::grouping(count, &Vec::from_iter(keys.iter().map(|&key| whole(key) as u32)))?;
        return Ok(groups.indices().iter().copied().map(f64::from).collect());
    }
    // Adding zero makes -0 equal to 0. The bits then rank as `total_cmp` does.
    let rank = |key: &f64| {
        let bits = (key + 0.0).to_bits();
        if bits >> 63 == 0 { bits | 1 << 63 } else { !bits }
    };
    // Scores come from `f32`, which leaves the lowest 29 bits of a rank the same in all that have one sign.
    const SPARE: u64 = (1 << 29) - 1;
    if count as u64 <= SPARE && keys.iter().all(|key| key.to_bits() & SPARE == 0) {
        let mut ranked = Vec::from_iter(keys.iter().zip(0..).map(|(key, row)| rank(key) & !SPARE | row));
        ranked.sort_unstable();
        return Ok(ranked.into_iter().map(|own| ((own & SPARE) as u32).into()).collect());
    }
    let mut ranked =
        Vec::from_iter(keys.iter().map(rank).zip(0u32..).map(|(key, row)| u128::from(key) << 32 | u128::from(row)));
    ranked.sort_unstable();
    Ok(ranked.into_iter().map(|own| (own as u32).into()).collect())
}

fn grouped(rows: usize, table: &[u32], reduce: Reduce, x: &[f64]) -> Result<Vec<f64>> {
    let (mut totals, mut counts) = (zeroed::<f64>(rows)?, zeroed::<u32>(rows)?);
    match reduce {
        Reduce::Sum | Reduce::Mean => reduce_runs(table, x, &mut totals, &mut counts, |a, b| a + b),
        Reduce::Max => reduce_runs(table, x, &mut totals, &mut counts, f64::max),
        Reduce::Min => reduce_runs(table, x, &mut totals, &mut counts, f64::min),
    }
    if reduce == Reduce::Mean {
        totals.iter_mut().zip(counts).for_each(|(total, count)| *total /= f64::from(count.max(1)));
    }
    Ok(totals)
}

/// A run of values with the same row, as in a batch, is joined in a register.
fn reduce_runs(table: &[u32], mut x: &[f64], totals: &mut [f64], counts: &mut [u32], join: impl Fn(f64, f64) -> f64) {
    for run in table.chunk_by(|a, b| a == b) {
        let (row, values) = (run[0] as usize, x.split_off(..run.len()).unwrap_or_default());
        let earlier = (counts[row] > 0).then_some(totals[row]);
        totals[row] = earlier.into_iter().chain(values.iter().copied()).reduce(&join).unwrap_or_default();
        counts[row] += run.len() as u32;
    }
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
                self.fill(a, out);
                let mut computed;
                let second = match **b {
                    Expr::Operand(at) if self.is_exact && self.operands[at].len() > 1 => {
                        &self.operands[at][self.first..]
                    }
                    _ => {
                        computed = [0.0; BLOCK];
                        self.fill(b, &mut computed[..out.len()]);
                        &computed[..]
                    }
                };
                let pairs = out.iter_mut().zip(second.iter().copied());
                match operator {
                    Binary::Add => pairs.for_each(|(a, b)| *a += b),
                    Binary::Sub => pairs.for_each(|(a, b)| *a -= b),
                    Binary::Mul => pairs.for_each(|(a, b)| *a *= b),
                    Binary::Equal => pairs.for_each(|(a, b)| *a = f64::from(u8::from(*a == b))),
                    Binary::Where => pairs.for_each(|(a, b)| *a = if b == 0.0 { 0.0 } else { *a }),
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
