//! Finds the task behind a real agent's call to a model or a tool.
//!
//! A join is made only where it is sound: by trace context or a tag, or because there is only one task that it could be.
//! Otherwise the candidates take turns, which puts the right share of the calls in the warm-up and in the multipliers' base.

use super::{ExternalTasks, InboundContext};
use crate::{
    base::units::Nanos,
    engine::{Attribution, Lineage, LoadStatus, RealTaskId, Sink, context::Context, recorder::TaskRef},
    record::Spend,
    scenario::AgentId,
};

/// Who calls a model or a tool.
#[derive(Clone, Copy, Debug)]
pub struct OutsideCaller {
    pub agent: Option<AgentId>,
    pub context: InboundContext,
}

#[derive(Clone, Copy)]
pub struct Join {
    pub agent: Option<AgentId>,
    /// It decides which rows the call counts in.
    pub lineage: Lineage,
    pub task: Joined,
}

#[derive(Clone, Copy)]
pub enum Joined {
    /// The task that made the call.
    Own(RealTaskId),
    /// Another of the same request, whose result the call serves.
    Related(RealTaskId),
    /// The lineage is only a likely one.
    Unknown,
}

impl ExternalTasks {
    /// The only request that has real tasks open.
    pub(super) fn only_request(&self) -> Option<u64> {
        if self.by_request.len() > 1 {
            return None;
        }
        let (request, tasks) = self.by_request.iter().next()?;
        (tasks.len() == self.tasks.len()).then_some(*request)
    }

    pub(super) fn join<S: Sink>(&mut self, cx: &mut Context<S>, load: &LoadStatus, caller: OutsideCaller) -> Join {
        self.outside_calls += 1;
        let Some(agent) = caller.agent else {
            return Join { agent: None, lineage: self.lineage_of_stranger(cx, load, None), task: Joined::Unknown };
        };
        let (request, span) = match caller.context {
            InboundContext::Caller(lineage) => (Some(lineage.request), Some(lineage.key)),
            InboundContext::Trace { request, span } => (Some(request), Some(span)),
            InboundContext::None | InboundContext::Foreign(_) => (self.only_request(), None),
        };
        let of_request = request.and_then(|request| self.by_request.get(&request)).map_or(&[][..], Vec::as_slice);
        let task = |id: &RealTaskId| &self.tasks[id.index()];
        let own = || of_request.iter().filter(|id| task(id).agent == agent);
        let open = self.watched.get(&agent).map_or(&[][..], |watched| &watched.open);
        let by_span = own().find(|id| Some(task(id).lineage.key) == span);
        let (lineage, joined) = match (by_span.or(own().next_back()), open, of_request.last()) {
            (Some(id), ..) if by_span.is_some() || own().count() == 1 => (task(id).lineage, Joined::Own(*id)),
            (Some(id), ..) => (task(id).lineage, Joined::Related(*id)),
            (None, [id], _) if request.is_none() => (task(id).lineage, Joined::Own(*id)),
            (None, [], Some(above)) => {
                let lineage = task(above).lineage;
                let attribution = if lineage.is_measured() { Attribution::Unplaced } else { Attribution::Warmup };
                (Lineage { attribution, ..lineage }, Joined::Related(*above))
            }
            (None, [], None) => (self.lineage_of_stranger(cx, load, Some(agent)), Joined::Unknown),
            (None, ..) => (task(&open[self.turn(open.len())]).lineage, Joined::Unknown),
        };
        self.note_if_unseen(cx, agent, &lineage);
        if !matches!(joined, Joined::Own(_)) {
            self.watched.entry(agent).or_default().unjoined_calls += 1;
        }
        Join { agent: Some(agent), lineage, task: joined }
    }

    /// The same for a call that a span tells of, which began `at` an earlier time.
    pub(super) fn join_earlier<S: Sink>(
        &mut self,
        cx: &mut Context<S>,
        load: &LoadStatus,
        agent: AgentId,
        at: Nanos,
    ) -> Join {
        self.outside_calls += 1;
        let open_then = |agent: &AgentId| -> Vec<Lineage> {
            let Some(watched) = self.watched.get(agent) else { return Vec::new() };
            let open = watched.open.iter().map(|id| &self.tasks[id.index()]).map(|task| (task.arrived, task.lineage));
            let ended = watched.ended.iter().rev().take_while(|(_, end, _)| *end >= at);
            let all = ended.map(|(arrived, _, lineage)| (*arrived, *lineage)).chain(open);
            all.filter(|(arrived, _)| *arrived <= at).map(|(_, lineage)| lineage).collect()
        };
        let own = open_then(&agent);
        let lineage = if own.is_empty() {
            let of_targets =
                cx.plan.load.iter().flat_map(|load| load.targets.items()).flat_map(open_then).collect::<Vec<_>>();
            let is_measured = match of_targets.len() {
                0 => !cx.has_load || load.first_measured.is_some_and(|(_, first)| at >= first),
                count => of_targets[self.turn(count)].is_measured(),
            };
            lineage_by_agent(cx, Some(agent), is_measured)
        } else {
            own[self.turn(own.len())]
        };
        self.note_if_unseen(cx, agent, &lineage);
        Join { agent: Some(agent), lineage, task: Joined::Unknown }
    }

    /// Steps of the golden ratio visit each of `count` candidates as often, even while their number changes.
    fn turn(&self, count: usize) -> usize {
        ((u128::from(self.outside_calls.wrapping_mul(0x9e37_79b9_7f4a_7c15)) * count as u128) >> 64) as usize
    }

    /// For a call whose agent has no open task. It is in the warm-up as often as the load's open tasks are.
    fn lineage_of_stranger<S: Sink>(&self, cx: &Context<S>, load: &LoadStatus, agent: Option<AgentId>) -> Lineage {
        let targets = cx.plan.load.iter().flat_map(|load| load.targets.items());
        let open = targets
            .filter_map(|target| self.watched.get(target))
            .map(|watched| &watched.open)
            .find(|open| !open.is_empty());
        let is_measured = match open {
            Some(open) => self.tasks[open[self.turn(open.len())].index()].lineage.is_measured(),
            None if load.is_local => load.first_measured.is_some(),
            None => cx.now >= cx.recorder.measured_from(),
        };
        lineage_by_agent(cx, agent, is_measured)
    }

    fn note_if_unseen<S: Sink>(&mut self, cx: &mut Context<S>, agent: AgentId, lineage: &Lineage) {
        let was_seen = self.watched.get(&agent).is_some_and(|watched| watched.open.len() + watched.ended.len() > 0);
        if !was_seen
            && lineage.attribution != Attribution::First
            && self.tasks.len() + cx.recorder.ledger().offered as usize > 0
        {
            self.note_unjoined_hop(agent);
            if lineage.is_measured() {
                cx.recorder.real(agent).unseen += 1;
            }
        }
    }

    /// Counts what a call cost in the result, and in its task if it has one.
    pub(super) fn charge_call<S: Sink>(&mut self, cx: &mut Context<S>, join: &Join, spend: Spend, cached: u64) {
        let task = match (join.agent, join.task) {
            (Some(agent), Joined::Own(id) | Joined::Related(id)) => {
                cx.recorder.spend(cx.now, agent, &join.lineage, spend);
                self.add_spending(id, spend.picos.try_into().unwrap_or(u64::MAX));
                self.tasks.contains(id).then_some(TaskRef::Real(id.index()))
            }
            _ => {
                cx.recorder.spend_unjoined(cx.now, join.agent, &join.lineage, spend);
                None
            }
        };
        cx.recorder.cache_read(task, &join.lineage, cached);
        if let Some((tracer, task)) = cx.recorder.tracer().zip(task) {
            tracer.spend(task, spend);
        }
    }
}

impl Join {
    /// The request whose forecast the call belongs in.
    pub fn request(&self) -> Option<u64> {
        self.lineage.known_request().filter(|_| !matches!(self.task, Joined::Unknown))
    }
}

/// The path alone says whether a call is the load's target's.
fn lineage_by_agent<S: Sink>(cx: &Context<S>, agent: Option<AgentId>, is_measured: bool) -> Lineage {
    let is_target = cx.plan.load.as_ref().zip(agent).is_some_and(|(load, agent)| load.targets.items().contains(&agent));
    let attribution = match (is_measured, is_target) {
        (false, _) => Attribution::Warmup,
        (true, true) => Attribution::First,
        (true, false) => Attribution::Unattributed,
    };
    Lineage { attribution, depth: 1, ..Lineage::default() }
}
