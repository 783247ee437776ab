//! The client's and the server's task logic against each other, through the real codecs, on a virtual clock.
//!
//! The wire here takes no time, so a run must give exactly what `sim` gives, which has no protocol in it.

use std::{cell::RefCell, collections::VecDeque, rc::Rc};

use bytes::Bytes;
use hyper::{body::Frame, header::CONTENT_TYPE};
use rustc_hash::FxHashMap;

use super::{
    Propagator,
    client::{EventSource, ObservedTask, Outbound, WebhookEffect},
    metadata,
    server::{EventCursor, NextWebhook, Renderer, StreamItem, TaskIdentity, TaskLog, Turn, View, validate, webhook},
};
use crate::{
    Plan, RunResult,
    a2a::{
        Dialect, EventReader, GetTaskRequest, Operation, PushConfig, Reply, Request, Responder, SendRequest, TaskRef,
        decode_reply, decode_request, decode_webhook, encode_request, encode_webhook,
    },
    base::{shard::Shard, units::Nanos},
    engine::{
        AttemptId, ClientCommand, ClientEvent, CommandKind, Engine, NewTask, Parent, Sink, TaskInfo, Timer, TimerQueue,
        Update, testing,
    },
    result::Mode,
    run,
};

struct ServerTask {
    identity: TaskIdentity,
    log: RefCell<TaskLog>,
}

struct ClientTask {
    attempt: AttemptId,
    observed: RefCell<ObservedTask>,
}

#[derive(Default)]
struct Effects {
    timers: TimerQueue,
    commands: VecDeque<ClientCommand<Rc<ClientTask>>>,
}

impl Sink for Effects {
    type Plan = Rc<Plan>;
    type ClientHandle = Rc<ClientTask>;
    type ServerHandle = Rc<ServerTask>;

    fn set_timer(&mut self, timer: Timer) {
        self.timers.push(timer);
    }

    fn send(&mut self, command: ClientCommand<Rc<ClientTask>>) {
        self.commands.push_back(command);
    }

    fn update(&mut self, now: Nanos, task: TaskInfo<'_, Rc<ServerTask>>, update: Update<'_>) {
        task.handle.log.borrow_mut().apply(now, &task, update);
    }
}

/// A caller that waits for more of a task's log.
struct Reader {
    client: Rc<ClientTask>,
    server: Rc<ServerTask>,
    responder: Responder,
    awaits: Awaits,
}

enum Awaits {
    Reply(Turn, EventSource),
    Events(EventCursor, EventReader, EventSource),
    /// The index of the next entry.
    Webhooks(usize),
}

struct World {
    plan: Rc<Plan>,
    dialect: Dialect,
    engine: Engine<Effects>,
    now: Nanos,
    propagator: Propagator,
    tasks: FxHashMap<String, Rc<ServerTask>>,
    readers: Vec<Reader>,
}

impl World {
    fn run(plan: Rc<Plan>, dialect: Dialect) -> RunResult {
        let engine = Engine::new(plan.clone(), testing::settings(), Effects::default());
        let (tasks, readers) = Default::default();
        let mut world = Self { plan, dialect, engine, now: 0, propagator: Propagator::new(), tasks, readers };
        world.engine.prepare_load(1, Shard::default());
        world.engine.start_pacer(0, 0);
        loop {
            if let Some(command) = world.engine.sink_mut().commands.pop_front() {
                world.carry_out(command);
            } else if !world.serve_readers() {
                let Some(timer) = world.engine.sink_mut().timers.pop_due(Nanos::MAX) else { break };
                if world.engine.on_timer(timer.at(), timer) {
                    world.now = timer.at();
                }
            }
        }
        assert_eq!(world.engine.leaks(), []);
        run::finish(&mut world.engine, Mode::Sim, world.now, None, true)
    }

    fn renderer<'a>(&'a self, task: &'a ServerTask) -> Renderer<'a> {
        let (propagator, task) = (&self.propagator, &task.identity);
        Renderer { propagator, task, usage_key: None, unix_start: 0, receipts_age_from: None }
    }

    /// The client writes a request, and the server reads it.
    fn carry_out(&mut self, ClientCommand { envelope, kind }: ClientCommand<Rc<ClientTask>>) {
        let outbound =
            Outbound { plan: &self.plan, propagator: &self.propagator, envelope: &envelope, is_real: false, tag: None };
        let id = |client: &ClientTask| client.observed.borrow().task_id.clone();
        let (request, client) = match kind {
            CommandKind::Send(earlier, metadata) => {
                let context_id = earlier.map(|earlier| earlier.observed.borrow().context_id.clone());
                let hook = PushConfig { url: "http://localhost/hook".to_owned(), ..PushConfig::default() };
                let hook = (envelope.lineage.via == crate::scenario::Via::Push).then_some(hook);
                let client = ClientTask { attempt: envelope.attempt, observed: RefCell::default() };
                (outbound.first(context_id.unwrap_or_default(), metadata.as_deref(), hook), Rc::new(client))
            }
            CommandKind::Answer(client, number) => {
                let request = outbound.answer(&mut client.observed.borrow_mut(), number);
                (request, client)
            }
            CommandKind::Poll(client) => {
                (Request::GetTask(GetTaskRequest { id: id(&client), ..Default::default() }), client)
            }
            CommandKind::Cancel(client) => (Request::Cancel(TaskRef { id: id(&client), ..TaskRef::default() }), client),
        };
        let outgoing = encode_request(self.dialect, &request);
        let (mut head, ()) = hyper::Request::new(()).into_parts();
        (head.method, head.headers) = (outgoing.method, outgoing.headers);
        head.uri = if outgoing.path.is_empty() { "/" } else { &outgoing.path }.parse().unwrap();
        let (responder, request) = decode_request(&head, head.uri.path(), &outgoing.body);
        match request.unwrap() {
            Request::Send(send) => self.take_message(send, false, envelope.agent, client, responder),
            Request::Stream(send) => self.take_message(send, true, envelope.agent, client, responder),
            Request::GetTask(get) => {
                let server = self.tasks[&get.id].clone();
                let log = server.log.borrow();
                let task = self.renderer(&server).task(&log, log.entries.len(), View::with_history(None));
                drop(log);
                self.answer(&client, &responder, Operation::GetTask, &Reply::Task(task), EventSource::Reply);
            }
            Request::Cancel(task) => {
                let task = self.tasks[&task.id].log.borrow().task.unwrap();
                self.engine.cancel(self.now, task);
            }
            other => panic!("no client sends {other:?}"),
        }
    }

    fn take_message(
        &mut self,
        send: SendRequest,
        is_stream: bool,
        agent: crate::scenario::AgentId,
        client: Rc<ClientTask>,
        responder: Responder,
    ) {
        let (message, configuration) = (send.message, send.configuration.map(|boxed| *boxed).unwrap_or_default());
        validate(&message).unwrap();
        let (server, start) = if let Some(server) = self.tasks.get(&message.task_id).cloned() {
            let (start, task) = (server.log.borrow().entries.len(), server.log.borrow().task.unwrap());
            assert!(self.engine.resume(self.now, task, None));
            (server, start)
        } else {
            let lineage = self.propagator.read_lineage(message.metadata.as_ref()).unwrap();
            let (number, context_id) = (self.tasks.len() as u64, message.context_id.clone());
            let identity = TaskIdentity { number, own_via: Some(lineage.via), context_id };
            let server = Rc::new(ServerTask { identity, log: RefCell::default() });
            self.tasks.insert(self.renderer(&server).task_id(), server.clone());
            let metadata = metadata::read_request(message.metadata.as_ref());
            let task = NewTask { agent, replica: None, lineage, program: None, metadata };
            let id = self.engine.admit(self.now, task, server.clone(), Parent::Nobody);
            server.log.borrow_mut().task = Some(id);
            (server, 0)
        };
        let turn = Turn::of_send(start, true, &configuration);
        let awaits = if is_stream {
            Awaits::Events(EventCursor::new(turn, true), EventReader::new(self.dialect), EventSource::Opening)
        } else if configuration.return_immediately {
            Awaits::Reply(turn, EventSource::Opening)
        } else {
            Awaits::Reply(turn, EventSource::Reply)
        };
        self.readers.push(Reader {
            client: client.clone(),
            server: server.clone(),
            responder: responder.clone(),
            awaits,
        });
        if configuration.task_push_notification_config.is_some() {
            self.readers.push(Reader { client, server, responder, awaits: Awaits::Webhooks(0) });
        }
    }

    /// Gives each reader its next reply or event, and says whether any had one.
    fn serve_readers(&mut self) -> bool {
        let mut has_moved = false;
        for mut reader in std::mem::take(&mut self.readers) {
            let goes_on = self.serve(&mut reader);
            has_moved |= goes_on.is_some();
            if goes_on != Some(false) {
                self.readers.push(reader);
            }
        }
        has_moved
    }

    /// `None` if there is nothing new, and otherwise whether more is to come.
    fn serve(&mut self, Reader { client, server, responder, awaits }: &mut Reader) -> Option<bool> {
        let (renderer, log) = (self.renderer(server), server.log.borrow());
        match awaits {
            Awaits::Reply(turn, source) => {
                let reply = Reply::Sent(renderer.reply(&log, turn.reply_end(&log)?, turn.view));
                drop(log);
                self.answer(client, responder, Operation::Send, &reply, *source);
                Some(false)
            }
            Awaits::Events(cursor, reader, source) => {
                let StreamItem::Event { event, is_last, .. } = cursor.next(&renderer, &log)? else { panic!("a break") };
                drop(log);
                let mut bytes = Vec::new();
                responder.write_event(&mut bytes, &event, is_last);
                // A network may split an event anywhere.
                for piece in bytes.chunks(7) {
                    let see = |event| {
                        client.observed.borrow_mut().see(&event, std::mem::replace(source, EventSource::Stream), None);
                        true
                    };
                    reader.read_frame(Some(&Frame::data(Bytes::copy_from_slice(piece))), see).unwrap();
                }
                self.report(client);
                Some(!is_last)
            }
            Awaits::Webhooks(next) => {
                let NextWebhook::Post(event) = webhook(&renderer, &log, *next, self.dialect)? else {
                    return Some(false);
                };
                drop(log);
                *next += 1;
                let body = encode_webhook(self.dialect, &event);
                let effect =
                    client.observed.borrow_mut().see_webhook(&decode_webhook(&body).unwrap(), &body, None, false);
                assert_ne!(effect, WebhookEffect::OfAnotherTask);
                if effect == WebhookEffect::Report {
                    self.report(client);
                }
                Some(true)
            }
        }
    }

    /// The server writes a reply, and the client reads it.
    fn answer(
        &mut self,
        client: &Rc<ClientTask>,
        responder: &Responder,
        operation: Operation,
        reply: &Reply,
        source: EventSource,
    ) {
        let encoded = responder.reply(reply);
        let response = hyper::Response::builder().status(encoded.status).header(CONTENT_TYPE, encoded.content_type);
        let (head, ()) = response.body(()).unwrap().into_parts();
        let reply = decode_reply(self.dialect, operation, &head, &encoded.body, encoded.trailers.as_ref()).unwrap();
        client.observed.borrow_mut().see(&reply.into_event().unwrap(), source, None);
        self.report(client);
    }

    fn report(&mut self, client: &Rc<ClientTask>) {
        let mut observed = client.observed.borrow_mut();
        observed.check_followable().unwrap();
        let state = observed.engine_state();
        let status = observed.take_status(state, |time| time);
        drop(observed);
        self.engine.on_event(self.now, ClientEvent { attempt: client.attempt, handle: Some(client.clone()), status });
    }
}

/// The load's keys, and the agents. `VIA` stands for each channel in turn.
const CASES: [(&str, &str); 6] = [
    (
        "",
        "a.steps = [{ work = { exp = '8s' }, tokens_in = 900 }, { call = 'b', fanout = 2, via = 'VIA' }]
         b = { price.output = 15, steps = [{ work = { exp = '20s' }, tokens_out = 300 }, { emit = 3, every = '1s' }] }",
    ),
    (
        "retries = 2",
        "a = { price.task = 0.01, steps = [{ work = { exp = '5s' } }, { fail = 'failed', chance = 0.5 }] }",
    ),
    ("", "a = { slots = 2, queue = 1, steps = [{ work = { exp = '5s' } }] }"),
    (
        "answer = { exp = '3s' }",
        "a.steps = [{ call = 'b', via = 'VIA', on_interrupt = 'escalate' }, { work = { exp = '1s' } }]
         b.steps = [{ work = { exp = '2s' } }, { interrupt = 'input' }, { work = { exp = '2s' } }, { interrupt = 'auth' }, { work = '1s' }]",
    ),
    (
        "timeout = '10s'\ncancel = true",
        "a.steps = [{ call = 'b', via = 'VIA', cancel = true }]
         b = { price.task = 0.01, steps = [{ work = { exp = '10s' } }] }",
    ),
    (
        "turns = 3\ndeadline = '9s'",
        "a = { price.input = 3, steps = [{ work = { exp = '6s' }, tokens_in = 100 }] }",
    ),
];

#[test]
fn every_dialect_and_channel_gives_what_the_simulation_does() {
    for (load, agents) in CASES {
        for via in ["blocking", "stream", "poll", "push"] {
            let scenario =
                format!("[load]\ntarget = 'a'\nrate = 1\nrequests = 30\nvia = 'VIA'\n{load}\n[agents]\n{agents}");
            let plan = Rc::new(testing::plan(&scenario.replace("VIA", via)));
            let figures = |result: RunResult| {
                let RunResult { requests, tasks, attempts, latency_ms, cost, depths, .. } = result;
                assert!(requests.outcomes.completed > 0);
                serde_json::to_value((requests, tasks, attempts, latency_ms, cost, depths)).unwrap()
            };
            let expected = figures(crate::simulate(&plan));
            for dialect in [Dialect::JsonRpc, Dialect::Rest, Dialect::Grpc, Dialect::JsonRpc03] {
                assert_eq!(figures(World::run(plan.clone(), dialect)), expected, "{dialect}, {via}\n{scenario}");
            }
        }
    }
}
