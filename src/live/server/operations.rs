//! The one request handler under every binding.

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;

use super::{
    cards,
    respond::{self, HttpResult},
    route::{ServerCall, refusal},
    served_task::ServedTask,
    turns::{self, TaskReader},
    webhooks,
};
use crate::{
    a2a::{
        Error, ErrorKind, ListTasksRequest, Operation, PushPage, PushRef, Reply, Request, Responder, TaskPage,
        TaskState,
    },
    protocol::server::{Entry, Renderer, TaskLog, View, check_history_length},
};

/// What a request comes to, before any waiting.
pub enum PendingResponse {
    Done(Box<HttpResult>),
    /// The commonest wait, which needs no box.
    Reply(ServerCall, TaskReader),
    Wait(LocalBoxFuture<'static, HttpResult>),
}

impl PendingResponse {
    pub fn done(answer: HttpResult) -> Self {
        Self::Done(Box::new(answer))
    }

    pub async fn answer(self) -> HttpResult {
        match self {
            Self::Done(answer) => *answer,
            Self::Reply(call, reader) => reader.reply(call).await,
            Self::Wait(answer) => answer.await,
        }
    }
}

enum Begun {
    Done(HttpResult),
    Reader(TaskReader),
}

pub fn perform(call: ServerCall, request: Request) -> PendingResponse {
    let operation = request.operation();
    match begin(&call, request) {
        Ok(Begun::Done(answer)) => PendingResponse::done(answer),
        Ok(Begun::Reader(reader)) if operation == Operation::Send => PendingResponse::Reply(call, reader),
        Ok(Begun::Reader(reader)) => {
            PendingResponse::Wait(Box::pin(reader.stream(call, operation == Operation::Subscribe)))
        }
        Err(error) => PendingResponse::done(Ok(refusal(
            &call.worker,
            &call.head,
            &call.responder,
            Some(call.address.agent),
            &error,
        ))),
    }
}

fn begin(call: &ServerCall, request: Request) -> Result<Begun, Error> {
    let serving = &call.agent().serving;
    if request.operation().is_streaming() && !serving.streaming && !call.peer.is_own {
        return Err(ErrorKind::UnsupportedOperation.because("this agent doesn't stream"));
    }
    let reply = match request {
        Request::Send(send) | Request::Stream(send) => return turns::open(call, send).map(Begun::Reader),
        Request::Subscribe(task) => return TaskReader::subscription(call, &task.id).map(Begun::Reader),
        Request::GetTask(get) => {
            check_history_length(get.history_length)?;
            return Ok(Begun::Done(show(call, &*find(call, &get.id)?, get.history_length)));
        }
        Request::Cancel(task) => return Ok(Begun::Done(show(call, &*cancel(call, &task.id)?, None))),
        Request::ListTasks(list) => Reply::Tasks(list_tasks(call, &list)?),
        Request::CreatePush(config) => {
            let served = find_for_push(call, &config.task_id)?;
            let from = served.log().entries.len();
            Reply::Push(webhooks::register(call, &served, webhooks::check(call, config)?, from)?)
        }
        Request::GetPush(PushRef { task_id, id, .. }) => {
            let configs = find_for_push(call, &task_id)?.log().push_configs.clone();
            // 0.3 may leave the id out.
            let found = configs.into_iter().find(|(_, config)| config.id == id || id.is_empty());
            Reply::Push(
                found.ok_or_else(|| ErrorKind::TaskNotFound.because("the task has no such push configuration"))?.1,
            )
        }
        Request::ListPush(list) => {
            let configs = find_for_push(call, &list.task_id)?.log().push_configs.clone();
            let from =
                if list.page_token.is_empty() { Ok(0) } else { list.page_token.parse().map_err(|_| bad_token()) }?;
            let size = list.page_size.filter(|&size| size > 0).map_or(configs.len(), |size| size as usize);
            let next_page_token = Some(size.saturating_add(from))
                .filter(|&next| next < configs.len())
                .map(|next| next.to_string())
                .unwrap_or_default();
            Reply::Pushes(PushPage {
                configs: configs.into_iter().skip(from).take(size).map(|(_, config)| config).collect(),
                next_page_token,
            })
        }
        Request::DeletePush(PushRef { task_id, id, .. }) => {
            let served = find_for_push(call, &task_id)?;
            served.log().push_configs.retain(|(_, config)| config.id != id);
            served.wake_readers();
            Reply::Empty
        }
        Request::ExtendedCard(_) if serving.extended_skills.is_none() => {
            return Err(ErrorKind::UnsupportedOperation.because("this agent has no extended card"));
        }
        Request::ExtendedCard(_) => Reply::Card(Box::new(cards::extended(call.shared(), &call.head, call.address))),
    };
    Ok(Begun::Done(Ok(respond::encoded(call.responder.reply(&reply)))))
}

fn may_see(call: &ServerCall, served: &ServedTask) -> bool {
    served.agent == call.address.agent
        && served.owner == call.owner
        && served.identity.own_via.is_some() == call.peer.is_own
}

/// Another caller's task looks like a missing one.
pub fn find(call: &ServerCall, id: &str) -> Result<Arc<ServedTask>, Error> {
    if id.is_empty() {
        return Err(ErrorKind::InvalidParams.because("the task's id is missing"));
    }
    let shared = call.shared();
    let served = shared.propagator.task_number(id).and_then(|number| shared.store.lock().get(number));
    served
        .filter(|served| may_see(call, served))
        .ok_or_else(|| ErrorKind::TaskNotFound.because("there is no such task"))
}

fn find_for_push(call: &ServerCall, id: &str) -> Result<Arc<ServedTask>, Error> {
    webhooks::check_offered(call)?;
    find(call, id)
}

/// Answers with a task as it stood after `end` entries, or stands now. A task that broke breaks this exchange.
pub fn snapshot(
    responder: &Responder,
    served: &ServedTask,
    end: Option<usize>,
    render: impl FnOnce(&TaskLog, usize) -> Reply,
) -> HttpResult {
    let log = served.log();
    let end = end.unwrap_or(log.entries.len());
    if let Some(Entry::Broken { how, .. }) = log.entries[..end].last() {
        return respond::broken(responder, *how);
    } else if !Renderer::fits(&log, end) {
        return Ok(respond::encoded(
            responder.error(&ErrorKind::Internal.because("the artifacts are too large for one reply; stream them")),
        ));
    }
    let reply = render(&log, end);
    drop(log);
    Ok(respond::encoded(responder.reply(&reply)))
}

fn show(call: &ServerCall, served: &ServedTask, history: Option<i32>) -> HttpResult {
    let renderer = call.shared().renderer(served);
    let has_ended = served.log().has_ended();
    if has_ended && call.peer.is_own {
        call.shared().store.lock().remove(served.identity.number);
    }
    snapshot(&call.responder, served, None, |log, end| {
        Reply::Task(renderer.task(log, end, View::with_history(history)))
    })
}

fn cancel(call: &ServerCall, id: &str) -> Result<Arc<ServedTask>, Error> {
    let served = find(call, id)?;
    call.worker.engine(|engine, now| {
        let open = Some(served.log()).filter(|log| !log.has_ended()).and_then(|log| log.task);
        open.map(|task| engine.cancel(now, task))
            .ok_or_else(|| ErrorKind::TaskNotCancelable.because("the task has already ended"))
    })?;
    Ok(served)
}

fn bad_token() -> Error {
    ErrorKind::InvalidParams.because("`pageToken` is not one that this agent gave")
}

/// Newest first. The token is the last task's place in that order, so that new tasks don't shift later pages.
fn list_tasks(call: &ServerCall, list: &ListTasksRequest) -> Result<TaskPage, Error> {
    check_history_length(list.history_length)?;
    let size = list.page_size.unwrap_or(50);
    if !(1..=100).contains(&size) {
        return Err(ErrorKind::InvalidParams.because("`pageSize` must be from 1 to 100"));
    }
    let wanted = TaskState::try_from(list.status)
        .map_err(|_| ErrorKind::InvalidParams.because("`status` is not a task state"))?;
    let parse_token = || {
        list.page_token
            .split_once('-')
            .and_then(|(updated, number)| Some((updated.parse().ok()?, number.parse().ok()?)))
    };
    let after: (u64, u64) =
        if list.page_token.is_empty() { (u64::MAX, u64::MAX) } else { parse_token().ok_or_else(bad_token)? };

    let shared = call.shared();
    let visible: Vec<_> = shared.store.lock().all().filter(|served| may_see(call, served)).cloned().collect();
    let place = |served: Arc<ServedTask>| {
        let (state, updated) = Some(served.log()).map(|log| (log.state(), log.updated))?;
        let time = shared.renderer(&served).timestamp(updated);
        let matches = (wanted == TaskState::Unspecified || state == wanted)
            && list
                .status_timestamp_after
                .is_none_or(|least| (time.seconds, time.nanos) >= (least.seconds, least.nanos))
            && (list.context_id.is_empty() || list.context_id == shared.renderer(&served).context_id());
        matches.then_some(((updated, served.identity.number), served))
    };
    let mut found: Vec<_> = visible.into_iter().filter_map(place).collect();
    let total_size = Some(found.len() as i32);
    found.retain(|(place, _)| *place < after);
    found.sort_unstable_by_key(|(place, _)| std::cmp::Reverse(*place));
    // A page may be shorter than was asked for, and must fit in one message.
    let mut filled = 0.0;
    let fits = |(_, served): &&(_, Arc<ServedTask>)| {
        let log = served.log();
        filled += if list.include_artifacts { Renderer::share_of_message(&log, log.entries.len()) } else { 0.0 };
        filled < 1.0
    };
    let length = found.iter().take(size as usize).take_while(fits).count().max(1);
    let (page, rest) = found.split_at(length.min(found.len()));
    let render = |(_, served): &(_, Arc<ServedTask>)| {
        let log = served.log();
        let view = View {
            history: list.history_length,
            artifacts: list.include_artifacts && Renderer::fits(&log, log.entries.len()),
        };
        shared.renderer(served).task(&log, log.entries.len(), view)
    };
    let next_page_token = page
        .last()
        .filter(|_| !rest.is_empty())
        .map(|((updated, number), _)| format!("{updated}-{number}"))
        .unwrap_or_default();
    Ok(TaskPage { tasks: page.iter().map(render).collect(), next_page_token, page_size: Some(size), total_size })
}
