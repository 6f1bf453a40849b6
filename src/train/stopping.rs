//! Early stopping: which epoch's weights are kept, and when the patience runs out.

use serde::Serialize;

use super::{Epoch, Scores, Training};

/// One of the [`Scores`], for [early stopping](Training::monitor).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Score {
    /// [`Scores::loss`]. Lower is better.
    Loss,
    /// [`Scores::accuracy`].
    Accuracy,
    /// [`Scores::roc_auc`].
    RocAuc,
    /// [`Scores::rmse`]. Lower is better.
    Rmse,
    /// [`Scores::mae`]. Lower is better.
    Mae,
    /// [`Scores::hits`].
    Hits,
    /// [`Scores::mrr`].
    Mrr,
}

impl Score {
    pub(super) const ALL: [Self; 7] =
        [Self::Loss, Self::Accuracy, Self::RocAuc, Self::Rmse, Self::Mae, Self::Hits, Self::Mrr];

    /// The name of its field.
    pub(super) fn name(self) -> &'static str {
        ["loss", "accuracy", "roc_auc", "rmse", "mae", "hits", "mrr"][self as usize]
    }

    pub(super) fn of(self, scores: &Scores) -> Option<f64> {
        let &Scores { loss, accuracy, roc_auc, rmse, mae, hits, mrr, .. } = scores;
        [Some(loss), accuracy, roc_auc, rmse, mae, hits, mrr][self as usize]
    }

    /// Returns its value in `epoch`, with the sign that makes a higher one better.
    fn merit(self, epoch: &Epoch) -> f64 {
        let sign = if matches!(self, Self::Loss | Self::Rmse | Self::Mae) { -1.0 } else { 1.0 };
        epoch.validation.as_ref().and_then(|scores| self.of(scores)).map_or(f64::NEG_INFINITY, |value| sign * value)
    }
}

/// Where early stopping stands. It follows from the history alone, so a checkpoint needs nothing more.
pub struct Stopping {
    /// The epoch whose weights the model has.
    pub kept_epoch: usize,
    pub is_out_of_patience: bool,
}

impl Stopping {
    /// An epoch renews the patience if it improves any monitored score. It is kept if it also equals or beats the best of
    /// all the others.
    pub fn after(history: &[Epoch], training: &Training) -> Self {
        let Some(patience) = training.patience else {
            return Self { kept_epoch: history.len(), is_out_of_patience: false };
        };
        let (mut bests, mut kept_epoch, mut improved_epoch) = (vec![f64::NEG_INFINITY; training.monitored.len()], 0, 0);
        for epoch in history {
            let (mut is_any_better, mut is_any_worse) = (false, false);
            for (score, best) in training.monitored.iter().zip(&mut bests) {
                let merit = score.merit(epoch);
                (is_any_better, is_any_worse) = (is_any_better || merit > *best, is_any_worse || merit < *best);
                *best = best.max(merit);
            }
            if is_any_better {
                improved_epoch = epoch.number;
                kept_epoch = if is_any_worse { kept_epoch } else { epoch.number };
            }
        }
        Self { kept_epoch, is_out_of_patience: history.len().saturating_sub(improved_epoch) >= patience }
    }
}
