//! Credentials, TLS and signed cards, on either side.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use hopmeter::{Fleet, Options, a2a::CardVerifier};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::{Value, json};

use crate::support::{
    DIALECTS, aimed_at,
    binary::folder_with,
    plan, run, serve,
    stub::{Stub, card, get, rpc, saying, task, with},
};

fn refusal(scenario: &str) -> String {
    format!("{:#}", Fleet::run(plan(scenario), &Options::default()).err().expect("the run should not start"))
}

#[test]
fn a_mock_demands_credentials_and_shows_each_caller_only_its_own_tasks() {
    let folder = folder_with(&[("ada", "ada-key\n"), ("bob", "bob-key"), ("token", "a-token")]);
    let file = |name: &str| format!("{{ file = '{}' }}", folder.path().join(name).display());
    let fleet = serve(&format!(
        "[agents.a]\nprotocols = ['1.0', '0.3']\nrequire = {{ api_key = [{}, {}], bearer = {} }}",
        file("ada"),
        file("bob"),
        file("token")
    ));
    let call = |key: &str, method: &str, params: Value| rpc(&fleet.url(), method, &params, &[("x-api-key", key)]);
    assert_eq!(call("eve-key", "SendMessage", saying("hi")).status(), 401);
    let id = call("ada-key", "SendMessage", saying("hi")).json()["result"]["task"]["id"].clone();
    assert_eq!(call("ada-key", "GetTask", json!({ "id": id })).json()["result"]["id"], id);
    assert_eq!(call("bob-key", "GetTask", json!({ "id": id })).json()["error"]["code"], -32001);
    assert_eq!(
        ["ada-key", "bob-key"].map(|key| call(key, "ListTasks", json!({})).json()["result"]["totalSize"].clone()),
        [1, 0]
    );
    for dialect in DIALECTS {
        let completed = |auth: String| run(&aimed_at(&fleet.url(), dialect, &auth)).requests.outcomes.completed;
        assert_eq!(
            [
                format!("auth.api_key = {}", file("bob")),
                format!("auth.bearer = {}", file("token")),
                format!("auth.bearer = {}", file("bob"))
            ]
            .map(completed),
            [1, 1, 0]
        );
    }
}

#[test]
fn tls_takes_a_private_authority_and_client_certificates() {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let issue = |name: &str| {
        let key = KeyPair::generate().unwrap();
        CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &authority).unwrap().pem()
            + &key.serialize_pem()
    };
    let folder =
        folder_with(&[("ca", &authority.pem()), ("server", &issue("127.0.0.1")), ("client", &issue("client"))]);
    let [ca, server, client] =
        ["ca", "server", "client"].map(|name| format!("'{}'", folder.path().join(name).display()));
    let fleet = serve(&format!(
        "server = {{ cert = {server}, client_ca = {ca} }}\n[agents.a]\nprotocols = ['1.0', '0.3']\nrequire.certificate = true"
    ));
    assert!(refusal(&aimed_at(&fleet.url(), "", "")).contains("TLS"));
    for keys in DIALECTS.into_iter().chain(["http = '1.1'", "http = '2'\nvia = 'stream'"]) {
        let completed =
            |auth: &str| run(&aimed_at(&fleet.url(), keys, &format!("ca = {ca}\n{auth}"))).requests.outcomes.completed;
        assert_eq!((completed(&format!("auth.cert = {client}")), completed("")), (1, 0), "{keys}");
    }
    assert!(rpc(&format!("http://{}", fleet.address()), "SendMessage", &saying("hi"), &[]).body.contains("TLS only"));
}

#[test]
fn a_signed_card_is_refused_unless_a_given_key_signed_it_as_it_stands() {
    for algorithm in
        [&rcgen::PKCS_ECDSA_P256_SHA256, &rcgen::PKCS_ECDSA_P384_SHA384, &rcgen::PKCS_ED25519, &rcgen::PKCS_RSA_SHA256]
    {
        let [key, other] = [(); 2].map(|()| KeyPair::generate_for(algorithm).unwrap());
        let folder = folder_with(&[
            ("key", &key.serialize_pem()),
            ("public", &key.public_key_pem()),
            ("other", &other.public_key_pem()),
        ]);
        let path = |name: &str| format!("'{}'", folder.path().join(name).display());
        let fleet = serve(&format!("server.signing_key = {}\n[agents.a]\nprotocols = ['1.0', '0.3']", path("key")));
        assert_eq!(
            run(&aimed_at(&fleet.url(), "", &format!("card_keys = {}", path("public")))).requests.outcomes.completed,
            1
        );
        assert!(refusal(&aimed_at(&fleet.url(), "", &format!("card_keys = {}", path("other")))).contains("signatures"));
        assert!(
            refusal(&aimed_at(&Stub::agent(|_| {}).url, "", &format!("card_keys = {}", path("public"))))
                .contains("not signed")
        );

        let mut verifier = CardVerifier::default();
        verifier.add_keys(&get(&format!("{}/.well-known/jwks.json", fleet.url())).body).unwrap();
        let signed = get(&format!("{}/.well-known/agent-card.json", fleet.url())).json();
        assert!(verifier.verify(&signed).is_ok());
        assert!(
            ["url", "name", "iconUrl"]
                .iter()
                .all(|key| verifier.verify(&with(signed.clone(), key, json!("changed"))).is_err())
        );
    }
}

#[test]
fn an_oauth_token_is_found_by_discovery_and_renewed_before_it_expires() {
    static ISSUED: AtomicU32 = AtomicU32::new(0);
    let secured = |url: &str| {
        let card =
            with(card(url), "securitySchemes.id", json!({ "type": "openIdConnect", "openIdConnectUrl": "/openid" }));
        with(card, "security", json!([{ "id": ["tasks"] }]))
    };
    let stub = Stub::with_card(secured, |call| match call.heard.path() {
        "/openid" => call.json(&json!({ "token_endpoint": format!("{}/token", call.url) })),
        "/token" => {
            call.json(&json!({ "access_token": format!("token-{}", ISSUED.fetch_add(1, SeqCst)), "expires_in": 1 }))
        }
        _ => call.result(&task("COMPLETED")),
    });
    let folder = folder_with(&[("secret", "open sesame")]);
    let auth = format!(
        "auth.oauth = {{ client_id = 'me', client_secret.file = '{}' }}",
        folder.path().join("secret").display()
    );
    run(&aimed_at(&stub.url, "rate = 10\nduration = '2s'\narrivals = 'constant'", &auth));
    let (grants, calls): (Vec<_>, Vec<_>) = stub.posts().into_iter().partition(|heard| heard.path() == "/token");
    // The base64 of me:open+sesame, as RFC 6749 asks.
    assert_eq!(
        (&*grants[0].headers["authorization"], &*grants[0].body),
        ("Basic bWU6b3BlbitzZXNhbWU=", "grant_type=client_credentials&scope=tasks")
    );
    // A token lasts ten calls.
    assert!(
        calls.len() == 20
            && calls
                .chunk_by(|a, b| a.headers["authorization"] == b.headers["authorization"])
                .all(|same| same.len() < 10)
    );
}
