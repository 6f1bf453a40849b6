//! How devices share a model's work, and what came of it.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure};
use crate::passes::Shared;

/// What is split over [several devices](crate::Device::several).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Strategy {
    /// Whichever is predicted to be fastest, which may be one device alone.
    #[default]
    Auto,
    /// The nodes. Devices send each other the rows that their edges lead from.
    Graph,
    /// The columns of the features up to the first product, and after it the nodes.
    Feature,
    /// The weight matrices.
    Tensor,
    /// The layers, through which the nodes pass in micro-batches.
    Pipeline,
    /// The nodes over groups of devices, and the features' columns within each group.
    Hybrid,
}

impl Strategy {
    pub(crate) const SPLITS: [Self; 5] = [Self::Graph, Self::Feature, Self::Tensor, Self::Pipeline, Self::Hybrid];

    pub(crate) fn shared(self) -> Shared {
        match self {
            Self::Auto | Self::Graph => Shared::ByRows,
            Self::Feature | Self::Hybrid => Shared::ByColumns,
            Self::Tensor | Self::Pipeline => Shared::Not,
        }
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// How the rows that devices send each other's edges travel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HaloPrecision {
    /// Exactly.
    #[default]
    F32,
    /// In half precision, scaled so that nothing overflows.
    F16,
    /// In 8 bits, with a scale for each row.
    Int8,
}

/// Where the devices keep the features that sampled batches read most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HotRows {
    /// All keep the same rows, and each takes any examples.
    Copied,
    /// Each takes the examples of its own part of the graph, and keeps the rows that those read.
    Spread,
}

/// What gathers an adapter's rows into messages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Packing {
    Kernel,
    Host,
}

/// Settings for [several devices](crate::Device::several), given to [`Options::sharing`](crate::Options::sharing).
///
/// The defaults give one device's answer. The settings that trade accuracy for traffic say so.
#[derive(Clone, Debug, Serialize)]
pub struct Sharing {
    pub(crate) strategy: Strategy,
    pub(crate) micro_batches: usize,
    pub(crate) halo: HaloPrecision,
    pub(crate) staleness: usize,
    pub(crate) gradient_share: f64,
    pub(crate) local_steps: usize,
    pub(crate) hot_rows: Option<HotRows>,
    /// By default whichever is measured to be faster. Ranks may differ in it.
    #[serde(skip)]
    pub(crate) packing: Option<Packing>,
    /// Each node's device. Only the first rank's counts.
    #[serde(skip)]
    pub(crate) owners: Option<Arc<Vec<u32>>>,
}

impl Default for Sharing {
    fn default() -> Self {
        Self {
            strategy: Strategy::Auto,
            micro_batches: 4,
            halo: HaloPrecision::F32,
            staleness: 0,
            gradient_share: 1.0,
            local_steps: 1,
            hot_rows: None,
            packing: None,
            owners: None,
        }
    }
}

impl Sharing {
    const MOST_MICRO_BATCHES: usize = 256;

    /// The strategy that is predicted to be fastest, with everything sent exactly.
    pub fn new() -> Self {
        Self::default()
    }

    /// What is split.
    pub fn strategy(self, strategy: Strategy) -> Self {
        Self { strategy, ..self }
    }

    /// Each node's device, counted from 0, in place of a partition that wgnn makes. Types follow each other by name.
    pub fn parts(self, owners: &[u32]) -> Self {
        Self { owners: Some(Arc::new(owners.to_vec())), ..self }
    }

    /// The number of a pipeline's micro-batches. The default is 4.
    pub fn micro_batches(self, micro_batches: usize) -> Self {
        Self { micro_batches, ..self }
    }

    /// Less than `f32` trades accuracy for traffic.
    pub fn halo(self, halo: HaloPrecision) -> Self {
        Self { halo, ..self }
    }

    /// In training on the whole graph, uses each halo for `steps` more steps. It trades accuracy for traffic.
    pub fn staleness(self, steps: usize) -> Self {
        Self { staleness: steps, ..self }
    }

    /// In training, sends only this share of each gradient, its largest elements, and adds the rest to the next
    /// step's. It trades accuracy for traffic. An element takes twice the room, so a half or more sends all.
    pub fn gradient_share(self, gradient_share: f64) -> Self {
        Self { gradient_share, ..self }
    }

    /// In sampled training, lets each device take `local_steps` steps on its own before the weights are averaged. More
    /// than 1 trades accuracy for traffic.
    pub fn local_steps(self, local_steps: usize) -> Self {
        Self { local_steps, ..self }
    }

    /// For sampled training with a [cache](crate::Batches::cache). By default a few steps of each are timed.
    pub fn hot_rows(self, hot_rows: HotRows) -> Self {
        Self { hot_rows: Some(hot_rows), ..self }
    }

    /// Whether its strategy allows the ranks to take batches of nodes.
    pub(crate) fn is_by_nodes(&self) -> bool {
        matches!(self.strategy, Strategy::Auto | Strategy::Graph)
    }

    /// Whether it has a setting that says nothing unless the nodes are split.
    pub(crate) fn implies_halos(&self) -> bool {
        self.owners.is_some() || self.halo != HaloPrecision::F32 || self.staleness > 0 || self.gradient_share < 1.0
    }

    /// For the scores of a run, which are those of the model as anyone would run it.
    pub(crate) fn exact(&self) -> Self {
        let is_by_graph = self.strategy == Strategy::Auto && self.implies_halos();
        let strategy = if is_by_graph { Strategy::Graph } else { self.strategy };
        Self { strategy, halo: HaloPrecision::F32, ..self.clone().for_one_pass() }
    }

    /// Without what only training's steps use.
    pub(crate) fn for_one_pass(self) -> Self {
        Self { staleness: 0, gradient_share: 1.0, local_steps: 1, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let (most, found, share) = (Self::MOST_MICRO_BATCHES, self.micro_batches, self.gradient_share);
        ensure!((1..=most).contains(&found), "expected 1 to {most} micro-batches, found {found}");
        ensure!(share > 0.0 && share <= 1.0, "expected a share of the gradients above 0 and up to 1, found {share}");
        ensure!(self.local_steps > 0, "expected 1 or more local steps, found 0");
        Ok(())
    }
}

/// How several devices shared some work. Bytes are those that they sent each other.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Teamwork {
    /// `one device`, `data-parallel`, or the name of a [`Strategy`].
    pub strategy: String,
    /// Those that were lost, and whose work the others took over.
    pub lost: Vec<String>,
    /// Of a session's latest run, or of a trainer's steps.
    pub sent_bytes: u64,
    /// The halos among them.
    pub halo_bytes: u64,
    /// The gradients and averaged weights among them.
    pub gradient_bytes: u64,
    /// What `sent_bytes` was expected to be.
    pub predicted_bytes: u64,
    /// In sampled training with a cache.
    pub hot_rows: Option<HotRows>,
}
