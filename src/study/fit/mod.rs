//! Turns traces, or a saved result, into a scenario that a person can read and edit.
//!
//! `import::spans` gives spans, `trace` makes tasks of them, `from_tasks` writes their steps, and `check` simulates those.

mod calls;
mod check;
mod from_result;
mod from_tasks;
mod metered;
mod trace;
mod work;
mod writing;

use std::path::PathBuf;

use self::{check::Check, trace::Traces, writing::Draft};
use crate::base::{diagnostic::Diagnostic, text::counted};
use crate::import::spans::{self, Export};

/// Slots by agent, which no trace shows. With no name, they are for every agent.
pub type Slots = Vec<(Option<String>, u32)>;

/// What the reader of a fitted scenario should know.
#[derive(Debug)]
pub struct Notes {
    gaps: Vec<String>,
    /// Only a scenario from spans has one.
    pub check: Option<Check>,
}

impl Notes {
    /// What could not be inferred, which the scenario also says in comments.
    pub fn iter(&self) -> impl Iterator<Item = &String> {
        self.gaps.iter()
    }
}

/// Returns the scenario as TOML.
pub fn fit(files: &[PathBuf], slots: &Slots) -> Result<(String, Notes), Diagnostic> {
    let (mut export, mut draft) = (Export::default(), Draft::default());
    for path in files {
        let located = |diagnostic: Diagnostic| {
            Diagnostic::new(format!("{}: {}", path.display(), diagnostic.what), diagnostic.hint)
        };
        let text = spans::text_of(path).map_err(located)?;
        if let Some(result) = from_result::read(&text).map_err(located)? {
            if files.len() > 1 {
                let hint = "give one result, or only span files";
                return Err(located(Diagnostic::new("this is a result, which is fitted alone", hint)));
            }
            let (scenario, gaps) = from_result::draft(&result).map_err(located)?.finish(slots)?;
            return Ok((scenario, Notes { gaps, check: None }));
        }
        if let Some(skipped) = export.add(&text).map_err(located)? {
            draft.gaps.push(format!("{}: skipped {skipped}. Tasks may lack what was there.", path.display()));
        }
    }
    let undated = (export.undated > 0)
        .then(|| format!("{} with no start time, or with no believable end", counted(export.undated, "span")));
    let traces = Traces::new(export.spans, export.names, &mut draft.gaps);
    if traces.tasks.is_empty() {
        let names: Vec<_> = files.iter().map(|path| path.display().to_string()).collect();
        let cause = undated.map(|undated| format!(", after skipping {undated}")).unwrap_or_default();
        return Err(Diagnostic::new(
            format!("{}: no span is a whole task of an agent{cause}", names.join(", ")),
            "export whole traces, with their root spans",
        ));
    }
    draft.gaps.extend(undated.map(|undated| format!("Skipped {undated}.")));
    from_tasks::fill(&mut draft, &traces);
    let check = Check::new(&draft, &traces);
    let warning = match &check {
        Some(check) => check.warning(),
        None => Some("This scenario is too large to check against the traces by simulating it.".to_owned()),
    };
    draft.gaps.splice(..0, warning);
    let (scenario, gaps) = draft.finish(slots)?;
    Ok((scenario, Notes { gaps, check }))
}
