//! Follows a task's stream to the end of its turn, and picks it up again by task id if it is cut.

use super::{
    exchange::{Failure, Incoming},
    order::Errand,
    watch::Source,
};
use crate::{
    a2a::{Event, EventReader, Fault, Operation, Request, TaskRef, TaskState},
    metrics::Observed,
    units::{MILLISECOND, Nanos},
};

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
        if matches!(event, Event::ArtifactUpdate(_)) {
            self.last_chunk.replace(now).inspect(|last| observed.chunk_gap.record(now - last));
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
    timing.inspect(|timing| timing.end(worker.hub.now(), &mut worker.observed.borrow_mut()));
    // A mock that cuts its stream has lost the task, so there is nothing to pick up.
    let can_resume = || errand.is_real() && errand.check_followable().is_ok() && link.is_wanted(&worker.hub);
    match result {
        Err(failure) if failure.cut && can_resume() => {
            worker.observed.borrow_mut().counts.broken += 1;
            let detail = |later: Failure| {
                Failure::from(Fault::new("broken stream", format_args!("{}; then {}", failure.fault, later.fault)))
            };
            Box::pin(resume(errand)).await.map_err(detail)?;
            let is_over = link.watch().state.ends_turn();
            if is_over {
                worker.observed.borrow_mut().counts.resumed += 1
            } else {
                link.note_error(worker, &failure.fault)
            }
            Ok(())
        }
        result => result,
    }
}

/// Reads until the turn is over, and never waits for the server to close.
async fn read(
    errand: &Errand,
    mut incoming: Incoming,
    mut reader: EventReader,
    mut timing: Option<&mut Timing>,
) -> Result<(), Failure> {
    let (worker, link, hub) = (&errand.worker, &errand.link, &errand.worker.hub);
    // Each event has its own network delay. With none, one report stands for all that came together.
    let reports_each = !hub.plan.agent(link.agent).network.is_zero();
    let (mut source, mut is_over, mut more) = (Source::Opening, false, true);
    while more {
        let (mut now, mut has_news) = (None, false);
        let read = incoming.next_events(&mut reader, |event| {
            let is_opening = std::mem::replace(&mut source, Source::Stream) == Source::Opening;
            is_over = link.see(hub, &event, if is_opening { Source::Opening } else { Source::Stream });
            timing.iter_mut().for_each(|timing| {
                timing.see(&event, *now.get_or_insert_with(|| hub.now()), &mut worker.observed.borrow_mut())
            });
            has_news |= is_opening || is_over || matches!(event, Event::ArtifactUpdate(_)) || errand.is_real();
            if reports_each && std::mem::take(&mut has_news) {
                link.report(worker);
            }
            !is_over
        });
        let read = read.await;
        if has_news {
            link.report(worker);
        }
        more = read?;
    }
    if is_over {
        tokio::task::spawn_local(incoming.finish());
        return Ok(());
    } else if source == Source::Opening {
        return Err(Failure {
            cut: !link.watch().task_id.is_empty(),
            ..Fault::new("empty stream", "the stream ended with no event").into()
        });
    }
    link.watch().resolve_doubt();
    errand.check_followable()?;
    if link.watch().state.ends_turn() {
        link.report(worker);
        return Ok(());
    }
    Err(Failure { cut: true, ..Fault::new("broken stream", "the stream ended while the task was running").into() })
}

/// Subscribes to the task or, if that fails, polls it. Sending again would start a second task.
async fn resume(errand: &Errand) -> Result<(), Failure> {
    let subscribe = || Request::Subscribe(TaskRef { id: errand.link.watch().task_id.clone(), ..TaskRef::default() });
    let was_working = errand.link.watch().state == TaskState::Working;
    errand.count_request();
    if let Ok(incoming) = errand.send(false, subscribe).await
        && let Some(reader) = EventReader::for_reply(errand.line.endpoint.dialect, Operation::Subscribe, &incoming.head)
        && read(errand, incoming, reader, None).await.is_ok()
    {
        return Ok(());
    }
    match errand.poll_again().await? {
        // Some servers cut the stream when the agent crashes, and keep the task as it was first stored.
        true if was_working && errand.link.watch().state == TaskState::Submitted => {
            Err(Fault::new("lost task", "it went back to submitted").into())
        }
        true => errand.poll_to_end().await,
        false => Ok(()),
    }
}
