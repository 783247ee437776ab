//! As much of MCP as a server of tools needs. It keeps no session, so it serves clients with and without `initialize`.

use serde::Deserialize;
use serde_json::{Value, json};

use super::check_depth;
use crate::scenario::Tool;

/// The latest first. The first has no `initialize`.
const VERSIONS: [&str; 5] = ["2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
pub const INVALID_REQUEST: i32 = -32600;
pub const INVALID_PARAMS: i32 = -32602;
pub const INTERNAL_ERROR: i32 = -32603;

#[derive(Deserialize)]
pub struct Message {
    /// A notification has none.
    pub id: Option<Value>,
    /// A client's response to a server has none.
    pub method: Option<String>,
    #[serde(default)]
    pub params: Value,
}

pub fn error(id: Option<&Value>, code: i32, message: &str) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } })
}

fn listing(tool: &Tool) -> Value {
    let mut schema = tool.schema.clone().unwrap_or_else(|| json!({ "properties": { "query": { "type": "string" } } }));
    schema["type"] = "object".into();
    let description = tool.description.clone().unwrap_or_else(|| format!("The tool {}.", tool.name));
    json!({ "name": tool.name, "description": description, "inputSchema": schema })
}

impl Message {
    /// Fails with the error to send back. A batch is refused, since a mocked tool's call could hide in one.
    pub fn read(body: &[u8]) -> Result<Self, Value> {
        check_depth(body).map_err(|refusal| error(None, INVALID_REQUEST, &refusal.message))?;
        if body.trim_ascii_start().starts_with(b"[") {
            return Err(error(None, INVALID_REQUEST, "Batches are not served."));
        }
        serde_json::from_slice(body).map_err(|cause| error(None, -32700, &cause.to_string()))
    }

    pub fn is(&self, method: &str) -> bool {
        self.method.as_deref() == Some(method)
    }

    /// The tool that it calls, if it calls one.
    pub fn tool(&self) -> Option<&str> {
        self.is("tools/call").then(|| self.params["name"].as_str().unwrap_or_default())
    }

    /// Its trace context, under the names of the headers.
    pub fn meta(&self, name: &str) -> Option<&str> {
        self.params["_meta"][name].as_str()
    }

    fn result(&self, mut result: Value) -> Value {
        result["resultType"] = "complete".into();
        json!({ "jsonrpc": "2.0", "id": self.id, "result": result })
    }

    pub fn tool_result(&self, text: &str, is_error: bool) -> Value {
        let mut result = json!({ "content": [{ "type": "text", "text": text }], "isError": is_error });
        if let Ok(object @ Value::Object(_)) = serde_json::from_str(text) {
            result["structuredContent"] = object;
        }
        self.result(result)
    }

    /// The answer to any request but a call of one of these tools.
    pub fn answer<'t>(&self, tools: impl Iterator<Item = &'t Tool>) -> Value {
        let (capabilities, server) =
            (json!({ "tools": {} }), json!({ "name": "hopmeter", "version": env!("CARGO_PKG_VERSION") }));
        let cacheable = |key: &str, value: Value| json!({ key: value, "ttlMs": 0, "cacheScope": "private" });
        self.result(match self.method.as_deref().unwrap_or_default() {
            "initialize" => {
                let asked = VERSIONS[1..].iter().find(|version| self.params["protocolVersion"] == **version);
                json!({ "protocolVersion": asked.unwrap_or(&VERSIONS[1]), "capabilities": capabilities, "serverInfo": server })
            }
            "server/discover" => {
                let mut result = cacheable("supportedVersions", json!(VERSIONS));
                (result["capabilities"], result["_meta"]) = (capabilities, json!({ "io.modelcontextprotocol/serverInfo": server }));
                result
            }
            "ping" | "logging/setLevel" => json!({}),
            "tools/list" => cacheable("tools", tools.map(listing).collect()),
            "prompts/list" => cacheable("prompts", json!([])),
            "resources/list" => cacheable("resources", json!([])),
            "resources/templates/list" => cacheable("resourceTemplates", json!([])),
            "tools/call" => return error(self.id.as_ref(), INVALID_PARAMS, "There is no such tool. Add a table for it under [tools]."),
            _ => return error(self.id.as_ref(), -32601, "Method not found."),
        })
    }
}

/// The response in a server's reply, which is JSON or a stream of events.
pub fn response_in(body: &[u8]) -> Option<Value> {
    let events = body.split(|byte| *byte == b'\n').filter_map(|line| line.strip_prefix(b"data:"));
    let mut messages = [body].into_iter().chain(events).filter_map(|data| serde_json::from_slice::<Value>(data).ok());
    messages.find(|message| message.get("result").or(message.get("error")).is_some())
}

pub fn is_error(response: &Value) -> bool {
    response.get("error").is_some() || response["result"]["isError"] == true
}

/// Adds mocks to the last page of a real server's list. One that replaces a real tool keeps that tool's description and
/// input, but promises no form of output.
pub fn add_mocks<'t>(response: &mut Value, mocks: impl Iterator<Item = &'t Tool>) {
    let is_last_page = response["result"]["nextCursor"].is_null();
    let Some(Value::Array(listed)) = response.pointer_mut("/result/tools") else { return };
    for mock in mocks {
        match listed.iter_mut().find(|real| real["name"] == *mock.name).and_then(Value::as_object_mut) {
            Some(real) => drop(real.remove("outputSchema")),
            None if is_last_page => listed.push(listing(mock)),
            None => {}
        }
    }
}
