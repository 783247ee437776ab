//! Distributions of times, counts and sizes.

use std::sync::Arc;

use rand::RngExt;
use rand_distr::{Exp1, StandardNormal};

use crate::base::{
    random::Key,
    units::{Nanos, YEAR},
};

/// Values are in nanoseconds, or in whatever is counted.
#[derive(Clone, Debug, PartialEq)]
pub enum Dist {
    Constant(u64),
    Exp {
        mean: f64,
    },
    Uniform {
        low: f64,
        high: f64,
    },
    /// Every whole number from `low` to `high` is equally likely.
    Integers {
        low: u64,
        high: u64,
    },
    /// Draws below zero count as zero.
    Normal {
        mean: f64,
        sd: f64,
    },
    Pareto {
        min: f64,
        alpha: f64,
    },
    Quantiles(Arc<Quantiles>),
    Mix(Arc<Weighted<Dist>>),
    Samples(Arc<[f64]>),
}

impl Default for Dist {
    fn default() -> Self {
        Self::Constant(0)
    }
}

impl Dist {
    #[inline]
    pub fn time(&self, key: Key) -> Nanos {
        match self {
            Self::Constant(time) => *time,
            _ => self.sample(key).clamp(0.0, YEAR as f64) as i64 as Nanos,
        }
    }

    /// A whole number, at most `limit`. A fraction rounds up with that probability, which keeps the mean.
    #[inline]
    pub fn count(&self, key: Key, limit: u64) -> u64 {
        match self {
            Self::Constant(count) => *count,
            _ => ((self.sample(key) + key.at(1).unit()) as u64).min(limit),
        }
    }

    #[inline]
    pub fn is_zero(&self) -> bool {
        matches!(self, Self::Constant(0))
    }

    fn sample(&self, key: Key) -> f64 {
        match self {
            Self::Constant(value) => *value as f64,
            Self::Exp { mean } => mean * key.rng().sample::<f64, _>(Exp1),
            Self::Uniform { low, high } => low + (high - low) * key.unit(),
            Self::Integers { low, high } => (low + key.below((high - low + 1) as usize) as u64) as f64,
            Self::Normal { mean, sd } => (mean + sd * key.rng().sample::<f64, _>(StandardNormal)).max(0.0),
            Self::Pareto { min, alpha } => min * libm::pow(1.0 - key.unit(), -1.0 / alpha),
            Self::Quantiles(quantiles) => quantiles.at(key.rng().sample(StandardNormal)),
            Self::Mix(mix) => mix.pick(key).sample(key.at(0)),
            Self::Samples(values) => values[key.below(values.len())],
        }
    }

    /// Infinite for a Pareto tail with `alpha` at or below 1.
    pub fn mean(&self) -> f64 {
        match self {
            Self::Constant(value) => *value as f64,
            Self::Exp { mean } | Self::Normal { mean, sd: 0.0 } => *mean,
            Self::Uniform { low, high } => (low + high) / 2.0,
            Self::Integers { low, high } => (low + high) as f64 / 2.0,
            Self::Normal { mean, sd } => over_normal(|z| (mean + sd * z).max(0.0)),
            Self::Pareto { min, alpha } => min * alpha / (alpha - 1.0).max(0.0),
            Self::Quantiles(quantiles) => over_normal(|z| quantiles.at(z)),
            Self::Mix(mix) => mix.shares().map(|(share, dist)| share * dist.mean()).sum(),
            Self::Samples(values) => values.iter().sum::<f64>() / values.len() as f64,
        }
    }

    /// The largest possible draw; infinite if there is none.
    pub fn max(&self) -> f64 {
        match self {
            Self::Constant(high) | Self::Integers { high, .. } => *high as f64,
            Self::Uniform { high, .. } | Self::Normal { mean: high, sd: 0.0 } => *high,
            Self::Exp { .. } | Self::Normal { .. } | Self::Pareto { .. } => f64::INFINITY,
            Self::Quantiles(quantiles) => quantiles.max,
            Self::Mix(mix) => mix.items().iter().map(Self::max).fold(0.0, f64::max),
            Self::Samples(values) => values.iter().copied().fold(0.0, f64::max),
        }
    }
}

/// The mean of `value(Z)` for a standard normal Z, by the trapezoid rule.
fn over_normal(value: impl Fn(f64) -> f64) -> f64 {
    const STEP: f64 = 0.05;
    let density = |z: f64| libm::exp(-z * z / 2.0) / std::f64::consts::TAU.sqrt();
    (-200..=200).map(|i| f64::from(i) * STEP).map(|z| value(z) * density(z) * STEP).sum()
}

/// A distribution through given percentiles: lognormal between neighbours and beyond the ends.
/// With two percentiles it is exactly a lognormal.
#[derive(Clone, Debug, PartialEq)]
pub struct Quantiles {
    /// Standard normal scores with their values, rising. There are at least two.
    points: Vec<(f64, f64)>,
    min: f64,
    max: f64,
}

impl Quantiles {
    /// `points` are (probability, value), rising in both.
    pub fn new(points: &[(f64, f64)], min: f64, max: f64) -> Self {
        Self { points: points.iter().map(|&(share, value)| (normal_score(share), value)).collect(), min, max }
    }

    fn at(&self, score: f64) -> f64 {
        let upper = self.points.partition_point(|point| point.0 < score).clamp(1, self.points.len() - 1);
        let ((z0, low), (z1, high)) = (self.points[upper - 1], self.points[upper]);
        let along = (score - z0) / (z1 - z0);
        // Zero has no logarithm, so a stretch that starts there is a straight line.
        let value = if low == 0.0 { high * along } else { low * libm::pow(high / low, along) };
        value.clamp(self.min, self.max)
    }
}

/// The z with P(Z < z) = `share`, by bisection.
pub fn normal_score(share: f64) -> f64 {
    let (mut low, mut high) = (-10.0, 10.0);
    for _ in 0..60 {
        let middle = f64::midpoint(low, high);
        let below = libm::erfc(-middle / std::f64::consts::SQRT_2) / 2.0;
        *(if below < share { &mut low } else { &mut high }) = middle;
    }
    low
}

/// Items with the chance of each.
#[derive(Clone, Debug, PartialEq)]
pub struct Weighted<T> {
    items: Vec<T>,
    /// Running totals of the shares.
    bounds: Vec<f64>,
}

impl<T> Weighted<T> {
    /// `None` unless some weight is positive.
    pub fn new(weighted: impl IntoIterator<Item = (f64, T)>) -> Option<Self> {
        let (weights, items): (Vec<f64>, Vec<T>) = weighted.into_iter().filter(|(weight, _)| *weight > 0.0).unzip();
        let total: f64 = weights.iter().sum();
        let running = weights.iter().scan(0.0, |sum, weight| {
            *sum += weight;
            Some(*sum / total)
        });
        (!items.is_empty()).then(|| Self { bounds: running.collect(), items })
    }

    #[inline]
    pub fn pick(&self, key: Key) -> &T {
        if let [only] = &self.items[..] {
            return only;
        }
        let unit = key.unit();
        &self.items[self.bounds.partition_point(|&bound| bound <= unit).min(self.items.len() - 1)]
    }

    pub fn items(&self) -> &[T] {
        &self.items
    }

    pub fn shares(&self) -> impl Iterator<Item = (f64, &T)> {
        let below = std::iter::once(&0.0).chain(&self.bounds);
        self.bounds.iter().zip(below).map(|(bound, below)| bound - below).zip(&self.items)
    }
}
