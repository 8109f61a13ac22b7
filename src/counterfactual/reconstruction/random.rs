//! Seeded random numbers. Every stream is named by its imputation, purpose and task, so no draw depends on the number
//! of threads.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::{Gamma, Poisson};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub type Generator = Xoshiro256PlusPlus;

/// The seed of a family of streams.
#[derive(Debug, Clone, Copy, Default)]
pub struct Seed(u64);

impl Seed {
    pub fn for_purpose(self, purpose: &str) -> Self {
        Self(xxh3_64_with_seed(purpose.as_bytes(), self.0))
    }

    pub fn for_index(self, index: usize) -> Self {
        Self(xxh3_64_with_seed(&(index as u64).to_le_bytes(), self.0))
    }

    pub fn to_generator(self) -> Generator {
        Generator::seed_from_u64(self.0)
    }
}

/// A draw from Gamma(`shape`, 1), which is 0 for a `shape` of 0.
pub fn draw_gamma(rng: &mut Generator, shape: f64) -> f64 {
    Gamma::new(shape, 1.0).map_or(0.0, |distribution| rng.sample(distribution))
}

pub fn draw_beta(rng: &mut Generator, alpha: f64, beta: f64) -> f64 {
    let (left, right) = (draw_gamma(rng, alpha), draw_gamma(rng, beta));
    left / (left + right).max(f64::MIN_POSITIVE)
}

/// A draw from Poisson(`mean`), which is 0 for a `mean` of 0.
pub fn draw_poisson(rng: &mut Generator, mean: f64) -> usize {
    Poisson::new(mean).map_or(0, |distribution| rng.sample(distribution) as usize)
}

/// An index, with a probability that is proportional to its weight.
#[inline]
pub fn draw_index(rng: &mut Generator, weights: &[f32]) -> usize {
    let mut remainder = rng.random::<f32>() * weights.iter().sum::<f32>();
    let is_reached = |weight: &f32| {
        remainder -= weight;
        remainder < 0.0
    };
    weights.iter().position(is_reached).unwrap_or(0)
}
