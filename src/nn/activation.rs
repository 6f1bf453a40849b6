//! Activations, `x' = f(x)`, by element or by row, as `torch.nn` defines them.

use super::{Build, Kind, Named, Scope, X};
use crate::error::{Result, ensure, error};
use crate::ir::{Binary, Expr, RowNorm, Unary, Value};

const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

const fn kind(
    name: &'static str,
    arguments: &'static [&'static str],
    build: fn(&mut Scope, Value) -> Result<Value>,
) -> Kind {
    Kind { name, inputs: &["x"], arguments, build: Build::Rows(build) }
}

pub const KINDS: &[Kind] = &[
    kind("ReLU", &["inplace"], |scope, x| map(scope, x, X.apply(Unary::Relu))),
    kind("ReLU6", &["inplace"], |scope, x| map(scope, x, X.apply(Unary::Relu).join(Binary::Min, 6.0))),
    kind("LeakyReLU", &["negative_slope", "inplace"], |scope, x| {
        map(scope, x, X.apply(Unary::LeakyRelu(scope.args.number("negative_slope", 0.01)?)))
    }),
    kind("PReLU", &["num_parameters", "init"], prelu),
    kind("ELU", &["alpha", "inplace"], |scope, x| map(scope, x, X.apply(Unary::Elu(scope.args.number("alpha", 1.0)?)))),
    kind("SELU", &["inplace"], |scope, x| map(scope, x, X.apply(Unary::Elu(SELU_ALPHA)) * SELU_SCALE)),
    kind("GELU", &["approximate"], gelu),
    kind("SiLU", &["inplace"], |scope, x| map(scope, x, X.apply(Unary::Silu))),
    kind("Mish", &["inplace"], |scope, x| map(scope, x, X * X.apply(Unary::Softplus(20.0)).apply(Unary::Tanh))),
    kind("Softplus", &["beta", "threshold"], softplus),
    kind("Sigmoid", &[], |scope, x| map(scope, x, X.apply(Unary::Sigmoid))),
    kind("Tanh", &[], |scope, x| map(scope, x, X.apply(Unary::Tanh))),
    kind("Hardtanh", &["min_val", "max_val", "inplace"], hardtanh),
    kind("Softmax", &["dim"], |scope, x| by_row(scope, x, RowNorm::Softmax)),
    kind("LogSoftmax", &["dim"], |scope, x| by_row(scope, x, RowNorm::LogSoftmax)),
    kind("Dropout", &["p", "inplace", "uniform"], |scope, x| {
        if scope.args.flag("uniform", false)? { Ok(scope.uniform_dropout(x)) } else { scope.dropout(x, "p", 0.5) }
    }),
    kind(
        "Detach",
        &[],
        |scope, x| if scope.context.has_gradients { map(scope, x, X.apply(Unary::Detach)) } else { Ok(x) },
    ),
    kind("Identity", &[], |_, x| Ok(x)),
];

/// Applies the activation that PyG's resolver makes of the arguments `act` and `act_kwargs`, with its weights under
/// `name`.
pub fn resolved(scope: &mut Scope, name: &str, x: Value) -> Result<Value> {
    let given = scope.args.text("act", Some("relu"))?;
    let plain = given.replace(['_', '-', ' '], "");
    let plain = if plain.eq_ignore_ascii_case("swish") { "silu" } else { &plain };
    let kind = KINDS.iter().find(|kind| kind.name.eq_ignore_ascii_case(plain));
    let kind = kind.ok_or_else(|| error!(Input, "expected the name of an activation, found `{given}`"))?;
    let mut layer = match scope.args.0.get("act_kwargs").filter(|given| !given.is_null()) {
        Some(given) => given
            .as_object()
            .cloned()
            .ok_or_else(|| error!(Input, "`act_kwargs`: expected an object, found {given}"))?,
        None => serde_json::Map::new(),
    };
    layer.insert("type".to_owned(), kind.name.into());
    scope.nested(name, &layer, vec![Some(Named::Rows(x))], scope.graph.clone())?.rows()
}

fn map(scope: &mut Scope, x: Value, expr: Expr) -> Result<Value> {
    Ok(scope.program.map(x, &[], expr))
}

fn clamp(low: f64, high: f64) -> Expr {
    X.join(Binary::Max, low).join(Binary::Min, high)
}

fn hardtanh(scope: &mut Scope, x: Value) -> Result<Value> {
    let (low, high) = (scope.args.number("min_val", -1.0)?, scope.args.number("max_val", 1.0)?);
    ensure!(low < high, "`min_val` must be below `max_val`, found {low} and {high}");
    map(scope, x, clamp(low, high))
}

fn prelu(scope: &mut Scope, x: Value) -> Result<Value> {
    let count = scope.args.count("num_parameters", Some(1))?;
    if count == 1 && !scope.learns("weight") && !scope.is_replaced("weight") {
        let slope = scope.number("weight")?;
        return map(scope, x, X.apply(Unary::LeakyRelu(slope)));
    }
    if count > 1 {
        scope.expect_width(x, count)?;
    }
    let slopes = scope.row("weight", count)?;
    let slopes = if count == 1 { scope.program.spread(slopes, scope.program[x].width) } else { slopes };
    Ok(scope.program.map(x, &[slopes], X.apply(Unary::Relu) + X.join(Binary::Min, 0.0) * Expr::Operand(1)))
}

fn gelu(scope: &mut Scope, x: Value) -> Result<Value> {
    match scope.args.text("approximate", Some("none"))? {
        "none" => map(scope, x, X.apply(Unary::Gelu)),
        "tanh" => map(scope, x, X.apply(Unary::GeluTanh)),
        other => Err(error!(Input, "`approximate`: expected none or tanh, found `{other}`")),
    }
}

fn softplus(scope: &mut Scope, x: Value) -> Result<Value> {
    let (beta, threshold) = (scope.args.number("beta", 1.0)?, scope.args.number("threshold", 20.0)?);
    ensure!(beta != 0.0, "`beta` must not be zero");
    map(scope, x, (X * beta).apply(Unary::Softplus(threshold)) / beta)
}

fn by_row(scope: &mut Scope, x: Value, kind: RowNorm) -> Result<Value> {
    // torch takes dimension 1 of a matrix when it is given none.
    scope.args.only("dim", &[(-1).into(), 1.into(), serde_json::Value::Null])?;
    Ok(scope.program.normalize(kind, x))
}
