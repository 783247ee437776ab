//! Traces, samples and prompts, as people save them.

use hopmeter::{Plan, Source, base::random::Key, import::TraceRow, scenario::Shape};

use crate::support::binary::folder_with;

/// The scenario lies in another folder than the working one, so its paths must be taken from it.
fn compile(name: &str, contents: &[u8], load: &str, steps: &str) -> Result<Plan, String> {
    let folder = folder_with(&[("s.toml", &format!("[load]\ntarget = 'a'\n{load}\n[agents.a]\nsteps = [{steps}]"))]);
    std::fs::write(folder.path().join(name), contents).unwrap();
    Source::open(&folder.path().join("s.toml"))
        .and_then(|source| source.compile())
        .map_err(|problems| problems.to_string())
}

fn trace(contents: &[u8]) -> Result<Vec<TraceRow>, String> {
    let Shape::Trace(rows) = compile("t", contents, "trace = 't'", "")?.load.unwrap().shape else { unreachable!() };
    Ok(rows)
}

#[test]
fn every_spelling_of_a_trace_reads_the_same() {
    let wanted = [(0, 1200, 5), (1_500_000_000, 40, 6)].map(|(at, tokens_in, tokens_out)| TraceRow {
        at,
        tokens_in,
        tokens_out,
    });
    let clean = "timestamp,tokens_in,tokens_out\n2027-01-31 23:59:59.5,1200,5\n2027-02-01 00:00:01,40,6\n";
    let spellings = [
        clean,
        "\u{feff}TIMESTAMP,ContextTokens,GeneratedTokens\r\n2027-01-31 23:59:59.5000000+00:00,1200,5\r\n2027-02-01 01:00:01+01:00,40,6\r\n",
        "Traffic, January\n\nTime (s);Input tokens;Output tokens\n10,25;1.200;5\n;;\n11,75;40;6\n",
        "time\ttokens_in\ttokens_out\n31.01.2027 23:59:59.5\t1,200\t5\n01.02.2027 00:00:01\t40\t6",
        "time,tokens_in,tokens_out\n1/31/2027 11:59:59.5 PM,1200.0,5\n2/1/2027 12:00:01 AM,40.0,6",
        "time,tokens_in,tokens_out\n23:59:59.5,1200,5\n00:00:01,40,6",
        "```csv\ntime,tokens_in,tokens_out\nms,-,-\n0,1200,5\n1500,40,6\nTotal,1240,11\n```\n",
        "# January\n{\"time_s\": 0, \"tokens_in\": 1200, \"tokens_out\": 5}\n{\"time_s\": 1.5, \"tokens_in\": 40, \"tokens_out\": 6}",
        "tokens_out,tokens_in,timestamp\n6,40,1801439999500\n5,1200,1801439998000",
        "{\"timestamp\": 0, \"input_length\": 1200, \"output_length\": 5, \"hash_ids\": []}\n\n{\"timestamp\": 1500, \"input_length\": 40, \"output_length\": 6}\n",
        "[{\"at\": \"2027-01-31T23:59:59.500Z\", \"tokens_in\": 1200, \"tokens_out\": 5}, {\"at\": \"2027-02-01T00:00:01Z\", \"tokens_in\": 40, \"tokens_out\": 6}]",
    ];
    for spelling in spellings {
        assert_eq!(trace(spelling.as_bytes()), Ok(wanted.to_vec()), "{spelling}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(trace(&utf16), Ok(wanted.to_vec()));
}

#[test]
fn what_is_ambiguous_in_a_trace_is_named_with_its_line() {
    let cases = [
        ("time\n01/02/2027 10:00\n02/02/2027 10:00", "day or the month"),
        ("time\n0\n15", "t:3: the time 15 has no unit"),
        ("time_s;x\n1,234;1\n2,345;1", "t:2: `1,234` is ambiguous"),
        ("time_s,tokens_in\n1,5\n\n2,many", "t:4: `many`"),
        ("id,time_s\na,1\nb,2\nTotal,9", "t:4: the row is called a total"),
        ("time_ms\ns\n1", "t:2: the unit is not the one"),
        ("time_s,note\n1,\"open\n2,b\n3,c", "t:2: a quote is never closed"),
        ("[\n{\"time_s\": 1},\n{\"time_s\": \"soon\"}\n]", "t:3: `soon`"),
        ("when,what\n1,2", "no column of arrival times"),
    ];
    for (contents, cause) in cases {
        let problem = trace(contents.as_bytes()).unwrap_err();
        assert!(problem.contains(cause) && problem.contains("s.toml:3"), "{problem}");
    }
}

#[test]
fn a_trace_replays_its_times_and_tokens_at_any_speed() {
    let rows = b"time_s,tokens_in,tokens_out\n0,100,1\n4,200,2\n8,300,3";
    let result = hopmeter::simulate(
        &compile("t", rows, "trace = 't'\nspeed = 4", "{ work = 0, tokens_in = 'trace', tokens_out = 'trace' }")
            .unwrap(),
    );
    assert_eq!((result.elapsed_s, result.cost.bill.tokens_in, result.cost.bill.tokens_out), (2.0, Some(600), Some(6)));
}

#[test]
fn every_spelling_of_samples_reads_the_same() {
    for contents in [
        "250ms\n1.5 s\n",
        "latency_ms\r\n250\r\n\r\n1500\r\n",
        "```\n250ms\n1.5 s\n```",
        "id,latency\n,ms\n1,250\n2,\n3,1500\n\nTotal,1750\nAverage:,875\n",
        "kind,latency_ms\nsum,250\nsum,1500\n",
        "user,latency_ms\nAnna,250\nMax,1500\n",
        "id,latency_ms\nTotal (ms),1750\n1,250\n2,1500\nStd dev,884\nExported by Ada,\n",
        "id,latency_ms\n1,250\nSubtotal,250\n2,1500\nSubtotal,1500\n",
        "Measured on Monday\nid;Duration (s)\n1;0,25\n2;1,5",
        "{\"latency_ms\": 250}\n{\"latency_ms\": 1500}",
    ] {
        let plan =
            compile("w", contents.as_bytes(), "users = 1\nrequests = 100", "{ work = { samples = 'w' } }").unwrap();
        let stored = &hopmeter::simulate(&plan).histograms["latency_ms"];
        assert_eq!((stored.min_ns, stored.max_ns), (250_000_000, 1_500_000_000), "{contents}");
    }
    assert!(
        compile("w", b"250\n", "users = 1\nrequests = 1", "{ work = { samples = 'w' } }")
            .unwrap_err()
            .contains("no unit")
    );
}

#[test]
fn every_form_of_prompts_reads_the_same() {
    let forms = [
        ("p.txt", "\u{feff}Hello, you\r\n\r\nBye; now\r\n"),
        ("p.txt", "```text\nHello, you\nBye; now\n```\n"),
        ("p.csv", "id,Prompt\n1,\"Hello, you\"\n2,Bye; now\n"),
        ("p.csv", "My prompts\nprompt\nHello, you\nBye; now\n"),
        ("p.jsonl", "{\"text\": \"Hello, you\"}\n{\"text\": \"Bye; now\"}\n"),
    ];
    for (name, contents) in forms {
        let plan =
            compile(name, contents.as_bytes(), &format!("users = 1\nrequests = 1\nprompts = '{name}'"), "").unwrap();
        let sent = [0, 1, 2].map(|request| plan.message_text(plan.load.as_ref().unwrap().call, request, Key(0), 0));
        assert_eq!(sent, ["Hello, you", "Bye; now", "Hello, you"], "{contents}");
    }
}

#[test]
fn times_of_day_pass_midnight_only_with_no_long_gap_there() {
    for (times, seconds) in [
        ("23:59:59\n00:00:02", 3),
        ("00:00:02\n00:00:01\n23:59:59", 3),
        ("07:00\n08:00\n15:00\n20:00\n07:00\n08:00", 13 * 3600),
    ] {
        let rows = trace(format!("time\n{times}").as_bytes()).unwrap();
        assert_eq!(rows.last().unwrap().at, seconds * 1_000_000_000, "{times}");
    }
}

#[test]
fn a_stray_quote_beside_a_cell_of_two_lines_is_no_fault() {
    assert_eq!(trace(b"time_s,item,note\n1,27\" monitor,\"first\nsecond\"\n2,a,b\n").unwrap().len(), 2);
}

#[test]
fn two_stray_quotes_hide_no_rows() {
    for (opening, closing) in [("\"big", "27\" screen"), ("\"big", "screen of 27\"")] {
        let refusal = trace(format!("time_s,note\n1,a\n2,{opening}\n3,b\n4,{closing}\n5,c\n").as_bytes()).unwrap_err();
        assert!(refusal.contains(":3: a quote"), "{refusal}");
    }
}

#[test]
fn a_traces_unit_is_known_only_from_all_of_its_keys() {
    let last = |more: &str, time: &str| {
        let row = |time| format!("{{\"timestamp\": {time}, \"input_length\": 9, \"output_length\": 1{more}}}\n");
        trace([row("0"), row(time)].concat().as_bytes()).map(|rows| rows[1].at)
    };
    assert_eq!(last(", \"hash_ids\": [1]", "2000"), Ok(2_000_000_000));
    assert_eq!(last(", \"hash_ids\": [1], \"chat_id\": 1, \"parent_chat_id\": -1", "2"), Ok(2_000_000_000));
    for (more, time) in [("", "2"), (", \"hash_ids\": [1]", "2.5"), (", \"hash_ids\": [1], \"turn\": 1", "2")] {
        assert!(last(more, time).unwrap_err().contains("unit"), "{more} {time}");
    }
}

/// The texts of each of the first conversations.
fn conversations(name: &str, contents: &str, load: &str, count: u64) -> Vec<Vec<String>> {
    let plan = compile(name, contents.as_bytes(), &format!("users = 1\nrequests = 9\nprompts = '{name}'\n{load}"), "")
        .unwrap();
    let load = plan.load.as_ref().unwrap();
    let texts = |number| {
        (load.turns.first(number)..load.turns.first(number + 1))
            .map(|request| plan.message_text(load.call, request, Key(0), 0).into_owned())
    };
    (0..count).map(|number| texts(number).collect()).collect()
}

#[test]
fn public_prompt_sets_are_sent_as_their_authors_meant() {
    let two_turns = [
        r#"{"messages": [{"role": "system", "content": "S"}, {"role": "user", "content": "A"}, {"role": "assistant", "content": "x"}, {"role": "user", "content": [{"type": "text", "text": "B"}]}]}"#,
        r#"[{"id": "1", "conversations": [{"from": "gpt", "value": "x"}, {"from": "human", "value": "A"}, {"from": "gpt", "value": "x"}, {"from": "human", "value": "B"}]}]"#,
        r#"{"question_id": 81, "turns": ["A", "B"]}"#,
        r#"{"turns": [{"content": "A"}, {"content": "B"}]}"#,
        r#"{"prompt": "A", "messages": [{"role": "user", "content": "A"}, {"role": "user", "content": "B"}]}"#,
        r#"{"conversations": ["A", "x", "B", "x"], "source": "lima"}"#,
        r#"{"messages": [{"type": "system", "content": "S"}, {"type": "human", "data": {"content": "A"}}, {"type": "ai", "content": "x"}, {"type": "human", "content": "B"}]}"#,
        r#"{"dialog": [{"speaker": "user", "text": "A"}, {"speaker": "assistant", "text": "x"}, {"speaker": "user", "text": "B"}]}"#,
        r#"{"messages": [{"role": "user", "content": "A"}, {"role": "user", "content": [{"type": "tool_result", "content": "x"}]}, {"role": "user", "content": "B"}]}"#,
        r#"{"prompt": "[\"A\", \"B\"]", "response_a": "[]", "response_b": "[]"}"#,
        r#"{"id": "0", "data": ["A", "x", "B", "x"]}"#,
        r#"{"chosen": "\n\nHuman: A\n\nAssistant: x\n\nHuman: B\n\nAssistant: x", "rejected": "y"}"#,
        r####"{"text": "### Human: A### Assistant: x### Human: B"}"####,
        r#"{"custom_id": "1", "body": {"model": "m", "messages": [{"role": "user", "content": "A"}, {"role": "user", "content": "B"}]}}"#,
        r#"{"contents": [{"role": "user", "parts": [{"text": "A"}]}, {"role": "model", "parts": [{"text": "x"}]}, {"role": "user", "parts": [{"text": "B"}]}]}"#,
    ];
    for row in two_turns {
        assert_eq!(conversations("p.jsonl", row, "", 1), [["A", "B"]], "{row}");
    }
    let one_turn = [
        (r#"{"instruction": "Sum.", "input": "1, 2", "output": "3", "text": "Sum. 1, 2 3"}"#, "Sum.\n\n1, 2"),
        (r#"{"instruction": "Greet.", "input": "", "output": "Hi"}"#, "Greet."),
        (r#"{"instruction": "When?", "context": "In May.", "response": "May"}"#, "When?\n\nIn May."),
        (r#"{"context": "In May.", "question": "When?"}"#, "In May.\n\nWhen?"),
        (r#"{"question": "Which?", "choices": ["Up", "Down"], "answer": 1}"#, "Which?\n\nA. Up\nB. Down"),
        (r#"{"input": "When?", "context": "In May.", "answers": ["May"]}"#, "In May.\n\nWhen?"),
        (r#"{"question": "Which?", "A": "Up", "B": "Down", "answer": "A"}"#, "Which?\n\nA. Up\nB. Down"),
        (r#"{"question": "Which?", "choice_A": "Up", "choice_B": "Down"}"#, "Which?\n\nA. Up\nB. Down"),
        (r#"{"question": "Which?", "options": {"A": "Up", "B": "Down"}}"#, "Which?\n\nA. Up\nB. Down"),
        (r#"{"question": "Which?", "choices": "['Up' \"It's\"]"}"#, "Which?\n\nA. Up\nB. It's"),
        (r#"{"question": {"stem": "Which?", "choices": [{"label": "A", "text": "Up"}]}}"#, "Which?\n\nA. Up"),
        (r#"{"instruction": "Sum.", "instances": [{"input": "1, 2", "output": "3"}]}"#, "Sum.\n\n1, 2"),
        (r#"{"data": [{"paragraphs": [{"context": "In May.", "qas": [{"question": "When?"}]}]}]}"#, "In May.\n\nWhen?"),
        (r#"{"prompt": {"text": "A", "toxicity": 0.1}}"#, "A"),
        (r#"{"prompt": "A", "turns": 3}"#, "A"),
        (r#"{"role": "Developer", "prompt": "A"}"#, "A"),
        (r#"{"prompt": "[\"a\", \"b\"]"}"#, r#"["a", "b"]"#),
        (
            "{\"role\": \"assistant\", \"text\": \"x\", \"parent_id\": \"1\"}\n{\"role\": \"prompter\", \"text\": \"A\", \"parent_id\": null}",
            "A",
        ),
    ];
    for (row, wanted) in one_turn {
        assert_eq!(conversations("p.jsonl", row, "", 2), [[wanted], [wanted]], "{row}");
    }
}

#[test]
fn a_turn_of_an_unknown_role_is_not_dropped_in_silence() {
    let row = br#"{"messages": [{"role": "user", "content": "A"}, {"role": "Customer", "content": "B"}]}"#;
    let refusal = compile("p.jsonl", row, "users = 1\nrequests = 1\nprompts = 'p.jsonl'", "").unwrap_err();
    assert!(refusal.contains(":1: the role `customer`"), "{refusal}");
}

#[test]
fn conversations_keep_their_own_lengths_and_turns_caps_them() {
    let file = "{\"turns\": [\"a\", \"b\", \"c\"]}\n{\"turns\": [\"d\"]}";
    assert_eq!(conversations("p.jsonl", file, "", 3), [&["a", "b", "c"][..], &["d"], &["a", "b", "c"]]);
    assert_eq!(conversations("p.jsonl", file, "turns = 2", 2), [&["a", "b"][..], &["d"]]);
    let keys = "rate = 4\narrivals = 'constant'\nduration = '100s'\nprompts = 'p.jsonl'";
    assert_eq!(hopmeter::simulate(&compile("p.jsonl", file.as_bytes(), keys, "").unwrap()).requests.offered, 400);
}
