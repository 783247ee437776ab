//! Finds the task behind a real agent's call to a model or a tool.
//!
//! A join is made only where it is sound: by trace context or a tag, or because there is only one task that it could be.
//! Otherwise the call only borrows a likely lineage, so that the right share of such calls counts in the warm-up and in the
//! multipliers' base.

use super::{ExternalTasks, InboundContext};
use crate::{
    engine::{Attribution, Lineage, LoadStatus, RealTaskId, Sink, context::Context, recorder::TaskRef},
    record::Spend,
    scenario::{AgentId, ModelId, ToolId},
};

/// Who calls a model or a tool.
#[derive(Clone, Copy, Debug)]
pub struct OutsideCaller {
    pub agent: Option<AgentId>,
    /// `None` for a call that a span tells of.
    pub context: Option<InboundContext>,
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

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum CallKind {
    Model(ModelId),
    Tool(ToolId),
    Span,
}

/// One agent's calls of one kind since the load began.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    all: u64,
    in_warmup: u64,
}

impl Tally {
    fn add(&mut self, is_measured: bool) {
        self.all += 1;
        if !is_measured {
            self.in_warmup += 1;
        }
    }

    /// The warm-up gets the share of the calls that it has of the requests. Going by the time would count the late calls
    /// of its requests, and so overstate what a slow agent's request costs.
    fn next_is_measured(self, measured_requests: u64, requests: u64) -> bool {
        let owed = (self.all + 1) as f64 * (requests - measured_requests) as f64 / requests as f64;
        measured_requests > 0 && self.in_warmup as f64 + 0.5 > owed
    }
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

    pub(super) fn join<S: Sink>(
        &mut self,
        cx: &mut Context<S>,
        load: &LoadStatus,
        caller: OutsideCaller,
        kind: CallKind,
    ) -> Join {
        self.outside_calls += 1;
        let found = caller.agent.and_then(|agent| self.find_task(agent, caller.context));
        let (lineage, task) =
            found.unwrap_or_else(|| (self.likely_lineage(cx, load, caller.agent, kind), Joined::Unknown));
        if load.issued > 0 {
            self.tallies.entry((caller.agent, kind)).or_default().add(lineage.is_measured());
        }
        if let Some(agent) = caller.agent {
            self.note_if_unseen(cx, agent, &lineage);
            if kind != CallKind::Span && !matches!(task, Joined::Own(_)) {
                self.watched.entry(agent).or_default().unjoined_calls += 1;
            }
        }
        Join { agent: caller.agent, lineage, task }
    }

    /// A span, which has no context, comes too late to be joined.
    fn find_task(&self, agent: AgentId, context: Option<InboundContext>) -> Option<(Lineage, Joined)> {
        let (request, span) = match context? {
            InboundContext::Caller(lineage) => (Some(lineage.request), Some(lineage.key)),
            InboundContext::Trace { request, span } => (Some(request), Some(span)),
            InboundContext::None | InboundContext::Foreign(_) => (self.only_request(), None),
        };
        let of_request = request.and_then(|request| self.by_request.get(&request)).map_or(&[][..], Vec::as_slice);
        let task = |id: &RealTaskId| &self.tasks[id.index()];
        let own = || of_request.iter().filter(|id| task(id).agent == agent);
        let open = self.watched.get(&agent).map_or(&[][..], |watched| &watched.open);
        let by_span = own().find(|id| Some(task(id).lineage.key) == span);
        Some(match (by_span.or(own().next_back()), open, of_request.last()) {
            (Some(id), ..) if by_span.is_some() || own().count() == 1 => (task(id).lineage, Joined::Own(*id)),
            (Some(id), ..) => (task(id).lineage, Joined::Related(*id)),
            (None, [id], _) if request.is_none() => (task(id).lineage, Joined::Own(*id)),
            (None, [], Some(above)) => {
                let lineage = task(above).lineage;
                let attribution = if lineage.is_measured() { Attribution::Unplaced } else { Attribution::Warmup };
                (Lineage { attribution, ..lineage }, Joined::Related(*above))
            }
            (None, ..) => return None,
        })
    }

    /// The agent's tasks take turns, which gives its depths and its retries their share.
    fn likely_lineage<S: Sink>(
        &self,
        cx: &Context<S>,
        load: &LoadStatus,
        agent: Option<AgentId>,
        kind: CallKind,
    ) -> Lineage {
        // Steps of the golden ratio visit each candidate as often, even while their number changes.
        let turn = |count: usize| {
            ((u128::from(self.outside_calls.wrapping_mul(0x9e37_79b9_7f4a_7c15)) * count as u128) >> 64) as usize
        };
        let of_task = agent.and_then(|agent| self.watched.get(&agent)).and_then(|watched| {
            let open = watched
                .open
                .get(turn(watched.open.len()))
                .filter(|_| kind != CallKind::Span || watched.ended.is_empty());
            open.map(|id| self.tasks[id.index()].lineage)
                .or_else(|| watched.ended.get(turn(watched.ended.len())).copied())
        });
        let is_target =
            cx.plan.load.as_ref().zip(agent).is_some_and(|(load, agent)| load.targets.items().contains(&agent));
        let lineage = of_task.unwrap_or(Lineage { depth: 1, attribution: Attribution::Warmup, ..Lineage::default() });
        let is_measured = if load.is_local {
            self.tallies
                .get(&(agent, kind))
                .copied()
                .unwrap_or_default()
                .next_is_measured(cx.recorder.ledger().offered, load.issued)
        } else {
            cx.now >= cx.recorder.measured_from()
        };
        let attribution = match lineage.attribution {
            _ if !is_measured => Attribution::Warmup,
            Attribution::Warmup if lineage.depth > 1 => Attribution::Later,
            Attribution::Warmup if is_target => Attribution::First,
            Attribution::Warmup => Attribution::Unattributed,
            known => known,
        };
        Lineage { attribution, ..lineage }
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
