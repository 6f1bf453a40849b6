//! Layers that choose, join or combine columns.

use super::expression::on_common_rows;
use super::{Build, Kind, Named, Scope};
use crate::error::{Result, ensure};
use crate::ir::{ANY_WIDTH, Op, Value};

/// A selection of columns in more runs than this is cheaper as a product with a matrix of ones and zeros.
const MOST_RUNS: usize = 16;
/// The largest such matrix.
const MOST_ONES: usize = 1 << 22;

pub const KINDS: &[Kind] = &[
    Kind {
        name: "Concat",
        inputs: &["x", "…"],
        arguments: &[],
        build: Build::Any(|scope| {
            let parts = on_common_rows(scope, &scope.all_inputs()?)?;
            Ok(Named::Rows(scope.program.concat(&parts)))
        }),
    },
    Kind {
        name: "Columns",
        inputs: &["x"],
        arguments: &["columns"],
        build: Build::Rows(|scope, x| choose(scope, x, &scope.args.positions("columns")?)),
    },
    Kind {
        name: "ReduceColumns",
        inputs: &["x"],
        arguments: &["reduce", "heads"],
        build: Build::Rows(|scope, x| {
            let (heads, width) = (scope.args.count("heads", Some(1))?, scope.program[x].width);
            ensure!(width.is_multiple_of(heads), "{heads} heads cannot share {width} columns equally");
            Ok(scope.program.fold(scope.args.reduce("reduce", None)?, x, heads))
        }),
    },
    Kind {
        name: "MaxK",
        inputs: &["x"],
        arguments: &["k"],
        build: Build::Rows(|scope, x| {
            let (k, width) = (scope.args.count("k", None)?, scope.program[x].width);
            ensure!(k <= width || width == ANY_WIDTH, "`k`: expected at most the input's {width} columns, found {k}");
            Ok(if k == width { x } else { scope.program.push_like(x, Op::MaxK(k, x)) })
        }),
    },
];

/// Selects `columns` of `x`. The list must not be empty.
pub fn choose(scope: &mut Scope, x: Value, columns: &[usize]) -> Result<Value> {
    let (width, last) = (scope.program[x].width, columns.iter().copied().max().unwrap_or(0));
    ensure!(last < width || width == ANY_WIDTH, "`columns`: expected numbers below {width}, found {last}");
    // Runs of neighbouring columns that are each repeated equally often.
    let repeats: Vec<_> = columns.chunk_by(|a, b| a == b).map(|same| (same[0], same.len())).collect();
    let runs: Vec<_> = repeats.chunk_by(|a, b| (a.0 + 1, a.1) == *b).collect();
    if runs.len() > MOST_RUNS && width.saturating_mul(columns.len()) <= MOST_ONES {
        let ones = scope.constant(width, columns.len(), |row, column| (columns[column] == row).into())?;
        return Ok(scope.program.matmul(x, ones));
    }
    let part = |run: &&[(usize, usize)]| {
        let slice = scope.program.slice(x, run[0].0, run.len());
        scope.program.spread(slice, run.len() * run[0].1)
    };
    let parts: Vec<_> = runs.iter().map(part).collect();
    Ok(scope.program.concat(&parts))
}
