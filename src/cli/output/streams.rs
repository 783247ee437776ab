//! Standard output and standard error, either of which may be gone.

use std::{
    fmt::Display,
    io::{self, Write},
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::Context;

use super::{is_standard_output, write_file};

static CUT_OFF: AtomicBool = AtomicBool::new(false);

/// A line for the person at the terminal. If nobody is there to read it, the run goes on.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Returns whether anyone was reading. A reader such as `head` may have had all that it wants.
fn try_print(text: &str) -> anyhow::Result<bool> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("can't write to standard output"),
    }
}

pub fn print(text: &str) -> anyhow::Result<()> {
    try_print(text).map(drop)
}

/// For what can't simply be printed again.
pub fn print_result(text: &str) -> anyhow::Result<()> {
    if !try_print(text)? {
        CUT_OFF.store(true, Ordering::Relaxed);
        note(
            "Note: Standard output was closed before all of the result was printed. --out keeps a result in a folder.",
        );
    }
    Ok(())
}

/// Whether the reader of standard output left before it had all of a result.
pub(super) fn was_cut_off() -> bool {
    CUT_OFF.load(Ordering::Relaxed)
}

pub fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).expect("results have only string keys") + "\n"
}

pub fn save(path: &Path, text: &str) -> anyhow::Result<()> {
    if is_standard_output(path) { print_result(text) } else { write_file(path, text.as_bytes()) }
}
