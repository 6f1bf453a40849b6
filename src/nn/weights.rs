//! A model's parameters, under PyG's names and shapes.

use std::collections::BTreeMap;

use ndarray::{ArrayD, AsArray, Dimension};

use crate::error::{Result, error};

/// Row-major values and their shape.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

impl Tensor {
    pub fn into_array(self) -> Result<ArrayD<f32>> {
        ArrayD::from_shape_vec(self.shape, self.values).map_err(|_| error!(Internal, "a tensor has the wrong length"))
    }
}

/// Named tensors, as in a PyTorch `state_dict`.
#[derive(Clone, Default, PartialEq)]
pub struct Weights(pub(crate) BTreeMap<String, Tensor>);

impl Weights {
    /// Creates an empty set of weights.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns each tensor with its name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, ndarray::ArrayViewD<'_, f32>)> {
        self.0.iter().filter_map(|(name, tensor)| {
            Some((name.as_str(), ndarray::ArrayViewD::from_shape(&tensor.shape[..], &tensor.values).ok()?))
        })
    }

    /// Adds or replaces a tensor, such as `conv1.lin.weight`.
    pub fn with<'a, D: Dimension>(mut self, name: &str, tensor: impl AsArray<'a, f32, D>) -> Self {
        let view = tensor.into();
        self.0.insert(name.to_owned(), Tensor { shape: view.shape().to_vec(), values: view.iter().copied().collect() });
        self
    }
}

impl std::fmt::Debug for Weights {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.0.iter().map(|(name, tensor)| (name, &tensor.shape))).finish()
    }
}
