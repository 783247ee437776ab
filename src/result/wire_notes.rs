//! Notes on what a run saw on the wire.

use std::collections::BTreeSet;

use super::{Multipliers, RunResult};
use crate::{
    base::{
        text::{counted, duration},
        units::{MILLISECOND, Nanos},
    },
    record::{Observed, UsageSource},
};

impl RunResult {
    pub(super) fn note_wire(&mut self, observed: &Observed, has_load: bool) {
        let counts = observed.counts;
        if counts.buffered * 2 > counts.streams {
            self.notes.push(
                "Most streams delivered all their events at once, at the end: a proxy seems to buffer them.".to_owned(),
            );
        }
        if counts.broken > 0 {
            let (broken, resumed) = (counted(counts.broken, "broken stream"), counts.resumed);
            self.notes.push(format!("{broken} ended before the task did; {resumed} resumed by task id."));
        }
        if counts.stale_connections > 0 {
            self.notes.push(format!(
                "{} went out again, since the server had closed the connection or refused the stream before reading it.",
                counted(counts.stale_connections, "send")
            ));
        }
        if counts.stray_appends > 0 {
            let chunks = counted(counts.stray_appends, "chunk");
            self.notes.push(format!(
                "Protocol violation: {chunks} appended to an artifact that was never started. The text was kept."
            ));
        }
        if observed.early_replies > 0 {
            let time = |ms: Option<f64>| duration((ms.unwrap_or(0.0) * MILLISECOND as f64) as Nanos);
            self.notes.push(format!(
                "{} came back before the task had ended. hopmeter polled for the end, which added less than {} to the mean latency, and {} to any.",
                counted(observed.early_replies, "send"),
                time(observed.last_poll_gap.mean_ms()),
                time(observed.last_poll_gap.quantiles_ms(&[1.0]).first().copied()),
            ));
        }
        if observed.silent_streams > 0 {
            self.notes.push(format!(
                "Protocol violation: {} stayed open and silent after a message. That message was taken for the answer.",
                counted(observed.silent_streams, "stream")
            ));
        }
        if observed.reauthorized > 0 {
            self.notes.push(format!(
                "{} got HTTP 401 and went out again with a new OAuth token. The latency includes the wait for it.",
                counted(observed.reauthorized, "request")
            ));
        }
        if observed.message_streams > 0 {
            self.notes.push(format!(
                "Protocol violation: {} held several messages and no task. Each was timed to its last message, but the official clients stop at the first.",
                counted(observed.message_streams, "stream")
            ));
        }
        self.note_uncalled(observed, has_load);
        self.note_services(observed);
        let untraced: Vec<_> = observed.lineage.iter().filter(|(_, count)| count.untraced > 0).collect();
        if has_load && !untraced.is_empty() {
            let places: Vec<_> = untraced
                .iter()
                .take(5)
                .map(|(agent, count)| format!("{agent} ({})", counted(count.untraced, "task")))
                .collect();
            self.notes.push(format!(
                "Trace context was dropped on the way to {}. Their depth is unknown and their cost unattributed; have the caller forward `traceparent`.",
                places.join(", ")
            ));
        }
    }

    fn note_services(&mut self, observed: &Observed) {
        let list = |names: &BTreeSet<String>| names.iter().take(5).cloned().collect::<Vec<_>>().join("`, `");
        let advice = "Give each a table under [agents] with its `url`, named as its `service.name` is.";
        if observed.services_of_target.len() > 1 {
            let services = list(&observed.services_of_target);
            self.notes.push(format!(
                "The spans of `{services}` were all counted for one agent, so the multipliers are unknown. {advice}"
            ));
            self.multipliers = Multipliers::default();
        }
        if !observed.unknown_services.is_empty() {
            let services = list(&observed.unknown_services);
            self.notes.push(format!(
                "The model calls in the spans of `{services}` are no agent's, and are left out. {advice}"
            ));
            if self.agents.values().any(|agent| agent.real && agent.usage_source < Some(UsageSource::Model)) {
                self.make_totals_lower_bounds();
            }
        }
    }

    /// A client that turns a card down tells only its own model, which then answers as if all were well.
    fn note_uncalled(&mut self, observed: &Observed, has_load: bool) {
        let was_called = |name: &String| {
            observed.lineage.contains_key(name)
                || !has_load && self.agents.get(name).is_some_and(|agent| agent.row.tasks > 0)
        };
        let uncalled: Vec<_> = observed.cards_read.iter().filter(|name| !was_called(name)).take(5).cloned().collect();
        if !uncalled.is_empty() {
            self.notes.push(format!(
                "The card of `{}` was read, and no task followed. If an agent was meant to call it, see that agent's log: its client may have refused the card, or its model chosen not to delegate.",
                uncalled.join("`, `")
            ));
        }
    }
}
