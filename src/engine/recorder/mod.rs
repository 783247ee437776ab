//! Takes the records that the other components emit, and keeps the run's ledger and traces. It decides nothing.

mod tracer;

pub use self::tracer::{TaskRef, Tracer};
use super::{Attribution, Lineage, Parent, arena::TaskIndex};
use crate::{
    base::units::{Nanos, Picos},
    record::{
        Activity, Attempts, ChannelCounters, Ledger, MOST_NAMES, ModelCounters, Outcome, Pace, RealCounters, Rows,
        Spend, ToolCounters, UsageSource,
    },
    scenario::{AgentId, ModelId, Plan},
};

pub struct Recorder {
    ledger: Ledger,
    tracer: Option<Box<Tracer>>,
    /// The end of the warm-up and of the duration.
    measured: (Nanos, Nanos),
    /// Tasks that wait for a slot or for a provider.
    queued: usize,
    waiting_on_machines: usize,
}

/// A task's row in the ledger's depths.
#[inline]
fn depth_row(lineage: &Lineage) -> usize {
    let is_unknown = matches!(lineage.attribution, Attribution::Unplaced | Attribution::Unattributed);
    if is_unknown { 0 } else { usize::from(lineage.depth) }
}

impl Recorder {
    pub fn new(plan: &Plan, traced_share: f64) -> Self {
        Self {
            ledger: Ledger::new(plan.agents.len(), plan.tools.len(), plan.models.len()),
            tracer: (traced_share > 0.0).then(|| Box::new(Tracer::new(traced_share))),
            measured: (0, Nanos::MAX),
            queued: 0,
            waiting_on_machines: 0,
        }
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// `None` if no request is traced.
    #[inline]
    pub fn tracer(&mut self) -> Option<&mut Tracer> {
        self.tracer.as_deref_mut()
    }

    // The measured stretch.

    pub fn measure(&mut self, from: Nanos, until: Nanos) {
        self.measured = (from, until);
    }

    #[inline]
    pub fn measured_from(&self) -> Nanos {
        self.measured.0
    }

    #[inline]
    pub fn measured_until(&self) -> Nanos {
        self.measured.1
    }

    /// The nearest time that is after the warm-up and within the duration.
    #[inline]
    pub fn clip(&self, time: Nanos) -> Nanos {
        time.max(self.measured.0).min(self.measured.1)
    }

    /// Moves the stretch and the arrivals so far, so that a pause is in no rate.
    pub fn postpone(&mut self, delay: Nanos) {
        self.measured = (self.measured.0 + delay, self.measured.1.saturating_add(delay));
        if let Some((first, last)) = &mut self.ledger.pace.dues {
            (*first, *last) = (*first + delay, *last + delay);
        }
    }

    pub fn stall(&mut self, lag: Nanos) {
        self.ledger.stalls.record(lag);
    }

    // Requests. Only measured ones are recorded.

    #[inline]
    pub fn request_offered(&mut self, due: Nanos) {
        self.ledger.offer(due);
    }

    /// `waited` is the component of the latency that went on the load's own answers.
    #[inline]
    pub fn request_ended(&mut self, now: Nanos, outcome: Outcome, due: Nanos, waited: Nanos, spent: Picos) {
        self.ledger.end_request(now, outcome, now.saturating_sub(due), waited);
        if outcome == Outcome::Completed {
            self.useful_spending(0, spent);
        }
    }

    /// What a completed request is known to have cost has gone from `before` to `after`.
    #[inline]
    pub fn useful_spending(&mut self, before: Picos, after: Picos) {
        self.ledger.useful += u128::from(after - before);
        self.ledger.useful_squares += (after as f64).powi(2) - (before as f64).powi(2);
    }

    #[inline]
    pub fn cohort(&mut self, now: Nanos, number: u64, due: Nanos, outcome: Outcome, was_refused: bool) {
        self.ledger.cohorts.record(number, due, outcome, now.saturating_sub(due));
        if was_refused {
            self.ledger.cohorts.record_refusal(number);
        }
    }

    #[inline]
    pub fn completion_in_window(&mut self) {
        self.ledger.window.completions += 1;
    }

    #[inline]
    pub fn pace(&mut self) -> &mut Pace {
        &mut self.ledger.pace
    }

    pub fn chunks(&mut self, count: u32) {
        self.ledger.chunks += u64::from(count);
    }

    pub fn first_chunk(&mut self, latency: Nanos) {
        self.ledger.first_chunk.record(latency);
    }

    pub fn interrupt(&mut self) {
        self.ledger.interrupts += 1;
    }

    // Calls.

    #[inline]
    pub fn count(&mut self, lineage: &Lineage, count: impl FnOnce(&mut Attempts)) {
        if lineage.is_measured() {
            count(&mut self.ledger.attempts);
        }
    }

    /// `None` during the warm-up.
    #[inline]
    pub fn channel(&mut self, lineage: &Lineage) -> Option<&mut ChannelCounters> {
        lineage.is_measured().then(|| &mut self.ledger.channels[lineage.via as usize])
    }

    // Tasks, of mocks and of real agents alike.

    #[inline(always)]
    pub fn task_arrived(&mut self, agent: AgentId, lineage: &Lineage) {
        if lineage.is_measured() {
            self.ledger.agents[agent as usize].tasks += 1;
            self.ledger.depth(depth_row(lineage)).tasks += 1;
        }
    }

    #[inline(always)]
    pub fn task_ended(&mut self, agent: AgentId, lineage: &Lineage, outcome: Outcome, latency: Nanos) {
        if lineage.is_measured() {
            self.ledger.end_task(agent as usize, depth_row(lineage), outcome, latency);
        }
    }

    /// The time that a completed task took in its own steps. That of the load's targets is the latency's base.
    #[inline]
    pub fn own_time(&mut self, lineage: &Lineage, time: Nanos) {
        if lineage.depth == 1 && matches!(lineage.attribution, Attribution::First | Attribution::Later) {
            self.ledger.own_time.0 += u128::from(time);
            self.ledger.own_time.1 += 1;
        }
    }

    pub fn spend(&mut self, now: Nanos, agent: AgentId, lineage: &Lineage, spend: Spend) {
        if !lineage.is_measured() {
            return;
        }
        self.ledger.agents[agent as usize].spend += spend;
        self.ledger.depth(depth_row(lineage)).spend += spend;
        self.ledger.timeline.at(now).picos += spend.picos;
        if let Some(request) = lineage.known_request().filter(|_| spend.tokens() > 0) {
            self.ledger.cohorts.record_tokens(request, spend.tokens());
        }
        match lineage.attribution {
            Attribution::First => self.ledger.base += spend,
            Attribution::Unattributed => self.ledger.unattributed += spend.picos,
            _ => {}
        }
    }

    /// Spending that is in no request. `likely` is the lineage of a task that may have caused it, which decides its rows.
    pub fn spend_unjoined(&mut self, now: Nanos, agent: Option<AgentId>, likely: &Lineage, spend: Spend) {
        if !likely.is_measured() {
            return;
        }
        match agent {
            Some(agent) => self.spend(now, agent, likely, spend),
            None => {
                self.ledger.unowned += spend;
                self.ledger.timeline.at(now).picos += spend.picos;
            }
        }
        if agent.is_none() || likely.attribution != Attribution::Unattributed {
            self.ledger.unattributed += spend.picos;
        }
    }

    pub fn cache_read(&mut self, task: Option<TaskRef>, lineage: &Lineage, tokens: u64) {
        if lineage.is_measured() {
            self.ledger.tokens_cached += tokens;
        }
        if let Some((tracer, task)) = self.tracer().zip(task) {
            tracer.cache_read(task, tokens);
        }
    }

    /// `None` during the warm-up.
    #[inline]
    pub fn tool(&mut self, tool: u32, lineage: &Lineage) -> Option<&mut ToolCounters> {
        lineage.is_measured().then(|| &mut self.ledger.tools[tool as usize])
    }

    /// The same for a real server's tool. Past a number of names, the rest count under that of its tap.
    pub fn tapped_tool(&mut self, tap: u32, name: &str, lineage: &Lineage) -> Option<&mut ToolCounters> {
        let all = &self.ledger.tapped_tools;
        if all.len() >= MOST_NAMES && !all.contains_key(name) {
            return self.tool(tap, lineage);
        }
        lineage.is_measured().then(|| self.ledger.tapped_tools.entry(name.to_owned()).or_default())
    }

    // Models.

    /// `None` during the warm-up.
    #[inline]
    pub fn model(&mut self, model: ModelId, lineage: &Lineage) -> Option<&mut ModelCounters> {
        lineage.is_measured().then(|| &mut self.ledger.models[model as usize])
    }

    /// A model's limits have let a call of this many tokens through.
    pub fn model_admitted(&mut self, now: Nanos, model: ModelId, lineage: &Lineage, tokens: u64) {
        if let Some(counters) = self.model(model, lineage) {
            counters.admitted_calls += 1;
            counters.admitted_tokens += tokens;
            counters.last_admitted = now;
        }
    }

    /// A call was refused, with HTTP 429 or with another error.
    pub fn model_refused(&mut self, model: ModelId, lineage: &Lineage, is_rate_limit: bool) {
        if let Some(ModelCounters { counts, .. }) = self.model(model, lineage) {
            *(if is_rate_limit { &mut counts.rate_limited } else { &mut counts.errored }) += 1;
        }
    }

    pub fn model_answered(
        &mut self,
        model: ModelId,
        agent: Option<AgentId>,
        lineage: &Lineage,
        first_token: Option<Nanos>,
        latency: Nanos,
    ) {
        let Some(counters) = self.model(model, lineage) else { return };
        counters.counts.calls += 1;
        counters.latency.record(latency);
        if let Some(time) = first_token {
            counters.first_token.record(time);
        }
        if let Some(agent) = agent {
            self.ledger.agents[agent as usize].model_calls += 1;
        }
    }

    // Real agents.

    pub fn real(&mut self, agent: AgentId) -> &mut RealCounters {
        self.ledger.real.entry(agent).or_default()
    }

    pub fn usage_source(&self, agent: AgentId) -> Option<UsageSource> {
        self.ledger.real.get(&agent)?.source
    }

    /// Remembers spending that a better source would replace.
    pub fn book(&mut self, agent: AgentId, source: UsageSource, lineage: &Lineage, spend: Spend, cached: u64) {
        if lineage.is_measured() {
            let is_unattributed = source == UsageSource::Spans || lineage.attribution == Attribution::Unattributed;
            let is_base = lineage.attribution == Attribution::First;
            self.real(agent).book(Rows { source, depth: depth_row(lineage), is_base, is_unattributed }, spend, cached);
        }
    }

    /// From now on, a mock's task is doing this.
    #[inline]
    pub fn activity(&mut self, now: Nanos, task: TaskIndex, activity: Activity) {
        if let Some(tracer) = self.tracer() {
            tracer.activity(task, activity, now);
        }
    }

    pub fn real_task_reported(&mut self, agent: AgentId) {
        self.ledger.agents[agent as usize].reporting += 1;
    }

    pub fn task_behind_real(&mut self, parent: Parent) {
        self.ledger.behind_real += 1;
        if let Parent::Nobody = parent {
            self.ledger.unjoined_tasks += 1;
        }
    }

    // Slots and queues. Busy time is the sum of the ends less the sum of the starts.

    #[inline]
    pub fn slot_taken(&mut self, now: Nanos, agent: AgentId) {
        self.ledger.agents[agent as usize].busy -= i128::from(self.clip(now));
    }

    #[inline]
    pub fn slot_freed(&mut self, now: Nanos, agent: AgentId) {
        self.ledger.agents[agent as usize].busy += i128::from(self.clip(now));
    }

    #[inline]
    pub fn slot_wait(&mut self, agent: AgentId, lineage: &Lineage, waited: Nanos) {
        if lineage.is_measured() {
            self.ledger.agents[agent as usize].queue.record(waited);
        }
    }

    pub fn queue_joined(&mut self, now: Nanos, task: TaskIndex) {
        self.queued += 1;
        self.activity(now, task, Activity::Queue);
    }

    pub fn queue_left(&mut self) {
        self.queued -= 1;
    }

    pub fn queued(&self) -> usize {
        self.queued + self.waiting_on_machines
    }

    pub fn set_waiting_on_machines(&mut self, count: usize) {
        self.waiting_on_machines = count;
    }
}

/// Counts a task that is still open as unfinished, in a copy of the ledger.
pub fn count_unfinished(ledger: &mut Ledger, agent: AgentId, lineage: &Lineage) {
    if lineage.is_measured() {
        ledger.agents[agent as usize].outcomes.unfinished += 1;
        ledger.depths[depth_row(lineage)].outcomes.unfinished += 1;
    }
}
