//! Checks where output is to go, before a run is spent on it.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
};

use super::{CHECKPOINT_FILE, RESULT_FILE};
use crate::{base::diagnostic::Diagnostic, export::Draft};

/// A result's file, given that or its folder. A run that ends removes its checkpoint, so one that is left is the latest.
pub fn result_path(path: &Path) -> PathBuf {
    if !path.is_dir() {
        return path.to_owned();
    }
    let checkpoint = path.join(CHECKPOINT_FILE);
    if checkpoint.exists() { checkpoint } else { path.join(RESULT_FILE) }
}

pub fn is_standard_output(path: &Path) -> bool {
    path == Path::new("-")
}

pub fn is_same_file(a: &Path, b: &Path) -> bool {
    let whole = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    whole(a) == whole(b)
}

pub fn draft(path: &Path) -> Result<Draft, Diagnostic> {
    let diagnostic = |reason: &dyn Display| {
        Diagnostic::new(
            format!("can't write {}: {reason}", path.display()),
            "name a file in a folder that you can write to",
        )
    };
    if is_standard_output(path) {
        Err(diagnostic(&"this output is only written to a file"))
    } else {
        Draft::new(path).map_err(|error| diagnostic(&error))
    }
}

/// Refuses a file that can't be written, or that is one of `taken`.
pub fn check_file(path: &Path, taken: &[PathBuf]) -> Result<(), Diagnostic> {
    if is_standard_output(path) {
        return Ok(());
    } else if taken.iter().any(|other| is_same_file(path, other)) {
        return Err(Diagnostic::new(
            format!("{} would be overwritten", path.display()),
            "give each output a file of its own",
        ));
    }
    // Opening a pipe to try it would end its reader's input.
    if path.exists() && !path.is_file() && !path.is_dir() { Ok(()) } else { draft(path).map(drop) }
}

/// Makes a folder, or says why it can't take files.
pub fn check_folder(folder: &Path) -> Result<(), Diagnostic> {
    let usable = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    usable.map(drop).map_err(|error| {
        Diagnostic::new(
            format!("can't write into {}: {error}", folder.display()),
            "give --out a folder that you can write to",
        )
    })
}

pub fn check_one_printed(printed: usize) -> Result<(), Diagnostic> {
    if printed > 1 {
        Err(Diagnostic::new("two outputs go to standard output", "write one of them to a file"))
    } else {
        Ok(())
    }
}
