//! Pointwise layers: `Add`, `Mul`, and `Expression`, which is a tree such as `["mul", ["sigmoid", "$0"], "$1"]`.
//!
//! An input with a single row is broadcast to every row. An input whose width divides the others' repeats each column,
//! so a number for each head scales that head. With `exact`, the host computes the expression in whole numbers.

use std::f64::consts::PI;

use serde_json::Value as Json;

use super::{Build, Kind, Named, Scope, X, Y};
use crate::error::{Place, Result, ensure, error};
use crate::ir::{ANY_WIDTH, Binary, Expr, Index, Rows, Unary, Value};

pub const KINDS: &[Kind] = &[
    Kind { name: "Add", inputs: &["x", "…"], arguments: &[], build: Build::Any(|scope| joined(scope, X + Y)) },
    Kind { name: "Mul", inputs: &["x", "…"], arguments: &[], build: Build::Any(|scope| joined(scope, X * Y)) },
    Kind {
        name: "Expression",
        inputs: &["x", "…"],
        arguments: &["expression", "exact"],
        build: Build::Any(|scope| {
            let tree = scope.args.0.get("expression").ok_or_else(|| error!(Input, "`expression` is missing"))?;
            let (inputs, is_exact) = (scope.all_inputs()?, scope.args.flag("exact", false)?);
            inputs.iter().filter(|_| is_exact).try_for_each(|&input| scope.host_columns(input).map(drop))?;
            let first = scope.program.nodes.len();
            match write(scope, &inputs, tree).at("`expression`")? {
                Part::Value(value) if is_exact && scope.program[value].width != ANY_WIDTH => {
                    scope.context.host.exact.extend((first..scope.program.nodes.len()).map(Value));
                    let columns = scope.host_columns(value)?;
                    Ok(Named::Rows(scope.program.columns(columns)))
                }
                Part::Value(value) => Ok(Named::Rows(value)),
                Part::Number(_) => Err(error!(Input, "`expression`: it reads no input")),
            }
        }),
    },
];

const UNARY: [(&str, Unary); 15] = [
    ("abs", Unary::Abs),
    ("sqrt", Unary::Sqrt),
    ("square", Unary::Square),
    ("floor", Unary::Floor),
    ("exp", Unary::Exp),
    ("log", Unary::Log),
    ("sin", Unary::Sin),
    ("cos", Unary::Cos),
    ("atan", Unary::Atan),
    ("erf", Unary::Erf),
    ("tanh", Unary::Tanh),
    ("sigmoid", Unary::Sigmoid),
    ("relu", Unary::Relu),
    ("is_inf", Unary::IsInfinite),
    ("is_nan", Unary::IsNan),
];
const BINARY: [(&str, Binary); 8] = [
    ("add", Binary::Add),
    ("sub", Binary::Sub),
    ("mul", Binary::Mul),
    ("div", Binary::Div),
    ("max", Binary::Max),
    ("min", Binary::Min),
    ("less", Binary::Less),
    ("equal", Binary::Equal),
];

pub fn function_names() -> impl Iterator<Item = &'static str> {
    BINARY.map(|(name, _)| name).into_iter().chain(["pow", "atan2", "where"]).chain(UNARY.map(|(name, _)| name))
}

#[derive(Clone, Copy)]
enum Part {
    Number(f64),
    Value(Value),
}

fn joined(scope: &mut Scope, expr: Expr) -> Result<Named> {
    let inputs = scope.all_inputs()?;
    inputs[1..].iter().try_fold(inputs[0], |total, &next| map(scope, &[total, next], &expr)).map(Named::Rows)
}

/// Each function is an operation of its own, which the passes fuse again as far as a kernel can hold.
fn write(scope: &mut Scope, inputs: &[Value], tree: &Json) -> Result<Part> {
    let (name, arguments) = match (tree, tree.as_array().map(Vec::as_slice)) {
        (Json::Number(number), _) => return finite(number.as_f64().unwrap_or(f64::NAN)),
        (Json::String(name), _) => {
            let input = name.strip_prefix('$').and_then(|position| inputs.get(position.parse::<usize>().ok()?));
            let last = inputs.len() - 1;
            return input
                .map(|&input| Part::Value(input))
                .ok_or_else(|| error!(Input, "expected $0 to ${last}, found `{name}`"));
        }
        (_, Some([Json::String(name), arguments @ ..])) => (name, arguments),
        _ => return Err(error!(Input, "expected a number, an input or [FUNCTION, ARGUMENT, …], found {tree}")),
    };
    let (mut values, mut operands) = (Vec::new(), Vec::new());
    for argument in arguments {
        operands.push(match write(scope, inputs, argument)? {
            Part::Number(number) => Expr::Constant(number),
            Part::Value(value) => {
                values.push(value);
                Expr::Operand(values.len() - 1)
            }
        });
    }
    let expr = call(name, operands)?;
    if values.is_empty() { finite(expr.evaluate(&|_| 0.0)) } else { map(scope, &values, &expr).map(Part::Value) }
}

fn finite(number: f64) -> Result<Part> {
    ensure!((number as f32).is_finite(), "expected a finite number, found {number}");
    Ok(Part::Number(number))
}

fn call(name: &str, operands: Vec<Expr>) -> Result<Expr> {
    let (unary, binary) = (UNARY.iter().find(|entry| entry.0 == name), BINARY.iter().find(|entry| entry.0 == name));
    Ok(match (name, unary, binary, &operands[..]) {
        (_, Some(&(_, function)), _, [x]) => x.clone().apply(function),
        (_, _, Some(&(_, operator)), [a, b]) => a.clone().join(operator, b.clone()),
        ("pow", _, _, [base, exponent]) => power(base.clone(), exponent.clone())?,
        ("atan2", _, _, [y, x]) => angle(y.clone(), x.clone()),
        ("where", _, _, [condition, then, otherwise]) => condition.clone().choose(then.clone(), otherwise.clone()),
        _ if function_names().any(|known| known == name) => {
            return Err(error!(Input, "`{name}` cannot take {} arguments", operands.len()));
        }
        _ => {
            let known: Vec<_> = function_names().collect();
            return Err(error!(Input, "unknown function `{name}`; expected one of {}", known.join(", ")));
        }
    })
}

/// It divides by the larger of the two, so that the angle and its gradient are finite on both axes.
fn angle(y: Expr, x: Expr) -> Expr {
    let is_steep = || x.clone().apply(Unary::Abs).join(Binary::Less, y.clone().apply(Unary::Abs));
    let larger = is_steep().choose(y.clone(), x.clone() + x.clone().join(Binary::Equal, 0.0));
    let within = (is_steep().choose(x.clone() * -1.0, y.clone()) / larger).apply(Unary::Atan);
    let half_turns = is_steep().choose(0.5, x.clone().join(Binary::Less, 0.0));
    within + half_turns * (y.join(Binary::Less, 0.0) * (-2.0 * PI) + PI)
}

fn power(base: Expr, exponent: Expr) -> Result<Expr> {
    let by_logarithm = |base: Expr| (base.apply(Unary::Log) * exponent.clone()).apply(Unary::Exp);
    Ok(match (base.clone(), &exponent) {
        (Expr::Constant(base), &Expr::Constant(exponent)) => base.powf(exponent).into(),
        (Expr::Constant(base), _) => {
            ensure!(base > 0.0, "`pow`: expected a base above zero, found {base}");
            (exponent.clone() * base.ln()).apply(Unary::Exp)
        }
        (_, &Expr::Constant(negative)) if negative < 0.0 => Expr::from(1.0) / power(base, (-negative).into())?,
        (_, Expr::Constant(0.0)) => base.join(Binary::Where, 0.0) + 1.0,
        (_, Expr::Constant(0.5)) => base.apply(Unary::Sqrt),
        (_, Expr::Constant(1.0)) => base,
        (_, Expr::Constant(2.0)) => base.apply(Unary::Square),
        (_, &Expr::Constant(whole)) if whole <= 64.0 && whole % 2.0 == 0.0 => {
            power(base, (whole / 2.0).into())?.apply(Unary::Square)
        }
        (_, &Expr::Constant(whole)) if whole % 2.0 == 1.0 => power(base.clone(), (whole - 1.0).into())? * base,
        (_, &Expr::Constant(whole)) if whole % 2.0 == 0.0 => by_logarithm(base.apply(Unary::Abs)),
        (_, Expr::Constant(_)) => by_logarithm(base),
        // A base below zero has powers for whole exponents only, whose parity gives the sign.
        _ => {
            let is_whole = exponent.clone().apply(Unary::Floor).join(Binary::Equal, exponent.clone());
            let parity = exponent.clone() - (exponent.clone() * 0.5).apply(Unary::Floor) * 2.0;
            let is_negative = base.clone().join(Binary::Less, 0.0);
            let size = by_logarithm(base * (is_negative.clone() * is_whole * -2.0 + 1.0));
            exponent.clone().choose(size * (is_negative * parity * -2.0 + 1.0), 1.0)
        }
    })
}

/// Broadcasts those of `values` that have a single row, so that all have the same rows.
pub fn on_common_rows(scope: &mut Scope, values: &[Value]) -> Result<Vec<Value>> {
    let single = Rows::Fixed(1);
    let rows =
        values.iter().map(|&value| &scope.program[value].rows).find(|&rows| *rows != single).unwrap_or(&single).clone();
    let repeated = |&value: &Value| match scope.program[value].rows == single && rows != single {
        true => Ok(scope.program.gather(Index::All(rows.clone()), value)),
        false => scope.expect_rows(value, &rows).map(|()| value),
    };
    values.iter().map(repeated).collect()
}

/// Applies `expr` to `values`, which must not be empty.
fn map(scope: &mut Scope, values: &[Value], expr: &Expr) -> Result<Value> {
    let widths: Vec<_> = values.iter().map(|&value| scope.program[value].width).collect();
    let width = if widths.contains(&ANY_WIDTH) { ANY_WIDTH } else { widths.iter().copied().max().unwrap_or(ANY_WIDTH) };
    ensure!(
        widths.iter().all(|&own| width.is_multiple_of(own)),
        "expected widths that divide the largest, found {widths:?}"
    );
    let mut operands = Vec::new();
    for (&given, repeated) in values.iter().zip(on_common_rows(scope, values)?) {
        // A parameter's row needs no explicit broadcast, and the passes recognise it more easily without one.
        let is_row = scope.program.is_row(given) && scope.program[given].width == width;
        operands.push(if is_row { given } else { scope.program.spread(repeated, width) });
    }
    let leader = operands.iter().position(|&operand| !scope.program.is_row(operand)).unwrap_or(0);
    operands.swap(0, leader);
    let moved = |at: usize| {
        Expr::Operand(if at == leader {
            0
        } else if at == 0 {
            leader
        } else {
            at
        })
    };
    Ok(scope.program.map(operands[0], &operands[1..], expr.substitute(&moved)))
}
