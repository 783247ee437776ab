//! A comparison in words and tables.

use console::style;

use super::{Change, Comparison, Difference};
use crate::{
    report::{
        figures::{self, at_least, or_unknown},
        grid::{Cell, Grid},
        overview::{Overview, Tone},
        table,
    },
    text::{count, counted, percent, printable},
};

pub const METHOD: &str = "Noise is the most that chance would move a figure in 99 of 100 pairs of runs.";
const MOST_ROWS: usize = 12;

impl Difference {
    fn shown(&self) -> [String; 2] {
        let show = |value, partial| or_unknown(value, |value| at_least(partial, figures::by_key(self.key, value)));
        [show(self.a, self.partial[0]), show(self.b, self.partial[1])]
    }

    fn cells(&self) -> Vec<Cell> {
        let [a, b] = self.shown();
        let sign = |change: f64| {
            if change == 0.0 {
                ""
            } else if change > 0.0 {
                "+"
            } else {
                "−"
            }
        };
        let change = self.change.map(|change| format!("{}{}", sign(change), percent(change.abs())));
        let noise = self.noise.zip(self.a.filter(|a| *a > 0.0)).map(|(noise, a)| format!("± {}", percent(noise / a)));
        let verdict = match self.verdict {
            Change::Worse if self.regression => Cell::toned("regression", Tone::Bad),
            Change::Worse => "worse, within tolerance".into(),
            Change::Better => Cell::toned("better", Tone::Good),
            Change::WithinNoise => "within noise".into(),
            Change::Same => "same".into(),
            Change::Unknown if self.change.is_some() => "noise unknown".into(),
            Change::Unknown => figures::UNKNOWN.into(),
        };
        let [change, noise] = [change, noise].map(|text| text.unwrap_or_else(|| "–".to_owned()));
        vec![figures::title(self.key).into(), a.into(), b.into(), change.into(), noise.into(), verdict]
    }
}

impl Comparison {
    pub fn title(&self) -> String {
        format!("A: {} · B: {}", self.a.name, self.b.name)
    }

    /// The largest change of those that are wanted, as a clause.
    fn largest(&self, wanted: impl Fn(&Difference) -> bool) -> Option<String> {
        let size = |found: &&Difference| found.change.map_or(f64::INFINITY, f64::abs);
        let found = self.differences.iter().filter(|found| wanted(found)).max_by(|a, b| size(a).total_cmp(&size(b)))?;
        let [a, b] = found.shown();
        Some(format!("{} went from {a} to {b}", figures::title(found.key).to_lowercase()))
    }

    pub(in crate::report) fn overview(&self) -> Overview {
        let regressions = self.differences.iter().filter(|found| found.regression).count() as u64;
        let overloaded = || (self.b.unstable && !self.a.unstable).then(|| "B is overloaded, and A was not.".to_owned());
        let moved = |verdict| self.largest(|found| found.verdict == verdict);
        let is_empty = |found: &Difference| found.key == "success_rate" && found.a.is_some() && found.b.is_none();
        let finding = overloaded()
            .or_else(|| self.differences.iter().any(is_empty).then(|| "B measured no request.".to_owned()))
            .or_else(|| self.largest(|found| found.regression).map(|what| format!("B is worse than A: {what}.")))
            .or_else(|| moved(Change::Better).map(|what| format!("B is better than A: {what}.")))
            .or_else(|| moved(Change::Worse).map(|what| format!("B is worse than A, within the tolerance: {what}.")))
            .unwrap_or_else(|| "No difference between A and B is known to exceed the noise.".to_owned());
        Overview {
            facts: vec![format!("tolerance {}", percent(self.tolerance))],
            tone: Tone::of(!self.regressed),
            verdict: if self.regressed {
                counted(regressions.max(1), "regression")
            } else {
                "No regression".to_owned()
            },
            finding,
            headlines: Vec::new(),
            notes: self.notes.clone(),
        }
    }

    pub(in crate::report) fn figures(&self) -> Grid {
        let run = |facts: &[String]| facts.first().cloned().unwrap_or_default().into();
        let runs = vec!["Run".into(), run(&self.a.facts), run(&self.b.facts), "".into(), "".into(), "".into()];
        let rows = self.differences.iter().map(Difference::cells).chain([runs]);
        Grid::new(&["Figure", "A", "B", "Change", "Noise", "Verdict"], 1, rows)
    }

    pub(in crate::report) fn settings(&self) -> Grid {
        let rows = self.settings.iter().take(MOST_ROWS).map(|(key, values)| {
            let [a, b] = values.each_ref().map(|value| value.as_deref().unwrap_or("not set").into());
            vec![key.into(), a, b]
        });
        let hidden = self.settings.len().saturating_sub(MOST_ROWS) as u64;
        let more = (hidden > 0).then(|| vec![format!("and {} more", count(hidden)).into(), "".into(), "".into()]);
        Grid::new(&["Key", "A", "B"], 3, rows.chain(more))
    }

    pub(in crate::report) fn agents(&self) -> Grid {
        let rows = self.agents.iter().take(MOST_ROWS).map(|pair| {
            let figures = pair.p99_ms.map(Cell::time).into_iter().chain(pair.tasks.map(Cell::count));
            [pair.name.as_str().into()].into_iter().chain(figures).collect()
        });
        Grid::new(&["Agent", "p99 in A", "p99 in B", "Tasks in A", "Tasks in B"], 1, rows)
    }

    pub fn for_terminal(&self) -> String {
        let Overview { verdict, finding, notes, .. } = self.overview();
        let side = |(label, side): (&str, &super::Side)| {
            format!("{}  {}  {}\n", style(label).bold(), printable(&side.name), style(side.facts.join(" · ")).dim())
        };
        let mut sections = vec![[("A", &self.a), ("B", &self.b)].map(side).concat()];
        sections.extend([self.settings(), self.figures()].into_iter().filter(|grid| !grid.rows.is_empty()).map(
            |grid| {
                let header: Vec<_> = grid.header.iter().map(String::as_str).collect();
                table(&header, grid.rows.into_iter().map(|row| row.into_iter().map(|cell| cell.text).collect()))
            },
        ));
        let verdict = if self.regressed { style(verdict).red() } else { style(verdict).green() };
        let notes: String =
            notes.iter().map(|note| format!("{} {}\n", style("Note:").yellow().bold(), printable(note))).collect();
        sections.push(format!("{}. {finding}\n{}\n{notes}", verdict.bold(), style(METHOD).dim()));
        sections.join("\n")
    }
}
