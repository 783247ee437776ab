//! The data files that a scenario names: samples, traces and prompts, as people really save them.

mod dates;
mod numbers;
mod prompts;
mod samples;
mod sheet;
mod trace;

use std::{fs::File, io::Read, path::Path};

pub use prompts::read_prompts;
pub use samples::read_samples;
pub use trace::{TraceLayout, read_trace};

use super::problem::Flaw;
use crate::limits::MEGABYTE;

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
