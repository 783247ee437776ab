//! Builds spans, fits them, and simulates the scenario.

use hopmeter::{RunResult, Source, simulate, study::fit};
use serde_json::{Map, Value, json};

use crate::support::{assert_near, binary::folder_with};

pub const SERVER: u8 = 2;
pub const CLIENT: u8 = 3;
pub const TRACES: u64 = 24;

#[derive(Clone, Default)]
pub struct Span {
    pub trace: u64,
    pub id: u64,
    pub parent: u64,
    pub name: String,
    pub service: String,
    /// Milliseconds since the Unix epoch, once it is [`placed`].
    pub start: i64,
    pub end: i64,
    pub kind: u8,
    pub failed: bool,
    pub attributes: Map<String, Value>,
}

/// Times are milliseconds from the start of its request.
pub fn span(id: u64, parent: u64, name: &str, (start, end): (i64, i64)) -> Span {
    Span { id, parent, name: name.to_owned(), service: "app".to_owned(), start, end, kind: 1, ..Span::default() }
}

pub fn agent(id: u64, parent: u64, name: &str, times: (i64, i64)) -> Span {
    let span = span(id, parent, &format!("invoke_agent {name}"), times);
    span.with("gen_ai.operation.name", "invoke_agent").with("gen_ai.agent.name", name)
}

pub fn workflow(id: u64, parent: u64, name: &str, times: (i64, i64)) -> Span {
    span(id, parent, &format!("invoke_workflow {name}"), times).with("gen_ai.operation.name", "invoke_workflow")
}

pub fn tool(id: u64, parent: u64, name: &str, times: (i64, i64)) -> Span {
    let span = span(id, parent, &format!("execute_tool {name}"), times);
    span.with("gen_ai.operation.name", "execute_tool").with("gen_ai.tool.name", name)
}

/// It writes a tenth of what it reads.
pub fn chat(id: u64, parent: u64, input: u64, times: (i64, i64)) -> Span {
    let span = span(id, parent, "chat gpt-4.1", times);
    span.with("gen_ai.operation.name", "chat").with("gen_ai.request.model", "gpt-4.1").used(input)
}

pub fn http(id: u64, parent: u64, kind: u8, times: (i64, i64)) -> Span {
    span(id, parent, "POST", times).with("http.request.method", "POST").kind(kind)
}

impl Span {
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.attributes.insert(key.to_owned(), value.into());
        self
    }

    pub fn used(self, input: u64) -> Self {
        self.with("gen_ai.usage.input_tokens", input).with("gen_ai.usage.output_tokens", input / 10)
    }

    pub fn cached(self, tokens: u64) -> Self {
        self.with("gen_ai.usage.cache_read.input_tokens", tokens)
    }

    pub fn on(self, service: &str) -> Self {
        Self { service: service.to_owned(), ..self }
    }

    pub fn kind(self, kind: u8) -> Self {
        Self { kind, ..self }
    }

    pub fn failed(self, failed: bool) -> Self {
        Self { failed, ..self }
    }

    /// Puts it in a trace apart from the rest of its request.
    pub fn in_trace(self, trace: u64) -> Self {
        Self { trace, ..self }
    }

    pub fn trace_id(&self) -> String {
        format!("{:032x}", self.trace)
    }

    pub fn span_id(&self) -> String {
        format!("{:016x}", self.id)
    }

    pub fn parent_id(&self) -> Option<String> {
        (self.parent != 0).then(|| format!("{:016x}", self.parent))
    }

    pub fn pairs(&self, pair: impl Fn(&str, &Value) -> Value) -> Vec<Value> {
        self.attributes.iter().map(|(key, value)| pair(key, value)).collect()
    }

    pub fn resource_spans(&self) -> Value {
        let pair = |key: &str, value: &Value| match value {
            Value::Number(number) => json!({ "key": key, "value": { "intValue": number.to_string() } }),
            text => json!({ "key": key, "value": { "stringValue": text } }),
        };
        let span = json!({
            "traceId": self.trace_id(), "spanId": self.span_id(), "parentSpanId": self.parent_id().unwrap_or_default(),
            "name": self.name, "kind": self.kind, "attributes": self.pairs(pair),
            "startTimeUnixNano": format!("{}000000", self.start), "endTimeUnixNano": format!("{}000000", self.end),
            "status": if self.failed { json!({ "code": 2 }) } else { json!({}) },
        });
        let resource = json!({ "attributes": [pair("service.name", &self.service.as_str().into())] });
        json!({ "scopeSpans": [{ "spans": [span] }], "resource": resource })
    }
}

/// Gives the spans of each request their own ids and time, 10 s after the one before.
pub fn placed<S: IntoIterator<Item = Span>>(requests: u64, mut make: impl FnMut(u64) -> S) -> Vec<Span> {
    let mut all = Vec::new();
    for request in 0..requests {
        let (first_id, at) = ((request + 1) << 32, 1_790_000_000_000 + 10_000 * request as i64);
        all.extend(make(request).into_iter().map(|span| Span {
            trace: first_id + span.trace,
            id: first_id + span.id,
            parent: if span.parent == 0 { 0 } else { first_id + span.parent },
            start: at + span.start,
            end: at + span.end,
            ..span
        }));
    }
    all
}

pub fn lines(documents: impl IntoIterator<Item = Value>) -> String {
    documents.into_iter().map(|document| format!("{document}\n")).collect()
}

/// A span on each line.
pub fn otlp(spans: &[Span]) -> String {
    lines(spans.iter().map(|span| json!({ "resourceSpans": [span.resource_spans()] })))
}

pub struct Fitted {
    pub scenario: String,
    pub notes: String,
    /// As the scenario has them.
    pub requests: u64,
    /// Of many more requests, with a price on every model.
    pub result: RunResult,
}

pub fn fit_files(texts: &[impl AsRef<[u8]>]) -> Fitted {
    let folder = folder_with(&[]);
    let paths: Vec<_> = (0..texts.len()).map(|number| folder.path().join(format!("{number}.json"))).collect();
    for (path, text) in paths.iter().zip(texts) {
        std::fs::write(path, text).unwrap();
    }
    let (scenario, notes) = fit(&paths, &Vec::new()).unwrap();
    let priced = scenario
        .replace("# price = { input = ?, output = ?, cached = ? }", "price = { input = 3, output = 15, cached = 0.3 }");
    let mut source = Source::parse("fitted", &priced).unwrap();
    let requests = source.redacted()["load"]["requests"].as_u64().unwrap();
    source.set("--set", "load.requests", "4000").unwrap();
    let result = simulate(&source.compile().unwrap_or_else(|problems| panic!("{problems}\n{scenario}")));
    Fitted { scenario, notes: notes.iter().cloned().collect::<Vec<_>>().join("\n"), requests, result }
}

pub fn fit_each<S: IntoIterator<Item = Span>>(make: impl FnMut(u64) -> S) -> Fitted {
    fit_files(&[otlp(&placed(TRACES, make))])
}

impl Fitted {
    pub fn per_request(&self, total: u64) -> f64 {
        total as f64 / self.result.requests.offered as f64
    }

    pub fn tokens_in(&self) -> f64 {
        self.per_request(self.result.cost.bill.tokens_in.unwrap())
    }

    pub fn tools(&self) -> Vec<(&str, f64)> {
        self.result.tools.iter().map(|(name, tool)| (name.as_str(), self.per_request(tool.calls))).collect()
    }

    /// Each request has one task of each of these agents, and takes this long and reads this much.
    #[track_caller]
    pub fn assert_is(&self, agents: &[&str], latency_ms: f64, tokens_in: u64) {
        let mut found: Vec<_> =
            self.result.agents.iter().map(|(name, agent)| (name.as_str(), self.per_request(agent.row.tasks))).collect();
        let mut wanted: Vec<_> = agents.iter().map(|&name| (name, 1.0)).collect();
        for list in [&mut found, &mut wanted] {
            list.sort_by_key(|(name, _)| *name);
        }
        assert_eq!((self.requests, found, self.tokens_in()), (TRACES, wanted, tokens_in as f64), "{}", self.scenario);
        assert_near(self.result.latency_ms.mean, latency_ms, latency_ms / 500.0);
    }
}
