//! Numbers that follow from a graph's sizes, and conditions on them.
//!
//! An exported model has them where its Python code computed with a size such as `x.size(0)`. They are evaluated on
//! the host in `f64`, with Python's rules for division and rounding.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::{Graph, MAIN_EDGES, split_type};
use crate::error::{Error, Result, ensure, error};

/// A tree such as `["max", ["nodes", ""], 100]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Json", into = "Json")]
pub enum SizeExpr {
    Number(f64),
    /// With the node type or the list of edges that is measured.
    Measure(Measure, String),
    Call(&'static Function, Vec<SizeExpr>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    Nodes,
    Edges,
    SelfLoops,
    /// 1 if the graph has the list, even an empty one, and otherwise 0.
    HasEdges,
    Graphs,
}

impl Measure {
    const ALL: [Self; 5] = [Self::Nodes, Self::Edges, Self::SelfLoops, Self::HasEdges, Self::Graphs];

    fn name(self) -> &'static str {
        match self {
            Self::Nodes => "nodes",
            Self::Edges => "edges",
            Self::SelfLoops => "self_loops",
            Self::HasEdges => "has_edges",
            Self::Graphs => "graphs",
        }
    }
}

#[derive(Debug)]
pub struct Function {
    name: &'static str,
    rule: Rule,
}

#[derive(Debug)]
enum Rule {
    Unary(fn(f64) -> f64),
    Binary(fn(f64, f64) -> f64),
    /// A binary function that messages write between its arguments.
    Operator(&'static str, fn(f64, f64) -> f64),
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// Python's `%`, which has the sign of the divisor.
fn modulo(a: f64, b: f64) -> f64 {
    let rest = a % b;
    if rest != 0.0 && (rest < 0.0) != (b < 0.0) { rest + b } else { rest }
}

static FUNCTIONS: [Function; 26] = [
    Function { name: "add", rule: Rule::Operator("+", |a, b| a + b) },
    Function { name: "sub", rule: Rule::Operator("-", |a, b| a - b) },
    Function { name: "mul", rule: Rule::Operator("*", |a, b| a * b) },
    Function { name: "div", rule: Rule::Operator("/", |a, b| a / b) },
    Function { name: "floordiv", rule: Rule::Operator("//", |a, b| ((a - modulo(a, b)) / b).round()) },
    Function { name: "mod", rule: Rule::Operator("%", modulo) },
    Function { name: "pow", rule: Rule::Operator("**", f64::powf) },
    Function { name: "less", rule: Rule::Operator("<", |a, b| f64::from(a < b)) },
    Function { name: "less_equal", rule: Rule::Operator("<=", |a, b| f64::from(a <= b)) },
    Function { name: "greater", rule: Rule::Operator(">", |a, b| f64::from(a > b)) },
    Function { name: "greater_equal", rule: Rule::Operator(">=", |a, b| f64::from(a >= b)) },
    Function { name: "equal", rule: Rule::Operator("==", |a, b| f64::from(a == b)) },
    Function { name: "not_equal", rule: Rule::Operator("!=", |a, b| f64::from(a != b)) },
    Function { name: "max", rule: Rule::Binary(f64::max) },
    Function { name: "min", rule: Rule::Binary(f64::min) },
    Function { name: "abs", rule: Rule::Unary(f64::abs) },
    Function { name: "floor", rule: Rule::Unary(f64::floor) },
    Function { name: "ceil", rule: Rule::Unary(f64::ceil) },
    Function { name: "trunc", rule: Rule::Unary(f64::trunc) },
    Function { name: "round", rule: Rule::Unary(f64::round_ties_even) },
    Function { name: "sqrt", rule: Rule::Unary(f64::sqrt) },
    Function { name: "exp", rule: Rule::Unary(f64::exp) },
    Function { name: "log", rule: Rule::Unary(f64::ln) },
    Function { name: "log2", rule: Rule::Unary(f64::log2) },
    Function { name: "log10", rule: Rule::Unary(f64::log10) },
    Function { name: "tanh", rule: Rule::Unary(f64::tanh) },
];

impl TryFrom<Json> for SizeExpr {
    type Error = Error;

    fn try_from(tree: Json) -> Result<Self> {
        Self::parse(&tree)
    }
}

impl From<SizeExpr> for Json {
    fn from(expr: SizeExpr) -> Self {
        match expr {
            SizeExpr::Number(number) => json!(number),
            SizeExpr::Measure(measure, of) => json!([measure.name(), of]),
            SizeExpr::Call(function, arguments) => {
                std::iter::once(json!(function.name)).chain(arguments.into_iter().map(Self::from)).collect()
            }
        }
    }
}

impl SizeExpr {
    pub fn parse(tree: &Json) -> Result<Self> {
        if let Some(number) = tree.as_f64() {
            return Ok(Self::Number(number));
        }
        let Some([Json::String(name), arguments @ ..]) = tree.as_array().map(Vec::as_slice) else {
            return Err(error!(Input, "expected a number, [SIZE, NAME] or [FUNCTION, ARGUMENT, …], found {tree}"));
        };
        if let Some(measure) = Measure::ALL.into_iter().find(|measure| measure.name() == name) {
            let [Json::String(of)] = arguments else {
                return Err(error!(Input, "`{name}`: expected one name after it, found {tree}"));
            };
            return Ok(Self::Measure(measure, of.clone()));
        }
        let function = FUNCTIONS.iter().find(|function| function.name == name).ok_or_else(|| {
            let known = Measure::ALL.map(Measure::name).into_iter().chain(FUNCTIONS.iter().map(|own| own.name));
            error!(Input, "unknown size or function `{name}`; expected one of {}", Vec::from_iter(known).join(", "))
        })?;
        let count = if matches!(function.rule, Rule::Unary(_)) { 1 } else { 2 };
        ensure!(arguments.len() == count, "`{name}` cannot take {} arguments", arguments.len());
        Ok(Self::Call(function, arguments.iter().map(Self::parse).collect::<Result<_>>()?))
    }

    /// Returns its value for this graph. A step that is not finite is an error, as it is in Python.
    pub fn evaluate(&self, graph: &Graph) -> Result<f64> {
        let value = match self {
            Self::Number(number) => *number,
            Self::Measure(measure, of) => graph.measure(*measure, of)? as f64,
            Self::Call(function, arguments) => match function.rule {
                Rule::Unary(rule) => rule(arguments[0].evaluate(graph)?),
                Rule::Binary(rule) | Rule::Operator(_, rule) => {
                    rule(arguments[0].evaluate(graph)?, arguments[1].evaluate(graph)?)
                }
            },
        };
        ensure!(value.is_finite(), "the model computes {self}, which has no value where {}", self.sizes_in(graph)?);
        Ok(value)
    }

    /// Returns the sizes that it reads with their values, as in `nodes = 7 and edges = 0`.
    fn sizes_in(&self, graph: &Graph) -> Result<String> {
        let (mut pending, mut found) = (vec![self], Vec::new());
        while let Some(expr) = pending.pop() {
            match expr {
                Self::Number(_) => {}
                Self::Call(_, arguments) => pending.extend(arguments.iter().rev()),
                Self::Measure(measure, of) => {
                    let text = format!("{expr} = {}", graph.measure(*measure, of)?);
                    if !found.contains(&text) {
                        found.push(text);
                    }
                }
            }
        }
        Ok(found.join(" and "))
    }
}

impl fmt::Display for SizeExpr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operand = |expr: &Self| match expr {
            Self::Call(Function { rule: Rule::Operator(..), .. }, _) => format!("({expr})"),
            _ => expr.to_string(),
        };
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Measure(measure, of) if of.is_empty() || of == MAIN_EDGES => f.write_str(measure.name()),
            Self::Measure(measure, of) => write!(f, "{}({of})", measure.name()),
            Self::Call(Function { rule: Rule::Operator(sign, _), .. }, arguments) => {
                write!(f, "{} {sign} {}", operand(&arguments[0]), operand(&arguments[1]))
            }
            Self::Call(function, arguments) => {
                write!(f, "{}({})", function.name, Vec::from_iter(arguments.iter().map(Self::to_string)).join(", "))
            }
        }
    }
}

/// Something that was true of the example's sizes, and that the exported layers rely on.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Condition {
    /// It holds where this is not zero.
    test: SizeExpr,
    /// The file, the line and the code that depend on it.
    source: String,
}

impl Condition {
    pub fn check(&self, graph: &Graph) -> Result<()> {
        ensure!(
            self.test.evaluate(graph)? != 0.0,
            "the model was exported for graphs where {}, and this graph has {}; export it with an example like this \
             graph. The condition comes from {}",
            self.test,
            self.test.sizes_in(graph)?,
            self.source
        );
        Ok(())
    }
}

impl Graph {
    /// A sampled neighbourhood and a saved part have the sizes of their whole graph, whose answer they stand for.
    fn measure(&self, measure: Measure, of: &str) -> Result<usize> {
        // Training gives each sample its own list of pairs to score.
        let is_own_list = matches!(measure, Measure::Edges | Measure::SelfLoops) && split_type(of).0 != MAIN_EDGES;
        if let Some(whole) = self.sampled_from.as_ref().filter(|_| !is_own_list) {
            return whole.measure(measure, of);
        }
        match (measure, &self.saved_part) {
            (Measure::HasEdges, _) => Ok(self.edge_list(of).is_ok().into()),
            (Measure::Nodes, None) => self.node_count(of),
            (Measure::Edges, None) => Ok(self.edge_list(of)?.csr.edges()),
            (Measure::SelfLoops, None) => {
                let csr = &self.edge_list(of)?.csr;
                let loops = |node: usize| csr.sources(node).iter().filter(|&&source| source as usize == node).count();
                Ok((0..csr.rows()).map(loops).sum())
            }
            (Measure::Graphs, None) => Ok(self.num_graphs()),
            (Measure::Nodes, Some(local)) => self.node_count(of).map(|_| local.whole.nodes),
            (Measure::Edges, Some(local)) if of == MAIN_EDGES => Ok(local.whole.edges),
            (Measure::Graphs, Some(_)) if self.batches().is_empty() => Ok(1),
            (_, Some(_)) => Err(error!(Input, "the model counts {}, which no saved part knows", measure.name())),
        }
    }
}
