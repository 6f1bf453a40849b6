//! How good a model's scores are, worked out on the host.

use std::ops::Range;
use std::sync::Arc;

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::criterion::{Criterion, Term};
use super::ranking::Ranked;
use super::{Loss, Score};
use crate::communicator::Communicator;
use crate::error::Result;
use crate::matrix::Matrix;

/// How a model does on some examples. A measure that does not suit the loss is absent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Scores {
    /// Their number. For links it counts the pairs that are no edges too.
    pub examples: usize,
    /// Their mean loss, without dropout.
    pub loss: f64,
    /// The share of right classes, or of right labels among the known ones if an example has several.
    pub accuracy: Option<f64>,
    /// The area under the ROC curve, if there are two classes. With several labels it is their mean.
    pub roc_auc: Option<f64>,
    /// The root of the mean squared error.
    pub rmse: Option<f64>,
    /// The mean absolute error.
    pub mae: Option<f64>,
    /// For links, hits@k: the share that outscore all but fewer than [k](crate::Training::hits_at) of the negatives.
    pub hits: Option<f64>,
    /// For links, the mean reciprocal rank of each among all the negatives.
    pub mrr: Option<f64>,
}

/// What a model said of some examples, and what it should have said.
pub struct Predictions {
    criterion: Arc<Criterion>,
    scores: Vec<f32>,
    /// NaN where it is unknown, which no measure counts.
    truth: Vec<f32>,
}

fn first_largest(row: &[f32]) -> usize {
    (0..row.len()).fold(0, |best, column| if row[column] > row[best] { column } else { best })
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0_u64), |(sum, count), value| (sum + value, count + 1));
    (count > 0).then(|| sum / count as f64)
}

fn softplus(x: f64) -> f64 {
    x.max(0.0) + libm::log1p(libm::exp(-x.abs()))
}

impl Predictions {
    pub fn new(criterion: &Arc<Criterion>) -> Self {
        Self { criterion: criterion.clone(), scores: Vec::new(), truth: Vec::new() }
    }

    pub fn extend(&mut self, scores: &Matrix, truth: &Matrix, score: impl Fn(f32) -> f32) {
        for row in 0..scores.rows() {
            self.scores.extend(scores.row(row).iter().map(|&output| score(output)));
            self.truth.extend(truth.row(row));
        }
    }

    pub fn append(&mut self, other: Self) {
        self.scores.extend(other.scores);
        self.truth.extend(other.truth);
    }

    /// Returns these with every other rank's examples.
    pub fn gathered(self, peers: &dyn Communicator) -> Result<Self> {
        let all = |own: &[f32]| {
            peers.send_to(|_| true, bytemuck::cast_slice(own)).map(|all| bytemuck::cast_vec(all.concat()))
        };
        Ok(Self { scores: all(&self.scores)?, truth: all(&self.truth)?, ..self })
    }

    pub fn width(&self) -> usize {
        self.criterion.width()
    }

    pub fn rows(&self) -> usize {
        self.scores.len() / self.width()
    }

    /// An example's scores and its truth.
    fn row(&self, row: usize) -> [&[f32]; 2] {
        [&self.scores, &self.truth].map(|all| &all[row * self.width()..][..self.width()])
    }

    /// An example's right class, if it has just one.
    pub fn class(&self, row: usize) -> Option<usize> {
        match (self.criterion.loss, self.row(row)[1]) {
            (Loss::CrossEntropy, truth) => Some(first_largest(truth)),
            (Loss::BinaryCrossEntropy, [only]) => Some(usize::from(*only > 0.5)),
            _ => None,
        }
    }

    /// Works out the terms of the loss, from which any of the examples can then be scored.
    pub fn scorer(&self) -> Result<Scorer<'_>> {
        let by_entry = |term: &dyn Fn(f64, f64, usize) -> f64| {
            Array2::from_shape_fn((self.rows(), self.width()), |(row, column)| {
                let [x, y] = self.row(row).map(|values| f64::from(values[column]));
                term(x, y, column)
            })
        };
        let terms = match self.criterion.term {
            _ if self.rows() == 0 => Array2::zeros((0, 1)),
            Term::Custom(ref custom) => custom.terms(&self.scores, &self.truth, self.width())?,
            Term::CrossEntropy => Array2::from_shape_fn((self.rows(), 1), |(row, _)| self.cross_entropy(row)),
            Term::BinaryCrossEntropy => {
                by_entry(&|x, y, column| (1.0 - y) * softplus(x) + self.criterion.weight(column) * y * softplus(-x))
            }
            Term::SquaredError => by_entry(&|x, y, _| (x - y) * (x - y)),
            Term::AbsoluteError => by_entry(&|x, y, _| (x - y).abs()),
            Term::Huber { delta } => by_entry(&|x, y, _| match (x - y).abs() {
                error if error < delta => error * error / 2.0,
                error => delta * (error - delta / 2.0),
            }),
            Term::Bpr => self.ranking_terms(),
        };
        Ok(Scorer { predictions: self, terms })
    }

    fn cross_entropy(&self, row: usize) -> f64 {
        let [scores, truth] = self.row(row);
        let largest = f64::from(scores[first_largest(scores)]);
        let log_sum = libm::log(scores.iter().map(|&x| libm::exp(f64::from(x) - largest)).sum()) + largest;
        let term = |at: usize| self.criterion.weight(at) * f64::from(truth[at]) * (log_sum - f64::from(scores[at]));
        (0..scores.len()).map(term).sum()
    }

    /// BPR sets the n-th positive against the n-th negative. If there are fewer of one kind, they are used again.
    fn ranking_terms(&self) -> Array2<f64> {
        let (positives, negatives): (Vec<_>, Vec<_>) = (0..self.rows()).partition(|&row| self.truth[row] > 0.5);
        let mut terms = Array2::zeros((self.rows(), 1));
        for (own, others, sign) in [(&positives, &negatives, 1.0), (&negatives, &positives, -1.0)] {
            for (&row, &other) in own.iter().zip(others.iter().cycle()) {
                terms[[row, 0]] = softplus(sign * (f64::from(self.scores[other]) - f64::from(self.scores[row])));
            }
        }
        terms
    }
}

/// Predictions with the terms of their loss.
pub struct Scorer<'a> {
    pub predictions: &'a Predictions,
    /// One for each entry, or one for each example.
    terms: Array2<f64>,
}

impl Scorer<'_> {
    pub fn overall(&self) -> Option<Scores> {
        self.of(&Vec::from_iter(0..self.predictions.rows()), 0..self.predictions.width())
    }

    /// None if nothing is known of these rows and columns.
    pub fn of(&self, rows: &[usize], columns: Range<usize>) -> Option<Scores> {
        let (all, criterion) = (self.predictions, &*self.predictions.criterion);
        let pairs = rows.iter().map(|&row| all.row(row).map(|values| &values[columns.clone()]));
        let cells = pairs
            .clone()
            .flat_map(|[scores, truth]| scores.iter().zip(truth).map(|(&x, &y)| (f64::from(x), f64::from(y))))
            .filter(|(_, y)| !y.is_nan());
        let has_classes = criterion.loss == Loss::CrossEntropy;
        // Of two classes, the second is the positive one.
        let ranked = |column: usize| {
            let score = |scores: &[f32]| if has_classes { scores[1] - scores[0] } else { scores[column] };
            let known = pairs.clone().filter(|[_, truth]| !truth[column].is_nan());
            Ranked::new(known.map(|[scores, truth]| (score(scores), truth[column] > 0.5)))
        };
        let mut rankings = Vec::new();
        if criterion.gives(Score::RocAuc) {
            rankings.extend((usize::from(has_classes)..columns.len()).filter_map(ranked));
        }
        let links = criterion.hits_at.zip(rankings.last());
        let accuracy = || match has_classes {
            true => mean(pairs.clone().map(|[scores, truth]| f64::from(first_largest(scores) == first_largest(truth)))),
            false => mean(cells.clone().map(|(x, y)| f64::from((x > criterion.threshold) == (y > 0.5)))),
        };
        let errors = criterion.loss.is_regression().then(|| cells.clone().map(|(x, y)| (x - y).abs()));
        Some(Scores {
            examples: pairs.clone().filter(|[_, truth]| truth.iter().any(|y| !y.is_nan())).count(),
            loss: self.loss(rows, columns.clone())?,
            accuracy: criterion.gives(Score::Accuracy).then(accuracy).flatten(),
            roc_auc: mean(rankings.iter().map(Ranked::roc_auc)),
            rmse: errors.clone().and_then(|errors| mean(errors.map(|error| error * error))).map(f64::sqrt),
            mae: errors.and_then(mean),
            hits: links.map(|(k, ranked)| ranked.hits(k)),
            mrr: links.map(|(_, ranked)| ranked.mrr()),
        })
    }

    fn loss(&self, rows: &[usize], columns: Range<usize>) -> Option<f64> {
        let (all, criterion) = (self.predictions, &self.predictions.criterion);
        let columns = if self.terms.ncols() == 1 { 0..1 } else { columns };
        let entries = rows.iter().flat_map(|&row| columns.clone().map(move |column| [row, column]));
        let loss = mean(entries.filter(|&[row, column]| !all.row(row)[1][column].is_nan()).map(|at| self.terms[at]))?;
        if !criterion.divides_by_weights {
            return Some(loss);
        }
        let weight = mean(rows.iter().filter_map(|&row| all.class(row)).map(|class| criterion.weight(class)))?;
        Some(if weight > 0.0 { loss / weight } else { 0.0 })
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;
    use ndarray::array;

    use super::*;

    fn scores(loss: Loss, scores: Array2<f32>, truth: Array2<f32>) -> Scores {
        let mut predictions = Predictions::new(&Criterion::plain(loss, scores.ncols()).into());
        predictions.extend(
            &Matrix::from_view(scores.view()).unwrap(),
            &Matrix::from_view(truth.view()).unwrap(),
            |x| x,
        );
        predictions.scorer().unwrap().overall().unwrap()
    }

    #[test]
    fn each_loss_has_its_measures() {
        let classes =
            scores(Loss::CrossEntropy, array![[0.0, 3f32.ln()], [900.0, 900.0]], array![[0.0, 1.0], [0.0, 1.0]]);
        assert_relative_eq!(classes.loss, (8.0f64 / 3.0).ln() / 2.0, epsilon = 1e-7);
        assert_eq!((classes.accuracy, classes.roc_auc), (Some(0.5), None));

        let binary = scores(
            Loss::BinaryCrossEntropy,
            array![[-800.0], [0.0], [0.0], [800.0]],
            array![[0.0], [1.0], [0.0], [1.0]],
        );
        assert_relative_eq!(binary.loss, 2f64.ln() / 2.0);
        assert_eq!((binary.accuracy, binary.roc_auc), (Some(0.75), Some(0.875)));

        let numbers = scores(Loss::MeanSquaredError, array![[1.0, 2.0]], array![[2.0, 9.0]]);
        assert_eq!((numbers.loss, numbers.rmse, numbers.mae, numbers.accuracy), (25.0, Some(5.0), Some(4.0), None));
    }
}
