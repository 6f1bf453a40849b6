//! `Size`: one number that follows from the graph's sizes, as a row that is broadcast to all rows.

use std::sync::Arc;

use super::{Build, Kind, Named};
use crate::error::{Place, error};
use crate::graph::SizeExpr;
use crate::ir::Count;

pub const KIND: Kind = Kind {
    name: "Size",
    inputs: &[],
    arguments: &["expression"],
    build: Build::Any(|scope| {
        let tree = scope.args.0.get("expression").ok_or_else(|| error!(Input, "`expression` is missing"))?;
        let expr = SizeExpr::parse(tree).at("`expression`")?;
        Ok(Named::Rows(scope.program.count(Count::Size(Arc::new(expr)))))
    }),
};
