//! The data files that a scenario names: samples, traces and prompts, as people really save them.

mod dates;
mod numbers;
mod prompts;
mod questions;
mod samples;
mod sheet;
mod summaries;
mod trace;

use std::{fs::File, io::Read, path::Path};

pub(super) use numbers::could_group;
pub use prompts::read_prompts;
pub use samples::read_samples;
pub use trace::{TraceLayout, read_trace};

use super::problem::Flaw;
use crate::{
    limits::{DATA_FILE_BYTES, DATA_FILE_LINES, MEGABYTE},
    text::count,
};

pub fn read_bytes(path: &Path, limit: usize) -> Result<Vec<u8>, Flaw> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes));
    match read {
        Ok(size) if size <= limit => Ok(bytes),
        Ok(_) => {
            Err(Flaw::new(format!("{} is larger than {} MB", path.display(), limit / MEGABYTE), "use a part of it"))
        }
        Err(error) => Err(Flaw::new(
            format!("can't read {}: {error}", path.display()),
            "check the path; in a scenario it is relative to that file",
        )),
    }
}

/// Reads UTF-8, or the UTF-16 that a byte order mark announces.
pub fn read_text(path: &Path, limit: usize) -> Result<String, Flaw> {
    let bytes = read_bytes(path, limit)?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).unwrap_or(0) + 1;
        return Err(Flaw::new(format!("{}:{line} is not UTF-8 text", path.display()), "save the file as UTF-8"));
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

fn read_data(path: &Path) -> Result<String, Flaw> {
    let text = read_text(path, DATA_FILE_BYTES)?;
    if memchr::memchr_iter(b'\n', text.as_bytes()).count() > DATA_FILE_LINES {
        let what = format!("{} has more than {} lines", path.display(), count(DATA_FILE_LINES as u64));
        return Err(Flaw::new(what, "use a part of it"));
    }
    Ok(unfenced(text))
}
