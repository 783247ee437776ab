//! The page of a sweep or a capacity search.

use maud::html;

use super::page::{self, Width, plot, section, table};
use crate::{
    report::{
        figures, grid,
        overview::Overview,
        plot::study::{MOST_CURVES, curve, families},
    },
    result::StudyResult,
};

const MOST_ROWS: usize = 1000;

pub fn study(study: &StudyResult, title: &str) -> String {
    let intervals = if study.repeats > 1 { "Means with 95% intervals." } else { "One run each, so no intervals." };
    let mut caption = intervals.to_owned();
    if study.variants.iter().any(|variant| !variant.passed) {
        caption += " A red ring is a variant that failed.";
    }
    let families = families(study).len();
    if families > MOST_CURVES {
        caption += &format!(" The first {MOST_CURVES} of {families} curves.");
    }
    let curves = grid::metric_keys(study).into_iter();
    let curves = curves.map(|key| plot(figures::title(key), &caption, Width::Half, curve(study, key)));
    let cut = if study.variants.len() > MOST_ROWS {
        format!(" The first {MOST_ROWS}; the result has them all.")
    } else {
        String::new()
    };
    let checks = html! { ul.checks { @for threshold in &study.thresholds { (page::check(threshold, None)) } } };
    let body = html! {
        (section("Curves", curves))
        (section("Figures", [table("Variants", &format!("{intervals}{cut}"), &grid::variants(study, MOST_ROWS))]))
        (page::scenario(&study.scenario))
    };
    page::page(title, &Overview::of_study(study), &checks, &body)
}
