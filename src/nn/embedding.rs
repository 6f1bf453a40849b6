//! Rows that are parameters. `Embedding` returns row `i` for node `i`, `Lookup` returns the rows whose numbers are its
//! input, and `Parameter` is one row that is broadcast to all rows.

use super::{Build, Kind, Named, Scope, X, Y};
use crate::error::{Result, ensure, error};
use crate::ir::{Index, Leaf, Op, Rows, Unary, Value};

pub const KINDS: &[Kind] = &[
    Kind {
        name: "Embedding",
        inputs: &[],
        arguments: &["num_embeddings", "embedding_dim", "padding_idx", "sparse", "node_type"],
        build: Build::Any(|scope| {
            let nodes = Rows::nodes(scope.args.text("node_type", Some(""))?);
            scope.has_parameters_for(&nodes);
            look_up(scope, |_, count| Ok(Index::Number(nodes, count))).map(Named::Rows)
        }),
    },
    Kind {
        name: "Lookup",
        inputs: &["numbers"],
        arguments: &["num_embeddings", "embedding_dim", "padding_idx"],
        build: Build::Rows(|scope, numbers| {
            look_up(scope, |scope, count| {
                let computed = |scope: &mut Scope| Ok(scope.host_column(numbers)?.as_index(&Rows::Fixed(count)));
                index_of(scope, numbers, count).or_else(|_| computed(scope))
            })
        }),
    },
    Kind {
        name: "Parameter",
        inputs: &[],
        arguments: &["width"],
        build: Build::Any(|scope| scope.row("", scope.args.count("width", None)?).map(Named::Rows)),
    },
];

impl Scope<'_> {
    /// Records that the layer has a row of weights for each of these nodes, whose ids a trained model must keep.
    pub(super) fn has_parameters_for(&mut self, nodes: &Rows) {
        self.context.per_node_types.extend(nodes.node_type().map(str::to_owned));
    }

    /// The row of a table that starts as zeros, and is never learned.
    pub(super) fn padding_row(&self, rows: usize) -> Result<Option<usize>> {
        if self.args.is_none("padding_idx") {
            return Ok(None);
        }
        let (row, rows) = (self.args.required_number("padding_idx")?, rows as f64);
        ensure!(
            row.fract() == 0.0 && (-rows..rows).contains(&row),
            "`padding_idx`: expected one of {rows} rows, found {row}"
        );
        Ok(Some(row.rem_euclid(rows) as usize))
    }
}

fn look_up(scope: &mut Scope, index: impl FnOnce(&mut Scope, usize) -> Result<Index>) -> Result<Value> {
    let (count, width) = (scope.args.count("num_embeddings", None)?, scope.args.count("embedding_dim", None)?);
    let (index, mut table) = (index(scope, count)?, scope.matrix("weight", count, width)?);
    if let Some(padding) = scope.padding_row(count)?.filter(|_| scope.learns("weight")) {
        let is_padding = scope.constant(count, 1, |row, _| (row == padding).into())?;
        let is_padding = scope.program.spread(is_padding, width);
        table = scope.program.map(table, &[is_padding], Y.choose(X.apply(Unary::Detach), X));
    }
    Ok(scope.program.gather(index, table))
}

/// Uses `numbers` as an index of rows below `count`. The host validates them, so they must come from the graph.
pub fn index_of(scope: &Scope, numbers: Value, count: usize) -> Result<Index> {
    scope.expect_width(numbers, 1)?;
    let field = |name: &str, column| Index::Field {
        name: name.into(),
        column,
        rows: scope.program[numbers].rows.clone(),
        count,
    };
    let (whole, column) =
        if let Op::Slice(whole, column) = scope.program[numbers].op { (whole, column) } else { (numbers, 0) };
    match &scope.program[whole].op {
        Op::Leaf(Leaf::Input(name)) => Ok(field(name, column)),
        Op::Map(copied, map) if whole == numbers && map.expr == X => index_of(scope, *copied, count),
        Op::Leaf(Leaf::Argument(_)) => {
            Err(error!(Input, "numbers that pick rows must be in the graph, and not in a buffer"))
        }
        Op::Gather(index, inner) if whole == numbers => Ok(index.then(&index_of(scope, *inner, count)?)),
        _ => {
            Err(error!(Input, "expected whole numbers from a column of one of the graph's fields, found computed ones"))
        }
    }
}
