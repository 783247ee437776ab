//! Turns traces, or a saved result, into a scenario that a person can read and edit.

mod from_result;
mod from_tasks;
mod spans;
mod tasks;
mod writing;

use std::path::PathBuf;

use self::writing::Draft;
use crate::{
    limits,
    scenario::{Flaw, read_text},
};

/// Slots by agent, which no trace shows. With no name, they are for every agent.
pub type Slots = Vec<(Option<String>, u32)>;

/// Returns the scenario, and what could not be inferred, which it also says in comments.
pub fn fit(files: &[PathBuf], slots: &Slots) -> Result<(String, Vec<String>), Flaw> {
    let mut all = Vec::new();
    for path in files {
        let text = read_text(path, limits::DATA_FILE_BYTES)?;
        let located = |flaw: Flaw| Flaw::new(format!("{}: {}", path.display(), flaw.what), flaw.hint);
        match from_result::read(&text).map_err(located)? {
            Some(result) if files.len() == 1 => return from_result::draft(&result).map_err(located)?.finish(slots),
            Some(_) => {
                return Err(located(Flaw::new(
                    "this is a result, which is fitted alone",
                    "give one result, or only span files",
                )));
            }
            None => all.extend(spans::read(&text).map_err(located)?),
        }
    }
    let mut draft = Draft::default();
    let tasks = tasks::from_spans(all, &mut draft.gaps);
    from_tasks::fill(&mut draft, &tasks);
    if draft.agents.is_empty() {
        return Err(Flaw::new("no span is a whole task of an agent", "export whole traces, with their root spans"));
    }
    draft.finish(slots)
}
