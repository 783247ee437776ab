//! The summary that a run prints. It stays on one screen however many agents there are.

use console::style;

use super::{
    figures::{self, or_unknown, per_second, share, time, times},
    overview, table,
};
use crate::{
    metrics::{AgentRow, Causes, DepthRow, Mode, Percentiles, RunResult, Verdict},
    text::{count, counted, dollars, duration_ms, percent, printable, shorten},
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
        tools(result),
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
    let mocks: u64 = result.agents.values().filter(|agent| !agent.real).map(|agent| u64::from(agent.replicas)).sum();
    let real = result.agents.values().filter(|agent| agent.real).count() as u64;
    let elapsed = duration_ms(result.elapsed_s * 1e3);
    let mut facts =
        vec![if result.mode == Mode::Sim { format!("{elapsed} simulated") } else { format!("{elapsed} live") }];
    facts.extend(
        [(mocks, "mock agent"), (real, "real agent")]
            .into_iter()
            .filter(|(number, _)| *number > 0)
            .map(|(number, noun)| counted(number, noun)),
    );
    facts.extend(overview::merged_from(result));
    facts.push(format!("seed {}", result.seed));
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
    lines.push(("Cost", cost_line(result)));
    if cost.bill.tokens_in != Some(0) || cost.bill.tokens_out != Some(0) {
        let reported = cost
            .reported_share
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
    if multipliers.calls.is_none() && result.partial {
        return "unknown: the result is partial".to_owned();
    } else if multipliers.calls.is_none() && result.agents.values().any(|agent| agent.real) {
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
    let bill = &result.cost.bill;
    let cell = |multiplier: Option<f64>, partial| {
        multiplier.map_or("–".to_owned(), |_| times(multiplier, partial).replace("at least ", "≥"))
    };
    let row = |depth: &DepthRow| {
        let DepthRow { row, .. } = depth;
        vec![
            depth.depth.map_or(figures::UNKNOWN.to_owned(), |depth| depth.to_string()),
            count(row.tasks),
            share(row.outcomes.completed, row.tasks),
            time(row.latency_ms.p50),
            time(row.latency_ms.p99),
            figures::usd(row.bill.usd, &row.bill),
            cell(depth.calls_multiplier, false),
            cell(depth.cost_multiplier, bill.usd_partial),
        ]
    };
    let mut rows: Vec<_> = result.depths.iter().map(row).collect();
    if rows.len() > MOST_ROWS {
        rows.splice(MOST_ROWS - 3..rows.len() - 2, [vec!["…".to_owned()]]);
    }
    table(&["Depth", "tasks", "completed", "p50", "p99", "cost", "calls so far", "cost so far"], rows)
}

fn agents(result: &RunResult) -> String {
    let mut agents: Vec<_> = result.agents.iter().collect();
    if agents.is_empty()
        || agents.len() == 1 && agents[0].1.utilization.is_none() && result.tasks == result.requests.offered
    {
        return String::new();
    }
    let hidden = agents.len().saturating_sub(MOST_ROWS);
    if hidden > 0 {
        // The ones that a reader would look for: the fullest, the dearest, the most failing, the busiest.
        let ranks: [fn(&AgentRow) -> f64; 4] = [
            |agent| agent.utilization.unwrap_or(0.0),
            |agent| agent.row.bill.usd.unwrap_or(0.0),
            |agent| (agent.row.tasks - agent.row.outcomes.completed) as f64,
            |agent| agent.row.tasks as f64,
        ];
        let tops = ranks.map(|rank| agents.iter().map(|(_, agent)| rank(agent)).fold(f64::MIN_POSITIVE, f64::max));
        let score = |agent| ranks.iter().zip(tops).map(|(rank, top)| rank(agent) / top).sum::<f64>();
        agents.sort_by(|a, b| score(b.1).total_cmp(&score(a.1)));
    }
    let row = |(name, agent): &(&String, &AgentRow)| {
        let AgentRow { row, .. } = agent;
        vec![
            if agent.real { format!("{name} (real)") } else { (*name).clone() },
            count(agent.replicas.into()),
            count(row.tasks),
            share(row.outcomes.completed, row.tasks),
            time(row.latency_ms.p50),
            time(row.latency_ms.p99),
            time(agent.queue_ms.p99.filter(|_| agent.utilization.is_some())),
            agent.utilization.map_or("–".to_owned(), percent),
            figures::usd(row.bill.usd, &row.bill),
        ]
    };
    let rows = table(
        &["Agent", "replicas", "tasks", "completed", "p50", "p99", "queue p99", "slots used", "cost"],
        agents.iter().take(MOST_ROWS).map(row),
    );
    if hidden > 0 { format!("{rows}… and {} more; --json has them all\n", count(hidden as u64)) } else { rows }
}

fn tools(result: &RunResult) -> String {
    let mut tools: Vec<_> = result.tools.iter().collect();
    tools.sort_by(|a, b| b.1.usd.total_cmp(&a.1.usd));
    let rows = tools.iter().take(MOST_ROWS).map(|(name, tool)| {
        vec![
            (*name).clone(),
            count(tool.calls),
            time(tool.latency_ms.p50),
            time(tool.latency_ms.p99),
            dollars(tool.usd),
        ]
    });
    if tools.is_empty() { String::new() } else { table(&["Tool", "calls", "p50", "p99", "cost"], rows) }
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
    table(&["Channel", "tasks", "requests a task", "added delay, mean", "p99"], rows)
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
        table(&["Called from outside", "traced", "untraced", "retries", "duplicates", "orphans"], rows)
    }
}

fn causes(title: &str, causes: &Causes) -> String {
    let line = |cause: &crate::metrics::Cause| {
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
