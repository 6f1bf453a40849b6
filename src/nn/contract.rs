//! `Contract`: for each row and head, the product of two matrices that the inputs' rows hold.
//!
//! With `numbers` and `like` the products are summed as by `ScatterInto`, and are never stored.

use super::expression::on_common_rows;
use super::indexing::{index_of, rows_of};
use super::{Build, Kind, Named, Scope};
use crate::error::{Result, ensure};
use crate::graph::MAX_COLUMNS;
use crate::ir::{Contraction, Factor, Index, Op, Program, Value};

pub const KIND: Kind = Kind {
    name: "Contract",
    inputs: &["left", "right", "numbers", "like"],
    arguments: &["heads", "rows", "depth", "columns", "transpose_left", "transpose_right"],
    build: Build::Any(build),
};

/// A factor that was gathered is read from where it came from.
fn factor(program: &Program, x: Value) -> Factor {
    match &program[x].op {
        Op::Gather(index, source) if index.domain().search().is_none() => (index.clone(), *source),
        _ => (Index::Same(program[x].rows.clone()), x),
    }
}

fn build(scope: &mut Scope) -> Result<Named> {
    let [heads, rows, depth, columns] =
        ["heads", "rows", "depth", "columns"].map(|name| scope.args.count(name, Some(1)));
    let (heads, rows, depth, columns) = (heads?, rows?, depth?, columns?);
    let sizes = [[rows, depth], [depth, columns], [rows, columns]];
    let fits = |[a, b]: [usize; 2]| heads.saturating_mul(a).saturating_mul(b) <= MAX_COLUMNS;
    ensure!(sizes.into_iter().all(fits), "expected at most 2^24 columns in each factor and in the result");
    let is_transposed = [scope.args.flag("transpose_left", false)?, scope.args.flag("transpose_right", false)?];
    let shape = Contraction { heads, rows, depth, columns, is_transposed, is_left_far: false };
    let factors = on_common_rows(scope, &[scope.required(0)?, scope.required(1)?])?;
    factors.iter().zip(shape.widths()).try_for_each(|(&x, width)| scope.expect_width(x, width))?;
    let into = match scope.optional(2)? {
        Some(_) => index_of(scope, 2, &rows_of(scope, 3)?)?,
        None => Index::Same(scope.program[factors[0]].rows.clone()),
    };
    scope.expect_rows(factors[0], &into.domain())?;
    let factors = [factors[0], factors[1]].map(|x| factor(scope.program, x));
    Ok(Named::Rows(scope.program.contract(shape, into, factors)))
}
