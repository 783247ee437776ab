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

pub use self::{
    collector::Collector,
    file::{Draft, write_file},
    origin::Origin,
};
use self::{otlp::Batch, records::Records};
use crate::{
    base::{random::Key, text::counted},
    record::RequestTrace,
};

const SPANS_A_BATCH: usize = 512;
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const FLUSH_EVERY: Duration = Duration::from_millis(250);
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

/// Exports until it is finished. If it never is, its files stay under their `.partial` names.
pub struct Exporter {
    run_is_over: Arc<AtomicBool>,
    thread: JoinHandle<anyhow::Result<Exported>>,
}

struct Exported {
    records: Option<Records>,
    traces: Option<Draft>,
    collector: Option<Collector>,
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
        let Exported { records, traces, collector } =
            self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        let records = records.map(Records::finish).transpose()?;
        traces.map(Draft::finish).transpose()?;
        let missing = records.filter(|&rows| rows < offered).map(|rows| {
            format!(
                "The records lack {}: too many tasks were open at once to follow them.",
                counted(offered - rows, "request")
            )
        });
        Ok(missing.into_iter().chain(collector.and_then(Collector::finish)).collect())
    }
}

fn export(
    Destinations { mut records, mut traces, mut collector, sampled }: Destinations,
    origin: &Origin,
    requests: &flume::Receiver<Arc<RequestTrace>>,
    run_is_over: &AtomicBool,
) -> anyhow::Result<Exported> {
    for file in records.iter_mut().chain(&mut traces) {
        file.reveal();
    }
    let (mut records, mut last_flushed) = (records.map(Records::new).transpose()?, Instant::now());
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
        if let Some(records) = records.as_mut().filter(|_| last_flushed.elapsed() >= FLUSH_EVERY) {
            records.flush()?;
            last_flushed = Instant::now();
        }
        if batch.spans() >= SPANS_A_BATCH || batch.spans() > 0 && (is_over || last_sent.elapsed() >= LONGEST_WAIT) {
            let (spans, json) = (batch.spans(), std::mem::take(&mut batch).into_json(origin));
            if let Some(file) = &mut traces {
                let written = file.write_all(format!("{json}\n").as_bytes()).and_then(|()| file.flush());
                written.with_context(|| file.failure())?;
            }
            if let Some(collector) = &mut collector {
                collector.send(json, spans);
            }
            last_sent = Instant::now();
        }
    }
    Ok(Exported { records, traces, collector })
}
