//! Finds the model calls in spans as they come, a batch at a time.
//!
//! Each layer of tracing repeats a call's usage, and agents sum theirs, so only the innermost counts. An exporter sends
//! a span when it ends, which is before its parent. If a parent has come first, what it was counted for is set against its children.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Export,
    span::{Role, Span, hash},
};
use crate::base::usage::Usage;

/// Beyond twice this many spans, the oldest are forgotten.
const MOST_REMEMBERED: usize = 200_000;
const MOST_ANCESTORS: usize = 64;

type Id = (u128, u64);

#[derive(Clone, Copy, Default)]
struct Node {
    /// With its role. It is `None` until the span itself has come.
    parent: Option<(u64, Role)>,
    /// What it was counted for, less what has been set against that.
    credit: Usage,
    has_usage_below: bool,
    /// That usage is not within a tool or an agent, and so is of the same call.
    is_repeated_below: bool,
}

#[derive(Default)]
pub struct CallFinder {
    /// The newer half is first.
    nodes: [FxHashMap<Id, Node>; 2],
    /// The services whose model calls have spans. Usage on their other spans is a sum, or a callee's.
    with_model_spans: FxHashSet<u64>,
}

/// The places of the spans, each before its parent.
fn children_first(spans: &[Span]) -> Vec<usize> {
    let places: FxHashMap<Id, usize> =
        spans.iter().enumerate().map(|(place, span)| ((span.trace, span.id), place)).collect();
    let parent = |place: &usize| places.get(&(spans[*place].trace, spans[*place].parent)).copied();
    let mut order: Vec<_> = (0..spans.len()).collect();
    order.sort_by_cached_key(|&place| {
        std::cmp::Reverse(std::iter::successors(Some(place), parent).take(MOST_ANCESTORS).count())
    });
    order
}

impl CallFinder {
    fn node(&mut self, id: Id) -> &mut Node {
        let [newer, older] = &mut self.nodes;
        newer.entry(id).or_insert_with(|| older.remove(&id).unwrap_or_default())
    }

    /// Each new call's span, with the usage to count for it.
    pub fn find<'e>(&mut self, batch: &'e Export) -> Vec<(&'e Span, Usage)> {
        if self.nodes[0].len() > MOST_REMEMBERED {
            self.nodes.swap(0, 1);
            self.nodes[0].clear();
        }
        let service = |span: &Span| hash(batch.names.text(span.service));
        let of_models = batch.spans.iter().filter(|span| span.role == Role::Model && span.usage.is_some());
        self.with_model_spans
            .extend(of_models.map(service).take(MOST_REMEMBERED.saturating_sub(self.with_model_spans.len())));
        let mut calls = Vec::new();
        for span in children_first(&batch.spans).into_iter().map(|place| &batch.spans[place]) {
            let may_be_call = span.role == Role::Model || !self.with_model_spans.contains(&service(span));
            if !span.by_hopmeter {
                calls.extend(self.add(span, may_be_call).map(|usage| (span, usage)));
            }
        }
        calls
    }

    fn add(&mut self, span: &Span, may_be_call: bool) -> Option<Usage> {
        let node = self.node((span.trace, span.id));
        // An exporter that is unsure of a delivery sends it again.
        if node.parent.replace((span.parent, span.role)).is_some() {
            return None;
        }
        let is_repeat = if span.role == Role::Model { node.is_repeated_below } else { node.has_usage_below };
        let mut own = span.usage.as_deref().copied().filter(|_| may_be_call && !is_repeat).unwrap_or_default();
        node.credit = own;
        if span.usage.is_none() && !node.has_usage_below {
            return None;
        }
        let is_boundary = |role| matches!(role, Role::Tool | Role::Agent);
        let mut is_same_call = (span.usage.is_some() || node.is_repeated_below) && !is_boundary(span.role);
        let mut parent = span.parent;
        for _ in 0..MOST_ANCESTORS {
            if parent == 0 {
                break;
            }
            let above = self.node((span.trace, parent));
            above.has_usage_below = true;
            above.is_repeated_below |= is_same_call;
            let Some((next, role)) = above.parent else { break };
            if is_same_call || role != Role::Model {
                (own, above.credit) = (own.since(above.credit), above.credit.since(own));
            }
            (parent, is_same_call) = (next, is_same_call && !is_boundary(role));
        }
        (own.input + own.output > 0).then_some(own)
    }
}
