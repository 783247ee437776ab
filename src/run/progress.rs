//! How a run stands while it goes.

use crate::{
    base::units::{Nanos, usd},
    engine::{Engine, Sink},
    record::{Latencies, Outcomes},
};

/// A run so far.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub now: Nanos,
    /// How much of the load has been sent, from 0 to 1.
    pub share: f64,
    pub ended: Outcomes,
    pub in_flight: u64,
    /// Of completed requests, once there are any.
    pub p50_p99_ms: Option<(f64, f64)>,
    /// These three count the warm-up too.
    pub issued: u64,
    pub usd: f64,
    pub tokens: u64,
}

/// A copy of what [`Progress`] needs, so that its percentiles can be worked out after the engine has been let go.
pub struct ProgressSample {
    progress: Progress,
    latencies: [Latencies; 2],
}

impl ProgressSample {
    pub fn take<S: Sink>(engine: &Engine<S>, now: Nanos) -> Self {
        let (load, ledger, spent) = (engine.load_status(), engine.ledger(), engine.spent());
        let duration = engine.plan().load.as_ref().and_then(|load| load.duration);
        let by_time = duration.map_or(0.0, |duration| now as f64 / duration as f64);
        let by_count = load.total.map_or(0.0, |total| (load.issued - load.in_flight) as f64 / total as f64);
        let progress = Progress {
            now,
            share: by_time.max(by_count).min(1.0),
            ended: ledger.requests,
            in_flight: load.in_flight,
            p50_p99_ms: None,
            issued: load.issued,
            usd: usd(spent.picos),
            tokens: spent.tokens_in + spent.tokens_out,
        };
        Self { progress, latencies: [ledger.latency_unasked.clone(), ledger.latency_asked.clone()] }
    }

    pub fn into_progress(self) -> Progress {
        let [mut all, asked] = self.latencies;
        all.merge(&asked);
        let quantiles = all.quantiles_ms(&[0.5, 0.99]);
        Progress { p50_p99_ms: quantiles.first().copied().zip(quantiles.get(1).copied()), ..self.progress }
    }
}
