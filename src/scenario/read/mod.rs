//! Checks a scenario's tree and compiles it. Each reader notes its problems and carries on with a
//! default, so that one pass finds them all.

mod access;
mod agents;
mod call;
mod dist;
mod faults;
mod field;
mod load;
mod models;
mod policy;
mod redact;
mod schema;
mod sizing;
mod steps;

use self::field::{Findings, Table};
use super::{Plan, Source, row_names};
use crate::{
    base::{
        diagnostic::{Diagnostic, Problems},
        limits,
    },
    result::Threshold,
};

impl Source {
    /// Checks the whole scenario, and reads the files that it names.
    pub fn compile(&self) -> Result<Plan, Problems> {
        let findings = Findings::new(self);
        let plan = findings.root().table().map(|root| read_plan(&root, self));
        findings.verdict().map(|()| plan.expect("the root of a TOML document is a table"))
    }

    /// The same, for a command that sends load.
    pub fn compile_with_load(&self) -> Result<Plan, Problems> {
        let plan = self.compile()?;
        let diagnostic = Diagnostic::new(
            "there is no [load]",
            "add one with target, rate and duration, or serve the agents with `hopmeter serve`",
        );
        if plan.load.is_some() { Ok(plan) } else { Err(Problems::one(format!("{}:1", self.name()), "", diagnostic)) }
    }

    /// The scenario as written, less anything that could be a secret.
    pub fn redacted(&self) -> serde_json::Value {
        redact::without_secrets(self.root.to_json())
    }
}

fn read_plan(root: &Table<'_>, source: &Source) -> Plan {
    let mut code = steps::Code::default();
    let (mut agents, names) = agents::read(root, &mut code);
    faults::read(root, &names, &mut agents, &mut code);
    let has_real_agents = agents.iter().any(|agent| agent.remote.is_some());
    let load = root.read("load", |field| load::read(&field.table()?, &names, &mut code, has_real_agents));
    // A load that couldn't be read has its own problem.
    if load.is_some() || root.get("load").is_none() {
        code.check_traced_tokens(load.as_ref());
    }
    let server = access::read_server(root, &agents);
    let threshold = |field: &field::Field<'_>| {
        let parsed = Threshold::parse(field.text()?, &row_names(&agents, &code.models, code.tools.values()));
        field.accept(parsed.map_err(|error| Diagnostic::new(error.what, error.hint)))
    };
    Plan {
        seed: root.read("seed", |field| field.whole(0..=u64::MAX)).unwrap_or(0),
        max_hops: root.read("max_hops", |field| field.whole(1..=limits::HOPS)).unwrap_or(32),
        thresholds: root.each("thresholds", threshold),
        stop_early: root.flag("stop_early", false),
        agents,
        ops: code.ops,
        calls: code.calls,
        tools: code.tools.into_values().collect(),
        models: code.models,
        load,
        server,
        source: source.redacted(),
    }
}
