//! Layers of your own, from gathers, expressions, linear maps and reductions. They need no shader, run on
//! every device, and are saved with their model.
//!
//! A message that is a pointwise expression becomes part of the traversal, so it is never stored, and a linear
//! map of gathered rows is applied to the nodes before they are gathered.
//!
//! ```
//! use wgnn::custom::Value;
//! use wgnn::ndarray::array;
//! use wgnn::{Device, Graph, Layer, Model, Reduce, Session, Weights};
//!
//! // x'ᵢ = xᵢ + Σⱼ sigmoid(W [xᵢ | xⱼ] + b) · (xⱼ - xᵢ)
//! let x = Value::input(0);
//! let gate = Value::concat([x.target(), x.source()]).linear("gate", 2, 1).call("sigmoid");
//! let layer = Layer::custom(&(&x + (gate * (x.source() - x.target())).reduce(Reduce::Sum)));
//!
//! let weights = Weights::new().with("mix.gate.weight", &array![[0.0, 0.0]]).with("mix.gate.bias", &array![0.0]);
//! let model = Model::new([layer.named("mix")], weights)?;
//! let graph = Graph::from_edges(2, [(0, 1)])?.with_features(&array![[4.0], [2.0]])?;
//! assert_eq!(Session::new(&Device::cpu(), &model)?.run(&graph)?, array![[4.0], [3.0]]);
//! # Ok::<(), wgnn::Error>(())
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::args::Args;
use super::scope::Context;
use super::{Layer, Named, Scope, Weights};
use crate::error::Result;
use crate::ir::{self, Adjacency, Program, Reduce};

/// A matrix inside a custom layer, with a row for each node, edge or graph. Clones refer to the same matrix.
///
/// The arithmetic operators work element by element, and also accept numbers. An operand whose width divides the
/// other's repeats each column, so a number for each head scales that head. [`Model::new`](crate::Model::new) checks
/// shapes.
#[derive(Clone, Debug)]
pub struct Value(Arc<Source>);

#[derive(Debug)]
enum Source {
    Input(usize),
    Layer(Layer, Vec<Value>),
}

impl Value {
    /// The entry at `position` in the layer's `inputs`. If the layer lists no inputs, 0 is the previous layer's output.
    pub fn input(position: usize) -> Self {
        Self(Arc::new(Source::Input(position)))
    }

    /// The weight called `name`, of `width` numbers, as one row that is broadcast to all rows.
    pub fn parameter(name: &str, width: usize) -> Self {
        Self::from_layer(Layer::new("Parameter").named(name).option("width", width), [])
    }

    /// The in-degree of each node.
    pub fn degree() -> Self {
        Self::from_layer(Layer::new("Degree"), [])
    }

    /// Applies `layer` to `inputs`. Its weights are stored under its name, nested in the custom layer's name.
    pub fn from_layer(layer: Layer, inputs: impl IntoIterator<Item = Self>) -> Self {
        Self(Arc::new(Source::Layer(layer, inputs.into_iter().collect())))
    }

    /// Concatenates the columns of `parts`.
    pub fn concat(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::from_layer(Layer::new("Concat"), parts)
    }

    /// Applies `layer`, such as an activation or a norm, to this value.
    pub fn apply(&self, layer: Layer) -> Self {
        Self::from_layer(layer, [self.clone()])
    }

    /// Gathers, for each edge, the row of its source node.
    pub fn source(&self) -> Self {
        self.apply(Layer::new("Gather").option("side", "source"))
    }

    /// Gathers, for each edge, the row of its target node.
    pub fn target(&self) -> Self {
        self.apply(Layer::new("Gather").option("side", "target"))
    }

    /// Applies a `torch.nn.Linear`, with the weights `NAME.weight` and `NAME.bias`.
    pub fn linear(&self, name: &str, in_features: usize, out_features: usize) -> Self {
        self.apply(Layer::linear(in_features, out_features).named(name))
    }

    /// Applies `function` to each element. The names are those of an `Expression`: `"relu"`, `"exp"`, `"sqrt"` and so
    /// on.
    pub fn call(&self, function: &str) -> Self {
        expression(json!([function, "$0"]), [self])
    }

    /// Reduces the rows of each node's incoming edges to one row for that node.
    pub fn reduce(&self, reduce: Reduce) -> Self {
        self.apply(Layer::new("Scatter").option("reduce", json!(reduce)))
    }

    /// Splits the columns into `heads` equal groups, and reduces each group to one column.
    pub fn reduce_columns(&self, reduce: Reduce, heads: usize) -> Self {
        self.apply(Layer::new("ReduceColumns").option("reduce", json!(reduce)).option("heads", heads))
    }

    /// Takes the softmax over each node's incoming edges, separately for each column.
    pub fn edge_softmax(&self) -> Self {
        self.apply(Layer::new("EdgeSoftmax"))
    }

    /// Appends the layers that this value depends on and then its own layer, each once. Returns its own layer's name.
    fn write(&self, layers: &mut Vec<Json>, names: &mut BTreeMap<*const Source, String>) -> String {
        let (layer, inputs) = match (&*self.0, names.get(&Arc::as_ptr(&self.0))) {
            (_, Some(name)) => return name.clone(),
            (Source::Input(position), _) => return format!("${position}"),
            (Source::Layer(layer, inputs), _) => (layer, inputs),
        };
        let inputs: Vec<_> = inputs.iter().map(|input| input.write(layers, names)).collect();
        let mut layer = layer.clone().option("inputs", inputs);
        // Several layers may share weights, but not a name.
        if let Some(name) = layer.0.remove("name") {
            layer.0.entry("weights").or_insert(name);
        }
        let name = format!("_{}", layers.len());
        layers.push(layer.into());
        names.insert(Arc::as_ptr(&self.0), name.clone());
        name
    }
}

impl Layer {
    /// Creates a layer that computes `output`. See [`custom`](crate::custom).
    pub fn custom(output: &Value) -> Self {
        let mut layers = Vec::new();
        output.apply(Self::new("Identity")).write(&mut layers, &mut BTreeMap::new());
        Self::new("Block").option("layers", layers)
    }

    /// Appends the layer's operations on `inputs` to `program`, outside any model. Returns its output.
    pub(crate) fn write_without_weights(&self, program: &mut Program, inputs: &[ir::Value]) -> Result<ir::Value> {
        let (context, weights, args) = (&mut Context::default(), &Weights::new(), Args(&self.0));
        let mut scope = Scope {
            program,
            args,
            inputs: Vec::new(),
            graph: Adjacency::main(),
            context,
            weights,
            prefix: String::new(),
        };
        let inputs = inputs.iter().map(|&input| Some(Named::Rows(input))).collect();
        scope.nested("loss", &self.0, inputs, Adjacency::main())?.rows()
    }
}

fn expression<const N: usize>(tree: Json, inputs: [&Value; N]) -> Value {
    Value::from_layer(Layer::new("Expression").option("expression", tree), inputs.map(Value::clone))
}

macro_rules! operator {
    ($name:ident $method:ident: $($left:ty, $right:ty => |$a:ident, $b:ident| $body:expr;)*) => {$(
        impl std::ops::$name<$right> for $left {
            type Output = Value;

            fn $method(self, other: $right) -> Value {
                let ($a, $b) = (self, other);
                $body
            }
        }
    )*};
}

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        operator!($name $method:
            &Value, &Value => |a, b| expression(json!([stringify!($method), "$0", "$1"]), [a, b]);
            &Value, f64 => |a, b| expression(json!([stringify!($method), "$0", b]), [a]);
            f64, &Value => |a, b| expression(json!([stringify!($method), a, "$0"]), [b]);
            &Value, Value => |a, b| std::ops::$name::$method(a, &b);
            Value, &Value => |a, b| std::ops::$name::$method(&a, b);
            Value, Value => |a, b| std::ops::$name::$method(&a, &b);
            Value, f64 => |a, b| std::ops::$name::$method(&a, b);
            f64, Value => |a, b| std::ops::$name::$method(a, &b);
        );
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);
