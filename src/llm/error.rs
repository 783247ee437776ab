//! Errors as each provider writes them.

use serde_json::{Value, json};

use super::Format;

#[derive(Debug)]
pub struct Error {
    pub status: u16,
    /// It may quote the request, so only the caller may see it.
    pub message: String,
}

impl Error {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(400, message.to_string())
    }

    pub fn body(&self, format: Format) -> Value {
        let Self { status, message } = self;
        // OpenAI's type and code, Anthropic's type, and Google's status.
        let (kind, code, anthropic, google) = match status {
            401 => ("invalid_request_error", Some("invalid_api_key"), "authentication_error", "UNAUTHENTICATED"),
            402 => ("insufficient_quota", Some("insufficient_quota"), "billing_error", "FAILED_PRECONDITION"),
            403 => ("invalid_request_error", None, "permission_error", "PERMISSION_DENIED"),
            404 => ("invalid_request_error", Some("model_not_found"), "not_found_error", "NOT_FOUND"),
            413 => ("invalid_request_error", None, "request_too_large", "INVALID_ARGUMENT"),
            429 => ("requests", Some("rate_limit_exceeded"), "rate_limit_error", "RESOURCE_EXHAUSTED"),
            ..500 => ("invalid_request_error", None, "invalid_request_error", "INVALID_ARGUMENT"),
            503 | 529 => ("server_error", None, "overloaded_error", "UNAVAILABLE"),
            504 => ("server_error", None, "timeout_error", "DEADLINE_EXCEEDED"),
            _ => ("server_error", None, "api_error", "INTERNAL"),
        };
        match format {
            Format::Chat | Format::Responses => {
                json!({ "error": { "message": message, "type": kind, "code": code, "param": null } })
            }
            Format::Messages => json!({ "type": "error", "error": { "type": anthropic, "message": message } }),
            Format::Gemini => json!({ "error": { "code": status, "message": message, "status": google } }),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::invalid(format_args!("The request can't be read: {error}"))
    }
}
