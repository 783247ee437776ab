//! Thresholds as JUnit XML, which CI systems show as tests.

use std::io;

use quick_xml::{
    Writer,
    events::{BytesDecl, BytesText, Event},
};

use super::{figures, finding};
use crate::{
    base::text::printable,
    result::{RunResult, StopCause, StudyKind, StudyResult},
};

struct Case {
    name: String,
    passed: bool,
    detail: String,
}

/// XML has no way to write control characters, or these two.
fn writable(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn write(title: &str, cases: &[Case]) -> io::Result<Vec<u8>> {
    let title = writable(title);
    let (tests, failures) = (cases.len().to_string(), cases.iter().filter(|case| !case.passed).count().to_string());
    let totals = [("name", &*title), ("tests", &*tests), ("failures", &*failures), ("errors", "0")];
    let mut xml = Writer::new_with_indent(Vec::new(), ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites").with_attributes(totals).write_inner_content(|xml| {
        let suite = xml.create_element("testsuite").with_attributes(totals);
        suite.write_inner_content(|xml| cases.iter().try_for_each(|case| write_case(xml, &title, case))).map(drop)
    })?;
    Ok(xml.into_inner())
}

fn write_case(xml: &mut Writer<Vec<u8>>, suite: &str, case: &Case) -> io::Result<()> {
    let (name, detail) = (writable(&case.name), writable(&case.detail));
    let element = xml.create_element("testcase").with_attributes([("name", &*name), ("classname", suite)]);
    let written = element.write_inner_content(|xml| {
        let inner = if case.passed {
            xml.create_element("system-out")
        } else {
            xml.create_element("failure").with_attribute(("message", &*detail))
        };
        inner.write_text_content(BytesText::new(&detail)).map(drop)
    });
    written.map(drop)
}

fn document(title: &str, cases: &[Case]) -> String {
    String::from_utf8_lossy(&write(title, cases).expect("writing to memory can't fail")).into_owned() + "\n"
}

/// A case for each threshold, and a failing one for a run that was cut short, whose thresholds prove little.
pub fn run(result: &RunResult, title: &str) -> String {
    let thresholds = result.thresholds.iter().map(|verdict| Case {
        name: verdict.threshold.clone(),
        passed: verdict.passed,
        detail: format!("measured: {}", figures::judged(verdict)),
    });
    let stopped = result.stopped.iter().filter(|stop| stop.cause != StopCause::Threshold || result.thresholds_pass());
    let stopped =
        stopped.map(|stop| Case { name: "the run finishes".to_owned(), passed: false, detail: stop.message.clone() });
    let unmerged = (result.partial && result.stopped.is_none()).then(|| partial(&result.notes));
    document(title, &thresholds.chain(stopped).chain(unmerged).collect::<Vec<_>>())
}

/// The first of a partial result's notes says what it lacks.
fn partial(notes: &[String]) -> Case {
    Case { name: "the result is whole".to_owned(), passed: false, detail: notes.first().cloned().unwrap_or_default() }
}

/// A case for each variant of a sweep. A search for capacity is one case, since it must overshoot to find it.
pub fn study(study: &StudyResult, title: &str) -> String {
    if study.study == StudyKind::Capacity {
        let name = "some rate meets the thresholds".to_owned();
        return document(
            title,
            &[Case { name, passed: study.capacity_per_s.is_some(), detail: finding::of_study(study) }],
        );
    }
    let cases = study.variants.iter().map(|variant| Case {
        name: finding::settings(variant),
        passed: variant.passed,
        detail: match variant {
            _ if variant.unstable => "overloaded".to_owned(),
            _ if variant.passed => "passed".to_owned(),
            _ => format!("missed: {}", variant.failed.join(", ")),
        },
    });
    document(title, &cases.chain(study.partial.then(|| partial(&study.notes))).collect::<Vec<_>>())
}
