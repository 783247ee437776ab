//! Any result, in any format.

use std::path::PathBuf;

use super::{all_of, json, note, save};
use crate::{
    base::text::printable,
    report::{bench, csv, html, junit, markdown},
    result::{BenchResult, RunResult, StudyResult},
};

/// A result of any kind.
#[derive(Clone, Copy)]
pub enum Document<'a> {
    Run(&'a RunResult),
    Study(&'a StudyResult),
    Bench(&'a BenchResult),
}

#[derive(Clone, Copy)]
pub enum Format {
    Json,
    Html,
    Markdown,
    Junit,
    Csv,
}

impl Document<'_> {
    fn render(self, format: Format, title: &str) -> String {
        match (self, format) {
            (Self::Run(result), Format::Json) => json(result),
            (Self::Run(result), Format::Html) => html::run(result, title),
            (Self::Run(result), Format::Markdown) => markdown::run(result, title),
            (Self::Run(result), Format::Junit) => junit::run(result, title),
            (Self::Run(result), Format::Csv) => csv::run(result),
            (Self::Study(study), Format::Json) => json(study),
            (Self::Study(study), Format::Html) => html::study(study, title),
            (Self::Study(study), Format::Markdown) => markdown::study(study, title),
            (Self::Study(study), Format::Junit) => junit::study(study, title),
            (Self::Study(study), Format::Csv) => crate::report::study::csv(study),
            (Self::Bench(result), Format::Json) => json(result),
            (Self::Bench(result), Format::Html) => html::bench(result, title),
            (Self::Bench(result), Format::Markdown) => markdown::bench(result, title),
            (Self::Bench(_), Format::Junit) => unreachable!("it was refused"),
            (Self::Bench(result), Format::Csv) => bench::csv(result),
        }
    }

    /// Each is tried even if another fails, so that the run isn't lost.
    pub fn write(self, files: &[(Format, PathBuf)], title: &str) -> anyhow::Result<()> {
        let write = |(format, path): &(Format, PathBuf)| {
            save(path, &self.render(*format, title))?;
            if matches!(format, Format::Html) {
                note(format_args!("The report is in {}", printable(&path.to_string_lossy())));
            }
            Ok(())
        };
        all_of(files.iter().map(write))
    }
}
