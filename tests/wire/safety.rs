//! The safe defaults: no load or credential reaches a second origin, and no secret any output.

use hopmeter::{Fleet, Options};
use serde_json::json;

use crate::support::{
    aimed_at,
    binary::{Ran, command, folder_with},
    eventually, plan, run,
    stub::{Stub, card, pause, rpc, saying, task, with},
};

const SECRET: &str = "s3cr3t/t0ken+value";

fn load(url: &str, flags: &[&str]) -> Ran {
    let folder = folder_with(&[]);
    command(folder.path(), &[&["load", url], flags].concat()).env("SECRET", SECRET).output().unwrap().into()
}

fn completing() -> Stub {
    Stub::agent(|call| call.result(&task("COMPLETED")))
}

#[test]
fn a_bare_load_sends_ten_requests_one_at_a_time() {
    let stub = Stub::agent(|call| (pause(20), call.result(&task("COMPLETED"))).1);
    assert_eq!(load(&stub.url, &[]).code, 0);
    // The card has a connection of its own.
    assert!(stub.posts().len() == 10 && stub.most_open() <= 2);
}

#[test]
fn a_card_that_points_elsewhere_is_followed_only_on_the_users_word() {
    let elsewhere = completing();
    let address = format!("{}/rpc", elsewhere.url);
    let named = Stub::with_card(move |_| card(&address), |call| call.result(&task("COMPLETED")));
    let ran = load(&named.url, &["--bearer-env", "SECRET"]);
    assert!([&*named.url, &elsewhere.url, "--trust-card"].iter().all(|part| ran.err.contains(part)), "{}", ran.err);
    assert!(named.posts().iter().filter(|heard| heard.path() == "/rpc").count() == 10 && elsewhere.most_open() == 0);
    load(&named.url, &["--trust-card"]);
    assert_eq!(elsewhere.posts().len(), 10);
}

#[test]
fn a_redirect_elsewhere_is_followed_only_on_the_users_word() {
    for redirects_card in [true, false] {
        let elsewhere = completing();
        let target = elsewhere.url.clone();
        let named = Stub::server(move |call| {
            let moved = format!("location: {target}{}\r\n", call.heard.path());
            if redirects_card || call.heard.line.starts_with("POST") {
                call.respond(307, &moved, "")
            } else {
                call.json(&card(call.url))
            }
        });
        let ran = load(&named.url, &["--bearer-env", "SECRET"]);
        assert!(format!("{}{}", ran.out, ran.err).contains("--trust-card") && elsewhere.most_open() == 0);
        load(&named.url, &["--trust-card"]);
        assert_eq!(elsewhere.posts().len(), 10);
    }
}

#[test]
fn a_token_endpoint_elsewhere_needs_confirming() {
    let issuer = Stub::server(|call| call.json(&json!({ "access_token": "granted" })));
    let flows =
        json!({ "o": { "oauth2SecurityScheme": { "flows": { "clientCredentials": { "tokenUrl": issuer.url } } } } });
    let named = Stub::with_card(
        move |url| with(card(url), "securitySchemes", flows.clone()),
        |call| call.result(&task("COMPLETED")),
    );
    let client = ["--client-id", "me", "--client-secret-env", "SECRET"];
    let ran = load(&named.url, &client);
    assert!(ran.code == 1 && ran.err.contains("--token-url") && issuer.most_open() == 0, "{}", ran.err);
    load(&named.url, &[&client[..], &["--token-url", &issuer.url]].concat());
    assert_eq!(named.posts()[9].headers["authorization"], "Bearer granted");
}

#[test]
fn no_secret_reaches_any_output_even_when_the_agent_echoes_it() {
    let in_query = json!({ "k": { "apiKeySecurityScheme": { "location": "query", "name": "key" } } });
    let stub = Stub::with_card(
        move |url| with(card(url), "securitySchemes", in_query.clone()),
        |call| {
            let mut echoed: Vec<_> = call
                .heard
                .headers
                .iter()
                .filter(|(name, _)| ["authorization", "x-team"].contains(&name.as_str()))
                .collect();
            echoed.sort();
            call.respond(400, "", &format!("{} {echoed:?}{}", call.heard.line, format!(" {SECRET}").repeat(300)));
        },
    );
    let folder = folder_with(&[]);
    let out = folder.path().to_str().unwrap();
    let flags = [
        "--bearer-env",
        "SECRET",
        "--api-key-env",
        "SECRET",
        "--header",
        "X-Team: s3cr3t-header",
        "--out",
        out,
        "--force",
    ];
    for format in [&["--json"][..], &[]] {
        let ran = load(&format!("{}/?token=s3cr3t-query", stub.url), &[&flags[..], format].concat());
        let saved =
            folder.path().read_dir().unwrap().map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap());
        let everything: String = saved.chain([ran.out, ran.err]).collect();
        assert!(everything.contains("REDACTED") && !everything.contains("s3cr3t"), "{everything}");
    }
    let heard = &stub.posts()[0];
    assert!(
        heard.path().contains("key=s3cr3t")
            && heard.headers["authorization"].ends_with(SECRET)
            && heard.headers["x-team"] == "s3cr3t-header"
    );
}

#[test]
fn remote_text_stays_text_in_a_terminal() {
    const NASTY: &str = "\u{1b}]0;owned\u{7}\u{9b}2J";
    let stub = Stub::with_card(|url| with(card(url), "name", json!(NASTY)), |call| call.respond(500, "", NASTY));
    let checked: Ran = command(folder_with(&[]).path(), &["check", &stub.url]).output().unwrap().into();
    for ran in [load(&stub.url, &[]), checked] {
        assert!(ran.out.contains("owned") && !ran.out.contains(|c: char| c.is_control() && c != '\n'), "{:?}", ran.out);
    }
}

#[test]
fn mocks_listen_on_loopback_and_post_no_private_webhook_unless_allowed() {
    let receiver = Stub::server(|call| call.respond(204, "", ""));
    let send = |fleet: &Fleet, url: &str| {
        rpc(
            &fleet.url(),
            "SendMessage",
            &with(saying("hi"), "configuration.taskPushNotificationConfig.url", json!(url)),
            &[],
        )
        .json()
    };
    let closed = Fleet::serve(plan("[agents.a]"), &Options::default()).unwrap();
    assert!(closed.address().ip().is_loopback());
    for host in ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"] {
        let refusal = send(&closed, &receiver.url.replace("127.0.0.1", host));
        assert!(refusal["error"]["message"].as_str().unwrap().contains("--allow-webhook"), "{refusal}");
    }
    assert_eq!((closed.stop().tasks, receiver.most_open()), (0, 0));
    let open = crate::support::serve("[agents.a]");
    send(&open, &receiver.url);
    eventually("the webhooks came", || receiver.posts().len() == 3);
}

#[test]
fn a_self_signed_authority_is_trusted_only_if_given_current_and_for_that_name() {
    let completes = |name: &str, last_year: i32, given: &str| {
        let mut params = rcgen::CertificateParams::new([name.to_owned()]).unwrap();
        (params.is_ca, params.not_after) =
            (rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained), rcgen::date_time_ymd(last_year, 1, 1));
        let [own, other] = [(); 2].map(|()| {
            let key = rcgen::KeyPair::generate().unwrap();
            params.self_signed(&key).unwrap().pem() + &key.serialize_pem()
        });
        let folder = folder_with(&[("own", &own), ("other", &other)]);
        let path = |name| folder.path().join(name).display().to_string();
        let server = plan(&format!("server.cert = '{}'\nagents.a.tls = true", path("own")));
        let fleet = Fleet::serve(server, &Options::default()).unwrap();
        load(&fleet.url(), &["--ca", &path(given)]).code == 0
    };
    assert!(completes("127.0.0.1", 4000, "own"));
    assert!(!completes("127.0.0.1", 4000, "other"));
    assert!(!completes("127.0.0.1", 2001, "own"));
    assert!(!completes("elsewhere.example", 4000, "own"));
}

#[test]
fn a_secret_typed_where_its_variables_name_belongs_reaches_no_output() {
    use crate::support::binary::{folder_with, hopmeter};
    for secret in ["eyJhbGci.x-y_z", "AKIAIOSFODNN7EXAMPLE", "hunter_two", "QWKZPLMXTRB7NV"] {
        let scenario = format!(
            "load = {{ target = 'a', users = 1, requests = 1 }}\nagents.a = {{ url = 'http://127.0.0.1:1', auth.bearer.env = '{secret}' }}"
        );
        let (folder, header) = (folder_with(&[("s.toml", &scenario)]), format!("X-Key={secret}"));
        let commands = [
            &["load", "127.0.0.1:1", "--bearer-env", secret][..],
            &["load", "127.0.0.1:1", "--header-env", &header],
            &["load", "127.0.0.1:1", "--bearer-env", "Bearer", secret],
            &["sim", "s.toml", "--json"],
        ];
        for args in commands {
            let ran = hopmeter(folder.path(), args);
            assert!(!ran.out.contains(secret) && !ran.err.contains(secret), "{args:?}: {}", ran.err);
            assert!(args[0] == "sim" || ran.err.contains("name and not its value"), "{}", ran.err);
        }
    }
    let scenario = "load = { target = 'a', users = 1, requests = 1 }\nagents.a = { url = 'http://127.0.0.1:1', auth.bearer.file = 'sk-0123456789abcdef' }";
    let folder = folder_with(&[("s.toml", scenario)]);
    for args in [
        &["run", "s.toml"][..],
        &["load", "127.0.0.1:1", "-H", "X-Key=sk-0123456789abcdef:x"],
        &["load", "127.0.0.1:1", "--otlp", "grpc://127.0.0.1:1?key=sk-0123456789abcdef"],
    ] {
        let ran = hopmeter(folder.path(), args);
        assert!(ran.code != 0 && !ran.err.contains("0123456789"), "{args:?}: {}", ran.err);
    }
}

#[test]
fn a_session_cookie_replaces_the_users_and_reaches_no_output() {
    let stub = Stub::agent(|call| match call.number {
        0 => call.respond(
            200,
            "set-cookie: sid=s3ss10n-v4lue\r\n",
            &json!({ "result": task("INPUT_REQUIRED") }).to_string(),
        ),
        _ => call.respond(403, "", &format!("bad session {}", call.heard.headers["cookie"])),
    });
    let result = run(&aimed_at(&stub.url, "", "headers.Cookie = 'sid=old; a=b'"));
    assert_eq!(stub.posts()[1].headers["cookie"], "a=b; sid=s3ss10n-v4lue");
    let shown = serde_json::to_string(&result).unwrap();
    assert!(shown.contains("bad session") && !shown.contains("s3ss10n"), "{shown}");
}
