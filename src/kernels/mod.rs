//! Kernels as data. Each lists its legal configurations for a task, estimates their work, and records
//! dispatches. None sees a device.

mod all_pairs;
mod arrange;
mod attention;
mod attention_sums;
mod calibrate;
mod contract;
mod edge_softmax;
mod formula;
mod gemm;
mod gemm_cooperative;
mod io_copy;
mod kernel;
mod knn;
mod launch;
mod map;
mod max_k;
mod operation;
mod outer;
mod pieces;
mod row_norm;
mod sddmm;
mod segment_gemm;
mod shader;
mod spmm;
mod stack;
mod take;
mod task;
mod team;
mod work;

pub use arrange::arrange;
pub use calibrate::Probe;
pub use io_copy::io_copy;
pub use kernel::{Capabilities, Choice, Config, Kernel, Matrices};
pub use launch::{Launch, Operands};
pub use operation::{Operation, Sizes};
pub(crate) use shader::source;
pub use shader::{Reflection, Shader, Source};
pub use take::take;
pub use task::Task;
pub use work::Work;

use crate::error::{Result, error};

/// Every kernel. Tests, the tuner and benchmarks all walk this list.
pub static KERNELS: &[&Kernel] = &[
    &spmm::ROWS,
    &spmm::COLUMNS,
    &spmm::MERGE,
    &spmm::STAGED,
    &spmm::STAGED_SUBGROUP,
    &spmm::EDGES,
    &spmm::EDGES_SUBGROUP,
    &spmm::NAIVE,
    &attention::ROWS,
    &attention_sums::KERNEL,
    &sddmm::DOT,
    &sddmm::DOT_SUBGROUP,
    &sddmm::ADD,
    &edge_softmax::PLAIN,
    &edge_softmax::SUBGROUP,
    &gemm::REGISTERS,
    &gemm::TILED,
    &gemm::BUFFERED,
    &gemm_cooperative::KERNEL,
    &gemm::NAIVE,
    &row_norm::PLAIN,
    &row_norm::SUBGROUP,
    &map::MAP,
    &formula::STORE,
    &formula::FOLD,
    &formula::FOLD_SUBGROUP,
    &formula::TRAVERSE,
    &segment_gemm::KERNEL,
    &max_k::TOP_K,
    &max_k::TOP_K_SUBGROUP,
    &max_k::SPMM,
    &max_k::GATHER,
    &outer::KERNEL,
    &outer::TILED,
    &knn::KERNEL,
    &stack::KERNEL,
    &all_pairs::KERNEL,
    &contract::KERNEL,
];

/// What suits a hardware GPU when nothing has been measured.
pub fn built_in_choice(task: &Task, device: &Capabilities) -> Result<Choice> {
    let preferred = match task.op {
        Operation::Spmm { .. } => spmm::preferred(task, device),
        Operation::Attention { .. } => attention::preferred(task),
        Operation::AttentionSums { .. } => attention_sums::preferred(task),
        Operation::Sddmm { .. } | Operation::EdgeAdd => sddmm::preferred(task, device),
        Operation::Softmax => edge_softmax::preferred(task, device),
        Operation::Gemm { .. } => gemm::preferred(task, device),
        Operation::RowNorm { .. } => row_norm::preferred(task, device),
        Operation::Map => map::preferred(),
        Operation::Formula | Operation::Fold { .. } | Operation::Traverse { .. } => formula::preferred(task, device),
        Operation::SegmentGemm { .. } => segment_gemm::preferred(task, device),
        Operation::TopK { .. } | Operation::MaxkSpmm { .. } => max_k::preferred(task, device),
        Operation::MaxkGather { .. } => max_k::preferred_gather(task),
        Operation::Outer { .. } => outer::preferred(task, device),
        Operation::Knn { .. } => knn::preferred(),
        Operation::AllPairs { .. } => all_pairs::preferred(),
        Operation::Contract { .. } => contract::preferred(task),
        Operation::Stack => stack::preferred(),
    };
    if preferred.is_legal(task, device) {
        return Ok(preferred.simplest_for(task));
    }
    let plain = Capabilities { matrices: Matrices::NONE, ..*device };
    let nearest = Choice::legal(task, &plain).min_by_key(|choice| choice.distance(&preferred));
    nearest.ok_or_else(|| error!(OutOfMemory, "no kernel can run {task} within this adapter's limits; use the CPU"))
}
