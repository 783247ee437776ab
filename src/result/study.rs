//! The results of many runs: a sweep, or a search for capacity.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Mode, PartialSweep};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StudyResult {
    pub format: u32,
    pub study: StudyKind,
    pub mode: Mode,
    pub seed: u64,
    /// Runs of each variant, on seeds that all variants share.
    pub repeats: u32,
    /// The keys that were varied. For a capacity search, `load.rate`.
    pub keys: Vec<String>,
    pub thresholds: Vec<String>,
    /// In a capacity search, by rising rate.
    pub variants: Vec<Variant>,
    /// The highest stable rate that meets the thresholds; `None` if that wasn't found, and in a sweep.
    pub capacity_per_s: Option<f64>,
    /// Of a live search.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capacity_interval: Option<CapacityInterval>,
    pub bottleneck: Option<String>,
    pub notes: Vec<String>,
    pub scenario: Value,
    /// Some of a sweep's variants are in shards whose results it lacks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub piece: Option<PartialSweep>,
}

/// Where a live search placed the capacity, and on how many requests.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CapacityInterval {
    /// `None` if no rate was shown to be borne.
    pub low: Option<f64>,
    /// `None` if no limit was found.
    pub high: Option<f64>,
    /// In all trials, and those of them that completed behind a queue, which give the service rate.
    pub requests: u64,
    pub queued_requests: u64,
}

impl StudyResult {
    pub fn none_passes(&self) -> bool {
        !self.thresholds.is_empty() && self.variants.iter().all(|variant| !variant.passed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum StudyKind {
    Sweep,
    Capacity,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Variant {
    /// By varied key: a number, or text such as `"40/s"`.
    pub values: IndexMap<String, Value>,
    /// By result key. `success_rate`, `throughput_per_s`, `latency_ms.p50`, `latency_ms.p99`,
    /// `cost.usd_per_completed` and `multipliers.cost` are always there; `None` is unknown.
    pub metrics: IndexMap<String, Option<Estimate>>,
    /// Its queues were still growing at the end, so it has no latency.
    pub unstable: bool,
    /// The thresholds that its means miss.
    pub failed: Vec<String>,
    pub passed: bool,
    /// Its means pass, but the run on some seed does not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub narrow: bool,
    /// No variant that passed on every seed costs less.
    pub cheapest: bool,
    /// A live trial met the thresholds, but that doesn't show that its rate is borne.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub undecided: bool,
    /// Of a live trial.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requests: Option<u64>,
}

/// A mean over repeats, with its 95% interval if there was more than one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Estimate {
    pub mean: f64,
    pub low: Option<f64>,
    pub high: Option<f64>,
}

/// Of a sample. Equal values give exactly that value, which a sum might round.
pub(crate) fn mean_and_deviation(values: &[f64]) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = match values {
        [first, rest @ ..] if rest.iter().all(|value| value == first) => *first,
        _ => values.iter().sum::<f64>() / count,
    };
    (mean, (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0)).sqrt())
}

/// The value that Student's t stays below with this probability.
pub fn student_quantile(probability: f64, freedom: f64) -> f64 {
    use statrs::distribution::{ContinuousCDF, StudentsT};
    /// Beyond this it is the normal's to four digits, and the library's search grows slow.
    const NEARLY_NORMAL: f64 = 1e4;
    StudentsT::new(0.0, 1.0, freedom.min(NEARLY_NORMAL)).map_or(f64::INFINITY, |t| t.inverse_cdf(probability))
}
