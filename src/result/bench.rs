//! What `hopmeter bench` measured. `docs/bench.md` describes every key.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BenchResult {
    pub format: u32,
    /// How often each figure was measured.
    pub repeats: u32,
    /// The threads that both ends of a stream shared.
    pub threads: usize,
    pub poll_every_ms: f64,
    pub interrupted: bool,
    pub notes: Vec<String>,
    pub serialization: Vec<CodecRow>,
    pub streaming: Vec<StreamRow>,
}

/// One message in one binding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CodecRow {
    pub message: String,
    /// `None` for a card and for the user's own message.
    pub payload: Option<String>,
    /// Bytes of payload or, without one, of the message as compact JSON.
    pub size: u64,
    pub binding: String,
    /// The HTTP body, with its envelope and framing.
    pub wire_bytes: u64,
    pub encode_ns: Spread,
    pub decode_ns: Spread,
    /// Millions of bytes of `size`, encoded and then decoded, in a second.
    pub megabytes_per_s: Spread,
}

/// One channel, at one chunk size and number of streams.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StreamRow {
    pub chunk_bytes: u64,
    pub streams: u64,
    pub channel: String,
    /// Chunks delivered when they are made as fast as they are taken.
    pub events_per_s: Spread,
    /// The rate of all streams together at which delay and overhead were measured.
    pub paced_per_s: f64,
    /// From a chunk's making to its caller's having parsed it.
    pub delay_p50_ms: Spread,
    pub delay_p90_ms: Spread,
    /// Bytes that both ends wrote beyond the payload, for each byte of it.
    pub overhead_per_byte: Spread,
}

/// The median of repeated measurements, with the lowest and the highest.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Spread {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

impl Spread {
    /// `None` of no samples.
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut sorted: Vec<_> = samples.into_iter().collect();
        sorted.sort_by(f64::total_cmp);
        let (&low, &high) = sorted.first().zip(sorted.last())?;
        Some(Self { median: f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2]), low, high })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle_sample_or_between_the_two() {
        assert_eq!(Spread::of([9.0, 1.0, 2.0]), Some(Spread { median: 2.0, low: 1.0, high: 9.0 }));
        assert_eq!(Spread::of([9.0, 1.0, 2.0, 4.0]).unwrap().median, 3.0);
        assert_eq!(Spread::of([]), None);
    }
}
