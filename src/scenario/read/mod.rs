//! Checks a scenario's tree and compiles it. Each reader notes its problems and carries on with a
//! default, so that one pass finds them all.

mod access;
mod agents;
mod call;
mod dist;
mod field;
mod load;
mod redact;
mod steps;
pub mod units;

use self::field::{Findings, Table};
use super::{Plan, Problems, Source};
use crate::{limits, metrics::Threshold};

impl Source {
    /// Checks the whole scenario, and reads the files that it names.
    pub fn compile(&self) -> Result<Plan, Problems> {
        let findings = Findings::new(self);
        let plan = findings.root().table().map(|root| read_plan(&root, self));
        findings.verdict().map(|()| plan.expect("the root of a TOML document is a table"))
    }
}

fn read_plan(root: &Table<'_>, source: &Source) -> Plan {
    let mut code = steps::Code::default();
    let (agents, names) = agents::read(root, &mut code);
    let load = root.read("load", |field| load::read(&field.table()?, &names, &mut code));
    code.check_traced_tokens(load.as_ref());
    let server = access::read_server(root, &agents);
    let threshold = |field: &field::Field<'_>| {
        let agents: Vec<_> = agents.iter().map(|agent| agent.name.as_str()).collect();
        let tools: Vec<_> = code.tools.iter().map(String::as_str).collect();
        let parsed = Threshold::parse(field.text()?, &agents, &tools);
        field.accept(parsed.map_err(|error| super::problem::Flaw::new(error.what, error.hint)))
    };
    Plan {
        seed: root.read("seed", |field| field.whole(0..=u64::MAX)).unwrap_or(0),
        max_hops: root.read("max_hops", |field| field.whole(1..=limits::HOPS)).unwrap_or(32),
        thresholds: root.each("thresholds", threshold),
        stop_early: root.flag("stop_early", false),
        agents,
        ops: code.ops,
        calls: code.calls,
        tools: code.tools.into_iter().collect(),
        load,
        server,
        source: redact::without_secrets(source.root.to_json()),
    }
}
