//! The flags that follow requests through a run, and send them out of it.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use url::Url;

use super::{
    flags::{share, web_address},
    output::{draft, note},
};
use crate::{
    Plan,
    base::{diagnostic::Diagnostic, text::printable, units::seconds},
    export::{Collector, Destinations, Exporter, Origin},
    record::{RequestTrace, Tracing},
    result::Mode,
    scenario::{Load, Shape},
};

/// Enough that the slowest 1% are a hundred.
const TRACED_REQUESTS: f64 = 10_000.0;
const WAITING_REQUESTS: usize = 1024;

#[derive(clap::Args)]
pub struct TraceFlags {
    /// Write a CSV row for each request as it ends
    #[arg(long, value_name = "FILE")]
    records: Option<PathBuf>,
    /// Write OpenTelemetry traces to this file, as lines of OTLP JSON
    #[arg(long, value_name = "FILE")]
    traces: Option<PathBuf>,
    /// Send OpenTelemetry traces to this OTLP/HTTP endpoint, as in http://127.0.0.1:4318 [default: OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL", value_parser = web_address)]
    otlp: Option<Option<Url>>,
    /// The share of requests to trace, as in 0.01 or 1% [default: about 10,000 requests]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    sample: Option<f64>,
}

/// Exports that are ready for their run to start.
pub struct Exports(Option<(Destinations, flume::Receiver<Arc<RequestTrace>>)>);

/// Exports that are under way.
pub struct Exporting(Option<Exporter>);

/// `None` for a closed loop that ends by time.
fn expected_requests(load: &Load) -> Option<f64> {
    let by_pace = match &load.shape {
        Shape::Trace(rows) => Some(load.turns.first(rows.len() as u64) as f64),
        _ => load.peak_rate().zip(load.duration).map(|(rate, length)| rate * seconds(length)),
    };
    by_pace.into_iter().chain(load.requests.map(|requests| requests as f64)).reduce(f64::min)
}

impl TraceFlags {
    pub const FLAGS: [&str; 4] = ["records", "traces", "otlp", "sample"];

    pub fn is_asked(&self) -> bool {
        self.files().next().is_some() || self.otlp.is_some() || self.sample.is_some()
    }

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        [&self.records, &self.traces].into_iter().filter_map(Option::as_deref)
    }

    /// `for_page` traces requests even with nowhere to send them.
    pub fn prepare(&self, plan: &Plan, mode: Mode, for_page: bool) -> Result<(Tracing, Exports), Diagnostic> {
        let fitting =
            plan.load.as_ref().and_then(expected_requests).map_or(1.0, |all| (TRACED_REQUESTS / all).min(1.0));
        let sample = self.sample.unwrap_or(fitting);
        if self.files().next().is_none() && self.otlp.is_none() {
            let share = if for_page || self.sample.is_some() { sample } else { 0.0 };
            return Ok((Tracing { share, listeners: Vec::new() }, Exports(None)));
        }
        // Records need every request, and traces are then sampled from those.
        let (share, sampled) = if self.records.is_some() { (1.0, sample) } else { (sample, 1.0) };
        let to = Destinations {
            records: self.records.as_deref().map(draft).transpose()?,
            traces: self.traces.as_deref().map(draft).transpose()?,
            collector: self.otlp.clone().map(|url| Collector::new(url, mode)).transpose()?,
            sampled,
        };
        // A simulation can wait for a slow disk. A live run that did would add the wait to its latencies.
        let (listener, requests) =
            if mode == Mode::Sim { flume::bounded(WAITING_REQUESTS) } else { flume::unbounded() };
        Ok((Tracing { share, listeners: vec![listener] }, Exports(Some((to, requests)))))
    }
}

impl Exports {
    pub fn start(self, origin: Origin) -> Exporting {
        Exporting(self.0.map(|(to, requests)| Exporter::start(to, origin, requests)))
    }
}

impl Exporting {
    pub fn finish(self, offered: u64) -> anyhow::Result<()> {
        let warnings = self.0.map(|exporter| exporter.finish(offered)).transpose()?;
        for warning in warnings.iter().flatten() {
            note(format_args!("Note: {}", printable(warning)));
        }
        Ok(())
    }
}
