//! Follows a task's stream to the end of its turn, and picks it up again by task id if it is cut.

use std::time::Duration;

use hyper::header::CONTENT_TYPE;

use super::{call::CommandRunner, transport::Failure};
use crate::{
    a2a::{Event, EventReader, Fault, Operation, Request, TaskRef, TaskState},
    base::units::{MILLISECOND, Nanos, SECOND},
    http::Incoming,
    protocol::client::{EventSource, brings_words},
    record::Observed,
};

/// How long a stream is waited on after a message, until it is known whether the agent ever closes one.
const NEXT_MESSAGE_WAIT: Nanos = 30 * SECOND;
/// The same once it has been seen to keep one open.
const SHORT_MESSAGE_WAIT: Nanos = SECOND;

enum StreamOutcome {
    TurnOver,
    /// The agent didn't stream, and answered once with a task that is still running.
    PlainReply,
}

/// When the events of one of the load's streams came.
struct Timing {
    sent: Nanos,
    events: u64,
    first_event: Nanos,
    last_chunk: Option<Nanos>,
    state: (TaskState, Nanos),
}

impl Timing {
    fn see(&mut self, event: &Event, now: Nanos, observed: &mut Observed) {
        self.events += 1;
        if self.events == 1 {
            self.first_event = now;
            observed.first_event.record(now - self.sent);
        }
        if !matches!(event, Event::Task(_))
            && brings_words(event)
            && (matches!(event, Event::ArtifactUpdate(_))
                || event.status().is_none_or(|status| !status.state().ends_turn()))
            && let Some(last) = self.last_chunk.replace(now)
        {
            observed.chunk_gap.record(now - last);
        }
        let Some(state) = event.status().map(crate::a2a::TaskStatus::state).filter(|state| *state != self.state.0)
        else {
            return;
        };
        match std::mem::replace(&mut self.state, (state, now)) {
            (TaskState::Submitted, since) => observed.submitted.record(now - since),
            (TaskState::Working, since) => observed.working.record(now - since),
            _ => {}
        }
    }

    fn end(&self, now: Nanos, observed: &mut Observed) {
        let length = now - self.sent;
        observed.counts.streams += 1;
        observed.counts.events += self.events;
        // An agent shows its task at once, so a slow stream that starts only as it ends was held back.
        observed.counts.buffered +=
            u64::from(self.events >= 3 && length > 100 * MILLISECOND && now - self.first_event < length / 20);
    }
}

pub async fn follow(call: &CommandRunner, incoming: Incoming, reader: EventReader, sent: Nanos) -> Result<(), Failure> {
    let (worker, handle) = (&call.worker, &call.handle);
    let is_timed = call.envelope.from_load && handle.lineage.is_measured();
    let mut timing = is_timed.then_some(Timing {
        sent,
        events: 0,
        first_event: sent,
        last_chunk: None,
        state: (TaskState::Unspecified, sent),
    });
    let result = read(call, incoming, reader, timing.as_mut()).await;
    if let Some(timing) = timing {
        timing.end(worker.shared.now(), &mut worker.observed.borrow_mut());
    }
    // A mock that cuts its stream has lost the task, so there is nothing to pick up.
    let can_resume = || call.is_real() && handle.task().check_followable().is_ok() && handle.is_wanted(&worker.shared);
    match result {
        Ok(StreamOutcome::PlainReply) => Box::pin(call.follow_early_reply(sent)).await,
        Ok(StreamOutcome::TurnOver) => Ok(()),
        Err(failure) if failure.cut && can_resume() => {
            worker.observed.borrow_mut().counts.broken += 1;
            handle.task().miss_events();
            let detail = |later: Failure| {
                Failure::from(Fault::new("broken stream", format_args!("{}; then {}", failure.fault, later.fault)))
            };
            Box::pin(resume(call, sent)).await.map_err(detail)?;
            let is_over = handle.task().state().ends_turn();
            if is_over {
                worker.observed.borrow_mut().counts.resumed += 1
            } else {
                handle.note_error(worker, &failure.fault)
            }
            Ok(())
        }
        Err(failure) => Err(failure),
    }
}

/// Reads until the turn is over, and waits for the server to close only where nothing else would tell.
async fn read(
    call: &CommandRunner,
    mut incoming: Incoming,
    mut reader: EventReader,
    mut timing: Option<&mut Timing>,
) -> Result<StreamOutcome, Failure> {
    let (worker, handle, shared) = (&call.worker, &call.handle, &call.worker.shared);
    // Each event has its own network delay. With none, one report stands for all that came together.
    let reports_each = !shared.plan.agent(handle.agent).network.is_zero();
    let is_real = call.is_real();
    handle.task().awaits_more_messages = is_real;
    let (mut events, mut is_over, mut more, mut last_heard) = (0_u64, false, true, 0);
    let (mut looks_up_usage, started) = (false, if is_real { shared.now() } else { 0 });
    while more {
        let (mut now, mut has_news) = (None, false);
        let (is_of_messages, is_first) = (is_real && handle.task().is_only_messages(), events == 1);
        let read = incoming.next_events(&mut reader, |event| {
            events += 1;
            is_over = handle.see(shared, &event, if events == 1 { EventSource::Opening } else { EventSource::Stream });
            if let Some(timing) = &mut timing {
                timing.see(&event, *now.get_or_insert_with(|| shared.now()), &mut worker.observed.borrow_mut());
            }
            has_news |= events == 1 || is_over || matches!(event, Event::ArtifactUpdate(_)) || is_real;
            if reports_each && !is_over && std::mem::take(&mut has_news) {
                handle.report(worker);
            }
            !is_over
        });
        let read = if is_of_messages {
            match Box::pin(read_after_message(call, started, read)).await {
                // By the specification one message is the whole stream, so a cut after it is no fault.
                Err(failure) if failure.cut && is_first => Ok(false),
                read => read,
            }
        } else {
            read.await
        };
        looks_up_usage = is_over && call.should_look_up_usage();
        if looks_up_usage {
            handle.task().awaits_usage = true;
        }
        if has_news {
            handle.report(worker);
            last_heard = if is_real { shared.now() } else { 0 };
        }
        more = read?;
    }
    if is_over {
        tokio::task::spawn_local(incoming.finish());
        if looks_up_usage {
            Box::pin(call.look_up_usage()).await;
        }
        return Ok(StreamOutcome::TurnOver);
    } else if events == 0 {
        let content_type = incoming.head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let detail = format!(
            "the reply ({}) ended with no event. Check that the agent streams, or use --via blocking",
            content_type.unwrap_or("no content type")
        );
        return Err(Failure { cut: !handle.task().task_id.is_empty(), ..Fault::new("empty stream", detail).into() });
    }
    if handle.task().is_only_messages() {
        worker.observed.borrow_mut().message_streams += u64::from(events > 1);
        handle.end_messages(worker, last_heard);
    }
    handle.task().resolve_doubt();
    handle.task().check_followable()?;
    if handle.task().state().ends_turn() {
        handle.report(worker);
        Ok(StreamOutcome::TurnOver)
    } else if events == 1 && reader.is_json() {
        Ok(StreamOutcome::PlainReply)
    } else {
        Err(Failure { cut: true, ..Fault::new("broken stream", "the stream ended while the task was running").into() })
    }
}

/// Only the end of a stream says that a message was its last, but some servers never end one.
async fn read_after_message(
    call: &CommandRunner,
    started: Nanos,
    read: impl Future<Output = Result<bool, Failure>>,
) -> Result<bool, Failure> {
    let shared = &call.worker.shared;
    let Some(closes_streams) = shared.real(call.envelope.agent).map(|real| &real.closes_streams) else {
        return read.await;
    };
    let timeout = shared.plan.call(call.envelope.call).timeout.unwrap_or(Nanos::MAX);
    let time_left = (timeout / 10 * 9).saturating_sub(shared.now() - started);
    let wait = match *closes_streams.lock() {
        Some(true) => Duration::MAX,
        Some(false) => Duration::from_nanos(SHORT_MESSAGE_WAIT.min(time_left)),
        None => Duration::from_nanos(NEXT_MESSAGE_WAIT.min(time_left)),
    };
    let Ok(read) = tokio::time::timeout(wait, read).await else {
        closes_streams.lock().get_or_insert(false);
        call.worker.observed.borrow_mut().silent_streams += 1;
        return Ok(false);
    };
    if matches!(read, Ok(false)) {
        *closes_streams.lock() = Some(true);
    }
    read
}

/// Subscribes to the task or, if that fails, polls it. Sending again would start a second task.
async fn resume(call: &CommandRunner, sent: Nanos) -> Result<(), Failure> {
    let subscribe = || Request::Subscribe(TaskRef { id: call.handle.task().task_id.clone(), ..TaskRef::default() });
    let was_working = call.handle.task().state() == TaskState::Working;
    call.count_request();
    if let Ok(incoming) = call.send(false, subscribe).await
        && let Some(reader) =
            EventReader::for_reply(call.transport.endpoint.dialect, Operation::Subscribe, &incoming.head)
        && matches!(read(call, incoming, reader, None).await, Ok(StreamOutcome::TurnOver))
    {
        return Ok(());
    }
    match call.poll_again().await? {
        // Some servers cut the stream when the agent crashes, and keep the task as it was first stored.
        true if was_working && call.handle.task().state() == TaskState::Submitted => {
            Err(Fault::new("lost task", "it went back to submitted").into())
        }
        true => call.poll_to_end(sent).await,
        false => Ok(()),
    }
}
