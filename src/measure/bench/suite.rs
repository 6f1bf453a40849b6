//! The versioned suite, and its scores.
//!
//! A change to a workload, to a reference time or to the lists below needs the next [`Suite::VERSION`].

use serde::{Deserialize, Serialize};

use super::run::{Measurement, Mode, Score};
use crate::timing::{Estimate, rounded};

/// The score of a device that takes just the reference times.
const REFERENCE_SCORE: f64 = 1000.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tier {
    Quick,
    Standard,
    /// Each workload's rows take 512 MiB, far beyond any cache.
    Large,
}

/// Scores compare only if all of this is the same.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suite {
    pub version: u32,
    pub tier: Tier,
    pub half: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Category {
    Sparse,
    Dense,
    Inference,
    Latency,
    Training,
}

impl Category {
    pub const ALL: [Self; 5] = [Self::Sparse, Self::Dense, Self::Inference, Self::Latency, Self::Training];

    pub fn name(self) -> &'static str {
        match self {
            Self::Sparse => "sparse kernels",
            Self::Dense => "dense kernels",
            Self::Inference => "model inference",
            Self::Latency => "small-graph latency",
            Self::Training => "training",
        }
    }

    pub(super) fn mode(self) -> Mode {
        match self {
            Self::Sparse | Self::Dense => Mode::Kernel,
            Self::Inference | Self::Latency => Mode::Call,
            Self::Training => Mode::Epoch,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Member {
    pub category: Category,
    /// An operation, or a built-in model.
    pub name: &'static str,
    pub width: u32,
    pub graph: &'static str,
    /// About what two Zen 5 cores take.
    pub reference_ms: f64,
}

const fn member(category: Category, name: &'static str, width: u32, graph: &'static str, reference_ms: f64) -> Member {
    Member { category, name, width, graph, reference_ms }
}

// At width 256 each of these fits WebGPU's default binding of 128 MiB.
const UNIFORM: &str = "uniform:nodes=65536,edges=1000000,seed=1";
const RMAT: &str = "rmat:nodes=65536,edges=1000000,seed=1";
const GRID: &str = "grid:nodes=102400";
const STAR: &str = "star:nodes=100001";
const BATCH: &str = "batch:graphs=5000,size=20,seed=1";
const MESH: &str = "grid:nodes=16384";
const MEDIUM: &str = "rmat:nodes=16384,edges=250000,seed=1";
const CITATIONS: &str = "uniform:nodes=2708,edges=10556,seed=1";
const MOLECULE: &str = "batch:graphs=1,size=25,seed=1";
const LARGE_UNIFORM: &str = "uniform:nodes=2097152,edges=20000000,seed=1";
const LARGE_RMAT: &str = "rmat:nodes=2097152,edges=20000000,seed=1";

use Category::{Dense, Inference, Latency, Sparse, Training};

const QUICK: [Member; 19] = [
    member(Sparse, "spmm", 64, UNIFORM, 2.6),
    member(Sparse, "spmm", 64, RMAT, 2.4),
    member(Sparse, "spmm", 16, GRID, 0.39),
    member(Sparse, "attention", 64, RMAT, 5.2),
    member(Sparse, "sddmm", 64, RMAT, 6.1),
    member(Sparse, "softmax", 4, RMAT, 11.0),
    member(Dense, "gemm", 64, UNIFORM, 1.5),
    member(Dense, "gemm", 256, MEDIUM, 5.6),
    member(Dense, "outer", 64, UNIFORM, 2.3),
    member(Inference, "gcn", 64, RMAT, 11.0),
    member(Inference, "sage", 64, UNIFORM, 18.0),
    member(Inference, "gat", 64, RMAT, 20.0),
    member(Inference, "rgcn", 64, MEDIUM, 7.4),
    member(Inference, "mesh", 64, MESH, 30.0),
    member(Inference, "molecules", 64, BATCH, 24.0),
    member(Latency, "molecules", 64, MOLECULE, 0.022),
    member(Latency, "gcn", 16, CITATIONS, 0.087),
    member(Training, "sage", 64, MEDIUM, 13.0),
    member(Training, "gat", 64, MEDIUM, 31.0),
];

/// Beside [`QUICK`].
const STANDARD: [Member; 20] = [
    member(Sparse, "spmm", 16, UNIFORM, 0.96),
    member(Sparse, "spmm", 16, RMAT, 0.91),
    member(Sparse, "spmm", 64, GRID, 1.5),
    member(Sparse, "spmm", 64, STAR, 1.1),
    member(Sparse, "spmm", 64, BATCH, 1.2),
    member(Sparse, "spmm", 256, UNIFORM, 19.0),
    member(Sparse, "spmm", 256, RMAT, 10.0),
    member(Sparse, "attention", 64, UNIFORM, 5.7),
    member(Sparse, "attention", 64, STAR, 3.2),
    member(Sparse, "attention_sums", 64, RMAT, 6.3),
    member(Sparse, "sddmm", 64, UNIFORM, 5.7),
    member(Sparse, "softmax", 4, UNIFORM, 8.5),
    member(Dense, "gemm", 16, UNIFORM, 0.24),
    member(Dense, "gemm", 256, UNIFORM, 22.0),
    member(Dense, "row_norm", 64, UNIFORM, 10.0),
    member(Inference, "sage", 256, MEDIUM, 31.0),
    member(Inference, "gat", 64, UNIFORM, 20.0),
    member(Latency, "gat", 64, CITATIONS, 0.73),
    member(Training, "gcn", 64, RMAT, 45.0),
    member(Training, "gcn", 16, CITATIONS, 0.53),
];

const LARGE: [Member; 6] = [
    member(Sparse, "spmm", 64, LARGE_UNIFORM, 140.0),
    member(Sparse, "spmm", 64, LARGE_RMAT, 110.0),
    member(Sparse, "attention", 64, LARGE_RMAT, 260.0),
    member(Dense, "gemm", 64, LARGE_UNIFORM, 45.0),
    member(Inference, "gcn", 64, LARGE_UNIFORM, 490.0),
    member(Training, "gcn", 64, LARGE_UNIFORM, 1700.0),
];

impl Suite {
    pub const VERSION: u32 = 1;
    pub const OVERALL: &str = "overall";

    /// Ordered by category.
    pub(super) fn members(self) -> Vec<Member> {
        let mut members = match self.tier {
            Tier::Quick => QUICK.to_vec(),
            Tier::Standard => [&QUICK[..], &STANDARD].concat(),
            Tier::Large => LARGE.to_vec(),
        };
        members.sort_by_key(|member| member.category as u8);
        members
    }

    /// A category has a score if all its workloads were timed, and the overall score needs every category.
    pub(super) fn scores(self, results: &[Measurement]) -> Vec<Score> {
        let members = self.members();
        let categories = Category::ALL.into_iter().filter(|&own| members.iter().any(|member| member.category == own));
        let of_category = |category: Category| {
            let own = results.iter().filter(|result| result.category == Some(category));
            let speed = |result: &Measurement| {
                Some(result.estimate().recip().around(REFERENCE_SCORE * result.reference_ms? / result.tuned_ms))
            };
            let speeds = Vec::from_iter(own.filter_map(speed));
            let is_whole = speeds.len() == members.iter().filter(|member| member.category == category).count();
            (category.name(), Estimate::geometric_mean(&speeds).filter(|_| is_whole))
        };
        let parts = Vec::from_iter(categories.map(of_category));
        let overall = parts.iter().map(|part| part.1).collect::<Option<Vec<_>>>();
        let named = [(Self::OVERALL, overall.and_then(|all| Estimate::geometric_mean(&all)))].into_iter().chain(parts);
        let score = |(name, estimate): (&str, Option<Estimate>)| {
            let [value, low, high] = estimate.map(|own| [own.value, own.low, own.high].map(rounded))?;
            Some(Score { name: name.to_owned(), estimate: Estimate { value, low, high } })
        };
        named.filter_map(score).collect()
    }
}

impl std::fmt::Display for Suite {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let tier = format!("{:?}", self.tier).to_lowercase();
        write!(f, "suite {}, {tier}{}", self.version, if self.half { ", f16" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn categories_weigh_the_same_and_a_missing_workload_leaves_no_score() {
        let suite = Suite { version: Suite::VERSION, tier: Tier::Quick, half: false };
        let result = |member: Member| Measurement {
            category: Some(member.category),
            reference_ms: Some(member.reference_ms),
            tuned_ms: member.reference_ms / if member.category == Latency { 32.0 } else { 1.0 },
            ..Measurement::default()
        };
        let results = Vec::from_iter(suite.members().into_iter().map(result));
        let values = |results| Vec::from_iter(suite.scores(results).into_iter().map(|score| score.estimate.value));
        assert_eq!(values(&results), [2000.0, 1000.0, 1000.0, 1000.0, 32_000.0, 1000.0]);
        assert_eq!(values(&results[1..]), [1000.0, 1000.0, 32_000.0, 1000.0]);
    }
}
