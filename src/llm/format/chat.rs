//! OpenAI's Chat Completions. Most calls are these, so its answers are written with no tree in between.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{Codec, quoted};
use crate::llm::{
    Answer, Error, Prompt,
    answer::Delta,
    prompt::{ToolChoice, ToolOffer},
};

pub const CODEC: Codec = Codec { read, whole, open, close };

#[derive(Deserialize)]
struct Request<'a> {
    #[serde(borrow)]
    model: Cow<'a, str>,
    #[serde(borrow)]
    messages: Vec<Message<'a>>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    #[serde(borrow)]
    tools: Option<&'a RawValue>,
    tool_choice: Option<Value>,
    #[serde(borrow)]
    response_format: Option<ResponseFormat<'a>>,
    max_tokens: Option<u64>,
    max_completion_tokens: Option<u64>,
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    role: Cow<'a, str>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    #[serde(borrow)]
    tool_calls: Option<&'a RawValue>,
}

/// Responses has the same, but with what Chat nests laid flat.
#[derive(Deserialize)]
pub struct ResponseFormat<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<Cow<'a, str>>,
    #[serde(borrow)]
    schema: Option<&'a RawValue>,
    #[serde(borrow)]
    json_schema: Option<Box<ResponseFormat<'a>>>,
}

impl<'a> ResponseFormat<'a> {
    pub fn json(self) -> Option<Option<&'a RawValue>> {
        let schema = self.schema.or(self.json_schema.and_then(|inner| inner.schema));
        self.kind.is_some_and(|kind| kind.starts_with("json")).then_some(schema)
    }
}

#[derive(Deserialize)]
struct Tool<'a> {
    #[serde(borrow)]
    name: Option<Cow<'a, str>>,
    #[serde(borrow, alias = "input_schema")]
    parameters: Option<&'a RawValue>,
    #[serde(borrow)]
    function: Option<Box<Tool<'a>>>,
    #[serde(borrow, rename = "type")]
    kind: Option<Cow<'a, str>>,
}

/// In OpenAI's and Anthropic's formats. A tool that the provider runs itself is left out.
pub fn read_tools<'a>(
    prompt: &mut Prompt<'a>,
    tools: Option<&'a RawValue>,
    choice: Option<Value>,
) -> Result<(), Error> {
    prompt.read(tools);
    for tool in tools.map_or(Ok(Vec::new()), |tools| serde_json::from_str::<Vec<Tool<'_>>>(tools.get()))? {
        let is_callers = tool.parameters.is_some() || tool.kind.as_deref() == Some("function");
        let Tool { name, parameters: schema, .. } = match tool.function {
            Some(function) => *function,
            None => tool,
        };
        prompt.tools.extend(name.filter(|_| is_callers).map(|name| ToolOffer { name, schema }));
    }
    let Some(choice) = choice else { return Ok(()) };
    let limited = choice.get("allowed_tools").unwrap_or(&choice);
    let name_of = |tool: &Value| tool["name"].as_str().or(tool["function"]["name"].as_str()).map(str::to_owned);
    if let Some(allowed) = limited["tools"].as_array() {
        let allowed: std::collections::HashSet<_> = allowed.iter().filter_map(name_of).collect();
        prompt.tools.retain(|tool| allowed.contains(&*tool.name));
    }
    prompt.choice = match (name_of(&choice), choice.as_str().or(limited["mode"].as_str()).or(choice["type"].as_str())) {
        (Some(name), _) => ToolChoice::Named(name.into()),
        (_, Some("none")) => ToolChoice::None,
        (_, Some("required" | "any")) => ToolChoice::Required,
        _ => ToolChoice::Auto,
    };
    Ok(())
}

fn read(body: &str) -> Result<Prompt<'_>, Error> {
    let request: Request<'_> = serde_json::from_str(body)?;
    let mut prompt = Prompt {
        model: request.model,
        streams: request.stream == Some(true),
        wants_usage: request.stream_options.is_some_and(|options| options.include_usage == Some(true)),
        json: request.response_format.and_then(ResponseFormat::json),
        most_tokens: request.max_completion_tokens.or(request.max_tokens),
        ..Prompt::default()
    };
    if request.messages.is_empty() {
        return Err(Error::invalid("`messages` is empty."));
    }
    read_tools(&mut prompt, request.tools, request.tool_choice)?;
    for Message { role, content, tool_calls } in request.messages {
        prompt.read(content);
        prompt.read(tool_calls);
        match &*role {
            "user" => prompt.read_user_message(content),
            "system" | "developer" => prompt.system = prompt.system.or(content),
            _ if tool_calls.is_some_and(|calls| calls.get().contains('{')) => prompt.rounds += 1,
            _ => {}
        }
    }
    Ok(prompt)
}

/// The members that every answer and chunk starts with.
fn head(answer: &Answer, object: &str) -> String {
    let Answer { id, created, model, .. } = answer;
    format!(r#"{{"id":"chatcmpl-{id}","object":"{object}","created":{created},"model":{},"choices":["#, quoted(model))
}

fn usage(answer: &Answer) -> String {
    let (input, cached, output) = (answer.usage.input, answer.usage.cached, answer.usage.output);
    let total = input + output;
    format!(
        r#""usage":{{"prompt_tokens":{input},"completion_tokens":{output},"total_tokens":{total},"prompt_tokens_details":{{"cached_tokens":{cached}}}}}"#
    )
}

fn tool_calls(answer: &Answer) -> Option<Value> {
    let (name, arguments) = answer.tool_call()?;
    let function = json!({ "name": name, "arguments": arguments.to_string() });
    Some(json!([{ "index": 0, "id": format!("call_{}", answer.id), "type": "function", "function": function }]))
}

fn finish_reason(answer: &Answer) -> &'static str {
    match answer.tool_call() {
        Some(_) => "tool_calls",
        None if answer.was_cut_short() => "length",
        None => "stop",
    }
}

fn whole(answer: &Answer) -> Vec<u8> {
    let content =
        tool_calls(answer).map_or_else(|| quoted(&answer.text()), |calls| format!(r#"null,"tool_calls":{calls}"#));
    let parts = [
        &head(answer, "chat.completion"),
        r#"{"index":0,"message":{"role":"assistant","refusal":null,"content":"#,
        &content,
        r#"},"logprobs":null,"finish_reason":""#,
        finish_reason(answer),
        r#""}],"#,
        &usage(answer),
        "}",
    ];
    parts.concat().into()
}

fn chunk(out: &mut Vec<u8>, head: &str, delta: &str, finish_reason: &str) {
    for part in ["data: ", head, r#"{"index":0,"delta":"#, delta, r#","finish_reason":"#, finish_reason, "}]}\n\n"] {
        out.extend_from_slice(part.as_bytes());
    }
}

fn open(answer: &Answer, out: &mut Vec<u8>) -> Delta {
    let head = head(answer, "chat.completion.chunk");
    let role =
        if answer.tool_call().is_some() { r#"{"role":"assistant"}"# } else { r#"{"role":"assistant","content":""}"# };
    chunk(out, &head, role, "null");
    let before = ["data: ", &head, r#"{"index":0,"delta":{"content":"#].concat();
    Delta { before, after: "},\"finish_reason\":null}]}\n\n", numbered: None }
}

fn close(answer: &Answer, _: u64, out: &mut Vec<u8>) {
    let head = head(answer, "chat.completion.chunk");
    if let Some(calls) = tool_calls(answer) {
        chunk(out, &head, &format!(r#"{{"tool_calls":{calls}}}"#), "null");
    }
    chunk(out, &head, "{}", &quoted(finish_reason(answer)));
    if answer.wants_usage {
        out.extend_from_slice(["data: ", &head, "],", &usage(answer), "}\n\n"].concat().as_bytes());
    }
    out.extend_from_slice(b"data: [DONE]\n\n");
}
