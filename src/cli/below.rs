//! The flags that put hopmeter below a real agent: its model, and the command that starts it.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{output::note, target::NAME};
use crate::{
    Options, Plan, Problems, Source,
    base::{diagnostic::Diagnostic, text::printable},
    live::{Launcher, model_variables},
    scenario::DEFAULT_MODEL,
};

const HEADING: &str = "Below the agent";

#[derive(clap::Args)]
pub struct ModelFlag {
    /// Stand in for the agents' model: `mock`, which costs nothing, or a provider's address, to meter the true bill
    #[arg(long, value_name = "mock|URL", help_heading = HEADING)]
    pub model: Option<String>,
}

impl ModelFlag {
    /// Makes the default table, or changes it. What the scenario already says of a mock stays.
    pub fn apply(&self, source: &mut Source) -> Result<(), Problems> {
        let Some(model) = &self.model else { return Ok(()) };
        let path = |key| ["models", DEFAULT_MODEL, key];
        if !model.eq_ignore_ascii_case("mock") {
            if !super::target::is_address(model) {
                let hint = "write `mock`, or a provider's address such as https://api.openai.com";
                return Err(Problems::one(
                    "--model",
                    "",
                    Diagnostic::new("this is neither `mock` nor an address", hint),
                ));
            }
            source.remove(&["models", DEFAULT_MODEL], "rules");
            return source.set_json("--model", &path("url"), &super::target::with_scheme(model).into());
        }
        // No call may reach a real provider.
        for name in source.get(&["models"]).iter().filter_map(Value::as_object).flat_map(|all| all.keys()) {
            for key in ["url", "ca"] {
                source.remove(&["models", name], key);
            }
        }
        let believable =
            [("first_token", json!({ "lognormal": { "p50": "400ms", "p99": "2s" } })), ("tokens_per_s", json!(60))];
        if source.get(&path("server")).is_none() && believable.iter().all(|(key, _)| source.get(&path(key)).is_none()) {
            for (key, value) in believable {
                source.set_json("--model", &path(key), &value)?;
            }
        }
        Ok(())
    }
}

/// For a command that takes an agent's address.
#[derive(clap::Args)]
pub struct Below {
    #[command(flatten)]
    pub model: ModelFlag,
    /// Start the agent with this command, pointed at hopmeter, and end it afterwards
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

impl Below {
    pub fn starts(&self) -> bool {
        !self.command.is_empty()
    }

    /// `port` is hopmeter's own, if that was fixed.
    pub fn apply(&self, source: &mut Source, port: Option<u16>) -> Result<(), Problems> {
        if self.starts() {
            source.set_json("COMMAND", &["agents", NAME, "command"], &json!(self.command))?;
        } else if self.model.model.is_some() && port.is_none() {
            let hint =
                "add the command that starts it, as in `-- python agent.py`, or fix hopmeter's address with --port";
            return Err(Problems::one("--model", "", Diagnostic::new("the agent can't know where its model is", hint)));
        }
        self.model.apply(source)
    }
}

/// For a command that takes a scenario.
#[derive(clap::Args)]
pub struct Start {
    #[command(flatten)]
    pub model: ModelFlag,
    /// Run each agent's `command`, pointed at hopmeter, and end it afterwards
    #[arg(long, help_heading = HEADING)]
    pub start: bool,
}

/// Only a flag ever runs a program, so that reading a stranger's scenario is safe.
pub fn launcher(plan: &Plan, starts: bool) -> Result<Option<Arc<Launcher>>, Diagnostic> {
    let names: Vec<_> =
        plan.agents.iter().filter(|agent| agent.command.is_some()).map(|agent| printable(&agent.name)).collect();
    if starts && names.is_empty() {
        return Err(Diagnostic::new(
            "--start: no agent has a `command`",
            "add command = [\"python\", \"agent.py\"] beside its `url`",
        ));
    }
    if starts {
        note(format_args!("Starting {}.", names.join(", ")));
    }
    Ok(starts.then(Arc::default))
}

/// Shows why an agent has ended, if one has.
pub fn show_last_words(options: &Options) {
    if let Some(output) = options.launcher.as_ref().and_then(|launcher| launcher.last_words()) {
        note(if output.is_empty() { "The agent wrote nothing." } else { "The agent's output ended with:" });
        for line in output.lines() {
            note(format_args!("  {}", printable(&console::strip_ansi_codes(line))));
        }
    }
}

/// Where the model and the tools are, for a person who starts the agents.
pub fn addresses(plan: &Plan, base: &str) -> Vec<String> {
    let real: Vec<_> = plan.agents.iter().filter(|agent| agent.remote.is_some()).collect();
    let name = if let [only] = real[..] { only.name.as_str() } else { "AGENT" };
    let own = |address: String| if real.is_empty() { address.replacen("/AGENT", "", 1) } else { address };
    let mut lines = Vec::new();
    if !plan.models.is_empty() {
        lines.push("Models:".to_owned());
        lines.extend(model_variables(base, name).map(|(variable, address)| format!("  {variable}={}", own(address))));
    }
    if plan.tools.iter().any(|tool| tool.is_served) {
        lines.push(format!("Tools, over MCP: {}", own(format!("{base}/mcp/{}", crate::a2a::escape(name)))));
    }
    lines
}
