//! The protocol's errors, and how each binding numbers them.

use std::fmt;

use hyper::StatusCode;
use serde_json::{Value, json};

use crate::base::text::shorten;

pub(super) const ERROR_INFO: &str = "type.googleapis.com/google.rpc.ErrorInfo";
const MALFORMED: &str = "malformed reply";
pub(super) const DOMAIN: &str = "a2a-protocol.org";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    TaskNotFound,
    TaskNotCancelable,
    PushNotificationNotSupported,
    UnsupportedOperation,
    ContentTypeNotSupported,
    InvalidAgentResponse,
    ExtendedAgentCardNotConfigured,
    ExtensionSupportRequired,
    VersionNotSupported,
    Parse,
    InvalidRequest,
    MethodNotFound,
    InvalidParams,
    Internal,
    Unavailable,
    Unauthenticated,
    TooLarge,
}

/// An HTTP status and a gRPC code.
type Statuses = (u16, u8);

/// The JSON-RPC code, the `reason`, and the statuses in 1.0.1 and in 1.0.0. In the order of the enum.
const TABLE: [(ErrorKind, i64, &str, Statuses, Statuses); 17] = [
    (ErrorKind::TaskNotFound, -32001, "TASK_NOT_FOUND", (404, 5), (404, 5)),
    (ErrorKind::TaskNotCancelable, -32002, "TASK_NOT_CANCELABLE", (400, 9), (409, 9)),
    (ErrorKind::PushNotificationNotSupported, -32003, "PUSH_NOTIFICATION_NOT_SUPPORTED", (400, 9), (400, 12)),
    (ErrorKind::UnsupportedOperation, -32004, "UNSUPPORTED_OPERATION", (400, 9), (400, 12)),
    (ErrorKind::ContentTypeNotSupported, -32005, "CONTENT_TYPE_NOT_SUPPORTED", (400, 3), (415, 3)),
    (ErrorKind::InvalidAgentResponse, -32006, "INVALID_AGENT_RESPONSE", (500, 13), (502, 13)),
    (ErrorKind::ExtendedAgentCardNotConfigured, -32007, "EXTENDED_AGENT_CARD_NOT_CONFIGURED", (400, 9), (400, 9)),
    (ErrorKind::ExtensionSupportRequired, -32008, "EXTENSION_SUPPORT_REQUIRED", (400, 9), (400, 9)),
    (ErrorKind::VersionNotSupported, -32009, "VERSION_NOT_SUPPORTED", (400, 9), (400, 12)),
    (ErrorKind::Parse, -32700, "", (400, 3), (400, 3)),
    (ErrorKind::InvalidRequest, -32600, "", (400, 3), (400, 3)),
    (ErrorKind::MethodNotFound, -32601, "", (404, 12), (404, 12)),
    (ErrorKind::InvalidParams, -32602, "", (400, 3), (400, 3)),
    (ErrorKind::Internal, -32603, "", (500, 13), (500, 13)),
    (ErrorKind::Unavailable, -32603, "", (503, 14), (503, 14)),
    (ErrorKind::Unauthenticated, -32600, "", (401, 16), (401, 16)),
    (ErrorKind::TooLarge, -32600, "", (413, 8), (413, 8)),
];

const GRPC_CODES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

pub(super) fn grpc_name(code: u8) -> &'static str {
    GRPC_CODES.get(usize::from(code)).unwrap_or(&"UNKNOWN")
}

impl ErrorKind {
    pub fn code(self) -> i64 {
        TABLE[self as usize].1
    }

    /// Only the nine errors of A2A itself have one.
    pub fn reason(self) -> Option<&'static str> {
        Some(TABLE[self as usize].2).filter(|reason| !reason.is_empty())
    }

    pub(super) fn statuses(self, original: bool) -> (StatusCode, u8) {
        let (http, grpc) = if original { TABLE[self as usize].4 } else { TABLE[self as usize].3 };
        (StatusCode::from_u16(http).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), grpc)
    }

    /// Whether it is HTTP's to report, even under JSON-RPC.
    pub(super) fn is_transport(self) -> bool {
        matches!(self, Self::Internal | Self::Unavailable | Self::Unauthenticated | Self::TooLarge)
    }

    pub(super) fn of_reason(reason: &str) -> Option<Self> {
        TABLE.iter().map(|row| row.0).find(|kind| kind.reason() == Some(reason))
    }

    /// The list of details that JSON bindings attach.
    pub(super) fn details(self) -> Option<Value> {
        self.reason().map(|reason| json!([{ "@type": ERROR_INFO, "reason": reason, "domain": DOMAIN }]))
    }

    pub fn because(self, message: impl fmt::Display) -> Error {
        Error { kind: self, message: shorten(&message.to_string(), 400) }
    }
}

/// An error that a server sends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

/// Whatever kept a client from a result: an error that it was sent, or a reply that made no sense.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// Short, and the same for faults of one cause.
    pub cause: String,
    pub kind: Option<ErrorKind>,
    /// In the other side's words, so not to be trusted.
    pub detail: String,
}

impl Fault {
    pub fn new(cause: impl Into<String>, detail: impl fmt::Display) -> Self {
        Self { cause: cause.into(), kind: None, detail: detail.to_string() }
    }

    pub(super) fn of_kind(kind: ErrorKind, detail: impl fmt::Display) -> Self {
        Self { kind: Some(kind), ..Self::new(format!("{} {kind:?}", kind.code()), detail) }
    }

    pub(super) fn of_code(code: i64, detail: impl fmt::Display) -> Self {
        match TABLE.iter().find(|row| row.1 == code) {
            Some(row) => Self::of_kind(row.0, detail),
            None => Self::new(format!("JSON-RPC error {code}"), detail),
        }
    }

    pub fn of_status(status: StatusCode, detail: impl fmt::Display) -> Self {
        let kind = matches!(status.as_u16(), 401 | 403).then_some(ErrorKind::Unauthenticated);
        Self { kind, ..Self::new(format!("HTTP {}", status.as_u16()), detail) }
    }

    /// Whether the request was turned away before any work could start.
    pub fn is_refusal(&self) -> bool {
        self.cause.starts_with("HTTP 4")
            || self.kind.is_some_and(|kind| !matches!(kind, ErrorKind::Internal | ErrorKind::InvalidAgentResponse))
    }

    /// Whether the agent, or a balancer before it, says that it is full.
    pub fn is_overload(&self) -> bool {
        ["HTTP 429", "HTTP 503", "gRPC RESOURCE_EXHAUSTED", "gRPC UNAVAILABLE"].contains(&&*self.cause)
    }

    pub fn malformed(detail: impl fmt::Display) -> Self {
        Self::new(MALFORMED, detail)
    }

    pub fn is_malformed(&self) -> bool {
        self.cause == MALFORMED
    }

    pub fn oversized() -> Self {
        let limit = crate::base::limits::MESSAGE_BYTES / crate::base::limits::MEGABYTE;
        Self::new("oversized reply", format_args!("a reply or event is larger than {limit} MB"))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.detail.is_empty() {
            f.write_str(&self.cause)
        } else {
            write!(f, "{}: {}", self.cause, shorten(&self.detail, 2000))
        }
    }
}

impl std::error::Error for Fault {}
