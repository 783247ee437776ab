//! Asks for a task by its id: when the engine says so, when a reply left it running, and for its usage.

use std::time::Duration;

use super::{call::CommandRunner, transport::Failure};
use crate::{
    a2a::{ErrorKind, Fault, GetTaskRequest, Operation, Request},
    base::units::Nanos,
    http::{Incoming, retry_after},
    protocol::client::EventSource,
};

/// After this many tasks with no usage on them, an agent is taken to keep none there.
const MOST_FRUITLESS_LOOKUPS: u32 = 3;
const OTHER_REPLICA: &str =
    ". If a balancer sent the poll to another replica or worker, give them one task store, or use --via stream";
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

impl CommandRunner {
    async fn get_task(&self) -> Result<Incoming, Failure> {
        let get = || Request::GetTask(GetTaskRequest { id: self.handle.task().task_id.clone(), ..Default::default() });
        self.send(false, get).await
    }

    pub async fn poll(&self) -> Result<(), Failure> {
        let not_before = self.handle.session().map_or(0, |session| session.poll_after);
        if not_before > self.worker.shared.now() {
            self.worker.sleep_until(not_before).await;
            if !self.handle.is_wanted(&self.worker.shared) {
                return Ok(());
            }
        }
        let mut is_put_off = false;
        let polled = match self.get_task().await {
            Ok(mut incoming) => {
                is_put_off = incoming.head.status == 429 || retry_after(&incoming.head.headers).is_some();
                self.take_reply(&mut incoming, Operation::GetTask, EventSource::Reply).await
            }
            Err(failure) => Err(failure),
        };
        let Err(mut failure) = polled else {
            self.handle.task().on_poll_success();
            return Ok(());
        };
        if !(self.is_real() && self.handle.task().on_poll_failure(&failure.fault, is_put_off)) {
            if failure.fault.kind == Some(ErrorKind::TaskNotFound) && self.is_real() {
                failure.fault.detail.push_str(OTHER_REPLICA);
            }
            return Err(failure);
        }
        let fault = Fault { cause: format!("poll: {}", failure.fault.cause), ..failure.fault };
        self.handle.note_error(&self.worker, &fault);
        self.handle.report(&self.worker);
        if let Some(mut session) = self.handle.session().filter(|_| is_put_off) {
            let pause = self.worker.shared.plan.call(self.envelope.call).poll_every;
            session.poll_after = session.poll_after.max(self.worker.shared.now() + pause);
        }
        Ok(())
    }

    /// The specification lets a send return before the turn is over.
    pub async fn follow_early_reply(&self, sent: Nanos) -> Result<(), Failure> {
        if self.envelope.lineage.is_measured() {
            self.worker.observed.borrow_mut().early_replies += 1;
        }
        self.poll_to_end(sent).await
    }

    /// Polls, outside the engine's policy, for as long as the turn lasts and the attempt is wanted.
    pub async fn poll_to_end(&self, sent: Nanos) -> Result<(), Failure> {
        let shared = &self.worker.shared;
        let pace = shared.real(self.envelope.agent).map(|real| &real.poll_pace);
        let longest_gap = shared.plan.call(self.envelope.call).poll_every;
        let mut seen_running;
        loop {
            let now = shared.now();
            seen_running = now;
            let is_failing = self.handle.task().is_failing_polls();
            let gap = pace.filter(|_| !is_failing).map_or(longest_gap, |pace| pace.gap(now - sent).min(longest_gap));
            self.worker.sleep_until(now + gap).await;
            if !self.poll_again().await? {
                break;
            }
        }
        if let Some(pace) = pace.filter(|_| self.handle.task().state().ends_turn()) {
            pace.note_end(seen_running - sent);
            if self.envelope.lineage.is_measured() {
                self.worker.observed.borrow_mut().last_poll_gap.record(shared.now() - seen_running);
            }
        }
        Ok(())
    }

    /// Returns whether the turn goes on.
    pub async fn poll_again(&self) -> Result<bool, Failure> {
        if !self.handle.is_wanted(&self.worker.shared) {
            return Ok(false);
        }
        self.count_request();
        self.poll().await?;
        Ok(!self.handle.task().state().ends_turn())
    }

    /// Whether a task whose stream has ended with no usage should be fetched.
    pub fn should_look_up_usage(&self) -> bool {
        let shared = &self.worker.shared;
        let Some(real) = shared.real(self.envelope.agent) else { return false };
        // It is one more request for the agent, so it is made only for a user who has asked about tokens.
        let is_asked_for = real.remote.usage.is_some()
            || shared.plan.agent(self.envelope.agent).price.is_some_and(|price| price.counts_tokens())
            || shared.plan.load.as_ref().is_some_and(|load| load.budget.tokens.is_some());
        is_asked_for
            && self.handle.task().lacks_usage()
            && real.fruitless_lookups.lock().is_none_or(|count| count < MOST_FRUITLESS_LOOKUPS)
    }

    pub async fn look_up_usage(&self) {
        let shared = &self.worker.shared;
        let Some(real) = shared.real(self.envelope.agent) else { return };
        let fetch = async { self.get_task().await?.reply(self.transport.endpoint.dialect, Operation::GetTask).await };
        let task = tokio::time::timeout(LOOKUP_TIMEOUT, fetch).await.ok().and_then(Result::ok);
        if let Some(task) = task.and_then(|reply| reply.into_event()) {
            self.handle.task().see_stored_usage(&task, real.remote.usage.as_ref());
        }
        let has_usage = !self.handle.task().lacks_usage();
        let mut fruitless = real.fruitless_lookups.lock();
        *fruitless = fruitless.filter(|_| !has_usage).map(|count| count + 1);
        drop(fruitless);
        self.handle.task().awaits_usage = false;
        self.handle.report(&self.worker);
    }
}
