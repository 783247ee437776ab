//! Serves the scenario's tools over MCP's streamable HTTP. With a tap, all goes to its server but the calls of mocks.

use std::rc::Rc;

use bytes::Bytes;
use futures_util::TryStreamExt;
use hyper::{
    HeaderMap, Method, Response, StatusCode,
    header::{CONTENT_TYPE, HeaderName, HeaderValue, ORIGIN},
};

use super::{
    ServiceRequest, json_response,
    model_tap::Unwatched,
    upstream::{self, Failed, Line, Watcher},
    wait_until,
};
use crate::{
    base::{limits, text::shorten},
    engine::{CallEnd, ToolCallEnd, ToolStart},
    http::{Body, Cut},
    live::{
        paths::MCP_PATH,
        server::respond::{self, HttpResult},
        worker::Worker,
    },
    llm::mcp::{self, Message},
    scenario::{AgentId, Plan, Tool, ToolId},
};

const FAULT: &str = "The tool failed, as hopmeter's scenario says.";

fn mocks(plan: &Plan) -> impl Iterator<Item = (ToolId, &Tool)> {
    (0..).zip(&plan.tools).filter(|(_, tool)| tool.is_served && tool.upstream.is_none())
}

/// A web page could otherwise reach a port on its visitor's machine.
fn is_foreign(origin: &HeaderValue) -> bool {
    let host = origin.to_str().ok().and_then(|origin| url::Url::parse(origin).ok()?.host_str().map(str::to_owned));
    !matches!(host.as_deref(), Some("localhost" | "127.0.0.1" | "[::1]"))
}

/// The tap that the rest of the path names, or the only one.
fn tap_for<'r>(request: &'r ServiceRequest, rest: &str) -> Result<Option<(ToolId, &'r Line)>, String> {
    let (shared, name) = (request.shared(), rest.trim_matches('/'));
    let taps = (0..).zip(&shared.services.tool_lines).filter_map(|(id, line)| Some((id, line.as_ref()?)));
    let mut found = taps.filter(|(id, _)| name.is_empty() || shared.plan.tool(*id).name == name);
    match (found.next(), found.next()) {
        (None, _) if !name.is_empty() => Err(format!("There is no tap `{}` under [tools].", shorten(name, 60))),
        (first, None) => Ok(first),
        _ => Err(format!("There are several taps, each at {MCP_PATH}/AGENT/NAME.")),
    }
}

pub async fn answer(request: ServiceRequest, body: Result<Bytes, StatusCode>) -> HttpResult {
    let refuse = |status: u16, why: &str| {
        request.note_refusal(None, &format!("tool call: HTTP {status}"), why);
        Ok(json_response(status, &mcp::error(None, mcp::INVALID_REQUEST, why)))
    };
    if request.head.headers.get(ORIGIN).is_some_and(is_foreign) {
        return refuse(403, "Web pages on other hosts may not call these tools.");
    }
    let found = request.caller_in(&request.head.uri.path()[MCP_PATH.len()..], &[]);
    let found =
        found.map_err(|name| format!("There is no agent `{name}`. Add a table [agents.{name}] with its `url`."));
    let (agent, tap) = match found.and_then(|(agent, rest)| Ok((agent, tap_for(&request, rest)?))) {
        Ok(found) => found,
        Err(why) => return refuse(404, &why),
    };
    let body = match body {
        Ok(body) => body,
        Err(status) => return refuse(status.as_u16(), "The request is too large, or its encoding can't be undone."),
    };
    let call = ToolRequest { request: &request, agent, body };
    if request.head.method != Method::POST {
        return match tap {
            Some((_, line)) => call.forward(line, Unwatched).await,
            None => Ok(respond::empty(StatusCode::METHOD_NOT_ALLOWED)),
        };
    }
    match Message::read(&call.body) {
        Ok(message) => call.dispatch(&message, tap).await,
        Err(error) => {
            request.note_refusal(agent, "tool call: malformed", "The caller was told why.");
            Ok(json_response(400, &error))
        }
    }
}

struct ToolRequest<'a> {
    request: &'a ServiceRequest,
    agent: Option<AgentId>,
    body: Bytes,
}

impl ToolRequest<'_> {
    async fn dispatch(&self, message: &Message, tap: Option<(ToolId, &Line)>) -> HttpResult {
        let plan = &self.request.shared().plan;
        let mock = mocks(plan).find(|(_, tool)| message.tool() == Some(&tool.name)).map(|(id, _)| (id, None));
        let called = mock.or(tap.filter(|_| message.tool().is_some()).map(|(id, line)| (id, Some(line))));
        match (called, tap) {
            (Some((tool, line)), _) => self.call(message, tool, line).await,
            (None, Some((_, line))) if message.is("tools/list") && mocks(plan).next().is_some() => {
                self.add_mocks(self.forward(line, Unwatched).await?).await
            }
            (None, Some((_, line))) => self.forward(line, Unwatched).await,
            (None, None) if message.id.is_none() || message.method.is_none() => {
                Ok(respond::empty(StatusCode::ACCEPTED))
            }
            (None, None) => Ok(json_response(200, &message.answer(mocks(plan).map(|(_, tool)| tool)))),
        }
    }

    async fn call(&self, message: &Message, tool: ToolId, line: Option<&Line>) -> HttpResult {
        let (worker, mut headers) = (&self.request.worker, HeaderMap::new());
        for name in ["traceparent", "tracestate", "baggage"] {
            let in_meta = || message.meta(name)?.parse().ok();
            let value: Option<HeaderValue> = self.request.head.headers.get(name).cloned().or_else(in_meta);
            headers.extend(value.map(|value| (HeaderName::from_static(name), value)));
        }
        let caller = self.request.caller(self.agent, &headers, worker.shared.services.tag.find(&self.body));
        let start = worker.engine(|engine, now| engine.begin_tool_call(now, caller, tool));
        let name = shorten(message.tool().unwrap_or_default(), 100);
        let mut open = OpenTool {
            worker: worker.clone(),
            start,
            tool,
            name,
            end: CallEnd::Cut,
            was_made: false,
            reply: Vec::new(),
        };
        if let Some(status) = start.fault {
            open.end = CallEnd::Errored;
            return Ok(match status {
                Some(status) => json_response(status, &mcp::error(message.id.as_ref(), mcp::INTERNAL_ERROR, FAULT)),
                None => json_response(200, &message.tool_result(FAULT, true)),
            });
        }
        open.was_made = line.is_none();
        wait_until(worker, start.end_at).await;
        let Some(line) = line else {
            open.end = CallEnd::Answered;
            let reply = worker.shared.plan.tool(tool).reply.as_deref().unwrap_or("Done.");
            return Ok(json_response(200, &message.tool_result(reply, false)));
        };
        open.end = CallEnd::Errored;
        self.forward(line, open).await
    }

    async fn forward(&self, line: &Line, watcher: impl Watcher) -> HttpResult {
        let request = line.request(&self.request.head, "", self.body.clone()).ok_or(Cut)?;
        upstream::exchange(line.pool(&self.request.worker), request, watcher).await.or_else(|failed: Failed| {
            self.request.note_error(self.agent, &format!("tool tap: {}", failed.cause()), String::new);
            Ok(json_response(502, &mcp::error(None, mcp::INTERNAL_ERROR, failed.cause())))
        })
    }

    async fn add_mocks(&self, response: Response<Body>) -> HttpResult {
        let (mut head, body) = response.into_parts();
        let mut bytes = Vec::new();
        match body {
            Body::Whole(whole, _) => bytes.extend_from_slice(&whole),
            Body::Stream(mut frames) => {
                while let Some(frame) = frames.try_next().await?.filter(|_| bytes.len() < limits::MESSAGE_BYTES) {
                    bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
                }
            }
        }
        if let Some(mut listed) = mcp::response_in(&bytes) {
            mcp::add_mocks(&mut listed, mocks(&self.request.shared().plan).map(|(_, tool)| tool));
            head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            bytes = listed.to_string().into();
        }
        Ok(Response::from_parts(head, Body::of(bytes)))
    }
}

/// Ends its call when it is dropped.
struct OpenTool {
    worker: Rc<Worker>,
    start: ToolStart,
    tool: ToolId,
    name: String,
    end: CallEnd,
    was_made: bool,
    /// A real server's, so far.
    reply: Vec<u8>,
}

impl Watcher for OpenTool {
    fn on_head(&mut self, status: u16, _: bool) {
        self.was_made = status == 200;
    }

    fn on_data(&mut self, bytes: Bytes) -> Bytes {
        if self.reply.len() < limits::MESSAGE_BYTES {
            self.reply.extend_from_slice(&bytes);
        }
        bytes
    }

    fn on_end(&mut self) -> Bytes {
        Bytes::new()
    }
}

impl Drop for OpenTool {
    fn drop(&mut self) {
        let is_answered = mcp::response_in(&self.reply).is_some_and(|response| !mcp::is_error(&response));
        let end = if is_answered { CallEnd::Answered } else { self.end };
        let ended = ToolCallEnd { id: self.start.id, tool: self.tool, name: &self.name, end, was_made: self.was_made };
        self.worker.engine(|engine, now| engine.end_tool_call(now, &ended));
    }
}
