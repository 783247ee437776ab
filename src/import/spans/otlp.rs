//! Reads what an OTLP exporter posts, and keeps only what is safe to store: no prompt, reply, event or query.

use prost::Message;
use serde_json::{Value, json};

use super::attributes::is_descriptive;

/// The fields of `opentelemetry.proto.trace.v1` that are used, by their numbers there.
#[derive(Message)]
struct Traces {
    #[prost(message, repeated, tag = "1")]
    resource_spans: Vec<ResourceSpans>,
}

#[derive(Message)]
struct ResourceSpans {
    #[prost(message, optional, tag = "1")]
    resource: Option<Resource>,
    #[prost(message, repeated, tag = "2")]
    scope_spans: Vec<ScopeSpans>,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<KeyValue>,
}

#[derive(Message)]
struct ScopeSpans {
    #[prost(message, repeated, tag = "2")]
    spans: Vec<Span>,
}

#[derive(Message)]
struct Span {
    #[prost(bytes, tag = "1")]
    trace_id: Vec<u8>,
    #[prost(bytes, tag = "2")]
    span_id: Vec<u8>,
    #[prost(bytes, tag = "4")]
    parent_span_id: Vec<u8>,
    #[prost(string, tag = "5")]
    name: String,
    #[prost(int32, tag = "6")]
    kind: i32,
    #[prost(fixed64, tag = "7")]
    start: u64,
    #[prost(fixed64, tag = "8")]
    end: u64,
    #[prost(message, repeated, tag = "9")]
    attributes: Vec<KeyValue>,
    #[prost(message, optional, tag = "15")]
    status: Option<Status>,
}

#[derive(Message)]
struct Status {
    #[prost(int32, tag = "3")]
    code: i32,
}

#[derive(Message)]
struct KeyValue {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, optional, tag = "2")]
    value: Option<AnyValue>,
}

#[derive(Message)]
struct AnyValue {
    #[prost(string, optional, tag = "1")]
    text: Option<String>,
    #[prost(bool, optional, tag = "2")]
    flag: Option<bool>,
    #[prost(int64, optional, tag = "3")]
    whole: Option<i64>,
    #[prost(double, optional, tag = "4")]
    number: Option<f64>,
}

fn attributes_as_json(all: Vec<KeyValue>) -> Value {
    let pair = |KeyValue { key, value }| {
        let AnyValue { text, flag, whole, number } = value?;
        let value = json!({ "stringValue": text, "boolValue": flag, "intValue": whole, "doubleValue": number });
        Some(json!({ "key": key, "value": value }))
    };
    all.into_iter().filter_map(pair).collect()
}

fn as_json(traces: Traces) -> Value {
    let span = |span: Span| {
        json!({
            "traceId": const_hex::encode(span.trace_id), "spanId": const_hex::encode(span.span_id),
            "parentSpanId": const_hex::encode(span.parent_span_id), "name": span.name, "kind": span.kind,
            "startTimeUnixNano": span.start.to_string(), "endTimeUnixNano": span.end.to_string(),
            "attributes": attributes_as_json(span.attributes), "status": { "code": span.status.map(|status| status.code) },
        })
    };
    let resource = |of_one: ResourceSpans| {
        let spans: Vec<_> = of_one.scope_spans.into_iter().flat_map(|scope| scope.spans).map(span).collect();
        let attributes = attributes_as_json(of_one.resource.map(|resource| resource.attributes).unwrap_or_default());
        json!({ "resource": { "attributes": attributes }, "scopeSpans": [{ "spans": spans }] })
    };
    json!({ "resourceSpans": traces.resource_spans.into_iter().map(resource).collect::<Vec<_>>() })
}

/// Protobuf's JSON may spell a name either way.
fn member<'v>(object: &'v Value, camel: &str) -> &'v Value {
    let snake = || camel.chars().flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain(c.to_lowercase()));
    object.get(camel).unwrap_or_else(|| &object[snake().collect::<String>()])
}

fn items<'v>(object: &'v Value, key: &str) -> impl Iterator<Item = &'v Value> + use<'v> {
    member(object, key).as_array().into_iter().flatten()
}

fn safe_attributes(holder: &Value) -> Value {
    let safe = |pair: &Value| {
        let (key, value) = (pair["key"].as_str()?, &pair["value"]);
        let (kind, value) = ["intValue", "doubleValue", "boolValue", "stringValue"]
            .into_iter()
            .map(|kind| (kind, member(value, kind)))
            .find(|(_, value)| !value.is_null())?;
        let is_count = ["oken", "usage"].iter().any(|word| key.contains(word));
        let value = match value {
            Value::String(text) if is_descriptive(key) => without_secrets(text).into(),
            Value::String(text) if is_count && text.len() < 12 && text.parse::<f64>().is_ok() => value.clone(),
            Value::Number(_) | Value::Bool(_) if is_count || is_descriptive(key) => value.clone(),
            _ => return None,
        };
        Some(json!({ "key": key, "value": { kind: value } }))
    };
    items(holder, "attributes").filter_map(safe).collect()
}

/// An address's query and password.
fn without_secrets(text: &str) -> String {
    let text = text.split('?').next().unwrap_or_default();
    text.split_once("://").map_or(text, |(_, rest)| rest.find('/').map_or("/", |path| &rest[path..])).to_owned()
}

/// Returns OTLP's JSON, on one line.
pub fn read(body: &[u8], is_json: bool) -> Result<String, &'static str> {
    let traces = if is_json {
        serde_json::from_slice(body).ok().filter(Value::is_object).ok_or("the body is not OTLP's JSON")?
    } else {
        as_json(Traces::decode(body).map_err(|_| "the body is not OTLP's protobuf")?)
    };
    let span = |span: &Value| {
        let mut safe = json!({ "attributes": safe_attributes(span), "status": { "code": span["status"]["code"] } });
        for key in ["traceId", "spanId", "parentSpanId", "kind", "startTimeUnixNano", "endTimeUnixNano"] {
            safe[key] = member(span, key).clone();
        }
        safe["name"] = span["name"].as_str().unwrap_or_default().split('?').next().into();
        safe
    };
    let resource = |of_one: &Value| {
        let spans: Vec<_> = items(of_one, "scopeSpans").flat_map(|scope| items(scope, "spans")).map(span).collect();
        json!({ "resource": { "attributes": safe_attributes(&of_one["resource"]) }, "scopeSpans": [{ "spans": spans }] })
    };
    Ok(json!({ "resourceSpans": items(&traces, "resourceSpans").map(resource).collect::<Vec<_>>() }).to_string())
}
