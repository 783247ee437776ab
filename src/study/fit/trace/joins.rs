//! Joins trees that no parent's id joins, by when they ran.

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::forest::{Below, Forest, hull};
use crate::{
    study::fit::span::{Name, Role, Span},
    units::{MILLISECOND, Nanos},
};

/// How many spans are looked at for one join, which keeps a huge trace from taking quadratic time.
const NEIGHBOURS: usize = 500;

/// A tool's or an agent's span with nothing below it to account for its time, as a call to an untraced agent has.
fn may_be_a_call(span: &Span, below: &Below) -> bool {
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

/// A tree that may be what some call set off.
struct Callee {
    root: usize,
    agent: usize,
    start: Nanos,
    end: Nanos,
}

fn callees(forest: &Forest, roots: &[usize]) -> Vec<Callee> {
    let mut by_root: IndexMap<usize, Callee> = IndexMap::new();
    let above = forest.nearest_above(|index| forest.spans[index].role == Role::Agent);
    for (agent, span) in forest.spans.iter().enumerate() {
        if span.role == Role::Agent && !span.by_hopmeter && above[agent].is_none() {
            let root = roots[agent];
            let callee = by_root.entry(root).or_insert(Callee { root, agent, start: span.start, end: span.end });
            (callee.start, callee.end) = hull(Some((callee.start, callee.end)), (span.start, span.end));
        }
    }
    let mut callees: Vec<_> = by_root.into_values().collect();
    callees.sort_by_key(|callee| callee.start);
    callees
}

/// Pairs calls with callees in other services that ran within them, the closest fits first.
fn pair_up<'c>(forest: &Forest, roots: &[usize], calls: &[usize], callees: &'c [Callee]) -> Vec<(usize, &'c Callee)> {
    const TRIED: usize = 8;
    let mut fits = Vec::new();
    for &index in calls {
        let call = &forest.spans[index];
        let margin = 5 * MILLISECOND + call.duration() / 50;
        let first = callees.partition_point(|callee| callee.start + margin < call.start);
        let during = (first..callees.len()).take(NEIGHBOURS).take_while(|&place| callees[place].start <= call.end);
        let mut own: Vec<_> = during
            .filter(|&place| callees[place].end <= call.end + margin && callees[place].root != roots[index])
            .filter(|&place| !forest.spans[callees[place].agent].same_service(call))
            .map(|place| {
                (call.start.abs_diff(callees[place].start) + call.end.abs_diff(callees[place].end), index, place)
            })
            .collect();
        own.sort_unstable();
        fits.extend(own.into_iter().take(TRIED));
    }
    fits.sort_unstable();
    let (mut paired_calls, mut paired_callees, mut pairs) = (FxHashSet::default(), FxHashSet::default(), Vec::new());
    for (_, call, place) in fits {
        if !paired_calls.contains(&call) && paired_callees.insert(place) {
            paired_calls.insert(call);
            pairs.push((call, &callees[place]));
        }
    }
    pairs
}

/// Frameworks forward no trace header unaided, so each service starts a trace of its own. One trace within a call
/// proves nothing, so they are joined only if nearly all calls of a name, and nearly all tasks of the callee, pair up
/// closely. Returns how many were.
pub fn join_traces(forest: &mut Forest) -> u64 {
    const NEARLY_ALL: f64 = 0.8;
    let (below, roots) = (forest.below(), forest.roots());
    let spans = &forest.spans;
    let in_tool = forest.inherit(|_, parent, above| match spans[parent].role {
        Role::Tool => true,
        Role::Agent => false,
        _ => above,
    });
    let owners = forest.nearest_above(|index| spans[index].role == Role::Agent);
    // A service's only agent is its own, whatever little is seen of it.
    let is_made_by_an_agent = |index: usize| {
        let (span, root) = (&spans[index], roots[index]);
        match owners[index] {
            Some(owner) => span.role == Role::Tool || spans[owner].same_service(span),
            None => span.role == Role::Agent && below[root].agents > 1 && spans[root].same_service(span),
        }
    };
    let is_call = |&index: &usize| {
        let span = &spans[index];
        let is_inner_tool = span.role == Role::Tool && in_tool[index];
        may_be_a_call(span, &below[index]) && (span.is_observer() || is_made_by_an_agent(index) && !is_inner_tool)
    };
    let calls: Vec<_> = (0..spans.len()).filter(is_call).collect();
    let callees = callees(forest, &roots);
    let pairs = pair_up(forest, &roots, &calls, &callees);

    #[derive(Default)]
    struct Tally {
        all: f64,
        paired: f64,
        close: f64,
    }
    let mut tallies: FxHashMap<(Name, Name, bool), Tally> = FxHashMap::default();
    let call_key = |index: usize| (spans[index].service, spans[index].name, true);
    let callee_key = |callee: &Callee| (spans[callee.agent].service, spans[callee.agent].name, false);
    for key in calls.iter().map(|&call| call_key(call)).chain(callees.iter().map(callee_key)) {
        tallies.entry(key).or_default().all += 1.0;
    }
    for &(call, callee) in &pairs {
        let is_close = (callee.end - callee.start) as f64 >= NEARLY_ALL * spans[call].duration() as f64;
        for key in [call_key(call), callee_key(callee)] {
            let tally = tallies.entry(key).or_default();
            tally.paired += 1.0;
            tally.close += if is_close { 1.0 } else { 0.0 };
        }
    }
    let pairs_up = |key| tallies[&key].paired >= NEARLY_ALL * tallies[&key].all;
    let is_close = |key| 2.0 * tallies[&key].close >= tallies[&key].paired;
    let is_sound = |&&(call, callee): &&(usize, &Callee)| {
        // hopmeter's span is known to be a call, and a call that bears the callee's name is very likely one.
        let is_known = spans[call].is_observer() || forest.names.alike(spans[call].name, spans[callee.agent].name);
        if is_known {
            pairs_up(call_key(call)) || pairs_up(callee_key(callee))
        } else {
            pairs_up(call_key(call)) && pairs_up(callee_key(callee)) && is_close(call_key(call))
        }
    };
    let joins: Vec<_> = pairs.iter().filter(is_sound).map(|(call, callee)| (callee.root, *call)).collect();
    let joined = joins.len() as u64;
    forest.adopt(joins);
    joined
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
