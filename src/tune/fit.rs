//! Finds positive factors for a sum of terms, so that it matches measurements in ratio.

const ROUNDS: usize = 30;
/// An error beyond this, in natural logarithms, counts linearly, so that one stray timing cannot dominate the fit.
const OUTLIER: f64 = 0.15;

/// Minimises the squared logarithm of predicted over measured, by Gauss–Newton steps on the factors'
/// logarithms. `stiffness` pulls towards `prior`, which settles what the samples leave open.
pub fn fit<const N: usize>(samples: &[([f64; N], f64)], prior: [f64; N], stiffness: f64) -> [f64; N] {
    let mut factors = prior;
    for _ in 0..ROUNDS {
        let (mut curvature, mut slope) = ([[0.0; N]; N], [0.0; N]);
        for (terms, measured) in samples {
            let predicted: f64 = (0..N).map(|i| factors[i] * terms[i]).sum();
            let (shares, error): ([f64; N], _) =
                (std::array::from_fn(|i| factors[i] * terms[i] / predicted), (predicted / measured).ln());
            if !error.is_finite() {
                continue;
            }
            let weight = OUTLIER / error.abs().max(OUTLIER);
            for i in 0..N {
                slope[i] += weight * error * shares[i];
                (0..N).for_each(|j| curvature[i][j] += weight * shares[i] * shares[j]);
            }
        }
        for i in 0..N {
            slope[i] += stiffness * (factors[i] / prior[i]).ln();
            curvature[i][i] += stiffness;
        }
        for (factor, step) in factors.iter_mut().zip(solve(curvature, slope)) {
            *factor *= (-0.7 * step).clamp(-0.7, 0.7).exp();
        }
    }
    factors
}

/// Gauss–Jordan elimination. The matrix is positive definite, so it needs no pivoting.
fn solve<const N: usize>(mut matrix: [[f64; N]; N], mut right: [f64; N]) -> [f64; N] {
    for pivot in 0..N {
        let pivot_row = matrix[pivot];
        for row in (0..N).filter(|&row| row != pivot) {
            let ratio = matrix[row][pivot] / pivot_row[pivot];
            matrix[row].iter_mut().zip(pivot_row).for_each(|(value, above)| *value -= ratio * above);
            right[row] -= ratio * right[pivot];
        }
    }
    std::array::from_fn(|i| right[i] / matrix[i][i])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    #[test]
    fn known_factors_are_recovered_despite_outliers_and_an_unused_term_keeps_its_prior() {
        let mut random = Random::new(1);
        let sample = |index: usize| {
            let terms = [f64::from(random.unit()), f64::from(random.unit()) * 9.0, 0.0];
            (terms, (5.0 * terms[0] + 0.2 * terms[1]) * if index.is_multiple_of(20) { 10.0 } else { 1.0 })
        };
        let factors = fit(&(0..200).map(sample).collect::<Vec<_>>(), [1.0, 1.0, 3.0], 0.01);
        approx::assert_relative_eq!(factors[..], [5.0, 0.2, 3.0][..], max_relative = 0.03);
    }
}
