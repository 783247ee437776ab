//! What real tasks wait for, so that the rest of their time is known to be their framework's own.

use std::collections::VecDeque;

use super::{ExternalTasks, RealTask};
use crate::{
    base::units::Nanos,
    engine::{Lineage, RealTaskId, Sink, context::Context},
    record::{Outcome, UsageSource},
    scenario::AgentId,
};

/// Of an agent's ended tasks. A span comes after its task's end.
const MOST_REMEMBERED: usize = 64;

/// The time covered by stretches that may overlap.
#[derive(Clone, Copy, Default)]
struct Coverage {
    open: u32,
    since: Nanos,
    total: Nanos,
}

impl Coverage {
    fn change(&mut self, now: Nanos, begins: bool) {
        (self.total, self.since) = (self.until(now), now);
        self.open = if begins { self.open + 1 } else { self.open.saturating_sub(1) };
    }

    fn until(&self, now: Nanos) -> Nanos {
        if self.open > 0 { self.total + now.saturating_sub(self.since) } else { self.total }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    /// For a model or a tool.
    Service,
    /// For another agent, or for the answer to a question.
    Peer,
}

#[derive(Default)]
pub struct TaskWaits {
    any: Coverage,
    for_peers: Coverage,
    /// [`ExternalTasks::blind_spots`] when it began.
    blind_spots_before: u64,
    /// In its agent's list of open tasks.
    place: usize,
}

/// One real agent.
#[derive(Default)]
pub struct Watched {
    pub open: Vec<RealTaskId>,
    pub ended: VecDeque<Lineage>,
    /// Its open tasks that wait, and its open calls that belong to no known task.
    waiting: usize,
    changed_at: Nanos,
    /// Its calls whose task isn't known, and the hops to it whose caller isn't.
    pub unjoined_calls: u64,
    pub unjoined_hops: u64,
}

impl Watched {
    /// Call this before the count of open or of waiting tasks changes.
    fn advance<S: Sink>(&mut self, cx: &mut Context<S>, agent: AgentId) {
        let from = std::mem::replace(&mut self.changed_at, cx.now).max(cx.recorder.measured_from());
        let (time, real) = (u128::from(cx.now.saturating_sub(from)), cx.recorder.real(agent));
        real.open_time += time * self.open.len() as u128;
        real.idle_time += time * self.open.len().saturating_sub(self.waiting) as u128;
    }
}

impl ExternalTasks {
    /// How many things have happened that any task of this agent may have waited for unseen.
    fn blind_spots(&self, agent: AgentId) -> u64 {
        let own = self.watched.get(&agent);
        self.unjoined_hops - own.map_or(0, |own| own.unjoined_hops) + own.map_or(0, |own| own.unjoined_calls)
    }

    pub(super) fn note_unjoined_hop(&mut self, callee: AgentId) {
        self.unjoined_hops += 1;
        self.watched.entry(callee).or_default().unjoined_hops += 1;
    }

    pub(super) fn watch<S: Sink>(&mut self, cx: &mut Context<S>, id: RealTaskId) {
        let agent = self.tasks[id.index()].agent;
        let blind_spots_before = self.blind_spots(agent);
        let watched = self.watched.entry(agent).or_default();
        watched.advance(cx, agent);
        self.tasks[id.index()].waits =
            TaskWaits { blind_spots_before, place: watched.open.len(), ..TaskWaits::default() };
        watched.open.push(id);
    }

    /// A wait of a task begins or ends. The task may have ended already.
    pub fn set_waiting<S: Sink>(&mut self, cx: &mut Context<S>, id: RealTaskId, what: Wait, begins: bool) {
        let Some(RealTask { agent, waits, .. }) = self.tasks.get_mut(id) else { return };
        let (agent, was_waiting) = (*agent, waits.any.open > 0);
        waits.any.change(cx.now, begins);
        if what == Wait::Peer {
            waits.for_peers.change(cx.now, begins);
        }
        if was_waiting != (waits.any.open > 0) {
            self.set_some_waiting(cx, agent, begins);
        }
    }

    /// The same for one of an agent's tasks, whichever it is.
    pub(super) fn set_some_waiting<S: Sink>(&mut self, cx: &mut Context<S>, agent: AgentId, begins: bool) {
        let watched = self.watched.entry(agent).or_default();
        watched.advance(cx, agent);
        watched.waiting = if begins { watched.waiting + 1 } else { watched.waiting - 1 };
    }

    /// `task` has just been taken out of the table. If its agent's reports aren't used, this returns whether all of its
    /// model calls were joined to it.
    pub(super) fn stop_watching<S: Sink>(
        &mut self,
        cx: &mut Context<S>,
        task: &RealTask,
        end: Nanos,
        outcome: Outcome,
    ) -> Option<bool> {
        let RealTask { agent, lineage, arrived, waits, .. } = task;
        let is_seen_whole = self.blind_spots(*agent) == waits.blind_spots_before;
        let watched = self.watched.entry(*agent).or_default();
        watched.advance(cx, *agent);
        if waits.any.open > 0 {
            watched.waiting -= 1;
        }
        watched.open.swap_remove(waits.place);
        if let Some(moved) = watched.open.get(waits.place) {
            self.tasks[moved.index()].waits.place = waits.place;
        }
        if watched.ended.len() == MOST_REMEMBERED {
            watched.ended.pop_front();
        }
        watched.ended.push_back(*lineage);
        let source = cx.recorder.usage_source(*agent).filter(|source| *source > UsageSource::Reported)?;
        let is_seen_whole = is_seen_whole && source == UsageSource::Model;
        if is_seen_whole && outcome == Outcome::Completed && lineage.is_measured() {
            let latency = end.saturating_sub(*arrived);
            cx.recorder.real(*agent).overhead.record(latency.saturating_sub(waits.any.until(end)));
            cx.recorder.own_time(lineage, latency.saturating_sub(waits.for_peers.until(end)));
        }
        Some(is_seen_whole)
    }
}
