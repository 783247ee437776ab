//! Moves the spans of a host whose clock is off to where they must have been. Durations don't change.

use rustc_hash::FxHashMap;

use super::forest::{Forest, hull};
use crate::{
    base::units::{MILLISECOND, Nanos},
    import::spans::span::{Kind, Role, Span},
};

pub fn align(forest: &mut Forest) {
    let spans = &forest.spans;
    let clock = |index: usize| (spans[index].service, spans[index].instance, spans[index].by_hopmeter);
    let is_foreign = |index: usize, parent: usize| {
        let (span, over) = (&spans[index], &spans[parent]);
        // Not every export tells hosts apart. A request, or a start before the parent's, shows another one anyway.
        let is_request = over.kind == Kind::Client && span.kind == Kind::Server;
        let is_early = (span.is_transport() || span.role == Role::Agent) && span.start + 5 * MILLISECOND < over.start;
        (clock(index) != clock(parent) || is_request || is_early) && !(span.by_hopmeter && over.by_hopmeter)
    };
    // The children that one host has under one parent move together, which keeps their order.
    let mut extents = FxHashMap::default();
    let mut callees: FxHashMap<usize, Vec<&Span>> = FxHashMap::default();
    for (index, span) in spans.iter().enumerate() {
        if let Some(parent) = forest.parent(index).filter(|&parent| is_foreign(index, parent)) {
            let known = extents.get(&(parent, clock(index))).copied();
            extents.insert((parent, clock(index)), hull(known, (span.start, span.end)));
            if matches!(spans[parent].role, Role::Agent | Role::Workflow) {
                callees.entry(parent).or_default().push(span);
            }
        }
    }
    let took_quorum: FxHashMap<usize, bool> =
        callees.iter().map(|(&parent, callees)| (parent, took_quorum(&spans[parent], callees))).collect();
    let shifts: Vec<i64> = forest.inherit(|index, parent, inherited: i64| {
        let Some(&extent) = extents.get(&(parent, clock(index))).filter(|_| is_foreign(index, parent)) else {
            return inherited;
        };
        let may_outlast = [index, parent].iter().any(|&end| spans[end].kind == Kind::Messaging)
            || took_quorum.get(&parent) == Some(&true);
        inherited.saturating_add(offset(&spans[parent], extent, may_outlast))
    });
    for (span, shift) in forest.spans.iter_mut().zip(shifts) {
        let duration = span.duration();
        span.start = span.start.saturating_add_signed(shift).min(i64::MAX as Nanos / 2);
        span.end = span.start + duration;
    }
}

/// It ended just after one of its callees, while another that began at the same time ran on.
fn took_quorum(parent: &Span, callees: &[&Span]) -> bool {
    let margin = parent.duration() / 20;
    let in_time = callees.iter().filter(|callee| parent.encloses(callee));
    let Some(last) = in_time.max_by_key(|callee| callee.end) else { return false };
    callees.iter().any(|callee| callee.end > parent.end && callee.start.abs_diff(last.start) <= margin)
}

/// What to add to the children's times.
fn offset(parent: &Span, (start, end): (Nanos, Nanos), may_outlast: bool) -> i64 {
    let spare = parent.duration().checked_sub(end - start);
    let is_late = !may_outlast && end > parent.end && (spare.is_some() || start > parent.end);
    if start >= parent.start && !is_late {
        return 0;
    }
    // The way there is taken to be as long as the way back.
    (parent.start + spare.unwrap_or(0) / 2) as i64 - start as i64
}
