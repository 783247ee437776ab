//! Reads `[[faults]]`.

use super::{
    agents::Names,
    field::{Field, Table},
    models::find_named,
    steps::Code,
};
use crate::{
    base::units::Nanos,
    scenario::{Agent, Fault, FaultEffect, tree::Value},
};

/// Gives each agent, model and tool its faults. The name of a layered agent means its first layer, as it does in a call.
pub fn read(root: &Table<'_>, names: &Names, agents: &mut [Agent], code: &mut Code<'_>) {
    root.each("faults", |field| {
        let table = field.table()?;
        let victim = table.one_of(&["agent", "model", "tool"]);
        let mut at_first = None;
        let found = match &victim {
            Some(("agent", name)) => {
                let agent = name.text().and_then(|text| names.resolve(text, name));
                let agent = agent.and_then(|agent| agents.get_mut(agent as usize));
                at_first = agent.as_ref().and_then(|agent| agent.autoscale).map(|rule| rule.first);
                agent.map(|agent| (agent.replicas, &mut agent.faults))
            }
            Some(("model", name)) => find_named(name, "model", code.models.iter().map(|model| model.name.as_str()))
                .map(|model| (1, &mut code.models[model as usize].faults)),
            Some((_, name)) => find_named(name, "tool", code.tools.keys().map(String::as_str))
                .map(|tool| (1, &mut code.tools[tool as usize].faults)),
            None => table.field.refuse("the fault hits nothing", "add agent = \"NAME\", or a `model` or a `tool`"),
        };
        let fault = read_fault(&table, found.as_ref().map_or(u32::MAX, |(replicas, _)| *replicas), at_first);
        found?.1.0.push(fault?);
        Some(())
    });
}

/// `all` is how many replicas there can be. A share is of those that an autoscaler has `at_first`.
fn read_fault(table: &Table<'_>, all: u32, at_first: Option<u32>) -> Option<Fault> {
    let of_share =
        |share: f64| if share < 1.0 { (share * f64::from(at_first.unwrap_or(all))).round() as u32 } else { all };
    let replicas = table.read("replicas", |field| match field.value() {
        Value::Text(text) if text.ends_with('%') => field.share().map(of_share),
        _ => field.whole(1..=all.into()),
    });
    let from = table.read("from", Field::time).unwrap_or(0);
    let to = table.read("to", |field| {
        Some(field.time()?)
            .filter(|&to| to > from)
            .or_else(|| field.refuse("the fault ends before it starts", "make `to` later than `from`"))
    });
    let status = table.read("status", |field| field.whole(400..=599));
    let outages = [("error", FaultEffect::Errors(1.0)), ("freeze", FaultEffect::Slowdown(f64::INFINITY))];
    let effect = match table.one_of(&["outage", "slowdown", "error_rate"]) {
        Some(("outage", kind)) if matches!(kind.value(), Value::Bool(true)) => Some(outages[0].1),
        Some(("outage", kind)) => kind.choice(&outages),
        Some(("slowdown", factor)) => factor.number(1e-3..=1e6).map(FaultEffect::Slowdown),
        Some((_, share)) => share.share().map(FaultEffect::Errors),
        None => {
            table.field.refuse("the fault does no harm", "add outage = \"error\", slowdown = 3 or error_rate = \"20%\"")
        }
    };
    if table.has("agent") || matches!(effect, Some(FaultEffect::Slowdown(_))) {
        table.forbid("status", "errors of a `model` or a `tool`");
    }
    if effect == Some(outages[1].1) && !table.has("to") {
        table.field.complain("the freeze never ends", "add `to`");
    }
    Some(Fault { replicas: replicas.unwrap_or(all), from, to: to.unwrap_or(Nanos::MAX), effect: effect?, status })
}
