//! Follows a task's stream to the end of its turn, and picks it up again by task id if it is cut.

use std::time::Duration;

use hyper::header::CONTENT_TYPE;

use super::{answer::brings_words, exchange::Failure, order::Errand, watch::Source};
use crate::{
    a2a::{Event, EventReader, Fault, Operation, Request, TaskRef, TaskState},
    base::units::{MILLISECOND, Nanos, SECOND},
    http::Incoming,
    record::Observed,
};

/// How long a stream is waited on after a message, until it is known whether the agent ever closes one.
const NEXT_MESSAGE_WAIT: Nanos = 30 * SECOND;
/// The same once it has been seen to keep one open.
const SHORT_MESSAGE_WAIT: Nanos = SECOND;

enum Ending {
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

pub async fn follow(errand: &Errand, incoming: Incoming, reader: EventReader, sent: Nanos) -> Result<(), Failure> {
    let (worker, link) = (&errand.worker, &errand.link);
    let is_timed = errand.envelope.from_load && link.lineage.standing.is_measured();
    let mut timing = is_timed.then_some(Timing {
        sent,
        events: 0,
        first_event: sent,
        last_chunk: None,
        state: (TaskState::Unspecified, sent),
    });
    let result = read(errand, incoming, reader, timing.as_mut()).await;
    if let Some(timing) = timing {
        timing.end(worker.hub.now(), &mut worker.observed.borrow_mut());
    }
    // A mock that cuts its stream has lost the task, so there is nothing to pick up.
    let can_resume = || errand.is_real() && errand.check_followable().is_ok() && link.is_wanted(&worker.hub);
    match result {
        Ok(Ending::PlainReply) => Box::pin(errand.follow_early_reply(sent)).await,
        Ok(Ending::TurnOver) => Ok(()),
        Err(failure) if failure.cut && can_resume() => {
            worker.observed.borrow_mut().counts.broken += 1;
            if let Some(more) = &mut link.watch().more {
                more.meter.miss_events();
            }
            let detail = |later: Failure| {
                Failure::from(Fault::new("broken stream", format_args!("{}; then {}", failure.fault, later.fault)))
            };
            Box::pin(resume(errand, sent)).await.map_err(detail)?;
            let is_over = link.watch().state.ends_turn();
            if is_over {
                worker.observed.borrow_mut().counts.resumed += 1
            } else {
                link.note_error(worker, &failure.fault)
            }
            Ok(())
        }
        Err(failure) => Err(failure),
    }
}

/// Reads until the turn is over, and waits for the server to close only where nothing else would tell.
async fn read(
    errand: &Errand,
    mut incoming: Incoming,
    mut reader: EventReader,
    mut timing: Option<&mut Timing>,
) -> Result<Ending, Failure> {
    let (worker, link, hub) = (&errand.worker, &errand.link, &errand.worker.hub);
    // Each event has its own network delay. With none, one report stands for all that came together.
    let reports_each = !hub.plan.agent(link.agent).network.is_zero();
    let is_real = errand.is_real();
    link.watch().awaits_more_messages = is_real;
    let (mut events, mut is_over, mut more, mut last_heard) = (0_u64, false, true, 0);
    let (mut looks_up_usage, started) = (false, if is_real { hub.now() } else { 0 });
    while more {
        let (mut now, mut has_news) = (None, false);
        let (is_of_messages, is_first) = (is_real && link.watch().is_only_messages(), events == 1);
        let read = incoming.next_events(&mut reader, |event| {
            events += 1;
            is_over = link.see(hub, &event, if events == 1 { Source::Opening } else { Source::Stream });
            if let Some(timing) = &mut timing {
                timing.see(&event, *now.get_or_insert_with(|| hub.now()), &mut worker.observed.borrow_mut());
            }
            has_news |= events == 1 || is_over || matches!(event, Event::ArtifactUpdate(_)) || is_real;
            if reports_each && !is_over && std::mem::take(&mut has_news) {
                link.report(worker);
            }
            !is_over
        });
        let read = if is_of_messages {
            match Box::pin(read_after_message(errand, started, read)).await {
                // By the specification one message is the whole stream, so a cut after it is no fault.
                Err(failure) if failure.cut && is_first => Ok(false),
                read => read,
            }
        } else {
            read.await
        };
        looks_up_usage = is_over && errand.should_look_up_usage();
        if looks_up_usage {
            link.watch().awaits_usage = true;
        }
        if has_news {
            link.report(worker);
            last_heard = if is_real { hub.now() } else { 0 };
        }
        more = read?;
    }
    if is_over {
        tokio::task::spawn_local(incoming.finish());
        if looks_up_usage {
            Box::pin(errand.look_up_usage()).await;
        }
        return Ok(Ending::TurnOver);
    } else if events == 0 {
        let content_type = incoming.head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let detail = format!(
            "the reply ({}) ended with no event. Check that the agent streams, or use --via blocking",
            content_type.unwrap_or("no content type")
        );
        return Err(Failure { cut: !link.watch().task_id.is_empty(), ..Fault::new("empty stream", detail).into() });
    }
    if link.watch().is_only_messages() {
        worker.observed.borrow_mut().message_streams += u64::from(events > 1);
        // The answer was whole at its last message.
        let task = link.real_task();
        worker.engine(|engine, now| engine.discount(Some(errand.envelope.attempt), task, now - last_heard));
    }
    link.watch().resolve_doubt();
    errand.check_followable()?;
    if link.watch().state.ends_turn() {
        link.report(worker);
        Ok(Ending::TurnOver)
    } else if events == 1 && reader.is_json() {
        Ok(Ending::PlainReply)
    } else {
        Err(Failure { cut: true, ..Fault::new("broken stream", "the stream ended while the task was running").into() })
    }
}

/// Only the end of a stream says that a message was its last, but some servers never end one.
async fn read_after_message(
    errand: &Errand,
    started: Nanos,
    read: impl Future<Output = Result<bool, Failure>>,
) -> Result<bool, Failure> {
    let hub = &errand.worker.hub;
    let Some(closes_streams) = hub.real(errand.envelope.agent).map(|real| &real.closes_streams) else {
        return read.await;
    };
    let timeout = hub.plan.call(errand.envelope.call).timeout.unwrap_or(Nanos::MAX);
    let time_left = (timeout / 10 * 9).saturating_sub(hub.now() - started);
    let wait = match *closes_streams.lock() {
        Some(true) => Duration::MAX,
        Some(false) => Duration::from_nanos(SHORT_MESSAGE_WAIT.min(time_left)),
        None => Duration::from_nanos(NEXT_MESSAGE_WAIT.min(time_left)),
    };
    let Ok(read) = tokio::time::timeout(wait, read).await else {
        closes_streams.lock().get_or_insert(false);
        errand.worker.observed.borrow_mut().silent_streams += 1;
        return Ok(false);
    };
    if matches!(read, Ok(false)) {
        *closes_streams.lock() = Some(true);
    }
    read
}

/// Subscribes to the task or, if that fails, polls it. Sending again would start a second task.
async fn resume(errand: &Errand, sent: Nanos) -> Result<(), Failure> {
    let subscribe = || Request::Subscribe(TaskRef { id: errand.link.watch().task_id.clone(), ..TaskRef::default() });
    let was_working = errand.link.watch().state == TaskState::Working;
    errand.count_request();
    if let Ok(incoming) = errand.send(false, subscribe).await
        && let Some(reader) = EventReader::for_reply(errand.line.endpoint.dialect, Operation::Subscribe, &incoming.head)
        && matches!(read(errand, incoming, reader, None).await, Ok(Ending::TurnOver))
    {
        return Ok(());
    }
    match errand.poll_again().await? {
        // Some servers cut the stream when the agent crashes, and keep the task as it was first stored.
        true if was_working && errand.link.watch().state == TaskState::Submitted => {
            Err(Fault::new("lost task", "it went back to submitted").into())
        }
        true => errand.poll_to_end(sent).await,
        false => Ok(()),
    }
}
