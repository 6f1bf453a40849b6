//! Weights as safetensors, with the model's description in the metadata if there is one.

use half::{bf16, f16};
use safetensors::tensor::{Dtype, SafeTensors, TensorView};

use crate::error::{Result, ensure, error};
use crate::nn::{Tensor, Weights};

const DESCRIPTION_KEY: &str = "wgnn.model";

pub fn parse(bytes: &[u8]) -> Result<(Weights, Option<String>)> {
    ensure!(
        !matches!(bytes, [b'P', b'K', 3, 4, ..] | [0x80, 2, 0x8A, ..]),
        "this is a PyTorch pickle, which is never loaded; save it with `safetensors.torch.save_file(model.state_dict(), path)`"
    );
    let damaged =
        |cause| error!(Input, "expected a safetensors file, found one that is truncated or damaged ({cause})");
    let (_, metadata) = SafeTensors::read_metadata(bytes).map_err(damaged)?;
    let mut weights = Weights::new();
    for (name, view) in SafeTensors::deserialize(bytes).map_err(damaged)?.iter() {
        let values = match view.dtype() {
            Dtype::F32 => decode(view.data(), f32::from_le_bytes),
            Dtype::F64 => decode(view.data(), |bytes| f64::from_le_bytes(bytes) as f32),
            Dtype::F16 => decode(view.data(), |bytes| f16::from_le_bytes(bytes).to_f32()),
            Dtype::BF16 => decode(view.data(), |bytes| bf16::from_le_bytes(bytes).to_f32()),
            Dtype::I64 => decode(view.data(), |bytes| i64::from_le_bytes(bytes) as f32),
            other => return Err(error!(Input, "weight `{name}`: expected floating-point numbers, found {other:?}")),
        };
        weights.0.insert(name.to_owned(), Tensor { shape: view.shape().to_vec(), values });
    }
    Ok((weights, metadata.metadata().as_ref().and_then(|entries| entries.get(DESCRIPTION_KEY).cloned())))
}

fn decode<const SIZE: usize>(data: &[u8], element: impl Fn([u8; SIZE]) -> f32) -> Vec<f32> {
    data.as_chunks().0.iter().copied().map(element).collect()
}

pub fn encode(weights: &Weights, description: String) -> Result<Vec<u8>> {
    let failed = |cause| error!(Internal, "cannot encode the weights: {cause}");
    let bytes_of = |tensor: &Tensor| tensor.values.iter().flat_map(|value| value.to_le_bytes()).collect();
    let data: Vec<Vec<u8>> = weights.0.values().map(bytes_of).collect();
    let views = weights.0.iter().zip(&data).map(|((name, tensor), bytes)| {
        Ok((name, TensorView::new(Dtype::F32, tensor.shape.clone(), bytes).map_err(failed)?))
    });
    let metadata = [(DESCRIPTION_KEY.to_owned(), description)].into();
    safetensors::serialize(views.collect::<Result<Vec<_>>>()?, Some(metadata)).map_err(failed)
}
