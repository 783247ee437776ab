//! Who calls whom in a saved result, in columns, folded down to what fits on a page.
//!
//! It goes by the scenario as written, since the files that compiling it needs may be gone.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::result::RunResult;

const MOST_COLUMNS: usize = 8;
const MOST_ROWS: usize = 6;

/// A column and a row.
pub type Place = (usize, usize);

pub struct Delegation {
    /// Each node lists the places in `agents` of those that it stands for.
    pub columns: Vec<Vec<Vec<usize>>>,
    /// `None` is the load.
    pub edges: BTreeSet<(Option<Place>, Place)>,
}

impl Delegation {
    pub fn of(result: &RunResult) -> Self {
        let calls = calls(result);
        let mut entries = BTreeSet::new();
        let mut callees = vec![Vec::new(); result.agents.len()];
        for &(from, to) in &calls {
            match from {
                Some(from) => callees[from].push(to),
                None => drop(entries.insert(to)),
            }
        }
        let mut levels = vec![Vec::new(); MOST_COLUMNS];
        for (agent, level) in longest_paths(&entries, &callees).into_iter().enumerate() {
            levels[level.min(MOST_COLUMNS - 1)].push(agent);
        }
        levels.retain(|level| !level.is_empty());
        let columns: Vec<_> = levels.into_iter().map(|agents| fold(result, agents)).collect();
        let mut places = vec![(0, 0); result.agents.len()];
        for (column, nodes) in columns.iter().enumerate() {
            for (row, node) in nodes.iter().enumerate() {
                for &agent in node {
                    places[agent] = (column, row);
                }
            }
        }
        let edges = calls.into_iter().map(|(from, to)| (from.map(|from| places[from]), places[to])).collect();
        Self { columns, edges }
    }
}

/// In a crowded column the busiest keep their nodes, and the rest share one.
fn fold(result: &RunResult, mut agents: Vec<usize>) -> Vec<Vec<usize>> {
    let mut rest = None;
    if agents.len() > MOST_ROWS {
        agents.sort_by_key(|&agent| std::cmp::Reverse(result.agents[agent].row.tasks));
        rest = Some(agents.split_off(MOST_ROWS / 2));
    }
    agents.into_iter().map(|agent| vec![agent]).chain(rest).collect()
}

/// How many calls lead to each agent at most, not counting those that close a cycle.
fn longest_paths(entries: &BTreeSet<usize>, callees: &[Vec<usize>]) -> Vec<usize> {
    let (mut seen, mut finished) = (vec![false; callees.len()], Vec::new());
    for root in entries.iter().copied().chain(0..callees.len()) {
        let mut stack = Vec::from_iter((!seen[root]).then(|| (root, callees[root].iter())));
        seen[root] = true;
        while let Some((agent, rest)) = stack.last_mut() {
            if let Some(&callee) = rest.find(|&&callee| !seen[callee]) {
                seen[callee] = true;
                stack.push((callee, callees[callee].iter()));
            } else {
                finished.push(*agent);
                stack.pop();
            }
        }
    }
    let (mut levels, mut placed) = (vec![0; callees.len()], vec![false; callees.len()]);
    for &agent in finished.iter().rev() {
        placed[agent] = true;
        for &callee in callees[agent].iter().filter(|&&callee| !placed[callee]) {
            levels[callee] = levels[callee].max(levels[agent] + 1);
        }
    }
    levels
}

fn get<'a>(table: &'a Value, key: &str) -> Option<&'a Value> {
    table.as_object()?.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value)
}

/// One name, a list of them, or a table of them with weights.
fn names(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().filter_map(Value::as_str).collect(),
        Value::Object(weights) => weights.keys().map(String::as_str).collect(),
        one => one.as_str().into_iter().collect(),
    }
}

/// The names that are called at any depth of an agent's steps and rules.
fn called(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().flat_map(called).collect(),
        Value::Object(entries) => entries
            .iter()
            .flat_map(|(key, value)| match key.to_lowercase().as_str() {
                "call" | "fallback" => names(value),
                "steps" | "rules" | "choose" => called(value),
                _ => Vec::new(),
            })
            .collect(),
        _ => Vec::new(),
    }
}

/// The calls that the scenario has, and those that traces show real agents to make.
fn calls(result: &RunResult) -> BTreeSet<(Option<usize>, usize)> {
    let exactly = |name: &str| result.agents.get_index_of(name);
    let find = |name: &str| exactly(name).or_else(|| exactly(&format!("{name}-1")));
    let mut calls = BTreeSet::new();
    let load = get(&result.scenario, "load").filter(|_| result.requests.offered > 0);
    let targets = ["target", "fallback"].into_iter().filter_map(|key| get(load?, key)).flat_map(names);
    calls.extend(targets.filter_map(find).map(|to| (None, to)));
    for (name, agent) in get(&result.scenario, "agents").and_then(Value::as_object).into_iter().flatten() {
        let layers: Vec<_> = match exactly(name) {
            Some(only) => vec![only],
            None => (1..).map_while(|layer| exactly(&format!("{name}-{layer}"))).collect(),
        };
        let called = called(agent);
        // A real agent's steps only stand in for it in a simulation.
        for (layer, &from) in layers.iter().enumerate().filter(|(_, from)| !result.agents[**from].real) {
            let resolve = |&name: &&str| if name == "next" { layers.get(layer + 1).copied() } else { find(name) };
            calls.extend(called.iter().filter_map(resolve).map(|to| (Some(from), to)));
        }
    }
    let traces =
        result.explanation.iter().flat_map(|found| found.typical_request.iter().chain(&found.slowest_requests));
    for trace in traces {
        calls.extend(trace.spans.iter().filter_map(|span| {
            let caller = trace.spans.get(span.parent?)?;
            Some((Some(exactly(&caller.agent)?), exactly(&span.agent)?))
        }));
    }
    calls
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Source, simulate};

    #[test]
    fn an_agent_stands_behind_all_its_callers_even_on_a_cycle() {
        let scenario = r#"
            load = { target = "a", rate = 1, requests = 1 }
            agents.c.steps = [{ call = "a", chance = 0.1 }]
            agents.a.steps = [{ call = "c" }, { choose = [{ steps = [{ call = "b" }] }] }]
            agents.b = { layers = 2, steps = [{ call = ["next", "c"] }] }
        "#;
        let graph = Delegation::of(&simulate(&Source::parse("", scenario).unwrap().compile().unwrap()));
        assert_eq!(graph.columns, [[[1]], [[2]], [[3]], [[0]]]);
        let edges: Vec<_> = graph.edges.iter().map(|(from, to)| (from.map(|from| from.0), to.0)).collect();
        let between = [(0, 1), (0, 3), (1, 2), (1, 3), (2, 3), (3, 0)].map(|(from, to)| (Some(from), to));
        assert_eq!(edges, [&[(None, 0)], &between[..]].concat());
    }
}
