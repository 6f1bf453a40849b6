//! What a kernel computes, with the sizes that belong to the model and not to the graph.

use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure, error};
use crate::ir::{PairForm, PairShape, Reduce, RowNorm};

const LARGEST_SIZE: u32 = 1 << 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "snake_case")]
pub enum Operation {
    /// An SpMM with `heads` weights per edge. With 0 it is unweighted.
    Spmm {
        reduce: Reduce,
        heads: u32,
    },
    Attention {
        heads: u32,
    },
    /// The walk of attention in training.
    AttentionSums {
        heads: u32,
    },
    Sddmm {
        heads: u32,
    },
    EdgeAdd,
    Softmax,
    Gemm {
        depth: u32,
    },
    RowNorm {
        kind: RowNorm,
    },
    Map,
    Formula,
    Fold {
        reduce: Reduce,
        heads: u32,
    },
    Traverse {
        reduce: Reduce,
    },
    /// A product by relation. Its graph has a row per relation, which lists the rows to multiply.
    SegmentGemm {
        depth: u32,
        blocks: u32,
    },
    TopK {
        k: u32,
    },
    MaxkSpmm {
        reduce: Reduce,
        heads: u32,
        k: u32,
    },
    /// The backward pass of MaxK's SpMM, which gathers `k` columns.
    MaxkGather {
        heads: u32,
        k: u32,
    },
    /// The gradient of a GEMM's weights. Its graph is as a segment GEMM's, with one row for a plain product.
    Outer {
        depth: u32,
        blocks: u32,
    },
    /// A nearest-neighbour search. Its graph has a row per cloud, which lists the points.
    Knn {
        k: u32,
    },
    Stack,
    /// Sums of products of small matrices.
    Contract {
        depth: u32,
    },
    /// All pairs within spans. Only the form that ranks has a `k`.
    AllPairs {
        form: PairForm,
        heads: u32,
        k: u32,
    },
}

/// The sizes that a user may give beside an operation's name.
#[derive(Clone, Copy, Default)]
pub struct Sizes {
    pub heads: Option<u32>,
    pub depth: Option<u32>,
    pub k: Option<u32>,
}

impl Operation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Spmm { .. } => "spmm",
            Self::Attention { .. } => "attention",
            Self::AttentionSums { .. } => "attention_sums",
            Self::Sddmm { .. } => "sddmm",
            Self::EdgeAdd => "edge_add",
            Self::Softmax => "softmax",
            Self::Gemm { .. } => "gemm",
            Self::RowNorm { .. } => "row_norm",
            Self::Map => "map",
            Self::Formula => "formula",
            Self::Fold { .. } => "fold",
            Self::Traverse { .. } => "traverse",
            Self::SegmentGemm { .. } => "segment_gemm",
            Self::TopK { .. } => "top_k",
            Self::MaxkSpmm { .. } => "maxk_spmm",
            Self::MaxkGather { .. } => "maxk_gather",
            Self::Outer { .. } => "outer",
            Self::Knn { .. } => "knn",
            Self::Stack => "stack",
            Self::Contract { .. } => "contract",
            Self::AllPairs { .. } => "all_pairs",
        }
    }

    pub fn heads(self) -> u32 {
        match self {
            Self::Spmm { heads, .. } | Self::Attention { heads } | Self::Sddmm { heads } => heads,
            Self::AttentionSums { heads } | Self::AllPairs { heads, .. } => heads,
            Self::Fold { heads, .. } | Self::MaxkSpmm { heads, .. } | Self::MaxkGather { heads, .. } => heads,
            _ => 0,
        }
    }

    pub fn depth(self) -> u32 {
        self.stated_depth().unwrap_or(0)
    }

    fn stated_depth(self) -> Option<u32> {
        match self {
            Self::Gemm { depth } | Self::Contract { depth } => Some(depth),
            Self::SegmentGemm { depth, .. } | Self::Outer { depth, .. } => Some(depth),
            _ => None,
        }
    }

    pub fn k(self) -> u32 {
        match self {
            Self::TopK { k } | Self::MaxkSpmm { k, .. } | Self::MaxkGather { k, .. } => k,
            Self::Knn { k } | Self::AllPairs { k, .. } => k,
            _ => 0,
        }
    }

    pub fn reduce(self) -> Reduce {
        match self {
            Self::Spmm { reduce, .. } | Self::Fold { reduce, .. } => reduce,
            Self::Traverse { reduce } | Self::MaxkSpmm { reduce, .. } => reduce,
            _ => Reduce::Sum,
        }
    }

    /// The usual form of an operation that a user names. A GEMM is square unless `depth` says otherwise.
    pub fn named(name: &str, width: u32, Sizes { heads, depth, k }: Sizes) -> Result<Self> {
        let (reduce, kept) = (Reduce::Sum, k.unwrap_or(width.min(16)));
        let attending = heads.unwrap_or(if width.is_multiple_of(16) { 4 } else { 1 });
        let all = [
            Self::Spmm { reduce, heads: heads.unwrap_or(1) },
            Self::Sddmm { heads: heads.unwrap_or(1) },
            Self::Softmax,
            Self::Attention { heads: attending },
            Self::AttentionSums { heads: attending },
            Self::Gemm { depth: depth.unwrap_or(width) },
            Self::RowNorm { kind: RowNorm::LogSoftmax },
            Self::EdgeAdd,
            Self::Map,
            Self::Formula,
            Self::Fold { reduce, heads: heads.unwrap_or(1) },
            Self::Traverse { reduce },
            Self::SegmentGemm { depth: depth.unwrap_or(width), blocks: 1 },
            Self::TopK { k: kept },
            Self::MaxkSpmm { reduce, heads: heads.unwrap_or(1), k: kept },
            Self::MaxkGather { heads: heads.unwrap_or(1), k: kept },
            Self::Outer { depth: depth.unwrap_or(width), blocks: 1 },
            Self::Knn { k: k.unwrap_or(16) },
            Self::Stack,
            Self::Contract { depth: depth.unwrap_or(8) },
            Self::AllPairs {
                form: if k.is_some() { PairForm::Best } else { PairForm::Weighted },
                heads: heads.unwrap_or(if k.is_some() { 1 } else { attending }),
                k: k.unwrap_or(0),
            },
        ];
        let op = all.into_iter().find(|op| op.name() == name);
        let op = op.ok_or_else(|| {
            error!(Input, "unknown operation `{name}`; expected one of {}", all.map(Self::name).join(", "))
        })?;
        ensure!(heads.is_none_or(|heads| heads == op.heads()), "{name} has no heads");
        ensure!(depth.is_none_or(|depth| depth == op.depth()), "{name} has no depth");
        ensure!(k.is_none_or(|k| k == op.k()), "{name} has no k");
        op.check(width).map(|()| op)
    }

    /// Validates sizes that come from a command line or a file.
    pub fn check(self, width: u32) -> Result<()> {
        let depth = self.stated_depth().unwrap_or(1);
        for size in [width, depth] {
            ensure!(
                (1..=LARGEST_SIZE).contains(&size),
                "expected a width or depth from 1 to {LARGEST_SIZE}, found {size}"
            );
        }
        let needs_a_head = matches!(
            self,
            Self::Attention { .. } | Self::AttentionSums { .. } | Self::Sddmm { .. } | Self::Fold { .. }
        );
        let heads = self.heads().max((!needs_a_head).into());
        ensure!(width.is_multiple_of(heads), "{heads} heads cannot share {width} columns equally");
        if let Self::TopK { k } | Self::MaxkSpmm { k, .. } | Self::MaxkGather { k, .. } | Self::Knn { k } = self {
            let most = if let Self::Knn { .. } = self { LARGEST_SIZE } else { width };
            ensure!((1..=most).contains(&k), "expected a k from 1 to {most}, found {k}");
        }
        match self {
            Self::MaxkSpmm { reduce, heads, .. } => {
                ensure!(reduce.is_linear() && heads <= 1, "maxk_spmm is a sum or a mean, with one head at most");
            }
            Self::AllPairs { form, heads, k } => {
                let shape = PairShape { form, heads: heads as usize, width: width as usize, k: k as usize };
                ensure!(
                    shape.is_valid() && k <= LARGEST_SIZE,
                    "all_pairs takes whole vectors for each head, and ranks with one"
                );
            }
            Self::MaxkGather { heads, .. } => {
                ensure!(heads <= 1, "maxk_gather has one head at most");
            }
            Self::SegmentGemm { blocks, .. } | Self::Outer { blocks, .. } if blocks != 1 => {
                let is_whole = |size: u32| u64::from(size).is_multiple_of(4 * u64::from(blocks));
                ensure!(is_whole(depth) && is_whole(width), "each of {blocks} blocks must hold whole vectors");
            }
            _ => {}
        }
        Ok(())
    }

    pub fn walks_a_graph(self) -> bool {
        !matches!(self, Self::Gemm { .. } | Self::RowNorm { .. } | Self::Map | Self::Stack)
            && !matches!(self, Self::Formula | Self::Fold { .. } | Self::TopK { .. } | Self::AllPairs { .. })
    }

    /// Whether the rows that the operation reads may be stored in half precision. Rows that are read by element, or
    /// ranked, never are.
    pub fn reads_halves(self) -> bool {
        !matches!(self, Self::Softmax | Self::EdgeAdd | Self::Stack | Self::MaxkGather { .. } | Self::Outer { .. })
            && !matches!(self, Self::AllPairs { .. } | Self::Contract { .. })
            && !matches!(
                self,
                Self::TopK { .. } | Self::MaxkSpmm { .. } | Self::Knn { .. } | Self::AttentionSums { .. }
            )
    }
}
