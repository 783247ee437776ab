//! Reads what users bring, as they really save it: quantities, samples, workloads, prompt sets and spans.

mod dates;
mod numbers;
mod prompts;
pub mod quantity;
mod questions;
mod samples;
mod sheet;
pub mod spans;
mod summaries;
mod trace;

use std::{fs::File, io::Read, path::Path};

pub(crate) use numbers::could_group;
pub use prompts::read_prompts;
pub use samples::read_samples;
pub use trace::{TraceLayout, TraceRow, read_trace};

use crate::base::{
    diagnostic::Diagnostic,
    limits::{DATA_FILE_BYTES, DATA_FILE_LINES, MEGABYTE},
    text::count,
};

pub fn read_bytes(path: &Path, limit: usize) -> Result<Vec<u8>, Diagnostic> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes));
    match read {
        Ok(size) if size <= limit => Ok(bytes),
        Ok(_) => Err(Diagnostic::new(
            format!("{} is larger than {} MB", path.display(), limit / MEGABYTE),
            "use a part of it",
        )),
        Err(error) => Err(Diagnostic::new(
            format!("can't read {}: {error}", path.display()),
            "check the path; in a scenario it is relative to that file",
        )),
    }
}

/// Reads UTF-8, or the UTF-16 that a byte order mark announces.
pub fn read_text(path: &Path, limit: usize) -> Result<String, Diagnostic> {
    let bytes = read_bytes(path, limit)?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).unwrap_or(0) + 1;
        return Err(Diagnostic::new(format!("{}:{line} is not UTF-8 text", path.display()), "save the file as UTF-8"));
    }
    Ok(text.into_owned())
}

/// Empties the lines of a Markdown fence around the whole text, as when it was copied from a page.
pub fn unfenced(mut text: String) -> String {
    const FENCE: &str = "```";
    let (start, end) = (text.len() - text.trim_start().len(), text.trim_end().len());
    let inside = text[start..].trim_end().strip_prefix(FENCE).and_then(|rest| rest.strip_suffix(FENCE));
    if let Some(label) =
        inside.filter(|inside| inside.ends_with(['\n', '\r'])).and_then(|inside| inside.find(['\n', '\r']))
    {
        text.truncate(end - FENCE.len());
        text.replace_range(start..start + FENCE.len() + label, "");
    }
    text
}

fn read_data(path: &Path) -> Result<String, Diagnostic> {
    let text = read_text(path, DATA_FILE_BYTES)?;
    if memchr::memchr_iter(b'\n', text.as_bytes()).count() > DATA_FILE_LINES {
        let what = format!("{} has more than {} lines", path.display(), count(DATA_FILE_LINES as u64));
        return Err(Diagnostic::new(what, "use a part of it"));
    }
    Ok(unfenced(text))
}
