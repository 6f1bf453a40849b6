//! Seeded random numbers that are the same on every platform and in every release.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

use crate::error::Result;
use crate::matrix::Matrix;

/// A generator and its distributions. `rand` keeps its generators' output stable across releases, but not its
/// distributions'.
pub struct Random(Xoshiro256PlusPlus);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    /// Creates the stream for `key`. Streams are independent if any part of their keys differs.
    pub fn keyed<const N: usize>(key: [u64; N]) -> Self {
        key.into_iter().fold(Self::new(0), |mut mixed, part| Self::new(mixed.0.next_u64() ^ part))
    }

    /// Uniform in `0..bound`.
    pub fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.0.next_u64()) * bound as u128) >> 64) as usize
    }

    /// Uniform in `[0, 1)`.
    pub fn unit(&mut self) -> f32 {
        (self.0.next_u64() >> 40) as f32 / (1 << 24) as f32
    }

    pub fn between(&mut self, low: f32, high: f32) -> f32 {
        low + (high - low) * self.unit()
    }

    /// Normal, with mean 0 and standard deviation 1, by the Box–Muller transform.
    pub fn normal(&mut self) -> f32 {
        libm::sqrtf(-2.0 * libm::logf(1.0 - self.unit())) * libm::cosf(std::f32::consts::TAU * self.unit())
    }

    pub fn matrix(&mut self, rows: usize, width: usize, low: f32, high: f32) -> Result<Matrix> {
        Matrix::from_fn(rows, width, |_, _| self.between(low, high))
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }
}
