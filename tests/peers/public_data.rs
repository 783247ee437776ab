//! Recorded exchanges and public traces, which stay outside the repository.

use std::path::PathBuf;

use hopmeter::a2a::*;

use crate::support::{assert_near, sim};

pub fn shared(path: &str) -> PathBuf {
    PathBuf::from(
        std::env::var("HOPMETER_SHARED").expect("HOPMETER_SHARED names the folder with captures/ and traces/"),
    )
    .join(path)
}

/// A recorded message's first line, headers and body, with any chunking undone.
fn parse(message: &str) -> (&str, hyper::HeaderMap, String) {
    let (head, mut rest) = message.split_once("\r\n\r\n").or_else(|| message.split_once("\n\n")).unwrap();
    let mut lines = head.lines();
    let first = lines.next().unwrap();
    let headers: hyper::HeaderMap = lines
        .filter_map(|line| line.split_once(": "))
        .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
        .collect();
    if !headers.contains_key("transfer-encoding") {
        return (first, headers, rest.trim_end().to_owned());
    }
    let mut body = String::new();
    while let Some((size, after)) = rest.trim_start().split_once('\n')
        && let Ok(size @ 1..) = usize::from_str_radix(size.trim(), 16)
    {
        body.push_str(&after[..size]);
        rest = &after[size..];
    }
    (first, headers, body)
}

fn word(event: Result<Event, Fault>) -> String {
    match event {
        Ok(Event::Message(_)) => "Message".to_owned(),
        Ok(event) => event.status().map_or("Chunk".to_owned(), |status| format!("{:?}", status.state())),
        Err(fault) => fault.cause,
    }
}

/// How each response and webhook of a recording ends.
fn endings(recording: &str) -> Vec<String> {
    let mut endings = Vec::new();
    for exchange in recording.split(">>> ").skip(1) {
        let (label, exchange) = exchange.split_once('\n').unwrap();
        if label.contains("webhook") {
            endings.push(word(decode_webhook(parse(exchange).2.as_bytes())));
            continue;
        }
        let (request, response) = exchange.split_once("<<< response\n").unwrap();
        let ((line, headers, body), (status, reply_headers, reply)) = (parse(request), parse(response));
        let [method, path, _] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        if path.contains("well-known") {
            endings.push(
                Dialect::of(&read_card(&serde_json::from_str(&reply).unwrap()).unwrap().supported_interfaces[0])
                    .unwrap()
                    .to_string(),
            );
            continue;
        }
        let (mut head, ()) = hyper::Request::builder().method(method).uri(path).body(()).unwrap().into_parts();
        head.headers = headers;
        let (responder, request) = decode_request(&head, head.uri.path().trim_start_matches("/rest"), body.as_bytes());
        let operation = request.map_or(Operation::Send, |request| request.operation());
        let (mut head, ()) = hyper::Response::builder().status(&status[9..12]).body(()).unwrap().into_parts();
        head.headers = reply_headers;
        let mut input = reply.as_bytes();
        endings.push(word(match EventReader::for_reply(responder.dialect, operation, &head) {
            Some(mut reader) => std::iter::from_fn(|| reader.next(&mut input).transpose()).last().unwrap(),
            None => {
                decode_reply(responder.dialect, operation, &head, input, None).map(|reply| reply.into_event().unwrap())
            }
        }));
    }
    endings
}

#[test]
#[ignore = "needs the shared folder"]
fn every_capture_parses_to_its_outcome() {
    let mut checked = 0;
    for path in shared("captures").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let (sdk, case) = path.file_stem().unwrap().to_str().unwrap().rsplit_once('.').unwrap();
        let found = endings(&std::fs::read_to_string(&path).unwrap());
        let (first, last) = match case {
            "card" if sdk.contains("-0.3") => ("A2A 0.3 JSON-RPC", "A2A 0.3 JSON-RPC"),
            "card" => ("A2A 1.0 JSON-RPC", "A2A 1.0 JSON-RPC"),
            "send" | "stream" | "rest-send" | "rest-stream" => ("Completed", "Completed"),
            "send-failed" => ("Failed", "Failed"),
            "send-message-reply" => ("Message", "Message"),
            "input-required" | "stream-input-required" => ("InputRequired", "Completed"),
            "stream-auth-required" => ("AuthRequired", "Completed"),
            "cancel" => ("Submitted", "Canceled"),
            "push" => ("", "Completed"),
            "error" | "rest-error" => ("-32001 TaskNotFound", "-32"),
            "error-crash" if sdk.starts_with("js") => ("Failed", "Failed"),
            // Python 0.3 cuts its stream before the task ends.
            "error-crash" => ("-32603 Internal", if sdk.contains("-0.3") { "Submitted" } else { "-32603 Internal" }),
            _ => panic!("no outcome is known for {}", path.display()),
        };
        assert!(
            found[0].starts_with(first) && found.last().unwrap().starts_with(last),
            "{}: {found:?}",
            path.display()
        );
        checked += 1;
    }
    assert!(checked > 40);
}

#[test]
#[ignore = "needs the shared folder"]
fn public_arrival_traces_replay_every_row_and_token() {
    for name in [
        "azure_llm_2023_code.csv",
        "azure_llm_2023_conv.csv",
        "mooncake_conversation.jsonl",
        "mooncake_synthetic.jsonl",
    ] {
        let path = shared(&format!("traces/{name}"));
        let text = std::fs::read_to_string(&path).unwrap();
        // In both formats the counts are the second and third fields.
        let field = |line: &str, index| line.split(',').nth(index)?.rsplit(' ').next()?.parse::<u64>().ok();
        let totals = [1, 2].map(|index| Some(text.lines().filter_map(|line| field(line, index)).sum()));
        let result = sim(&format!(
            "load = {{ target = 'a', trace = '{}' }}\nagents.a.steps = [{{ work = 0, tokens_in = 'trace', tokens_out = 'trace' }}]",
            path.display()
        ));
        assert_eq!(
            (result.requests.offered, [result.cost.bill.tokens_in, result.cost.bill.tokens_out]),
            (300, totals),
            "{name}"
        );
    }
}

/// One request of the scenario that the files give, at $3 in, $0.30 cached and $15 out for a million tokens.
fn fitted(names: &[String]) -> hopmeter::RunResult {
    let paths: Vec<_> = names.iter().map(|name| shared(name)).collect();
    let (scenario, _) = hopmeter::study::fit(&paths, &Vec::new()).unwrap();
    let price = "price = { input = 3, output = 15, cached = 0.3 }";
    let result = sim(&scenario.replace("# price = { input = ?, output = ?, cached = ? }", price));
    assert_eq!(result.requests.offered, 1, "{scenario}");
    result
}

fn tokens(result: &hopmeter::RunResult) -> [u64; 3] {
    [result.cost.bill.tokens_in.unwrap(), result.cost.tokens_cached, result.cost.bill.tokens_out.unwrap()]
}

#[test]
#[ignore = "needs the shared folder"]
fn public_spans_give_one_agent_with_its_true_tokens_and_time() {
    // The first two totals are as CREDITS.md gives them. The rest is read from the root span and the model calls.
    let files = [
        ("jaeger_kagent_a2a.json", [3776, 1792, 130], 4180.0, 1),
        ("otlp_tempo_kagent_a2a.json", [4648, 0, 129], 4661.0, 1),
        ("otlp_deep_research.json", [17_952, 5504, 7122], 94_683.0, 0),
    ];
    for (name, true_tokens, latency_ms, tools) in files {
        let result = fitted(&[format!("traces/{name}")]);
        assert_eq!((result.tasks, tokens(&result), result.tools.len()), (1, true_tokens, tools), "{name}");
        assert_near(result.latency_ms.mean, latency_ms, latency_ms / 1000.0);
    }
}

#[test]
#[ignore = "needs the shared folder"]
fn the_frameworks_spans_give_their_chain_and_its_true_bill() {
    // Latencies are the means of the two root spans.
    let cases: [(&[&str], &[&str], f64); 5] = [
        (&["maf", "adk", "strands"], &["planner", "researcher", "writer"], 1578.5),
        (&["strands", "maf", "adk", "maf"], &["planner", "researcher", "writer"], 1578.5),
        (&["adk", "strands"], &["researcher", "writer"], 1081.5),
        (&["strands"], &["writer"], 537.5),
        (&["pydantic"], &["pydantic"], 485.0),
    ];
    for (files, agents, latency_ms) in cases {
        let names: Vec<_> = files.iter().map(|name| format!("peers/frameworks/captures/{name}.spans.jsonl")).collect();
        let result = fitted(&names);
        let tasks = agents.len() as u64;
        assert_eq!(result.agents.keys().collect::<Vec<_>>(), agents);
        assert_eq!((result.depths.len(), result.multipliers.calls), (agents.len(), Some(tasks as f64)));
        assert_eq!(tokens(&result), [2500, 1000, 240].map(|each| each * tasks));
        assert_eq!(result.tools.iter().map(|(name, tool)| (&**name, tool.calls)).collect::<Vec<_>>(), [("lookup", 1)]);
        for agent in result.agents.values() {
            assert_near(agent.row.bill.usd, 0.0084, 1e-12);
        }
        assert_near(result.latency_ms.mean, latency_ms, latency_ms / 100.0);
    }
}
