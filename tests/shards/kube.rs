//! What `kube` keeps out of manifests. `scripts/check_kube.py` gives them to a real API server.

use crate::{
    processes::{Site, assert_refused},
    support::binary::{Ran, command},
};

const LOAD: &str = "load = { target = 'a', rate = 10, requests = 10 }\n";

#[test]
fn secrets_are_referred_to_and_never_copied() {
    let scenario = format!(
        "# hunter0\n{LOAD}agents.a = {{ url = 'http://a.example', auth.bearer.env = 'A_TOKEN', headers.X-Key.file = 'key.txt', auth.cert = 'me.pem' }}"
    );
    let site = Site::with_files(&[("s.toml", &scenario), ("key.txt", "hunter1"), ("me.pem", "hunter2")]);
    let ran: Ran =
        command(site.path(), &["kube", "s.toml", "--shards=2"]).env("A_TOKEN", "hunter3").output().unwrap().into();
    assert!(ran.code == 0 && ran.err.contains("A_TOKEN, me.pem, key.txt"), "{}", ran.err);
    assert!(ran.out.contains("secretKeyRef") && ran.out.contains("secrets/key.txt"));
    assert!(!ran.out.contains("hunter") && !ran.out.contains("binaryData") && !ran.out.contains("kind: Service"));
    for key in ["headers.X-Key=hunter4", "url=http://a.example?key=hunter4"] {
        let ran = site.hopmeter(&format!("kube s.toml --shards=2 --set=agents.a.{key}"));
        assert_refused(&ran, "may be a secret");
        assert!(ran.out.is_empty() && !ran.err.contains("hunter"));
    }
}

#[test]
fn what_the_pods_or_the_cluster_would_refuse_is_refused_at_once() {
    let prompts = "a prompt\n".repeat(200_000);
    let site =
        Site::with_files(&[("s.toml", &format!("{LOAD}agents = {{ a.slots = 1, b = {{}} }}")), ("big.txt", &prompts)]);
    let cases = [
        ("--no-fleet", "leave out --no-fleet"),
        ("--part=a", "`b` is in 0 parts"),
        ("--part=a,b --part=b", "`b` is in 2 parts"),
        ("--set=load.via=push", "by push"),
        ("--set=load.prompts=big.txt", "a ConfigMap holds"),
        ("--name=My_Run", "a-z"),
        ("--memory=lots", "2Gi"),
    ];
    for (flags, said) in cases {
        assert_refused(&site.hopmeter(&format!("kube s.toml --shards=2 {flags}")), said);
    }
}
