//! Gives each real agent of a saved run the steps that stand in for it.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{
    metered,
    writing::{Draft, Table, cached_share, chance, inline, quoted, rounded, step_list, time_distribution},
};
use crate::{
    RunResult,
    base::diagnostic::Diagnostic,
    record::Latencies,
    result::{AgentRow, FORMAT},
};

/// `None` if the text is something other than a result.
pub fn read(text: &str) -> Result<Option<RunResult>, Diagnostic> {
    #[derive(Deserialize)]
    struct Marks {
        format: u32,
        #[expect(dead_code, reason = "it only has to be there")]
        mode: IgnoredAny,
    }
    match serde_json::from_str::<Marks>(text) {
        Err(_) => Ok(None),
        Ok(marks) if marks.format > FORMAT => Err(Diagnostic::new(
            format!("this result is in format {}, which is newer than this hopmeter", marks.format),
            "upgrade hopmeter",
        )),
        Ok(_) => serde_json::from_str(text).map(Some).map_err(|error| {
            Diagnostic::new(format!("this is not the result of one run: {error}"), "give the result of `load` or `run`")
        }),
    }
}

fn entries(table: &Value) -> impl Iterator<Item = (String, &Value)> {
    table.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value))
}

pub fn draft(result: &RunResult) -> Result<Draft, Diagnostic> {
    let mut draft = Draft::default();
    let as_written = |table| entries(table).map(|(key, value)| (key.to_lowercase(), inline(value))).collect();
    for (key, value) in entries(&result.scenario) {
        match key.to_lowercase().as_str() {
            "load" => draft.load = as_written(value),
            "agents" => draft.agents = entries(value).map(|(name, agent)| (name, as_written(agent))).collect(),
            "models" => draft.models = entries(value).map(|(name, model)| (name, as_written(model))).collect(),
            "tools" => draft.tools = entries(value).map(|(name, tool)| (name, as_written(tool))).collect(),
            key => _ = draft.top.insert(key.to_owned(), inline(value)),
        }
    }
    // What a stand-in needs is the pace, and not the files and secrets of the real run.
    draft.load.retain(|key, _| !["prompts", "parts", "budget", "expect"].contains(&key.as_str()));
    let real: Vec<_> =
        result.agents.iter().filter(|(name, agent)| agent.real && draft.agents.contains_key(*name)).collect();
    if draft.load.is_empty() {
        let first = real.first().map(|(name, _)| *name).or(draft.agents.keys().next());
        draft.load.insert(
            "target".to_owned(),
            quoted(
                first
                    .ok_or_else(|| Diagnostic::new("the result has no agents", "give the result of `load` or `run`"))?,
            ),
        );
        draft.use_placeholder_load();
    }
    metered::mock_the_taps(&mut draft, result);
    // A result has one count of cached tokens, for all agents together.
    let spenders = result.agents.values().filter(|agent| agent.real || !draft.models.is_empty());
    let inputs: Vec<_> = spenders.filter_map(|agent| agent.row.bill.tokens_in).filter(|&input| input > 0).collect();
    let cached = cached_share(result.cost.tokens_cached, inputs.iter().sum());
    if !cached.is_empty() && real.iter().any(|(_, agent)| agent.models.is_empty()) && inputs.len() > 1 {
        draft.gaps.push("Which agent's tokens were cached is not in a result, so each has the same share.".to_owned());
    }
    for (name, agent) in &real {
        let mut model = String::new();
        if !cached.is_empty() && agent.row.bill.tokens_in > Some(0) && agent.models.is_empty() {
            model = format!("model = {}{cached}, ", quoted(&add_model(&mut draft, result, name)));
        }
        let steps = step_list(&stand_in(result, name, agent, &model, &mut draft.gaps));
        let keys = &mut draft.agents[*name];
        if keys.shift_remove("command").is_some() {
            draft.gaps.push(format!(
                "A result keeps no command, as it may hold a key. To start `{name}`, give its `command` again."
            ));
        }
        keys.retain(|key, _| key != "headers");
        keys.insert("steps".to_owned(), steps);
        let price = &result.scenario["agents"][*name]["price"];
        if price.get("cache_write").is_some() && agent.models.is_empty() {
            let blended = blend_cache_writes(price, agent, result.cost.tokens_cached).filter(|_| inputs.len() == 1);
            draft.gaps.push(match blended {
                Some(price) => {
                    keys.insert("price".to_owned(), inline(&price));
                    format!("The price of `{name}`'s input now includes its writes to a cache, which a stand-in doesn't make.")
                }
                None => format!("What `{name}` wrote to a cache is priced as plain input, so its cost is too low."),
            });
        }
    }
    if real.is_empty() {
        draft.gaps.push("The run had no real agent, so its mocks are kept as they were written.".to_owned());
    } else if real.iter().any(|(_, agent)| agent.models.is_empty()) {
        draft.gaps.push("A real agent's time is all that its caller waited, with any queueing and inner hops. Fit from a light load.".to_owned());
    }
    let is_metered = real.iter().all(|(_, agent)| !agent.models.is_empty());
    if !is_metered && result.lineage.values().any(|calls| calls.traced + calls.untraced > 0) {
        draft
            .gaps
            .push("Which real agent called which is not in a result. Fit from traces to get the graph.".to_owned());
    }
    Ok(draft)
}

/// The price at which a stand-in, whose input is either cached or plain, has the run's bill.
fn blend_cache_writes(price: &Value, agent: &AgentRow, cached: u64) -> Option<Value> {
    let bill = agent.row.bill;
    let of = |key: &str| price.get(key).map_or(Some(0.0), Value::as_f64);
    let rest = of("task")? * 1e6 * agent.row.tasks as f64
        + of("output")? * bill.tokens_out? as f64
        + of("cached")? * cached as f64;
    let plain = bill.tokens_in?.checked_sub(cached).filter(|&plain| plain > 0)?;
    let input = (bill.usd.filter(|_| !bill.usd_partial)? * 1e6 - rest) / plain as f64;
    let mut blended = price.as_object()?.clone();
    blended.remove("cache_write");
    blended.insert("input".to_owned(), ((input.max(0.0) * 1e6).round() / 1e6).into());
    Some(blended.into())
}

/// Only a model step can have cached tokens. The agent's own price still applies. Returns the model's name.
fn add_model(draft: &mut Draft, result: &RunResult, agent: &str) -> String {
    let mut name = agent.to_owned();
    while draft.models.contains_key(&name) {
        name.push_str("-model");
    }
    let price = &result.scenario["agents"][agent]["price"];
    if price.is_object() && price.get("cached").is_none() {
        draft
            .gaps
            .push(format!("The price of `{agent}`'s cached tokens is unknown, so they cost as much as the rest."));
    }
    draft.models.insert(name.clone(), Table::new());
    name
}

/// One step with all of an agent's time and tokens.
fn whole_work(result: &RunResult, name: &str, agent: &AgentRow, gaps: &mut Vec<String>) -> String {
    let row = &agent.row;
    let is_only_hop = result.tasks == row.tasks;
    // The load's own figure leaves out the time that it took to answer.
    let key = if is_only_hop && result.interrupts > 0 {
        "latency_active_ms".to_owned()
    } else {
        format!("agents.{name}.latency_ms")
    };
    let latencies = result.histograms.get(&key).and_then(Latencies::<3>::restore).unwrap_or_default();
    let mut work = match latencies.mean_ms() {
        Some(mean) => format!(
            "work = {}",
            time_distribution(latencies.count(), mean, |share| latencies.quantiles_ms(&[share])[0])
        ),
        None => {
            gaps.push(format!("No task of `{name}` completed, so its time is unknown."));
            "work = 0".to_owned()
        }
    };
    // Tasks that reported nothing are taken to be like the rest. The share that did is known only for all agents.
    let is_only_real = result.agents.values().filter(|agent| agent.real).count() == 1;
    let reporting = row.tasks as f64 * result.cost.reported_share.filter(|_| is_only_real).unwrap_or(1.0);
    if row.bill.tokens_partial && row.bill.tokens_in.is_some() {
        gaps.push(format!(
            "`{name}` reported only some of its usage, so its tokens and cost are at least these, and may be far more. Fit from its spans to get them all."
        ));
    }
    match row.bill.tokens_in.zip(row.bill.tokens_out).filter(|_| reporting > 0.0) {
        Some((input, output)) => work.push_str(&format!(
            ", tokens_in = {}, tokens_out = {}",
            (input as f64 / reporting).round(),
            (output as f64 / reporting).round()
        )),
        None => gaps.push(format!("`{name}` reported no token usage.")),
    }
    work
}

/// `model` is what starts its step of work, if that uses one.
fn stand_in(result: &RunResult, name: &str, agent: &AgentRow, model: &str, gaps: &mut Vec<String>) -> Vec<String> {
    let (row, outcomes) = (&agent.row, agent.row.outcomes);
    let is_only_hop = result.tasks == row.tasks;
    let work = if agent.models.is_empty() {
        vec![format!("{model}{}", whole_work(result, name, agent, gaps))]
    } else {
        metered::steps(result, name, gaps)
    };
    if outcomes.unfinished + outcomes.canceled > 0 {
        gaps.push(format!("Some tasks of `{name}` were given up before they ended, so its true tail is longer."));
    }
    // Each chance is among the tasks that the steps before it leave.
    let mut left = (outcomes.completed + outcomes.failed + outcomes.rejected + outcomes.errored) as f64;
    let mut failure = |kind: &str, count: u64| {
        let share = count as f64 / left;
        left -= count as f64;
        format!("fail = \"{kind}\"{}", chance(share))
    };
    let mut steps: Vec<_> = [("rejected", outcomes.rejected), ("error", outcomes.errored)]
        .into_iter()
        .filter(|(_, count)| *count > 0)
        .map(|(kind, count)| failure(kind, count))
        .collect();
    steps.extend(work);
    let questions = result.interrupts as f64 / row.tasks as f64;
    steps.extend((is_only_hop && questions > 0.0).then(|| {
        format!(
            "repeat = {}, steps = [{{ interrupt = \"input\", chance = {} }}]",
            questions.ceil(),
            rounded(questions / questions.ceil())
        )
    }));
    steps.extend((outcomes.failed > 0).then(|| failure("failed", outcomes.failed)));
    steps
}
