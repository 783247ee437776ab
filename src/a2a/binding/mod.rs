//! Puts requests, replies and events into HTTP, and takes them out again.

mod client;
mod events;
mod frames;
mod grpc;
mod json;
mod jsonrpc;
mod legacy;
mod legacy_card;
mod legacy_rest;
mod rest;
mod server;

pub use client::{Outgoing, decode_reply, decode_webhook, encode_request};
pub use events::EventReader;
pub use grpc::SERVICE_PATH;
pub use legacy_card::{add_current_shape, add_legacy_shape, read_card};
pub use rest::escape;
pub use server::{Encoded, Responder, decode_request, encode_webhook};

pub const VERSION_HEADER: &str = "a2a-version";
pub const EXTENSIONS_HEADER: &str = "a2a-extensions";
pub const LEGACY_EXTENSIONS_HEADER: &str = "x-a2a-extensions";
pub const TOKEN_HEADER: &str = "x-a2a-notification-token";
pub const CARD_PATHS: [&str; 2] = ["/.well-known/agent-card.json", "/.well-known/agent.json"];

const JSON: &str = "application/json";
const A2A_JSON: &str = "application/a2a+json";
const EVENT_STREAM: &str = "text/event-stream";
const GRPC: &str = "application/grpc";

/// A binding in one version of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dialect {
    JsonRpc,
    /// HTTP+JSON.
    Rest,
    Grpc,
    JsonRpc03,
    /// It is spoken only as a client.
    Rest03,
}

impl Dialect {
    /// Those that are spoken on both sides.
    pub const ALL: [Self; 4] = [Self::JsonRpc, Self::Rest, Self::Grpc, Self::JsonRpc03];
    pub const CALLED: [Self; 5] = [Self::JsonRpc, Self::Rest, Self::Grpc, Self::JsonRpc03, Self::Rest03];

    /// As a flag and a result spell it.
    pub fn name(self) -> &'static str {
        ["jsonrpc", "rest", "grpc", "jsonrpc-0.3", "rest-0.3"][self as usize]
    }

    /// As a card spells it.
    pub fn binding(self) -> &'static str {
        match self {
            Self::JsonRpc | Self::JsonRpc03 => "JSONRPC",
            Self::Rest | Self::Rest03 => "HTTP+JSON",
            Self::Grpc => "GRPC",
        }
    }

    pub fn version(self) -> &'static str {
        if self.is_legacy() { "0.3" } else { "1.0" }
    }

    pub fn is_legacy(self) -> bool {
        matches!(self, Self::JsonRpc03 | Self::Rest03)
    }

    /// `None` for an interface that can't be spoken.
    pub fn of(interface: &super::Interface) -> Option<Self> {
        let version = match major_minor(&interface.protocol_version) {
            // Agents from before 0.3 speak nearly the same.
            "0.3" | "0.2" => "0.3",
            version if version.is_empty() || version.split('.').next() == Some("1") => "1.0",
            _ => return None,
        };
        Self::CALLED.into_iter().find(|dialect| {
            dialect.binding().eq_ignore_ascii_case(&interface.protocol_binding) && dialect.version() == version
        })
    }
}

impl std::fmt::Display for Dialect {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let binding = match self {
            Self::JsonRpc | Self::JsonRpc03 => "JSON-RPC",
            Self::Rest | Self::Rest03 => "HTTP+JSON",
            Self::Grpc => "gRPC",
        };
        write!(f, "A2A {} {binding}", self.version())
    }
}

/// A patch number plays no part in a version.
fn major_minor(version: &str) -> &str {
    let version = version.trim();
    version.match_indices('.').nth(1).map_or(version, |(end, _)| &version[..end])
}

/// Whether a message's media type is this one, whatever parameters follow it.
fn has_type(headers: &hyper::HeaderMap, wanted: &str) -> bool {
    let start = headers.get(hyper::header::CONTENT_TYPE).and_then(|value| value.as_bytes().get(..wanted.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(wanted.as_bytes()))
}
