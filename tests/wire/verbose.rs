//! `-v` and `-vv` show what went over the wire, and no secret.

use std::process::Stdio;

use serde_json::json;

use crate::support::{
    binary::{Ran, command, folder_with},
    eventually, free_port,
    stub::{Stub, rpc, saying, task, try_http, with},
};

const SECRET: &str = "s3cr3t/t0ken+value";

fn load(url: &str, flags: &[&str]) -> Ran {
    let folder = folder_with(&[]);
    let args = [&["load", url, "--requests", "1", "--text", "good morning"], flags].concat();
    command(folder.path(), &args).env("SECRET", SECRET).output().unwrap().into()
}

#[test]
fn each_level_shows_more_and_all_of_it_goes_to_standard_error() {
    let stub = Stub::agent(|call| call.result(&task("COMPLETED")));
    let shown = |flags: &[&str]| {
        let ran = load(&stub.url, &[flags, &["--json"]].concat());
        assert_eq!(ran.json()["requests"]["completed"], 1);
        ["sent POST 127.0.0.1", "got 200 OK", "a2a-version: 1.0", "good morning", "TASK_STATE_COMPLETED"]
            .map(|part| ran.err.contains(part))
    };
    assert_eq!(shown(&[]), [false; 5]);
    assert_eq!(shown(&["-v"]), [true, true, false, false, false]);
    assert_eq!(shown(&["-vv"]), [true; 5]);
}

#[test]
fn a_client_shows_no_credential_even_where_the_agent_echoes_it() {
    let stub = Stub::agent(|call| {
        let echo = format!("you sent {:?} to {} \u{1b}[2J", call.heard.headers.get("x-key"), call.heard.path());
        let reply = with(
            task("COMPLETED"),
            "task.metadata",
            json!({ "echo": echo, "access_token": "minted-for-you", "s": "baked-in-here" }),
        );
        let body = json!({ "jsonrpc": "2.0", "id": call.heard.json()["id"], "result": reply }).to_string();
        call.respond(200, "content-type: application/json\r\nset-cookie: sid=baked-in-here\r\n", &body);
    });
    let url = format!("{}/?key=in-the-query", stub.url);
    let ran = load(&url, &["-vv", "--bearer-env", "SECRET", "-H", &format!("x-key: {SECRET}"), "--via", "blocking"]);
    assert!(ran.err.contains("authorization: REDACTED") && ran.err.contains("you sent"), "{}", ran.err);
    for secret in ["s3cr3t", "t0ken", "in-the-query", "minted-for-you", "baked-in-here", "\u{1b}"] {
        assert!(!ran.err.contains(secret), "{secret}: {}", ran.err);
    }
}

#[test]
fn a_server_shows_its_streams_and_no_webhooks_token() {
    let (folder, port) = (folder_with(&[("s.toml", "agents.a.steps = [{ emit = 2, every = '10ms' }]")]), free_port());
    let log = folder.path().join("log");
    let mut server = command(folder.path(), &["serve", "s.toml", "-vv", "--port", &port.to_string()]);
    let mut server = server.stdout(Stdio::null()).stderr(std::fs::File::create(&log).unwrap()).spawn().unwrap();
    let url = format!("http://127.0.0.1:{port}/");
    eventually("the server is up", || try_http(&format!("{url}healthz"), "GET", &[], b"").is_some());
    rpc(&url, "SendStreamingMessage", &saying("hello"), &[("x-api-key", SECRET)]);
    let hook = json!({ "url": "http://ada:hunter22@127.0.0.1:1/private-path?sig=signed-here", "token": "hook-token" });
    rpc(&url, "SendMessage", &with(saying("hello"), "configuration.taskPushNotificationConfig", hook), &[]);
    server.kill().unwrap();
    server.wait().unwrap();
    let shown = std::fs::read_to_string(log).unwrap();
    assert!(
        ["got POST", "sent 200 OK", "artifactUpdate", "127.0.0.1:1/"].iter().all(|part| shown.contains(part)),
        "{shown}"
    );
    assert!(
        ["s3cr3t", "hunter22", "signed-here", "hook-token", "private-path"]
            .iter()
            .all(|secret| !shown.contains(secret)),
        "{shown}"
    );
}

#[test]
fn a_secret_is_hidden_in_escaped_json_and_across_two_pieces_of_a_stream() {
    let stub = Stub::agent(|call| {
        call.open_stream();
        call.stream_text(
            r#": {\"token\":\"inside-a-string\"} https:\/\/u:hunter22@h\/?sig=signed-here {"access_token": "#,
        );
        crate::support::stub::pause(50);
        call.stream_text("\"in-the-second-piece\"}\n\n");
        call.event(&task("COMPLETED"));
    });
    let ran = load(&stub.url, &["-vv", "--via", "stream"]);
    assert!(ran.err.contains("access_token"), "{}", ran.err);
    for secret in ["inside-a-string", "hunter22", "signed-here", "in-the-second-piece"] {
        assert!(!ran.err.contains(secret), "{secret}: {}", ran.err);
    }
}
