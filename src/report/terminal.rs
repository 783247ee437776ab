//! The summary that a run prints. It stays on one screen however many agents there are.

use console::style;

use super::{
    figures::{self, or_unknown, per_second, share, time, times},
    grid, overview, table,
};
use crate::{
    base::text::{count, counted, dollars, duration_ms, percent, printable, shorten},
    record::{Causes, Percentiles, UsageSource},
    result::{RunResult, Verdict},
};

const MOST_ROWS: usize = 12;
const MOST_CAUSES: usize = 8;

/// `title` names the scenario.
pub fn summary(result: &RunResult, title: &str) -> String {
    let sections = [
        heading(result, title),
        headlines(result),
        depths(result),
        agents(result),
        grid::real_agents(result, MOST_ROWS).text(),
        grid::models(result, MOST_ROWS).text(),
        grid::replicas(result, MOST_ROWS).text(),
        grid::tools(result, MOST_ROWS).text(),
        channels(result),
        lineage(result),
        causes("Errors", &result.errors),
        causes("Refused by the mocks", &result.refused),
        thresholds(result.thresholds.iter()),
        notes(result),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

fn heading(result: &RunResult, title: &str) -> String {
    let facts = overview::facts(result);
    format!("{}  {}\n", style(printable(title)).bold(), style(facts.join(" · ")).dim())
}

fn spread(latency: &Percentiles, shown: &[&str]) -> String {
    let figures =
        figures::percentiles(latency).into_iter().filter(|(name, _)| shown.is_empty() || shown.contains(name));
    figures.map(|(name, value)| format!("{name} {}", time(value))).collect::<Vec<_>>().join(" · ")
}

fn headlines(result: &RunResult) -> String {
    let (requests, cost) = (&result.requests, &result.cost);
    let completed = format!(
        "{} completed ({})",
        count(requests.outcomes.completed),
        share(requests.outcomes.completed, requests.offered)
    );
    let completed = if requests.outcomes.completed == requests.offered {
        style(completed).green()
    } else {
        style(completed).yellow()
    };
    let outcomes = [
        vec![format!("{} offered", count(requests.offered)), completed.to_string()],
        figures::unsuccessful(&requests.outcomes),
    ]
    .concat();
    let latency = if result.latency_ms.p50.is_some() {
        spread(&result.latency_ms, &[])
    } else {
        "unknown: no request completed".to_owned()
    };
    let mut lines = vec![
        ("Requests", outcomes.join(" · ")),
        (
            "Throughput",
            format!(
                "{} completed · {} in flight when arrivals ended",
                per_second(result.throughput_per_s),
                count(result.backlog)
            ),
        ),
        ("Latency", latency),
    ];
    let brief = |latency: &Percentiles| spread(latency, &["p50", "p99", "max"]);
    if result.latency_active_ms != result.latency_ms {
        lines.push(("  active", format!("{} (less the wait for answers)", brief(&result.latency_active_ms))));
    }
    if result.latency_all_ms != result.latency_ms {
        lines.push(("  all ended", format!("{} (failures too)", brief(&result.latency_all_ms))));
    }
    let streaming = result.streaming.as_ref().filter(|streaming| streaming.counts.events > 0);
    lines.extend(streaming.map(|streaming| ("First event", brief(&streaming.first_event_ms))));
    if result.first_chunk_ms.p50.is_some() && result.first_chunk_ms != result.latency_ms {
        lines.push(("First chunk", format!("{} · {}", brief(&result.first_chunk_ms), counted(result.chunks, "chunk"))));
    }
    lines.extend(
        streaming
            .filter(|streaming| streaming.chunk_gap_ms.p50.is_some())
            .map(|streaming| ("Chunk gap", brief(&streaming.chunk_gap_ms))),
    );
    lines.extend(streaming.map(|streaming| {
        (
            "In state",
            format!(
                "submitted p50 {} · working p50 {}",
                time(streaming.submitted_ms.p50),
                time(streaming.working_ms.p50)
            ),
        )
    }));
    lines.extend(figures::service_levels(result));
    lines.push(("Cost", cost_line(result)));
    lines.extend(figures::whole_bill(result));
    if cost.bill.tokens_in != Some(0) || cost.bill.tokens_out != Some(0) {
        let reported = cost
            .reported_share
            .filter(|_| result.agents.values().all(|agent| agent.usage_source <= Some(UsageSource::Reported)))
            .map(|share| format!(" · {} of real tasks reported usage", percent(share)))
            .unwrap_or_default();
        let cached =
            if cost.tokens_cached > 0 { format!(" · {} cached", count(cost.tokens_cached)) } else { String::new() };
        lines.push(("Tokens", format!("{}{cached}{reported}", figures::tokens(&cost.bill))));
    }
    lines.push(("Multipliers", multipliers_line(result)));
    lines.extend(activity(result).map(|activity| ("Along the way", activity)));
    lines.extend(
        result
            .checks
            .as_ref()
            .map(|checks| ("Checks", format!("{} passed · {} failed", count(checks.passed), count(checks.failed)))),
    );
    lines.iter().map(|(label, text)| format!("{} {text}\n", style(format!("{label:<13}")).bold())).collect()
}

fn cost_line(result: &RunResult) -> String {
    let cost = &result.cost;
    let mut parts = vec![figures::usd(cost.bill.usd, &cost.bill)];
    match cost.bill.usd {
        None if !result.partial && cost.bill.tokens_in.is_some() && cost.reported_share > Some(0.0) => {
            parts.push("give a price to see it".to_owned())
        }
        None | Some(0.0) => {}
        Some(_) => parts.extend(
            cost.usd_per_completed
                .map(|each| format!("{} per completed request", figures::usd(Some(each), &cost.bill))),
        ),
    }
    parts.extend(figures::waste(result).map(|waste| format!("{waste} wasted")));
    parts.extend(cost.unattributed_usd.filter(|usd| *usd > 0.0).map(|usd| format!("{} unattributed", dollars(usd))));
    parts.join(" · ")
}

fn multipliers_line(result: &RunResult) -> String {
    let (multipliers, bill) = (&result.multipliers, &result.cost.bill);
    let is_unknown = multipliers.calls.or(multipliers.cost).or(multipliers.tokens).is_none();
    if is_unknown && result.partial {
        return "unknown: the result is partial".to_owned();
    } else if is_unknown && result.agents.values().any(|agent| agent.real) {
        return "unknown: no hop behind the real agent was seen".to_owned();
    }
    let all = [
        ("calls", multipliers.calls, false, true),
        ("cost", multipliers.cost, bill.usd_partial, bill.usd != Some(0.0)),
        ("tokens", multipliers.tokens, bill.tokens_partial, bill.tokens_in != Some(0) || bill.tokens_out != Some(0)),
        ("latency", multipliers.latency, false, true),
    ];
    let shown: Vec<_> = all
        .into_iter()
        .filter(|(.., applies)| *applies)
        .map(|(name, value, partial, _)| format!("{name} {}", times(value, partial)))
        .collect();
    format!("{} {}", shown.join(" · "), style("(over the first agent alone)").dim())
}

fn activity(result: &RunResult) -> Option<String> {
    let attempts = &result.attempts;
    let counts = [
        (result.interrupts, "question"),
        (attempts.timeouts, "timeout"),
        (attempts.retries, "retry"),
        (attempts.hedges, "hedge"),
        (attempts.fallbacks, "fallback"),
        (attempts.cancels, "cancel"),
        (attempts.over_budget, "forgone retry"),
        (attempts.short_circuits, "short circuit"),
        (attempts.rate_limited, "rate-limited task"),
        (attempts.expired, "missed deadline"),
        (attempts.deduplicated, "duplicate"),
        (attempts.cold_starts, "cold start"),
        (attempts.orphans, "orphaned task"),
    ];
    let some: Vec<_> =
        counts.into_iter().filter(|(number, _)| *number > 0).map(|(number, noun)| counted(number, noun)).collect();
    (!some.is_empty()).then(|| some.join(" · "))
}

fn depths(result: &RunResult) -> String {
    if result.depths.len() < 2 {
        return String::new();
    }
    let mut depths = grid::depths(result, usize::MAX);
    if depths.rows.len() > MOST_ROWS {
        depths.rows.splice(MOST_ROWS - 3..depths.rows.len() - 2, [vec!["…".into()]]);
    }
    depths.text()
}

fn agents(result: &RunResult) -> String {
    let is_lone = result.agents.len() == 1 && result.tasks == result.requests.offered;
    if is_lone && result.agents[0].utilization.is_none() || result.agents.is_empty() {
        return String::new();
    }
    let rows = grid::agents(result, MOST_ROWS).text();
    let hidden = result.agents.len().saturating_sub(MOST_ROWS);
    if hidden > 0 { format!("{rows}… and {} more; --json has them all\n", count(hidden as u64)) } else { rows }
}

fn channels(result: &RunResult) -> String {
    if !result.channels.contains_key("poll") && !result.channels.contains_key("push") {
        return String::new();
    }
    let rows = result.channels.iter().map(|(name, channel)| {
        let delay = &channel.added_delay_ms;
        vec![
            name.clone(),
            count(channel.tasks),
            format!("{:.2}", channel.requests_per_task),
            or_unknown(delay.mean, duration_ms),
            or_unknown(delay.p99, duration_ms),
        ]
    });
    table(&["Channel", "Tasks", "Requests a task", "Added delay, mean", "p99"], rows)
}

fn lineage(result: &RunResult) -> String {
    let rows = result.lineage.iter().filter(|(_, calls)| calls.traced + calls.untraced > 0).take(MOST_ROWS);
    let rows = rows.map(|(name, calls)| {
        [name.clone()]
            .into_iter()
            .chain([calls.traced, calls.untraced, calls.retries, calls.duplicates, calls.orphans].map(count))
            .collect()
    });
    let rows: Vec<_> = rows.collect();
    if rows.is_empty() {
        String::new()
    } else {
        table(&["Called from outside", "Traced", "Untraced", "Retries", "Duplicates", "Orphans"], rows)
    }
}

fn causes(title: &str, causes: &Causes) -> String {
    let line = |cause: &crate::record::Cause| {
        let place = if cause.agent.is_empty() { String::new() } else { format!(" at {}", cause.agent) };
        let example = shorten(&printable(&cause.example.split_whitespace().collect::<Vec<_>>().join(" ")), 90);
        let line = format!(
            "{:>8} × {}  {}",
            count(cause.count),
            printable(&format!("{}{place}", cause.cause)),
            style(example).dim()
        );
        format!("{}\n", line.trim_end())
    };
    let lines: String = causes.0.iter().take(MOST_CAUSES).map(line).collect();
    if lines.is_empty() { lines } else { format!("{}\n{lines}", style(title).bold()) }
}

/// What must not go unseen when the result itself goes to a program.
pub fn warnings(result: &RunResult) -> String {
    thresholds(result.thresholds.iter().filter(|verdict| !verdict.passed)) + &notes(result)
}

fn thresholds<'a>(verdicts: impl Iterator<Item = &'a Verdict>) -> String {
    let line = |verdict: &Verdict| {
        let mark = if verdict.passed { style("pass").green() } else { style("FAIL").red().bold() };
        format!(
            "{mark}  {}  {}\n",
            printable(&verdict.threshold),
            style(format!("({})", figures::judged(verdict))).dim()
        )
    };
    verdicts.map(line).collect()
}

fn notes(result: &RunResult) -> String {
    let stopped = result.stopped.iter().map(|stop| {
        format!("{} {} The result is partial.\n", style("Stopped:").red().bold(), printable(&stop.message))
    });
    stopped
        .chain(result.notes.iter().map(|note| format!("{} {}\n", style("Note:").yellow().bold(), printable(note))))
        .collect()
}
