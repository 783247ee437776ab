//! Latencies read back from saved histograms, in a form that is quick to ask many questions of.

use base64::{Engine, prelude::BASE64_STANDARD};
use hdrhistogram::{Histogram, serialization::Deserializer};

use crate::{base::units::millis, record::StoredLatencies};

/// A latency in milliseconds, and how many requests took it.
pub type Point = (f64, f64);

/// Nothing if the histogram is damaged.
pub fn points(stored: &StoredLatencies) -> Vec<Point> {
    let bytes = BASE64_STANDARD.decode(&stored.hdr).unwrap_or_default();
    let Ok::<Histogram<u64>, _>(histogram) = Deserializer::new().deserialize(&mut &bytes[..]) else {
        return Vec::new();
    };
    let point = |micros: u64, count: u64| {
        let ms = histogram.median_equivalent(micros) as f64 / 1e3;
        (ms.max(millis(stored.min_ns)).min(millis(stored.max_ns)), count as f64)
    };
    histogram.iter_recorded().map(|bucket| point(bucket.value_iterated_to(), bucket.count_at_value())).collect()
}

#[derive(Default)]
pub struct Distribution {
    /// Each latency in rising order, and how many requests took at most that.
    steps: Vec<Point>,
    pub count: f64,
    pub sum: f64,
    squares: f64,
}

impl Distribution {
    pub fn new(mut points: Vec<Point>) -> Self {
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut all = Self::default();
        for (ms, count) in points {
            all.count += count;
            all.sum += ms * count;
            all.squares += ms * ms * count;
            all.steps.push((ms, all.count));
        }
        all
    }

    pub fn of(stored: Option<&StoredLatencies>) -> Self {
        Self::new(stored.map(points).unwrap_or_default())
    }

    pub fn mean(&self) -> f64 {
        self.sum / self.count.max(1.0)
    }

    pub fn variance(&self) -> f64 {
        (self.squares - self.sum * self.mean()).max(0.0) / (self.count - 1.0).max(1.0)
    }

    pub fn max(&self) -> f64 {
        self.steps.last().map_or(0.0, |(ms, _)| *ms)
    }

    pub fn count_within(&self, ms: f64) -> f64 {
        let within = &self.steps[..self.steps.partition_point(|step| step.0 <= ms)];
        within.last().map_or(0.0, |(_, count)| *count)
    }

    /// `None` outside the samples.
    pub fn quantile(&self, quantile: f64) -> Option<f64> {
        let place = self.steps.partition_point(|step| step.1 < quantile * self.count);
        self.steps.get(place).filter(|_| quantile > 0.0).map(|(ms, _)| *ms)
    }

    /// The mean of the fastest `share` of the requests.
    pub fn mean_of_fastest(&self, share: f64) -> Option<f64> {
        let (wanted, mut taken, mut sum) = (share * self.count, 0.0, 0.0);
        for &(ms, within) in &self.steps {
            sum += ms * (within.min(wanted) - taken);
            taken = within.min(wanted);
        }
        (wanted > 0.0).then(|| sum / wanted)
    }
}

/// The least latency, up to `most`, that `wanted` requests stay within, given how many stay within each.
pub fn invert(count_within: impl Fn(f64) -> f64, wanted: f64, most: f64) -> f64 {
    const HALVINGS: u32 = 40;
    let (mut low, mut high) = (0.0, most);
    for _ in 0..HALVINGS {
        let middle = f64::midpoint(low, high);
        if count_within(middle) < wanted { low = middle } else { high = middle }
    }
    high
}
