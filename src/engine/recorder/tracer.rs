//! Builds the tree of each traced request, and hands it out once its last task has ended.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::{
    base::{
        random::{Key, Purpose},
        units::{Nanos, SECOND},
    },
    engine::{
        Envelope, Lineage,
        arena::{AttemptIndex, RealTaskIndex, TaskIndex},
    },
    record::{Activity, Hop, Outcome, Reason, Spend, Tree},
    scenario::AgentId,
};

/// Spans held at once. Beyond this no new request is traced until some are done.
const MOST_OPEN_SPANS: usize = 500_000;
/// How long after its request a tree waits for a message that may still be on its way to start a task.
const STRAGGLER_TIME: Nanos = 60 * SECOND;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum TaskRef {
    Mock(TaskIndex),
    Real(RealTaskIndex),
}

/// A request's number, and a hop's place in its tree.
type Place = (u64, usize);

struct OpenTree {
    tree: Tree,
    /// The request, and the attempts and tasks that aren't over.
    open: usize,
}

#[derive(Default)]
pub struct Tracer {
    share: f64,
    trees: FxHashMap<u64, OpenTree>,
    attempts: FxHashMap<AttemptIndex, Place>,
    tasks: FxHashMap<TaskRef, Place>,
    /// Sent, and not yet arrived.
    expected: FxHashMap<Key, Place>,
    /// Requests that have ended while something of theirs was open, with when they did.
    lingering: VecDeque<(Nanos, u64)>,
    open_spans: usize,
    finished: Vec<Tree>,
}

impl Tracer {
    pub fn new(share: f64) -> Self {
        Self { share, ..Self::default() }
    }

    fn hop(&mut self, (request, place): Place) -> Option<&mut Hop> {
        self.trees.get_mut(&request)?.tree.hops.get_mut(place)
    }

    fn hop_of(&mut self, task: TaskRef) -> Option<&mut Hop> {
        self.hop(*self.tasks.get(&task)?)
    }

    pub fn request_started(&mut self, request: u64, key: Key, due: Nanos) {
        if key.to(Purpose::Trace).unit() < self.share && self.open_spans < MOST_OPEN_SPANS {
            let tree = Tree { request, due, end: due, closed: due, outcome: Outcome::Unfinished, hops: Vec::new() };
            self.trees.insert(request, OpenTree { tree, open: 1 });
        }
    }

    fn add(&mut self, request: u64, hop: Hop) -> Option<Place> {
        let OpenTree { tree, open } = self.trees.get_mut(&request)?;
        let place = (request, tree.hops.len());
        self.expected.insert(hop.key, place);
        tree.hops.push(hop);
        // One for its attempt, and one for its task.
        *open += 2;
        self.open_spans += 1;
        Some(place)
    }

    /// `caller` is `None` for the load.
    pub fn attempt_started(
        &mut self,
        envelope: &Envelope,
        caller: Option<TaskIndex>,
        call: Key,
        reason: Reason,
        now: Nanos,
    ) {
        let parent = caller.and_then(|task| self.tasks.get(&TaskRef::Mock(task))).map(|&(_, parent)| parent);
        if caller.is_some() && parent.is_none() {
            return;
        }
        let Lineage { key, depth, request, .. } = envelope.lineage;
        let hop = Hop { call, reason, ..Hop::new(key, parent, envelope.agent, depth, now) };
        if let Some(place) = self.add(request, hop) {
            self.attempts.insert(envelope.attempt.index(), place);
        }
    }

    /// A real agent has made a call, of which only the task will be seen.
    pub fn external_call(&mut self, caller: RealTaskIndex, agent: AgentId, lineage: &Lineage, now: Nanos) {
        let Some(&parent) = self.tasks.get(&TaskRef::Real(caller)) else { return };
        if let Some(hop) = self.hop(parent) {
            hop.activities = vec![(hop.sent, Activity::Calls)];
        }
        let hop = Hop { is_external: true, ..Hop::new(lineage.key, Some(parent.1), agent, lineage.depth, now) };
        self.add(lineage.request, hop);
    }

    /// It has no `verdict` if it was merely no longer needed.
    pub fn attempt_ended(&mut self, attempt: AttemptIndex, verdict: Option<Outcome>, now: Nanos) {
        let Some(place) = self.attempts.remove(&attempt) else { return };
        let Some(hop) = self.hop(place) else { return };
        (hop.heard, hop.verdict) = (Some(now), verdict);
        // An error with no task behind it means that the message never got through.
        let key = hop.key;
        let is_lost =
            matches!(verdict, Some(Outcome::Errored | Outcome::Dropped)) && self.expected.remove(&key).is_some();
        self.release(place.0, if is_lost { 2 } else { 1 }, now);
    }

    pub fn task_arrived(&mut self, task: TaskRef, lineage: &Lineage, now: Nanos) {
        let Some(place) = self.expected.remove(&lineage.key) else { return };
        if let Some(hop) = self.hop(place) {
            (hop.start, hop.activities) = (Some(now), vec![(now, Activity::Work)]);
        }
        self.tasks.insert(task, place);
    }

    pub fn activity(&mut self, task: TaskIndex, activity: Activity, now: Nanos) {
        let Some(Hop { activities, .. }) = self.hop_of(TaskRef::Mock(task)) else { return };
        if activities.last().is_some_and(|&(since, _)| since == now) {
            activities.pop();
        }
        if activities.last().is_none_or(|&(_, last)| last != activity) {
            activities.push((now, activity));
        }
    }

    pub fn spend(&mut self, task: TaskRef, spend: Spend) {
        if let Some(hop) = self.hop_of(task) {
            hop.spend += spend;
        }
    }

    /// A real task's model calls were counted in place of its reports, so what it `lacked` of those doesn't matter.
    pub fn settle_bill(&mut self, task: TaskRef, is_whole: bool, lacked: Spend) {
        if let Some(Hop { spend, .. }) = self.hop_of(task) {
            spend.take_back(lacked);
            if !is_whole {
                (spend.unpriced, spend.uncounted) = (1, 1);
            }
        }
    }

    pub fn cache_read(&mut self, task: TaskRef, tokens: u64) {
        if let Some(hop) = self.hop_of(task) {
            hop.tokens_cached += tokens;
        }
    }

    pub fn duplicate(&mut self, task: TaskIndex, original: Key) {
        if let Some(hop) = self.hop_of(TaskRef::Mock(task)) {
            hop.duplicate_of = Some(original);
        }
    }

    pub fn task_ended(&mut self, task: TaskRef, outcome: Outcome, now: Nanos) {
        let Some(place) = self.tasks.remove(&task) else { return };
        let Some(hop) = self.hop(place) else { return };
        (hop.end, hop.outcome) = (Some(now), outcome);
        let mut closed = 1;
        if hop.is_external {
            (hop.heard, hop.verdict, closed) = (Some(now), Some(outcome), 2);
        }
        self.release(place.0, closed, now);
    }

    pub fn request_ended(&mut self, request: u64, outcome: Outcome, now: Nanos) {
        let Some(OpenTree { tree, .. }) = self.trees.get_mut(&request) else { return };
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
            self.close(old, now);
        }
    }

    fn release(&mut self, request: u64, count: usize, now: Nanos) {
        let Some(OpenTree { open, .. }) = self.trees.get_mut(&request) else { return };
        *open -= count;
        if *open == 0 {
            self.close(request, now);
        }
    }

    fn close(&mut self, request: u64, now: Nanos) {
        let Some(OpenTree { mut tree, .. }) = self.trees.remove(&request) else { return };
        self.open_spans -= tree.hops.len();
        for hop in tree.hops.iter().filter(|hop| hop.start.is_none()) {
            self.expected.remove(&hop.key);
        }
        if tree.outcome == Outcome::Unfinished {
            tree.end = now;
        }
        tree.closed = now;
        self.finished.push(tree);
    }

    /// Cuts off every tree that is still open.
    pub fn close_all(&mut self, now: Nanos) {
        let mut open: Vec<_> = self.trees.keys().copied().collect();
        open.sort_unstable();
        for request in open {
            self.close(request, now);
        }
    }

    pub fn take_finished(&mut self) -> Vec<Tree> {
        std::mem::take(&mut self.finished)
    }
}
