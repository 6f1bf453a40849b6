//! The flags of `wgnn train` that decide the course of a run: its loss, optimiser, schedule and stopping.

use clap::ValueEnum;
use wgnn::unstable::error;
use wgnn::{ErrorKind, Loss, Optimizer, Result, Schedule, Score, Training};

const RECIPE: &str = "Recipe";
const LOSS: &str = "Loss";
const SCHEDULE: &str = "Schedule";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum OptimizerFlag {
    Adam,
    Adamw,
    Sgd,
}

#[derive(Clone, Copy, ValueEnum)]
enum LossFlag {
    /// Of a score for each class
    #[value(alias = "ce")]
    CrossEntropy,
    /// Of each column's logit
    #[value(alias = "bce")]
    BinaryCrossEntropy,
    /// Of each column
    #[value(alias = "mse")]
    MeanSquaredError,
    /// Of each column
    #[value(alias = "l1", alias = "mae")]
    MeanAbsoluteError,
    /// Half the squared error up to --huber-delta, and linear beyond
    Huber,
    /// With --links, ranks each link above a pair from its source to a random target
    Bpr,
}

impl From<LossFlag> for Loss {
    fn from(flag: LossFlag) -> Self {
        match flag {
            LossFlag::CrossEntropy => Self::CrossEntropy,
            LossFlag::BinaryCrossEntropy => Self::BinaryCrossEntropy,
            LossFlag::MeanSquaredError => Self::MeanSquaredError,
            LossFlag::MeanAbsoluteError => Self::MeanAbsoluteError,
            LossFlag::Huber => Self::Huber,
            LossFlag::Bpr => Self::Bpr,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum ScoreFlag {
    Loss,
    Accuracy,
    #[value(alias = "roc_auc")]
    RocAuc,
    Rmse,
    Mae,
    Hits,
    Mrr,
}

impl From<ScoreFlag> for Score {
    fn from(flag: ScoreFlag) -> Self {
        match flag {
            ScoreFlag::Loss => Self::Loss,
            ScoreFlag::Accuracy => Self::Accuracy,
            ScoreFlag::RocAuc => Self::RocAuc,
            ScoreFlag::Rmse => Self::Rmse,
            ScoreFlag::Mae => Self::Mae,
            ScoreFlag::Hits => Self::Hits,
            ScoreFlag::Mrr => Self::Mrr,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum ScheduleFlag {
    Constant,
    Cosine,
    Linear,
    Step,
    Exponential,
}

#[derive(clap::Args)]
pub struct Recipe {
    /// Passes over the training examples
    #[arg(help_heading = RECIPE, long, value_name = "N", default_value_t = 200)]
    pub epochs: usize,
    /// The learning rate
    #[arg(help_heading = RECIPE, long, value_name = "RATE", default_value_t = 0.01, alias = "learning-rate", allow_negative_numbers = true)]
    lr: f64,
    /// As in PyTorch, for every parameter
    #[arg(help_heading = RECIPE, long, value_name = "DECAY", default_value_t = 0.0, allow_negative_numbers = true)]
    weight_decay: f64,
    /// Of new weights, dropout and batches
    #[arg(help_heading = RECIPE, long, default_value_t = 0)]
    pub seed: u64,
    /// Of the random split of a graph that brings none [default: the model's earlier one, or 0]
    #[arg(help_heading = RECIPE, long, value_name = "SEED")]
    split_seed: Option<u64>,
    /// If the masks have a column for each of several splits, the one to use, from 0
    #[arg(help_heading = RECIPE, long, value_name = "N")]
    split_column: Option<usize>,
    /// Stop after this many epochs without a better validation score, and keep the best weights
    #[arg(help_heading = RECIPE, long, value_name = "N")]
    patience: Option<usize>,
    /// The scores that --patience waits on; with several, an epoch is kept if it is the best in all
    #[arg(help_heading = RECIPE, long, value_name = "SCORES", value_delimiter = ',', default_value = "loss")]
    monitor: Vec<ScoreFlag>,
    /// The k of the score hits@k, for links [default: 50]
    #[arg(help_heading = RECIPE, long, value_name = "K")]
    hits_at: Option<usize>,
    /// Scale each step's gradients down to this norm, as PyTorch's clip_grad_norm_ does
    #[arg(help_heading = RECIPE, long, value_name = "NORM", allow_negative_numbers = true)]
    clip_norm: Option<f64>,
    /// Each is as PyTorch defines it
    #[arg(help_heading = RECIPE, long, default_value = "adam")]
    optimizer: OptimizerFlag,
    /// Of Adam and AdamW [default: 0.9,0.999]
    #[arg(help_heading = RECIPE, long, value_name = "B1,B2", value_delimiter = ',')]
    betas: Vec<f64>,
    /// Of Adam and AdamW [default: 1e-8]
    #[arg(help_heading = RECIPE, long)]
    eps: Option<f64>,
    /// Of SGD [default: 0]
    #[arg(help_heading = RECIPE, long)]
    momentum: Option<f64>,
    /// Of SGD [default: 0]
    #[arg(help_heading = RECIPE, long)]
    dampening: Option<f64>,
    /// SGD's momentum after Nesterov
    #[arg(help_heading = RECIPE, long)]
    nesterov: bool,
    /// [default: the one that suits the labels]
    #[arg(help_heading = LOSS, long)]
    loss: Option<LossFlag>,
    /// Of cross entropy: one for each class, such as 1,4,2.5
    #[arg(help_heading = LOSS, long, value_name = "WEIGHTS", value_delimiter = ',', allow_hyphen_values = true)]
    class_weights: Option<Vec<f64>>,
    /// Of binary cross entropy: PyTorch's pos_weight, one for each column or one for all
    #[arg(help_heading = LOSS, long, value_name = "WEIGHTS", value_delimiter = ',', allow_hyphen_values = true)]
    positive_weights: Option<Vec<f64>>,
    /// The error at which the Huber loss becomes linear [default: 1]
    #[arg(help_heading = LOSS, long, value_name = "DELTA", allow_negative_numbers = true)]
    huber_delta: Option<f64>,
    /// How the learning rate falls after the warm-up, epoch by epoch
    #[arg(help_heading = SCHEDULE, long, default_value = "constant")]
    schedule: ScheduleFlag,
    /// Raise the learning rate in equal steps over this many epochs
    #[arg(help_heading = SCHEDULE, long, value_name = "N", default_value_t = 0)]
    warmup: usize,
    /// The epochs that cosine and linear take, or that lie between steps [default for the first two: all after the warm-up]
    #[arg(help_heading = SCHEDULE, long, value_name = "N")]
    decay_epochs: Option<usize>,
    /// The rate at which cosine and linear end [default: 0]
    #[arg(help_heading = SCHEDULE, long, value_name = "RATE", allow_negative_numbers = true)]
    final_lr: Option<f64>,
    /// What step and exponential multiply the rate by [default for step: 0.1]
    #[arg(help_heading = SCHEDULE, long, allow_negative_numbers = true)]
    gamma: Option<f64>,
}

impl Recipe {
    fn optimizer(&self) -> Result<Optimizer> {
        let (for_sgd, for_adam) =
            (self.momentum.or(self.dampening).is_some() || self.nesterov, self.eps.is_some() || !self.betas.is_empty());
        let (betas, epsilon) = (
            if self.betas.is_empty() { Ok([0.9, 0.999]) } else { self.betas[..].try_into() },
            self.eps.unwrap_or(1e-8),
        );
        let refuse = |message: &str| Err(error(ErrorKind::Input, message));
        match (self.optimizer, betas) {
            (OptimizerFlag::Sgd, _) if for_adam => refuse("`--betas` and `--eps` are for Adam and AdamW"),
            (OptimizerFlag::Sgd, _) => {
                Ok(Optimizer::sgd(self.momentum.unwrap_or(0.0), self.dampening.unwrap_or(0.0), self.nesterov))
            }
            _ if for_sgd => refuse("`--momentum`, `--dampening` and `--nesterov` are for `--optimizer sgd`"),
            (_, Err(_)) => refuse("`--betas`: expected two numbers with a comma"),
            (OptimizerFlag::Adam, Ok(betas)) => Ok(Optimizer::adam(betas, epsilon)),
            (OptimizerFlag::Adamw, Ok(betas)) => Ok(Optimizer::adam_w(betas, epsilon)),
        }
    }

    fn schedule(&self) -> Result<Schedule> {
        let refuse = |message: &str| Err(error(ErrorKind::Input, message));
        let epochs = self.decay_epochs.unwrap_or(self.epochs.saturating_sub(self.warmup).max(1));
        match (self.schedule, self.decay_epochs, self.final_lr, self.gamma) {
            (ScheduleFlag::Constant, None, None, None) => Ok(Schedule::constant()),
            (ScheduleFlag::Constant, ..) => refuse("`--decay-epochs`, `--final-lr` and `--gamma` need a `--schedule`"),
            (ScheduleFlag::Cosine, _, rate, None) => Ok(Schedule::cosine(epochs, rate.unwrap_or(0.0))),
            (ScheduleFlag::Linear, _, rate, None) => Ok(Schedule::linear(epochs, rate.unwrap_or(0.0))),
            (ScheduleFlag::Cosine | ScheduleFlag::Linear, ..) => {
                refuse("`--gamma` is for the schedules `step` and `exponential`")
            }
            (_, _, Some(_), _) => refuse("`--final-lr` is for the schedules `cosine` and `linear`"),
            (ScheduleFlag::Step, Some(epochs), _, gamma) => Ok(Schedule::step(epochs, gamma.unwrap_or(0.1))),
            (ScheduleFlag::Step, ..) => {
                refuse("`--schedule step` needs `--decay-epochs`, the epochs between its steps")
            }
            (ScheduleFlag::Exponential, None, _, Some(gamma)) => Ok(Schedule::exponential(gamma)),
            (ScheduleFlag::Exponential, ..) => {
                refuse("`--schedule exponential` needs `--gamma`, and no `--decay-epochs`")
            }
        }
    }

    pub fn training(&self) -> Result<Training> {
        let mut training = Training::new().epochs(self.epochs).learning_rate(self.lr).weight_decay(self.weight_decay);
        training = training.seed(self.seed).optimizer(self.optimizer()?).schedule(self.schedule()?).warmup(self.warmup);
        training = training.monitor(self.monitor.iter().copied().map(Score::from));
        training = self.patience.into_iter().fold(training, Training::patience);
        training = self.hits_at.into_iter().fold(training, Training::hits_at);
        training = self.clip_norm.into_iter().fold(training, Training::clip_norm);
        training = self.split_seed.into_iter().fold(training, Training::split_seed);
        training = self.split_column.into_iter().fold(training, Training::split_column);
        training = self.class_weights.clone().into_iter().fold(training, Training::class_weights);
        training = self.positive_weights.clone().into_iter().fold(training, Training::positive_weights);
        training = self.huber_delta.into_iter().fold(training, Training::huber_delta);
        Ok(self.loss.map(Loss::from).into_iter().fold(training, Training::loss))
    }
}
