//! The world outside the engine: real agents' tasks, and calls that come in from real agents.
//!
//! A real agent passes no cost up with its result. What is spent behind one is joined to it by the
//! trace context that it forwards, and counts as useful only if its own result is.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::{Arrival, Engine, Id, Lineage, Sink, Standing, arena::Arena, call::Owner, part::Parts, trace::Slot};
use crate::{
    base::{
        random::{Key, Purpose},
        units::{Nanos, Picos},
        usage::{Shortfall, Usage},
    },
    record::{Outcome, Spend},
    result::{Stop, StopCause},
    scenario::{AgentId, Via},
};

/// How much silence, before any report of usage, proves that a budget can't be measured: three completed
/// tasks, or twelve that ended otherwise.
const SILENCE: u32 = 12;

#[derive(Default)]
pub struct Outside {
    tasks: Arena<RealTask>,
    /// Each request's open real tasks, oldest first.
    by_request: FxHashMap<u64, Vec<Id>>,
    /// By mock task.
    sponsors: FxHashMap<Id, Sponsor>,
    arrivals: u64,
    pub parts: Parts,
    /// Why agents' bills may be short.
    pub shortfalls: BTreeSet<(AgentId, Shortfall)>,
    /// By agent, until one of its tasks reports usage.
    silent: FxHashMap<AgentId, Option<u32>>,
}

struct RealTask {
    agent: AgentId,
    lineage: Lineage,
    sponsor: Sponsor,
    arrived: Nanos,
    spent: Picos,
    /// Whether it started work, which decides if its price for a task is due; `None` until that is seen.
    started: Option<bool>,
    reported: bool,
    /// Its spending is known in full, for now.
    settled: bool,
    /// It has spent tokens that will never be reported.
    is_short: bool,
    children: u64,
    /// How many calls had come from outside when it began.
    arrivals_before: u64,
    delivered: Option<Delivered>,
}

/// A real task that has ended, and whose usage is still being fetched.
#[derive(Clone, Copy)]
struct Delivered {
    at: Nanos,
    outcome: Outcome,
    /// What went up with its result.
    spent: Picos,
    /// Whether a caller took that result, and which mock's task that was.
    taken_by: Option<Option<Id>>,
}

/// What a call from outside says of where it comes from.
#[derive(Clone, Copy, Debug)]
pub enum Clue {
    None,
    /// The lineage of the real task that is calling.
    Caller(Lineage),
    /// Only a `traceparent`: the request, and a span that is the calling task's if it was passed on as it came.
    Trace {
        request: u64,
        span: Key,
    },
    /// The lineage that another hopmeter process meant for the new task.
    Foreign(Lineage),
}

/// Who gets the result of a task that came from outside.
#[derive(Clone, Copy, Debug)]
pub enum Sponsor {
    Nobody,
    RealTask(Id),
    /// When only serving, each such task is a request of its own.
    Request,
}

impl<S: Sink> Engine<S> {
    /// Places a call from outside in the run. `context` is a hash of its context id, if it has one.
    pub fn trace_outsider(
        &mut self,
        now: Nanos,
        agent: AgentId,
        clue: Clue,
        context: Option<u32>,
        keeps_key: bool,
    ) -> (Lineage, Sponsor) {
        self.enter(now);
        let number = self.outside.arrivals;
        self.outside.arrivals += 1;
        let key = self.root.to(Purpose::Outsider).at(number);
        let fresh = Lineage {
            key,
            request: number,
            context: context.unwrap_or(key.0 as u32),
            depth: 1,
            standing: Standing::First,
            via: Via::Blocking,
        };
        if !self.has_load() {
            self.ledger.offer(self.now);
            self.load.first_measured.get_or_insert((0, self.now));
            self.load.in_flight += 1;
            let lineage = match clue {
                Clue::Foreign(sent) if keeps_key => Lineage { key: sent.key, request: sent.request, ..fresh },
                // The name keeps apart the draws of two servers that one agent calls in step.
                Clue::Foreign(sent) => {
                    let key = self.plan.agent(agent).name.bytes().fold(key, |key, byte| key.at(byte.into()));
                    Lineage { key, request: sent.request, ..fresh }
                }
                _ => fresh,
            };
            return (lineage, Sponsor::Request);
        }
        let (lineage, sponsor) = match clue {
            Clue::Caller(caller) => self.join_request(agent, caller.request, caller.key, Some(caller), fresh),
            Clue::Trace { request, span } => self.join_request(agent, request, span, None, fresh),
            // A real agent that another of the run's processes called. Its result can't carry this cost back there.
            Clue::Foreign(caller) if self.outside.parts.serves_load => {
                let standing = if caller.standing.is_measured() { Standing::Unattributed } else { Standing::Warmup };
                (Lineage { standing, ..fresh }, Sponsor::Nobody)
            }
            _ if self.load.is_warm(self.now) => {
                (Lineage { standing: Standing::Unattributed, ..fresh }, Sponsor::Nobody)
            }
            _ => (Lineage { standing: Standing::Warmup, ..fresh }, Sponsor::Nobody),
        };
        self.ledger.behind_real += u64::from(lineage.standing.is_measured());
        (lineage, sponsor)
    }

    fn join_request(
        &mut self,
        agent: AgentId,
        request: u64,
        span: Key,
        caller: Option<Lineage>,
        fresh: Lineage,
    ) -> (Lineage, Sponsor) {
        let tasks = &mut self.outside.tasks;
        let open = self.outside.by_request.get(&request).map_or(&[][..], Vec::as_slice);
        // With only a trace id to go by, the caller is taken to be the request's newest task at another real agent.
        let newest = || open.iter().rev().find(|id| caller.is_none() && tasks[id.index()].agent != agent);
        let parent = open.iter().find(|id| tasks[id.index()].lineage.key == span).or_else(newest).copied();
        let below = |above: Lineage, key: Key| Lineage {
            key,
            depth: above.depth.saturating_add(1).min(u16::MAX - 1),
            standing: above.standing.below(),
            via: Via::Blocking,
            ..above
        };
        match (parent, caller) {
            (Some(id), _) => {
                let parent = &mut tasks[id.index()];
                parent.children += 1;
                (
                    below(parent.lineage, parent.lineage.key.to(Purpose::Outsider).at(parent.children)),
                    Sponsor::RealTask(id),
                )
            }
            (None, Some(caller)) => (below(caller, fresh.key), Sponsor::Nobody),
            (None, None) => {
                let measured = self.load.first_measured.is_some_and(|(first, _)| request >= first);
                (
                    Lineage {
                        request,
                        standing: if measured { Standing::Unplaced } else { Standing::Warmup },
                        ..fresh
                    },
                    Sponsor::Nobody,
                )
            }
        }
    }

    fn trace_sponsored(&mut self, agent: AgentId, lineage: &Lineage, sponsor: Sponsor) {
        if let Sponsor::RealTask(parent) = sponsor {
            self.traced(|tracer, now| tracer.adopt(Slot::Real(parent.index()), agent, lineage, now));
        }
    }

    /// Starts a mock's task for a caller that [`Self::trace_outsider`] placed.
    pub fn admit_outsider(&mut self, arrival: Arrival, sponsor: Sponsor, ticket: S::Ticket) -> Id {
        self.trace_sponsored(arrival.agent, &arrival.lineage, sponsor);
        let id = self.create_task(arrival, ticket);
        if !matches!(sponsor, Sponsor::Nobody) {
            self.outside.sponsors.insert(id, sponsor);
        }
        self.start_task(id.index(), arrival);
        self.settle();
        id
    }

    #[inline]
    pub(super) fn repay_sponsor(&mut self, task: Id, outcome: Outcome, spent: Picos, arrived: Nanos) {
        if !self.outside.sponsors.is_empty()
            && let Some(sponsor) = self.outside.sponsors.remove(&task)
        {
            self.repay(sponsor, outcome, spent, arrived);
        }
    }

    /// An outside caller hung up, so the task's result will reach no request. Returns whether that leaves
    /// a measured task running.
    pub fn disown(&mut self, task: Id, is_real: bool) -> bool {
        let (lineage, sponsor) = if is_real && self.outside.tasks.get(task).is_some() {
            let task = &mut self.outside.tasks[task.index()];
            (Some(task.lineage), Some(&mut task.sponsor))
        } else {
            (
                self.tasks.get(task).filter(|_| !is_real).map(|task| task.lineage),
                self.outside.sponsors.get_mut(&task).filter(|_| !is_real),
            )
        };
        if let Some(sponsor @ Sponsor::RealTask(_)) = sponsor {
            *sponsor = Sponsor::Nobody;
        }
        lineage.is_some_and(|lineage| lineage.standing.is_measured())
    }

    fn repay(&mut self, sponsor: Sponsor, outcome: Outcome, spent: Picos, arrived: Nanos) {
        match sponsor {
            Sponsor::RealTask(parent) if outcome == Outcome::Completed && self.outside.tasks.get(parent).is_some() => {
                let parent = &mut self.outside.tasks[parent.index()];
                parent.spent = parent.spent.saturating_add(spent);
            }
            Sponsor::Request => {
                self.book_request(outcome, arrived, 0, spent);
                self.ledger.window.completions += u64::from(outcome == Outcome::Completed);
                self.load.in_flight -= 1;
                self.load.last_end = self.now;
            }
            _ => {}
        }
    }

    /// A message has gone out to a real agent. `joinable` says that real agents can call back in.
    pub fn begin_real(&mut self, now: Nanos, agent: AgentId, lineage: Lineage, sponsor: Sponsor, joinable: bool) -> Id {
        self.enter(now);
        self.book_arrival(agent, &lineage);
        let task = RealTask {
            agent,
            lineage,
            sponsor,
            arrived: self.now,
            spent: 0,
            started: None,
            reported: false,
            settled: true,
            is_short: false,
            children: 0,
            arrivals_before: self.outside.arrivals,
            delivered: None,
        };
        let id = self.outside.tasks.insert(task);
        self.hold_budget(&lineage);
        self.trace_sponsored(agent, &lineage, sponsor);
        self.traced(|tracer, now| tracer.arrive(Slot::Real(id.index()), &lineage, now));
        if joinable && lineage.standing != Standing::Unattributed {
            self.outside.by_request.entry(lineage.request).or_default().push(id);
        }
        let price = self.plan.agent(agent).price;
        self.charge_real(
            id.index(),
            Spend { unpriced: price.is_none_or(|price| price.task > 0).into(), ..Spend::default() },
        );
        self.set_real_turn(id, true);
        id
    }

    /// A real task was seen to start work, or its request to be turned away, which costs nothing.
    pub fn vouch_real(&mut self, id: Id, started: bool) {
        let Some(task) = self.outside.tasks.get(id).filter(|task| task.started.is_none()) else { return };
        let price = self.plan.agent(task.agent).price;
        let now_known = price.map_or(!started, |price| price.task > 0);
        let picos = price.filter(|_| started).map_or(0, |price| price.task.into());
        let task = &mut self.outside.tasks[id.index()];
        (task.started, task.reported) = (Some(started), task.reported || !started);
        self.charge_real(
            id.index(),
            Spend { picos, unpriced: 0_u64.wrapping_sub(now_known.into()), ..Spend::default() },
        );
        if !started {
            self.set_real_turn(id, false);
        }
    }

    /// Tokens that a real task has newly reported.
    pub fn spend_real(&mut self, now: Nanos, id: Id, usage: Usage) {
        let Some(&RealTask { agent, lineage, reported, .. }) = self.outside.tasks.get(id) else { return };
        self.enter(now);
        self.outside.tasks[id.index()].reported = true;
        self.outside.silent.insert(agent, None);
        let price = self.plan.agent(agent).price.unwrap_or_default();
        let gaps: Vec<_> = price.gaps(&usage).collect();
        if lineage.standing.is_measured() {
            self.ledger.agents[agent as usize].reporting += u64::from(!reported);
            self.ledger.tokens_cached += usage.cached;
            self.outside.shortfalls.extend(gaps.iter().map(|&gap| (agent, gap)));
        }
        let spend = Spend {
            picos: price.at_least(&usage).into(),
            tokens_in: usage.input,
            tokens_out: usage.output,
            unpriced: gaps.len() as u64,
            uncounted: 0,
        };
        self.charge_real(id.index(), spend);
        self.traced(|tracer, _| tracer.read_cache(Slot::Real(id.index()), usage.cached));
        self.reserve_budget(&lineage, price.at_most(&usage) - price.at_least(&usage));
    }

    /// A real task's reports can't be the whole of what it spent.
    pub fn doubt_real(&mut self, id: Id, why: Shortfall) {
        let Some(&RealTask { agent, lineage, arrivals_before, is_short: false, .. }) = self.outside.tasks.get(id)
        else {
            return;
        };
        // The agent behind the tool is one of ours, and is billed by itself.
        if why == Shortfall::AgentTool && self.outside.arrivals > arrivals_before {
            return;
        }
        if lineage.standing.is_measured() {
            self.outside.shortfalls.insert((agent, why));
        }
        if why == Shortfall::TotalOnly && !self.plan.thresholds.iter().any(|limit| limit.key().ends_with("tokens_out"))
        {
            return;
        }
        self.outside.tasks[id.index()].is_short = true;
        let is_unbounded = matches!(why, Shortfall::LastCallOnly | Shortfall::BetweenPolls | Shortfall::OneSided);
        if is_unbounded && self.budget_counts_tokens_of(agent) {
            let reason = super::unfinished::note_shortfall(&self.plan.agent(agent).name, why);
            let message = format!("The budget can't be measured. {reason}");
            self.stop_load(Stop::new(StopCause::Budget, message));
        }
        self.set_real_turn(id, true);
    }

    /// Takes a wait that was the driver's own, and no caller's, out of a request's latency and its real task's.
    pub fn discount(&mut self, attempt: Option<Id>, task: Option<Id>, wait: Nanos) {
        if let Some(task) = task.filter(|&task| self.outside.tasks.get(task).is_some()) {
            self.outside.tasks[task.index()].arrived += wait;
        }
        let attempt = attempt.and_then(|attempt| self.attempts.get(attempt));
        if let Some(Owner::Request(request)) = attempt.map(|attempt| self.calls[attempt.call].owner) {
            self.requests[request].due += wait;
        }
    }

    /// A real task's spending is known only between its turns, and only if it has reported all of it.
    pub fn set_real_turn(&mut self, id: Id, running: bool) {
        let is_known = |task: &RealTask| task.reported && !task.is_short && !running;
        let Some(task) = self.outside.tasks.get(id).filter(|task| task.settled != is_known(task)) else { return };
        let change = if task.settled { 1 } else { 0_u64.wrapping_sub(1) };
        let by_tokens = self.plan.agent(task.agent).price.is_some_and(|price| price.counts_tokens());
        self.outside.tasks[id.index()].settled ^= true;
        self.charge_real(
            id.index(),
            Spend { uncounted: change, unpriced: if by_tokens { change } else { 0 }, ..Spend::default() },
        );
    }

    /// The task has ended and `attempt` may go on, but more usage may come before [`Self::end_real`].
    pub fn deliver_real(&mut self, now: Nanos, id: Id, outcome: Outcome, attempt: Id) -> Picos {
        let Some(&RealTask { agent, lineage, arrived, spent, .. }) = self.outside.tasks.get(id) else { return 0 };
        self.enter(now);
        self.book_end(agent, &lineage, outcome, arrived);
        let taken_by = self.attempts.get(attempt).filter(|_| outcome == Outcome::Completed).map(|attempt| {
            match self.calls[attempt.call].owner {
                Owner::Task(task) => Some(self.tasks.id(task)),
                Owner::Request(_) => None,
            }
        });
        self.outside.tasks[id.index()].delivered = Some(Delivered { at: self.now, outcome, spent, taken_by });
        spent
    }

    /// What a task reported after its result went up is as useful as that result.
    fn credit_late_spending(&mut self, task: &RealTask, delivered: Delivered) {
        let Some(caller) = delivered.taken_by else { return };
        let late = task.spent - delivered.spent;
        if let Some(caller) = caller.filter(|&caller| self.tasks.get(caller).is_some()) {
            let caller = &mut self.tasks[caller.index()];
            caller.spent = caller.spent.saturating_add(late);
        } else if task.lineage.standing.is_measured() {
            self.ledger.useful += u128::from(late);
            self.ledger.useful_squares += (task.spent as f64).powi(2) - (delivered.spent as f64).powi(2);
        }
    }

    /// Returns what was spent on the task's result. `Unfinished` means that its end will never be seen.
    pub fn end_real(&mut self, now: Nanos, id: Id, outcome: Outcome) -> Picos {
        let Some(task) = self.outside.tasks.get(id) else { return 0 };
        // The model call that was under way is paid for, and never reported.
        if outcome == Outcome::Canceled && task.reported && !task.settled {
            self.doubt_real(id, Shortfall::Canceled);
        }
        self.enter(now);
        if !matches!(outcome, Outcome::Unfinished | Outcome::Errored) {
            self.set_real_turn(id, false);
        }
        let task = self.outside.tasks.remove(id.index());
        let (end, outcome) = task.delivered.map_or((self.now, outcome), |delivered| (delivered.at, delivered.outcome));
        self.traced(|tracer, _| tracer.end(Slot::Real(id.index()), outcome, end));
        if let Some(open) = self.outside.by_request.get_mut(&task.lineage.request) {
            open.retain(|other| *other != id);
            if open.is_empty() {
                self.outside.by_request.remove(&task.lineage.request);
            }
        }
        match task.delivered {
            Some(delivered) => self.credit_late_spending(&task, delivered),
            None => self.book_end(task.agent, &task.lineage, outcome, task.arrived),
        }
        self.repay(task.sponsor, outcome, task.spent, task.arrived);
        self.release_budget(&task.lineage, false);
        if outcome != Outcome::Rejected && task.started == Some(true) && !task.reported {
            self.doubt_budget(task.agent, if outcome == Outcome::Completed { SILENCE / 3 } else { SILENCE / 12 });
        }
        task.spent
    }

    /// Closes the books on real tasks that nobody watches any more.
    pub fn forget_real(&mut self, now: Nanos, tasks: impl Iterator<Item = Id>) {
        let progressed = self.progressed;
        tasks.for_each(|id| _ = self.end_real(now, id, Outcome::Unfinished));
        self.progressed = progressed;
    }

    pub(super) fn spent_by_open_real_tasks(&self) -> u128 {
        self.outside.tasks.values().map(|task| u128::from(task.spent)).sum()
    }

    pub(super) fn open_real(&self) -> impl Iterator<Item = (AgentId, Lineage)> {
        self.outside.tasks.values().filter(|task| task.delivered.is_none()).map(|task| (task.agent, task.lineage))
    }

    pub fn open_real_tasks(&self) -> usize {
        self.outside.tasks.len()
    }

    /// Whether a call from outside should be turned away, before the limit on tasks halts everything.
    pub fn is_crowded(&self) -> bool {
        self.tasks.len() + self.outside.tasks.len() >= crate::base::limits::LIVE_IN_FLIGHT * 9 / 10
    }

    /// A webhook or a resubscription, which only the driver sees.
    pub fn count_request(&mut self, lineage: &Lineage) {
        self.ledger.channels[lineage.via as usize].requests += u64::from(lineage.standing.is_measured());
    }

    fn charge_real(&mut self, index: u32, spend: Spend) {
        let task = &mut self.outside.tasks[index];
        task.spent = task.spent.saturating_add(spend.picos as Picos);
        let (agent, lineage) = (task.agent, task.lineage);
        self.book_spend(agent, &lineage, spend);
        self.traced(|tracer, _| tracer.spend(Slot::Real(index), spend));
    }

    fn budget_counts_tokens_of(&self, agent: AgentId) -> bool {
        let Some(budget) = self.plan.load.as_ref().map(|load| load.budget) else { return false };
        let by_tokens = self.plan.agent(agent).price.is_some_and(|price| price.counts_tokens());
        self.load.ended.is_none() && (budget.tokens.is_some() || budget.picos.is_some() && by_tokens)
    }

    /// A budget that depends on usage which never comes would never trip, so it stops the run.
    fn doubt_budget(&mut self, agent: AgentId, weight: u32) {
        if !self.budget_counts_tokens_of(agent) {
            return;
        }
        let Some(silent) = self.outside.silent.entry(agent).or_insert(Some(0)) else { return };
        *silent += weight;
        if *silent >= SILENCE {
            let name = &self.plan.agent(agent).name;
            let message = format!(
                "The budget can't be measured: `{name}` reports no token usage. Name its key with `usage`, or price it by `task`."
            );
            self.stop_load(Stop::new(StopCause::Budget, message));
        }
    }
}
