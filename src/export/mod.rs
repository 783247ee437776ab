//! Streams traced requests out of a run as they end, on threads of its own.

mod collector;
mod file;
mod origin;
mod otlp;
mod records;

use std::{
    io::Write,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::Context;

use self::otlp::Batch;
pub use self::{
    collector::Collector,
    file::{Draft, write_file},
    origin::Origin,
};
use crate::{metrics::RequestTrace, random::Key, text::counted};

const SPANS_A_BATCH: usize = 512;
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const LOOK_FOR_END: Duration = Duration::from_millis(20);

/// Where traced requests go.
#[derive(Default)]
pub struct Destinations {
    pub records: Option<Draft>,
    pub traces: Option<Draft>,
    pub collector: Option<Collector>,
    /// The share of them that become OpenTelemetry traces. Each gets a record.
    pub sampled: f64,
}

/// Exports until it is finished.
pub struct Exporter {
    run_is_over: Arc<AtomicBool>,
    thread: JoinHandle<anyhow::Result<Exported>>,
}

struct Exported {
    records: Option<u64>,
    lost_spans: Option<String>,
}

impl Exporter {
    pub fn start(to: Destinations, origin: Origin, requests: flume::Receiver<Arc<RequestTrace>>) -> Self {
        let run_is_over = Arc::new(AtomicBool::new(false));
        let is_over = run_is_over.clone();
        Self { run_is_over, thread: thread::spawn(move || export(to, &origin, &requests, &is_over)) }
    }

    /// Waits for what is left, and puts the files in place. Returns what the user should be told.
    pub fn finish(self, offered: u64) -> anyhow::Result<Vec<String>> {
        self.run_is_over.store(true, Ordering::Release);
        let Exported { records, lost_spans } =
            self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        let missing = records.filter(|&rows| rows < offered).map(|rows| {
            format!(
                "The records lack {}: too many tasks were open at once to follow them.",
                counted(offered - rows, "request")
            )
        });
        Ok(missing.into_iter().chain(lost_spans).collect())
    }
}

fn export(
    Destinations { records, mut traces, mut collector, sampled }: Destinations,
    origin: &Origin,
    requests: &flume::Receiver<Arc<RequestTrace>>,
    run_is_over: &AtomicBool,
) -> anyhow::Result<Exported> {
    let mut records = records.map(records::Records::new).transpose()?;
    let sampled = if traces.is_some() || collector.is_some() { sampled } else { 0.0 };
    let (mut batch, mut last_sent, mut is_over) = (Batch::default(), Instant::now(), false);
    while !is_over {
        let was_over = run_is_over.load(Ordering::Acquire);
        match requests.recv_timeout(LOOK_FOR_END) {
            Ok(request) => {
                records.iter_mut().try_for_each(|records| records.add(&request, origin))?;
                if Key::seeded(request.request).unit() < sampled {
                    batch.add(&request, origin);
                }
            }
            Err(reason) => is_over = was_over || reason == flume::RecvTimeoutError::Disconnected,
        }
        if batch.spans() >= SPANS_A_BATCH || batch.spans() > 0 && (is_over || last_sent.elapsed() >= LONGEST_WAIT) {
            let (spans, json) = (batch.spans(), std::mem::take(&mut batch).into_json(origin));
            traces.iter_mut().try_for_each(|file| writeln!(file, "{json}").with_context(|| file.failure()))?;
            if let Some(collector) = &mut collector {
                collector.send(json, spans);
            }
            last_sent = Instant::now();
        }
    }
    let records = records.map(records::Records::finish).transpose()?;
    traces.map(Draft::finish).transpose()?;
    Ok(Exported { records, lost_spans: collector.and_then(Collector::finish) })
}
