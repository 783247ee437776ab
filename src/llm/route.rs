//! What a path below a provider's base address asks for.

use hyper::{HeaderMap, Method};

use super::Format;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Generate,
    CountTokens,
    Embed,
    ListModels,
    GetModel,
    /// It may cost money, as making an image does.
    Unknown,
    /// It reads or changes what is stored, and is no model call.
    Housekeeping,
}

#[derive(Clone, Copy, Debug)]
pub struct Route<'a> {
    /// Errors are written in it, too.
    pub format: Format,
    pub operation: Operation,
    /// Gemini names the model, and whether to stream, in the path.
    pub model: Option<&'a str>,
    pub streams: bool,
}

impl<'a> Route<'a> {
    /// It goes by a path's end, since gateways and Azure put more in front.
    pub fn of(method: &Method, path: &'a str, headers: &HeaderMap) -> Self {
        use {Format::*, Operation::*};
        let path = path.trim_end_matches('/');
        let plain = |format, operation| Self { format, operation, model: None, streams: false };
        let is_post = method == Method::POST;
        let known = [
            ("/chat/completions", Chat, Generate),
            ("/responses", Responses, Generate),
            ("/v1/messages", Messages, Generate),
            ("/v1/messages/count_tokens", Messages, CountTokens),
            ("/responses/input_tokens", Responses, CountTokens),
            ("/embeddings", Chat, Embed),
        ];
        if let Some((_, format, operation)) = known.into_iter().find(|(end, ..)| is_post && path.ends_with(end)) {
            return plain(format, operation);
        }
        let model = path.split_once("/models/").map(|(_, model)| model);
        if let Some((model, verb)) = model.and_then(|model| model.rsplit_once(':')).filter(|_| is_post) {
            let operation = match verb {
                "generateContent" | "streamGenerateContent" => Generate,
                "countTokens" => CountTokens,
                "embedContent" | "batchEmbedContents" => Embed,
                _ => Unknown,
            };
            return Self { format: Gemini, operation, model: Some(model), streams: verb.starts_with("stream") };
        }
        let format = if headers.contains_key("anthropic-version") {
            Messages
        } else if headers.contains_key("x-goog-api-key") || path.contains("/v1beta") {
            Gemini
        } else {
            Chat
        };
        let is_free = ["/files", "/uploads", "/conversations", "/moderations", "/cancel", "tokenize"]
            .iter()
            .any(|word| path.contains(word));
        match model {
            _ if is_post => plain(format, if is_free { Housekeeping } else { Unknown }),
            _ if method != Method::GET => plain(format, Housekeeping),
            Some(_) => Self { model, ..plain(format, GetModel) },
            None => plain(format, if path.ends_with("/models") { ListModels } else { Housekeeping }),
        }
    }
}
