//! What stands below real agents on hopmeter's port: models, tools, and the receiver of their spans.

mod mock_model;
mod model;
mod model_tap;
mod spans;
mod tools;
mod upstream;

use std::{
    cell::RefCell,
    rc::Rc,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use bytes::Bytes;
use hyper::{HeaderMap, Response, StatusCode, http::request::Parts};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use self::{
    spans::SpanIntake,
    upstream::{Line, Pools},
};
use super::respond::{self, HttpResult};
use crate::{
    base::{random::Key, text::shorten, units::Nanos},
    engine::{InboundContext, OutsideCaller},
    http::{Body, decode_body},
    live::{
        Options,
        paths::{MCP_PATH, MODELS_PATH, OTLP_PATHS},
        shared::Shared,
        worker::Worker,
    },
    llm::{PrefixCache, PriceList},
    protocol::{Propagator, Tag},
    scenario::{AgentId, DEFAULT_MODEL, Plan},
};

/// What all threads share.
pub struct Services {
    tag: Tag,
    /// Real agents' messages carry tags, because a mock model reads them.
    is_tagging: AtomicBool,
    cache: Mutex<PrefixCache>,
    /// By model and by tool. Mocks have none.
    model_lines: Vec<Option<Line>>,
    tool_lines: Vec<Option<Line>>,
    pub spans: SpanIntake,
}

#[derive(Default)]
pub struct WorkerServices {
    pub pools: Pools,
    prices: RefCell<PriceList>,
}

impl Services {
    pub async fn new(plan: &Plan, options: &Options, propagator: &Propagator) -> anyhow::Result<Self> {
        // A table that only a stand-in's steps use must not change what a real agent is sent.
        let is_meant_for_calls = plan.models.iter().any(|model| model.name == DEFAULT_MODEL || model.pattern.is_some());
        let is_all_mock = plan.models.iter().all(|model| model.upstream.is_none());
        Ok(Self {
            tag: Tag::new(propagator),
            is_tagging: (is_meant_for_calls && is_all_mock).into(),
            cache: Mutex::default(),
            model_lines: Line::open_all(plan.models.iter().map(|model| &model.upstream)).await?,
            tool_lines: Line::open_all(plan.tools.iter().map(|tool| &tool.upstream)).await?,
            spans: SpanIntake::new(options.spans_file.clone()),
        })
    }

    pub fn tag(&self) -> Option<&Tag> {
        self.is_tagging.load(Ordering::Relaxed).then_some(&self.tag)
    }

    fn has_model_taps(&self) -> bool {
        self.model_lines.iter().any(Option::is_some)
    }

    /// A call's place in the run, by its headers or else by the tag of this request.
    pub fn context(&self, by_headers: InboundContext, tagged: Option<u64>) -> InboundContext {
        match (by_headers, tagged) {
            (InboundContext::None, Some(request)) => InboundContext::Trace { request, span: Key(0) },
            _ => by_headers,
        }
    }
}

/// What a path is for, and the rest of it.
#[derive(Clone, Copy)]
pub enum Service {
    Models,
    Tools,
    Spans,
}

impl Service {
    #[inline]
    pub fn at(path: &str) -> Option<Self> {
        let is_below =
            |start: &str| path.strip_prefix(start).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        if is_below(MODELS_PATH) {
            Some(Self::Models)
        } else if is_below(MCP_PATH) {
            Some(Self::Tools)
        } else {
            OTLP_PATHS.contains(&path).then_some(Self::Spans)
        }
    }

    /// `body` is `None` if it was too large.
    pub async fn answer(self, worker: Rc<Worker>, mut head: Box<Parts>, body: Option<Bytes>) -> HttpResult {
        let body = body.ok_or(StatusCode::PAYLOAD_TOO_LARGE).and_then(|body| decode_body(&mut head.headers, body));
        let request = ServiceRequest { worker, head };
        match self {
            Self::Models => model::answer(request, body).await,
            Self::Tools => Box::pin(tools::answer(request, body)).await,
            Self::Spans => Ok(spans::receive(&request, body)),
        }
    }
}

struct ServiceRequest {
    worker: Rc<Worker>,
    head: Box<Parts>,
}

impl ServiceRequest {
    fn shared(&self) -> &Shared {
        &self.worker.shared
    }

    /// Reads an agent's name off the front of a path, unless the path starts with one of `others` or is empty. Then the
    /// caller is the load's target, if that is real. It fails with a name that is no agent's.
    fn caller_in<'p>(&self, path: &'p str, others: &[&str]) -> Result<(Option<AgentId>, &'p str), String> {
        let (shared, trimmed) = (self.shared(), path.trim_start_matches('/'));
        let (name, rest) = trimmed.split_at(trimmed.find('/').unwrap_or(trimmed.len()));
        if name.is_empty() || others.contains(&name) {
            return Ok((shared.plan.root_agent().filter(|&agent| shared.plan.agent(agent).remote.is_some()), path));
        }
        let name = percent_decode_str(name).decode_utf8_lossy();
        shared.server.agent_named(&name).map(|agent| (Some(agent), rest)).ok_or_else(|| shorten(&name, 60))
    }

    fn caller(&self, agent: Option<AgentId>, headers: &HeaderMap, tagged: Option<u64>) -> OutsideCaller {
        let shared = self.shared();
        let context = shared.services.context(shared.propagator.read_inbound_context(headers, None), tagged);
        OutsideCaller { agent, context: Some(context) }
    }

    /// Counts a refusal. `cause` and `example` must hold nothing of a prompt.
    fn note_refusal(&self, agent: Option<AgentId>, cause: &str, example: &str) {
        let name = agent.map_or("", |agent| &self.shared().plan.agent(agent).name);
        self.worker.observed.borrow_mut().refused.add(name, cause, 1, || example.to_owned());
    }

    fn note_error(&self, agent: Option<AgentId>, cause: &str, example: impl FnOnce() -> String) {
        let name = agent.map_or("", |agent| &self.shared().plan.agent(agent).name);
        self.worker.observed.borrow_mut().errors.add(name, cause, 1, example);
    }
}

/// An agent may call before the run's clock has started, as it starts up. No time passes for it then.
async fn wait_until(worker: &Worker, at: Nanos) {
    if worker.shared.origin.get().is_some() {
        worker.sleep_until(at).await;
    }
}

async fn wait_a_moment() {
    tokio::time::sleep(Duration::from_millis(20)).await;
}

fn json_response(status: u16, body: &Value) -> Response<Body> {
    let mut response = respond::typed("application/json", Body::of(body.to_string()));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response
}
