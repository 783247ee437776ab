//! Infers each agent's steps, and the load, from the tasks that were traced.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::{
    calls::failed_by_call,
    trace::{Task, Traces},
    work,
    writing::{Draft, quoted, rounded, step_list},
};
use crate::base::{limits, units::seconds, usage::Usage};

/// Fewer requests than this say little of a rate.
const ENOUGH_REQUESTS: usize = 10;
const DEFAULT_MAX_HOPS: u32 = 32;

pub fn fill(draft: &mut Draft, traces: &Traces) {
    let mut by_agent: IndexMap<&str, Vec<&Task>> = IndexMap::new();
    for task in &traces.tasks {
        by_agent.entry(traces.agent(task)).or_default().push(task);
    }
    for (agent, tasks) in &by_agent {
        let mut steps_of = |tasks: &[&Task]| work::steps(tasks, traces, &mut draft.models);
        let steps = match &by_behaviour(tasks, traces)[..] {
            [only] => steps_of(only),
            several => {
                let indented = |steps: &[String]| step_list(steps).replace('\n', "\n  ");
                let branch =
                    |tasks: &Vec<&Task>| format!("weight = {}, steps = {}", tasks.len(), indented(&steps_of(tasks)));
                vec![format!("choose = {}", indented(&several.iter().map(branch).collect::<Vec<_>>()))]
            }
        };
        draft.agents.insert((*agent).to_owned(), [("steps".to_owned(), step_list(&steps))].into());
    }
    if let Some(depth) = traces.tasks.iter().map(|task| task.depth).max().filter(|&depth| depth > DEFAULT_MAX_HOPS) {
        draft.top.insert("max_hops".to_owned(), (4 * u64::from(depth)).min(limits::HOPS).to_string());
    }
    fill_load(draft, traces);
    add_gaps(&mut draft.gaps, &by_agent);
}

fn add_gaps(gaps: &mut Vec<String>, by_agent: &IndexMap<&str, Vec<&Task>>) {
    const MOST_NAMED: usize = 5;
    let spent = |tasks: &[&Task]| tasks.iter().fold(Usage::default(), |sum, task| sum + task.usage());
    let all = by_agent.values().fold(Usage::default(), |sum, tasks| sum + spent(tasks));
    let is_silent = |tasks: &[&Task]| tasks.iter().all(|task| task.activities.is_empty() && task.calls.is_empty());
    let silent = by_agent.iter().filter(|(_, tasks)| is_silent(tasks));
    let silent: Vec<_> = silent.take(MOST_NAMED).map(|(agent, _)| format!("`{agent}`")).collect();
    if all == Usage::default() {
        gaps.push("No span reports token usage.".to_owned());
    } else if !silent.is_empty() {
        gaps.push(format!("No span shows what {} spent or called, so the tokens may be too few.", silent.join(", ")));
    }
    if all.is_total {
        gaps.push("Some model calls give only a total of tokens, which is counted as input.".to_owned());
    }
    if all.cache_write > 0 {
        gaps.push("Tokens that were written to a cache are counted as plain input, which may cost less.".to_owned());
    }
    if by_agent.values().any(|tasks| tasks.len() < 8) {
        gaps.push("An agent with under eight tasks has a constant time: its tail is unknown.".to_owned());
    }
    let always = [
        "An agent's own time includes any queueing and network time, and is placed first.",
        "Each task's times, counts and branch are drawn independently. Where they are linked, as in a recursion of fixed depth, the tail will differ.",
        "Timeouts, hedges, interrupts and channels are not inferred.",
    ];
    gaps.extend(always.map(str::to_owned));
}

/// Tasks by whom they called and whether they failed, so that what never happens together isn't drawn together.
fn by_behaviour<'a>(tasks: &[&'a Task], traces: &Traces) -> Vec<Vec<&'a Task>> {
    const ENOUGH_TASKS: usize = 20;
    const MOST_BRANCHES: usize = 12;
    let callees = |task: &Task| traces.callees(task).map(|callee| callee.agent).collect::<BTreeSet<_>>();
    let (failed_by_calls, others): (Vec<&Task>, Vec<&Task>) =
        tasks.iter().partition(|task| failed_by_call(task, traces));
    let mut groups: IndexMap<_, Vec<&Task>> = IndexMap::new();
    for task in others {
        groups.entry((task.failed, callees(task))).or_default().push(task);
    }
    if tasks.len() < ENOUGH_TASKS || groups.len() > MOST_BRANCHES {
        return vec![tasks.to_vec()];
    }
    groups.sort_by(|a, of_a, b, of_b| (a.0, of_b.len()).cmp(&(b.0, of_a.len())));
    // A task that a callee cut short belongs with those that went on.
    for task in failed_by_calls {
        let own = callees(task);
        let key = groups.keys().find(|(failed, called)| !failed && called.is_superset(&own)).cloned();
        groups.entry(key.unwrap_or((false, own))).or_default().push(task);
    }
    groups.into_values().collect()
}

fn fill_load(draft: &mut Draft, traces: &Traces) {
    let mut weights: IndexMap<&str, u64> = IndexMap::new();
    for task in traces.requests() {
        *weights.entry(traces.agent(task)).or_default() += 1;
    }
    let target = match weights.first() {
        Some((only, _)) if weights.len() == 1 => quoted(only),
        _ => {
            draft.gaps.push(
                "Requests start at several agents. If one of them calls another, make it forward the `traceparent` header."
                    .to_owned(),
            );
            let weighted: Vec<_> =
                weights.iter().map(|(agent, weight)| format!("{} = {weight}", quoted(agent))).collect();
            format!("{{ {} }}", weighted.join(", "))
        }
    };
    draft.load.insert("target".to_owned(), target);
    let (requests, starts) = (traces.requests().count(), || traces.requests().map(|task| task.start));
    match starts().max().zip(starts().min()).map(|(last, first)| seconds(last - first)) {
        Some(length) if length > 1e-3 && requests >= ENOUGH_REQUESTS => {
            let rate = ((requests - 1) as f64 / length).min(limits::RATE_PER_S);
            draft.load.insert("rate".to_owned(), format!("\"{}/s\"", rounded(rate)));
            draft.load.insert("requests".to_owned(), requests.to_string());
            draft.gaps.push("If the traces were sampled, the true rate is higher than this one.".to_owned());
        }
        _ => draft.use_placeholder_load(),
    }
}
