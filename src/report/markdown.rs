//! A short report for a pull request, in GitHub's Markdown.

use super::{
    bench,
    compare::{Comparison, METHOD},
    figures,
    grid::{self, Grid},
    overview::{Overview, Tone},
};
use crate::{
    base::text::{count, printable, shorten},
    result::{BenchResult, RunResult, StudyResult},
};

const MOST_ROWS: usize = 12;
const MOST_VARIANTS: usize = 100;
const LONGEST_CELL: usize = 120;
const WORD_JOINER: &str = "&#8288;";

/// Text that makes no markup, no link and no mention of a person or an issue.
fn escape(text: &str) -> String {
    let letters: Vec<_> = printable(text).chars().collect();
    let is_in_word =
        |place: Option<usize>| place.and_then(|place| letters.get(place)).is_some_and(|c| c.is_alphanumeric());
    let mut out = String::new();
    for (place, &c) in letters.iter().enumerate() {
        let is_harmless = c == '_' && is_in_word(place.checked_sub(1)) && is_in_word(Some(place + 1));
        if "\\`*_[]<>|&~#$".contains(c) && !is_harmless {
            out.push('\\');
        }
        out.push(c);
        let starts_link = letters[place..].starts_with(&[':', '/']) || letters[place..].starts_with(&['w', 'w', '.']);
        if matches!(c, '@' | '#') || starts_link {
            out.push_str(WORD_JOINER);
        }
    }
    out
}

fn table(grid: &Grid) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let cell = |cell: &grid::Cell| {
        let text = escape(&shorten(&cell.text, LONGEST_CELL));
        if cell.tone == Tone::Bad { format!("**{text}**") } else { text }
    };
    let rule = (0..grid.header.len()).map(|column| if column < grid.words { "---" } else { "---:" }.to_owned());
    let head = line(grid.header.iter().map(|name| escape(name)).collect()) + &line(rule.collect());
    let rows: String = grid.rows.iter().map(|row| line(row.iter().map(cell).collect())).collect();
    if rows.is_empty() { rows } else { head + &rows }
}

fn document(title: &str, overview: &Overview, parts: impl IntoIterator<Item = String>) -> String {
    let mut blocks = vec![
        format!("### {}: {}\n", escape(&overview.verdict), escape(title)),
        format!("{}\n", escape(&overview.finding)),
    ];
    blocks.extend(overview.notes.iter().map(|note| format!("> **Note:** {}\n", escape(note))));
    blocks.extend(parts.into_iter().filter(|part| !part.is_empty()));
    blocks.push(format!("hopmeter · {}\n", overview.facts.join(" · ")));
    blocks.join("\n")
}

pub fn run(result: &RunResult, title: &str) -> String {
    let overview = Overview::of_run(result);
    let rows = overview
        .headlines
        .iter()
        .map(|line| [figures::title(line.key), &line.figure, &line.context].map(Into::into).into());
    let headlines = Grid::new(&["Figure", "Value", ""], 3, rows);
    let grids =
        [grid::thresholds(result), headlines, grid::causes(&result.errors, MOST_ROWS), grid::agents(result, MOST_ROWS)];
    let below = [
        grid::sizing(result),
        grid::replicas(result, MOST_ROWS),
        grid::real_agents(result, MOST_ROWS),
        grid::models(result, MOST_ROWS),
    ];
    let more = more(result.agents.len().saturating_sub(MOST_ROWS));
    document(title, &overview, grids.iter().map(table).chain([more]).chain(below.iter().map(table)))
}

fn more(hidden: usize) -> String {
    if hidden > 0 { format!("… and {} more.\n", count(hidden as u64)) } else { String::new() }
}

pub fn study(study: &StudyResult, title: &str) -> String {
    let parts =
        [table(&grid::variants(study, MOST_VARIANTS)), more(study.variants.len().saturating_sub(MOST_VARIANTS))];
    document(title, &Overview::of_study(study), parts)
}

pub fn bench(result: &BenchResult, title: &str) -> String {
    let (overview, findings) = bench::overview(result);
    let findings = findings.iter().map(|finding| format!("- {}\n", escape(finding))).collect();
    let tables = [bench::codecs(result), bench::streams(result)].map(|grid| table(&grid));
    document(title, &overview, [findings].into_iter().chain(tables).chain([format!("{}\n", bench::SPREAD)]))
}

pub fn comparison(comparison: &Comparison) -> String {
    let parts = [
        table(&comparison.figures()),
        format!("{METHOD}\n"),
        table(&comparison.thresholds()),
        table(&comparison.settings()),
    ];
    document(&comparison.title(), &comparison.overview(), parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_makes_no_markup_link_or_mention() {
        assert_eq!(escape("latency_ms.p99 _a_ |\n<b>"), r"latency_ms.p99 \_a\_ \|\\n\<b\>");
        assert_eq!(escape("@ada http://a www.b"), "@&#8288;ada http:&#8288;//a ww&#8288;w.b");
    }
}
