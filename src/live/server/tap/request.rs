//! Makes a caller's request into one for the tapped agent.

use bytes::Bytes;
use hyper::{
    HeaderMap,
    header::{self, HeaderName},
};
use serde_json::Value;

use crate::{
    a2a::{self, Dialect, EXTENSIONS_HEADER, LEGACY_EXTENSIONS_HEADER, Outgoing, Request, VERSION_HEADER},
    http::Secrets,
    live::{client::Transport, server::route::ServerCall},
};

/// These describe one connection, and compression would only have to be undone.
const NOT_FORWARDED: [HeaderName; 9] = [
    header::HOST,
    header::CONNECTION,
    header::CONTENT_LENGTH,
    header::TRANSFER_ENCODING,
    header::ACCEPT_ENCODING,
    header::EXPECT,
    header::PROXY_AUTHORIZATION,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("grpc-accept-encoding"),
];

pub fn forwarded(headers: &HeaderMap) -> HeaderMap {
    let mut headers = headers.clone();
    for name in NOT_FORWARDED {
        headers.remove(name);
    }
    headers
}

/// The same, less those that belong to one dialect.
pub fn translated(headers: &HeaderMap) -> HeaderMap {
    let mut headers = forwarded(headers);
    for name in ["content-type", "accept", "te", "grpc-status", "grpc-message", "grpc-encoding", VERSION_HEADER] {
        headers.remove(name);
    }
    if let Some(list) = headers.get(EXTENSIONS_HEADER).or(headers.get(LEGACY_EXTENSIONS_HEADER)).cloned() {
        headers.insert(EXTENSIONS_HEADER, list.clone());
        headers.insert(LEGACY_EXTENSIONS_HEADER, list);
    }
    headers
}

/// The agent may echo any of these in an error.
pub fn keep_secrets(call: &ServerCall, request: &Request, secrets: &mut Secrets) {
    secrets.add_request(&call.head.uri, &call.head.headers);
    if let Request::Send(send) | Request::Stream(send) = request
        && let Some(webhook) = send.configuration.as_ref().and_then(|all| all.task_push_notification_config.as_ref())
    {
        secrets.add(&webhook.token);
        secrets.add(webhook.authentication.as_ref().map_or("", |authentication| &authentication.credentials));
    }
}

/// `body` is the request as it came, if the agent can read that. Only a tenant then has to be rewritten.
pub fn readdress(call: &ServerCall, transport: &Transport, mut request: Request, body: Option<Bytes>) -> Outgoing {
    let has_same_tenant = request.tenant() == transport.endpoint.tenant;
    request.tenant_mut().clone_from(&transport.endpoint.tenant);
    let mut outgoing = a2a::encode_request(transport.endpoint.dialect, &request);
    let Some(body) = body else {
        let ours = std::mem::replace(&mut outgoing.headers, translated(&call.head.headers));
        outgoing.headers.extend(ours);
        // The query of a JSON-RPC call holds no parameter of A2A's, and may hold a key.
        if matches!(call.responder.dialect, Dialect::JsonRpc | Dialect::JsonRpc03) && outgoing.path.is_empty() {
            keep_query(call, transport, &mut outgoing);
        }
        return outgoing;
    };
    if has_same_tenant {
        (outgoing.method, outgoing.body) = (call.head.method.clone(), body.into());
    } else if let Some(id) =
        serde_json::from_slice::<Value>(&body).ok().and_then(|mut envelope| envelope.get_mut("id").map(Value::take))
        && let Ok(mut envelope @ Value::Object(_)) = serde_json::from_slice(&outgoing.body)
        && envelope.get("jsonrpc").is_some()
    {
        envelope["id"] = id;
        outgoing.body = envelope.to_string().into();
    }
    let ours = std::mem::replace(&mut outgoing.headers, forwarded(&call.head.headers));
    // The version may have come in the query.
    if let Some(version) = ours.get(VERSION_HEADER).filter(|_| call.head.uri.query().is_some()) {
        outgoing.headers.insert(VERSION_HEADER, version.clone());
    }
    keep_query(call, transport, &mut outgoing);
    outgoing
}

fn keep_query(call: &ServerCall, transport: &Transport, outgoing: &mut Outgoing) {
    let Some(query) = call.head.uri.query().filter(|_| transport.endpoint.dialect != Dialect::Grpc) else { return };
    let path = match outgoing.path.split('?').next() {
        Some("") if transport.endpoint.url.path().ends_with('/') => "/",
        path => path.unwrap_or_default(),
    };
    outgoing.path = format!("{path}?{query}");
}
