//! What is written where, and what is refused.

use hopmeter::report::{Saved, html, junit, markdown};
use serde_json::{Value, json};

use crate::{
    CHAIN, csv_rows, expect, read,
    support::{binary::folder_with, sim, stub::Stub},
};

#[test]
fn a_saved_result_gives_the_page_that_its_run_gave() {
    let folder = folder_with(&[("chain.toml", CHAIN)]);
    let printed = expect(&folder, 0, "sim chain.toml --json --out a").out;
    assert_eq!(printed, read(&folder, "a/result.json"));
    assert_eq!(printed, expect(&folder, 0, "sim chain.toml --json --out b").out);
    let page = read(&folder, "a/report.html");
    assert!(page.contains(r#"data-key="latency_ms.p99">300 ms<"#) && page.contains("A typical request"));
    std::fs::remove_file(folder.path().join("a/report.html")).unwrap();
    for line in ["report a", "report a/result.json --out a"] {
        expect(&folder, 0, line);
        assert_eq!(read(&folder, "a/report.html").replace("a/result.json", "chain.toml"), page);
    }
}

#[test]
fn a_bad_output_is_refused_before_any_request_is_sent() {
    let agent = Stub::agent(|exchange| exchange.error(-32603));
    let folder = folder_with(&[("file", "kept"), ("result.json", "kept")]);
    for (flags, reason) in [
        ("--out .", "--force"),
        ("--out file/below", "can't write into"),
        ("--junit missing/a.xml", "can't write"),
        ("--markdown .", "can't write"),
        ("--records missing/a.csv", "can't write"),
        ("--traces same --records same", "overwritten"),
        ("--json --markdown -", "standard output"),
        ("--sample 2", "out of range"),
    ] {
        let complaint = expect(&folder, 2, &format!("load {} {flags}", agent.url)).err;
        assert!(complaint.contains(reason), "{flags}: {complaint}");
    }
    assert!(agent.heard().is_empty());
    assert_eq!((read(&folder, "result.json").as_str(), folder.path().read_dir().unwrap().count()), ("kept", 2));
}

#[test]
fn an_earlier_result_is_replaced_only_on_request() {
    let folder = folder_with(&[("chain.toml", CHAIN)]);
    expect(&folder, 0, "sim chain.toml --out a");
    expect(&folder, 0, "sim chain.toml --out b --seed 2");
    let first = read(&folder, "a/result.json");
    for line in ["sim chain.toml --out a --seed 2", "report b --out a", "report a --csv-file a/result.json"] {
        expect(&folder, 2, line);
        assert_eq!(read(&folder, "a/result.json"), first);
    }
    expect(&folder, 0, "sim chain.toml --out a --seed 2 --force");
    assert_eq!(read(&folder, "a/result.json"), read(&folder, "b/result.json"));
}

#[test]
fn a_killed_run_leaves_the_earlier_records_whole() {
    let folder = folder_with(&[("chain.toml", CHAIN), ("records.csv", "earlier")]);
    let args = ["sim", "chain.toml", "--set", "load.requests=1000000000", "--records", "records.csv"];
    let mut run = crate::support::binary::command(folder.path(), &args).spawn().unwrap();
    let is_large = |entry: std::io::Result<std::fs::DirEntry>| {
        entry.and_then(|entry| entry.metadata()).is_ok_and(|file| file.len() > 100_000)
    };
    crate::support::eventually("rows reach the disk during the run", || {
        folder.path().read_dir().unwrap().any(is_large)
    });
    run.kill().and_then(|()| run.wait()).unwrap();
    assert_eq!(read(&folder, "records.csv"), "earlier");
}

#[test]
fn what_is_not_a_result_of_this_version_gets_a_reason() {
    let folder = folder_with(&[("new.json", r#"{"format": 99}"#), ("cut.json", r#"{"format": 1, "mo"#), ("empty", "")]);
    for (file, reason) in
        [("new.json", "upgrade"), ("cut.json", "not a hopmeter result"), ("empty", "empty"), ("gone", "gone")]
    {
        for line in [format!("report {file}"), format!("compare {file} {file}")] {
            assert!(expect(&folder, 2, &line).err.contains(reason), "{line}");
        }
    }
}

#[test]
fn no_edited_number_in_a_result_breaks_its_page() {
    fn set_all(value: &mut Value, key: &str, to: &Value) {
        match value {
            Value::Object(entries) => entries.iter_mut().for_each(|(name, value)| match value {
                Value::Number(_) | Value::Null if name == key => *value = to.clone(),
                _ => set_all(value, key, to),
            }),
            Value::Array(items) => items.iter_mut().for_each(|item| set_all(item, key, to)),
            _ => {}
        }
    }
    let folder = folder_with(&[("chain.toml", CHAIN)]);
    let result = expect(&folder, 0, "sim chain.toml --json --sample 1").json();
    for key in [
        "parent",
        "end_ns",
        "due_ns",
        "interval_s",
        "window_s",
        "usd",
        "p99",
        "offered",
        "completed",
        "mean_ms",
        "count",
    ] {
        for number in [json!(0), json!(1_u64 << 50)] {
            let mut edited = result.clone();
            set_all(&mut edited, key, &number);
            std::fs::write(folder.path().join("edited.json"), edited.to_string()).unwrap();
            let Ok(Saved::Run(edited)) = Saved::open(&folder.path().join("edited.json")) else { panic!("{key}") };
            assert!(html::run(&edited, "").ends_with("</html>"), "{key} = {number}");
        }
    }
}

#[test]
fn every_format_has_the_figures_that_the_scenario_implies() {
    let folder = folder_with(&[("chain.toml", CHAIN)]);
    let thresholds = "--threshold latency_ms.p99<250 --threshold success_rate>0.5";
    let summary =
        expect(&folder, 99, &format!("sim chain.toml {thresholds} --markdown - --junit a.xml --csv-file a.csv")).out;
    assert!(
        summary.starts_with("### 1 of 2 thresholds failed") && summary.contains("| Call multiplier | 3.00× |"),
        "{summary}"
    );
    let junit = read(&folder, "a.xml");
    assert!(
        junit.contains(r#"tests="2" failures="1""#) && junit.contains(r#"<failure message="measured: 300""#),
        "{junit}"
    );
    let rows = csv_rows(&read(&folder, "a.csv"));
    let found: Vec<_> =
        rows.iter().map(|row| ["scope", "name", "count", "p99_ms", "usd"].map(|key| &*row[key]).join(" ")).collect();
    let wanted = [
        "requests  200 300 1",
        "depth 1 200 300 0.6",
        "depth 2 400 200 0.4",
        "agent front 200 300 0.6",
        "agent back 400 200 0.4",
    ];
    assert_eq!(found, wanted);
}

#[test]
fn a_remote_error_stays_text_and_an_unknown_cost_stays_unknown() {
    let agent = Stub::agent(|exchange| exchange.respond(500, "", "<script>a()</script>\x1b[2J | @ada [b](c)"));
    let result = crate::support::load(&agent.url, "");
    let (page, summary) = (html::run(&result, "\x07"), markdown::run(&result, "\x07"));
    assert!(page.contains("&lt;script&gt;a()") && !page.contains("<script>a()"));
    assert!(summary.contains(r"\<script\>") && summary.contains(r"\|") && !summary.contains("@ada"), "{summary}");
    for text in [&page, &summary, &junit::run(&result, "\x07")] {
        assert!(!text.contains(['\x1b', '\x07']));
    }
    assert!(page.contains(r#"data-key="cost.usd_per_completed">unknown<"#));
    assert_eq!(csv_rows(&hopmeter::report::csv::run(&result))[0]["p99_ms"], "");
}

#[test]
fn a_name_is_never_a_formula() {
    for name in ["=1+1", "+a", "-a", "@a", " =a"] {
        let result =
            sim(&format!("load = {{ target = '{name}', rate = 1, requests = 1 }}\nagents.'{name}'.steps = []"));
        assert_eq!(csv_rows(&hopmeter::report::csv::run(&result))[2]["name"], format!("'{name}"));
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let folder = folder_with(&[]);
    let script = expect(&folder, 0, "completions bash").out;
    std::fs::write(folder.path().join("complete"), script).unwrap();
    let ask = "source ./complete; COMP_WORDS=(hopmeter compare --tol); COMP_CWORD=2; _hopmeter hopmeter --tol compare; echo $COMPREPLY";
    let answer = std::process::Command::new("bash").current_dir(&folder).args(["-c", ask]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&answer.stdout), "--tolerance\n");
}
