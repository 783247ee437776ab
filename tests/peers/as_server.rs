//! The official Python client against hopmeter's mocks.

use hopmeter::a2a::CardVerifier;
use serde_json::{Value, json};

use crate::{
    sdk::{Sdk, python},
    support::{
        binary::{Ran, folder_with},
        load, serve,
        stub::get,
    },
};

const MOCKS: &str = "
[agents.other]
[agents.a]
protocols = ['1.0', '0.3']
bindings = ['jsonrpc', 'rest', 'grpc']
steps = [{ emit = 3, every = '5ms' }]
rules = [
  { text = 'fail', steps = [{ fail = 'failed' }] },
  { text = 'reject', steps = [{ fail = 'rejected' }] },
  { text = 'ask', steps = [{ interrupt = 'input' }] },
  { text = 'auth', steps = [{ interrupt = 'auth' }] },
  { text = 'message', steps = [{ reply = { message = 'ok' } }] },
  { text = 'crash', steps = [{ fail = 'error' }] },
  { text = 'slow', steps = [{ work = '30s' }] },
]";

#[test]
#[ignore = "needs the SDKs"]
fn the_python_client_reads_every_ending_in_every_binding_and_channel() {
    let fleet = serve(MOCKS);
    let endings = [
        ("hello", "completed", 1),
        ("fail", "failed", 1),
        ("reject", "rejected", 1),
        ("ask", "completed", 2),
        ("auth", "completed", 2),
        ("message", "message", 1),
        ("crash", "error", 1),
        ("slow", "canceled", 1),
    ];
    for (binding, via) in Sdk::Python
        .bindings()
        .iter()
        .flat_map(|binding| ["blocking", "stream", "poll", "push"].map(|via| (binding, via)))
    {
        // A blocking caller can't cancel, and a crash sends no webhook.
        let endings: Vec<_> = endings
            .iter()
            .filter(|(text, ..)| !matches!((via, *text), ("blocking", "slow") | ("push", "crash")))
            .collect();
        let mut client = python("python", "py_client.py");
        client.args([
            &*fleet.agent_url("a").unwrap(),
            "--binding",
            binding,
            "--via",
            via,
            "--reply",
            "yes",
            "--cancel",
            "slow",
        ]);
        let ran: Ran = client.args(endings.iter().map(|(text, ..)| text)).output().unwrap().into();
        let heard: Vec<_> = ran
            .out
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .map(|line| json!([line["state"], line["turns"]]))
            .collect();
        assert_eq!(
            heard,
            endings.iter().map(|(_, state, turns)| json!([state, turns])).collect::<Vec<_>>(),
            "{binding} {via}\n{}{}",
            ran.out,
            ran.err
        );
    }
    assert_eq!(fleet.stop().refused.0, []);
}

#[test]
#[ignore = "needs the SDKs"]
fn every_sdk_can_delegate_to_a_mock() {
    let fleet = serve(MOCKS);
    for sdk in [Sdk::Python, Sdk::Python03, Sdk::JavaScript] {
        // The slash keeps the last part of the path when the card's address is resolved against it.
        let texts = ["hello", "fail"].map(|text| format!("delegate {}/ {text}", fleet.agent_url("a").unwrap()));
        let outcomes = load(&sdk.start().url, &format!("requests = 2\ntext = {texts:?}")).requests.outcomes;
        assert_eq!((outcomes.completed, outcomes.failed), (1, 1), "{sdk:?}");
    }
    assert_eq!(fleet.stop().tasks, 6);
}

#[test]
#[ignore = "needs the SDKs"]
fn signed_cards_hold_in_both_directions() {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let folder = folder_with(&[("key", &key.serialize_pem()), ("token", "secret")]);
    let [key_file, token] = ["key", "token"].map(|name| folder.path().join(name).display().to_string());
    let fleet = serve(&format!(
        "server.signing_key = '{key_file}'\nagents.a = {{ protocols = ['1.0', '0.3'], push = false, require.bearer.file = '{token}' }}"
    ));
    let card = get(&format!("{}/.well-known/agent-card.json", fleet.url())).body;
    let sdk = |action: &str, key: &str, card: &str| {
        Ran::from(python("python", "verify_card.py").args([action, key, card]).output().unwrap())
    };
    let verified = sdk("verify", &key.public_key_pem(), &card);
    assert_eq!(
        (verified.code, sdk("verify", &key.public_key_pem(), &card.replace("mock", "real")).code),
        (0, 1),
        "{}",
        verified.err
    );

    let mut unsigned: Value = serde_json::from_str(&card).unwrap();
    unsigned["signatures"] = json!([]);
    let mut verifier = CardVerifier::default();
    verifier.add_keys(&key.public_key_pem()).unwrap();
    verifier.verify(&sdk("sign", &key.serialize_pem(), &unsigned.to_string()).json()).unwrap();
}
