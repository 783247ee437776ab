//! Real agents' calls to models and tools: whether each may start, how long a mock takes over it, and its bill.

use super::{
    ExternalTasks,
    billing::ONE_LESS,
    join::{CallKind, Join, Joined, OutsideCaller},
    service_types::*,
    waits::Wait,
};
use crate::{
    base::{limits, random::Purpose, units::Nanos},
    engine::{
        BudgetStop, LoadStatus, ServiceCallId, Sink, StopReason,
        context::{Context, Deferred},
        shared::{Headroom, Provider},
    },
    record::{MOST_NAMES, Spend, UsageSource},
    scenario::{AgentId, Budget, Dist, ModelId, ToolId},
};

/// What a mock writes if its table doesn't say.
const USUAL_TOKENS_OUT: u64 = 100;

pub struct ServiceCall {
    join: Join,
    began: Nanos,
    /// What it took of its model's limit.
    tokens: u64,
}

impl ExternalTasks {
    /// The budgets that are kept here for a model: its own, and the load's if nothing paces that. Each is with its place.
    fn budgets<S: Sink>(cx: &Context<S>, model: ModelId) -> [(usize, Budget); 2] {
        let of_load = cx.plan.load.as_ref().filter(|_| !cx.budget.is_set()).map(|load| load.budget);
        [(model as usize, cx.plan.model(model).budget), (cx.plan.models.len(), of_load.unwrap_or_default())]
    }

    fn set_call_waiting<S: Sink>(&mut self, cx: &mut Context<S>, join: &Join, begins: bool) {
        match (join.agent, join.task) {
            (_, Joined::Own(task)) => self.set_waiting(cx, task, Wait::Service, begins),
            (Some(agent), _) => self.set_some_waiting(cx, agent, begins),
            (None, _) => {}
        }
    }

    fn open_call<S: Sink>(&mut self, cx: &mut Context<S>, join: Join, tokens: u64) -> ServiceCallId {
        self.set_call_waiting(cx, &join, true);
        self.service_calls.insert(ServiceCall { join, began: cx.now, tokens })
    }

    fn close_call<S: Sink>(&mut self, cx: &mut Context<S>, id: ServiceCallId) -> ServiceCall {
        let call = self.service_calls.remove(id.index());
        self.set_call_waiting(cx, &call.join, false);
        cx.progressed = cx.now;
        call
    }

    pub fn begin_model_call<S: Sink>(
        &mut self,
        cx: &mut Context<S>,
        load: &LoadStatus,
        provider: &mut Provider,
        caller: OutsideCaller,
        request: ModelRequest,
    ) -> (Result<Admitted, Refusal>, [Option<Headroom>; 2]) {
        let (plan, budgets) = (cx.plan.clone(), Self::budgets(cx, request.model));
        let model = plan.model(request.model);
        let is_spent = cx.budget.is_spent()
            || self.has_unpriced_budget
            || budgets.iter().any(|(place, budget)| self.allowances[*place].reached(*budget).is_some());
        if !is_spent && budgets.iter().any(|(place, budget)| self.allowances[*place].may_be_taken(*budget)) {
            return (Err(Refusal::NotYet), [None; 2]);
        }
        let join = self.join(cx, load, caller, CallKind::Model(request.model));
        self.has_model_calls = true;
        if let Some(agent) = join.agent {
            self.use_source(cx, agent, UsageSource::Model);
        }
        let key = cx.root.to(Purpose::OutsideCall).at(self.outside_calls);
        let is_mock = model.upstream.is_none();
        let draw = |dist: &Option<Dist>, purpose| {
            dist.as_ref().filter(|_| is_mock).map(|dist| dist.count(key.to(purpose), limits::TOKENS))
        };
        let tokens_in = draw(&model.tokens_in, Purpose::TokensIn).unwrap_or(request.tokens_in);
        let wanted = match request.tokens_out {
            Some(0) => 0,
            fixed => draw(&model.tokens_out, Purpose::TokensOut).or(fixed).unwrap_or(USUAL_TOKENS_OUT),
        };
        let tokens_out = wanted.min(request.most_tokens_out.unwrap_or(u64::MAX));

        let refusal = match model.faults.error(0, cx.now, key) {
            _ if is_spent => Some(Refusal::Budget),
            Some(fault) => Some(Refusal::Fault(fault.status)),
            None => provider.try_take(model, tokens_in + tokens_out, cx.now).err().map(Refusal::RateLimit),
        };
        let headroom = provider.headroom(model, cx.now);
        if let Some(counters) = cx.recorder.model(request.model, &join.lineage) {
            counters.counts.attempts += 1;
            if is_spent {
                counters.over_budget += 1;
            }
        }
        if let Some(refusal) = refusal {
            let is_rate_limit = matches!(refusal, Refusal::RateLimit(_) | Refusal::Fault(Some(429)));
            cx.recorder.model_refused(request.model, &join.lineage, is_rate_limit);
            return (Err(refusal), headroom);
        }

        for (place, _) in budgets {
            self.allowances[place].begin_call();
        }
        // Until it ends, its bill is unknown.
        self.charge_model(cx, request.model, &join, Spend { unpriced: 1, uncounted: 1, ..Spend::default() }, 0);
        let (before, writing) = if is_mock { model.times(key, tokens_out) } else { (0, 0) };
        let [first_token_at, end_at] =
            [before, before.saturating_add(writing)].map(|time| model.faults.finish(0, cx.now, time));
        let id = self.open_call(cx, join, tokens_in + tokens_out);
        (
            Ok(Admitted { id, key, tokens_in, tokens_out, is_capped: tokens_out < wanted, first_token_at, end_at }),
            headroom,
        )
    }

    fn charge_model<S: Sink>(&mut self, cx: &mut Context<S>, model: ModelId, join: &Join, spend: Spend, cached: u64) {
        self.charge_call(cx, join, spend, cached);
        if let Some(counters) = cx.recorder.model(model, &join.lineage) {
            counters.spend += spend;
            counters.tokens_cached += cached;
        }
    }

    pub fn end_model_call<S: Sink>(&mut self, cx: &mut Context<S>, provider: &mut Provider, ended: &ModelCallEnd<'_>) {
        let &ModelCallEnd { id, model, end, first_token_at, ref bill } = ended;
        let ServiceCall { join, began, tokens } = self.close_call(cx, id);
        let mut spend = bill.spend();
        spend += Spend { unpriced: ONE_LESS, uncounted: ONE_LESS, ..Spend::default() };
        self.charge_model(cx, model, &join, spend, bill.usage.cached);
        provider.correct(cx.plan.model(model), tokens, bill.tokens_at_most, cx.now);
        cx.recorder.model_admitted(began, model, &join.lineage, bill.tokens_at_most);
        self.count_in_budgets(cx, model, &join, bill);
        match end {
            CallEnd::Answered => {
                let first_token = first_token_at.map(|at| at.saturating_sub(began));
                cx.recorder.model_answered(model, join.agent, &join.lineage, first_token, cx.now - began);
                if let Some(agent) = join.agent.filter(|_| join.lineage.is_measured()) {
                    *cx.recorder.real(agent).models.entry(model).or_default() += bill.one_call();
                }
            }
            CallEnd::RateLimited | CallEnd::Errored => {
                cx.recorder.model_refused(model, &join.lineage, end == CallEnd::RateLimited)
            }
            CallEnd::Cut => {}
        }
        let Some(counters) = cx.recorder.model(model, &join.lineage) else { return };
        if end == CallEnd::Cut {
            counters.counts.cut += 1;
        }
        if end == CallEnd::Answered && !bill.is_short && bill.usage.output == 0 {
            counters.counts.without_output += 1;
        }
        if let Some(price) =
            bill.price.filter(|_| counters.prices.len() < MOST_NAMES && !counters.prices.contains_key(bill.name))
        {
            counters.prices.insert(bill.name.to_owned(), price);
        }
        if bill.lacks_price && counters.unpriced.len() < MOST_NAMES && !counters.unpriced.contains(bill.name) {
            counters.unpriced.insert(bill.name.to_owned());
        }
    }

    fn count_in_budgets<S: Sink>(&mut self, cx: &mut Context<S>, model: ModelId, join: &Join, bill: &ModelBill<'_>) {
        cx.spend_budget(join.request(), bill.for_budget());
        for (place, budget) in Self::budgets(cx, model) {
            self.allowances[place].end_call(bill.for_budget());
            if let Some(reached) = self.allowances[place].reached(budget) {
                cx.deferred.push(Deferred::StopLoad(StopReason::Budget(reached)));
            }
        }
        self.stop_if_unpriced(cx, cx.plan.model(model).budget, bill);
    }

    /// A budget in dollars would never be reached.
    fn stop_if_unpriced<S: Sink>(&mut self, cx: &mut Context<S>, own: Budget, bill: &ModelBill<'_>) {
        let is_in_dollars = own.picos.or(cx.plan.load.as_ref().and_then(|load| load.budget.picos)).is_some();
        if is_in_dollars && bill.lacks_price && bill.price.is_none() {
            self.has_unpriced_budget = true;
            cx.deferred.push(Deferred::StopLoad(StopReason::Budget(BudgetStop::NoPrice)));
        }
    }

    /// A model call that an agent's span tells of.
    pub fn add_span<S: Sink>(&mut self, cx: &mut Context<S>, load: &LoadStatus, agent: AgentId, bill: &ModelBill<'_>) {
        let join = self.join(cx, load, OutsideCaller { agent: Some(agent), context: None }, CallKind::Span);
        if join.lineage.is_measured() {
            cx.recorder.real(agent).in_spans += bill.one_call();
        }
        if self.use_source(cx, agent, UsageSource::Spans) {
            self.charge_call(cx, &join, bill.spend(), bill.usage.cached);
            cx.recorder.book(agent, UsageSource::Spans, &join.lineage, bill.spend(), bill.usage.cached);
            cx.spend_budget(None, self.late_spans.beyond_reported(agent, bill.for_budget()));
            self.stop_if_unpriced(cx, Budget::default(), bill);
        }
    }

    pub fn begin_tool_call<S: Sink>(
        &mut self,
        cx: &mut Context<S>,
        load: &LoadStatus,
        caller: OutsideCaller,
        tool: ToolId,
    ) -> ToolStart {
        let (plan, join) = (cx.plan.clone(), self.join(cx, load, caller, CallKind::Tool(tool)));
        let (tool, key) = (plan.tool(tool), cx.root.to(Purpose::OutsideCall).at(self.outside_calls));
        let fault = tool.faults.error(0, cx.now, key).map(|fault| fault.status);
        let work = if tool.upstream.is_none() { tool.work.time(key.to(Purpose::Work)) } else { 0 };
        let end_at = if fault.is_none() { tool.faults.finish(0, cx.now, work) } else { cx.now };
        ToolStart { id: self.open_call(cx, join, 0), end_at, fault }
    }

    pub fn end_tool_call<S: Sink>(&mut self, cx: &mut Context<S>, ended: &ToolCallEnd<'_>) {
        let (plan, ServiceCall { join, began, .. }) = (cx.plan.clone(), self.close_call(cx, ended.id));
        let (tool, latency) = (plan.tool(ended.tool), cx.now - began);
        let spend = Spend { picos: if ended.was_made { tool.price.into() } else { 0 }, ..Spend::default() };
        self.charge_call(cx, &join, spend, 0);
        cx.spend_budget(join.request(), spend);
        let counters = match tool.upstream {
            Some(_) => cx.recorder.tapped_tool(ended.tool, ended.name, &join.lineage),
            None => cx.recorder.tool(ended.tool, &join.lineage),
        };
        let Some(counters) = counters else { return };
        counters.calls += 1;
        counters.picos += spend.picos;
        match ended.end {
            CallEnd::Answered => counters.latency.record(latency),
            CallEnd::Cut => {}
            CallEnd::RateLimited | CallEnd::Errored => counters.errored += 1,
        }
        if let Some(real) = join.agent.map(|agent| cx.recorder.real(agent)).filter(|real| real.tools.len() < MOST_NAMES)
        {
            *real.tools.entry(ended.name.to_owned()).or_default() += 1;
        }
    }

    pub fn open_service_calls(&self) -> usize {
        self.service_calls.len()
    }
}
