//! The rows of models, and what metering shows of a real agent.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AgentRow, Bill, Compute, Heading, ReplicaLabel, summarize::HistogramStore};
use crate::{
    base::{
        text::{count, counted},
        units::{ratio, seconds},
    },
    record::{Ledger, ModelCalls, ModelCounters, Percentiles, PriceUsed, RealCounters, UsageSource},
};

/// Figures that need a join are given only if this share of the tasks had one. The rest may be the slow ones.
const ENOUGH_JOINED: f64 = 0.9;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelRow {
    /// It is a tap on a real provider.
    pub real: bool,
    #[serde(flatten)]
    pub counts: ModelCalls,
    #[serde(flatten)]
    pub bill: Bill,
    pub tokens_cached: u64,
    /// Of answered calls.
    pub latency_ms: Percentiles,
    /// A tap sees this only in streams.
    pub first_token_ms: Percentiles,
    /// The share of `limits.requests` and of `limits.tokens` that was used.
    pub requests_utilization: Option<f64>,
    pub tokens_utilization: Option<f64>,
    /// By the name that real agents' calls were answered under.
    pub prices: BTreeMap<String, PriceUsed>,
    /// Of its server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compute: Option<Compute>,
}

impl ModelRow {
    /// Of the limit that is nearest.
    pub fn utilization(&self) -> Option<f64> {
        self.requests_utilization.into_iter().chain(self.tokens_utilization).reduce(f64::max)
    }
}

/// The processes of an agent that hopmeter started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProcessRow {
    /// Processor time from the start of the run, and that as a number of cores.
    pub cpu_s: f64,
    pub cores: f64,
    pub peak_memory_mb: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ModelLabel {
    pub name: String,
    pub real: bool,
    pub requests_per_s: Option<f64>,
    pub tokens_per_s: Option<f64>,
    #[serde(default)]
    pub replica: ReplicaLabel,
}

impl Ledger {
    pub(super) fn model_rows(&self, heading: &Heading, store: &mut HistogramStore) -> IndexMap<String, ModelRow> {
        let mut rows = IndexMap::new();
        for (label, counters) in heading.models.iter().zip(&self.models) {
            // Calls go on while the last requests drain.
            let (start, end) = if self.offered > 0 { (self.window.start, self.window.end) } else { (0, 0) };
            let time = seconds(end.max(counters.last_admitted).saturating_sub(start));
            let used = |amount: u64, per_s: Option<f64>| ratio(amount as f64, per_s? * time);
            let row = ModelRow {
                real: label.real,
                counts: counters.counts,
                bill: counters.spend.bill(),
                tokens_cached: counters.tokens_cached,
                latency_ms: store.put(format_args!("models.{}.latency_ms", label.name), &counters.latency),
                first_token_ms: store.put(format_args!("models.{}.first_token_ms", label.name), &counters.first_token),
                requests_utilization: used(counters.admitted_calls, label.requests_per_s),
                tokens_utilization: used(counters.admitted_tokens, label.tokens_per_s),
                prices: counters.prices.clone(),
                compute: None,
            };
            rows.insert(label.name.clone(), row);
        }
        rows
    }

    /// Spans that were sampled, or that never came, leave a bill short.
    pub(super) fn allow_for_missing_spans(&mut self) {
        for (&agent, real) in self.real.iter().filter(|(_, real)| real.source == Some(UsageSource::Spans)) {
            let Some(counters) = self.agents.get_mut(agent as usize) else { continue };
            if counters.outcomes.unfinished > 0 || real.in_spans.calls < counters.outcomes.completed {
                (counters.spend.unpriced, counters.spend.uncounted) = (1, 1);
            }
        }
    }

    /// Whether an agent's own model calls are counted, so that its bill is known however it delegates.
    pub(super) fn is_metered(&self) -> bool {
        self.real.values().any(|real| real.source > Some(UsageSource::Reported))
    }

    /// Whether some agent worked on tasks that passed through no tap.
    pub(super) fn has_unseen_tasks(&self) -> bool {
        self.real.values().any(|real| real.unseen > 0)
    }

    pub(super) fn knows_own_time(&self) -> bool {
        self.own_time.1 > 0 && self.own_time.1 as f64 >= ENOUGH_JOINED * self.requests.completed as f64
    }

    pub(super) fn add_metering(&self, row: &mut AgentRow, agent: usize, heading: &Heading, store: &mut HistogramStore) {
        let calls = self.agents[agent].model_calls;
        row.model_calls = (!row.real).then_some(calls);
        let Some(real) = self.real.get(&(agent as u32)) else { return };
        row.usage_source = real.source;
        row.tools = real.tools.clone();
        for (&model, usage) in &real.models {
            row.models.extend(heading.models.get(model as usize).map(|label| (label.name.clone(), *usage)));
        }
        for (&callee, tasks) in &real.callees {
            row.callees.extend(heading.agents.get(callee as usize).map(|label| (label.name.clone(), *tasks)));
        }
        match real.source {
            Some(UsageSource::Model) => {
                row.model_calls = Some(calls);
                row.overhead_ms = if real.overhead.count() as f64
                    >= ENOUGH_JOINED * row.row.outcomes.completed.max(1) as f64
                {
                    Some(store.put(format_args!("agents.{}.overhead_ms", heading.agents[agent].name), &real.overhead))
                } else {
                    self.mean_overhead(real, row).map(|mean| Percentiles { mean: Some(mean), ..Percentiles::default() })
                };
            }
            Some(UsageSource::Spans) => row.model_calls = Some(real.in_spans.calls),
            _ => {}
        }
    }

    /// By Little's law, the mean needs only how many tasks were open and how many waited, and no join.
    fn mean_overhead(&self, real: &RealCounters, row: &AgentRow) -> Option<f64> {
        let share = ratio(real.idle_time as f64, real.open_time as f64)?;
        let has_unknown_callers = self.unjoined_tasks > 0 || self.has_unseen_tasks();
        Some(share * row.row.latency_ms.mean?).filter(|_| !has_unknown_callers)
    }

    pub(super) fn metering_notes(&self, heading: &Heading) -> Vec<String> {
        let mut notes = Vec::new();
        for (label, counters) in heading.models.iter().zip(&self.models) {
            notes.extend(model_notes(label, counters));
        }
        for (&agent, real) in &self.real {
            let Some((label, counters)) = heading.agents.get(agent as usize).zip(self.agents.get(agent as usize))
            else {
                continue;
            };
            let (name, in_spans) = (&label.name, real.in_spans.tokens_in + real.in_spans.tokens_out);
            if real.unseen > 0 {
                notes.push(format!(
                    "`{name}` is called directly, so its cost is counted but its tasks and times are not. To see those, have its caller use /agents/{name} on hopmeter's port."
                ));
            }
            match real.source {
                Some(UsageSource::Model) if in_spans as f64 > 1.05 * counters.spend.tokens() as f64 => notes.push(format!(
                    "The spans of `{name}` hold {} tokens, and the model endpoint saw {}. Its other calls go elsewhere, and are not in the bill.",
                    count(in_spans),
                    count(counters.spend.tokens())
                )),
                Some(UsageSource::Spans) if real.in_spans.calls < counters.outcomes.completed => notes.push(format!(
                    "The spans of `{name}` hold fewer model calls than it completed tasks, so its tokens and cost are a lower bound. Turn its sampling off."
                )),
                _ => {}
            }
        }
        notes
    }
}

fn model_notes(label: &ModelLabel, counters: &ModelCounters) -> Vec<String> {
    let (name, mut notes) = (&label.name, Vec::new());
    if !counters.unpriced.is_empty() {
        let names: Vec<_> = counters.unpriced.iter().take(3).map(String::as_str).collect();
        notes.push(format!(
            "A price is missing for `{}`. Give `input`, `output` and any `cached` or `cache_write` in `models.{name}.price`, or use --price-input and the like.",
            names.join("`, `")
        ));
    }
    if label.real && counters.spend.uncounted > 0 {
        notes.push(format!(
            "{} to the model `{name}` ended with no usage, as when a stream is cut, so its tokens and cost are a lower bound.",
            counted(counters.spend.uncounted, "call")
        ));
    }
    let refused = counters.counts.rate_limited + counters.counts.errored;
    if refused > 0 && !counters.prices.is_empty() {
        notes.push(format!(
            "{} to the model `{name}` failed or got HTTP 429. A real agent's wait before it tries again counts as its overhead.",
            counted(refused, "call")
        ));
    }
    if counters.over_budget > 0 {
        let calls = counted(counters.over_budget, "call");
        notes.push(format!("{calls} to the model `{name}` got HTTP 402, to keep to the budget."));
    }
    if !label.real && counters.prices.values().any(|price| price.listed) {
        notes.push(format!(
            "The model `{name}` is a mock, so nothing was paid. The cost is that of its made-up tokens at list prices."
        ));
    }
    notes
}
