//! OpenAI's Responses. A caller may send only the id of the last answer in place of the history, so that id holds
//! what the next answer needs: the rounds of tool calls, and the tokens so far.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    Codec,
    chat::{ResponseFormat, read_tools},
    event, to_bytes,
};
use crate::{
    base::limits,
    llm::{Answer, Error, Prompt, answer::Delta},
};

pub const CODEC: Codec = Codec { read, whole, open, close };

#[derive(Deserialize)]
struct Request<'a> {
    #[serde(borrow)]
    model: Cow<'a, str>,
    #[serde(borrow)]
    input: Option<&'a RawValue>,
    #[serde(borrow)]
    instructions: Option<&'a RawValue>,
    stream: Option<bool>,
    #[serde(borrow)]
    tools: Option<&'a RawValue>,
    tool_choice: Option<Value>,
    #[serde(borrow)]
    text: Option<Text<'a>>,
    max_output_tokens: Option<u64>,
    previous_response_id: Option<String>,
}

#[derive(Deserialize)]
struct Text<'a> {
    #[serde(borrow)]
    format: Option<ResponseFormat<'a>>,
}

#[derive(Deserialize)]
struct Item<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<Cow<'a, str>>,
    #[serde(borrow)]
    role: Option<Cow<'a, str>>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
    #[serde(borrow)]
    output: Option<&'a RawValue>,
}

fn id(answer: &Answer) -> String {
    let rounds = answer.rounds + u32::from(answer.tool_call().is_some());
    format!("resp_{}_{rounds}_{}", answer.id, answer.usage.input + answer.usage.output)
}

fn read_id(id: &str) -> Option<(u32, u64)> {
    let mut numbers = id.rsplit('_');
    let tokens = numbers.next()?.parse::<u64>().ok()?.min(limits::TOKENS);
    Some((numbers.next()?.parse::<u16>().ok()?.into(), tokens))
}

fn read(body: &str) -> Result<Prompt<'_>, Error> {
    let request: Request<'_> = serde_json::from_str(body)?;
    let earlier = request.previous_response_id.as_deref().and_then(read_id);
    let mut prompt = Prompt {
        model: request.model,
        streams: request.stream == Some(true),
        system: request.instructions,
        json: request.text.and_then(|text| text.format?.json()),
        most_tokens: request.max_output_tokens,
        ..Prompt::default()
    };
    read_tools(&mut prompt, request.tools, request.tool_choice)?;
    prompt.read(request.instructions);
    if let Some((rounds, tokens)) = earlier {
        // The tools and the instructions are sent again, and were counted then.
        (prompt.rounds, prompt.stored_tokens) = (rounds, tokens.saturating_sub(prompt.tokens()));
    }
    let input = request.input.ok_or_else(|| Error::invalid("`input` is missing."))?;
    if input.get().starts_with('"') {
        prompt.read(Some(input));
        prompt.read_user_message(Some(input));
        return Ok(prompt);
    }
    // With a stored conversation, only results come back. Those of parallel calls are one round.
    let mut is_in_round = earlier.is_some();
    for item in serde_json::from_str::<Vec<Item<'_>>>(input.get())? {
        prompt.read(item.content.or(item.arguments).or(item.output));
        let is_result = item.kind.is_some_and(|kind| kind == "function_call_output");
        match item.role.as_deref() {
            Some("user") => prompt.read_user_message(item.content),
            Some("system" | "developer") => prompt.system = prompt.system.or(item.content),
            _ if is_result && !is_in_round => prompt.rounds += 1,
            _ => {}
        }
        is_in_round = is_result;
    }
    Ok(prompt)
}

fn part(text: &str) -> Value {
    json!({ "type": "output_text", "text": text, "annotations": [], "logprobs": [] })
}

fn item(answer: &Answer, is_done: bool) -> Value {
    let (id, status) = (&answer.id, if is_done { "completed" } else { "in_progress" });
    match answer.tool_call() {
        Some((name, arguments)) => json!({
            "type": "function_call", "id": format!("fc_{id}"), "call_id": format!("call_{id}"), "status": status,
            "name": name, "arguments": if is_done { arguments.to_string() } else { String::new() },
        }),
        None => json!({
            "type": "message", "id": format!("msg_{id}"), "status": status, "role": "assistant",
            "content": Vec::from_iter(is_done.then(|| part(&answer.text()))),
        }),
    }
}

fn response(answer: &Answer, is_done: bool) -> Value {
    let usage = &answer.usage;
    let (status, incomplete) = match is_done {
        false => ("in_progress", None),
        true if answer.was_cut_short() => ("incomplete", Some(json!({ "reason": "max_output_tokens" }))),
        true => ("completed", None),
    };
    json!({
        "id": id(answer), "object": "response", "created_at": answer.created, "model": answer.model, "status": status,
        "error": null, "incomplete_details": incomplete, "metadata": {}, "parallel_tool_calls": true, "tool_choice": "auto",
        "tools": [], "output": Vec::from_iter(is_done.then(|| item(answer, true))),
        "usage": is_done.then(|| json!({
            "input_tokens": usage.input, "output_tokens": usage.output, "total_tokens": usage.input + usage.output,
            "input_tokens_details": { "cached_tokens": usage.cached, "cache_write_tokens": 0 },
            "output_tokens_details": { "reasoning_tokens": 0 },
        })),
    })
}

fn whole(answer: &Answer) -> Vec<u8> {
    to_bytes(&response(answer, true))
}

/// Writes events by the ends of their types, and returns the number of the next.
fn events(out: &mut Vec<u8>, first: u64, all: Vec<(&str, Value)>) -> u64 {
    let next = first + all.len() as u64;
    for (number, (kind, mut data)) in (first..).zip(all) {
        (data["type"], data["sequence_number"]) = (format!("response.{kind}").into(), number.into());
        event(out, &data);
    }
    next
}

/// An event about the one item of output.
fn of_item(item: &Value, members: Value) -> Value {
    let mut data = members;
    (data["item_id"], data["output_index"]) = (item["id"].clone(), 0.into());
    data
}

fn open(answer: &Answer, out: &mut Vec<u8>) -> Delta {
    let (started, item) = (json!({ "response": response(answer, false) }), item(answer, false));
    let added = json!({ "output_index": 0, "item": item });
    let mut all = vec![("created", started.clone()), ("in_progress", started), ("output_item.added", added)];
    if answer.tool_call().is_none() {
        all.push(("content_part.added", of_item(&item, json!({ "content_index": 0, "part": part("") }))));
    }
    let before = format!(
        "event: response.output_text.delta\ndata: {{\"type\":\"response.output_text.delta\",\"item_id\":{},\"output_index\":0,\"content_index\":0,\"logprobs\":[],\"delta\":",
        item["id"]
    );
    Delta { before, after: ",\"sequence_number\":", numbered: Some((events(out, 0, all), "}\n\n")) }
}

fn close(answer: &Answer, first: u64, out: &mut Vec<u8>) {
    let item = item(answer, true);
    let (arguments, part) = (&item["arguments"], &item["content"][0]);
    let mut all = match answer.tool_call() {
        Some((name, _)) => vec![
            ("function_call_arguments.delta", of_item(&item, json!({ "delta": arguments }))),
            ("function_call_arguments.done", of_item(&item, json!({ "arguments": arguments, "name": name }))),
        ],
        None => vec![
            ("output_text.done", of_item(&item, json!({ "content_index": 0, "text": part["text"], "logprobs": [] }))),
            ("content_part.done", of_item(&item, json!({ "content_index": 0, "part": part }))),
        ],
    };
    all.push(("output_item.done", json!({ "output_index": 0, "item": item })));
    all.push((
        if answer.was_cut_short() { "incomplete" } else { "completed" },
        json!({ "response": response(answer, true) }),
    ));
    events(out, first, all);
}
