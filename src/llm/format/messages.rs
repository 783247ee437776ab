//! Anthropic's Messages.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    Codec,
    chat::{ResponseFormat, read_tools},
    event, to_bytes,
};
use crate::llm::{Answer, Error, Prompt, answer::Delta, prompt::blocks};

pub const CODEC: Codec = Codec { read, whole, open, close };

#[derive(Deserialize)]
struct Request<'a> {
    #[serde(borrow)]
    model: Cow<'a, str>,
    #[serde(borrow)]
    messages: Vec<Message<'a>>,
    #[serde(borrow)]
    system: Option<&'a RawValue>,
    stream: Option<bool>,
    #[serde(borrow)]
    tools: Option<&'a RawValue>,
    tool_choice: Option<Value>,
    #[serde(borrow)]
    output_config: Option<OutputConfig<'a>>,
    #[serde(borrow)]
    output_format: Option<ResponseFormat<'a>>,
    max_tokens: Option<u64>,
}

#[derive(Deserialize)]
struct OutputConfig<'a> {
    #[serde(borrow)]
    format: Option<ResponseFormat<'a>>,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    role: Cow<'a, str>,
    #[serde(borrow)]
    content: &'a RawValue,
}

fn read(body: &str) -> Result<Prompt<'_>, Error> {
    let request: Request<'_> = serde_json::from_str(body)?;
    let mut prompt = Prompt {
        model: request.model,
        streams: request.stream == Some(true),
        system: request.system,
        json: request
            .output_config
            .and_then(|config| config.format)
            .or(request.output_format)
            .and_then(ResponseFormat::json),
        most_tokens: request.max_tokens,
        ..Prompt::default()
    };
    if request.messages.is_empty() {
        return Err(Error::invalid("`messages` is empty."));
    }
    read_tools(&mut prompt, request.tools, request.tool_choice)?;
    prompt.read(request.system);
    for Message { role, content } in request.messages {
        prompt.read(Some(content));
        // Tools' results come in the user's role.
        match &*role {
            "user" if blocks(content).iter().any(|block| block.kind == "tool_result") => prompt.rounds += 1,
            "user" => prompt.read_user_message(Some(content)),
            _ => {}
        }
    }
    Ok(prompt)
}

/// Cached tokens are counted beside the input.
fn usage(answer: &Answer, output: u64) -> Value {
    let usage = &answer.usage;
    json!({
        "input_tokens": usage.uncached(), "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": usage.cache_write, "output_tokens": output,
    })
}

fn block(answer: &Answer, is_done: bool) -> Value {
    match answer.tool_call() {
        Some((name, arguments)) => {
            let input = if is_done { arguments.clone() } else { json!({}) };
            json!({ "type": "tool_use", "id": format!("toolu_{}", answer.id), "name": name, "input": input })
        }
        None => json!({ "type": "text", "text": if is_done { answer.text() } else { "".into() } }),
    }
}

fn stop_reason(answer: &Answer) -> &'static str {
    match answer.tool_call() {
        Some(_) => "tool_use",
        None if answer.was_cut_short() => "max_tokens",
        None => "end_turn",
    }
}

fn message(answer: &Answer, is_done: bool) -> Value {
    json!({
        "id": format!("msg_{}", answer.id), "type": "message", "role": "assistant", "model": answer.model,
        "content": Vec::from_iter(is_done.then(|| block(answer, true))),
        "stop_reason": is_done.then(|| stop_reason(answer)), "stop_sequence": null,
        "usage": usage(answer, if is_done { answer.usage.output } else { 0 }),
    })
}

fn whole(answer: &Answer) -> Vec<u8> {
    to_bytes(&message(answer, true))
}

fn open(answer: &Answer, out: &mut Vec<u8>) -> Delta {
    event(out, &json!({ "type": "message_start", "message": message(answer, false) }));
    event(out, &json!({ "type": "content_block_start", "index": 0, "content_block": block(answer, false) }));
    let before = "event: content_block_delta\ndata: {\"type\":\"content_block_delta\",\"index\":0,\"delta\":{\"type\":\"text_delta\",\"text\":";
    Delta { before: before.to_owned(), after: "}}\n\n", numbered: None }
}

fn close(answer: &Answer, _: u64, out: &mut Vec<u8>) {
    if let Some((_, arguments)) = answer.tool_call() {
        let delta = json!({ "type": "input_json_delta", "partial_json": arguments.to_string() });
        event(out, &json!({ "type": "content_block_delta", "index": 0, "delta": delta }));
    }
    event(out, &json!({ "type": "content_block_stop", "index": 0 }));
    let delta = json!({ "stop_reason": stop_reason(answer), "stop_sequence": null });
    event(out, &json!({ "type": "message_delta", "delta": delta, "usage": usage(answer, answer.usage.output) }));
    event(out, &json!({ "type": "message_stop" }));
}
