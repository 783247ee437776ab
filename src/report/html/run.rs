//! The page of one run.

use maud::{Markup, html};

use super::page::{
    self,
    Width::{Full, Half},
    plot, section, table,
};
use crate::{
    base::text::{count, counted, duration, duration_ms},
    record::{CriticalPath, Explanation, RequestTrace},
    report::{
        figures, grid,
        overview::Overview,
        plot::{bars, graph::graph, run as plots, waterfall::waterfall},
    },
    result::RunResult,
};

const MOST_ROWS: usize = 500;
const MOST_CHECKS: usize = 100;
const MOST_WATERFALLS: usize = 3;

pub fn run(result: &RunResult, title: &str) -> String {
    let mut verdicts: Vec<_> = result.thresholds.iter().collect();
    verdicts.sort_by_key(|verdict| verdict.passed);
    let checks = html! {
        ul.checks { @for verdict in verdicts.into_iter().take(MOST_CHECKS) {
            (page::check(&verdict.threshold, Some((verdict.passed, figures::measured(verdict)))))
        } }
    };
    let body = html! {
        (delegation(result))
        (over_time(result))
        (outcomes(result))
        @if let Some(explanation) = &result.explanation { (where_time_goes(explanation)) }
        (agents(result))
        (page::scenario(&result.scenario))
    };
    page::page(title, &Overview::of_run(result), &checks, &body)
}

fn delegation(result: &RunResult) -> Markup {
    let is_chain = result.depths.len() > 1;
    let latency = plots::latency_by_depth(result).filter(|_| is_chain);
    let cost = plots::cost_by_depth(result).filter(|_| is_chain);
    section(
        "Delegation",
        [
            plot("Who calls whom", "A heavier arrow leads to an agent with more tasks.", Full, graph(result)),
            plot("Latency by depth", "Of completed tasks, with all that they wait for below them.", Half, latency),
            plot("Cost by depth", "What each hop adds to the whole run’s bill.", Half, cost),
        ],
    )
}

fn over_time(result: &RunResult) -> Markup {
    let faults = if result.faults.is_empty() { "" } else { " Faults are shaded." };
    let rates =
        plot("Requests", &format!("Arrivals and ends, each second.{faults}"), Half, plots::rates_over_time(result));
    let caption = format!("Of the requests that completed at each time.{faults}");
    let is_blank = rates.is_some() && result.requests.outcomes.completed == 0;
    let latency = plot("Latency", &caption, Half, plots::latency_over_time(result));
    section("Timeline", [rates, latency.or_else(|| is_blank.then(|| page::empty("Latency", "No request completed.")))])
}

fn outcomes(result: &RunResult) -> Markup {
    let mut curves = vec![("completed", result, "latency_ms")];
    curves.extend((result.latency_all_ms != result.latency_ms).then_some(("all that ended", result, "latency_all_ms")));
    curves.extend((result.latency_active_ms != result.latency_ms).then_some((
        "less the wait for answers",
        result,
        "latency_active_ms",
    )));
    let waste = result.explanation.as_ref().and_then(|explanation| {
        let caption = format!(
            "Money whose work reached no completed request, in {}.",
            counted(explanation.traced, "traced request")
        );
        plot("Waste by cause", &caption, Half, bars::waste(&explanation.waste))
    });
    let ended = plot(
        "Outcomes",
        "How the offered requests ended.",
        Half,
        bars::outcomes(&result.requests.outcomes, waste.is_none()),
    );
    let beside = (ended.is_some() || waste.is_some())
        .then(|| html! { div.stack { @for card in ended.iter().chain(&waste) { (card) } } });
    section(
        "Requests",
        [
            plot("Latency by percentile", "From when each request was due.", Half, plots::percentiles(&curves)),
            beside,
            table("Errors", "What went wrong on the wire, at any depth.", &grid::causes(&result.errors, MOST_ROWS)),
            table("Refused by the mocks", "Calls that reached no agent.", &grid::causes(&result.refused, MOST_ROWS)),
        ],
    )
}

fn where_time_goes(explanation: &Explanation) -> Markup {
    let path = |title: &str, group: &str, path: &CriticalPath| {
        let caption =
            format!("{group}: {}, {} on average.", counted(path.requests, "traced request"), duration_ms(path.mean_ms));
        plot(title, &caption, Half, bars::critical_path(path))
    };
    let request = |title: &str, trace: &RequestTrace| {
        let took = duration(trace.end_ns.saturating_sub(trace.due_ns));
        let (number, due, outcome) = (count(trace.request), duration(trace.due_ns), figures::outcome(trace.outcome));
        let caption = format!("Request {number}, due at {due}: {outcome} after {took}.");
        // One bar of one colour says no more than the latency does.
        let has_parts = trace.spans.len() > 1 || trace.spans.iter().any(|span| span.activities.len() > 1);
        plot(title, &caption, Full, has_parts.then(|| waterfall(trace)))
    };
    let mut cards = vec![
        path("Critical path of a typical request", "The middle fifth", &explanation.typical),
        path("Critical path of the slowest", "The slowest 1%", &explanation.slowest),
        explanation.typical_request.as_ref().and_then(|trace| request("A typical request", trace)),
    ];
    let titles: [_; MOST_WATERFALLS] = ["The slowest traced request", "The second slowest", "The third slowest"];
    cards.extend(titles.into_iter().zip(&explanation.slowest_requests).map(|(title, trace)| request(title, trace)));
    section("Where the time goes", cards)
}

fn agents(result: &RunResult) -> Markup {
    let cut = |total: usize, which: &str| match total {
        ..=MOST_ROWS => "Click a heading to sort.".to_owned(),
        _ => format!("The {MOST_ROWS} {which} of {}. The result has them all.", count(total as u64)),
    };
    let depths = Some(grid::depths(result, MOST_ROWS)).filter(|grid| grid.rows.len() > 1);
    section(
        "Tables",
        [
            table(
                "Agents",
                &cut(result.agents.len(), "dearest, slowest, fullest, busiest and most failing"),
                &grid::agents(result, MOST_ROWS),
            ),
            depths.and_then(|grid| table("Depths", &cut(result.depths.len(), "first"), &grid)),
            table("Service level and bill", "A stretch is about a twenty-fourth of the run.", &grid::sizing(result)),
            table(
                "Replicas",
                "One that is starting is paid for, and is not yet used.",
                &grid::replicas(result, MOST_ROWS),
            ),
            table(
                "Real agents",
                "Overhead is a task’s time outside its model, its tools and its calls: what its framework costs.",
                &grid::real_agents(result, MOST_ROWS),
            ),
            table(
                "Models",
                "Calls are those that were answered. Times are medians, but for the p99.",
                &grid::models(result, MOST_ROWS),
            ),
            table("Tools", &cut(result.tools.len(), "dearest"), &grid::tools(result, MOST_ROWS)),
        ],
    )
}
