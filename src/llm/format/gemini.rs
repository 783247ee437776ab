//! Google's Gemini API. Like any API made from protobuf, it takes each name in two spellings.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{Codec, event, quoted, to_bytes};
use crate::llm::{
    Answer, Error, Prompt,
    answer::Delta,
    prompt::{ToolChoice, ToolOffer, blocks},
};

pub const CODEC: Codec = Codec { read, whole, open, close };

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request<'a> {
    #[serde(borrow, default)]
    contents: Vec<Message<'a>>,
    #[serde(borrow, alias = "system_instruction")]
    system_instruction: Option<Message<'a>>,
    #[serde(borrow)]
    tools: Option<&'a RawValue>,
    #[serde(alias = "tool_config")]
    tool_config: Option<ToolConfig>,
    #[serde(borrow, default, alias = "generation_config")]
    generation_config: GenerationConfig<'a>,
    /// A count of tokens may wrap a whole request.
    #[serde(borrow, alias = "generate_content_request")]
    generate_content_request: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    role: Option<Cow<'a, str>>,
    #[serde(borrow)]
    parts: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tool<'a> {
    #[serde(borrow, default, alias = "function_declarations")]
    function_declarations: Vec<Function<'a>>,
}

#[derive(Deserialize)]
struct Function<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow, alias = "parametersJsonSchema", alias = "parameters_json_schema")]
    parameters: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ToolConfig {
    #[serde(alias = "function_calling_config")]
    function_calling_config: Option<Calling>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Calling {
    mode: Option<String>,
    #[serde(default, alias = "allowed_function_names")]
    allowed_function_names: std::collections::HashSet<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct GenerationConfig<'a> {
    #[serde(alias = "max_output_tokens")]
    max_output_tokens: Option<u64>,
    #[serde(alias = "response_mime_type")]
    response_mime_type: Option<String>,
    #[serde(borrow, alias = "response_schema", alias = "responseJsonSchema", alias = "response_json_schema")]
    response_schema: Option<&'a RawValue>,
}

fn read(body: &str) -> Result<Prompt<'_>, Error> {
    let mut request: Request<'_> = serde_json::from_str(body)?;
    if let Some(inner) = request.generate_content_request {
        request = serde_json::from_str(inner.get())?;
    }
    if request.contents.is_empty() {
        return Err(Error::invalid("`contents` is empty."));
    }
    let config = request.generation_config;
    let is_json = config.response_mime_type.is_some_and(|kind| kind.contains("json"));
    let mut prompt = Prompt {
        system: request.system_instruction.and_then(|message| message.parts),
        json: (is_json || config.response_schema.is_some()).then_some(config.response_schema),
        most_tokens: config.max_output_tokens,
        ..Prompt::default()
    };
    let tools = request.tools.map_or(Ok(Vec::new()), |tools| serde_json::from_str::<Vec<Tool<'_>>>(tools.get()))?;
    let functions = tools.into_iter().flat_map(|tool| tool.function_declarations);
    prompt.tools = functions.map(|function| ToolOffer { name: function.name, schema: function.parameters }).collect();
    if let Some(Calling { mode, allowed_function_names: allowed }) =
        request.tool_config.and_then(|config| config.function_calling_config)
    {
        prompt.tools.retain(|tool| allowed.is_empty() || allowed.contains(&*tool.name));
        prompt.choice = match mode.unwrap_or_default().to_ascii_uppercase().as_str() {
            "NONE" => ToolChoice::None,
            "ANY" => ToolChoice::Required,
            _ => ToolChoice::Auto,
        };
    }
    prompt.read(request.tools);
    prompt.read(prompt.system);
    for Message { role, parts } in request.contents {
        prompt.read(parts);
        let found = parts.map(blocks).unwrap_or_default();
        if found.iter().any(|part| part.function_call.is_some()) {
            prompt.rounds += 1;
        } else if role.is_none_or(|role| role == "user") && found.iter().all(|part| part.function_response.is_none()) {
            prompt.read_user_message(parts);
        }
    }
    Ok(prompt)
}

/// The last event of a stream has the same form, but the text has gone before it.
fn response(answer: &Answer, text: &str) -> Value {
    let part = match answer.tool_call() {
        Some((name, arguments)) => json!({ "functionCall": { "name": name, "args": arguments } }),
        None => json!({ "text": text }),
    };
    let (usage, reason) = (&answer.usage, if answer.was_cut_short() { "MAX_TOKENS" } else { "STOP" });
    json!({
        "candidates": [{ "index": 0, "content": { "role": "model", "parts": [part] }, "finishReason": reason }],
        "modelVersion": answer.model, "responseId": answer.id,
        "usageMetadata": {
            "promptTokenCount": usage.input, "cachedContentTokenCount": usage.cached,
            "candidatesTokenCount": usage.output, "totalTokenCount": usage.input + usage.output,
        },
    })
}

fn whole(answer: &Answer) -> Vec<u8> {
    to_bytes(&response(answer, &answer.text()))
}

fn open(answer: &Answer, _: &mut Vec<u8>) -> Delta {
    let before = format!(
        r#"data: {{"modelVersion":{},"responseId":"{}","candidates":[{{"index":0,"content":{{"role":"model","parts":[{{"text":"#,
        quoted(&answer.model),
        answer.id
    );
    Delta { before, after: "}]}}]}\n\n", numbered: None }
}

fn close(answer: &Answer, _: u64, out: &mut Vec<u8>) {
    event(out, &response(answer, ""));
}
