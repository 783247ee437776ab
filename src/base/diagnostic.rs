//! What is wrong with a scenario, where, and what to try.

use std::{fmt, sync::Arc};

use super::text::printable;

/// Where a value was written.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Line(usize),
    /// A command-line flag, such as `--set`.
    Flag(Arc<str>),
}

/// Prints as ``chain.toml:14: agents.planner.slot: unknown key (did you mean `slots`?)``.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// `file:line`, or the flag that gave the value.
    pub place: String,
    /// The dotted path of the key; empty for the file as a whole.
    pub key: String,
    pub diagnostic: Diagnostic,
}

/// A fault in a value, and its remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub what: String,
    pub hint: String,
}

impl Diagnostic {
    pub fn new(what: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { what: what.into(), hint: hint.into() }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", printable(&self.what), printable(&self.hint))
    }
}

impl std::error::Error for Diagnostic {}

impl Origin {
    pub fn place(&self, file: &str) -> String {
        match self {
            Self::Line(line) => format!("{file}:{line}"),
            Self::Flag(flag) => flag.to_string(),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", printable(&self.place))?;
        if !self.key.is_empty() {
            write!(f, "{}: ", printable(&self.key))?;
        }
        self.diagnostic.fmt(f)
    }
}

/// Every problem of a scenario, in the order of its lines.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    pub fn one(place: impl Into<String>, key: &str, diagnostic: Diagnostic) -> Self {
        Self(vec![Problem { place: place.into(), key: key.to_owned(), diagnostic }])
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(Problem::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Problems {}
