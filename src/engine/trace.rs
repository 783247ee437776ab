//! Keeps the whole tree of each traced request until its last task has ended.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Engine, Envelope, Lineage, Sink, call::Owner, critical_path::Explainer};
use crate::{
    base::{
        random::{Key, Purpose},
        units::{Nanos, usd},
    },
    record::{Activity, Explanation, Outcome, Reason, RequestTrace, Span, Spend, Tracing},
    scenario::AgentId,
};

/// Spans held at once. Beyond this no new request is traced until some are done.
const MOST_OPEN_SPANS: usize = 500_000;
/// How long after its request a tree waits for a message that may still be on its way to start a task.
const STRAGGLER_TIME: Nanos = 60 * crate::base::units::SECOND;

/// A task's place in the engine.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Slot {
    Mock(u32),
    Real(u32),
}

/// A request's number, and a node's place in its tree.
type Place = (u64, usize);

pub struct Node {
    pub key: Key,
    pub parent: Option<usize>,
    pub agent: AgentId,
    depth: u16,
    /// The same for all attempts of one call.
    pub call: Key,
    pub reason: Reason,
    pub sent: Nanos,
    pub heard: Option<Nanos>,
    /// What its caller made of it; `None` if it was merely no longer needed.
    pub verdict: Option<Outcome>,
    pub start: Option<Nanos>,
    pub end: Option<Nanos>,
    outcome: Outcome,
    pub spend: Spend,
    tokens_cached: u64,
    pub activities: Vec<(Nanos, Activity)>,
    /// For a duplicate: the task whose result it passed on.
    pub stands_for: Option<Key>,
    /// A real agent called it, so its end is the only news of it.
    is_adopted: bool,
}

pub struct Tree {
    pub request: u64,
    pub due: Nanos,
    pub end: Nanos,
    pub outcome: Outcome,
    pub nodes: Vec<Node>,
    /// The request, and the attempts and tasks that aren't over.
    open: usize,
}

pub struct Tracer {
    tracing: Tracing,
    trees: FxHashMap<u64, Tree>,
    attempts: FxHashMap<u32, Place>,
    tasks: FxHashMap<Slot, Place>,
    /// Sent, and not yet arrived.
    expected: FxHashMap<Key, Place>,
    /// Requests that have ended while something of theirs was open, with when they did.
    lingering: std::collections::VecDeque<(Nanos, u64)>,
    open_spans: usize,
    explainer: Explainer,
}

impl<S: Sink> Engine<S> {
    pub fn trace(&mut self, tracing: Tracing) {
        let explainer = Explainer::new(self.plan.agents.iter().map(|agent| agent.name.clone()).collect());
        let (trees, attempts, tasks, expected, lingering) = Default::default();
        self.tracer = (tracing.share > 0.0).then(|| {
            Box::new(Tracer { tracing, trees, attempts, tasks, expected, lingering, open_spans: 0, explainer })
        });
    }

    #[inline]
    pub(super) fn traced(&mut self, note: impl FnOnce(&mut Tracer, Nanos)) {
        if let Some(tracer) = &mut self.tracer {
            note(tracer, self.now);
        }
    }

    #[inline]
    pub(super) fn mark(&mut self, task: u32, activity: Activity) {
        self.traced(|tracer, now| tracer.mark(task, activity, now));
    }
}

impl Tracer {
    fn node(&mut self, place: Option<Place>) -> Option<&mut Node> {
        let (request, index) = place?;
        self.trees.get_mut(&request)?.nodes.get_mut(index)
    }

    pub fn open(&mut self, request: u64, key: Key, due: Nanos) {
        if key.to(Purpose::Trace).unit() < self.tracing.share && self.open_spans < MOST_OPEN_SPANS {
            self.trees.insert(
                request,
                Tree { request, due, end: due, outcome: Outcome::Unfinished, nodes: Vec::new(), open: 1 },
            );
        }
    }

    fn add(
        &mut self,
        parent: Option<usize>,
        agent: AgentId,
        lineage: &Lineage,
        call: Key,
        reason: Reason,
        now: Nanos,
    ) -> Option<Place> {
        let tree = self.trees.get_mut(&lineage.request)?;
        let (heard, verdict, start, end, spend, activities, stands_for) = Default::default();
        let Lineage { key, depth, .. } = *lineage;
        let outcome = Outcome::Unfinished;
        tree.nodes.push(Node {
            key,
            parent,
            agent,
            depth,
            call,
            reason,
            sent: now,
            heard,
            verdict,
            start,
            end,
            outcome,
            spend,
            tokens_cached: 0,
            activities,
            stands_for,
            is_adopted: false,
        });
        // One for its attempt, and one for its task.
        tree.open += 2;
        self.open_spans += 1;
        let place = (lineage.request, tree.nodes.len() - 1);
        self.expected.insert(key, place);
        Some(place)
    }

    pub fn send(&mut self, envelope: &Envelope, owner: Owner, call: Key, reason: Reason, now: Nanos) {
        let parent = match owner {
            Owner::Request(_) => Some(None),
            Owner::Task(task) => self.tasks.get(&Slot::Mock(task)).map(|&(_, parent)| Some(parent)),
        };
        let place = parent.and_then(|parent| self.add(parent, envelope.agent, &envelope.lineage, call, reason, now));
        self.attempts.extend(place.map(|place| (envelope.attempt.index(), place)));
    }

    /// A real agent's call, of which only the task is seen.
    pub fn adopt(&mut self, parent: Slot, agent: AgentId, lineage: &Lineage, now: Nanos) {
        let parent = self.tasks.get(&parent).copied();
        self.node(parent).into_iter().for_each(|parent| parent.activities = vec![(parent.sent, Activity::Calls)]);
        let place =
            parent.and_then(|(_, parent)| self.add(Some(parent), agent, lineage, lineage.key, Reason::First, now));
        self.node(place).into_iter().for_each(|node| node.is_adopted = true);
    }

    pub fn hear(&mut self, attempt: u32, verdict: Option<Outcome>, now: Nanos) {
        let place = self.attempts.remove(&attempt);
        let Some(node) = self.node(place) else { return };
        (node.heard, node.verdict) = (Some(now), verdict);
        // An outcome with no task behind it means that the message never got through.
        let (key, is_lost) = (node.key, matches!(verdict, Some(Outcome::Errored | Outcome::Dropped)));
        let lost = is_lost && self.expected.remove(&key).is_some();
        place.inspect(|&(request, _)| self.release(request, 1 + usize::from(lost), now));
    }

    pub fn arrive(&mut self, slot: Slot, lineage: &Lineage, now: Nanos) {
        let place = self.expected.remove(&lineage.key);
        self.node(place)
            .into_iter()
            .for_each(|node| (node.start, node.activities) = (Some(now), vec![(now, Activity::Work)]));
        self.tasks.extend(place.map(|place| (slot, place)));
    }

    fn mark(&mut self, task: u32, activity: Activity, now: Nanos) {
        let Some(Node { activities, .. }) = self.node(self.tasks.get(&Slot::Mock(task)).copied()) else { return };
        if activities.last().is_some_and(|&(since, _)| since == now) {
            activities.pop();
        }
        if activities.last().is_none_or(|&(_, last)| last != activity) {
            activities.push((now, activity));
        }
    }

    pub fn spend(&mut self, slot: Slot, spend: Spend) {
        self.node(self.tasks.get(&slot).copied()).into_iter().for_each(|node| node.spend += spend);
    }

    pub fn read_cache(&mut self, slot: Slot, tokens: u64) {
        if let Some(node) = self.node(self.tasks.get(&slot).copied()) {
            node.tokens_cached += tokens;
        }
    }

    pub fn stand_in(&mut self, task: u32, original: Key) {
        self.node(self.tasks.get(&Slot::Mock(task)).copied())
            .into_iter()
            .for_each(|node| node.stands_for = Some(original));
    }

    pub fn end(&mut self, slot: Slot, outcome: Outcome, now: Nanos) {
        let place = self.tasks.remove(&slot);
        let Some(node) = self.node(place) else { return };
        (node.end, node.outcome) = (Some(now), outcome);
        if node.is_adopted {
            (node.heard, node.verdict) = (Some(now), Some(outcome));
        }
        let closed = 1 + usize::from(node.is_adopted);
        place.inspect(|&(request, _)| self.release(request, closed, now));
    }

    pub fn close(&mut self, request: u64, outcome: Outcome, now: Nanos) {
        let Some(tree) = self.trees.get_mut(&request) else { return };
        (tree.end, tree.outcome) = (now, outcome);
        self.release(request, 1, now);
        if self.trees.contains_key(&request) {
            self.lingering.push_back((now, request));
        }
        // Tasks that hang or wait for good would otherwise fill the table, and end the tracing.
        while let Some(&(ended, old)) = self.lingering.front()
            && (!self.trees.contains_key(&old) || now - ended > STRAGGLER_TIME && self.open_spans > MOST_OPEN_SPANS / 2)
        {
            self.lingering.pop_front();
            self.deliver(old, now);
        }
    }

    fn release(&mut self, request: u64, count: usize, now: Nanos) {
        let Some(tree) = self.trees.get_mut(&request) else { return };
        tree.open -= count;
        if tree.open == 0 {
            self.deliver(request, now);
        }
    }

    fn deliver(&mut self, request: u64, now: Nanos) {
        let Some(mut tree) = self.trees.remove(&request) else { return };
        self.open_spans -= tree.nodes.len();
        tree.nodes.iter().filter(|node| node.start.is_none()).for_each(|node| _ = self.expected.remove(&node.key));
        if tree.outcome == Outcome::Unfinished {
            tree.end = now;
        }
        let used = self.explainer.add(&tree, now);
        if !self.tracing.listeners.is_empty() {
            let trace = Arc::new(tree.to_trace(&self.explainer.names, &used, now, usize::MAX));
            self.tracing.listeners.retain(|listener| listener.send(trace.clone()).is_ok());
        }
    }

    pub fn finish(mut self, now: Nanos) -> Explanation {
        let mut open: Vec<_> = self.trees.keys().copied().collect();
        open.sort_unstable();
        open.into_iter().for_each(|request| self.deliver(request, now));
        self.explainer.finish()
    }
}

impl Tree {
    /// With at most `most` spans. What isn't over is cut off at `now`.
    pub fn to_trace(&self, names: &[String], used: &[bool], now: Nanos, most: usize) -> RequestTrace {
        let span = |(node, &used): (&Node, &bool)| {
            let (heard_ns, start_ns) = (node.heard.unwrap_or(now).max(node.sent), node.start.unwrap_or(node.sent));
            Span {
                id: node.key.0,
                parent: node.parent,
                agent: names[node.agent as usize].clone(),
                depth: node.depth,
                reason: node.reason,
                sent_ns: node.sent,
                heard_ns,
                start_ns,
                end_ns: node.end.unwrap_or(if node.start.is_some() { now } else { heard_ns }).max(start_ns),
                outcome: if node.start.is_some() { node.outcome } else { node.verdict.unwrap_or(Outcome::Unfinished) },
                used,
                usd: usd(node.spend.picos),
                tokens_in: node.spend.tokens_in,
                tokens_out: node.spend.tokens_out,
                tokens_cached: node.tokens_cached,
                usd_partial: node.spend.unpriced > 0,
                tokens_partial: node.spend.uncounted > 0,
                activities: node.activities.clone(),
            }
        };
        let spans = self.nodes.iter().zip(used).take(most).map(span).collect();
        RequestTrace {
            request: self.request,
            due_ns: self.due,
            end_ns: self.end.max(self.due),
            outcome: self.outcome,
            spans,
        }
    }
}
