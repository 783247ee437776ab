//! The paths on hopmeter's own port.

pub const AGENTS_PATH: &str = "/agents/";
pub const HEALTH_PATH: &str = "/healthz";
/// Receives the webhooks of hopmeter's own calls.
pub const HOOK_PATH: &str = "/hooks/";
