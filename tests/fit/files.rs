//! Files that are damaged, or saved in other ways.

use hopmeter::study::fit;

use crate::{spans::*, support::binary::folder_with};

fn text(requests: u64) -> String {
    otlp(&placed(requests, |_| [agent(1, 0, "é", (0, 1000)).used(100)]))
}

#[test]
fn a_line_that_is_cut_anywhere_is_skipped_and_counted() {
    let whole = text(TRACES + 1);
    let (line, rest) = whole.split_once('\n').unwrap();
    let (line, rest) = (line.as_bytes(), rest.as_bytes());
    let in_a_character = line.iter().position(|byte| !byte.is_ascii()).unwrap() + 1;
    for cut in (1..line.len()).step_by(41).chain([in_a_character, 17, 18]) {
        for damaged in [[&line[..cut], b"\n", rest], [rest, &line[..cut], b""], [&line[cut..], b"\n", rest]] {
            let fitted = fit_files(&[damaged.concat()]);
            assert!(fitted.requests == TRACES && fitted.notes.contains("1 damaged line"), "{cut}: {}", fitted.scenario);
        }
    }
}

#[test]
fn zeros_marks_and_line_ends_lose_nothing() {
    let whole = text(TRACES);
    let utf16: Vec<u8> = format!("\u{feff}{whole}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        "\0".repeat(99) + &whole,
        format!("\u{feff}{whole}"),
        whole.replace('\n', "\r\n\r\n"),
        whole.replace('\n', ""),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let fitted = fit_files(&[bytes]);
        fitted.assert_is(&["é"], 1000.0, 100);
        assert!(!fitted.notes.contains("damaged"));
    }
}

#[test]
fn what_cannot_be_read_is_refused_with_its_file_and_cause() {
    let cases: [(&[u8], &str); 5] = [
        (b"{\n  \"resourceSpans\": [\n    {,}\n  ]\n}", "line 3 is not valid JSON"),
        (b"name,start\na,1\n", "line 1 is not valid JSON"),
        (b"{\"runs\": []}", "holds no spans"),
        (b"\x1f\x8b\x08", "compressed"),
        (&b"{\"a\":[\n".repeat(50_000), "not valid JSON"),
    ];
    for (bytes, cause) in cases {
        let folder = folder_with(&[]);
        std::fs::write(folder.path().join("odd.json"), bytes).unwrap();
        let diagnostic = fit(&[folder.path().join("odd.json")], &Vec::new()).unwrap_err().to_string();
        assert!(diagnostic.contains("odd.json") && diagnostic.contains(cause), "{diagnostic}");
    }
}

#[test]
fn names_stay_text() {
    let name = "a\"]\n[load]\u{1b}\u{7f}";
    let fitted = fit_each(|_| {
        let model = chat(2, 1, 100, (0, 500)).with("gen_ai.request.model", name);
        [
            agent(1, 0, name, (0, 1000)),
            model,
            tool(3, 1, name, (500, 600)),
            agent(4, 1, "next", (600, 700)),
            agent(5, 1, "Agent-Next", (700, 800)),
        ]
    });
    fitted.assert_is(&[name, "agent-next", "Agent-Next"], 1000.0, 100);
    assert!(!fitted.scenario.contains('\u{1b}'));
}
