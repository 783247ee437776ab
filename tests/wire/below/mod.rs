//! What stands below real agents: mock models, taps, tools, spans, and starting the agents.

mod joins;
mod launch;
mod mock_models;
mod model_taps;
mod spans;
mod tools;

use hopmeter::{Options, RunResult};
use serde_json::{Value, json};

use crate::support::{
    free_port, run_with,
    stub::{Exchange, Heard, Stub, task, try_http},
};

const PRICE: &str = "price = { input = 3, output = 15, cached = 0.3 }";

fn post_with(url: &str, headers: &[(&str, &str)], body: &Value) -> Heard {
    let headers = [&[("content-type", "application/json")], headers].concat();
    try_http(url, "POST", &headers, body.to_string().as_bytes()).unwrap_or_default()
}

fn post(url: &str, body: &Value) -> Heard {
    post_with(url, &[], body)
}

fn asking(text: &str) -> Value {
    json!({ "model": "m", "messages": [{ "role": "user", "content": text }] })
}

/// A real agent that does something with hopmeter's address for each task, and then completes it.
struct Agent {
    stub: Stub,
    port: u16,
}

impl Agent {
    fn new(work: impl Fn(&str, &str, &Exchange<'_>) -> Option<Value> + Send + Sync + 'static) -> Self {
        Self::on(free_port(), work)
    }

    /// `work` is given hopmeter's address and the message's text. It may return the task to answer with.
    fn on(port: u16, work: impl Fn(&str, &str, &Exchange<'_>) -> Option<Value> + Send + Sync + 'static) -> Self {
        let stub = Stub::agent(move |call| {
            let text = call.heard.message()["parts"][0]["text"].as_str().unwrap_or_default().to_owned();
            let result = work(&format!("http://127.0.0.1:{port}"), &text, call);
            call.result(&result.unwrap_or_else(|| task("COMPLETED")));
        });
        Self { stub, port }
    }

    /// It is the agent `a`, and the load's target.
    fn run(&self, load: &str, rest: &str) -> RunResult {
        let scenario = format!("load = {{ target = 'a', {load} }}\nagents.a.url = '{}'\n{rest}", self.stub.url);
        run_with(&scenario, &Options { port: Some(self.port), ..Options::default() })
    }
}
