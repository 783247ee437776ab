//! The mocks as others call them.

use std::{io::Write, net::TcpStream, thread};

use hopmeter::{Fleet, Options, a2a::*, live::Probe};
use serde_json::json;

use crate::support::{
    DIALECTS, eventually, load, plan, probe, serve,
    stub::{A2A, Stub, get, rpc, saying, try_http, with},
};

const AGENT: &str = "
[agents.a]
protocols = ['1.0', '0.3']
extended_skills = [{ id = 'hidden' }]
steps = [{ work = 0, tokens_in = 100, tokens_out = 20 }, { emit = 2, bytes = 3 }]
rules = [
  { text = '^ask', steps = [{ reply = { status = 'Which?' } }, { interrupt = 'input' }, { reply = 'thanks' }] },
  { text = '^parts', steps = [{ reply = { data = { n = 1 } } }, { reply = { raw = 'abc', filename = 'f' } }, { reply = { url = 'urn:x' } }] },
  { text = '^chat', steps = [{ reply = { message = 'hello' } }] },
  { text = '^slow', steps = [{ work = '300ms' }] },
  { text = '^flood', steps = [{ emit = 2000, bytes = 100000 }] },
]";

fn each_dialect(test: impl Fn(&Probe, bool)) {
    for dialect in DIALECTS {
        println!("{dialect}");
        let fleet = serve(AGENT);
        test(&probe(&fleet.agent_url("a").unwrap(), dialect, ""), dialect.contains("0.3"));
    }
}

pub fn request(text: &str, task_id: &str, context_id: &str) -> SendRequest {
    let message = Message {
        message_id: format!("m{}", rand::random::<u64>()),
        role: Role::User.into(),
        parts: vec![Part::text(text)],
        ..Message::default()
    };
    SendRequest {
        message: Message { task_id: task_id.to_owned(), context_id: context_id.to_owned(), ..message },
        ..SendRequest::default()
    }
}

fn task_of(reply: Result<Reply, Fault>) -> Task {
    let Some(Event::Task(task)) = reply.unwrap().into_event() else { panic!("the reply is no task") };
    task
}

fn send(probe: &Probe, text: &str, task_id: &str) -> Task {
    task_of(probe.call(Request::Send(request(text, task_id, ""))))
}

fn named(id: &str) -> TaskRef {
    TaskRef { id: id.to_owned(), ..TaskRef::default() }
}

fn kind<T: std::fmt::Debug>(result: Result<T, Fault>) -> Option<ErrorKind> {
    result.unwrap_err().kind
}

#[test]
fn a_task_lives_through_its_turns_with_history_and_context() {
    each_dialect(|probe, _| {
        let asked = task_of(probe.call(Request::Send(request("ask", "", "mine"))));
        assert_eq!(
            (asked.status.state(), &*asked.context_id, asked.status.message.unwrap().text()),
            (TaskState::InputRequired, "mine", "Which?".to_owned())
        );
        assert!(probe.call(Request::Send(request("this", &asked.id, "another"))).is_err());
        let done = send(probe, "this", &asked.id);
        assert_eq!(
            (done.status.state(), &*done.context_id, done.artifacts[0].parts[0].as_text()),
            (TaskState::Completed, "mine", Some("thanks"))
        );
        for (history_length, wanted) in [(None, &["ask", "this"][..]), (Some(1), &["this"]), (Some(0), &[])] {
            let got = task_of(probe.call(Request::GetTask(GetTaskRequest {
                id: done.id.clone(),
                history_length,
                ..GetTaskRequest::default()
            })));
            assert_eq!(got.history.iter().map(Message::text).collect::<Vec<_>>(), wanted);
        }
        assert_eq!(
            kind(probe.call(Request::Send(request("more", &done.id, "")))),
            Some(ErrorKind::UnsupportedOperation)
        );
        assert_eq!(
            kind(probe.stream(Request::Subscribe(named(&done.id)), |_| true)),
            Some(ErrorKind::UnsupportedOperation)
        );
        assert_eq!(kind(probe.call(Request::Cancel(named(&done.id)))), Some(ErrorKind::TaskNotCancelable));
        assert_eq!(kind(probe.call(Request::Cancel(named("none")))), Some(ErrorKind::TaskNotFound));
        assert_eq!(
            task_of(probe.call(Request::Cancel(named(&send(probe, "ask", "").id)))).status.state(),
            TaskState::Canceled
        );
    });
}

#[test]
fn replies_come_in_every_form() {
    each_dialect(|probe, _| {
        let parts: Vec<_> =
            send(probe, "parts", "").artifacts.into_iter().flat_map(|artifact| artifact.parts).collect();
        assert_eq!(
            json!(parts),
            json!([{ "data": { "n": 1 } }, { "raw": "YWJj", "filename": "f" }, { "url": "urn:x" }])
        );
        let mut events = Vec::new();
        for text in ["chat", "hi"] {
            probe.stream(Request::Stream(request(text, "", "")), |event| (events.push(event), true).1).unwrap();
        }
        let [
            Event::Message(lone),
            Event::Task(_),
            Event::StatusUpdate(_),
            Event::ArtifactUpdate(first),
            Event::ArtifactUpdate(last),
            Event::StatusUpdate(_),
        ] = &events[..]
        else {
            panic!("{events:#?}");
        };
        assert_eq!(
            (&*lone.text(), first.append, first.last_chunk, last.append, last.last_chunk),
            ("hello", false, false, true, true)
        );
        let Ok(Reply::Card(extended)) = probe.call(Request::ExtendedCard(CardRequest::default())) else {
            panic!("there is no extended card")
        };
        assert_eq!(extended.skills.last().unwrap().id, "hidden");
    });
}

#[test]
fn several_subscribers_get_the_same_events() {
    each_dialect(|probe, _| {
        let id = send(probe, "ask", "").id;
        let (subscribed, ready) = flume::unbounded();
        let heard = thread::scope(|scope| {
            let listen = |stays: bool| {
                let (id, subscribed) = (&id, subscribed.clone());
                scope.spawn(move || {
                    let mut events = Vec::new();
                    probe
                        .stream(Request::Subscribe(named(id)), |event| {
                            (events.push(event), subscribed.send(()), stays).2
                        })
                        .unwrap();
                    events
                })
            };
            let listeners = [true, false, true].map(listen);
            ready.iter().take(3).count();
            send(probe, "this", &id);
            listeners.map(|listener| listener.join().unwrap())
        });
        let states: Vec<_> = heard[0].iter().filter_map(Event::status).map(TaskStatus::state).collect();
        assert_eq!(
            (&heard[0], &states[..]),
            (&heard[2], &[TaskState::InputRequired, TaskState::Working, TaskState::Completed][..])
        );
    });
}

#[test]
fn tasks_are_listed_newest_first_with_filters_and_pages() {
    each_dialect(|probe, is_old| {
        if is_old {
            return;
        }
        let mut ids: Vec<_> = ["hi", "ask", "hi", "hi", "hi"]
            .iter()
            .map(|text| task_of(probe.call(Request::Send(request(text, "", "c")))).id)
            .collect();
        let late = send(probe, "slow", "");
        let list = |request| match probe.call(Request::ListTasks(request)) {
            Ok(Reply::Tasks(page)) => page,
            other => panic!("{other:?}"),
        };
        let in_context =
            ListTasksRequest { context_id: "c".to_owned(), page_size: Some(3), ..ListTasksRequest::default() };
        let first = list(in_context.clone());
        let second =
            list(ListTasksRequest { page_token: first.next_page_token.clone(), include_artifacts: true, ..in_context });
        ids.reverse();
        assert_eq!(first.tasks.iter().chain(&second.tasks).map(|task| task.id.clone()).collect::<Vec<_>>(), ids);
        assert_eq!(
            (
                first.total_size,
                &*second.next_page_token,
                first.tasks[0].artifacts.len(),
                second.tasks[1].artifacts.len()
            ),
            (Some(5), "", 0, 1)
        );
        assert_eq!(
            list(ListTasksRequest { status: TaskState::InputRequired.into(), ..ListTasksRequest::default() }).tasks[0]
                .id,
            ids[3]
        );
        assert_eq!(
            list(ListTasksRequest { status_timestamp_after: late.status.timestamp, ..ListTasksRequest::default() })
                .total_size,
            Some(1)
        );
        assert!(
            probe
                .call(Request::ListTasks(ListTasksRequest { page_size: Some(101), ..ListTasksRequest::default() }))
                .is_err()
        );
    });
}

#[test]
fn push_configurations_are_kept_posted_to_with_retries_and_deleted() {
    each_dialect(|probe, _| {
        let receiver = Stub::server(|call| call.respond(if call.number == 0 { 503 } else { 200 }, "", ""));
        let task_id = send(probe, "ask", "").id;
        let authentication = Some(PushAuthentication { scheme: "Bearer".to_owned(), credentials: "c".to_owned() });
        let config = |id: &str| PushConfig {
            id: id.to_owned(),
            task_id: task_id.clone(),
            url: format!("{}/{id}", receiver.url),
            token: "t".to_owned(),
            authentication: authentication.clone(),
            tenant: String::new(),
        };
        let named = |id: &str| PushRef { id: id.to_owned(), task_id: task_id.clone(), tenant: String::new() };
        for id in ["kept", "gone"] {
            assert_eq!(probe.call(Request::CreatePush(config(id))), Ok(Reply::Push(config(id))));
        }
        assert_eq!(
            [(); 2].map(|()| probe.call(Request::DeletePush(named("gone")))),
            [Ok(Reply::Empty), Ok(Reply::Empty)]
        );
        assert_eq!(kind(probe.call(Request::GetPush(named("gone")))), Some(ErrorKind::TaskNotFound));
        let listed =
            probe.call(Request::ListPush(ListPushRequest { task_id: task_id.clone(), ..ListPushRequest::default() }));
        assert_eq!(listed, Ok(Reply::Pushes(PushPage { configs: vec![config("kept")], ..PushPage::default() })));
        send(probe, "this", &task_id);
        eventually("three events came, the first twice", || receiver.posts().len() == 4);
        let posts = receiver.posts();
        assert!(posts.iter().all(|post| post.path() == "/kept"
            && post.headers["authorization"] == "Bearer c"
            && post.headers["x-a2a-notification-token"] == "t"));
        assert_eq!(decode_webhook(posts[3].body.as_bytes()).unwrap().status().unwrap().state(), TaskState::Completed);
    });
}

#[test]
fn every_agent_and_replica_has_a_card_that_caches() {
    let fleet = Fleet::serve(
        plan("agents.'my agent' = { layers = 2, replicas = 3, bindings = ['jsonrpc', 'rest', 'grpc'] }"),
        &Options { public_url: "https://proxy.example/a2a/".parse().ok(), ..Options::default() },
    )
    .unwrap();
    let at = |path: &str| format!("http://{}{path}", fleet.address());
    let card = get(&at("/agents/my%20agent-2/1/.well-known/agent.json"));
    let interfaces = &card.json()["supportedInterfaces"];
    assert_eq!(
        (&interfaces[0]["url"], &interfaces[2]["url"], &interfaces[2]["tenant"]),
        (
            &json!("https://proxy.example/a2a/agents/my%20agent-2/1"),
            &json!("proxy.example:443"),
            &json!("my agent-2/1")
        )
    );
    assert!(card.json()["url"] == interfaces[0]["url"] && card.headers["cache-control"].contains("max-age"));
    for condition in [("if-none-match", &*card.headers["etag"]), ("if-modified-since", &card.headers["last-modified"])]
    {
        assert_eq!(
            try_http(&at("/agents/my%20agent-2/1/.well-known/agent-card.json"), "GET", &[condition], b"")
                .unwrap()
                .status(),
            304
        );
    }
    assert_eq!(get(&at("/.well-known/agent-card.json")).json()["name"], "my agent-1");
    assert_eq!(get(&at("/agents/my%20agent-2/3/.well-known/agent-card.json")).status(), 404);
    rpc(&at(""), "SendMessage", &with(saying("hi"), "tenant", json!("my agent-2")), &[]);
    let result = fleet.stop();
    assert_eq!((result.agents["my agent-2"].row.tasks, result.refused.0[0].count), (1, 1));
}

#[test]
fn an_old_client_is_served_only_where_0_3_is_on() {
    let old = json!({ "jsonrpc": "2.0", "id": "x", "method": "message/send", "params": { "message": { "kind": "message", "messageId": "m", "role": "user", "parts": [{ "kind": "text", "text": "hi" }] } } });
    let call = |url: &str| try_http(url, "POST", &A2A[..1], old.to_string().as_bytes()).unwrap().json();
    let both = serve(AGENT);
    let reply = call(get(&format!("{}/.well-known/agent-card.json", both.url())).json()["url"].as_str().unwrap());
    assert_eq!(
        (&reply["id"], &reply["result"]["kind"], &reply["result"]["status"]["state"]),
        (&json!("x"), &json!("task"), &json!("completed"))
    );
    assert_eq!(call(&serve("agents.a.protocols = ['1.0']").url())["error"]["code"], -32009);
}

#[test]
fn settings_choose_the_error_table_the_capabilities_and_the_end_of_a_stream() {
    for (errors, wanted) in [("1.0.1", 400), ("1.0.0", 409)] {
        let fleet = serve(&format!("agents.a.errors = '{errors}'"));
        let id = rpc(&fleet.url(), "SendMessage", &saying("hi"), &[]).json()["result"]["task"]["id"].clone();
        assert_eq!(
            try_http(&format!("{}/tasks/{}:cancel", fleet.url(), id.as_str().unwrap()), "POST", &A2A, b"")
                .unwrap()
                .status(),
            wanted
        );
    }
    let plain = serve("agents.a = { streaming = false, push = false, required_extensions = ['urn:x'] }");
    let code = |method, headers: &[(&str, &str)]| {
        rpc(&plain.url(), method, &saying("hi"), headers).json()["error"]["code"].clone()
    };
    let opted = [("a2a-extensions", "urn:other, urn:x")];
    assert_eq!(
        [
            code("SendMessage", &[]),
            code("SendStreamingMessage", &opted),
            code("CreateTaskPushNotificationConfig", &opted)
        ],
        [-32008, -32004, -32003]
    );

    let open = serve("agents.a = { close_on_interrupt = false, steps = [{ interrupt = 'auth' }] }");
    let (probe, mut last) = (probe(&open.url(), "", ""), None);
    let answer_meanwhile = |event: Event| {
        last = event.status().map(TaskStatus::state);
        last != Some(TaskState::AuthRequired)
            || send(&probe, "key", event.ids().0).status.state() == TaskState::Completed
    };
    probe.stream(Request::Stream(request("hi", "", "")), answer_meanwhile).unwrap();
    assert_eq!(last, Some(TaskState::Completed));
}

#[test]
fn a_bad_request_gets_its_bindings_error_and_the_server_goes_on() {
    let fleet = serve(AGENT);
    let post = |path: &str, headers: &[(&str, &str)], body: &[u8]| {
        try_http(&format!("{}{path}", fleet.url()), "POST", headers, body).unwrap()
    };
    let deep = format!(
        r#"{{"message":{{"messageId":"m","role":1,"parts":[{{"data":{}{}}}]}}}}"#,
        "[".repeat(100_000),
        "]".repeat(100_000)
    );
    let send = |params: &str| format!(r#"{{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{params}}}"#);
    let bodies = [
        ("{".to_owned(), -32700),
        ("[]".to_owned(), -32600),
        ("{}".to_owned(), -32600),
        (send("{}").replace("Send", "Bend"), -32601),
        (send("{}"), -32602),
        (send("7"), -32602),
        (send(&deep), -32602),
    ];
    for (body, code) in bodies {
        let reply = post("/", &A2A, body.as_bytes());
        assert_eq!((reply.status(), &reply.json()["error"]["code"]), (200, &json!(code)), "{}", reply.body);
    }
    assert_eq!(post("/", &[("content-type", "text/plain")], b"hello").json()["error"]["code"], -32005);
    for body in [b"{".as_slice(), b"\xff\xfe", b"{}", deep.as_bytes()] {
        assert_eq!(post("/message:send", &A2A, body).json()["error"]["status"], "INVALID_ARGUMENT");
    }
    let grpc = [("content-type", "application/grpc"), A2A[1]];
    for (body, status) in
        [(b"\0\0\0\0\x02\x12\x7f".as_slice(), "3"), (b"\0\0", "3"), (b"\0\x7f\0\0\0", "8"), (b"\x01\0\0\0\0", "12")]
    {
        assert_eq!(post("/lf.a2a.v1.A2AService/SendMessage", &grpc, body).headers["grpc-status"], status);
    }
    assert_eq!(post("/", &[A2A[0], ("content-length", "1000000000")], b"").status(), 413);
    assert_eq!(load(&fleet.url(), "").requests.outcomes.completed, 1);
}

#[test]
fn a_task_outlives_its_caller_and_a_stalled_reader_delays_nobody() {
    let fleet = Fleet::serve(plan(AGENT), &Options { threads: 1, ..Options::default() }).unwrap();
    let mut stalled = TcpStream::connect(fleet.address()).unwrap();
    let body = saying("flood").to_string();
    write!(
        stalled,
        "POST /message:stream HTTP/1.1\r\nhost: h\r\na2a-version: 1.0\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    let result = load(&fleet.url(), "requests = 50\nvia = 'stream'\ntimeout = '30s'");
    assert_eq!((result.requests.outcomes.completed, result.cost.bill.tokens_in), (50, Some(5000)));

    let (probe, mut id) = (probe(&fleet.url(), "", ""), String::new());
    probe
        .stream(Request::Stream(request("slow", "", "")), |event| (event.ids().0.clone_into(&mut id), false).1)
        .unwrap();
    eventually("the task completed", || {
        rpc(&fleet.url(), "GetTask", &json!({ "id": id }), &[]).body.contains("COMPLETED")
    });
}

#[test]
fn the_task_store_is_bounded_by_count_and_by_age() {
    let fleet = serve(&format!("server = {{ keep_tasks = 10, keep_for = '1500ms' }}\n{AGENT}"));
    let kept = || rpc(&fleet.url(), "ListTasks", &json!({}), &[]).json()["result"]["totalSize"].as_u64().unwrap();
    for text in ["hi", "ask"].repeat(50) {
        rpc(&fleet.url(), "SendMessage", &saying(text), &[]);
    }
    assert!((10..=21).contains(&kept()), "{}", kept());
    eventually("every task expired", || kept() == 0);
    let outcomes = fleet.stop().requests.outcomes;
    assert_eq!((outcomes.completed, outcomes.canceled), (50, 50));
}

#[test]
fn outside_callers_feel_the_network_delay_once_each_way() {
    let fleet = serve("agents.a = { network = '200ms', steps = [{ emit = 20, every = '1ms' }] }");
    for via in ["blocking", "stream"] {
        let result = load(&fleet.url(), &format!("via = '{via}'"));
        assert!(
            result.chunks == 20 && (420.0..2000.0).contains(&result.latency_ms.max.unwrap()),
            "{:?}",
            result.latency_ms
        );
    }
}

#[test]
fn a_served_chain_gives_up_its_unanswered_tasks_at_every_depth_and_no_others() {
    let fleet = serve(
        "server.keep_for = '200ms'
         agents.asks.steps = [{ call = 'asker' }]
         agents.asker.steps = [{ interrupt = 'input' }]
         agents.waits.steps = [{ call = 'slow' }]
         agents.slow.steps = [{ work = '1500ms' }]",
    );
    let send = |agent| rpc(&fleet.agent_url(agent).unwrap(), "SendMessage", &saying("hi"), &[]).json();
    send("asks");
    assert_eq!(send("waits")["result"]["task"]["status"]["state"], "TASK_STATE_COMPLETED");
    eventually("the inner task was given up", || {
        get(&format!("{}/metrics", fleet.url())).body.contains("hopmeter_tasks_in_flight{agent=\"asker\"} 0")
    });
    assert_eq!(fleet.stop().agents["asker"].row.outcomes.canceled, 1);
}

#[test]
fn a_page_of_tasks_ends_before_its_artifacts_outgrow_a_message() {
    let fleet = serve("agents.a.steps = [{ emit = 2, bytes = '17MB' }]");
    let quietly = with(saying("hi"), "configuration", json!({ "returnImmediately": true }));
    (0..2).for_each(|_| _ = rpc(&fleet.url(), "SendMessage", &quietly, &[]));
    let page = rpc(&fleet.url(), "ListTasks", &json!({ "includeArtifacts": true }), &[]).json()["result"].take();
    assert_eq!((page["tasks"].as_array().unwrap().len(), page["totalSize"].as_u64()), (1, Some(2)));
    assert_ne!(page["nextPageToken"], "");
}

#[test]
fn a_deleted_webhook_is_not_tried_again() {
    let fleet = serve("agents.a.steps = [{ interrupt = 'input' }]");
    let url = fleet.url();
    let receiver = Stub::server(move |exchange| {
        let task = exchange.heard.json()["task"]["id"].clone();
        rpc(&url, "DeleteTaskPushNotificationConfig", &json!({ "taskId": task, "id": "hook" }), &[]);
        exchange.respond(503, "", "");
    });
    let push = json!({ "taskPushNotificationConfig": { "id": "hook", "url": receiver.url } });
    rpc(&fleet.url(), "SendMessage", &with(saying("hi"), "configuration", push), &[]);
    eventually("the webhook came", || !receiver.posts().is_empty());
    thread::sleep(std::time::Duration::from_millis(750));
    assert_eq!(receiver.posts().len(), 1);
}
