//! Runs every combination of some keys' values.

use serde_json::Value;

use super::repeats::{RunOptions, variant};
use crate::{
    Plan, Problems, Source,
    base::{diagnostic::Diagnostic, shard::Shard},
    import::quantity::split_unit,
    result::{FORMAT, Mode, PartialSweep, StudyKind, StudyResult, Threshold, Variant},
    scenario::fingerprint,
};

const MOST_VARIANTS: usize = 100_000;
const OFFERED: &str = "requests.offered";
const TOTAL: &str = "cost.total_usd";

/// One key, and the values to try as `--set` would take them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Axis {
    pub key: String,
    pub values: Vec<String>,
}

impl Axis {
    /// Reads `key=a,b,c`. Each item may be a range: `1..5`, or `100ms..500ms:100ms` with a step.
    pub fn parse(text: &str) -> Result<Self, Diagnostic> {
        let (key, list) = text
            .split_once('=')
            .ok_or_else(|| Diagnostic::new("there is no `=`", "write KEY=1,2,4 or KEY=10..100:10"))?;
        let values: Vec<_> = items(list).into_iter().map(expand).collect::<Result<Vec<_>, _>>()?.concat();
        if values.iter().any(String::is_empty) {
            return Err(Diagnostic::new(format!("a value of `{key}` is empty"), "write KEY=1,2,4"));
        }
        Ok(Self { key: key.trim().to_owned(), values })
    }
}

/// Splits at the commas that are outside brackets and quotes.
fn items(list: &str) -> Vec<&str> {
    let (mut depth, mut quote) = (0, None);
    let is_separator = |c: char| {
        match (quote, c) {
            (Some(open), _) => quote = Some(open).filter(|&open| open != c),
            (None, '"' | '\'') => quote = Some(c),
            (None, '[' | '{') => depth += 1,
            (None, ']' | '}') => depth -= 1,
            _ => {}
        }
        c == ',' && depth == 0 && quote.is_none()
    };
    list.split(is_separator).map(str::trim).collect()
}

fn expand(item: &str) -> Result<Vec<String>, Diagnostic> {
    let Some((first, rest)) = item.split_once("..").filter(|_| item.starts_with(|c: char| c.is_ascii_digit())) else {
        return Ok(vec![item.to_owned()]);
    };
    let (last, step) = rest.trim_start_matches('=').split_once(':').unwrap_or((rest.trim_start_matches('='), "1"));
    let parts = [first, last, step].map(split_unit);
    let unit = parts.iter().map(|(_, unit)| *unit).max().unwrap_or_default();
    let diagnostic = |what: &str| {
        Diagnostic::new(
            format!("the range `{item}` {what}"),
            "write FIRST..LAST:STEP in one unit, as in 100ms..500ms:100ms",
        )
    };
    let [Some(first), Some(last), Some(step)] =
        parts.map(|(amount, own)| amount.parse::<f64>().ok().filter(|_| own.is_empty() || own == unit))
    else {
        return Err(diagnostic("can't be read"));
    };
    let steps = (last - first) / step + 1e-9;
    if !(0.0..MOST_VARIANTS as f64).contains(&steps) {
        return Err(diagnostic("is empty or too long"));
    }
    if steps < 1.0 && first != last {
        return Err(diagnostic("is shorter than its step"));
    }
    // Rounded, so that 0.1 + 0.2 is written 0.3.
    Ok((0..=steps as u32)
        .map(|index| format!("{}{unit}", ((first + f64::from(index) * step) * 1e9).round() / 1e9))
        .collect())
}

/// `metrics` are result keys to measure beside the usual ones. The last axis varies fastest.
pub fn sweep(
    source: &Source,
    axes: &[Axis],
    metrics: &[String],
    options: RunOptions<'_>,
) -> Result<StudyResult, Problems> {
    sweep_shard(source, axes, metrics, options, None)
}

/// With a shard, only its share of the variants, in a result to merge.
pub fn sweep_shard(
    source: &Source,
    axes: &[Axis],
    metrics: &[String],
    options: RunOptions<'_>,
    shard: Option<Shard>,
) -> Result<StudyResult, Problems> {
    let count = axes
        .iter()
        .try_fold(1_usize, |count, axis| count.checked_mul(axis.values.len()))
        .filter(|&count| count <= MOST_VARIANTS);
    let count = count.ok_or_else(|| {
        Problems::one(
            "--vary",
            "",
            Diagnostic::new(format!("that is more than {MOST_VARIANTS} variants"), "use fewer values"),
        )
    })?;
    let choices = |index: usize| {
        let pick = |rest: &mut usize, axis: &Axis| {
            Some((
                axis.key.clone(),
                axis.values[std::mem::replace(rest, *rest / axis.values.len()) % axis.values.len()].clone(),
            ))
        };
        let mut picked: Vec<_> = axes.iter().rev().scan(index, pick).collect();
        picked.reverse();
        picked
    };
    let make = |index: usize| {
        let mut source = source.clone();
        choices(index).iter().try_for_each(|(key, value)| source.set("--vary", key, value))?;
        source.compile_with_load()
    };
    // Every variant is checked before any is run.
    let outline = |index| make(index).map(|plan: Plan| (size(&plan), plan.has_hourly_price(), plan.thresholds));
    let outlines = (0..count).map(outline).collect::<Result<Vec<_>, _>>()?;
    let last = make(count - 1)?;
    let mut metrics = metrics.iter().map(|key| result_key(key, &last)).collect::<Result<Vec<_>, _>>()?;
    if outlines.iter().any(|(_, has_hourly_price, _)| *has_hourly_price) {
        metrics.extend([OFFERED, TOTAL, "cost.usd_per_month"].map(str::to_owned));
    }

    let dealt = shard.unwrap_or_default();
    let own: Vec<_> = (0..count).filter(|&index| dealt.owns(index as u64)).collect();
    let runs = options.run(own.len(), &metrics, |taken| make(own[taken]))?;
    let value = |(key, text): (String, String)| (key, serde_json::from_str(&text).unwrap_or(Value::String(text)));
    let summed = |(&index, runs): (&usize, &Vec<_>)| {
        variant(choices(index).into_iter().map(value).collect(), runs, &outlines[index].2)
    };
    let mut variants: Vec<_> = own.iter().zip(&runs).map(summed).collect();
    let sizes: Vec<_> = own.iter().map(|&index| outlines[index].0).collect();
    let partial = !dealt.is_only();
    if !last.thresholds.is_empty() && !partial {
        mark_cheapest(&mut variants, &sizes);
    }
    let notes = [
        partial.then(|| {
            format!(
                "Partial: this is shard {dealt}, with {} of {count} variants. `hopmeter merge` gives the whole.",
                own.len()
            )
        }),
        (variants.len() < own.len())
            .then(|| format!("Interrupted after {} of {} variants.", variants.len(), own.len())),
    ];
    let thresholds: Vec<_> = last.thresholds.iter().map(Threshold::to_string).collect();
    let piece = shard.map(|shard| {
        let fingerprint = fingerprint(&(last.fingerprint(), axes, &metrics, options.repeats, &thresholds));
        PartialSweep { fingerprint, shard, variants: count, sizes }
    });
    Ok(StudyResult {
        format: FORMAT,
        study: StudyKind::Sweep,
        mode: Mode::Sim,
        seed: last.seed,
        repeats: options.repeats,
        keys: axes.iter().map(|axis| axis.key.clone()).collect(),
        thresholds,
        variants,
        capacity_per_s: None,
        capacity_interval: None,
        bottleneck: None,
        notes: notes.into_iter().flatten().collect(),
        scenario: source.redacted(),
        partial,
        piece,
    })
}

fn result_key(key: &str, plan: &Plan) -> Result<String, Problems> {
    Threshold::parse(&format!("{key} > 0"), &crate::scenario::row_names(&plan.agents, &plan.models, plan.tools.iter()))
        .map(|threshold| threshold.key().to_owned())
        .map_err(|error| Problems::one("--metric", "", Diagnostic::new(error.what, error.hint)))
}

/// Slots in all. A replica with no limit counts as one.
fn size(plan: &Plan) -> u64 {
    plan.agents.iter().map(|agent| u64::from(agent.replicas) * u64::from(agent.slots.unwrap_or(1))).sum()
}

/// Of the variants that pass on every seed: those whose cost can't be told from the least, and of these the smallest.
/// Where replicas have a price, it is the whole bill that counts. That is taken for each request, as variants may differ in load.
pub fn mark_cheapest(variants: &mut [Variant], sizes: &[u64]) {
    // The cost, and the top of its interval. The seeds are shared, so the least total is the cheapest however wide that is.
    let cost = |variant: &Variant| {
        let figure = |key: &str| variant.metrics.get(key)?.filter(|_| variant.passed && !variant.narrow);
        if variant.metrics.contains_key(TOTAL) && variant.metrics.contains_key(OFFERED) {
            let each = figure(TOTAL)?.mean / figure(OFFERED)?.mean;
            return Some((each, each));
        }
        figure("cost.usd_per_completed").map(|cost| (cost.mean, cost.high.unwrap_or(cost.mean)))
    };
    let Some((_, most)) = variants.iter().filter_map(cost).min_by(|a, b| a.0.total_cmp(&b.0)) else { return };
    let is_cheap = |variant: &Variant| cost(variant).is_some_and(|(cost, _)| cost <= most * (1.0 + 1e-9));
    let smallest = variants.iter().zip(sizes).filter(|(variant, _)| is_cheap(variant)).map(|(_, size)| *size).min();
    for (variant, size) in variants.iter_mut().zip(sizes) {
        variant.cheapest = is_cheap(variant) && Some(*size) == smallest;
    }
}
