//! A distribution of measured times.

use base64::{Engine, prelude::BASE64_STANDARD};
use hdrhistogram::{
    Histogram,
    serialization::{Deserializer, Serializer, V2DeflateSerializer},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::Error};

use crate::base::units::{MICROSECOND, MILLISECOND, Nanos, millis};

/// Samples wait in a list: a histogram of three digits takes as much memory as this many, which a quiet agent never has.
const LISTED: usize = 8192;
/// Any histogram is quicker to fill in batches.
const BATCH: usize = 1024;

/// Percentiles come from an HDR histogram of microseconds; the mean and the extremes are exact.
#[derive(Clone, Debug)]
pub struct Latencies<const DIGITS: u8 = 3> {
    count: u64,
    sum: u128,
    min: Nanos,
    max: Nanos,
    /// Samples of exactly zero are only counted: most waits for a slot are.
    zeros: u64,
    listed: Vec<u64>,
    histogram: Option<Box<Histogram<u64>>>,
}

impl<const DIGITS: u8> Default for Latencies<DIGITS> {
    fn default() -> Self {
        Self { count: 0, sum: 0, min: Nanos::MAX, max: 0, zeros: 0, listed: Vec::new(), histogram: None }
    }
}

/// In milliseconds. All are `None` when there were no samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Percentiles {
    pub mean: Option<f64>,
    pub p50: Option<f64>,
    pub p90: Option<f64>,
    pub p95: Option<f64>,
    pub p99: Option<f64>,
    pub p999: Option<f64>,
    pub max: Option<f64>,
}

/// All that [`Latencies`] holds, as it is saved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StoredLatencies {
    pub count: u64,
    pub sum_ns: f64,
    pub min_ns: Nanos,
    pub max_ns: Nanos,
    /// Microseconds, in HdrHistogram's compressed V2 form, in base64.
    pub hdr: String,
}

impl<const DIGITS: u8> Latencies<DIGITS> {
    #[inline(always)]
    pub fn record(&mut self, time: Nanos) {
        self.count += 1;
        self.min = self.min.min(time);
        if time == 0 {
            self.zeros += 1;
            return;
        }
        self.sum += u128::from(time);
        self.max = self.max.max(time);
        self.list((time + MICROSECOND / 2) / MICROSECOND);
    }

    #[inline]
    fn list(&mut self, micros: u64) {
        self.listed.push(micros);
        if self.listed.len() >= if self.histogram.is_some() || DIGITS < 3 { BATCH } else { LISTED } {
            self.absorb();
        }
    }

    /// Moves the listed samples into the histogram.
    #[inline(never)]
    fn absorb(&mut self) -> &mut Histogram<u64> {
        let histogram = self.histogram.get_or_insert_with(|| Box::new(Self::empty()));
        for micros in self.listed.drain(..) {
            add(histogram, micros, 1);
        }
        self.listed.shrink_to(BATCH);
        histogram
    }

    fn empty() -> Histogram<u64> {
        Histogram::new(DIGITS).expect("up to five digits are supported")
    }

    fn whole(&self) -> Histogram<u64> {
        let mut histogram = self.histogram.as_deref().cloned().unwrap_or_else(Self::empty);
        for &micros in &self.listed {
            add(&mut histogram, micros, 1);
        }
        if self.zeros > 0 {
            add(&mut histogram, 0, self.zeros);
        }
        histogram
    }

    pub fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.sum += other.sum;
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
        self.zeros += other.zeros;
        if let Some(histogram) = &other.histogram {
            self.absorb().add(&**histogram).expect("the histogram resizes itself");
        }
        for &micros in &other.listed {
            self.list(micros);
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// How many samples are at most this long, or share its bucket.
    pub fn count_within(&self, time: Nanos) -> u64 {
        self.whole().count_between(0, (time + MICROSECOND / 2) / MICROSECOND)
    }

    pub fn mean_ms(&self) -> Option<f64> {
        (self.count > 0).then(|| self.sum as f64 / self.count as f64 / MILLISECOND as f64)
    }

    /// The value at each quantile, in milliseconds; nothing when there are no samples.
    pub fn quantiles_ms(&self, quantiles: &[f64]) -> Vec<f64> {
        if self.count == 0 {
            return Vec::new();
        }
        // A list is quicker to sort than a histogram is to fill. An empty one then lends its buckets.
        let (histogram, mut sorted) =
            if self.histogram.is_some() { (self.whole(), Vec::new()) } else { (Self::empty(), self.listed.clone()) };
        sorted.sort_unstable();
        let at = |&quantile: &f64| {
            let rank = ((quantile * self.count as f64).ceil() as u64).clamp(1, self.count);
            let micros = match rank.checked_sub(self.zeros + 1) {
                _ if self.histogram.is_some() => histogram.value_at_quantile(quantile),
                Some(place) => sorted[place as usize],
                None => 0,
            };
            // An extreme is known exactly, and a constant time should read as itself.
            let shares_bucket = |time: &Nanos| histogram.equivalent(micros, (time + MICROSECOND / 2) / MICROSECOND);
            let extremes = if quantile < 0.75 { [self.min, self.max] } else { [self.max, self.min] };
            millis(
                extremes.into_iter().find(shares_bucket).unwrap_or(histogram.median_equivalent(micros) * MICROSECOND),
            )
        };
        quantiles.iter().map(at).collect()
    }

    pub fn percentiles(&self) -> Percentiles {
        let [p50, p90, p95, p99, p999] = self.quantiles_ms(&[0.5, 0.9, 0.95, 0.99, 0.999])[..] else {
            return Percentiles::default();
        };
        let [p50, p90, p95, p99, p999, max] = [p50, p90, p95, p99, p999, millis(self.max)].map(Some);
        Percentiles { mean: self.mean_ms(), p50, p90, p95, p99, p999, max }
    }

    pub fn store(&self) -> Option<StoredLatencies> {
        if self.count == 0 {
            return None;
        }
        let mut bytes = Vec::new();
        V2DeflateSerializer::new().serialize(&self.whole(), &mut bytes).expect("writing to memory can't fail");
        let hdr = BASE64_STANDARD.encode(bytes);
        Some(StoredLatencies { count: self.count, sum_ns: self.sum as f64, min_ns: self.min, max_ns: self.max, hdr })
    }

    /// `None` if the histogram is damaged.
    pub fn restore(stored: &StoredLatencies) -> Option<Self> {
        let bytes = BASE64_STANDARD.decode(&stored.hdr).ok()?;
        let mut histogram: Histogram<u64> = Deserializer::new().deserialize(&mut &bytes[..]).ok()?;
        histogram.auto(true);
        (histogram.len() == stored.count).then(|| Self {
            count: stored.count,
            sum: stored.sum_ns as u128,
            min: stored.min_ns,
            max: stored.max_ns,
            histogram: Some(Box::new(histogram)),
            ..Self::default()
        })
    }
}

impl<const DIGITS: u8> Serialize for Latencies<DIGITS> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.store().serialize(serializer)
    }
}

impl<'de, const DIGITS: u8> Deserialize<'de> for Latencies<DIGITS> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let restore = |stored| Self::restore(&stored).ok_or_else(|| Error::custom("a histogram is damaged"));
        Option::deserialize(deserializer)?.map_or_else(|| Ok(Self::default()), restore)
    }
}

#[inline]
fn add(histogram: &mut Histogram<u64>, micros: u64, count: u64) {
    histogram
        .record_n(micros, count)
        .expect("the histogram resizes itself, and no time in microseconds is near its limit");
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_millis(values: impl Iterator<Item = u64>) -> Latencies {
        let mut latencies = Latencies::default();
        for ms in values {
            latencies.record(ms * MILLISECOND);
        }
        latencies
    }

    #[test]
    fn percentiles_hold_three_digits_on_both_sides_of_the_list_limit() {
        for count in [1_000, 100_000] {
            let found = of_millis(1..=count).percentiles();
            for (value, share) in [(found.p50, 0.5), (found.p99, 0.99), (found.p999, 0.999)] {
                assert!((value.unwrap() / (share * count as f64) - 1.0).abs() < 1e-3, "{found:?}");
            }
            assert_eq!(found.mean, Some((count + 1) as f64 / 2.0));
        }
    }

    #[test]
    fn a_list_gives_the_percentiles_that_its_histogram_would() {
        for count in [1, 2, 10, 999, 1000] {
            let listed = of_millis((0..count).map(|number| number * number % 7919 / 3));
            assert_eq!(listed.percentiles(), Latencies::<3>::restore(&listed.store().unwrap()).unwrap().percentiles());
        }
    }

    #[test]
    fn stored_halves_merge_to_the_whole() {
        let restored = |latencies: Latencies| Latencies::restore(&latencies.store().unwrap()).unwrap();
        let mut merged = of_millis(0..100);
        merged.merge(&restored(of_millis(100..9_000)));
        merged.merge(&of_millis(9_000..9_100));
        assert_eq!(merged.percentiles(), of_millis(0..9_100).percentiles());
    }
}
