//! A graph from the caller's own arrays, by name.

use std::collections::BTreeMap;

use ndarray::{ArrayBase, ArrayView, CowArray, Data, Dimension, IxDyn, arr0};

use super::Array;
use super::arrays::{Arrays, graph_after, under_stored_names, with_arrays};
use crate::error::{Result, ensure};
use crate::graph::{Graph, stored_input, with_type};
use crate::nn::{Model, RowKind};

/// An array for [`Graph::from_arrays`]. It is made with `into()`, from a reference to an array or from a view, of
/// `f32`, `f64`, `i64`, `i32`, `u32` or `bool`.
///
/// Its first dimension counts its rows, and each row's values are flattened. A list of edges is 2 × E.
#[derive(Clone, Debug)]
pub struct InputArray<'a>(Values<'a>);

#[derive(Clone, Debug)]
enum Values<'a> {
    Floats(CowArray<'a, f32, IxDyn>),
    Doubles(CowArray<'a, f64, IxDyn>),
    Integers(CowArray<'a, i64, IxDyn>),
}

fn row_major<T: Clone, D: Dimension>(view: ArrayView<T, D>) -> CowArray<T, IxDyn> {
    match view.is_standard_layout() {
        true => view.into_dyn().into(),
        false => view.as_standard_layout().into_owned().into_dyn().into(),
    }
}

macro_rules! input_array_from {
    ($($element:ty: |$view:ident| $values:expr;)*) => {$(
        impl<'a, D: Dimension> From<ArrayView<'a, $element, D>> for InputArray<'a> {
            fn from($view: ArrayView<'a, $element, D>) -> Self {
                Self($values)
            }
        }
    )*};
}

input_array_from! {
    f32: |view| Values::Floats(row_major(view));
    f64: |view| Values::Doubles(row_major(view));
    i64: |view| Values::Integers(row_major(view));
    i32: |view| Values::Integers(row_major(view).mapv(i64::from).into());
    u32: |view| Values::Integers(row_major(view).mapv(i64::from).into());
    bool: |view| Values::Integers(row_major(view).mapv(i64::from).into());
}

impl<'a, S: Data, D: Dimension> From<&'a ArrayBase<S, D>> for InputArray<'a>
where
    Self: From<ArrayView<'a, S::Elem, D>>,
{
    fn from(array: &'a ArrayBase<S, D>) -> Self {
        array.view().into()
    }
}

impl InputArray<'_> {
    fn shape(&self) -> Vec<usize> {
        let shape = match &self.0 {
            Values::Floats(values) => values.shape(),
            Values::Doubles(values) => values.shape(),
            Values::Integers(values) => values.shape(),
        };
        if shape.len() > 2 { vec![shape[0], shape[1..].iter().product()] } else { shape.to_vec() }
    }

    fn as_array(&self) -> Result<Array<'_>> {
        match &self.0 {
            Values::Floats(values) => Array::of_floats(&self.shape(), values.as_slice().unwrap_or_default()),
            Values::Doubles(values) => Array::of_doubles(&self.shape(), values.as_slice().unwrap_or_default()),
            Values::Integers(values) => Array::of_integers(&self.shape(), values.as_slice().unwrap_or_default()),
        }
    }
}

fn by_name<'a>(given: &'a [(&str, InputArray)]) -> Result<Arrays<'a>> {
    let mut arrays = BTreeMap::new();
    for (name, array) in given {
        ensure!(arrays.insert((*name).to_owned(), array.as_array()).is_none(), "`{name}` is given twice");
    }
    Ok(arrays)
}

impl Graph {
    /// Creates a graph from arrays under PyG's names, as a `.npz` holds them. The values are copied once.
    ///
    /// An array that is not `x`, `edge_index` or `batch` and that does not suit the graph is an error only for a model
    /// that reads it.
    ///
    /// ```
    /// use wgnn::{Graph, ndarray::array};
    ///
    /// let (x, edge_index) = (array![[1.0f32], [2.0], [3.0]], array![[0i64, 1], [1, 2]]);
    /// let graph = Graph::from_arrays(&[("x", (&x).into()), ("edge_index", (&edge_index).into())])?;
    /// assert_eq!(graph.edges(), [(0, 1), (1, 2)]);
    /// # Ok::<(), wgnn::Error>(())
    /// ```
    pub fn from_arrays(arrays: &[(&str, InputArray)]) -> Result<Self> {
        graph_after(by_name(arrays)?, None)
    }

    /// As [`Self::from_arrays`]. A list of edges that equals that of `earlier` is shared with it, and not sorted again.
    pub fn from_arrays_after(earlier: &Self, arrays: &[(&str, InputArray)]) -> Result<Self> {
        graph_after(by_name(arrays)?, Some(earlier))
    }

    /// Sets each of these fields, as [`Self::with_field`] does. The nodes and the edges stay.
    pub fn with_arrays(self, arrays: &[(&str, InputArray)]) -> Result<Self> {
        with_arrays(&self, by_name(arrays)?)
    }
}

impl Model {
    /// Creates a graph from this model's [inputs](Self::inputs), under their names.
    ///
    /// A name that the model does not have is an error, and so are inputs that are missing. The graph is then as one
    /// from [`Self::new_graph`]. Nodes that have no input are counted by `num_nodes` or `num_nodes.TYPE`, or by their edges.
    pub fn graph(&self, inputs: &[(&str, InputArray)]) -> Result<Graph> {
        inputs.iter().try_for_each(|(name, _)| stored_input(self.aliases(), name).map(drop))?;
        let mut counts = BTreeMap::new();
        for (name, array) in inputs {
            let input = self.inputs().iter().find(|own| own.stored_name == self.field_name(name));
            if let (Some(RowKind::Nodes { node_type }), Some(&rows)) =
                (input.map(|own| &own.rows), array.shape().first())
            {
                counts.entry(with_type("num_nodes", node_type)).or_insert(rows);
            }
        }
        for own in self.node_types() {
            own.count
                .into_iter()
                .for_each(|count| _ = counts.entry(with_type("num_nodes", &own.name)).or_insert(count));
        }
        let counts = Vec::from_iter(counts.into_iter().map(|(name, count)| (name, arr0(count as i64))));
        let unstated = counts.iter().filter(|(count, _)| inputs.iter().all(|(name, _)| name != count));
        let counts = Vec::from_iter(unstated.map(|(name, count)| (name.as_str(), InputArray::from(count.view()))));
        let mut arrays = by_name(inputs)?;
        arrays.extend(by_name(&counts)?);
        let graph = match arrays.is_empty() {
            true => self.new_graph(self.node_types().iter().map(|own| (own.name.as_str(), 0))),
            false => graph_after(under_stored_names(arrays, Some(self.aliases())), None),
        };
        let graph = graph?.with_aliases(Some(self.aliases().clone()));
        self.missing_inputs(&graph, 1).map_or(Ok(graph), Err)
    }
}
