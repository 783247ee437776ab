//! The one thing about a result that matters most: the threshold that failed, if one did, and the cause.

use super::figures::{self, per_second, share, times};
use crate::{
    base::text::{count, counted, dollars, duration_ms, percent, shorten},
    record::{CriticalPath, Explanation, Outcome},
    result::{AgentRow, RowNames, RunResult, StudyKind, StudyResult, Threshold, Variant, Verdict},
};

const NOTABLE_FAILURES: f64 = 0.01;
const NOTABLE_WASTE: f64 = 0.1;
const NOTABLE_GROWTH: f64 = 0.01;
const NEARLY_FULL: f64 = 0.85;
const LONGEST_NAME: usize = 48;
const LONGEST_THRESHOLD: usize = 80;

/// What spoils the other figures comes first, then what broke, then what could be better.
pub fn of_run(result: &RunResult) -> String {
    let spoiled = partial(result).or_else(|| unreliable(result)).or_else(|| overload(result));
    let mut sentences = Vec::from_iter(checkpoint(result));
    if let Some((verdict, threshold)) = foremost_failure(result) {
        let text = shorten(&verdict.threshold, LONGEST_THRESHOLD);
        sentences.push(format!("The threshold “{text}” failed, with {}.", figures::measured(verdict)));
        let own_cause = threshold.as_ref().and_then(|threshold| cause(result, verdict, threshold));
        // An overload spoils latencies and counts, but doesn't make a request dear.
        let is_of_cost = threshold.is_some_and(|threshold| threshold.key().contains("cost")) && !result.partial;
        sentences.extend(if is_of_cost { own_cause } else { spoiled.or(own_cause) });
    } else {
        let found = spoiled
            .or_else(|| failures(result, NOTABLE_FAILURES))
            .or_else(|| saturation(result))
            .or_else(|| waste(result, NOTABLE_WASTE))
            .or_else(|| growth(result.explanation.as_ref()?));
        sentences.push(found.unwrap_or_else(|| plain(result)));
    }
    sentences.join(" ")
}

/// The threshold behind one of a result's verdicts.
pub fn threshold(result: &RunResult, verdict: &Verdict) -> Option<Threshold> {
    let rows = RowNames {
        agents: result.agents.keys().map(String::as_str).collect(),
        models: result.models.keys().map(String::as_str).collect(),
        tools: result.tools.keys().map(String::as_str).collect(),
        has_tapped_tools: false,
    };
    Threshold::parse(&verdict.threshold, &rows).ok()
}

fn counts_outcomes(key: &str) -> bool {
    key == "success_rate" || key.starts_with("requests.")
}

/// One on success comes first, since the other figures are only of the requests that completed.
fn foremost_failure(result: &RunResult) -> Option<(&Verdict, Option<Threshold>)> {
    let failed = result.thresholds.iter().filter(|verdict| !verdict.passed && !verdict.incomplete);
    let parsed = failed.map(|verdict| (verdict, threshold(result, verdict)));
    parsed.min_by_key(|(_, threshold)| !threshold.as_ref().is_some_and(|threshold| counts_outcomes(threshold.key())))
}

/// Why a threshold failed, where the result shows it.
fn cause(result: &RunResult, verdict: &Verdict, threshold: &Threshold) -> Option<String> {
    let key = threshold.key();
    let (group, figure) = key.rsplit_once('.').unwrap_or(("", key));
    match (group, figure) {
        _ if counts_outcomes(key) => failures(result, 0.0),
        _ if verdict.value.is_none() => failures(result, NOTABLE_FAILURES),
        (_, "throughput_per_s") => failures(result, NOTABLE_FAILURES).or_else(|| saturation(result)),
        _ if !threshold.is_upper_limit() => None,
        _ if verdict.partial && verdict.value.is_some_and(|value| threshold.holds(value)) => {
            Some("Some tasks didn’t report what they used, so the total is only a lower bound.".to_owned())
        }
        ("latency_all_ms", _) => failures(result, NOTABLE_FAILURES).or_else(|| slowness(result, threshold)),
        ("latency_ms" | "latency_active_ms", _) => slowness(result, threshold),
        ("cost", "wasted_usd") => waste(result, 0.0),
        ("cost", "usd" | "usd_per_completed") | ("multipliers", "cost") => {
            waste(result, NOTABLE_WASTE).or_else(|| dearest(result))
        }
        _ => None,
    }
}

fn checkpoint(result: &RunResult) -> Option<String> {
    result
        .is_checkpoint()
        .then(|| format!("This is a checkpoint, {} into the run.", duration_ms(result.elapsed_s * 1e3)))
}

fn name(agent: &str) -> String {
    shorten(agent, LONGEST_NAME)
}

fn highest(result: &RunResult, rank: impl Fn(&AgentRow) -> Option<f64>) -> Option<(String, f64)> {
    let ranked = result.agents.iter().filter_map(|(agent, row)| Some((agent, rank(row)?)));
    ranked.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(agent, value)| (name(agent), value))
}

fn partial(result: &RunResult) -> Option<String> {
    result.partial.then(|| "These figures leave out some of the run’s processes.".to_owned())
}

fn unreliable(result: &RunResult) -> Option<String> {
    let generator = result.generator.as_ref().filter(|generator| !generator.reliable)?;
    if generator.limits == ["late"] {
        return Some(
            "The shards didn’t start together, so the agents never bore the load that was asked for.".to_owned(),
        );
    }
    Some(format!(
        "The load generator hit its own limit ({}), so these figures describe this machine as much as the agents.",
        generator.limits.join(", ")
    ))
}

fn overload(result: &RunResult) -> Option<String> {
    result.unstable.then(|| {
        // Callers that hold their slots fill up behind a limit, too.
        let is_throttled = result.attempts.rate_limited * 20 > result.requests.offered;
        let fullest = highest(result, |agent| agent.utilization).filter(|(_, used)| *used >= 0.5);
        let fullest = match fullest {
            _ if is_throttled => Some(", behind a rate limit".to_owned()),
            fullest => fullest.map(|(agent, used)| format!(", with {} of {agent}’s slots in use", percent(used))),
        };
        format!(
            "The system is overloaded: queues were still growing when arrivals ended{}.",
            fullest.unwrap_or_default()
        )
    })
}

fn failures(result: &RunResult, notable: f64) -> Option<String> {
    let (mut offered, mut outcomes) = (result.requests.offered, result.requests.outcomes);
    if result.is_checkpoint() {
        // These were still under way.
        offered = offered.saturating_sub(std::mem::take(&mut outcomes.unfinished));
    }
    let lost = offered.saturating_sub(outcomes.completed);
    if lost as f64 <= notable * offered as f64 {
        return None;
    }
    let (commonest, number) =
        outcomes.iter().filter(|(outcome, _)| *outcome != Outcome::Completed).max_by_key(|(_, number)| *number)?;
    let error = result.errors.0.first().map(|error| format!("; the commonest error was “{}”", name(&error.cause)));
    let opening = if lost == offered {
        "No request completed".to_owned()
    } else {
        format!("{} of requests did not complete", share(lost, offered))
    };
    let (number, offered, commonest) = (count(number), count(offered), figures::outcome(commonest));
    Some(format!("{opening}: {number} of {offered} ended as “{commonest}”{}.", error.unwrap_or_default()))
}

fn saturation(result: &RunResult) -> Option<String> {
    let (agent, used) = highest(result, |agent| agent.utilization).filter(|(_, used)| *used >= NEARLY_FULL)?;
    Some(format!("There is little headroom: {} of {agent}’s slots are in use.", percent(used)))
}

fn waste(result: &RunResult, notable: f64) -> Option<String> {
    let (wasted, total) = result.cost.wasted_usd.zip(result.cost.bill.usd)?;
    if wasted <= notable * total {
        return None;
    }
    let cause = result.explanation.as_ref().and_then(|explanation| {
        let parts = explanation.waste.parts();
        let half = parts.iter().map(|(_, usd)| usd).sum::<f64>() / 2.0;
        parts.into_iter().find(|(_, usd)| *usd > half).map(|(cause, _)| format!(", mostly on {cause}"))
    });
    let bill = if result.cost.bill.usd_partial { "known bill" } else { "bill" };
    Some(format!(
        "{}{} of the {bill} is wasted{}: {} bought work that reached no completed request.",
        if result.cost.wasted_partial { "At least " } else { "" },
        percent(wasted / total),
        cause.unwrap_or_default(),
        dollars(wasted)
    ))
}

fn dearest(result: &RunResult) -> Option<String> {
    let total = result.cost.bill.usd.filter(|total| *total > 0.0 && result.agents.len() > 1)?;
    let (agent, usd) = highest(result, |agent| agent.row.bill.usd)?;
    Some(format!("The largest part of the bill, {}, is {agent}’s.", percent(usd / total)))
}

/// The part of `path` that exceeds the same part of `base` most, in words, and by how many milliseconds.
fn largest_part(path: &CriticalPath, base: &CriticalPath, ignored: &str) -> Option<(String, f64)> {
    let mut largest = None;
    for (agent, split) in &path.agents {
        let usual = base.agents.get(agent).copied().unwrap_or_default();
        for ((part, ms), (_, usual_ms)) in split.parts().into_iter().zip(usual.parts()) {
            if part != ignored && ms - usual_ms > largest.map_or(0.0, |(_, _, most)| most) {
                largest = Some((agent, part, ms - usual_ms));
            }
        }
    }
    let (agent, part, ms) = largest?;
    let doing = match part {
        "queue" => "queueing for",
        "work" => "work in",
        "network" => "the network to",
        "backoff" => "waiting to retry",
        _ => "waiting to answer",
    };
    Some((format!("{doing} {}", name(agent)), ms))
}

/// The part of the critical path that grows most from a typical request to a slow one.
pub fn growth(explanation: &Explanation) -> Option<String> {
    growth_without(&explanation.typical, ("The slowest 1%", &explanation.slowest), "")
}

fn growth_without(typical: &CriticalPath, (which, slowest): (&str, &CriticalPath), ignored: &str) -> Option<String> {
    let extra = Some(slowest.mean_ms - typical.mean_ms).filter(|extra| *extra > NOTABLE_GROWTH * typical.mean_ms)?;
    let (part, ms) = largest_part(slowest, typical, ignored)?;
    // A call that overtakes another beside it grows by more than the request does.
    let [extra, ms] = [extra, ms.min(extra)].map(duration_ms);
    Some(format!("{which} take {extra} longer than a typical request, and {ms} of that is {part}."))
}

/// If even a typical request is over the limit, the tail is not to blame.
fn slowness(result: &RunResult, threshold: &Threshold) -> Option<String> {
    let explanation = result.explanation.as_ref()?;
    let is_active = threshold.key().starts_with("latency_active_ms");
    let (latency, ignored) = if is_active { (result.latency_active_ms, "answers") } else { (result.latency_ms, "") };
    let typical_ms = latency.p50?;
    let usual = || {
        let (part, ms) = largest_part(&explanation.typical, &CriticalPath::default(), ignored)?;
        let [whole, ms] = [typical_ms, ms.min(typical_ms)].map(duration_ms);
        Some(format!("A typical request takes {whole}, and {ms} of that is {part}."))
    };
    let slow = match threshold.key().rsplit('.').next() {
        Some("p90") => explanation.at_p90.as_ref().map(|path| ("Requests at p90", path)),
        Some("p95") => explanation.at_p95.as_ref().map(|path| ("Requests at p95", path)),
        _ => None,
    };
    let tail =
        || growth_without(&explanation.typical, slow.unwrap_or(("The slowest 1%", &explanation.slowest)), ignored);
    if threshold.holds(typical_ms) { tail().or_else(usual) } else { usual() }
}

fn plain(result: &RunResult) -> String {
    let Some(p99) = result.latency_ms.p99 else {
        return format!("The agents were given {}.", counted(result.tasks, "task"));
    };
    let multiplied = result.multipliers.cost.filter(|multiplier| *multiplier > 1.0).map(|multiplier| {
        format!(", at {} the cost of the first agent alone", times(Some(multiplier), result.cost.bill.usd_partial))
    });
    format!("99% of completed requests took at most {}{}.", duration_ms(p99), multiplied.unwrap_or_default())
}

/// Such as `load.rate = 40/s, agents.a.slots = 8`.
pub fn settings(variant: &Variant) -> String {
    let each = variant.values.iter().map(|(key, value)| format!("{key} = {}", figures::setting(value)));
    each.collect::<Vec<_>>().join(", ")
}

pub fn of_study(study: &StudyResult) -> String {
    if study.study == StudyKind::Capacity {
        let bottleneck = study.bottleneck.as_ref().map(|agent| format!("; the bottleneck is {}", name(agent)));
        let found = match study.capacity_per_s {
            Some(rate) => format!("The highest rate that met the thresholds is {}", per_second(Some(rate))),
            // The first note says whether no rate passed, no limit was found, or the search couldn't tell.
            None => study.notes.first().map_or("The capacity is unknown", |note| note.trim_end_matches('.')).to_owned(),
        };
        return format!("{found}{}.", bottleneck.unwrap_or_default());
    }
    if study.partial {
        return "These are only some of the sweep’s variants.".to_owned();
    }
    let mean = |variant: &Variant, key: &str| Some(variant.metrics.get(key)?.as_ref()?.mean);
    let cheapest = study.variants.iter().filter(|variant| variant.cheapest).collect::<Vec<_>>();
    if let [variant] = cheapest[..]
        && let Some(usd) = mean(variant, "cost.usd_per_month")
    {
        return format!("The cheapest variant that passes is {}, at {} a month.", settings(variant), dollars(usd));
    }
    if let ([variant], false) = (&cheapest[..], study.thresholds.is_empty())
        && let Some(usd) = mean(variant, "cost.usd_per_completed").filter(|usd| *usd > 0.0)
    {
        let settings = settings(variant);
        return format!("The cheapest variant that passes is {settings}, at {} per completed request.", dollars(usd));
    }
    let tails = || study.variants.iter().filter_map(|variant| Some((variant, mean(variant, "latency_ms.p99")?)));
    let range = tails().min_by(|a, b| a.1.total_cmp(&b.1)).zip(tails().max_by(|a, b| a.1.total_cmp(&b.1)));
    let Some(((best, low), (_, high))) = range else {
        return "No variant has a latency: each was overloaded or completed nothing.".to_owned();
    };
    let spread = match [low, high].map(duration_ms) {
        [low, high] if low == high => format!("p99 latency is {low} throughout"),
        [low, high] => format!("p99 latency runs from {low} to {high}"),
    };
    match study.variants.iter().filter(|variant| variant.unstable).count() as u64 {
        0 if duration_ms(low) == duration_ms(high) => format!("{spread}."),
        0 => format!("{spread}, and is lowest at {}.", settings(best)),
        1 => format!("One variant is overloaded; in the others, {spread}."),
        overloaded => format!("{} variants are overloaded; in the others, {spread}.", count(overloaded)),
    }
}
