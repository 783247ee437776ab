//! Adds what only a run on sockets sees to its result, and says how far that result can be trusted.

use super::{
    CpuUse, Generator, RunResult,
    delays::{Delays, timers_in_series},
    summarize::HistogramStore,
};
use crate::{
    base::{
        system::GENERATOR_LIMITS,
        text::{counted, duration_ms, number, percent},
        units::{ratio, seconds},
    },
    record::{Checks, Observed, Streaming},
};

impl RunResult {
    /// Adds what a run on sockets saw.
    pub fn add_observed(&mut self, observed: &Observed, cpu: CpuUse, has_load: bool) {
        let mut store = HistogramStore(Some(std::mem::take(&mut self.histograms)));
        self.errors = observed.errors.clone();
        self.refused = observed.refused.clone();
        self.lineage.clone_from(&observed.lineage);
        self.streaming = Some(Streaming {
            counts: observed.counts,
            first_event_ms: store.put("streaming.first_event_ms", &observed.first_event),
            chunk_gap_ms: store.put("streaming.chunk_gap_ms", &observed.chunk_gap),
            submitted_ms: store.put("streaming.submitted_ms", &observed.submitted),
            working_ms: store.put("streaming.working_ms", &observed.working),
        });
        self.checks = (!observed.checks.is_empty()).then(|| {
            let (passed, failed) =
                observed.checks.values().fold((0, 0), |sum, count| (sum.0 + count.passed, sum.1 + count.failed));
            Checks {
                passed,
                failed,
                pass_rate: ratio(passed as f64, (passed + failed) as f64),
                each: observed.checks.clone(),
            }
        });
        let generator = Generator {
            arrival_lag_ms: store.put("generator.arrival_lag_ms", &observed.arrival_lag),
            timer_lag_ms: store.put("generator.timer_lag_ms", &observed.timer_lag),
            threads: cpu.threads,
            cpu_s: seconds(cpu.total),
            busiest_thread: cpu.busiest_share,
            ..self.generator.take().unwrap_or_default()
        };
        self.histograms = store.0.unwrap_or_default();
        self.generator = Some(self.judge_generator(generator, observed.timer_lag.count()));
        self.note_wire(observed, has_load);
    }

    fn judge_generator(&mut self, mut generator: Generator, timers: u64) -> Generator {
        const SATURATED: f64 = 0.9;
        const NOTICEABLE_LAG_MS: f64 = 5.0;
        const NOTICEABLE_SHARE: f64 = 0.05;
        let hit = |cause: &str| self.errors.0.iter().any(|error| error.cause == cause);
        generator
            .limits
            .extend(GENERATOR_LIMITS.iter().filter(|(_, cause)| hit(cause)).map(|(limit, _)| (*limit).to_owned()));
        let overdue = generator.overdue.unwrap_or(0);
        let dropped = self.requests.outcomes.dropped.saturating_sub(overdue);
        let [asked, sent] = [generator.asked_per_s, generator.sent_per_s].map(|rate| number(rate.unwrap_or(0.0)));
        if dropped > 0 && generator.limits.is_empty() {
            generator.limits.push("max_in_flight".to_owned());
        }
        if !generator.limits.is_empty() {
            let remedy = match generator.limits[0].as_str() {
                "files" => "Raise `ulimit -n`",
                "ports" => "Use HTTP/2 or more machines",
                _ => "Raise `max_in_flight`",
            };
            self.notes.push(format!(
                "Unreliable: the generator hit its own limit ({}) and dropped {}: {asked}/s asked, {sent}/s sent. {remedy}.",
                generator.limits.join(", "),
                counted(dropped, "request"),
            ));
        }
        let lag = generator.arrival_lag_ms.p99.into_iter().chain(generator.timer_lag_ms.p99).fold(0.0, f64::max);
        let lagged = lag > NOTICEABLE_LAG_MS && lag > NOTICEABLE_SHARE * self.latency_all_ms.p99.unwrap_or(0.0);
        let delays = Delays {
            ends_ms: generator.arrival_lag_ms.mean.unwrap_or(0.0) + generator.stall_wait_ms.unwrap_or(0.0),
            timer_ms: generator.timer_lag_ms.mean.unwrap_or(0.0),
            timers: timers_in_series(self, timers),
            stalled_share: generator.stalled_share.unwrap_or(0.0),
        };
        let is_distorted = self.latency_all_ms.mean.is_some_and(|mean| delays.distort(mean));
        if overdue > 0 || lagged || is_distorted || generator.busiest_thread > SATURATED {
            generator.limits.push("cpu".to_owned());
            self.notes.push(format!(
                "Unreliable: hopmeter itself was short of CPU (busiest thread {}, timers {} late at p99), and the latencies include that wait: about {} for each request.",
                percent(generator.busiest_thread.min(1.0)),
                duration_ms(lag),
                duration_ms(delays.added_ms()),
            ));
        }
        if overdue > 0 {
            self.notes.push(format!(
                "The load fell behind, and dropped {} when its duration was over: {asked}/s asked, {sent}/s sent. Use more threads or shards.",
                counted(overdue, "request"),
            ));
        }
        generator.reliable = generator.limits.is_empty();
        generator
    }
}
