//! What an MCP tap keeps from its server, and what a mock tool refuses.

use serde_json::{Value, json};

use super::{Agent, post, post_with};
use crate::support::{
    serve,
    stub::{Stub, try_http},
};

fn calling(name: &str) -> Value {
    json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": name } })
}

#[test]
fn a_mocked_tool_never_reaches_the_real_server_and_each_call_is_its_agents() {
    let real = Stub::server(|call| call.result(&json!({ "content": [], "isError": call.number == 0 })));
    let agent = Agent::new(|base, _, _| {
        let url = format!("{base}/mcp/a");
        assert_eq!(post(&url, &calling("send_email")).json()["result"]["content"][0]["text"], "Sent.");
        assert_eq!(post(&url, &json!([calling("send_email")])).status(), 400);
        post(&url, &calling("search"));
        None
    });
    let tools = format!(
        "tools = {{ mail = {{ url = '{}', usd = 0.25 }}, send_email = {{ reply = 'Sent.', usd = 1 }} }}",
        real.url
    );
    let result = agent.run("users = 1, requests = 3", &tools);
    assert!(real.heard().iter().all(|heard| heard.json()["params"]["name"] == "search"));
    let rows: Vec<_> =
        result.tools.iter().map(|(name, tool)| (name.as_str(), tool.calls, tool.errored, tool.usd)).collect();
    assert_eq!(rows, [("send_email", 3, 0, 3.0), ("search", 3, 1, 0.75)]);
    assert_eq!(result.agents["a"].row.bill.usd, Some(3.75));
}

#[test]
fn a_web_page_a_fault_and_a_bad_request_get_errors() {
    let fleet = serve("tools = { good = {}, bad = {} }\nfaults = [{ tool = 'bad', outage = 'error' }]");
    let url = format!("{}/mcp", fleet.base_url());
    assert_eq!(post_with(&url, &[("origin", "https://example.com")], &calling("good")).status(), 403);
    assert_eq!(post(&url, &calling("bad")).json()["result"]["isError"], true);
    assert_eq!(post(&url, &calling("other")).json()["error"]["code"], -32602);
    assert_eq!(try_http(&url, "POST", &[], b"{").unwrap().json()["error"]["code"], -32700);
    assert_eq!(post(&url, &calling("good")).json()["result"]["isError"], false);
}
