//! Finds results in a text that may hold several, among other lines, as the logs of a run's processes do.

use serde::de::IgnoredAny;

use super::Named;
use crate::{base::diagnostic::Diagnostic, report::Saved};

/// One that is cut short, as by a kill, is left out: its shard is then missing.
pub fn results_in(name: &str, text: &str) -> Result<Vec<Named<Saved>>, Diagnostic> {
    let documents = documents(text);
    let read = |(index, document): (usize, &String)| {
        let name = if documents.len() == 1 { name.to_owned() } else { format!("result {} of {name}", index + 1) };
        Ok(Named { result: Saved::parse(&name, document)?, name })
    };
    documents.iter().enumerate().map(read).collect()
}

/// JSON objects, each on one line or indented as hopmeter prints it. Lines from standard error may fall inside one.
fn documents(text: &str) -> Vec<String> {
    let is_whole = |text: &str| text.starts_with('{') && serde_json::from_str::<IgnoredAny>(text).is_ok();
    if is_whole(text.trim_start()) {
        return vec![text.to_owned()];
    }
    let (mut found, mut open) = (Vec::new(), None::<String>);
    for line in text.lines() {
        match (line, &mut open) {
            ("{", _) => open = Some(line.to_owned()),
            ("}", Some(_)) => found.extend(open.take().map(|document| document + line)),
            (_, Some(document)) if line.starts_with("  ") && is_json_line(line) => document.push_str(line),
            _ if is_whole(line) => found.push(line.to_owned()),
            _ => {}
        }
    }
    found
}

/// Whether a line could be one of indented JSON: a member, a bracket or an item of a list.
fn is_json_line(line: &str) -> bool {
    let line = line.trim().trim_end_matches(',');
    line.starts_with(['"', '{', '}', '[', ']']) || serde_json::from_str::<IgnoredAny>(line).is_ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn results_are_found_among_other_lines_and_a_cut_one_is_not() {
        let log = "Serving at x\n  http://x/agents/a\n{\n  \"a\": 1,\nNote: late\n  5% at 2 s: x\n  \"b\": 2\n}\n\
                   {\n  \"cut\": \n{\"c\":3}\n{\n  \"d\": 4\n}\n";
        let found: Vec<_> = super::documents(log).iter().map(|text| text.replace(' ', "")).collect();
        assert_eq!(found, [r#"{"a":1,"b":2}"#, r#"{"c":3}"#, r#"{"d":4}"#]);
    }
}
