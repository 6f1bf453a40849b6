//! A list of layers with their weights, and the program that they write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::args::Args;
use super::scope::{ANY_WIDTH, Scope};
use super::{Layer, Weights};
use crate::error::{Place, Result, ensure, error};
use crate::graph::{Graph, is_edge_field};
use crate::ir::{Adjacency, Expr, Program, Rows, Value};

/// A trained network. It never changes, and clones share their data.
///
/// ```
/// use wgnn::{Layer, Model, Weights, ndarray::array};
///
/// let weights = Weights::new().with("conv.lin.weight", &array![[1.0, -1.0]]).with("conv.bias", &array![0.5]);
/// let model = Model::new([Layer::gcn(2, 1).named("conv"), Layer::new("ReLU")], weights)?;
/// # Ok::<(), wgnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Model {
    pub(crate) layers: Arc<[Layer]>,
    pub(crate) weights: Arc<Weights>,
}

impl Model {
    /// Checks every layer's arguments and weights.
    pub fn new(layers: impl IntoIterator<Item = Layer>, weights: Weights) -> Result<Self> {
        let model = Self { layers: layers.into_iter().collect(), weights: Arc::new(weights) };
        let (_, used) = model.write(&|_| Ok(ANY_WIDTH))?;
        let names = model.weights.0.keys().map(String::as_str);
        let unused: Vec<_> =
            names.filter(|name| !used.contains(*name) && !name.ends_with("num_batches_tracked")).collect();
        if !unused.is_empty() {
            log::warn!("no layer reads these weights, so the description may be incomplete: {}", unused.join(", "));
        }
        Ok(model)
    }

    /// The operations as the layers write them, for graphs with fields as wide as this one's.
    pub(crate) fn program(&self, graph: &Graph) -> Result<Program> {
        let (program, _) = self.write(&|field| Ok(graph.stored_field(field)?.values.width()))?;
        program.verify()?;
        Ok(program)
    }

    fn write(&self, width_of: &dyn Fn(&str) -> Result<usize>) -> Result<(Program, BTreeSet<String>)> {
        let mut writer = Writer {
            model: self,
            width_of,
            program: Program::default(),
            named: BTreeMap::new(),
            used: BTreeSet::new(),
        };
        let (mut last, mut names) = (None, BTreeSet::new());
        for (position, layer) in self.layers.iter().enumerate() {
            let (args, unnamed) = (Args(&layer.0), format!("_{position}"));
            let name = args.text("name", Some(&unnamed)).at(format_args!("layer {position}"))?;
            let place = if name == unnamed { format!("layer {position}") } else { format!("layer `{name}`") };
            ensure!(names.insert(name.to_owned()), "{place}: an earlier layer has the same name");
            last = Some(writer.layer(name, args, last).at(place)?);
        }
        let mut output = last.ok_or_else(|| error!(Input, "expected at least one layer, found none"))?;
        if writer.program[output].op.is_leaf() {
            output = writer.program.map(output, &[], Expr::Operand(0));
        }
        Ok((writer.program.ending_at(output), writer.used))
    }
}

struct Writer<'a> {
    model: &'a Model,
    width_of: &'a dyn Fn(&str) -> Result<usize>,
    program: Program,
    /// Layers' outputs, and the graph's fields that have been read.
    named: BTreeMap<String, Value>,
    used: BTreeSet<String>,
}

impl Writer<'_> {
    fn layer(&mut self, name: &str, args: Args, previous: Option<Value>) -> Result<Value> {
        self.program.layer = name.into();
        let inputs = if args.0.contains_key("inputs") {
            let input = |entry: &serde_json::Value| match entry.as_str() {
                Some(name) => self.value(name).map(Some),
                None if entry.is_null() => Ok(None),
                None => Err(error!(Input, "`inputs`: expected a name or null, found {entry}")),
            };
            args.list("inputs")?.iter().map(input).collect::<Result<_>>()?
        } else {
            vec![Some(previous.map_or_else(|| self.value("x"), Ok)?)]
        };
        let (program, weights, used, named) = (&mut self.program, &self.model.weights, &mut self.used, &mut self.named);
        let output =
            Scope { program, args, second: None, weights, used, named, prefix: format!("{name}.") }.build(&inputs)?;
        self.named.insert(name.to_owned(), output);
        Ok(output)
    }

    fn value(&mut self, name: &str) -> Result<Value> {
        if let Some(&value) = self.named.get(name) {
            return Ok(value);
        }
        let rows = if is_edge_field(name) { Rows::Edges(Adjacency::Edges) } else { Rows::Nodes };
        let value = self.program.input(name, rows, (self.width_of)(name)?);
        self.named.insert(name.to_owned(), value);
        Ok(value)
    }
}
