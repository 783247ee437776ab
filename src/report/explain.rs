//! What `explain` prints.

use console::style;

use super::{figures, finding, table, terminal};
use crate::{
    base::text::{counted, dollars, duration_ms, percent, printable},
    record::CriticalPath,
    result::{Estimate, RunResult, WhatIf},
};

const MOST_ROWS: usize = 12;

pub fn summary(result: &RunResult, what_if: &[WhatIf], title: &str) -> String {
    let Some(found) = &result.explanation else { return String::new() };
    let mut sections = vec![format!(
        "{}  {}\n",
        style(printable(title)).bold(),
        style(format!("{} traced", counted(found.traced, "request"))).dim()
    )];
    if found.typical.requests == 0 {
        sections.push("No request completed, so there is no critical path.\n".to_owned());
    } else {
        sections.extend(finding::growth(found).map(|sentence| printable(&sentence) + "\n"));
        sections.extend([path("A typical request", &found.typical), path("The slowest 1%", &found.slowest)]);
    }
    let traced: f64 = found.waste.parts().iter().map(|(_, usd)| usd).sum();
    let wasted = result.cost.wasted_usd.unwrap_or(0.0).max(traced);
    let untraced = Some(("spent after its trace closed", wasted - traced)).filter(|(_, usd)| *usd > 1e-3 * wasted);
    if wasted > 0.0 {
        let rows = found
            .waste
            .parts()
            .into_iter()
            .chain(untraced)
            .filter(|(_, usd)| *usd > 0.0)
            .map(|(cause, usd)| vec![cause.to_owned(), dollars(usd), percent(usd / wasted)]);
        sections
            .push(table(&[&format!("Wasted: {}", figures::waste(result).unwrap_or_default()), "cost", "share"], rows));
    }
    let rows = what_if
        .iter()
        .take(MOST_ROWS)
        .map(|one| vec![one.agent.clone(), change(one.p99_change), change(one.cost_change)]);
    sections.extend((!what_if.is_empty()).then(|| table(&["If it took half the time", "p99", "cost each"], rows)));
    sections.extend(Some(terminal::warnings(result)).filter(|warnings| !warnings.is_empty()));
    sections.join("\n")
}

fn path(title: &str, path: &CriticalPath) -> String {
    let row = |(agent, split): (&String, &crate::record::Split)| {
        let parts = split.parts().map(|(_, ms)| figures::time(Some(ms).filter(|&ms| ms > 0.0)));
        [agent.clone()]
            .into_iter()
            .chain(parts)
            .chain([percent(split.total_ms() / path.mean_ms.max(f64::MIN_POSITIVE))])
            .collect()
    };
    table(
        &[
            &format!("{title}: {}", duration_ms(path.mean_ms)),
            "queue",
            "work",
            "network",
            "backoff",
            "answers",
            "share",
        ],
        path.agents.iter().take(MOST_ROWS).map(row),
    )
}

fn change(estimate: Option<Estimate>) -> String {
    let Some(Estimate { mean, high, .. }) = estimate else { return "–".to_owned() };
    let reach = high
        .map(|high| (high - mean) * 100.0)
        .filter(|&reach| reach >= 0.05)
        .map(|reach| format!(" ±{reach:.1}"))
        .unwrap_or_default();
    if mean.abs() < 5e-4 && reach.is_empty() { "no change".to_owned() } else { format!("{:+.1}%{reach}", mean * 100.0) }
}
