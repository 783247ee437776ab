//! Asks for a task by its id: when the engine says so, when a reply left it running, and for its usage.

use std::time::Duration;

use super::{exchange::Failure, order::Errand, watch::Source};
use crate::{
    a2a::{ErrorKind, Fault, GetTaskRequest, Operation, Request},
    base::units::Nanos,
    http::{Incoming, retry_after},
};

/// One failed poll says nothing of a real agent's task, so only this many in a row end the attempt.
const MOST_FAILED_POLLS: u8 = 3;
/// After this many tasks with no usage on them, an agent is taken to keep none there.
const MOST_FRUITLESS_LOOKUPS: u32 = 3;
const OTHER_REPLICA: &str = ". A poll may go over a new connection, and so to another replica or worker: give them one task store, or use --via stream";
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

impl Errand {
    async fn get_task(&self) -> Result<Incoming, Failure> {
        let get = || Request::GetTask(GetTaskRequest { id: self.link.watch().task_id.clone(), ..Default::default() });
        self.send(false, get).await
    }

    pub async fn poll(&self) -> Result<(), Failure> {
        let not_before = self.link.watch().more.as_ref().map_or(0, |more| more.poll_after);
        if not_before > self.worker.hub.now() {
            self.worker.sleep_until(not_before).await;
            if !self.link.is_wanted(&self.worker.hub) {
                return Ok(());
            }
        }
        let mut is_put_off = false;
        let polled = match self.get_task().await {
            Ok(mut incoming) => {
                is_put_off = incoming.head.status == 429 || retry_after(&incoming.head.headers).is_some();
                self.take_reply(&mut incoming, Operation::GetTask, Source::Reply).await
            }
            Err(failure) => Err(failure),
        };
        let Err(mut failure) = polled else {
            self.link.watch().failed_polls = 0;
            return Ok(());
        };
        // An agent that asks for patience gets it, until the attempt's timeout.
        if !is_put_off {
            self.link.watch().failed_polls += 1;
        }
        let may_mend = self.link.watch().failed_polls < MOST_FAILED_POLLS
            && self.is_real()
            && failure.fault.kind.is_none_or(|kind| kind == ErrorKind::Internal)
            && self.check_followable().is_ok();
        if !may_mend {
            if failure.fault.kind == Some(ErrorKind::TaskNotFound) && self.is_real() {
                failure.fault.detail.push_str(OTHER_REPLICA);
            }
            return Err(failure);
        }
        let fault = Fault { cause: format!("poll: {}", failure.fault.cause), ..failure.fault };
        self.link.note_error(&self.worker, &fault);
        self.link.report(&self.worker);
        if let (true, Some(more)) = (is_put_off, &mut self.link.watch().more) {
            let pause = self.worker.hub.plan.call(self.envelope.call).poll_every;
            more.poll_after = more.poll_after.max(self.worker.hub.now() + pause);
        }
        Ok(())
    }

    /// The specification lets a send return before the turn is over.
    pub async fn follow_early_reply(&self, sent: Nanos) -> Result<(), Failure> {
        if self.envelope.lineage.standing.is_measured() {
            self.worker.observed.borrow_mut().early_replies += 1;
        }
        self.poll_to_end(sent).await
    }

    /// Polls, outside the engine's policy, for as long as the turn lasts and the attempt is wanted.
    pub async fn poll_to_end(&self, sent: Nanos) -> Result<(), Failure> {
        let hub = &self.worker.hub;
        let pace = hub.real(self.envelope.agent).map(|real| &real.poll_pace);
        let longest_gap = hub.plan.call(self.envelope.call).poll_every;
        let mut seen_running;
        loop {
            let now = hub.now();
            seen_running = now;
            let is_failing = self.link.watch().failed_polls > 0;
            let gap = pace.filter(|_| !is_failing).map_or(longest_gap, |pace| pace.gap(now - sent).min(longest_gap));
            self.worker.sleep_until(now + gap).await;
            if !self.poll_again().await? {
                break;
            }
        }
        if let Some(pace) = pace.filter(|_| self.link.watch().state.ends_turn()) {
            pace.note_end(seen_running - sent);
            if self.envelope.lineage.standing.is_measured() {
                self.worker.observed.borrow_mut().last_poll_gap.record(hub.now() - seen_running);
            }
        }
        Ok(())
    }

    /// Returns whether the turn goes on.
    pub async fn poll_again(&self) -> Result<bool, Failure> {
        if !self.link.is_wanted(&self.worker.hub) {
            return Ok(false);
        }
        self.count_request();
        self.poll().await?;
        Ok(!self.link.watch().state.ends_turn())
    }

    /// Whether a task whose stream has ended with no usage should be fetched. Mastra keeps usage only there.
    pub fn should_look_up_usage(&self) -> bool {
        let (hub, watch) = (&self.worker.hub, self.link.watch());
        let Some(real) = hub.real(self.envelope.agent) else { return false };
        // It is one more request for the agent, so it is made only for a user who has asked about tokens.
        let is_asked_for = real.remote.usage.is_some()
            || hub.plan.agent(self.envelope.agent).price.is_some_and(|price| price.counts_tokens())
            || hub.plan.load.as_ref().is_some_and(|load| load.budget.tokens.is_some());
        is_asked_for
            && watch.state.is_terminal()
            && !watch.task_id.is_empty()
            && watch.more.as_ref().is_some_and(|more| !more.meter.has_report())
            && real.fruitless_lookups.lock().is_none_or(|count| count < MOST_FRUITLESS_LOOKUPS)
    }

    pub async fn look_up_usage(&self) {
        let hub = &self.worker.hub;
        let Some(real) = hub.real(self.envelope.agent) else { return };
        let fetch = async { self.get_task().await?.reply(self.line.endpoint.dialect, Operation::GetTask).await };
        let task = tokio::time::timeout(LOOKUP_TIMEOUT, fetch).await.ok().and_then(Result::ok);
        let mut has_usage = false;
        if let (Some(task), Some(more)) = (task.and_then(|reply| reply.into_event()), &mut self.link.watch().more) {
            more.meter.see(&task, real.remote.usage.as_ref());
            has_usage = more.meter.has_report();
        }
        let mut fruitless = real.fruitless_lookups.lock();
        *fruitless = fruitless.filter(|_| !has_usage).map(|count| count + 1);
        drop(fruitless);
        self.link.watch().awaits_usage = false;
        self.link.report(&self.worker);
    }
}
