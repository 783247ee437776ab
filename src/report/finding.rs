//! The one thing about a result that matters most, in a sentence.

use super::figures::{self, per_second, share, times};
use crate::{
    metrics::{AgentRow, Outcome, RunResult, StudyKind, StudyResult, Variant},
    text::{count, counted, dollars, duration_ms, percent, shorten},
};

const NOTABLE_FAILURES: f64 = 0.01;
const NOTABLE_WASTE: f64 = 0.1;
const NOTABLE_PATH: f64 = 0.15;
const NEARLY_FULL: f64 = 0.85;
const LONGEST_NAME: usize = 48;

/// What spoils the other figures comes first, then what broke, then what could be better.
pub fn of_run(result: &RunResult) -> String {
    let missed = |part: &str| {
        result.thresholds.iter().any(|verdict| !verdict.passed && verdict.threshold.to_lowercase().contains(part))
    };
    partial(result)
        .or_else(|| unreliable(result))
        .or_else(|| overload(result))
        .or_else(|| failures(result, if missed("success_rate") { 0.0 } else { NOTABLE_FAILURES }))
        .or_else(|| tail(result).filter(|_| missed("latency")))
        .or_else(|| saturation(result))
        .or_else(|| waste(result))
        .or_else(|| tail(result))
        .unwrap_or_else(|| plain(result))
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
        let fullest = highest(result, |agent| agent.utilization)
            .map(|(agent, used)| format!(", with {} of {agent}’s slots in use", percent(used)));
        format!(
            "The system is overloaded: queues were still growing when arrivals ended{}.",
            fullest.unwrap_or_default()
        )
    })
}

fn failures(result: &RunResult, notable: f64) -> Option<String> {
    let (offered, outcomes) = (result.requests.offered, &result.requests.outcomes);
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

fn waste(result: &RunResult) -> Option<String> {
    let (wasted, total) = result.cost.wasted_usd.zip(result.cost.bill.usd)?;
    if wasted <= NOTABLE_WASTE * total {
        return None;
    }
    let cause = result.explanation.as_ref().and_then(|explanation| {
        let parts = explanation.waste.parts();
        let half = parts.iter().map(|(_, usd)| usd).sum::<f64>() / 2.0;
        parts.into_iter().find(|(_, usd)| *usd > half).map(|(cause, _)| format!(", mostly on {cause}"))
    });
    let bill = if result.cost.bill.usd_partial { "known bill" } else { "bill" };
    Some(format!(
        "{} of the {bill} is wasted{}: {} bought work that reached no completed request.",
        percent(wasted / total),
        cause.unwrap_or_default(),
        dollars(wasted)
    ))
}

fn tail(result: &RunResult) -> Option<String> {
    let path = &result.explanation.as_ref()?.slowest;
    let parts = path.agents.iter().flat_map(|(agent, split)| split.parts().map(|(part, ms)| (agent, part, ms)));
    let (agent, part, ms) =
        parts.max_by(|a, b| a.2.total_cmp(&b.2)).filter(|(.., ms)| *ms > NOTABLE_PATH * path.mean_ms)?;
    let doing = match part {
        "queue" => "queueing for",
        "work" => "on work in",
        "network" => "on the network to",
        "backoff" => "waiting to retry",
        _ => "waiting to answer",
    };
    let (mean, part) = (duration_ms(path.mean_ms), percent((ms / path.mean_ms).min(1.0)));
    Some(format!("The slowest 1% of requests take {mean} on average, and spend {part} of it {doing} {}.", name(agent)))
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
            None => "No rate that was tried met the thresholds".to_owned(),
        };
        return format!("{found}{}.", bottleneck.unwrap_or_default());
    }
    if study.partial {
        return "These are only some of the sweep’s variants.".to_owned();
    }
    let mean = |variant: &Variant, key: &str| Some(variant.metrics.get(key)?.as_ref()?.mean);
    let cheapest = study.variants.iter().filter(|variant| variant.cheapest).collect::<Vec<_>>();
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
