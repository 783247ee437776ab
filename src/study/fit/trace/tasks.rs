//! The tasks that the trees hold, each with its callees and what it did itself.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    activities::{self, Activity, shares, spent},
    forest::Forest,
};
use crate::{
    base::{
        text::{count, counted, shorten},
        units::Nanos,
        usage::Usage,
    },
    import::spans::span::{Name, Role},
};

/// What frameworks call an agent that was given no name.
const DEFAULT_NAMES: [&str; 5] = ["agent", "Agent", "root_agent", "Strands Agents", "AgentExecutor"];

pub struct Task {
    pub agent: Name,
    pub start: Nanos,
    pub end: Nanos,
    pub failed: bool,
    /// It is 1 for a request.
    pub depth: u32,
    /// The time outside its activities and calls.
    pub own_time: Nanos,
    /// In order of their start.
    pub activities: Vec<Activity>,
    /// Places of its callees, in order of their start. They come after it.
    pub calls: Vec<usize>,
}

impl Task {
    pub fn usage(&self) -> Usage {
        spent(&self.activities)
    }
}

pub fn collect(forest: &mut Forest, gaps: &mut Vec<String>) -> Vec<Task> {
    let owners = forest.nearest_above(|index| forest.spans[index].role == Role::Agent);
    let places = whole_tasks(forest, &owners, gaps);
    let mut found = activities::find(forest, &owners);
    let agents = agent_names(forest, &places, &owners);

    let mut tasks: Vec<Task> = Vec::with_capacity(places.len());
    let task_at: FxHashMap<usize, usize> = places.iter().enumerate().map(|(task, &index)| (index, task)).collect();
    for (task, (&index, agent)) in places.iter().zip(agents).enumerate() {
        let span = &forest.spans[index];
        let mut depth = 1;
        if let Some(caller) = owners[index].map(|owner| &mut tasks[task_at[&owner]]) {
            caller.calls.push(task);
            depth = caller.depth + 1;
        }
        let (start, end, failed) = (span.start, span.end, span.failed);
        tasks.push(Task { agent, start, end, failed, depth, own_time: 0, activities: Vec::new(), calls: Vec::new() });
    }

    let (mut claims, mut unreported) = (FxHashMap::default(), 0);
    let mut totals = Vec::new();
    for (task, index) in places.iter().enumerate() {
        let span = &forest.spans[*index];
        let mut calls = std::mem::take(&mut tasks[task].calls);
        calls.sort_by_key(|&call| tasks[call].start);
        let stretches: Vec<_> = calls.iter().map(|&call| (tasks[call].start, tasks[call].end)).collect();
        let mut found = found.remove(index).unwrap_or_default();
        let activities = found.activities(forest, span, &stretches);
        let waiting = shares(&stretches.iter().map(|&(start, end)| (start, end, 0)).collect::<Vec<_>>(), span);
        let busy: Nanos = waiting.into_iter().chain(activities.iter().map(|activity| activity.time)).sum();
        totals.extend(found.total.filter(|_| calls.is_empty() && found.claimed.is_none()).map(|total| (task, total)));
        match found.claimed {
            Some((usage, model)) => {
                let is_local = calls.iter().all(|&call| forest.spans[places[call]].service == span.service);
                claims.insert(task, Claim { usage, model, is_own: span.by_hopmeter, is_local });
            }
            None => unreported += found.unreported,
        }
        let task = &mut tasks[task];
        (task.own_time, task.activities, task.calls) = (span.duration().saturating_sub(busy), activities, calls);
    }
    add_unexported_calls(&mut tasks, totals);
    settle_claims(&mut tasks, &claims);
    if unreported > 0 {
        gaps.push(format!(
            "No usage is reported for {}, so the tokens are too few.",
            counted(unreported, "model call")
        ));
    }
    tasks
}

/// The places of the tasks' spans, callers first, less those of requests that the files hold only a part of.
fn whole_tasks(forest: &Forest, owners: &[Option<usize>], gaps: &mut Vec<String>) -> Vec<usize> {
    let (spans, roots) = (&forest.spans, forest.roots());
    let mut places: Vec<_> = forest.downwards().filter(|&index| spans[index].role == Role::Agent).collect();
    let is_cut_off = |index: usize| owners[index].is_none() && forest.is_orphan(roots[index]);
    // An agent that nearly always has a caller has lost it, where its parent is missing.
    let mut balance: FxHashMap<Name, i64> = FxHashMap::default();
    for &index in &places {
        let weight = if owners[index].is_some() { 1 } else { -4 };
        *balance.entry(spans[index].name).or_default() += weight;
    }
    let is_partial = |&&index: &&usize| spans[index].is_open || is_cut_off(index) && balance[&spans[index].name] >= 0;
    let partial: FxHashSet<usize> = places.iter().filter(is_partial).map(|&index| roots[index]).collect();
    places.retain(|&index| !partial.contains(&roots[index]));
    if !partial.is_empty() {
        let traces: FxHashSet<_> = partial.iter().map(|&root| spans[root].trace).collect();
        gaps.push(format!("Left out {} whose start or end is missing.", counted(traces.len() as u64, "trace")));
    }

    let used: FxHashSet<usize> = places.iter().map(|&index| roots[index]).chain(partial).collect();
    let mut outside: FxHashSet<u128> = roots.iter().map(|&root| spans[root].trace).collect();
    for root in used {
        outside.remove(&spans[root].trace);
    }
    let is_call = |index: usize| spans[index].role == Role::Model && owners[index].is_none();
    let lost = (0..spans.len()).filter(|&index| is_call(index)).count() as u64;
    if !outside.is_empty() {
        gaps.push(format!(
            "Left out {} in which no agent ran, such as probes.",
            counted(outside.len() as u64, "trace")
        ));
    }
    if lost > 0 {
        gaps.push(format!("Model calls that belong to no task are left out, with their tokens: {}.", count(lost)));
    }
    places
}

/// Names that a scenario can hold. Agents that only share a name are told apart by their services.
fn agent_names(forest: &mut Forest, places: &[usize], owners: &[Option<usize>]) -> Vec<Name> {
    let (mut services, mut shared) = (FxHashMap::default(), FxHashSet::default());
    for &index in places {
        let span = &forest.spans[index];
        let is_elsewhere = *services.entry(span.name).or_insert(span.service) != span.service;
        let caller = owners[index].map(|owner| &forest.spans[owner]);
        if is_elsewhere && DEFAULT_NAMES.contains(&forest.names.text(span.name))
            || caller.is_some_and(|caller| caller.name == span.name && caller.service != span.service)
        {
            shared.insert(span.name);
        }
    }
    let mut known = FxHashMap::default();
    let name = |&index: &usize| {
        let span = &forest.spans[index];
        let name = if shared.contains(&span.name) { span.service.or(span.name) } else { span.name };
        *known.entry(name).or_insert_with(|| {
            let text = shorten(forest.names.text(name), 45).replace(['.', '/'], "-");
            forest.names.add(match text.as_str() {
                "" => "agent",
                "next" => "agent-next",
                text => text,
            })
        })
    };
    places.iter().map(name).collect()
}

/// An agent's total beyond its model calls was spent by calls whose spans are missing. Some frameworks' totals run on
/// from task to task instead, and those say nothing of any one.
fn add_unexported_calls(tasks: &mut [Task], mut totals: Vec<(usize, Usage)>) {
    totals.sort_by_key(|&(task, _)| (tasks[task].agent, tasks[task].end));
    let of_agents = totals.chunk_by(|a, b| tasks[a.0].agent == tasks[b.0].agent);
    let runs_on = |totals: &[(usize, Usage)]| {
        let rises = totals.windows(2).filter(|pair| pair[1].1.input > pair[0].1.input).count();
        rises > 0 && 3 * rises >= 2 * (totals.len() - 1)
    };
    let of_single_tasks: Vec<_> = of_agents.filter(|totals| !runs_on(totals)).flatten().collect();
    let earlier: FxHashSet<_> =
        totals.iter().map(|&(task, total)| (tasks[task].agent, total.input, total.output)).collect();
    for &(task, total) in of_single_tasks {
        let task = &mut tasks[task];
        let rest = total.since(task.usage());
        // Totals and calls may also differ only in whether they count cached tokens or thinking.
        let is_a_call = rest.input > 0 && rest.output > 0 && total.covers(&task.usage());
        if is_a_call && !earlier.contains(&(task.agent, rest.input, rest.output)) {
            let name = task.activities.iter().find(|call| call.usage.is_some()).map_or(Name::NONE, |call| call.name);
            task.activities.push(Activity { name, usage: Some(rest), start: task.start, time: 0 });
        }
    }
}

/// Usage on an agent's own span.
struct Claim {
    usage: Usage,
    model: Name,
    /// hopmeter's spans never count a callee's tokens.
    is_own: bool,
    /// Its callees ran in its own service.
    is_local: bool,
}

/// Gives each task what its claim holds beyond its callees' usage.
fn settle_claims(tasks: &mut [Task], claims: &FxHashMap<usize, Claim>) {
    let (mut first, mut varying) = (FxHashMap::default(), FxHashSet::default());
    for (&task, claim) in claims {
        if *first.entry(tasks[task].agent).or_insert(claim.usage) != claim.usage {
            varying.insert(tasks[task].agent);
        }
    }
    // For each task and all below it: the usage, and whether any came from a model call's span.
    let mut totals = vec![(Usage::default(), false); tasks.len()];
    for (place, task) in tasks.iter_mut().enumerate().rev() {
        let below = task.calls.iter().fold(Usage::default(), |sum, &call| sum + totals[call].0);
        let traces_calls = task.calls.iter().any(|&call| totals[call].1);
        let has_calls = task.activities.iter().any(|activity| activity.usage.is_some());
        if let Some(claim) = claims.get(&place) {
            // Two agents whose counts never vary, as mocks' don't, may be equal without one repeating the other.
            let may_be_chance = task.calls.len() == 1 && !traces_calls && !varying.contains(&task.agent);
            let is_sum = claim.usage.has_counts_of(&below) && !may_be_chance;
            // Where a service's model calls have spans, what its agents' spans give is a total.
            let holds_sum = claim.is_local && traces_calls && claim.usage.covers(&below);
            let own = if !claim.is_own && (is_sum || holds_sum) { claim.usage.since(below) } else { claim.usage };
            if own.input + own.output > 0 {
                task.activities.push(Activity { name: claim.model, usage: Some(own), start: task.start, time: 0 });
            }
        }
        totals[place] = (below + task.usage(), traces_calls || has_calls);
    }
}
