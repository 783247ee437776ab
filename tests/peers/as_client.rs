//! hopmeter's client against the SDKs' servers. Its counts must equal their own.

use hopmeter::{Options, RunResult, a2a::*};

use crate::{
    sdk::{Agent, Sdk, Stats},
    support::{CHANNELS, eventually, free_port, load, probe, run, run_with},
};

fn tokens(result: &RunResult) -> u64 {
    result.cost.bill.tokens_in.unwrap() + result.cost.bill.tokens_out.unwrap()
}

fn every_behaviour(sdk: Sdk, agent: &Agent, keys: &str, via: &str) {
    // Python 0.3 loses a crashed task that nobody waits for, and now and then fails a quick answer to `auth`.
    let extra = if sdk == Sdk::Python03 && !matches!(via, "blocking" | "stream") {
        "'hi', 'ask'"
    } else if sdk == Sdk::Python03 {
        "'crash', 'ask'"
    } else {
        "'crash', 'auth'"
    };
    let extra = if sdk == Sdk::Python && via == "push" { "'hi', 'auth'" } else { extra };
    let before = agent.stats();
    let texts = format!("['hello', 'fail', 'reject', 'ask', 'stream 3 10', 'slow 50', 'message', {extra}]");
    let result = load(&agent.url, &format!("{keys}\nusers = 3\nrequests = 18\nanswer = '50ms'\ntext = {texts}"));
    let (after, outcomes) = (agent.stats(), result.requests.outcomes);
    let new = |name| after.count(name) - before.count(name);
    let ours = [
        result.tasks,
        outcomes.completed,
        outcomes.failed + outcomes.errored,
        outcomes.rejected,
        result.interrupts,
        tokens(&result),
    ];
    let theirs = [
        after.tasks() - before.tasks(),
        new("completed") + new("message_replies"),
        new("failed"),
        new("rejected"),
        new("messages") - 18,
        new("tokens"),
    ];
    assert_eq!((ours, result.tasks), (theirs, 18), "{sdk:?} {keys} {:?}", result.errors);
}

fn cancel_reaches_the_task(sdk: Sdk, agent: &Agent, keys: &str) {
    let before = agent.stats().count("canceled");
    let result = load(&agent.url, &format!("{keys}\ntext = 'slow 5000'\ntimeout = '700ms'"));
    assert_eq!((result.requests.outcomes.timed_out, result.attempts.cancels), (1, 1), "{sdk:?} {keys}");
    eventually("the task was canceled", || agent.stats().count("canceled") == before + 1);
}

fn matrix(sdk: Sdk) {
    let agent = sdk.start();
    for (binding, via) in sdk.bindings().iter().flat_map(|binding| CHANNELS.map(|via| (binding, via))) {
        let keys = format!("binding = '{binding}'\nvia = '{via}'\npoll_every = '30ms'");
        every_behaviour(sdk, &agent, &format!("{keys}\ntimeout = '20s'"), via);
        if via != "blocking" {
            cancel_reaches_the_task(sdk, &agent, &keys);
        }
    }
}

#[test]
#[ignore = "needs the SDKs"]
fn python_in_every_binding_and_channel() {
    matrix(Sdk::Python);
}

#[test]
#[ignore = "needs the SDKs"]
fn python_0_3_in_every_channel() {
    matrix(Sdk::Python03);
}

#[test]
#[ignore = "needs the SDKs"]
fn javascript_in_every_binding_and_channel() {
    matrix(Sdk::JavaScript);
}

#[test]
#[ignore = "needs the SDKs"]
fn the_other_operations_work_on_each_sdk() {
    for sdk in [Sdk::Python, Sdk::Python03, Sdk::JavaScript] {
        let agent = sdk.start();
        for binding in sdk.bindings() {
            println!("{sdk:?} {binding}");
            let probe = probe(&agent.url, &format!("binding = '{binding}'"), "");
            let message = Message {
                message_id: (*binding).to_owned(),
                role: Role::User.into(),
                parts: vec![Part::text("slow 1500")],
                ..Message::default()
            };
            let configuration =
                Some(Box::new(SendConfiguration { return_immediately: true, ..SendConfiguration::default() }));
            let sent = probe
                .call(Request::Send(SendRequest { message, configuration, ..SendRequest::default() }))
                .unwrap()
                .into_event()
                .unwrap();
            let (task_id, context_id) = (sent.ids().0.to_owned(), sent.ids().1.to_owned());

            let config = PushConfig {
                id: "c".to_owned(),
                task_id: task_id.clone(),
                url: format!("http://127.0.0.1:{}/", free_port()),
                ..PushConfig::default()
            };
            let named = PushRef { id: "c".to_owned(), task_id: task_id.clone(), ..PushRef::default() };
            let list = || {
                probe
                    .call(Request::ListPush(ListPushRequest { task_id: task_id.clone(), ..ListPushRequest::default() }))
            };
            assert_eq!(probe.call(Request::CreatePush(config.clone())), Ok(Reply::Push(config.clone())));
            assert_eq!(probe.call(Request::GetPush(named.clone())), Ok(Reply::Push(config.clone())));
            // That SDK's HTTP+JSON server can neither list nor delete them.
            if (sdk, *binding) != (Sdk::Python03, "rest") {
                assert_eq!(list(), Ok(Reply::Pushes(PushPage { configs: vec![config], ..PushPage::default() })));
                assert_eq!(
                    (probe.call(Request::DeletePush(named)), list()),
                    (Ok(Reply::Empty), Ok(Reply::Pushes(PushPage::default())))
                );
            }

            let mut last = None;
            let watch = |event: Event| {
                last = event.status().map(TaskStatus::state);
                true
            };
            probe.stream(Request::Subscribe(TaskRef { id: task_id.clone(), ..TaskRef::default() }), watch).unwrap();
            assert_eq!(last, Some(TaskState::Completed));
            if sdk != Sdk::Python03 {
                let page = probe.call(Request::ListTasks(ListTasksRequest {
                    context_id,
                    page_size: Some(5),
                    ..ListTasksRequest::default()
                }));
                assert!(
                    matches!(&page, Ok(Reply::Tasks(page)) if page.tasks.len() == 1 && page.tasks[0].id == task_id),
                    "{page:?}"
                );
            }
            let missing =
                probe.call(Request::GetTask(GetTaskRequest { id: "none".to_owned(), ..GetTaskRequest::default() }));
            assert_eq!(missing.unwrap_err().kind, Some(ErrorKind::TaskNotFound));
        }
    }
}

#[test]
#[ignore = "needs the SDKs"]
fn a_real_leaf_under_mocks_is_billed_and_its_questions_climb() {
    let agent = Sdk::Python.start();
    let result = run(&format!(
        "load = {{ target = 'a', users = 2, requests = 10 }}
         agents.a = {{ price.input = 1e6, steps = [{{ work = 0, tokens_in = 60 }}, {{ call = 'real', text = 'ask', fanout = 2 }}] }}
         agents.real = {{ url = '{}', price = {{ input = 1e6, output = 1e6 }} }}",
        agent.url
    ));
    let stats = agent.stats();
    assert_eq!(
        (result.requests.outcomes.completed, result.interrupts, result.depths[1].row.tasks),
        (10, 20, stats.count("completed"))
    );
    assert_eq!(
        (result.agents["real"].row.bill.usd, result.multipliers.cost, result.cost.wasted_usd),
        (Some(stats.count("tokens") as f64), Some(9.0), Some(0.0))
    );
}

#[test]
#[ignore = "needs the SDKs"]
fn a_tap_between_two_real_agents_counts_what_both_did() {
    let (front, back, port) = (Sdk::Python.start(), Sdk::JavaScript.start(), free_port());
    let texts = ["hello", "fail", "stream 3 5", "message"]
        .map(|text| format!("delegate http://127.0.0.1:{port}/agents/back {text}"));
    let scenario = format!(
        "load = {{ target = 'front', users = 2, requests = 12, text = {texts:?} }}\nagents.front.url = '{}'\nagents.back.url = '{}'",
        front.url, back.url
    );
    let result = run_with(&scenario, &Options { port: Some(port), ..Options::default() });
    let both = [front.stats(), back.stats()];
    assert_eq!(
        (result.tasks, tokens(&result)),
        (both.iter().map(Stats::tasks).sum(), both.iter().map(|stats| stats.count("tokens")).sum())
    );
    assert_eq!(
        (result.multipliers.calls, result.requests.outcomes.failed, result.lineage["back"].untraced),
        (Some(2.0), 3, 12)
    );
}
