//! Posts batches of spans to an OTLP/HTTP endpoint. A collector that is slow or down never holds a live run up.

mod endpoint;

use std::{
    io::Write,
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, anyhow};
use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use hyper::{HeaderMap, Method};
use url::Url;

use self::endpoint::Endpoint;
pub(super) use self::endpoint::resource_attributes;
use crate::{
    base::{
        diagnostic::Diagnostic,
        text::{counted, shorten},
    },
    http::{Secrets, block_on, retry_after},
    result::Mode,
};

const WAITING_BATCHES: usize = 64;
const PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Loss {
    spans: u64,
    first_cause: Option<anyhow::Error>,
}

impl Loss {
    fn add(&mut self, spans: u64, cause: impl FnOnce() -> anyhow::Error) {
        self.spans += spans;
        self.first_cause.get_or_insert_with(cause);
    }
}

pub struct Collector {
    batches: flume::Sender<(Bytes, u64)>,
    poster: JoinHandle<Loss>,
    mode: Mode,
    dropped: u64,
}

impl Collector {
    /// With no address, the environment names one.
    pub fn new(url: Option<Url>, mode: Mode) -> Result<Self, Diagnostic> {
        let endpoint = Endpoint::new(url)?;
        let (batches, waiting) = flume::bounded(WAITING_BATCHES);
        let poster = thread::spawn(move || {
            let posted = block_on(async move || post_all(endpoint, &waiting).await);
            posted.unwrap_or_else(|error| Loss { spans: 0, first_cause: Some(error.into()) })
        });
        Ok(Self { batches, poster, mode, dropped: 0 })
    }

    /// A simulation can wait for the collector without changing its result.
    pub(super) fn send(&mut self, json: String, spans: usize) {
        let batch = (json.into(), spans as u64);
        let is_taken = if self.mode == Mode::Sim {
            self.batches.send(batch).is_ok()
        } else {
            self.batches.try_send(batch).is_ok()
        };
        self.dropped += if is_taken { 0 } else { spans as u64 };
    }

    /// Says what was lost, if anything was.
    pub(super) fn finish(self) -> Option<String> {
        drop(self.batches);
        let mut loss = self.poster.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        if self.dropped > 0 {
            loss.add(self.dropped, || anyhow!("it could not keep up; lower --sample"));
        }
        Some(format!("{} did not reach the collector: {:#}", counted(loss.spans, "span"), loss.first_cause?))
    }
}

fn gzipped(bytes: &[u8]) -> Bytes {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("memory takes any write").into()
}

async fn post_all(endpoint: Endpoint, waiting: &flume::Receiver<(Bytes, u64)>) -> Loss {
    let (mut loss, mut is_down) = (Loss::default(), false);
    while let Ok((json, spans)) = waiting.recv_async().await {
        if is_down && waiting.is_disconnected() {
            // The run is over, and its result shouldn't wait for each batch to fail in turn.
            loss.spans += spans;
            continue;
        }
        let json = if endpoint.gzip { gzipped(&json) } else { json };
        let mut posted = post(&endpoint, json.clone()).await;
        for pause in PAUSES {
            if let (Err(Refusal { retry_after: Some(asked), .. }), false) = (&posted, is_down) {
                tokio::time::sleep(pause.max(*asked).min(LONGEST_PAUSE)).await;
                posted = post(&endpoint, json.clone()).await;
            }
        }
        is_down = posted.is_err();
        match posted {
            Ok((0, _)) => {}
            Ok((rejected, said)) => loss.add(rejected, || anyhow!("it rejected them{said}")),
            Err(refusal) => loss.add(spans, || refusal.cause),
        }
    }
    loss
}

struct Refusal {
    cause: anyhow::Error,
    /// `None` where OTLP forbids a retry.
    retry_after: Option<Duration>,
}

/// What a collector says of an error, less any credentials that it echoes, as the end of a sentence.
fn quoted(said: &str, url: &Url, headers: &HeaderMap) -> String {
    let mut secrets = Secrets::default();
    secrets.add_request(&url.as_str().parse().unwrap_or_default(), headers);
    if said.trim().is_empty() { String::new() } else { format!(": {}", shorten(secrets.scrub(said).trim(), 300)) }
}

/// Returns how many spans the collector turned down, and why.
async fn post(Endpoint { url, fetcher, headers, .. }: &Endpoint, json: Bytes) -> Result<(u64, String), Refusal> {
    let reply = fetcher.send(Method::POST, url, headers, json, false).await;
    let reply = reply.context("check that it takes OTLP over HTTP, usually on port 4318");
    let reply = reply.map_err(|cause| Refusal { cause, retry_after: Some(Duration::ZERO) })?;
    let answer: serde_json::Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    let quote = |said: &str| quoted(said, url, headers);
    if !reply.status().is_success() {
        let may_retry = matches!(reply.status().as_u16(), 429 | 502..=504);
        let retry_after = may_retry.then(|| retry_after(reply.headers()).unwrap_or_default());
        let said = quote(answer["message"].as_str().unwrap_or(&String::from_utf8_lossy(reply.body())));
        return Err(Refusal { cause: anyhow!("it answered {}{said}", reply.status()), retry_after });
    }
    let partial = &answer["partialSuccess"];
    let rejected = partial["rejectedSpans"].as_u64().or_else(|| partial["rejectedSpans"].as_str()?.parse().ok());
    Ok((rejected.unwrap_or(0), quote(partial["errorMessage"].as_str().unwrap_or_default())))
}
