//! Posts batches of spans to an OTLP/HTTP endpoint. A collector that is slow or down never holds a live run up.

use std::{
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, anyhow};
use bytes::Bytes;
use hyper::{
    HeaderMap, Method,
    header::{CONTENT_TYPE, HeaderName, HeaderValue},
};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::{
    live::{Fetcher, block_on, retry_after},
    metrics::Mode,
    scenario::{Flaw, Remote},
    text::counted,
};

const HEADERS_VARIABLE: &str = "OTEL_EXPORTER_OTLP_HEADERS";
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

/// `name=value,name=value`, as OpenTelemetry's own exporters read it.
fn headers() -> Result<HeaderMap, Flaw> {
    let header = |entry: &str| {
        let (name, value) = entry.split_once('=')?;
        let value: Vec<_> = percent_decode_str(value.trim()).collect();
        HeaderName::try_from(name.trim()).ok().zip(HeaderValue::try_from(value).ok())
    };
    let list = std::env::var(HEADERS_VARIABLE).unwrap_or_default();
    let headers: Option<HeaderMap> = list.split(',').filter(|entry| !entry.trim().is_empty()).map(header).collect();
    let mut headers = headers.ok_or_else(|| {
        Flaw::new(format!("{HEADERS_VARIABLE} is not a list of headers"), "write name=value,name=value")
    })?;
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(headers)
}

impl Collector {
    /// An address with no path gets the usual one.
    pub fn new(mut url: Url, mode: Mode) -> Result<Self, Flaw> {
        if url.path() == "/" {
            url.set_path("/v1/traces");
        }
        let headers = headers()?;
        let (batches, waiting) = flume::bounded(WAITING_BATCHES);
        let poster = thread::spawn(move || {
            let posted = block_on(async move || post_all(url, &headers, &waiting).await);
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

async fn post_all(url: Url, headers: &HeaderMap, waiting: &flume::Receiver<(Bytes, u64)>) -> Loss {
    let fetcher = Fetcher::new(Arc::new(Remote::at(url)));
    let (mut loss, mut is_down) = (Loss::default(), false);
    while let Ok((json, spans)) = waiting.recv_async().await {
        if is_down && waiting.is_disconnected() {
            // The run is over, and its result shouldn't wait for each batch to fail in turn.
            loss.spans += spans;
            continue;
        }
        let mut posted = post(&fetcher, headers, json.clone()).await;
        for pause in PAUSES {
            if let (Err(Refusal { retry_after: Some(asked), .. }), false) = (&posted, is_down) {
                tokio::time::sleep(pause.max(*asked).min(LONGEST_PAUSE)).await;
                posted = post(&fetcher, headers, json.clone()).await;
            }
        }
        is_down = posted.is_err();
        match posted {
            Ok(0) => {}
            Ok(rejected) => loss.add(rejected, || anyhow!("it rejected them")),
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

/// Returns how many spans the collector turned down.
async fn post(fetcher: &Fetcher, headers: &HeaderMap, json: Bytes) -> Result<u64, Refusal> {
    let reply = fetcher.send(Method::POST, &fetcher.remote.url, headers, json, false).await;
    let reply = reply.context("check that it takes OTLP over HTTP, usually on port 4318");
    let reply = reply.map_err(|cause| Refusal { cause, retry_after: Some(Duration::ZERO) })?;
    if !reply.status().is_success() {
        let may_retry = matches!(reply.status().as_u16(), 429 | 502..=504);
        let retry_after = may_retry.then(|| retry_after(reply.headers()).unwrap_or_default());
        return Err(Refusal { cause: anyhow!("it answered {}", reply.status()), retry_after });
    }
    let answer: serde_json::Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    let rejected = &answer["partialSuccess"]["rejectedSpans"];
    Ok(rejected.as_u64().or_else(|| rejected.as_str()?.parse().ok()).unwrap_or(0))
}
