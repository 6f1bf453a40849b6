//! Layers over all pairs of rows, which they never store.
//!
//! `Attention` is `softmax(q kᵀ) v` for each head, where a query sees the keys of its own group. `BestScores` gives the
//! numbers of the `k` items that have the largest dot products with each query.

use super::columns::choose;
use super::indexing::{index_of, rows_of};
use super::{Build, Kind, Named, Scope, X, Y};
use crate::error::{Result, ensure};
use crate::ir::{ANY_WIDTH, Binary, Column, Expr, Index, PairForm, PairShape, Reduce, Requirement, Rows, Rule, Value};

/// Kernels hold a row's number as `f32`.
const MOST_ROWS: f64 = (1 << 24) as f64;

pub const KINDS: &[Kind] = &[
    Kind {
        name: "Attention",
        inputs: &["queries", "keys", "values", "query_groups", "key_groups", "group_like"],
        arguments: &["heads"],
        build: Build::Any(attention),
    },
    Kind { name: "BestScores", inputs: &["queries", "items"], arguments: &["k"], build: Build::Any(best_scores) },
];

fn exact(rows: &Rows, expr: Expr, operands: &[&Column]) -> Column {
    Column::new(rows.clone(), Rule::Map { expr, operands: operands.iter().copied().cloned().collect(), is_exact: true })
}

/// The number of rows that the index takes to each row.
fn tally(index: &Index) -> Column {
    Column::new(index.range(), Rule::Group(index.clone(), Reduce::Sum, exact(&index.domain(), 1.0.into(), &[])))
}

/// Some rows in the order of their groups, which is also the order that they are stored in.
struct Sorted {
    /// From the sorted rows to the rows that they are.
    order: Index,
    back: Index,
    groups: Index,
    /// The first of each group's sorted rows, and their number.
    spans: [Column; 2],
}

impl Sorted {
    fn new(scope: &mut Scope, groups: Index) -> Self {
        let (rows, counts) = (groups.domain(), tally(&groups));
        let (total, order) =
            (tally(&Index::All(rows.clone())), Column::new(rows.clone(), Rule::Order(Column::of(groups.clone()))));
        require(scope, &total, Expr::from(1.0) - Expr::from(MOST_ROWS).join(Binary::Less, X), "at most 2^24 rows");
        let (sorted, ends) = (Rows::Repeated(total), Column::new(groups.range(), Rule::RunningSum(counts.clone())));
        let back = Column::new(rows.clone(), Rule::Order(order.clone())).as_index(&sorted);
        let order = Index::Aligned(sorted, rows.clone()).then(&order.as_index(&rows));
        let spans = [exact(&groups.range(), X - Y, &[&ends, &counts]), counts];
        Self { groups: order.then(&groups), order, back, spans }
    }

    /// For each of its rows, the span of `other`'s that are in its group.
    fn spans_in(&self, other: &Self) -> [Column; 2] {
        other.spans.each_ref().map(|own| own.gathered(&self.groups))
    }
}

fn require(scope: &mut Scope, count: &Column, test: Expr, expected: &str) {
    let message = format!("layer `{}`: expected {expected}", scope.program.layer).into();
    scope.program.requirements.push(Requirement { test: exact(count.rows(), test, &[count]), message });
}

/// Returns the rows of `x` that `order` gives, with zeros after each head's columns up to `head_width`.
fn padded(scope: &mut Scope, x: Value, order: &Index, heads: usize, head_width: usize) -> Result<Value> {
    let (own, x) = (scope.program[x].width / heads, scope.program.gather(order.clone(), x));
    if own == head_width {
        return Ok(x);
    }
    let zeros = scope.constant(1, head_width - own, |_, _| 0.0)?;
    let (program, rows) = (&mut *scope.program, order.domain());
    let zeros = program.gather(Index::All(rows), zeros);
    let parts = Vec::from_iter((0..heads).flat_map(|head| [program.slice(x, head * own, own), zeros]));
    Ok(program.concat(&parts))
}

fn attention(scope: &mut Scope) -> Result<Named> {
    let ([queries, keys, values], groups) = ([0, 1, 2].map(|at| scope.required(at)), rows_of(scope, 5)?);
    let (queries, keys, values, heads) = (queries?, keys?, values?, scope.args.count("heads", Some(1))?);
    let [own, far] = [index_of(scope, 3, &groups)?, index_of(scope, 4, &groups)?];
    for (x, groups) in [(queries, &own), (keys, &far), (values, &far)] {
        let width = scope.program[x].width;
        ensure!(width.is_multiple_of(heads), "{heads} heads cannot share {width} columns equally");
        scope.expect_rows(x, &groups.domain())?;
    }
    scope.expect_width(keys, scope.program[queries].width)?;
    let (own, far) = (Sorted::new(scope, own), Sorted::new(scope, far));
    let [key_width, value_width] = [keys, values].map(|x| scope.program[x].width / heads);
    let head_width = key_width.max(value_width).max(1).next_multiple_of(4);
    let queries = padded(scope, queries, &own.order, heads, head_width)?;
    let [keys, values] = [keys, values].map(|x| padded(scope, x, &far.order, heads, head_width));
    let (keys, values, program) = (keys?, values?, &mut *scope.program);

    let (spans, reverse) = (program.columns(own.spans_in(&far)), far.spans_in(&own).into());
    let shape = PairShape { form: PairForm::LogSum, heads, width: heads * head_width, k: 0 };
    let log_sums = program.all_pairs(shape, [&[queries], &[keys]], spans, None);
    let shape = PairShape { form: PairForm::Weighted, ..shape };
    let sums = program.all_pairs(shape, [&[queries, log_sums], &[keys, values]], spans, Some(reverse));
    let sums = program.gather(own.back, sums);
    if value_width == ANY_WIDTH {
        return Ok(Named::Rows(sums));
    }
    let columns = Vec::from_iter((0..heads).flat_map(|head| (head * head_width..).take(value_width)));
    choose(scope, sums, &columns).map(Named::Rows)
}

fn best_scores(scope: &mut Scope) -> Result<Named> {
    let ([queries, items], k) = ([scope.required(0)?, scope.required(1)?], scope.args.count("k", None)?);
    scope.expect_width(items, scope.program[queries].width)?;
    scope.context.host.is_used = true;
    let (own, far) = (rows_of(scope, 0)?, Sorted::new(scope, Index::All(rows_of(scope, 1)?)));
    require(scope, &far.spans[1], Expr::from(k as f64 - 1.0).join(Binary::Less, X), &format!("{k} items or more"));
    let width = scope.program[queries].width.max(1).next_multiple_of(4);
    let queries = padded(scope, queries, &Index::Same(own.clone()), 1, width)?;
    let (items, program) = (padded(scope, items, &far.order, 1, width)?, &mut *scope.program);
    let spans = program.columns(far.spans.map(|column| column.gathered(&Index::All(own.clone()))));
    let best =
        program.all_pairs(PairShape { form: PairForm::Best, heads: 1, width, k }, [&[queries], &[items]], spans, None);
    Ok(Named::Rows(program.slice(best, 0, k)))
}
