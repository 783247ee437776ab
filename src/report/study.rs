//! A sweep or a capacity search, as a table and as CSV.

use console::style;

use super::{
    csv::{document, known},
    figures::{self, UNKNOWN, setting},
    table,
};
use crate::{
    base::text::{count, counted, number, printable},
    result::{Mode, StudyKind, StudyResult, Variant},
};

fn heading(key: &str) -> &str {
    match key {
        "success_rate" => "completed",
        "throughput_per_s" => "throughput",
        "latency_ms.p50" => "p50",
        "latency_ms.p99" => "p99",
        "cost.usd_per_completed" => "cost each",
        "multipliers.cost" => "cost ×",
        key => key,
    }
}

fn verdict(variant: &Variant) -> &'static str {
    match variant {
        Variant { unstable: true, .. } => "unstable",
        Variant { cheapest: true, .. } => "cheapest",
        Variant { narrow: true, passed: true, .. } => "not on every seed",
        Variant { passed: true, .. } => "pass",
        Variant { undecided: true, .. } => "can't tell",
        _ => "fail",
    }
}

pub fn summary(study: &StudyResult, title: &str) -> String {
    let runs = if study.mode == Mode::Live {
        "live".to_owned()
    } else {
        format!("{} each; ± is the 95% interval", counted(study.repeats.into(), "seed"))
    };
    let kind = if study.study == StudyKind::Sweep { "variant" } else { "trial" };
    let mut out = format!(
        "{}  {}\n\n",
        style(printable(title)).bold(),
        style(format!("{}, {runs}", counted(study.variants.len() as u64, kind))).dim()
    );
    if let Some(capacity) = study.capacity_per_s {
        let interval = study.capacity_interval.and_then(|found| {
            let (low, high) = (number(found.low?), number(found.high?));
            Some(format!(" (between {low} and {high}, from {})", counted(found.requests, "request")))
        });
        out += &format!("{} {}/s{}\n", style("Capacity  ").bold(), number(capacity), interval.unwrap_or_default());
        out += &format!(
            "{} {}\n\n",
            style("Bottleneck").bold(),
            printable(study.bottleneck.as_deref().unwrap_or(UNKNOWN))
        );
    }
    // A free scenario has no cost to show.
    let is_telling = |key: &&String| {
        !key.contains("cost")
            || study
                .variants
                .iter()
                .any(|variant| variant.metrics.get(*key).copied().flatten().is_some_and(|found| found.mean != 0.0))
    };
    let keys: Vec<_> =
        study.variants.iter().take(1).flat_map(|variant| variant.metrics.keys()).filter(is_telling).collect();
    let judges = !study.thresholds.is_empty() || study.variants.iter().any(|variant| variant.unstable);
    let names = study
        .keys
        .iter()
        .map(|key| key.strip_prefix("agents.").or(key.strip_prefix("load.")).unwrap_or(key))
        .chain(study.variants.iter().any(|variant| variant.requests.is_some()).then_some("requests"))
        .chain(keys.iter().map(|key| heading(key)));
    let header: Vec<_> = names.chain(judges.then_some("")).map(printable).collect();
    let row = |variant: &Variant| {
        let cell = |key: &&String| {
            variant.metrics.get(*key).copied().flatten().map_or("–".to_owned(), |found| figures::estimate(key, found))
        };
        let verdict =
            (judges && (variant.unstable || !study.thresholds.is_empty())).then(|| verdict(variant).to_owned());
        variant
            .values
            .values()
            .map(setting)
            .chain(variant.requests.map(count))
            .chain(keys.iter().map(cell))
            .chain(verdict)
            .collect()
    };
    out += &table(&header.iter().map(String::as_str).collect::<Vec<_>>(), study.variants.iter().map(row));
    if !study.thresholds.is_empty() {
        out += &format!("\n{} {}\n", style("To pass:").bold(), printable(&study.thresholds.join(", ")));
    }
    if study.variants.iter().any(|variant| variant.unstable) {
        out += "Unstable means that queues were still growing at the end, so there is no latency to report.\n";
    }
    out.extend(study.notes.iter().map(|note| format!("{} {}\n", style("Note:").yellow().bold(), printable(note))));
    out
}

/// Each metric has three columns: its mean and the ends of its interval.
pub fn csv(study: &StudyResult) -> String {
    // A varied value may be a negative number, which is no formula.
    let text = |text: &str| if text.parse::<f64>().is_ok() { text.to_owned() } else { super::csv::text(text) };
    let keys: Vec<_> = study.variants.iter().take(1).flat_map(|variant| variant.metrics.keys()).collect();
    let header = study
        .keys
        .iter()
        .map(|key| text(key))
        .chain(keys.iter().flat_map(|key| ["", "_low", "_high"].map(|end| text(&format!("{key}{end}")))));
    let row = |variant: &Variant| {
        let cells = |key: &&String| {
            variant
                .metrics
                .get(*key)
                .copied()
                .flatten()
                .map_or([None; 3], |found| [Some(found.mean), found.low, found.high])
        };
        let figures = keys.iter().flat_map(cells).map(known);
        let flags = [variant.unstable, variant.passed, variant.cheapest].map(|flag| flag.to_string());
        variant.values.values().map(|value| text(&setting(value))).chain(figures).chain(flags).collect::<Vec<_>>()
    };
    document(
        header.chain(["unstable", "passed", "cheapest"].map(str::to_owned)).collect(),
        study.variants.iter().map(row),
        study.partial,
    )
}
