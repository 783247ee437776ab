//! Times each channel on loopback, as runs of a scenario with one mock that emits chunks.

use std::{ops::ControlFlow, sync::Arc, time::Duration};

use anyhow::ensure;

use super::name_of;
use crate::{
    live::{Fleet, Options, Stopwatch},
    result::{RunResult, Spread, StreamRow},
    scenario::Source,
};

/// A task's chunks, at full speed and when paced, unless they would add up to more than the bytes.
const CHUNKS: u64 = 100;
const PACED_CHUNKS: u64 = 10;
const TASK_BYTES: u64 = 500_000;
/// Enough for a p90.
const FEWEST_PACED: f64 = 30.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Channel {
    /// JSON-RPC's stream on HTTP/1.1
    SseHttp1,
    /// The same on HTTP/2
    SseHttp2,
    /// gRPC's stream
    Grpc,
    /// GetTask, again and again, over JSON-RPC on HTTP/2
    Poll,
    /// A webhook for each chunk, on HTTP/2
    Push,
}

impl Channel {
    fn keys(self) -> &'static str {
        match self {
            Self::SseHttp1 => "via = 'stream', http = '1.1'",
            Self::SseHttp2 => "via = 'stream', http = '2'",
            Self::Grpc => "via = 'stream', binding = 'grpc'",
            Self::Poll => "via = 'poll'",
            Self::Push => "via = 'push'",
        }
    }
}

/// What the channels are compared at.
pub struct Streams<'a> {
    pub chunk_bytes: u64,
    pub count: u64,
    pub poll_every: Duration,
    pub threads: usize,
    /// Asked every few milliseconds.
    pub go_on: &'a dyn Fn() -> bool,
}

impl Streams<'_> {
    /// `until` ends the load, and `every` is the wait before each chunk.
    fn run(
        &self,
        channel: Channel,
        chunks: u64,
        until: &str,
        every: &str,
        options: Options,
    ) -> anyhow::Result<RunResult> {
        let Self { chunk_bytes, count, poll_every, threads, go_on } = *self;
        let (keys, poll_every) = (channel.keys(), poll_every.as_nanos());
        let scenario = format!(
            "load = {{ target = 'a', users = {count}, {until}, {keys}, poll_every = '{poll_every}ns' }}
             agents.a.steps = [{{ emit = {chunks}, bytes = {chunk_bytes}, every = {every} }}]"
        );
        let fleet = Fleet::run(Source::parse("bench", &scenario)?.compile()?, &Options { threads, ..options })?;
        let result = fleet.wait(|_| if go_on() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) });
        let cause = result.errors.0.first().map_or("not every task completed", |error| &error.cause);
        ensure!(
            result.stopped.is_none() && result.success_rate == Some(1.0) && result.chunks == result.tasks * chunks,
            "{count} streams of {} failed: {cause}; try fewer --streams",
            name_of(&channel)
        );
        Ok(result)
    }

    fn most_chunks(&self) -> u64 {
        (TASK_BYTES / self.chunk_bytes).clamp(1, CHUNKS)
    }

    /// Chunks a second, well below what any channel carries. Overhead depends on it, so it isn't left to the machine.
    fn pace(&self) -> f64 {
        (25e6 / self.chunk_bytes as f64).clamp(10.0, 2500.0).min(500.0 * self.count as f64)
    }

    pub fn bytes_in_flight(&self) -> u64 {
        self.count * self.most_chunks() * self.chunk_bytes
    }

    fn top_rate(&self, channel: Channel, time: Duration) -> anyhow::Result<f64> {
        let until = format!("duration = '{}ns'", time.as_nanos());
        let result = self.run(channel, self.most_chunks(), &until, "0", Options::default())?;
        Ok(result.chunks as f64 / result.elapsed_s)
    }

    /// The p50 and p90 of delay, and the overhead.
    fn paced(&self, channel: Channel, time: Duration) -> anyhow::Result<[f64; 3]> {
        let (rate, chunks) = (self.pace(), self.most_chunks().min(PACED_CHUNKS));
        let rounds = ((rate * time.as_secs_f64()).max(FEWEST_PACED) / (self.count * chunks) as f64).ceil() as u64;
        let until = format!("requests = {}", self.count * rounds);
        // Drawn gaps keep the streams out of step with each other and with polls.
        let every = format!("{{ uniform = [0, '{:.0}ns'] }}", 2e9 * self.count as f64 / rate);
        let stopwatch = Arc::new(Stopwatch::default());
        let options = Options { stopwatch: Some(stopwatch.clone()), ..Options::default() };
        let result = self.run(channel, chunks, &until, &every, options)?;
        let (delays, written) = stopwatch.read();
        ensure!(delays.count() == result.chunks, "only {} of {} chunks were timed", delays.count(), result.chunks);
        let quantiles = delays.quantiles_ms(&[0.5, 0.9]);
        Ok([quantiles[0], quantiles[1], written as f64 / (result.chunks * self.chunk_bytes) as f64 - 1.0])
    }
}

/// A row for each channel, or an error if it is told not to go on.
pub fn time_channels(
    streams: &Streams<'_>,
    channels: &[Channel],
    repeats: u32,
    time: Duration,
) -> anyhow::Result<Vec<StreamRow>> {
    let mut samples = vec![Vec::new(); channels.len()];
    for (place, &channel) in (0..repeats).flat_map(|_| channels.iter().enumerate()) {
        let (rate, [p50, p90, overhead]) = (streams.top_rate(channel, time)?, streams.paced(channel, time)?);
        samples[place].push([rate, p50, p90, overhead]);
    }
    let row = |(channel, samples): (&Channel, Vec<[f64; 4]>)| {
        let spread = |figure: usize| Spread::of(samples.iter().map(|figures| figures[figure]));
        Some(StreamRow {
            chunk_bytes: streams.chunk_bytes,
            streams: streams.count,
            channel: name_of(channel),
            events_per_s: spread(0)?,
            paced_per_s: streams.pace(),
            delay_p50_ms: spread(1)?,
            delay_p90_ms: spread(2)?,
            overhead_per_byte: spread(3)?,
        })
    };
    Ok(channels.iter().zip(samples).filter_map(row).collect())
}
