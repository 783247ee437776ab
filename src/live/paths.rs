//! The paths on hopmeter's own port.

pub const AGENTS_PATH: &str = "/agents/";
pub const HEALTH_PATH: &str = "/healthz";
/// Receives the webhooks of hopmeter's own calls.
pub const HOOK_PATH: &str = "/hooks/";
pub const MODELS_PATH: &str = "/llm";
pub const MCP_PATH: &str = "/mcp";
/// Only the first is read.
pub const OTLP_PATHS: [&str; 3] = ["/v1/traces", "/v1/metrics", "/v1/logs"];
/// Says whose spans these are.
pub const AGENT_HEADER: &str = "hopmeter-agent";
