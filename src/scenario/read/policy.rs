//! Reads `[models]`, `[[faults]]`, and the policies of agents and calls.

use super::{
    agents::{Names, read_price},
    dist,
    field::{Field, Table},
};
use crate::{
    base::units::{MINUTE, Nanos, SECOND, seconds},
    import::quantity,
    scenario::{Agent, Breaker, ColdStart, Fault, FaultEffect, Model, RateLimit, tree::Value},
};

pub fn read_models(root: &Table<'_>) -> Vec<Model> {
    let entries = root.read("models", Field::entries).unwrap_or_default();
    entries.iter().filter_map(|(name, field)| Some(read_model(name, &field.table()?))).collect()
}

fn read_model(name: &str, table: &Table<'_>) -> Model {
    let mut model = Model {
        name: name.to_owned(),
        price: table.read("price", |field| Some(read_price(&field.table()?, false))),
        first_token: table.read("first_token", dist::time).unwrap_or_default(),
        token_time: table
            .read("tokens_per_s", |field| field.number(1e-3..=1e9))
            .map_or(0.0, |speed| SECOND as f64 / speed),
        requests: None,
        tokens: None,
        rejects: false,
    };
    if let Some(limits) = table.read("limits", Field::table) {
        let burst = limits.read("burst", Field::positive_time);
        let read_limit = |field: &Field<'_>| {
            let per_s = positive_rate(field)?;
            // A provider's limit for a minute may all be used at once.
            let period = field.json().as_str().and_then(|text| quantity::parse_rate_and_period(text).ok());
            Some(RateLimit {
                per_s,
                burst: per_s * seconds(burst.or(period.map(|(_, period)| period)).unwrap_or(SECOND)),
            })
        };
        [model.requests, model.tokens] = ["requests", "tokens"].map(|key| limits.read(key, read_limit));
        model.rejects =
            limits.read("on_limit", |field| field.choice(&[("wait", false), ("reject", true)])).unwrap_or(false);
    }
    model
}

fn positive_rate(field: &Field<'_>) -> Option<f64> {
    Some(field.rate()?)
        .filter(|&rate| rate > 0.0)
        .or_else(|| field.refuse("a rate of zero is out of range", "use a rate above zero"))
}

/// A rate, or a table with `rate` and `burst`. The burst is a second's worth unless it is given.
pub fn read_rate_limit(field: &Field<'_>) -> Option<RateLimit> {
    if !field.is_table() {
        return positive_rate(field).map(|per_s| RateLimit { per_s, burst: per_s });
    }
    let table = field.table()?;
    let burst = table.read("burst", |field| field.number(1.0..=1e9));
    table.require("rate", "\"100/s\"", positive_rate).map(|per_s| RateLimit { per_s, burst: burst.unwrap_or(per_s) })
}

/// A time, or a table with `time` and `idle`.
pub fn read_cold_start(field: &Field<'_>) -> Option<ColdStart> {
    const IDLE: Nanos = 5 * MINUTE;
    if !field.is_table() {
        return field.time().map(|time| ColdStart { time, idle: IDLE });
    }
    let table = field.table()?;
    let idle = table.read("idle", Field::time).unwrap_or(IDLE);
    table.require("time", "\"2s\"", Field::time).map(|time| ColdStart { time, idle })
}

/// `true`, or how long to remember.
pub fn read_dedupe(field: &Field<'_>) -> Option<Nanos> {
    if let Value::Bool(on) = field.value() { on.then_some(10 * MINUTE) } else { field.time() }
}

pub fn read_breaker(field: &Field<'_>) -> Option<Breaker> {
    let table = field.table()?;
    let failures = table.read("failures", |field| field.whole(1..=1_000_000)).unwrap_or(5);
    Some(Breaker { failures, cooldown: table.read("cooldown", Field::positive_time).unwrap_or(10 * SECOND) })
}

/// Gives each agent its faults. The name of a layered agent means its first layer, as it does in a call.
pub fn read_faults(root: &Table<'_>, names: &Names, agents: &mut [Agent]) {
    for fault in root.each("faults", |field| read_fault(&field.table()?, names, agents)) {
        agents[fault.agent as usize].faults.push(fault);
    }
}

fn read_fault(table: &Table<'_>, names: &Names, agents: &[Agent]) -> Option<Fault> {
    let agent = table.require("agent", "\"NAME\"", |field| names.resolve(field.text()?, field));
    let all = agent.and_then(|agent| agents.get(agent as usize)).map_or(u32::MAX, |agent| agent.replicas);
    let replicas = table.read("replicas", |field| match field.value() {
        Value::Text(text) if text.ends_with('%') => field.share().map(|share| (share * f64::from(all)).round() as u32),
        _ => field.whole(1..=all.into()),
    });
    let from = table.read("from", Field::time).unwrap_or(0);
    let to = table.read("to", |field| {
        Some(field.time()?)
            .filter(|&to| to > from)
            .or_else(|| field.refuse("the fault ends before it starts", "make `to` later than `from`"))
    });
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
    if effect == Some(outages[1].1) && !table.has("to") {
        table.field.complain("the freeze never ends", "add `to`");
    }
    let agent = agent.filter(|&agent| (agent as usize) < agents.len())?;
    Some(Fault { agent, replicas: replicas.unwrap_or(all), from, to: to.unwrap_or(Nanos::MAX), effect: effect? })
}
