//! Turns the model calls that a run metered into mock models, and into steps that use them.

use serde_json::json;

use super::writing::{Draft, cached_share, inline, quoted, rounded, time_distribution};
use crate::{
    RunResult,
    record::{Latencies, ModelUsage, PriceUsed},
    result::{AgentRow, ModelRow},
};

fn histogram(result: &RunResult, key: &str) -> Latencies {
    result.histograms.get(key).and_then(Latencies::restore).unwrap_or_default()
}

/// Its times, each less `less_ms`.
fn distribution(times: &Latencies, less_ms: f64) -> Option<String> {
    let at = |share| (times.quantiles_ms(&[share])[0] - less_ms).max(0.0);
    Some(time_distribution(times.count(), (times.mean_ms()? - less_ms).max(0.0), at))
}

/// The times less the longest, if that stands far out. A framework loads much of itself in its first task.
fn without_cold_start(times: &Latencies) -> Option<String> {
    let (count, rest) = (times.count() as f64, times.count().checked_sub(1).filter(|rest| *rest >= 2)?);
    let at = |share: f64| times.quantiles_ms(&[share * (rest as f64 - 0.5) / count])[0];
    let longest = times.quantiles_ms(&[1.0])[0];
    let mean = (times.mean_ms()? * count - longest) / rest as f64;
    (longest > 3.0 * at(1.0)).then(|| time_distribution(rest, mean, at))
}

/// A count with this mean.
fn per_call(total: u64, calls: u64) -> String {
    let (whole, rest) = (total / calls, total % calls);
    if rest == 0 || whole >= 500 {
        return (total as f64 / calls as f64).round().to_string();
    }
    format!(
        "{{ mix = [{{ weight = {}, value = {whole} }}, {{ weight = {rest}, value = {} }}] }}",
        calls - rest,
        whole + 1
    )
}

/// One price that gives the run's bill, though its calls may have had several, and writes to a cache.
fn blended_price(model: &ModelRow) -> Option<String> {
    let (bill, price) = (model.bill, model.prices.values().next()?);
    let (input, output, usd) = (bill.tokens_in? as f64, bill.tokens_out? as f64, bill.usd?);
    let PriceUsed { task, input: of_input, output: of_output, .. } = *price;
    let (cached, of_cached) = (model.tokens_cached as f64, price.cached.unwrap_or(of_input));
    let plain = task * model.counts.calls as f64
        + ((input - cached) * of_input + cached * of_cached + output * of_output) / 1e6;
    let scale = if plain > 0.0 && !bill.usd_partial { usd / plain } else { 1.0 };
    let scaled = |price: f64| (price * scale * 1e6).round() / 1e6;
    let mut table = json!({ "input": scaled(of_input), "output": scaled(of_output) });
    if cached > 0.0 {
        table["cached"] = scaled(of_cached).into();
    }
    if task > 0.0 {
        table["task"] = (task * scale).into();
    }
    Some(inline(&table))
}

/// Every tap becomes a mock, so that the scenario spends nothing.
pub fn mock_the_taps(draft: &mut Draft, result: &RunResult) {
    for (name, model) in result.models.iter().filter(|(_, model)| model.real) {
        let Some(keys) = draft.models.get_mut(name) else { continue };
        keys.retain(|key, _| ["match", "limits", "price"].contains(&key.as_str()));
        let (calls, bill) = (model.counts.calls, model.bill);
        let Some((input, output)) = bill.tokens_in.zip(bill.tokens_out).filter(|_| calls > 0) else {
            draft.gaps.push(format!(
                "No call to the model `{name}` was answered with its usage, so its times and tokens are unknown."
            ));
            continue;
        };
        // A mock, too, writes nothing for an embedding, which is no round of the agent's loop.
        let writing_calls = (calls - model.counts.without_output).max(1);
        // Only streams show how the time is split. A call takes as long in all either way.
        let latency = histogram(result, &format!("models.{name}.latency_ms"));
        let writing_ms = model.latency_ms.mean.zip(model.first_token_ms.mean).map_or(0.0, |(all, first)| all - first);
        let writing_ms = writing_ms.clamp(0.0, latency.quantiles_ms(&[0.0]).first().copied().unwrap_or(0.0));
        keys.extend(distribution(&latency, writing_ms).map(|time| ("first_token".to_owned(), time)));
        if writing_ms >= 1.0 && output > 0 {
            keys.insert(
                "tokens_per_s".to_owned(),
                rounded((output as f64 / calls as f64 / writing_ms * 1e3).clamp(1e-3, 1e9)).to_string(),
            );
        }
        keys.insert("tokens_in".to_owned(), per_call(input, calls));
        keys.insert("tokens_out".to_owned(), per_call(output, writing_calls));
        keys.insert(
            "cached".to_owned(),
            cached_share(model.tokens_cached, input).strip_prefix(", cached = ").unwrap_or("0").to_owned(),
        );
        keys.extend(blended_price(model).map(|price| ("price".to_owned(), price)));
        keys.insert("tool_rounds".to_owned(), tool_rounds(result, name, writing_calls, &mut draft.gaps).to_string());
        if model.counts.rate_limited + model.counts.errored > 0 {
            draft.gaps.push(format!(
                "Some calls to the model `{name}` failed or got HTTP 429. The mock's won't, but the waits that followed are in its callers' `work`. Fit a run at a lower rate."
            ));
        }
        if bill.tokens_partial {
            draft.gaps.push(format!(
                "Some calls to the model `{name}` gave no usage, so its tokens and cost are at least these."
            ));
        }
    }
    mock_the_tapped_tools(draft, result);
}

/// A task that failed ended its loop early, so the calls of a whole one are between those for each task and those for each
/// completed task.
fn tool_rounds(result: &RunResult, model: &str, calls: u64, gaps: &mut Vec<String>) -> f64 {
    let (mut tasks, mut completed) = (0, 0);
    for agent in result.agents.values().filter(|agent| agent.models.contains_key(model)) {
        tasks += tasks_of(result, agent);
        completed +=
            if agent.row.tasks > 0 { agent.row.outcomes.completed } else { result.requests.outcomes.completed };
    }
    let [least, most] = [tasks, completed].map(|count| calls as f64 / count.max(1) as f64);
    let whole = if least.ceil() <= most { least.ceil() } else { least.round() };
    if tasks > 0 && (least - whole).abs() > 0.05 * least {
        gaps.push(format!(
            "A task made {} calls to the model `{model}` on average. Stand-ins do the same, but the mock drives a real agent to {whole}.",
            rounded(least)
        ));
    }
    (whole - 1.0).clamp(0.0, 1000.0)
}

fn mock_the_tapped_tools(draft: &mut Draft, result: &RunResult) {
    draft.tools.retain(|_, keys| !keys.contains_key("url"));
    let was_served = |name: &String| result.agents.values().any(|agent| agent.tools.contains_key(name));
    for (name, tool) in result.tools.iter().filter(|(name, tool)| was_served(name) && tool.calls > 0) {
        if draft.tools.contains_key(name) {
            continue;
        }
        draft.gaps.push(format!(
            "The `schema`, `description` and `reply` of the tool `{name}` are not in a result. Add them before a real agent uses its mock."
        ));
        let work = distribution(&histogram(result, &format!("tools.{name}.latency_ms")), 0.0);
        let price = (tool.usd > 0.0).then(|| ("usd".to_owned(), (tool.usd / tool.calls as f64).to_string()));
        draft.tools.insert(name.clone(), work.map(|time| ("work".to_owned(), time)).into_iter().chain(price).collect());
    }
}

/// An agent whose tasks passed through no tap is taken to have one for each request.
fn tasks_of(result: &RunResult, agent: &AgentRow) -> u64 {
    if agent.row.tasks > 0 { agent.row.tasks } else { result.requests.offered }
}

/// `step` as often in each of `tasks` as it was taken, on average.
fn times_a_task(step: &str, taken: u64, tasks: u64) -> String {
    if taken == tasks {
        step.to_owned()
    } else {
        format!("repeat = {}, steps = [{{ {step} }}]", per_call(taken, tasks))
    }
}

/// The steps of a real agent whose model calls were metered: its overhead, its model calls, its tools and its calls.
pub fn steps(result: &RunResult, name: &str, gaps: &mut Vec<String>) -> Vec<String> {
    let agent = &result.agents[name];
    let (tasks, mut steps) = (tasks_of(result, agent).max(1), Vec::new());
    let times = histogram(result, &format!("agents.{name}.overhead_ms"));
    let is_fresh = agent.process.is_some() && result.scenario["load"]["warmup"].is_null();
    let warm = without_cold_start(&times).filter(|_| is_fresh);
    if warm.is_some() {
        gaps.push(format!("One task of `{name}` took far longer than the rest, as a first one does. It is left out."));
    }
    let overhead = warm.or_else(|| distribution(&times, 0.0));
    match overhead.or_else(|| agent.overhead_ms?.mean.map(|mean| time_distribution(1, mean, |_| mean))) {
        Some(time) => steps.push(format!("work = {time}")),
        None => gaps.push(format!("The time that `{name}` takes outside its model is unknown, so it is too quick. Meter it with one user, through taps.")),
    }
    for (model, &ModelUsage { calls, tokens_in, tokens_cached, tokens_out }) in &agent.models {
        let (input, output) = (per_call(tokens_in, calls.max(1)), per_call(tokens_out, calls.max(1)));
        let cached = Some(cached_share(tokens_cached, tokens_in))
            .filter(|share| !share.is_empty())
            .unwrap_or(", cached = 0".to_owned());
        let step = format!("model = {}, tokens_in = {input}, tokens_out = {output}{cached}", quoted(model));
        steps.push(times_a_task(&step, calls, tasks));
    }
    steps.extend(
        agent.tools.iter().map(|(tool, calls)| times_a_task(&format!("tool = {}", quoted(tool)), *calls, tasks)),
    );
    for (callee, &seen) in &agent.callees {
        // The calls with no trace context are shared among the callers that were seen.
        let untraced = result.lineage.get(callee).map_or(0, |calls| calls.untraced);
        let by_all: u64 = result.agents.values().filter_map(|agent| agent.callees.get(callee)).sum();
        let calls = seen + (untraced as f64 * seen as f64 / by_all.max(1) as f64).round() as u64;
        steps.push(times_a_task(&format!("call = {}", quoted(callee)), calls, tasks));
        if untraced > 0 {
            gaps.push(format!("Only {seen} of the calls from `{name}` to `{callee}` could be joined. It is taken to have made {calls}."));
        }
    }
    // What was spent by agents that nobody was seen to call must still be in the bill.
    let is_target = |name: &str| result.scenario["load"]["target"] == name;
    let is_called =
        |name: &String| is_target(name) || result.agents.values().any(|agent| agent.callees.contains_key(name));
    for (callee, row) in result.agents.iter().filter(|(callee, _)| is_target(name) && !is_called(callee)) {
        let is_real_hop = !row.models.is_empty() || result.lineage.get(callee).is_some_and(|calls| calls.untraced > 0);
        if is_real_hop {
            steps.push(times_a_task(&format!("call = {}", quoted(callee)), tasks_of(result, row), tasks));
            gaps.push(format!("Who calls `{callee}` was not seen, so `{name}` does."));
        }
    }
    steps
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_time_that_stands_far_out_is_taken_for_a_cold_start() {
        let fitted = |all: &[u64]| {
            let mut times = Latencies::default();
            for ms in all {
                times.record(ms * 1_000_000);
            }
            without_cold_start(&times)
        };
        assert_eq!(fitted(&[2000, 90, 100, 110]).as_deref(), Some("\"100ms\""));
        assert_eq!([fitted(&[200, 90, 100, 110]), fitted(&[2000, 100])], [None, None]);
    }
}
