//! Joins the trees of one trace that no parent's id joins.

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::forest::{Below, Forest};
use crate::{
    base::units::Nanos,
    import::spans::span::{Role, Span},
};

/// How many spans are looked at for one join, which keeps a huge trace from taking quadratic time.
pub const NEIGHBOURS: usize = 500;

/// A tool's or an agent's span with nothing below it to account for its time, as a call to an untraced agent has.
pub fn may_be_a_call(span: &Span, below: &Below) -> bool {
    let is_agent = span.role == Role::Agent && !below.has_tool && (span.is_observer() || !span.by_hopmeter);
    (is_agent || span.role == Role::Tool) && below.agents == 0 && !below.has_model
}

fn top_agent(forest: &Forest, index: usize, below: &[Below]) -> Option<usize> {
    if forest.spans[index].role == Role::Agent { Some(index) } else { below[index].first_agent() }
}

/// Puts a tree whose parent is missing under the span of its trace that was running then. Returns how many held agents.
pub fn adopt_orphans(forest: &mut Forest) -> u64 {
    let (below, roots) = (forest.below(), forest.roots());
    let spans = &forest.spans;
    let is_whole = |&index: &usize| forest.parent(index).is_none() && !forest.is_orphan(index);
    let whole_traces: FxHashMap<u128, usize> = (0..spans.len())
        .filter(is_whole)
        .filter_map(|root| Some((spans[root].trace, top_agent(forest, root, &below)?)))
        .collect();
    let may_call = |&index: &usize| matches!(spans[index].role, Role::Agent | Role::Tool | Role::Workflow);
    let callers: Vec<_> = (0..spans.len()).filter(may_call).collect();
    let (mut joins, mut taken, mut agents) = (Vec::new(), FxHashSet::default(), 0);
    for index in (0..spans.len()).filter(|&index| forest.is_orphan(index)) {
        let (orphan, agent) = (&spans[index], top_agent(forest, index, &below));
        if agent.is_none() && !below[index].has_work() && !matches!(orphan.role, Role::Model | Role::Tool) {
            continue;
        }
        // A client that isn't traced may send many requests in one trace, and they are not each other's calls.
        let is_peer = |root: &Span| {
            root.parent == orphan.parent || root.parent != 0 && root.same_service(orphan) && root.label == orphan.label
        };
        let is_same_agent =
            |span: &Span| agent.is_some_and(|agent| spans[agent].name == span.name && spans[agent].same_service(span));
        let earlier = callers[..callers.partition_point(|&other| other < index)].iter().copied().rev();
        let earlier = earlier.take(NEIGHBOURS).take_while(|&other| spans[other].trace == orphan.trace);
        let running = earlier.filter(|&other| {
            let span = &spans[other];
            span.encloses(orphan) && roots[other] != index && !is_peer(&spans[roots[other]]) && !is_same_agent(span)
        });
        let is_likely = |other: usize| match agent {
            Some(_) => may_be_a_call(&spans[other], &below[other]) && !taken.contains(&other),
            None => spans[other].role == Role::Agent && spans[other].same_service(orphan),
        };
        let parent = running.min_by_key(|&other| !is_likely(other));
        if let Some(parent) = parent.or(whole_traces.get(&orphan.trace).copied()) {
            joins.push((index, parent));
            if agent.is_some() {
                taken.insert(parent);
                agents += 1;
            }
        }
    }
    forest.adopt(joins);
    agents
}

/// Gives trees that are one request a root, where the export has none: Langfuse keeps it apart, and a filter that
/// passes only the spans of agents drops it.
pub fn add_missing_roots(forest: &mut Forest) {
    let below = forest.below();
    let spans = &forest.spans;
    let mut groups: IndexMap<(u128, u64), Vec<usize>> = IndexMap::new();
    for (index, span) in spans.iter().enumerate().filter(|(index, _)| forest.parent(*index).is_none()) {
        if span.trace != 0 && (span.is_observation || top_agent(forest, index, &below).is_some()) {
            groups.entry((span.trace, span.parent)).or_default().push(index);
        }
    }
    // Many runs of a few agents are the requests of a client that keeps one trace.
    let is_workflow = |roots: &[usize]| {
        let agents = roots.iter().filter_map(|&root| top_agent(forest, root, &below));
        let names: FxHashSet<_> = agents.map(|agent| spans[agent].name).collect();
        names.len() > 1 && roots.len() <= 3 * names.len()
    };
    // Where only a few roots are missing, the export was cut there.
    let is_usual = 2 * groups.values().filter(|roots| is_workflow(roots)).count() >= groups.len();
    groups.retain(|&(_, parent), roots| {
        is_usual && is_workflow(roots) || parent == 0 && roots.len() > 1 && spans[roots[0]].is_observation
    });
    let mut joins = Vec::new();
    for ((trace, _), roots) in groups {
        let Span { service, instance, start, .. } = forest.spans[roots[0]];
        let end = roots.iter().map(|&root| forest.spans[root].end).fold(start, Nanos::max);
        let added = forest.push(Span { trace, service, instance, start, end, ..Span::default() });
        joins.extend(roots.into_iter().map(|root| (root, added)));
    }
    forest.adopt(joins);
}

/// hopmeter hangs a real agent's calls from its own span of that agent. Where the agent's spans are there too, each
/// call moves to the one that made it.
pub fn merge_hopmeter(forest: &mut Forest) {
    let below = forest.below();
    let spans = &forest.spans;
    let mut callers: FxHashMap<usize, Vec<usize>> = FxHashMap::default();
    for (index, above) in forest.nearest_above(|index| spans[index].by_hopmeter).into_iter().enumerate() {
        let is_caller = !spans[index].by_hopmeter && matches!(spans[index].role, Role::Agent | Role::Tool);
        if let Some(observer) = above.filter(|_| is_caller) {
            callers.entry(observer).or_default().push(index);
        }
    }
    let (mut joins, mut taken) = (Vec::new(), FxHashSet::default());
    for (index, call) in spans.iter().enumerate().filter(|(_, span)| span.by_hopmeter) {
        let Some(candidates) = forest.parent(index).and_then(|parent| callers.get(&parent)) else { continue };
        // The two ends of a call are timed in different processes, so only its middle is sure to lie within the caller.
        let middle = call.start.midpoint(call.end);
        let is_running = |other: usize| (spans[other].start..=spans[other].end).contains(&middle);
        let is_free = |other: usize| may_be_a_call(&spans[other], &below[other]) && !taken.contains(&other);
        let possible = candidates.iter().copied().take(NEIGHBOURS);
        let best =
            possible.filter(|&other| is_running(other) || spans[other].role == Role::Agent).min_by_key(|&other| {
                let span = &spans[other];
                let distance = span.start.abs_diff(call.start) + span.end.abs_diff(call.end);
                (!is_running(other), !is_free(other), !forest.names.alike(span.name, call.name), distance)
            });
        if let Some(caller) = best {
            taken.insert(caller);
            joins.push((index, caller));
        }
    }
    forest.adopt(joins);
}
