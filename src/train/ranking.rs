//! Scores of how positives rank among negatives.

/// The scores that a model gave to positives and to negatives.
pub struct Ranked {
    positives: Vec<f32>,
    /// In ascending order.
    negatives: Vec<f32>,
}

/// How many negatives score higher than a positive, and how many score the same.
struct Rivals {
    above: usize,
    tied: usize,
}

impl Ranked {
    /// Takes each example's score, with whether it is a positive. Returns `None` unless there are both kinds.
    pub fn new(examples: impl Iterator<Item = (f32, bool)>) -> Option<Self> {
        let (mut positives, mut negatives) = (Vec::new(), Vec::new());
        examples.for_each(|(score, is_positive)| if is_positive { &mut positives } else { &mut negatives }.push(score));
        // Sorted positives make a sum independent of the order in which devices deliver them.
        [&mut positives, &mut negatives].into_iter().for_each(|scores| scores.sort_unstable_by(f32::total_cmp));
        (!positives.is_empty() && !negatives.is_empty()).then_some(Self { positives, negatives })
    }

    fn sum_over_positives(&self, value: impl Fn(Rivals) -> f64) -> f64 {
        let rivals = |&score: &f32| {
            let below = self.negatives.partition_point(|&other| other < score);
            let tied = self.negatives[below..].partition_point(|&other| other == score);
            Rivals { above: self.negatives.len() - below - tied, tied }
        };
        self.positives.iter().map(rivals).map(value).sum()
    }

    /// The chance that a positive outscores a negative, a tie counting half.
    pub fn roc_auc(&self) -> f64 {
        let negatives = self.negatives.len() as f64;
        let wins = self.sum_over_positives(|Rivals { above, tied }| negatives - above as f64 - tied as f64 / 2.0);
        wins / (self.positives.len() as f64 * negatives)
    }

    /// The share of positives that outscore the `k`-th best negative, as OGB's evaluator has it.
    pub fn hits(&self, k: usize) -> f64 {
        self.sum_over_positives(|Rivals { above, tied }| f64::from(above + tied < k)) / self.positives.len() as f64
    }

    /// The mean of one over each positive's rank among all the negatives. As in OGB's evaluator, a tie counts half.
    pub fn mrr(&self) -> f64 {
        let reciprocal_rank = |Rivals { above, tied }| (1.0 + above as f64 + tied as f64 / 2.0).recip();
        self.sum_over_positives(reciprocal_rank) / self.positives.len() as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tie_is_no_hit_and_half_a_rank() {
        let (positives, negatives) = ([5.0, 3.0, 0.0].map(|score| (score, true)), [4.0, 3.0, 1.0].map(|x| (x, false)));
        let ranked = Ranked::new(positives.into_iter().chain(negatives)).unwrap();
        assert_eq!([1, 2, 3, 4].map(|k| 3.0 * ranked.hits(k)), [1.0, 1.0, 2.0, 3.0]);
        approx::assert_relative_eq!(ranked.mrr(), (1.0 + 1.0 / 2.5 + 1.0 / 4.0) / 3.0);
        assert_eq!(ranked.roc_auc(), 0.5);
        assert!(Ranked::new(positives.into_iter()).is_none());
    }
}
