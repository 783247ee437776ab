//! Joins traces by their timing. Frameworks forward no trace header unaided, so each service starts traces of its own.
//!
//! One trace within a call proves nothing, so the calls of one name and the tasks of one callee are judged together.

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    forest::{Forest, hull},
    joins::{NEIGHBOURS, may_be_a_call},
};
use crate::{
    base::units::{MILLISECOND, Nanos},
    import::spans::span::{Name, Role},
};

const NEARLY_ALL: f64 = 0.8;

/// The places of a call among the spans, and of its callee among the callees.
type Pair = (usize, usize);

/// Returns how many were joined.
pub fn join_traces(forest: &mut Forest) -> u64 {
    // Agents' own calls go first, which leaves hopmeter's only the agents that it called itself.
    let (of_hopmeter, of_agents): (Vec<_>, Vec<_>) =
        open_calls(forest).into_iter().partition(|&call| forest.spans[call].by_hopmeter);
    join(forest, &of_agents, closest_first) + join(forest, &of_hopmeter, in_order_of_ends)
}

/// Spans that may be calls to an agent whose spans are elsewhere.
fn open_calls(forest: &mut Forest) -> Vec<usize> {
    let (below, roots) = (forest.below(), forest.roots());
    let spans = &forest.spans;
    let holders = forest.nearest_above(|index| matches!(spans[index].role, Role::Agent | Role::Tool));
    // A service's only agent is its own, whatever little is seen of it.
    let is_made_by_an_agent = |index: usize| {
        let (span, root) = (&spans[index], roots[index]);
        match holders[index].map(|holder| &spans[holder]) {
            Some(holder) if span.role == Role::Tool => holder.role == Role::Agent,
            Some(holder) => holder.same_service(span),
            None => span.role == Role::Agent && below[root].agents > 1 && spans[root].same_service(span),
        }
    };
    let is_call = |&index: &usize| {
        may_be_a_call(&spans[index], &below[index]) && (spans[index].is_observer() || is_made_by_an_agent(index))
    };
    (0..spans.len()).filter(is_call).collect()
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

struct Candidates<'f> {
    forest: &'f Forest,
    roots: Vec<usize>,
    /// In order of their start.
    callees: Vec<Callee>,
}

impl Candidates<'_> {
    /// The places of the callees in other services that ran within a call.
    fn within(&self, index: usize) -> impl Iterator<Item = usize> {
        let call = &self.forest.spans[index];
        let margin = 5 * MILLISECOND + call.duration() / 100;
        let first = self.callees.partition_point(|callee| callee.start + margin < call.start);
        let later = (first..self.callees.len()).take(NEIGHBOURS);
        later.take_while(|&place| self.callees[place].start <= call.end).filter(move |&place| {
            let callee = &self.callees[place];
            callee.end <= call.end + margin
                && callee.root != self.roots[index]
                && !self.forest.spans[callee.agent].same_service(call)
        })
    }
}

fn closest_first(candidates: &Candidates<'_>, calls: &[usize]) -> Vec<Pair> {
    const TRIED: usize = 8;
    let mut fits = Vec::new();
    for &index in calls {
        let call = &candidates.forest.spans[index];
        let distance = |callee: &Callee| call.start.abs_diff(callee.start) + call.end.abs_diff(callee.end);
        let mut own: Vec<_> =
            candidates.within(index).map(|place| (distance(&candidates.callees[place]), index, place)).collect();
        own.sort_unstable();
        fits.extend(own.into_iter().take(TRIED));
    }
    fits.sort_unstable();
    let (mut paired_calls, mut paired_callees, mut pairs) = (FxHashSet::default(), FxHashSet::default(), Vec::new());
    for (_, call, place) in fits {
        if !paired_calls.contains(&call) && paired_callees.insert(place) {
            paired_calls.insert(call);
            pairs.push((call, place));
        }
    }
    pairs
}

/// Each call, as it ends, takes the earliest callee that is left. That pairs the most, even where tasks queue.
fn in_order_of_ends(candidates: &Candidates<'_>, calls: &[usize]) -> Vec<Pair> {
    let mut calls = calls.to_vec();
    calls.sort_by_key(|&call| candidates.forest.spans[call].end);
    let (mut taken, mut pairs) = (FxHashSet::default(), Vec::new());
    for call in calls {
        if let Some(place) = candidates.within(call).find(|place| !taken.contains(place)) {
            taken.insert(place);
            pairs.push((call, place));
        }
    }
    pairs
}

/// Of the calls, or of the callees, that have one service and name.
#[derive(Default)]
struct Counters {
    all: u32,
    paired: u32,
    /// Pairs in which the callee took nearly all of the call's time.
    close: u32,
}

impl Counters {
    fn pairs_up(&self) -> bool {
        f64::from(self.paired) >= NEARLY_ALL * f64::from(self.all)
    }
}

fn join(forest: &mut Forest, calls: &[usize], pair_up: fn(&Candidates<'_>, &[usize]) -> Vec<Pair>) -> u64 {
    if calls.is_empty() {
        return 0;
    }
    let roots = forest.roots();
    let candidates = Candidates { forest, callees: callees(forest, &roots), roots };
    let (pairs, callees, spans) = (pair_up(&candidates, calls), &candidates.callees, &forest.spans);
    let key = |index: usize| (spans[index].service, spans[index].name);
    let [mut of_calls, mut of_callees] = <[FxHashMap<(Name, Name), Counters>; 2]>::default();
    for &call in calls {
        of_calls.entry(key(call)).or_default().all += 1;
    }
    for callee in callees {
        of_callees.entry(key(callee.agent)).or_default().all += 1;
    }
    for &(call, place) in &pairs {
        let (callee, counters) = (&callees[place], of_calls.entry(key(call)).or_default());
        counters.paired += 1;
        if (callee.end - callee.start) as f64 >= NEARLY_ALL * spans[call].duration() as f64 {
            counters.close += 1;
        }
        of_callees.entry(key(callee.agent)).or_default().paired += 1;
    }
    let is_sound = |&(call, place): &Pair| {
        let agent = callees[place].agent;
        let (calls, tasks) = (&of_calls[&key(call)], &of_callees[&key(agent)]);
        // hopmeter's span is known to be a call, and one that bears the callee's name very likely is.
        if spans[call].is_observer() || forest.names.alike(spans[call].name, spans[agent].name) {
            calls.pairs_up() || tasks.pairs_up()
        } else {
            calls.pairs_up() && tasks.pairs_up() && 2 * calls.close >= calls.paired
        }
    };
    let joins: Vec<_> = pairs.into_iter().filter(is_sound).map(|(call, place)| (callees[place].root, call)).collect();
    let joined = joins.len() as u64;
    forest.adopt(joins);
    joined
}
