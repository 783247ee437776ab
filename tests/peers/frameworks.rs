//! hopmeter on default settings, with agents on four real frameworks. Their fake model keeps the true totals.

use std::time::Duration;

use hopmeter::{Options, RunResult};
use serde_json::Value;

use crate::{
    sdk::{Server, python},
    support::{
        aimed_at, assert_near,
        binary::{folder_with, hopmeter},
        eventually, free_port, run, run_with, serve, sim,
        stub::{get, try_http},
    },
};

const PRICE: &str = "price = { input = 3, output = 15, cached = 0.3 }";
/// Two model calls: 1,500 tokens at $3, 1,000 cached at $0.30 and 240 out at $15, for a million.
pub const USD_A_TASK: f64 = 0.0084;

pub struct Model(Server);

impl Model {
    pub fn url(&self) -> &str {
        &self.0.url
    }

    pub fn start() -> Self {
        Self(Server::start("fake", "../frameworks/fake_model.py", &[]).ready())
    }

    fn agent(&self, framework: &str, flags: &[&str]) -> Server {
        let url = format!("{}/v1", self.0.url);
        Server::start(
            framework,
            &format!("../frameworks/{framework}_agent.py"),
            &[&["--model-url", &url], flags].concat(),
        )
    }

    /// The totals since they were last taken.
    pub fn take_truth(&self) -> Value {
        let truth = get(&format!("{}/truth", self.0.url)).json();
        try_http(&format!("{}/reset", self.0.url), "POST", &[], b"{}").unwrap();
        truth
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Known {
    Exact,
    AtLeast,
    Unknown,
}

/// Checks that no figure is wrong, and says how much of the truth they are.
#[track_caller]
fn known(result: &RunResult, truth: &Value) -> Known {
    let bill = result.cost.bill;
    let figures =
        [(bill.usd, "usd"), (bill.tokens_in.map(|n| n as f64), "in"), (bill.tokens_out.map(|n| n as f64), "out")];
    for (figure, key) in figures {
        let true_value = truth[key].as_f64().unwrap();
        match figure {
            Some(figure) if bill.usd_partial && bill.tokens_partial => assert!(figure <= true_value + 1e-9, "{key}"),
            Some(figure) => assert_near(figure, true_value, 1e-9),
            None => {}
        }
    }
    match bill.usd {
        None => Known::Unknown,
        Some(_) if bill.usd_partial => Known::AtLeast,
        Some(_) => Known::Exact,
    }
}

/// `wanted` is for the blocking, streaming and polling channels. None of the four offers push.
fn every_channel(framework: &str, wanted: [Known; 3]) {
    let model = Model::start();
    let agent = model.agent(framework, &[]).ready();
    for (via, wanted) in ["blocking", "stream", "poll"].into_iter().zip(wanted) {
        let keys = format!("users = 2\nrequests = 6\nvia = '{via}'\nexpect = 'is best seen on foot'");
        let result = run(&aimed_at(&agent.url, &keys, PRICE));
        let truth = &model.take_truth()["total"];
        let outcomes = (result.requests.outcomes.completed, result.checks.as_ref().map(|checks| checks.passed));
        assert_eq!((outcomes, &truth["calls"]), ((6, Some(6)), &12.into()), "{framework} {via}: {:?}", result.errors);
        assert_eq!(known(&result, truth), wanted, "{framework} {via}");
        if wanted == Known::Exact {
            assert_near(result.cost.usd_per_completed, USD_A_TASK, 1e-9);
            assert_eq!(result.cost.tokens_cached, 6000);
        }
    }
    let refused = hopmeter(folder_with(&[]).path(), &["load", &agent.url, "--via", "push"]);
    assert!(refused.code != 0 && refused.err.contains("doesn't offer push"), "{}", refused.err);
    assert_eq!(model.take_truth()["total"]["calls"], Value::Null);

    // The fourth framework's client, which no agent here uses, on a tap of each.
    let tap = serve(&format!("agents.tapped.url = '{}'", agent.url));
    let states = pydantic_client(&tap.url());
    assert!(
        states.ends_with("completed") && (framework == "pydantic" || states == "completed completed completed"),
        "{states}"
    );
}

fn pydantic_client(url: &str) -> String {
    let output = python("pydantic", "../frameworks/pydantic_client.py").arg(url).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

#[test]
#[ignore = "needs the frameworks"]
fn adk_is_exact_on_a_stream_and_at_least_otherwise() {
    every_channel("adk", [Known::AtLeast, Known::Exact, Known::AtLeast]);
}

#[test]
#[ignore = "needs the frameworks"]
fn strands_reports_no_usage() {
    every_channel("strands", [Known::Unknown; 3]);
}

#[test]
#[ignore = "needs the frameworks"]
fn pydantic_ai_reports_no_usage() {
    every_channel("pydantic", [Known::Unknown; 3]);
}

#[test]
#[ignore = "needs the frameworks"]
fn microsoft_agent_framework_reports_no_usage() {
    every_channel("maf", [Known::Unknown; 3]);
}

#[test]
#[ignore = "needs the frameworks"]
fn adks_newer_executor_is_exact_on_every_channel() {
    let model = Model::start();
    let agent = model.agent("adk", &[]).ready();
    let keys = format!("{PRICE}\nheaders.A2A-Extensions = 'https://google.github.io/adk-docs/a2a/a2a-extension/'");
    for via in ["blocking", "stream", "poll"] {
        let result = run(&aimed_at(&agent.url, &format!("requests = 3\nvia = '{via}'"), &keys));
        assert_eq!(known(&result, &model.take_truth()["total"]), Known::Exact, "{via}");
    }
}

fn run_on(port: u16, scenario: &str) -> RunResult {
    run_with(scenario, &Options { port: Some(port), ..Options::default() })
}

#[test]
#[ignore = "needs the frameworks"]
fn every_framework_calls_a_default_mock_and_a_tap() {
    let model = Model::start();
    // One speaks only 1.0 and the other only 0.3, so between them every caller needs a translation.
    let tapped = ["adk", "strands"].map(|framework| model.agent(framework, &["--name", "tapped"]));
    let tapped = tapped.map(Server::ready);
    let mock = "steps = [{ tokens_in = 70, tokens_out = 7, work = '10ms' }, { reply = 'Sunny.' }]".to_owned();
    let callees = [mock, format!("url = '{}'", tapped[0].url), format!("url = '{}'", tapped[1].url)];
    for (framework, flags) in [("adk", &[][..]), ("adk", &["--transfer"]), ("strands", &[]), ("maf", &[])] {
        for callee in &callees {
            // A client keeps the card that it read first, so each callee gets a caller of its own.
            let port = free_port();
            let address = format!("http://127.0.0.1:{port}/agents/researcher");
            let caller = model.agent(framework, &[&["--delegate", &address], flags].concat()).ready();
            let load = aimed_at(&caller.url, "requests = 2\nvia = 'stream'", PRICE);
            let result = run_on(port, &format!("{load}\n[agents.researcher]\n{callee}"));
            let (called, truth) = (&result.agents["researcher"].row, model.take_truth());
            let case = format!("{framework} {flags:?} on {callee}: {:?} {:?}", result.errors, result.refused);
            assert_eq!(
                (result.requests.outcomes.completed, called.tasks, called.outcomes.completed),
                (2, 2, 2),
                "{case}"
            );
            assert_eq!(result.multipliers.calls, Some(2.0), "{case}");
            if framework == "adk" {
                // What a sub-agent spent is not the caller's.
                assert_eq!(result.agents["real"].row.bill.tokens_in, truth["adk"]["in"].as_u64(), "{case}");
            }
        }
    }
    assert_eq!(pydantic_client(&serve("[agents.mock]").url()), "completed completed completed");
}

#[test]
#[ignore = "needs the frameworks"]
fn a_chain_of_three_frameworks_is_three_calls_through_taps_and_in_a_fit() {
    let (model, port, folder) = (Model::start(), free_port(), folder_with(&[]));
    let start = |framework: &str, callee: Option<&str>| {
        let spans = folder.path().join(framework).display().to_string();
        let address = callee.map(|callee| format!("http://127.0.0.1:{port}/agents/{callee}"));
        let delegate: Vec<_> = address.iter().flat_map(|address| ["--delegate", address]).collect();
        model.agent(framework, &[&["--propagate", "--spans", &spans], &delegate[..]].concat())
    };
    let agents = [start("maf", Some("adk")), start("adk", Some("strands")), start("strands", None)].map(Server::ready);
    let [maf, adk, strands] = agents.each_ref().map(|agent| &agent.url);
    let tapped = format!("agents = {{ maf.url = '{maf}', adk.url = '{adk}', strands.url = '{strands}' }}");
    let result = run_on(port, &format!("load = {{ target = 'maf', users = 1, requests = 4 }}\n{tapped}"));
    let depths: Vec<_> = result.depths.iter().map(|row| (row.depth, row.row.outcomes.completed)).collect();
    assert_eq!((result.multipliers.calls, &depths[..]), (Some(3.0), &[(Some(1), 4), (Some(2), 4), (Some(3), 4)][..]));

    // Each exporter writes twice a second, and the server's own span is the last to end.
    let written =
        || ["maf", "adk", "strands"].map(|name| std::fs::read(folder.path().join(name)).map_or(0, |all| all.len()));
    eventually("the spans were written", || {
        let before = written();
        std::thread::sleep(Duration::from_secs(2));
        before == written() && !before.contains(&0)
    });
    let fit = hopmeter(folder.path(), &["fit", "maf", "adk", "strands"]);
    assert_eq!(fit.code, 0, "{}", fit.err);
    println!("{}", fit.out);
    // Steps whose order varied are drawn, so one request need not take them all.
    let (fitted, truth) = (sim(&fit.out.replace("requests = 1\n", "requests = 5000\n")), &model.take_truth()["total"]);
    assert_eq!((fitted.depths.len(), fitted.multipliers.calls), (3, Some(3.0)), "{}", fit.out);
    let tokens = [fitted.cost.bill.tokens_in.unwrap(), fitted.cost.tokens_cached, fitted.cost.bill.tokens_out.unwrap()];
    for (tokens, key) in tokens.into_iter().zip(["in", "cached", "out"]) {
        let each = truth[key].as_f64().unwrap() / 4.0;
        assert_near(tokens as f64 / fitted.requests.offered as f64, each, 0.015 * each);
    }
}
