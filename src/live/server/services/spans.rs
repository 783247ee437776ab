//! Receives real agents' spans over OTLP/HTTP: counts their model calls, and stores them for `fit`.

use std::{
    fs::File,
    io::Write,
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
};

use bytes::Bytes;
use hyper::{Method, Response, StatusCode, header::CONTENT_TYPE};
use parking_lot::Mutex;
use percent_encoding::percent_decode;
use serde_json::json;

use super::{ServiceRequest, json_response};
use crate::{
    base::{text::shorten, units::MINUTE},
    http::Body,
    import::spans::{CallFinder, Export, otlp, span::Span},
    live::{
        paths::{AGENT_HEADER, OTLP_PATHS},
        server::respond,
    },
    llm::Reading,
    record::MOST_NAMES,
    scenario::AgentId,
};

pub struct SpanIntake {
    finder: Mutex<CallFinder>,
    path: Option<PathBuf>,
    /// It is made when the first spans come.
    file: Mutex<Option<File>>,
    has_any: AtomicBool,
}

impl SpanIntake {
    pub fn new(path: Option<PathBuf>) -> Self {
        Self { finder: Mutex::default(), path, file: Mutex::default(), has_any: false.into() }
    }

    pub fn has_any(&self) -> bool {
        self.has_any.load(Ordering::Relaxed)
    }

    fn store(&self, line: &str) -> std::io::Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let mut file = self.file.lock();
        if file.is_none() {
            std::fs::create_dir_all(path.parent().unwrap_or(path))?;
            *file = Some(File::create(path)?);
        }
        file.iter_mut().try_for_each(|file| file.write_all([line, "\n"].concat().as_bytes()))
    }
}

pub fn receive(request: &ServiceRequest, body: Result<Bytes, StatusCode>) -> Response<Body> {
    let head = &request.head;
    let is_json =
        head.headers.get(CONTENT_TYPE).is_some_and(|kind| kind.to_str().is_ok_and(|kind| kind.contains("json")));
    let read = match body {
        _ if head.method != Method::POST => Err((405, "spans are posted")),
        Err(status) => Err((status.as_u16(), "the body is too large, or its encoding can't be undone")),
        // Metrics and logs come to the same address, and an exporter that is refused fills its agent's log.
        Ok(_) if head.uri.path() != OTLP_PATHS[0] => Ok(()),
        Ok(body) => otlp::read(&body, is_json).map(|line| take(request, &line)).map_err(|why| (400, why)),
    };
    match read {
        Ok(()) if is_json => json_response(200, &json!({})),
        Ok(()) => respond::typed("application/x-protobuf", Body::of("")),
        Err((status, why)) => {
            request.note_refusal(None, &format!("spans: HTTP {status}"), why);
            json_response(status, &json!({ "message": why }))
        }
    }
}

fn take(request: &ServiceRequest, line: &str) {
    let (worker, shared, mut batch) = (&request.worker, request.shared(), Export::default());
    let intake = &shared.services.spans;
    if batch.add(line).is_err() {
        return;
    }
    intake.has_any.store(true, Ordering::Relaxed);
    if let Err(error) = intake.store(line) {
        request.note_error(None, "spans not saved", || error.to_string());
    }
    let calls = intake.finder.lock().find(&batch);
    for (span, usage) in calls {
        let Some(agent) = agent_of(request, &batch, span) else { continue };
        let reading = Reading::of(batch.names.text(span.model), usage);
        let stated = shared.plan.stated_price(shared.plan.model_for(&reading.model), Some(agent));
        let bill = worker.services.prices.borrow_mut().bill(&reading, stated, None, shared.now() / MINUTE);
        worker.engine(|engine, now| engine.on_span(now, agent, &bill));
    }
}

/// The agent that hopmeter started with this header, or the one with the service's name, or else the only real one.
fn agent_of(request: &ServiceRequest, batch: &Export, span: &Span) -> Option<AgentId> {
    let (shared, service) = (request.shared(), batch.names.text(span.service));
    let in_header =
        request.head.headers.get(AGENT_HEADER).map(|name| percent_decode(name.as_bytes()).decode_utf8_lossy());
    let letters = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let real = || shared.plan.agent_ids().filter(|&agent| shared.plan.agent(agent).remote.is_some());
    let named = |name: &str| real().find(|&agent| letters(&shared.plan.agent(agent).name) == letters(name));
    let found =
        in_header.as_deref().and_then(named).or_else(|| named(service)).or_else(|| named(batch.names.text(span.name)));
    if found.is_some() {
        return found;
    }
    let (mut observed, only) = (request.worker.observed.borrow_mut(), real().next().filter(|_| real().count() == 1));
    let services = if only.is_some() { &mut observed.services_of_target } else { &mut observed.unknown_services };
    if services.len() < MOST_NAMES {
        services.insert(shorten(service, 60));
    }
    only
}
