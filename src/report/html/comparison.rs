//! The page of two runs side by side.

use maud::html;

use super::page::{self, Width, plot, section, table};
use crate::{
    report::{
        compare::{Comparison, METHOD},
        plot::run::percentiles,
    },
    result::RunResult,
};

pub fn comparison(comparison: &Comparison, a: &RunResult, b: &RunResult) -> String {
    let curves = |key| percentiles(&[("A", a, key), ("B", b, key)]);
    let body = html! {
        (section("Differences", [
            table("Figures", METHOD, &comparison.figures()),
            table("Thresholds", "Those that A meets and B fails.", &comparison.thresholds()),
            table("Scenario", "The keys that differ.", &comparison.settings()),
        ]))
        (section("Latency by percentile", [
            plot("Completed requests", "From when each was due.", Width::Half, curves("latency_ms")),
            plot("All that ended", "Failures too.", Width::Half, curves("latency_all_ms")),
        ]))
        (section("Agents", [table("In both runs", "Those whose p99 moved most, with no test for noise.", &comparison.agents())]))
    };
    page::page(&comparison.title(), &comparison.overview(), &html! {}, &body)
}
