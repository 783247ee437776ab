//! A comparison in words and tables.

use console::style;

use super::{
    Change, Comparison, Conclusion, Difference, NewFailure,
    difference::{SUCCESS, TOKENS},
};
use crate::{
    base::text::{count, counted, percent, printable, shorten},
    report::{
        figures::{self, at_least, or_unknown},
        grid::{Cell, Grid},
        overview::{Overview, Tone},
        table,
    },
};

pub const METHOD: &str = "Noise is the most that chance would move a figure in about 99 of 100 pairs of runs.";
const MOST_ROWS: usize = 12;
const LONGEST_THRESHOLD: usize = 80;

/// Which figures could hide a regression, and why, as clauses.
pub(super) fn doubts(differences: &[Difference]) -> Vec<String> {
    let (mut partial, mut missing, mut noisy) = (Vec::new(), Vec::new(), Vec::new());
    for found in differences.iter().filter(|found| found.inconclusive) {
        let group = match found {
            _ if found.a.is_none() || found.b.is_none() => &mut missing,
            _ if found.partial != [false; 2] => &mut partial,
            _ => &mut noisy,
        };
        group.push(found.title().to_lowercase());
    }
    if noisy.len() > 3 {
        noisy = vec!["most figures".to_owned()];
    }
    let groups = [
        (noisy, "it takes longer runs to judge"),
        (missing, "a run has no figure for"),
        (partial, "a run has only a lower bound for"),
    ];
    let clause = |(titles, why): (Vec<String>, &str)| match titles.split_last()? {
        (last, []) => Some(format!("{why} {last}")),
        (last, others) => Some(format!("{why} {} and {last}", others.join(", "))),
    };
    groups.into_iter().filter_map(clause).collect()
}

impl NewFailure {
    fn cells(&self) -> Vec<Cell> {
        let [a, b] = [&self.a, &self.b].map(|verdict| figures::measured(verdict).into());
        vec![self.b.threshold.as_str().into(), a, b, Cell::toned("newly fails", Tone::Bad)]
    }

    fn clause(&self) -> String {
        let threshold = shorten(&self.b.threshold, LONGEST_THRESHOLD);
        format!("the threshold “{threshold}” now fails, with {}", figures::measured(&self.b))
    }
}

impl Difference {
    fn title(&self) -> &str {
        if self.key == TOKENS { "Tokens per completed" } else { figures::title(self.key) }
    }

    fn clause(&self) -> String {
        let [a, b] = self.shown();
        format!("{} went from {a} to {b}", self.title().to_lowercase())
    }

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
            Change::Better => Cell::toned("better", Tone::Good),
            _ if self.inconclusive => "can't tell".into(),
            Change::Survivors => "success rates differ".into(),
            Change::Worse => "worse, within tolerance".into(),
            Change::WithinNoise => "within noise".into(),
            Change::Same => "same".into(),
            Change::Unknown if self.change.is_some() => "noise unknown".into(),
            Change::Unknown => figures::UNKNOWN.into(),
        };
        let [change, noise] = [change, noise].map(|text| text.unwrap_or_else(|| "–".to_owned()));
        vec![self.title().into(), a.into(), b.into(), change.into(), noise.into(), verdict]
    }
}

impl Comparison {
    pub fn title(&self) -> String {
        format!("A: {} · B: {}", self.a.name, self.b.name)
    }

    /// Of the changes that are wanted, that of the success rate or else the largest, as a clause.
    fn foremost(&self, wanted: impl Fn(&Difference) -> bool) -> Option<String> {
        let size = |found: &Difference| found.change.filter(|_| found.key != SUCCESS).map_or(f64::INFINITY, f64::abs);
        let found = self.differences.iter().filter(|found| wanted(found));
        found.min_by(|a, b| size(b).total_cmp(&size(a))).map(Difference::clause)
    }

    /// A change in the success rate is told first, whichever way it went.
    fn finding(&self) -> String {
        let success = &self.differences[0];
        let moved = |verdict| self.foremost(|found| found.verdict == verdict);
        let gain = (success.verdict == Change::Better).then(|| format!("B’s {}", success.clause()));
        match self.verdict {
            Conclusion::Regression if self.is_b_empty() => "B measured no request.".to_owned(),
            Conclusion::Regression => {
                let mut clauses = Vec::from_iter(self.foremost(|found| found.regression));
                clauses.extend(self.newly_overloaded.then(|| "it is now overloaded".to_owned()));
                clauses.extend(self.newly_failed.first().map(NewFailure::clause));
                let opening =
                    gain.map_or("B is worse than A".to_owned(), |gain| format!("{gain}, but it is worse too"));
                format!("{opening}: {}.", clauses.join(", and "))
            }
            Conclusion::Inconclusive => {
                let opening = gain.unwrap_or_else(|| "No figure is known to have regressed".to_owned());
                format!("{opening}, but {}.", self.doubts[0])
            }
            Conclusion::NoRegression => {
                let worse =
                    moved(Change::Worse).map(|what| format!("B is worse than A, within the tolerance: {what}."));
                let better = moved(Change::Better).map(|what| format!("B is better than A: {what}."));
                let first = if success.verdict == Change::Worse { worse } else { better.or(worse) };
                first.unwrap_or_else(|| "No difference between A and B exceeds the noise.".to_owned())
            }
        }
    }

    pub(in crate::report) fn overview(&self) -> Overview {
        let (tone, verdict) = match self.verdict {
            Conclusion::Regression => (Tone::Bad, counted(self.regressions() as u64, "regression")),
            Conclusion::NoRegression => (Tone::Good, "No regression".to_owned()),
            Conclusion::Inconclusive => (Tone::Plain, "Can't tell".to_owned()),
        };
        let other_doubts = self.doubts.iter().skip(1).filter(|_| self.verdict == Conclusion::Inconclusive);
        Overview {
            facts: vec![format!("tolerance {}", percent(self.tolerance))],
            tone,
            verdict,
            finding: self.finding(),
            headlines: Vec::new(),
            notes: other_doubts.map(|doubt| format!("Also, {doubt}.")).chain(self.notes.iter().cloned()).collect(),
        }
    }

    /// The verdict and its reason, in a line.
    fn summary(&self) -> String {
        let Overview { tone, verdict, finding, .. } = self.overview();
        let verdict = match tone {
            Tone::Bad => style(verdict).red(),
            Tone::Good => style(verdict).green(),
            Tone::Plain => style(verdict).yellow(),
        };
        format!("{}. {}", verdict.bold(), printable(&finding))
    }

    pub(in crate::report) fn figures(&self) -> Grid {
        let run = |facts: &[String]| facts.first().cloned().unwrap_or_default().into();
        let runs = vec!["Run".into(), run(&self.a.facts), run(&self.b.facts), "".into(), "".into(), "".into()];
        let rows = self.differences.iter().map(Difference::cells).chain([runs]);
        Grid::new(&["Figure", "A", "B", "Change", "Noise", "Verdict"], 1, rows)
    }

    pub(in crate::report) fn thresholds(&self) -> Grid {
        let rows = self.newly_failed.iter().take(MOST_ROWS).map(NewFailure::cells);
        Grid::new(&["Threshold", "A", "B", "Verdict"], 1, rows)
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
        let notes = self.overview().notes;
        let side = |(label, side): (&str, &super::Side)| {
            format!("{}  {}  {}\n", style(label).bold(), printable(&side.name), style(side.facts.join(" · ")).dim())
        };
        let mut sections = vec![[("A", &self.a), ("B", &self.b)].map(side).concat()];
        sections.extend(
            [self.settings(), self.figures(), self.thresholds()].into_iter().filter(|grid| !grid.rows.is_empty()).map(
                |grid| {
                    let header: Vec<_> = grid.header.iter().map(String::as_str).collect();
                    table(&header, grid.rows.into_iter().map(|row| row.into_iter().map(|cell| cell.text).collect()))
                },
            ),
        );
        let notes: String =
            notes.iter().map(|note| format!("{} {}\n", style("Note:").yellow().bold(), printable(note))).collect();
        sections.push(format!("{}\n{}\n{notes}", self.summary(), style(METHOD).dim()));
        sections.join("\n")
    }
}
