//! How a model is trained.

use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use crate::error::{Result, ensure};
use crate::session::{Batches, Options};

/// What training makes small: a mean over the examples of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Loss {
    /// PyTorch's `cross_entropy`, of a score for each class.
    CrossEntropy,
    /// PyTorch's `binary_cross_entropy_with_logits`, of each column.
    BinaryCrossEntropy,
    /// PyTorch's `mse_loss`.
    MeanSquaredError,
}

/// How gradients change the weights. Each is as PyTorch defines it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Optimizer(pub(super) Rule);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "name", rename_all = "snake_case")]
pub enum Rule {
    Sgd { momentum: f64, dampening: f64, nesterov: bool },
    Adam { betas: [f64; 2], epsilon: f64, decoupled: bool },
}

impl Optimizer {
    /// `torch.optim.SGD`. Its defaults are 0, 0 and false.
    pub fn sgd(momentum: f64, dampening: f64, nesterov: bool) -> Self {
        Self(Rule::Sgd { momentum, dampening, nesterov })
    }

    /// `torch.optim.Adam`. Its defaults are `[0.9, 0.999]` and `1e-8`.
    pub fn adam(betas: [f64; 2], epsilon: f64) -> Self {
        Self(Rule::Adam { betas, epsilon, decoupled: false })
    }

    /// `torch.optim.AdamW`, whose weight decay shrinks the weights, and stays out of the averages.
    pub fn adam_w(betas: [f64; 2], epsilon: f64) -> Self {
        Self(Rule::Adam { betas, epsilon, decoupled: true })
    }
}

impl Default for Optimizer {
    /// Adam, with PyTorch's defaults.
    fn default() -> Self {
        Self::adam([0.9, 0.999], 1e-8)
    }
}

/// Settings of a [`Trainer`](crate::Trainer).
///
/// ```
/// let training = wgnn::Training::new().epochs(100).learning_rate(0.005).weight_decay(5e-4).patience(10);
/// ```
#[derive(Clone, Debug)]
pub struct Training {
    pub(super) epochs: usize,
    pub(super) learning_rate: f64,
    pub(super) weight_decay: f64,
    pub(super) optimizer: Optimizer,
    pub(super) loss: Option<Loss>,
    pub(super) seed: u64,
    pub(super) split_seed: Option<u64>,
    pub(super) split_column: Option<usize>,
    pub(super) patience: Option<usize>,
    pub(super) batches: Batches,
    pub(super) links: Option<String>,
    pub(super) options: Options,
    pub(super) checkpoint: Option<PathBuf>,
    pub(super) checkpoint_every: Option<usize>,
    pub(super) data_name: Option<String>,
    pub(super) tuning: Option<Duration>,
}

impl Default for Training {
    fn default() -> Self {
        Self {
            epochs: 200,
            learning_rate: 0.01,
            weight_decay: 0.0,
            optimizer: Optimizer::default(),
            loss: None,
            seed: 0,
            split_seed: None,
            split_column: None,
            patience: None,
            batches: Batches::new(),
            links: None,
            options: Options::new(),
            checkpoint: None,
            checkpoint_every: None,
            data_name: None,
            tuning: None,
        }
    }
}

impl Training {
    /// Whether training reads a graph's array of this name, even if the model does not: labels, a split, or with
    /// `learns_links` labelled pairs of nodes.
    pub fn reads(name: &str, learns_links: bool) -> bool {
        crate::graph::split_names::is_read_by_training(name, learns_links)
    }

    /// 200 epochs of Adam on the whole graph, with a learning rate of 0.01 and no weight decay.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most passes over the training examples, counting those of a checkpoint.
    pub fn epochs(self, epochs: usize) -> Self {
        Self { epochs, ..self }
    }

    /// PyTorch's `lr`.
    pub fn learning_rate(self, learning_rate: f64) -> Self {
        Self { learning_rate, ..self }
    }

    /// PyTorch's `weight_decay`, for every parameter.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    /// The default is Adam.
    pub fn optimizer(self, optimizer: Optimizer) -> Self {
        Self { optimizer, ..self }
    }

    /// By default the labels and the output's width decide.
    pub fn loss(self, loss: Loss) -> Self {
        Self { loss: Some(loss), ..self }
    }

    /// Of dropout, of the order and sampling of batches, and of the negatives of links. It does not change the split.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Of the random split of a graph that brings none. The default is the model's earlier one, or else 0.
    ///
    /// Examples that the model has been trained on stay in training, whatever the seed.
    pub fn split_seed(self, seed: u64) -> Self {
        Self { split_seed: Some(seed), ..self }
    }

    /// Chooses among the splits of a graph whose masks have a column for each, counting from 0.
    pub fn split_column(self, column: usize) -> Self {
        Self { split_column: Some(column), ..self }
    }

    /// Stops after this many epochs without a lower validation loss, and keeps the weights that had the lowest.
    pub fn patience(self, epochs: usize) -> Self {
        Self { patience: Some(epochs), ..self }
    }

    /// Takes a step for each batch of nodes, links or graphs, with neighbours sampled and features cached if it says so.
    pub fn batches(self, batches: Batches) -> Self {
        Self { batches, ..self }
    }

    /// Learns to tell the edges of this list, such as `edge_index`, from other pairs of nodes.
    ///
    /// With node types, `edge_index` means the only edge type beside its reverse. If the graph has `edge_label_index` and
    /// `edge_label`, those pairs are learned, and are not split again.
    ///
    /// A pair's score is the dot product of its nodes' outputs, unless the model scores `edge_label_index` itself.
    pub fn links(self, edges: &str) -> Self {
        Self { links: Some(edges.to_owned()), ..self }
    }

    /// For its memory limit, offload folder, timeout, passes and sharing. Training has no use for the others, and refuses them.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Saves the run in this file as it goes. If the file exists, the run goes on from it.
    pub fn checkpoint(self, path: impl Into<PathBuf>) -> Self {
        Self { checkpoint: Some(path.into()), ..self }
    }

    /// The epochs between checkpoints. By default they come as often as a twentieth of the time allows.
    pub fn checkpoint_every(self, epochs: usize) -> Self {
        Self { checkpoint_every: Some(epochs), ..self }
    }

    /// First tunes the kernels of a step for about this long, as [`Session::tune`](crate::Session::tune) does.
    ///
    /// A run that goes on from a checkpoint keeps the configurations that it had.
    pub fn tune(self, budget: Duration) -> Self {
        Self { tuning: Some(budget), ..self }
    }

    /// What the model's card calls the graph.
    pub fn data_name(self, name: &str) -> Self {
        Self { data_name: Some(name.to_owned()), ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        let amount = |name: &str, value: f64| {
            ensure!(
                (0.0..=f64::from(f32::MAX)).contains(&value),
                "{name}: expected a number of 0 or more, found {value}"
            );
            Ok(())
        };
        amount("the learning rate", self.learning_rate)?;
        amount("the weight decay", self.weight_decay)?;
        match self.optimizer.0 {
            Rule::Sgd { momentum, dampening, nesterov } => {
                amount("the momentum", momentum)?;
                amount("the dampening", dampening)?;
                ensure!(
                    !nesterov || momentum > 0.0 && dampening == 0.0,
                    "Nesterov's method needs a momentum, and no dampening"
                );
            }
            Rule::Adam { betas, epsilon, .. } => {
                amount("epsilon", epsilon)?;
                ensure!(
                    betas.iter().all(|beta| (0.0..1.0).contains(beta)),
                    "expected betas from 0 to below 1, found {betas:?}"
                );
            }
        }
        let counts = [
            ("patience", self.patience),
            ("batch size", self.batches.size),
            ("checkpoint interval", self.checkpoint_every),
        ];
        counts.into_iter().try_for_each(|(name, count)| {
            ensure!(count != Some(0), "expected a {name} of 1 or more, found 0");
            Ok(())
        })
    }

    /// What ranks must agree on.
    pub(super) fn summary(&self) -> String {
        let recipe = self.recipe(self.loss.unwrap_or(Loss::CrossEntropy));
        let (epochs, has_cache, saves) = (self.epochs, self.batches.cache.is_some(), self.checkpoint.is_some());
        let split = format!("split seed {:?}, split column {:?}", self.split_seed, self.split_column);
        format!(
            "{epochs} epochs of {recipe}, {split}, cache {has_cache}, checkpoint {saves}, {}",
            self.options.summary()
        )
    }

    /// All that the course of a run depends on, with its length left out so that a run can be made longer.
    pub(super) fn recipe(&self, loss: Loss) -> serde_json::Value {
        let Batches { size, fan_out, seed, output, .. } = &self.batches;
        let fan_out =
            fan_out.as_ref().map(|hops| Vec::from_iter(hops.iter().map(|&edges| i32::try_from(edges).unwrap_or(-1))));
        serde_json::json!({
            "loss": loss,
            "optimizer": self.optimizer,
            "learning_rate": self.learning_rate,
            "weight_decay": self.weight_decay,
            "seed": self.seed,
            "patience": self.patience,
            "batch_size": size,
            "fan_out": fan_out,
            "sampling_seed": fan_out.as_ref().map(|_| seed),
            "output": output,
            "links": self.links,
        })
    }
}
