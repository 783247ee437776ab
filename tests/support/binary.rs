//! Runs the `hopmeter` binary as a user would.

use std::{
    path::Path,
    process::{Command, Output},
};

use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_hopmeter");

pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {}\n{}", self.out, self.err))
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap_or(-1), out: text(output.stdout), err: text(output.stderr) }
    }
}

pub fn command(folder: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.current_dir(folder).args(args);
    command
}

pub fn hopmeter(folder: &Path, args: &[&str]) -> Ran {
    command(folder, args).output().unwrap().into()
}

/// With a hard limit on open files.
pub fn with_file_limit(folder: &Path, files: u32, args: &[&str]) -> Ran {
    let script = format!("ulimit -n {files} && exec \"$0\" \"$@\"");
    Command::new("sh").current_dir(folder).args(["-c", &script, BINARY]).args(args).output().unwrap().into()
}

/// A scratch folder with these files in it.
pub fn folder_with(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}
