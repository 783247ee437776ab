//! Reads a saved result back.

use std::path::Path;

use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Deserialize, Serialize, de::IgnoredAny};

use crate::{
    base::diagnostic::Diagnostic,
    import::read_text,
    result::{BenchResult, FORMAT, RunResult, Stop, StopCause, StudyResult},
};

/// What `result.json` holds: one run, a sweep or a search for capacity, or a benchmark.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(title = "hopmeter result")]
pub enum Saved {
    Run(Box<RunResult>),
    Study(Box<StudyResult>),
    Bench(Box<BenchResult>),
}

const CHECKPOINT: &str = "This is a checkpoint, saved while the run was still going.";

impl RunResult {
    /// Makes the result so far of a run in progress say that it is one.
    pub(crate) fn mark_checkpoint(&mut self) {
        self.stopped = Some(Stop::new(StopCause::Interrupted, CHECKPOINT));
    }

    pub(crate) fn is_checkpoint(&self) -> bool {
        self.stopped.as_ref().is_some_and(|stop| stop.message == CHECKPOINT)
    }
}

/// What every version of the format has.
#[derive(Deserialize)]
struct Label {
    format: u64,
    study: Option<IgnoredAny>,
    serialization: Option<IgnoredAny>,
}

impl Saved {
    pub const MOST_BYTES: usize = 1 << 30;

    pub fn open(path: &Path) -> Result<Self, Diagnostic> {
        let name = path.display();
        let text = read_text(path, Self::MOST_BYTES)
            .map_err(|diagnostic| Diagnostic::new(format!("{name}: {}", diagnostic.what), diagnostic.hint))?;
        Self::parse(&name.to_string(), &text)
    }

    /// `name` stands for the text in errors.
    pub fn parse(name: &str, text: &str) -> Result<Self, Diagnostic> {
        let damaged = |error: serde_json::Error| {
            Diagnostic::new(
                format!("{name} is not a hopmeter result: {error}"),
                "give a file that --out or --json wrote",
            )
        };
        let Label { format, study, serialization } = serde_json::from_str(text).map_err(damaged)?;
        if format > FORMAT.into() {
            return Err(Diagnostic::new(
                format!("{name} is in format {format}, which is newer than this hopmeter's format {FORMAT}"),
                "upgrade hopmeter to read it",
            ));
        }
        match study {
            Some(_) => serde_json::from_str(text).map(Self::Study),
            None if serialization.is_some() => serde_json::from_str(text).map(Self::Bench),
            None => serde_json::from_str(text).map(Self::Run),
        }
        .map_err(damaged)
    }

    pub fn json_schema() -> serde_json::Value {
        SchemaSettings::draft07().for_serialize().into_generator().into_root_schema_for::<Self>().to_value()
    }
}
