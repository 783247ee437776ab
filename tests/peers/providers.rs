//! The providers' SDKs, LiteLLM and the MCP SDKs on mocks and taps, and a tap on a real llama.cpp.

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    sdk::{Server, in_project, python},
    support::{
        eventually, free_port, serve,
        stub::{get, try_http},
    },
};

const MODELS: &str = "
    [models.plain]
    tokens_out = 7
    tokens_per_s = 700
    price = { input = 3, output = 15, cached = 0.3, cache_write = 3.75 }
    [models.limited]
    limits = { requests = '2/s', burst = '500ms' }";

fn node(script: &str) -> Command {
    let mut command = Command::new("node");
    command.arg(in_project(&format!("target/peers/providers-js/{script}")));
    command
}

#[track_caller]
fn printed(mut command: Command, address: &str) -> Value {
    let output = command.arg(address).output().expect("run scripts/install_peers.sh first");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// The SDKs go through a tap to the mocks, so both must count what the SDKs did.
fn accepts_the_mocks(client: Command) {
    let mocks = serve(MODELS);
    let to_mocks = format!("url = '{}/llm'", mocks.base_url());
    let tap = serve(&format!(
        "[models.plain]\n{to_mocks}\nprice = {{ input = 3, output = 15, cached = 0.3, cache_write = 3.75 }}\n[models.default]\n{to_mocks}"
    ));
    let seen = printed(client, &format!("{}/llm", tap.base_url()));
    let (tapped, mocked) = (tap.stop(), mocks.stop());
    for (result, limited) in [(&tapped, "default"), (&mocked, "limited")] {
        let plain = &result.models["plain"];
        let counted = json!({
            "calls": plain.counts.calls, "tokens_in": plain.bill.tokens_in, "tokens_cached": plain.tokens_cached,
            "tokens_out": plain.bill.tokens_out,
        });
        assert_eq!((counted, plain.bill.usd_partial), (seen.clone(), false));
        let limited = result.models[limited].counts;
        assert!(limited.calls == 6 && limited.rate_limited >= 1, "{limited:?}");
    }
    assert!(seen["tokens_cached"].as_u64() > Some(0));
    assert_eq!(tapped.models["plain"].bill.usd, mocked.models["plain"].bill.usd);
    assert_eq!(tapped.models["default"].counts.rate_limited, mocked.models["limited"].counts.rate_limited);
}

#[test]
#[ignore = "needs the providers' SDKs"]
fn the_python_sdks_and_litellm_accept_the_mock_models() {
    accepts_the_mocks(python("providers", "../providers/clients.py"));
}

#[test]
#[ignore = "needs the providers' SDKs"]
fn the_javascript_sdks_accept_the_mock_models() {
    accepts_the_mocks(node("clients.mjs"));
}

#[test]
#[ignore = "needs the MCP SDKs"]
fn new_and_old_mcp_clients_call_mocks_and_taps() {
    let real = Server::start("providers", "../providers/mcp_server.py", &[]).ready();
    let (tap, mock) = (format!("tools.cities.url = '{}/mcp'", real.url), "tools.send = { reply = 'Sent.', usd = 0.5 }");
    for (tools, wanted) in [
        (mock.to_owned(), json!({ "send": "Sent." })),
        (tap.clone(), json!({ "lookup": "Lisbon is sunny." })),
        (format!("{tap}\n{mock}"), json!({ "lookup": "Lisbon is sunny.", "send": "Sent." })),
        (format!("{tap}\ntools.lookup.reply = 'Mocked.'"), json!({ "lookup": "Mocked." })),
    ] {
        let fleet = serve(&tools);
        let [new, old] = ["providers", "mcp1"].map(|name| python(name, "../providers/mcp_client.py"));
        for client in [new, old, node("mcp_client.mjs")] {
            assert_eq!(printed(client, &format!("{}/mcp", fleet.base_url())), wanted, "{tools}");
        }
        let result = fleet.stop();
        let counted: Vec<_> = result.tools.values().map(|tool| (tool.calls, tool.errored)).collect();
        assert_eq!(counted, vec![(3, 0); wanted.as_object().unwrap().len()], "{tools}");
        assert_eq!(result.cost.bill.usd, Some(if wanted["send"].is_null() { 0.0 } else { 1.5 }));
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_tap_counts_the_tokens_that_llama_cpp_does_in_each_of_its_formats() {
    let (port, home) = (free_port(), in_project("target/peers/llama"));
    let mut command = Command::new(home.join("bin/llama-server"));
    command.arg("-m").arg(home.join("smol.gguf"));
    command.args(["--host", "127.0.0.1", "-np", "2", "-c", "2048", "-t", "1", "--metrics", "--offline"]);
    let llama = Server::run(command, port).ready();
    eventually("the model was loaded", || get(&format!("{}/health", llama.url)).status() == 200);
    let totals = || {
        let page = get(&format!("{}/metrics", llama.url)).body;
        let value = |name| page.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok());
        ["llamacpp:prompt_tokens_total", "llamacpp:tokens_predicted_total"].map(|name| value(name).unwrap())
    };
    let messages =
        json!([{ "role": "user", "content": "Name three cities in Portugal, and say what each is known for." }]);
    for (path, request) in [
        ("chat/completions", json!({ "messages": messages, "max_tokens": 9 })),
        ("responses", json!({ "input": messages, "max_output_tokens": 9 })),
        ("messages", json!({ "messages": messages, "max_tokens": 9 })),
    ] {
        let (tap, before) = (serve(&format!("models.default.url = '{}'", llama.url)), totals());
        for streams in [false, true, false, true] {
            let mut request = request.clone();
            (request["model"], request["stream"]) = ("smol".into(), streams.into());
            let headers = [("content-type", "application/json")];
            let reply = try_http(
                &format!("{}/llm/v1/{path}", tap.base_url()),
                "POST",
                &headers,
                request.to_string().as_bytes(),
            );
            assert_eq!(reply.unwrap().status(), 200, "{path}");
        }
        let (model, after) = (&tap.stop().models["default"], totals());
        // Its count of the prompt leaves out what was cached.
        let counted = [model.bill.tokens_in.unwrap() - model.tokens_cached, model.bill.tokens_out.unwrap()];
        assert_eq!(counted, [after[0] - before[0], after[1] - before[1]], "{path}");
        assert!(model.counts.calls == 4 && model.tokens_cached > 0 && !model.bill.tokens_partial, "{path}: {model:?}");
    }
}
