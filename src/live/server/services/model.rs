//! The model endpoint: finds a call's table, and takes it through the engine's faults, limits and budgets.

use std::{rc::Rc, sync::atomic::Ordering};

use bytes::Bytes;
use hyper::{
    HeaderMap, Response, StatusCode,
    header::{HeaderName, HeaderValue, RETRY_AFTER},
};

use super::{ServiceRequest, json_response, mock_model, model_tap, wait_a_moment};
use crate::{
    base::{
        limits,
        text::shorten,
        units::{MILLISECOND, MINUTE, Nanos, SECOND},
    },
    engine::{Admitted, CallEnd, Headroom, ModelBill, ModelCallEnd, ModelRequest, OutsideCaller, Refusal},
    http::Body,
    live::{paths::MODELS_PATH, server::respond::HttpResult, worker::Worker},
    llm::{Error, Format, Glance, Reading, Route},
    scenario::{AgentId, DEFAULT_MODEL, ModelId},
};

/// A request that has found whose it is.
pub struct ModelCall<'a> {
    pub request: &'a ServiceRequest,
    pub agent: Option<AgentId>,
    pub route: Route<'a>,
    /// Below the agent's base address.
    pub path: &'a str,
    pub body: Bytes,
}

pub async fn answer(request: ServiceRequest, body: Result<Bytes, StatusCode>) -> HttpResult {
    let whole = &request.head.uri.path()[MODELS_PATH.len()..];
    let found = request.caller_in(whole, &["v1", "v1beta", "v1alpha"]);
    let (agent, path) = found.clone().unwrap_or((None, whole));
    let route = Route::of(&request.head.method, path, &request.head.headers);
    let call = ModelCall { request: &request, agent, route, path, body: body.clone().unwrap_or_default() };
    let refused = match (found, body) {
        (Err(name), _) => {
            call.refuse(404, &format!("There is no agent `{name}`. Add a table [agents.{name}] with its `url`."))
        }
        (_, Err(StatusCode::PAYLOAD_TOO_LARGE)) => {
            call.refuse(413, &format!("A request may be at most {} MB.", limits::MESSAGE_BYTES / limits::MEGABYTE))
        }
        (_, Err(_)) => call.refuse(400, "The request's Content-Encoding can't be undone."),
        (Ok(_), Ok(body)) => {
            drop(body);
            return call.dispatch().await;
        }
    };
    Ok(refused)
}

impl ModelCall<'_> {
    async fn dispatch(self) -> HttpResult {
        let shared = self.request.shared();
        if shared.services.has_model_taps() {
            let body = self.body.clone();
            let glance = Glance::at(&body);
            let asked = self.route.model.unwrap_or(&glance.model);
            // A request that names no model, as for a list of them, is for the provider whose format it has.
            let by_format = || {
                let mut taps =
                    (0..).zip(&shared.services.model_lines).filter_map(|(id, line)| Some((id, line.as_ref()?)));
                taps.find(|(_, line)| asked.is_empty() && line.serves(self.route.format)).map(|(id, _)| id)
            };
            if let Some(model) = shared.plan.model_for(asked).filter(|_| !asked.is_empty()).or_else(by_format)
                && let Some(line) = &shared.services.model_lines[model as usize]
            {
                return Box::pin(model_tap::forward(self, model, line, &glance)).await;
            }
        } else if !shared.plan.models.is_empty() {
            shared.services.is_tagging.store(true, Ordering::Relaxed);
        }
        mock_model::answer(self).await
    }

    /// `message` goes into the result too, so it must hold nothing of the prompt.
    pub fn refuse(&self, status: u16, message: &str) -> Response<Body> {
        self.request.note_refusal(self.agent, &format!("model call: HTTP {status}"), message);
        self.error(&Error::new(status, message))
    }

    pub fn refuse_malformed(&self, error: &Error) -> Response<Body> {
        self.request.note_refusal(self.agent, "model call: malformed", "The caller was told why.");
        self.error(error)
    }

    pub fn error(&self, error: &Error) -> Response<Body> {
        json_response(error.status, &error.body(self.route.format))
    }

    /// The table for a name, or else the refusal.
    pub fn table_for(&self, asked: &str) -> Result<ModelId, Box<Response<Body>>> {
        self.request.shared().plan.model_for(asked).ok_or_else(|| {
            let name = shorten(asked, 100);
            Box::new(self.refuse(404, &format!("There is no model `{name}`. Add a table [models.\"{name}\"] or [models.{DEFAULT_MODEL}], or use --model.")))
        })
    }

    /// Returns the open call, or else the provider's refusal.
    pub async fn admit(&self, caller: OutsideCaller, asked: ModelRequest) -> Result<OpenCall, Box<Response<Body>>> {
        let worker = &self.request.worker;
        let (error, wait, headroom) = loop {
            let (admitted, headroom) = worker.engine(|engine, now| engine.begin_model_call(now, caller, asked));
            match admitted {
                Ok(admitted) => {
                    return Ok(OpenCall {
                        worker: worker.clone(),
                        model: asked.model,
                        agent: self.agent,
                        admitted,
                        headroom,
                    });
                }
                Err(Refusal::NotYet) => Box::pin(wait_a_moment()).await,
                Err(Refusal::Budget) => break (Error::new(402, "hopmeter's budget is spent."), None, headroom),
                Err(Refusal::RateLimit(wait)) => break (Error::new(429, "Rate limit reached."), Some(wait), headroom),
                Err(Refusal::Fault(status)) => {
                    let error = Error::new(status.unwrap_or(500), "The model failed, as hopmeter's scenario says.");
                    break (error, (status == Some(429)).then_some(SECOND), headroom);
                }
            }
        };
        let mut response = self.error(&error);
        add_limit_headers(response.headers_mut(), self.route.format, headroom);
        if let Some(wait) = wait {
            response.headers_mut().insert(RETRY_AFTER, wait.div_ceil(SECOND).max(1).into());
            response.headers_mut().insert("retry-after-ms", wait.div_ceil(MILLISECOND).max(1).into());
        }
        Err(Box::new(response))
    }
}

pub fn add_limit_headers(headers: &mut HeaderMap, format: Format, headroom: [Option<Headroom>; 2]) {
    for (what, headroom) in ["requests", "tokens"].into_iter().zip(headroom) {
        let Some(Headroom { limit, remaining, full_in }) = headroom else { continue };
        let reset = match format {
            Format::Messages => {
                let at = jiff::Timestamp::now().checked_add(std::time::Duration::from_nanos(full_in));
                format!("{:.0}", at.unwrap_or(jiff::Timestamp::MAX))
            }
            _ => format!("{}ms", full_in.div_ceil(MILLISECOND)),
        };
        for (part, value) in [("limit", limit.to_string()), ("remaining", remaining.to_string()), ("reset", reset)] {
            let name = match format {
                Format::Messages => format!("anthropic-ratelimit-{what}-{part}"),
                _ => format!("x-ratelimit-{part}-{what}"),
            };
            headers.extend(HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok()));
        }
    }
}

/// A call that the engine has admitted. Whoever holds it must end it.
pub struct OpenCall {
    pub worker: Rc<Worker>,
    pub model: ModelId,
    pub agent: Option<AgentId>,
    pub admitted: Admitted,
    pub headroom: [Option<Headroom>; 2],
}

impl OpenCall {
    pub fn bill<'r>(&self, reading: &'r Reading) -> ModelBill<'r> {
        let shared = &self.worker.shared;
        let provider = shared.services.model_lines[self.model as usize].as_ref().and_then(|line| line.provider);
        let stated = shared.plan.stated_price(Some(self.model), self.agent);
        self.worker.services.prices.borrow_mut().bill(reading, stated, provider, shared.now() / MINUTE)
    }

    pub fn end(&self, end: CallEnd, first_token_at: Option<Nanos>, bill: ModelBill<'_>) {
        let ended = ModelCallEnd { id: self.admitted.id, model: self.model, end, first_token_at, bill };
        self.worker.engine(|engine, now| engine.end_model_call(now, &ended));
    }
}
