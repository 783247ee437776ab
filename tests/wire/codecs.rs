//! Seeded property tests: every message survives each codec, and a stream reads the same however it is split.

use hopmeter::a2a::*;
use hyper::header::CONTENT_TYPE;
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde_json::json;

struct Maker {
    rng: Xoshiro256PlusPlus,
    /// 0.3 has no tenants, no paging of push configurations, and only objects as data.
    old: bool,
}

impl Maker {
    fn all() -> impl Iterator<Item = (Dialect, Self)> {
        let maker = |seed, dialect| {
            (dialect, Self { rng: Xoshiro256PlusPlus::seed_from_u64(seed), old: dialect == Dialect::JsonRpc03 })
        };
        (0..200).flat_map(move |seed| Dialect::ALL.map(|dialect| maker(seed, dialect)))
    }

    fn word(&mut self) -> String {
        let pieces = [
            "a", "id-7", "é", "日本", "😀", "\"", "\\", "\n", "\r\n", "\0", " ", "data: ", "/", ":cancel", "%2F",
            "?x=1&", "\u{feff}",
        ];
        (0..self.rng.random_range(1..4)).map(|_| *pieces.choose(&mut self.rng).unwrap()).collect()
    }

    fn maybe<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.rng.random_bool(0.5).then(|| make(self))
    }

    fn text(&mut self) -> String {
        self.maybe(Self::word).unwrap_or_default()
    }

    fn new_only(&mut self) -> String {
        if self.old { String::new() } else { self.text() }
    }

    fn some<T>(&mut self, least: usize, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.rng.random_range(least..3)).map(|_| make(self)).collect()
    }

    fn value(&mut self, depth: u32) -> serde_json::Value {
        match self.rng.random_range(0..if depth == 0 { 5 } else { 7 }) {
            0 => json!(null),
            1 => json!(self.rng.random_bool(0.5)),
            2 => json!(self.rng.random_range(-1000..1000)),
            3 => json!(self.rng.random::<f64>() * 1e20),
            4 => json!(self.text()),
            5 => self.some(0, |maker| maker.value(depth - 1)).into(),
            _ => json!({ self.word(): self.value(depth - 1) }),
        }
    }

    fn metadata(&mut self) -> Option<Struct> {
        self.maybe(|maker| Struct {
            fields: maker.some(0, |maker| (maker.word(), value_from_json(&maker.value(2)))).into_iter().collect(),
        })
    }

    fn part(&mut self) -> Part {
        let content = match self.rng.random_range(0..4) {
            0 => Content::Text(self.text()),
            1 => Content::Raw(self.some(0, |maker| maker.rng.random::<u8>()).into()),
            2 => Content::Url(self.word()),
            _ if self.old => Content::Data(value_from_json(&json!({ "key": self.value(2) }))),
            _ => Content::Data(value_from_json(&self.value(2))),
        };
        let [filename, media_type] = [(); 2]
            .map(|()| if matches!(content, Content::Raw(_) | Content::Url(_)) { self.text() } else { self.new_only() });
        Part { content: Some(content), metadata: self.metadata(), filename, media_type }
    }

    fn message(&mut self) -> Message {
        Message {
            message_id: self.word(),
            context_id: self.text(),
            task_id: self.text(),
            role: self.rng.random_range(1..3),
            parts: self.some(1, Self::part),
            metadata: self.metadata(),
            extensions: self.some(0, Self::word),
            reference_task_ids: self.some(0, Self::word),
        }
    }

    fn time(&mut self) -> Option<Timestamp> {
        self.maybe(|maker| Timestamp {
            seconds: maker.rng.random_range(0..4_000_000_000),
            nanos: *[0, 250_000_000, 1_000, 999_999_999].choose(&mut maker.rng).unwrap(),
        })
    }

    fn status(&mut self) -> TaskStatus {
        TaskStatus {
            state: self.rng.random_range(0..9),
            message: self.maybe(Self::message).map(Box::new),
            timestamp: self.time(),
        }
    }

    fn artifact(&mut self) -> Artifact {
        let (parts, extensions) = (self.some(1, Self::part), self.some(0, Self::word));
        Artifact {
            artifact_id: self.word(),
            name: self.text(),
            description: self.text(),
            parts,
            metadata: self.metadata(),
            extensions,
        }
    }

    fn task(&mut self) -> Task {
        let (artifacts, history) = (self.some(0, Self::artifact), self.some(0, Self::message));
        Task {
            id: self.word(),
            context_id: self.word(),
            status: self.status(),
            artifacts,
            history,
            metadata: self.metadata(),
        }
    }

    fn event(&mut self) -> Event {
        let (task_id, context_id, metadata) = (self.word(), self.word(), self.metadata());
        match self.rng.random_range(0..4) {
            0 => Event::Task(self.task()),
            1 => Event::Message(self.message()),
            2 => Event::StatusUpdate(StatusUpdate { task_id, context_id, status: self.status(), metadata }),
            _ => Event::ArtifactUpdate(ArtifactUpdate {
                task_id,
                context_id,
                artifact: self.artifact(),
                append: self.rng.random(),
                last_chunk: self.rng.random(),
                metadata,
            }),
        }
    }

    fn push(&mut self, task_id: String) -> PushConfig {
        let authentication = self.maybe(|maker| PushAuthentication { scheme: maker.word(), credentials: maker.text() });
        PushConfig {
            tenant: String::new(),
            id: self.text(),
            task_id,
            url: self.word(),
            token: self.text(),
            authentication,
        }
    }

    fn requests(&mut self) -> Vec<Request> {
        let length = self.maybe(|maker| maker.rng.random_range(0..5));
        let (id, push) = (self.word(), self.maybe(|maker| maker.push(String::new())));
        let configuration = SendConfiguration {
            accepted_output_modes: self.some(0, Self::word),
            task_push_notification_config: push,
            history_length: length,
            return_immediately: self.rng.random(),
        };
        let send = SendRequest {
            tenant: String::new(),
            message: self.message(),
            configuration: Some(Box::new(configuration)),
            metadata: self.metadata(),
        };
        let (task, config) = (
            TaskRef { id: id.clone(), ..TaskRef::default() },
            PushRef { task_id: id.clone(), id: self.word(), ..PushRef::default() },
        );
        let mut all = vec![
            Request::Send(send.clone()),
            Request::Stream(send),
            Request::GetTask(GetTaskRequest { id: id.clone(), history_length: length, ..GetTaskRequest::default() }),
            Request::Cancel(task.clone()),
            Request::Subscribe(task),
            Request::CreatePush(self.push(id.clone())),
            Request::GetPush(config.clone()),
            Request::DeletePush(config),
            Request::ListPush(ListPushRequest {
                task_id: id,
                page_size: length.filter(|_| !self.old),
                page_token: self.new_only(),
                tenant: String::new(),
            }),
            Request::ExtendedCard(CardRequest::default()),
        ];
        let (context_id, page_token, status_timestamp_after) = (self.text(), self.text(), self.time());
        let filters = ListTasksRequest {
            context_id,
            page_token,
            status_timestamp_after,
            status: self.rng.random_range(0..9),
            ..ListTasksRequest::default()
        };
        all.extend((!self.old).then(|| {
            Request::ListTasks(ListTasksRequest {
                page_size: length,
                history_length: length,
                include_artifacts: self.rng.random(),
                ..filters
            })
        }));
        all.iter_mut().for_each(|request| *request.tenant_mut() = self.new_only());
        all
    }

    fn replies(&mut self) -> Vec<(Operation, Reply)> {
        let config = |maker: &mut Self| maker.push("t".to_owned());
        let mut all = vec![
            (Operation::Send, Reply::Sent(Event::Task(self.task()))),
            (Operation::Send, Reply::Sent(Event::Message(self.message()))),
            (Operation::GetTask, Reply::Task(self.task())),
            (Operation::CreatePush, Reply::Push(config(self))),
            (
                Operation::ListPush,
                Reply::Pushes(PushPage { configs: self.some(0, config), next_page_token: self.new_only() }),
            ),
            (Operation::DeletePush, Reply::Empty),
            (
                Operation::ExtendedCard,
                Reply::Card(Box::new(AgentCard {
                    name: self.word(),
                    default_input_modes: self.some(0, Self::word),
                    ..AgentCard::default()
                })),
            ),
        ];
        let page = TaskPage {
            tasks: self.some(0, Self::task),
            next_page_token: self.text(),
            page_size: Some(5),
            total_size: Some(0),
        };
        all.extend((!self.old).then_some((Operation::ListTasks, Reply::Tasks(page))));
        all
    }
}

fn received(dialect: Dialect, operation: Operation, encoded: &Encoded) -> Result<Reply, Fault> {
    let (head, ()) = hyper::Response::builder()
        .status(encoded.status)
        .header(CONTENT_TYPE, encoded.content_type)
        .body(())
        .unwrap()
        .into_parts();
    decode_reply(dialect, operation, &head, &encoded.body, encoded.trailers.as_ref())
}

#[test]
fn every_request_survives_each_codec() {
    for (dialect, mut maker) in Maker::all() {
        for request in maker.requests() {
            let outgoing = encode_request(dialect, &request);
            let (mut head, ()) = hyper::Request::builder()
                .method(outgoing.method)
                .uri(format!("http://h{}", outgoing.path))
                .body(())
                .unwrap()
                .into_parts();
            head.headers = outgoing.headers;
            let (responder, decoded) = decode_request(&head, head.uri.path(), &outgoing.body);
            assert_eq!((responder.dialect, decoded), (dialect, Ok(request)));
        }
    }
}

#[test]
fn every_reply_survives_each_codec() {
    for (dialect, mut maker) in Maker::all() {
        for (operation, reply) in maker.replies() {
            assert_eq!(received(dialect, operation, &Responder::new(dialect).reply(&reply)), Ok(reply), "{dialect}");
        }
        let event = maker.event();
        assert_eq!(decode_webhook(&encode_webhook(dialect, &event)), Ok(event));
    }
}

#[test]
fn every_error_is_known_again_in_each_codec_and_table() {
    use ErrorKind::*;
    let kinds = [
        TaskNotFound,
        TaskNotCancelable,
        PushNotificationNotSupported,
        UnsupportedOperation,
        ContentTypeNotSupported,
        VersionNotSupported,
        Unauthenticated,
    ];
    for (dialect, kind) in Dialect::ALL.into_iter().flat_map(|dialect| kinds.map(|kind| (dialect, kind))) {
        for original in [false, true] {
            let mut responder = Responder::new(dialect);
            responder.original_errors = original;
            let fault =
                received(dialect, Operation::GetTask, &responder.error(&kind.because("naïve 100%"))).unwrap_err();
            assert!(fault.kind == Some(kind) && fault.detail.contains("naïve 100%"), "{dialect} {fault:?}");
        }
    }
}

fn read_in_pieces(dialect: Dialect, bytes: &[u8], mut size: impl FnMut() -> usize) -> Vec<Event> {
    let (mut reader, mut events, mut rest) = (EventReader::new(dialect), Vec::new(), bytes);
    while !rest.is_empty() {
        let (mut piece, after) = rest.split_at(size().min(rest.len()));
        events.extend(std::iter::from_fn(|| reader.next(&mut piece).unwrap()));
        rest = after;
    }
    events
}

#[test]
fn a_stream_reads_the_same_however_its_bytes_are_split() {
    for (dialect, mut maker) in Maker::all() {
        let events: Vec<_> = (0..4).map(|_| maker.event()).collect();
        let mut bytes = Vec::new();
        events.iter().for_each(|event| Responder::new(dialect).write_event(&mut bytes, event, false));
        if dialect != Dialect::Grpc {
            let text =
                String::from_utf8(bytes).unwrap().replace("\n\n", "\nid: 3\n\n: keep-alive\n\nevent: ping\ndata:\n\n");
            let line_end = ["\n", "\r\n", "\r"].choose(&mut maker.rng).unwrap();
            bytes = format!("\u{feff}{}data: {{\"unfinished\"", text.replacen('{', "{\ndata:", 1))
                .replace('\n', line_end)
                .into_bytes();
        }
        for longest in [1, 7, 100_000] {
            assert_eq!(read_in_pieces(dialect, &bytes, || maker.rng.random_range(1..=longest)), events, "{dialect}");
        }
    }
}

#[test]
fn legal_protojson_that_we_never_write_is_read() {
    let odd = json!({ "status_update": { "task_id": "t", "context_id": null, "later": [1], "status": {
        "state": 3, "timestamp": "2027-01-31T10:15:00+01:00", "message": { "message_id": "m", "role": 2, "parts": [{ "raw": "-_8" }, { "data": null }] },
    } } });
    let plain = json!({ "statusUpdate": { "taskId": "t", "status": {
        "state": "TASK_STATE_COMPLETED", "timestamp": "2027-01-31T09:15:00.000Z", "message": { "messageId": "m", "role": "ROLE_AGENT", "parts": [{ "raw": "+/8=" }, { "data": null }] },
    } } });
    assert_eq!(json!(decode_webhook(odd.to_string().as_bytes()).unwrap()), plain);
}

#[test]
fn empty_values_beside_a_parts_content_never_replace_it() {
    use hopmeter::a2a::{Content, Part};
    for json in [
        r#"{"raw":"QUJD","url":"","data":null}"#,
        r#"{"data":null,"url":"","text":null,"raw":"QUJD"}"#,
        r#"{"kind":"file","text":"","file":{"bytes":"QUJD","uri":""}}"#,
    ] {
        assert_eq!(serde_json::from_str::<Part>(json).unwrap().content, Some(Content::Raw("ABC".into())), "{json}");
    }
}

#[test]
fn a_broken_event_reads_the_same_however_it_was_split() {
    use hopmeter::a2a::{Dialect, EventReader};
    let fault = |piece: usize| {
        let mut reader = EventReader::new(Dialect::JsonRpc);
        b"data: {\"task\": \n\n".chunks(piece).find_map(|mut input| reader.next(&mut input).err()).unwrap()
    };
    assert_eq!(fault(1), fault(100));
}
