//! How a model is trained.

use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use super::{Schedule, Score};
use crate::error::{Result, ensure, setting};
use crate::nn::{Layer, custom};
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
    /// PyTorch's `l1_loss`.
    MeanAbsoluteError,
    /// PyTorch's `huber_loss`, with the [delta](Training::huber_delta).
    Huber,
    /// Bayesian personalised ranking, for [links](Training::links): `-logsigmoid(s - n)`, where `s` is a link's score and
    /// `n` that of a pair from the same source to a random target.
    Bpr,
    /// What a [`Report`](crate::Report) says of a [custom loss](Training::custom_loss).
    Custom,
}

impl Loss {
    /// Whether it reads labels as numbers to predict.
    pub(super) fn is_regression(self) -> bool {
        matches!(self, Self::MeanSquaredError | Self::MeanAbsoluteError | Self::Huber)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::CrossEntropy => "cross entropy",
            Self::BinaryCrossEntropy => "binary cross entropy",
            Self::MeanSquaredError => "mean squared error",
            Self::MeanAbsoluteError => "mean absolute error",
            Self::Huber => "Huber",
            Self::Bpr => "BPR",
            Self::Custom => "custom",
        }
    }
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
    pub(super) custom_loss: Option<Layer>,
    pub(super) huber_delta: Option<f64>,
    pub(super) class_weights: Option<Vec<f64>>,
    pub(super) positive_weights: Option<Vec<f64>>,
    pub(super) schedule: Schedule,
    pub(super) warmup: usize,
    pub(super) clip_norm: Option<f64>,
    pub(super) monitored: Vec<Score>,
    pub(super) hits_at: Option<usize>,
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
            custom_loss: None,
            huber_delta: None,
            class_weights: None,
            positive_weights: None,
            schedule: Schedule::constant(),
            warmup: 0,
            clip_norm: None,
            monitored: vec![Score::Loss],
            hits_at: None,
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

    /// Makes small the mean of `terms`, which is written as a [custom layer](crate::custom) is, and has no weights.
    ///
    /// Input 0 is the model's output for each example, and input 1 is its targets, with classes as rows of 0 and 1. `terms`
    /// has a row for each example, of one column or as many as the output. A [`loss`](Self::loss) that is given too says
    /// only how the labels are read.
    ///
    /// ```
    /// use wgnn::{Layer, Reduce, Training, custom::Value};
    ///
    /// // The focal loss: -(1 - p)² log p, where p is the chance of the right class.
    /// let (log_chances, classes) = (Value::input(0).apply(Layer::new("LogSoftmax")), Value::input(1));
    /// let log_p = (log_chances * classes).reduce_columns(Reduce::Sum, 1);
    /// let training = Training::new().custom_loss(&((1.0 - log_p.call("exp")).call("square") * (0.0 - &log_p)));
    /// ```
    pub fn custom_loss(self, terms: &custom::Value) -> Self {
        Self { custom_loss: Some(Layer::custom(terms)), ..self }
    }

    /// The error at which [`Loss::Huber`] turns from a parabola into a line. The default is 1.
    pub fn huber_delta(self, delta: f64) -> Self {
        Self { huber_delta: Some(delta), ..self }
    }

    /// The `weight` of PyTorch's `cross_entropy`: one for each class. A batch's loss is then its weighted mean.
    pub fn class_weights(self, weights: impl IntoIterator<Item = f64>) -> Self {
        Self { class_weights: Some(weights.into_iter().collect()), ..self }
    }

    /// The `pos_weight` of PyTorch's `binary_cross_entropy_with_logits`: one for each column, or one for all.
    pub fn positive_weights(self, weights: impl IntoIterator<Item = f64>) -> Self {
        Self { positive_weights: Some(weights.into_iter().collect()), ..self }
    }

    /// How the learning rate falls after the warm-up. By default it does not.
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    /// Raises the learning rate in equal steps over the first `epochs`: epoch `n` has `n / (epochs + 1)` of it.
    pub fn warmup(self, epochs: usize) -> Self {
        Self { warmup: epochs, ..self }
    }

    /// Scales a step's gradients down until their norm, taken over all parameters, is at most `max_norm`. This is
    /// PyTorch's `clip_grad_norm_`.
    pub fn clip_norm(self, max_norm: f64) -> Self {
        Self { clip_norm: Some(max_norm), ..self }
    }

    /// The validation scores that the [patience](Self::patience) waits on. The default is the loss.
    ///
    /// With several, an epoch that improves any of them renews the patience. Its weights are kept if no earlier epoch was
    /// better in any of them.
    pub fn monitor(self, scores: impl IntoIterator<Item = Score>) -> Self {
        let mut monitored = Vec::from_iter(scores);
        monitored.sort_by_key(|&score| score as usize);
        monitored.dedup();
        Self { monitored, ..self }
    }

    /// The k of [`Scores::hits`](crate::Scores::hits). The default is 50.
    pub fn hits_at(self, k: usize) -> Self {
        Self { hits_at: Some(k), ..self }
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

    /// Stops after this many epochs without a better validation [score](Self::monitor), and keeps the best weights.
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
        self.schedule.check(self.learning_rate)?;
        for (key, weights) in [("class_weights", &self.class_weights), ("positive_weights", &self.positive_weights)] {
            weights.iter().flatten().try_for_each(|&weight| amount(&setting(key).to_string(), weight))?;
        }
        for (key, value) in [("huber_delta", self.huber_delta), ("clip_norm", self.clip_norm)] {
            if let Some(value) = value {
                let is_valid = (value as f32).is_normal() && value > 0.0;
                ensure!(is_valid, "{}: expected a finite number above 0, found {value}", setting(key));
            }
        }
        ensure!(self.loss != Some(Loss::Custom), "a custom loss is given by its terms, with `custom_loss`");
        ensure!(
            self.loss != Some(Loss::Bpr) || self.links.is_some(),
            "the loss `bpr` ranks links against other pairs, so it needs {}",
            setting("links")
        );
        let monitor = setting("monitor");
        ensure!(!self.monitored.is_empty(), "{monitor}: expected a score, found none");
        ensure!(
            self.patience.is_some() || self.monitored == [Score::Loss],
            "{monitor} chooses the scores that stop a run early, so it needs {}",
            setting("patience")
        );
        let counts = [
            ("k for hits@k", self.hits_at),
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
            "custom_loss": self.custom_loss.as_ref().map(|layer| &layer.0),
            "huber_delta": self.huber_delta,
            "class_weights": self.class_weights,
            "positive_weights": self.positive_weights,
            "schedule": self.schedule,
            "warmup": (self.warmup > 0).then_some(self.warmup),
            "clip_norm": self.clip_norm,
            "monitor": (self.monitored != [Score::Loss]).then_some(&self.monitored),
            "hits_at": self.hits_at,
        })
    }
}
