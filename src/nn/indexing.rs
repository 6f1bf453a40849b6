//! Layers that number, choose, repeat, sort and join rows. Row numbers are values like any other, in one column.

use super::{Build, Kind, Named, Scope};
use crate::error::{Result, ensure, error};
use crate::ir::{
    ANY_WIDTH, Adjacency, Clouds, Column, Farthest, Index, Neighbours, Op, Requirement, Rows, Rule, Value,
};

const fn layer(
    name: &'static str,
    inputs: &'static [&'static str],
    arguments: &'static [&'static str],
    build: fn(&mut Scope) -> Result<Named>,
) -> Kind {
    Kind { name, inputs, arguments, build: Build::Any(build) }
}

pub const KINDS: &[Kind] = &[
    layer("Position", &[], &["rows", "node_type", "edges", "count"], |scope| {
        let rows = match scope.args.choice("rows", &["nodes", "edges", "graphs", "fixed"])? {
            "nodes" => Rows::nodes(scope.args.text("node_type", Some(""))?),
            "edges" => scope.graph.edges(),
            "graphs" => Rows::Graphs,
            _ => Rows::Fixed(scope.args.count("count", None)?),
        };
        position(scope, rows)
    }),
    layer("RowNumber", &["x"], &[], |scope| position(scope, rows_of(scope, 0)?)),
    layer("Take", &["x", "numbers"], &[], |scope| {
        let index = index_of(scope, 1, &rows_of(scope, 0)?)?;
        gathered(scope, index)
    }),
    layer("Align", &["x", "like"], &[], |scope| {
        let (from, to) = (rows_of(scope, 0)?, rows_of(scope, 1)?);
        gathered(scope, if from == to { Index::Same(to) } else { Index::Aligned(to, from) })
    }),
    layer("Broadcast", &["row", "like"], &[], |scope| {
        let (row, rows) = (scope.required(0)?, scope.program[scope.required(1)?].rows.clone());
        scope.expect_rows(row, &Rows::Fixed(1))?;
        Ok(Named::Rows(scope.program.gather(Index::All(rows), row)))
    }),
    layer("ScatterInto", &["x", "numbers", "like"], &["reduce"], |scope| {
        let (x, index) = (scope.required(0)?, index_of(scope, 1, &rows_of(scope, 2)?)?);
        scope.expect_rows(x, &index.domain())?;
        Ok(Named::Rows(scope.program.group(index, scope.args.reduce("reduce", None)?, x)))
    }),
    layer("Repeat", &["counts"], &[], |scope| {
        let counts = scope.host_column(scope.required(0)?)?;
        column(scope, Column::of(Index::Origin(counts)))
    }),
    layer("Stack", &["x", "…"], &[], stack),
    layer("CumulativeSum", &["x"], &[], |scope| by_column(scope, Rule::RunningSum)),
    layer("Argsort", &["x"], &[], |scope| by_column(scope, Rule::Order)),
    layer("Require", &["test"], &["message"], |scope| {
        let (test, message) = (scope.required(0)?, scope.args.text("message", None)?.into());
        let requirement = Requirement { test: scope.host_column(test)?, message };
        scope.program.requirements.push(requirement);
        Ok(Named::Rows(test))
    }),
    layer("edge_list", &["sources", "targets", "source_like", "target_like"], &[], |scope| {
        let (sources, targets) = (index_of(scope, 0, &rows_of(scope, 2)?)?, index_of(scope, 1, &rows_of(scope, 3)?)?);
        scope.expect_rows(scope.required(1)?, &sources.domain())?;
        Ok(Named::Edges(Adjacency::Listed([sources, targets].into())))
    }),
    layer("all_pairs", &["source_like", "target_like"], &[], |scope| {
        Ok(Named::Edges(Adjacency::Complete([rows_of(scope, 0)?, rows_of(scope, 1)?].into())))
    }),
    layer("Neighbours", &["points", "clouds", "centres", "centre_clouds"], &["k", "r"], |scope| {
        let (points, centres, most) = (clouds(scope, 0)?, clouds(scope, 2)?, scope.args.count("k", None)?);
        scope.expect_width(scope.required(2)?, scope.program[scope.required(0)?].width)?;
        let radius = (!scope.args.is_none("r")).then(|| scope.args.required_number("r")).transpose()?;
        let rows = Adjacency::Complete([Rows::Fixed(most), centres.cloud.rows().clone()].into()).edges();
        column(scope, Column::new(rows, Rule::Neighbours(Neighbours { points, centres, most, radius })))
    }),
    layer("FarthestPoints", &["points", "clouds", "counts"], &[], |scope| {
        let (points, counts) = (clouds(scope, 0)?, scope.host_column(scope.required(2)?)?);
        column(scope, Column::new(Rows::Repeated(counts.clone()), Rule::Farthest(Farthest { points, counts })))
    }),
];

pub fn rows_of(scope: &Scope, position: usize) -> Result<Rows> {
    let rows = scope.program[scope.required(position)?].rows.clone();
    ensure!(rows.search().is_none(), "the edges that a search finds cannot be numbered; `Neighbours` lists them");
    Ok(rows)
}

/// Returns the index whose numbers are the input at `position`.
pub fn index_of(scope: &mut Scope, position: usize, range: &Rows) -> Result<Index> {
    Ok(scope.host_column(scope.required(position)?)?.as_index(range))
}

fn column(scope: &mut Scope, column: Column) -> Result<Named> {
    scope.context.host.is_used = true;
    Ok(Named::Rows(scope.program.columns([column])))
}

fn position(scope: &mut Scope, rows: Rows) -> Result<Named> {
    ensure!(rows.search().is_none(), "the edges that a search finds cannot be numbered; `Neighbours` lists them");
    column(scope, Column::position(rows))
}

fn gathered(scope: &mut Scope, index: Index) -> Result<Named> {
    let x = scope.required(0)?;
    scope.context.host.is_used = true;
    Ok(Named::Rows(match (index, scope.program[x].op.clone()) {
        (Index::Same(_), _) => x,
        // One gather lets the passes see where the rows come from.
        (index, Op::Gather(inner, source)) if inner.is_known() && !matches!(inner, Index::All(_)) => {
            scope.program.gather(index.then(&inner), source)
        }
        (index, _) => scope.program.gather(index, x),
    }))
}

fn stack(scope: &mut Scope) -> Result<Named> {
    let parts = scope.all_inputs()?;
    let sets = (0..parts.len()).map(|position| rows_of(scope, position)).collect::<Result<_>>()?;
    let width = parts.iter().map(|&part| scope.program[part].width).max().unwrap_or(0);
    parts.iter().try_for_each(|&part| scope.expect_width(part, width))?;
    Ok(Named::Rows(scope.program.push(Op::Stack(parts), Rows::Stacked(sets), width)))
}

fn by_column(scope: &mut Scope, rule: fn(Column) -> Rule) -> Result<Named> {
    let x = scope.required(0)?;
    let columns = scope.host_columns(x)?;
    if scope.program[x].width == ANY_WIDTH {
        return Ok(Named::Rows(x));
    }
    Ok(Named::Rows(scope.program.columns(columns.into_iter().map(|own| Column::new(own.rows().clone(), rule(own))))))
}

/// The points at `position`, and the number of each one's cloud after them.
fn clouds(scope: &mut Scope, position: usize) -> Result<Clouds> {
    let [points, cloud]: [Value; 2] = [scope.required(position)?, scope.required(position + 1)?];
    scope.expect_rows(cloud, &rows_of(scope, position)?).map_err(|cause| error!(Input, "the clouds: {cause}"))?;
    Ok(Clouds { coordinates: scope.host_columns(points)?, cloud: scope.host_column(cloud)? })
}
