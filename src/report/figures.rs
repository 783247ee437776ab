//! A result's figures in words, the same in every report. What is unknown is never shown as zero.

use crate::{
    base::text::{count, dollars, duration_ms, number, percent},
    record::{Outcome, Outcomes, Percentiles},
    result::{Bill, Estimate, RunResult, Verdict},
};

pub const UNKNOWN: &str = "unknown";

pub fn or_unknown(value: Option<f64>, show: impl FnOnce(f64) -> String) -> String {
    value.map_or_else(|| UNKNOWN.to_owned(), show)
}

/// For a table's cell, where there were no samples.
pub fn time(ms: Option<f64>) -> String {
    ms.map_or_else(|| "–".to_owned(), duration_ms)
}

pub fn at_least(partial: bool, figure: String) -> String {
    if partial { format!("at least {figure}") } else { figure }
}

/// An amount that is part of `bill`, and so as partial as it is.
pub fn usd(amount: Option<f64>, bill: &Bill) -> String {
    or_unknown(amount, |usd| at_least(bill.usd_partial, dollars(usd)))
}

pub fn tokens(bill: &Bill) -> String {
    let both = bill.tokens_in.zip(bill.tokens_out);
    both.map_or_else(
        || UNKNOWN.to_owned(),
        |(input, output)| at_least(bill.tokens_partial, format!("{} in, {} out", count(input), count(output))),
    )
}

pub fn times(multiplier: Option<f64>, partial: bool) -> String {
    or_unknown(multiplier, |multiplier| at_least(partial, format!("{}×", number(multiplier))))
}

pub fn per_second(rate: Option<f64>) -> String {
    or_unknown(rate, |rate| format!("{}/s", number(rate)))
}

pub fn share(part: u64, whole: u64) -> String {
    if whole == 0 { "–".to_owned() } else { percent(part as f64 / whole as f64) }
}

/// Such as `12 failed, 3 timed out`.
pub fn unsuccessful(outcomes: &Outcomes) -> Vec<String> {
    let some = outcomes.iter().filter(|&(outcome, count)| outcome != Outcome::Completed && count > 0);
    some.map(|(ended, number)| format!("{} {}", count(number), outcome(ended))).collect()
}

pub fn percentiles(latency: &Percentiles) -> [(&'static str, Option<f64>); 6] {
    [
        ("p50", latency.p50),
        ("p90", latency.p90),
        ("p99", latency.p99),
        ("p99.9", latency.p999),
        ("max", latency.max),
        ("mean", latency.mean),
    ]
}

pub fn waste(result: &RunResult) -> Option<String> {
    let (wasted, total) = result.cost.wasted_usd.zip(result.cost.bill.usd).filter(|(_, total)| *total > 0.0)?;
    Some(at_least(result.cost.wasted_partial, format!("{} ({})", dollars(wasted), percent(wasted / total))))
}

/// Lines for the goodput, a worst stretch that stands out, and the recovery.
pub fn service_levels(result: &RunResult) -> Vec<(&'static str, String)> {
    let time = |seconds: f64| duration_ms(seconds * 1e3);
    let mut lines = Vec::new();
    if let Some(share) = result.within_slo {
        lines.push(("Goodput", format!("{} · {} within the SLO", per_second(result.goodput_per_s), percent(share))));
    }
    if let Some(worst) = result.worst {
        let slow = worst.latency_ms.p99.filter(|p99| Some(p99 / 1.5) > result.latency_ms.p99);
        let slow =
            slow.map(|p99| format!("p99 {} from {} to {}", duration_ms(p99), time(worst.from_s), time(worst.to_s)));
        let failing = worst.success_rate.filter(|rate| Some(rate + 0.08) < result.success_rate).map(|rate| {
            format!("{} completed from {} to {}", percent(rate), time(worst.success_from_s), time(worst.success_to_s))
        });
        let parts: Vec<_> = slow.into_iter().chain(failing).collect();
        lines.extend((!parts.is_empty()).then(|| ("Worst stretch", parts.join(" · "))));
    }
    lines.extend(result.recovery_s.map(|seconds| ("Recovery", format!("{} after the last fault", time(seconds)))));
    lines
}

/// A line for the bill with its replicas, if they have a price.
pub fn whole_bill(result: &RunResult) -> Option<(&'static str, String)> {
    let cost = &result.cost;
    let replicas = dollars(cost.compute_usd.filter(|usd| *usd > 0.0)?);
    let [total, month] = [cost.total_usd, cost.usd_per_month].map(|amount| usd(amount, &cost.bill));
    Some(("Total cost", format!("{total} with {replicas} of replicas · {month} a month at this pace")))
}

/// What a threshold was judged on.
pub fn judged(verdict: &Verdict) -> String {
    // Enough digits that a value just past its limit doesn't read as equal to it.
    let shown = |value: f64| {
        if value.fract() == 0.0 {
            format!("{value}")
        } else {
            format!("{value:.*}", (5.0 - value.abs().log10().floor()).clamp(1.0, 14.0) as usize)
                .trim_end_matches('0')
                .trim_end_matches('.')
                .to_owned()
        }
    };
    let value = verdict.value.map_or_else(|| "no samples".to_owned(), |value| at_least(verdict.partial, shown(value)));
    if verdict.incomplete { format!("{value}, in a partial result") } else { value }
}

/// An outcome's name, as words.
pub fn outcome(outcome: Outcome) -> String {
    outcome.name().replace('_', " ")
}

/// The value of any result key, in the unit that the key's name implies.
pub fn by_key(key: &str, value: f64) -> String {
    // Only the end of a key tells: before it may stand an agent's name.
    let (parent, name) = key.rsplit_once('.').unwrap_or(("", key));
    let is_percentile = name == "mean" || name == "max" || name.starts_with('p');
    match name {
        _ if name.ends_with("_ms") || parent.ends_with("_ms") && is_percentile => duration_ms(value),
        _ if name.contains("usd") && !name.ends_with("partial") => dollars(value),
        _ if name.ends_with("_per_s") => per_second(Some(value)),
        _ if name.ends_with("_rate") || ["utilization", "within_slo"].contains(&name) => percent(value),
        _ if name.ends_with("multiplier") || parent == "multipliers" => times(Some(value), false),
        _ if value.fract() == 0.0 && value >= 0.0 => count(value as u64),
        _ => number(value),
    }
}

/// A mean in its key's unit, with its interval as a share of it.
pub fn estimate(key: &str, Estimate { mean, low, high }: Estimate) -> String {
    let reach = low.zip(high).map(|(low, high)| (high - mean).max(mean - low) / mean);
    let margin = reach.filter(|reach| reach.is_finite() && *reach >= 0.001);
    by_key(key, mean) + &margin.map(|reach| format!(" ± {}", percent(reach))).unwrap_or_default()
}

/// What a threshold was judged on, in its unit. A miss also has all its digits, in case it was narrow.
pub fn measured(verdict: &Verdict) -> String {
    let Some(value) = verdict.value.filter(|_| !verdict.incomplete) else { return judged(verdict) };
    let key = verdict.threshold.split(['<', '>', '=', '!', '≤', '≥']).next().unwrap_or_default();
    let shown = at_least(verdict.partial, by_key(&key.trim().to_lowercase().replace("p99.9", "p999"), value));
    let exact = judged(verdict);
    if verdict.passed || value.fract() == 0.0 || exact == shown { shown } else { format!("{shown} ({exact})") }
}

/// What a result key is called in a heading.
pub fn title(key: &str) -> &str {
    match key {
        "success_rate" => "Success rate",
        "throughput_per_s" => "Throughput",
        "latency_ms.mean" => "Mean latency",
        "latency_ms.p50" => "p50 latency",
        "latency_ms.p90" => "p90 latency",
        "latency_ms.p99" => "p99 latency",
        "cost.usd_per_completed" => "Cost per completed",
        "cost.wasted_usd" => "Wasted",
        "cost.total_usd" => "Total cost",
        "cost.usd_per_month" => "Cost a month",
        "goodput_per_s" => "Goodput",
        "multipliers.calls" => "Call multiplier",
        "multipliers.cost" => "Cost multiplier",
        "multipliers.tokens" => "Token multiplier",
        "multipliers.latency" => "Latency multiplier",
        other => other,
    }
}

/// A varied key's value, as it was written.
pub fn setting(value: &serde_json::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
