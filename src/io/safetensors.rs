//! Safetensors: weights, with what else a model's file holds, and graphs.

use std::collections::{BTreeMap, HashMap};

use half::{bf16, f16};
use npyz::TypeChar;
use safetensors::tensor::{Dtype, SafeTensorError, SafeTensors, TensorView};

use super::arrays::under_stored_names;
use super::{Array, graph_from_arrays};
use crate::error::{Error, Result, ensure, error};
use crate::graph::{Aliases, Graph};
use crate::nn::{Attachments, Tensor, Weights};

/// The tensor of bytes that holds a sample.
const SAMPLE: &str = "wgnn.sample";
/// The metadata key of a trained model's names, or if they are very long, the tensor of bytes that holds them.
pub const NAMES: &str = "wgnn.names";
/// A header holds at most 100 MB, and escaping can double a text. Longer names become a tensor.
const MOST_NAME_BYTES_IN_HEADER: usize = 32 << 20;

pub fn parse(bytes: &[u8]) -> Result<(Weights, Attachments)> {
    ensure!(
        !matches!(bytes, [b'P', b'K', 3, 4, ..] | [0x80, 2, 0x8A, ..]),
        "this is a PyTorch pickle, which is never loaded; save it with `safetensors.torch.save_file(model.state_dict(), path)`"
    );
    let (_, metadata) = SafeTensors::read_metadata(bytes).map_err(damaged)?;
    let mut metadata: BTreeMap<_, _> = metadata.metadata().clone().into_iter().flatten().collect();
    let (mut weights, mut sample) = (Weights::new(), None);
    for (name, view) in SafeTensors::deserialize(bytes).map_err(damaged)?.iter() {
        let values = match view.dtype() {
            Dtype::U8 if name == SAMPLE => {
                sample = Some(view.data().to_vec());
                continue;
            }
            Dtype::U8 if name == NAMES => {
                let text = str::from_utf8(view.data()).map_err(|cause| error!(Input, "{NAMES}: {cause}"))?;
                metadata.insert(NAMES.to_owned(), text.to_owned());
                continue;
            }
            Dtype::F32 => decode(view.data(), f32::from_le_bytes),
            Dtype::F64 => decode(view.data(), |bytes| f64::from_le_bytes(bytes) as f32),
            Dtype::F16 => decode(view.data(), |bytes| f16::from_le_bytes(bytes).to_f32()),
            Dtype::BF16 => decode(view.data(), |bytes| bf16::from_le_bytes(bytes).to_f32()),
            Dtype::I64 => decode(view.data(), |bytes| i64::from_le_bytes(bytes) as f32),
            other => return Err(error!(Input, "weight `{name}`: expected floating-point numbers, found {other:?}")),
        };
        weights.0.insert(name.to_owned(), Tensor { shape: view.shape().to_vec(), values });
    }
    Ok((weights, Attachments { sample, metadata }))
}

fn damaged(cause: SafeTensorError) -> Error {
    error!(Input, "expected a safetensors file, found one that is truncated or damaged ({cause})")
}

/// Tensors under PyG's field names.
pub fn graph(bytes: &[u8], aliases: Option<&Aliases>) -> Result<Graph> {
    let tensors = SafeTensors::deserialize(bytes).map_err(damaged)?.tensors();
    // NumPy, whose types the arrays have, lacks this one.
    let widen = |view: &TensorView| {
        (view.dtype() == Dtype::BF16).then(|| decode(view.data(), |bytes| bf16::from_le_bytes(bytes).to_f32()))
    };
    let widened: Vec<_> = tensors.iter().map(|(_, view)| widen(view)).collect();
    let arrays = tensors.iter().zip(&widened).map(|((name, view), widened)| {
        let as_kind = |kind| Array::little_endian(view.shape(), view.data(), kind, view.dtype().bitsize() / 8);
        let array = match (view.dtype(), widened) {
            (_, Some(values)) => Array::of_floats(view.shape(), values),
            (Dtype::BOOL, _) => as_kind(TypeChar::Bool),
            (Dtype::U8 | Dtype::U16 | Dtype::U32 | Dtype::U64, _) => as_kind(TypeChar::Uint),
            (Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64, _) => as_kind(TypeChar::Int),
            (Dtype::F16 | Dtype::F32 | Dtype::F64, _) => as_kind(TypeChar::Float),
            (other, _) => Err(error!(Input, "expected real numbers, found {other:?}")),
        };
        (name.clone(), array)
    });
    graph_from_arrays(under_stored_names(arrays.collect(), aliases))
}

fn decode<const SIZE: usize>(data: &[u8], element: impl Fn([u8; SIZE]) -> f32) -> Vec<f32> {
    data.as_chunks().0.iter().copied().map(element).collect()
}

pub fn encode(weights: &Weights, sample: Option<&[u8]>, mut metadata: HashMap<String, String>) -> Result<Vec<u8>> {
    let are_long = metadata.get(NAMES).is_some_and(|names| names.len() > MOST_NAME_BYTES_IN_HEADER);
    let long_names = are_long.then(|| metadata.remove(NAMES)).flatten();
    let failed = |cause| error!(Internal, "cannot encode the weights: {cause}");
    let bytes_of = |tensor: &Tensor| tensor.values.iter().flat_map(|value| value.to_le_bytes()).collect();
    let data: Vec<Vec<u8>> = weights.0.values().map(bytes_of).collect();
    let views = weights.0.iter().zip(&data).map(|((name, tensor), bytes)| {
        Ok((name.as_str(), TensorView::new(Dtype::F32, tensor.shape.clone(), bytes).map_err(failed)?))
    });
    let attached = [(SAMPLE, sample), (NAMES, long_names.as_deref().map(str::as_bytes))].into_iter();
    let attached = attached.filter_map(|(name, bytes)| Some((name, bytes?)));
    let attached =
        attached.map(|(name, bytes)| Ok((name, TensorView::new(Dtype::U8, vec![bytes.len()], bytes).map_err(failed)?)));
    safetensors::serialize(views.chain(attached).collect::<Result<Vec<_>>>()?, Some(metadata)).map_err(failed)
}
