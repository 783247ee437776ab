//! The frame of a page, and the parts that all pages are made of.

use base64::{Engine, prelude::BASE64_STANDARD};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::{
    base::text::{printable, shorten},
    report::{
        figures::{self, UNKNOWN},
        grid::Grid,
        overview::{Headline, Overview, Tone},
        plot::{Svg, theme_css},
    },
};

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");
const LONGEST_CELL: usize = 300;

fn class(tone: Tone) -> Option<&'static str> {
    match tone {
        Tone::Good => Some("good"),
        Tone::Bad => Some("bad"),
        Tone::Plain => None,
    }
}

/// Lets the page run its own script and nothing else, and fetch nothing.
fn content_policy() -> String {
    // Browsers hash a script after they have made its line ends plain.
    let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, SCRIPT.replace("\r\n", "\n").as_bytes());
    let hash = BASE64_STANDARD.encode(hash);
    format!("default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{hash}'")
}

/// `checks` stands under the finding, and `body` after the first screen.
pub fn page(title: &str, overview: &Overview, checks: &Markup, body: &Markup) -> String {
    let title = printable(title);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(content_policy());
                link rel="icon" href="data:,";
                title { (title) " · hopmeter" }
                style { (PreEscaped(STYLE)) (PreEscaped(theme_css())) }
            }
            body { main {
                header {
                    p.masthead { b { "hopmeter" } span.subject { (title) } span { (overview.facts.join(" · ")) } }
                    p #verdict { span class=[class(overview.tone)] { (overview.verdict) } }
                    h1 { (printable(&overview.finding)) }
                    (checks)
                    @for note in &overview.notes { p.note { (printable(note)) } }
                    @if !overview.headlines.is_empty() {
                        dl.headlines { @for each in &overview.headlines { (headline(each)) } }
                    }
                }
                (body)
                footer { "Made by hopmeter " (env!("CARGO_PKG_VERSION")) }
            }
            script { (PreEscaped(SCRIPT)) } }
        }
    };
    page.into_string()
}

fn headline(headline: &Headline) -> Markup {
    html! {
        div {
            dt { (figures::title(headline.key)) }
            dd.figure.unknown[headline.figure == UNKNOWN] data-key=(headline.key) { (headline.figure) }
            dd { (headline.context) }
        }
    }
}

/// A threshold, with what became of it.
pub fn check(threshold: &str, outcome: Option<(bool, String)>) -> Markup {
    html! {
        li {
            @if let Some((passed, _)) = outcome {
                b class=[class(Tone::of(passed))] { (if passed { "pass" } else { "FAIL" }) }
            }
            code { (printable(threshold)) }
            @if let Some((_, measured)) = outcome { span { (measured) } }
        }
    }
}

/// Nothing if it has no cards.
pub fn section(title: &str, cards: impl IntoIterator<Item = Option<Markup>>) -> Markup {
    let cards: Vec<_> = cards.into_iter().flatten().collect();
    html! {
        @if !cards.is_empty() {
            section { h2 { (title) } div.cards { @for card in &cards { (card) } } }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Width {
    Half,
    Full,
}

pub fn plot(title: &str, caption: &str, width: Width, svg: Option<Svg>) -> Option<Markup> {
    let Svg { markup, width: natural } = svg?;
    // A wide plot scrolls on a narrow screen, where shrinking it would make it unreadable.
    let bounds = (width == Width::Full).then(|| format!("min-width:{:.0}px;max-width:{natural:.0}px", natural * 0.85));
    Some(html! {
        figure.card.full[width == Width::Full] {
            figcaption { h3 { (printable(title)) } button.save type="button" { "Save SVG" } p { (printable(caption)) } }
            div.scroll { div.plot role="img" aria-label=(printable(title)) style=[bounds] { (PreEscaped(markup)) } }
        }
    })
}

/// Holds the place of a plot that has nothing to show.
pub fn empty(title: &str, why: &str) -> Markup {
    html! { figure.card { figcaption { h3 { (title) } } p.empty { (why) } } }
}

/// Nothing if it has no rows.
pub fn table(title: &str, caption: &str, grid: &Grid) -> Option<Markup> {
    let table = html! {
        table data-title=(title) {
            thead { tr { @for (column, name) in grid.header.iter().enumerate() {
                th.words[column < grid.words] scope="col" { button type="button" { (printable(name)) } }
            } } }
            tbody { @for row in &grid.rows { tr { @for (column, cell) in row.iter().enumerate() {
                @let text = shorten(&printable(&cell.text), LONGEST_CELL);
                td.words[column < grid.words] data-value=[cell.value] {
                    @match class(cell.tone) {
                        Some(tone) => b class=(tone) { (text) },
                        None => (text),
                    }
                }
            } } } }
        }
    };
    (!grid.rows.is_empty()).then(|| {
        html! {
            figure.card.full {
                figcaption { h3 { (title) } p { (printable(caption)) } }
                div.scroll.rows tabindex="0" { (table) }
            }
        }
    })
}

/// The scenario, folded away. A long one is cut, since the result has all of it.
pub fn scenario(scenario: &serde_json::Value) -> Markup {
    const LONGEST: usize = 20_000;
    let text = shorten(&toml::to_string(scenario).unwrap_or_else(|_| scenario.to_string()), LONGEST);
    html! {
        details.card { summary { "Scenario" } pre.scroll { @for line in text.lines() { (printable(line)) "\n" } } }
    }
}
