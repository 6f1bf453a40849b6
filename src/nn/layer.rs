//! One entry of a model's description.

use serde_json::{Map, Value};

/// A layer as `model.json` describes it: a PyG or `torch.nn` class, and that class's arguments.
///
/// A layer is not validated until it is passed to [`Model::new`](crate::Model::new).
///
/// ```
/// use wgnn::Layer;
///
/// let attention = Layer::gat(16, 8).named("conv1").option("heads", 4);
/// let activation = Layer::new("LeakyReLU").option("negative_slope", 0.1);
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Layer(pub(crate) Map<String, Value>);

impl Layer {
    /// Creates a layer of any type, such as `"ReLU"` or `"global_mean_pool"`.
    pub fn new(layer_type: &str) -> Self {
        Self(Map::new()).option("type", layer_type)
    }

    /// PyG's `GCNConv`.
    pub fn gcn(in_channels: usize, out_channels: usize) -> Self {
        Self::new("GCNConv").channels(in_channels, out_channels)
    }

    /// PyG's `SAGEConv`.
    pub fn sage(in_channels: usize, out_channels: usize) -> Self {
        Self::new("SAGEConv").channels(in_channels, out_channels)
    }

    /// PyG's `GATConv`.
    pub fn gat(in_channels: usize, out_channels: usize) -> Self {
        Self::new("GATConv").channels(in_channels, out_channels)
    }

    /// PyG's `GINConv`, around a network of row-wise layers.
    pub fn gin(nn: impl IntoIterator<Item = Self>) -> Self {
        Self::new("GINConv").option("nn", Value::from_iter(nn))
    }

    /// `torch.nn.Linear`.
    pub fn linear(in_features: usize, out_features: usize) -> Self {
        Self::new("Linear").option("in_features", in_features).option("out_features", out_features)
    }

    /// Sets the prefix of the layer's weights, by which later layers also name its output.
    pub fn named(self, name: &str) -> Self {
        self.option("name", name)
    }

    /// Names the earlier layers or graph fields that the layer reads, in place of the previous layer.
    pub fn inputs<'a>(self, names: impl IntoIterator<Item = &'a str>) -> Self {
        self.option("inputs", Value::from_iter(names))
    }

    /// Sets the argument `name` of the layer's class to `value`.
    pub fn option(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0.insert(name.to_owned(), value.into());
        self
    }

    fn channels(self, in_channels: usize, out_channels: usize) -> Self {
        self.option("in_channels", in_channels).option("out_channels", out_channels)
    }
}

impl From<Layer> for Value {
    fn from(layer: Layer) -> Self {
        Self::Object(layer.0)
    }
}
