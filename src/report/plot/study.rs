//! The curves of a sweep or a capacity search.

use indexmap::{IndexMap, IndexSet};

use super::{
    axis::Axis,
    canvas::{SERIES, Svg, TEAL, fitted},
    chart::{Band, Chart, Mark},
};
use crate::{
    base::units::millis,
    import::quantity::{parse_rate, parse_time},
    report::figures::{per_second, setting},
    result::{Estimate, StudyResult, Variant},
};

pub const MOST_CURVES: usize = SERIES.len();

/// The varied key that goes along the x axis: the one with the most values.
fn across(study: &StudyResult) -> Option<(&str, IndexSet<String>)> {
    let values = |key: &str| {
        study.variants.iter().filter_map(|variant| variant.values.get(key)).map(setting).collect::<IndexSet<_>>()
    };
    study.keys.iter().rev().map(|key| (key.as_str(), values(key))).max_by_key(|(_, values)| values.len())
}

/// The axis, and where each value goes: to scale if all are quantities of one kind, and else evenly.
fn scale(key: &str, values: &IndexSet<String>) -> (Axis, Vec<f64>) {
    let all = |read: fn(&str) -> Option<f64>| values.iter().map(|value| read(value)).collect::<Option<Vec<_>>>();
    let numbers = || all(|text| text.parse().ok().filter(|number| *number >= 0.0)).zip(Some(""));
    let rates = || all(|text| parse_rate(text).ok()).zip(Some("_per_s"));
    let times = || all(|text| parse_time(text).ok().map(millis)).zip(Some("_ms"));
    match numbers().filter(|_| !key.ends_with("rate")).or_else(rates).or_else(times) {
        Some((places, unit)) => {
            let mut axis = Axis::over(places.iter().copied(), unit);
            if unit.is_empty() && places.iter().all(|place| place.fract() == 0.0) {
                axis.ticks.retain(|(tick, _)| tick.fract() == 0.0);
            }
            (axis, places)
        }
        None => {
            let labels = values.iter().map(|value| fitted(value, 110.0)).collect();
            (Axis::of_labels(labels), (0..values.len()).map(|place| place as f64).collect())
        }
    }
}

/// The variants, by the values of the keys that aren't along the x axis.
pub fn families(study: &StudyResult) -> IndexMap<String, Vec<&Variant>> {
    let across = across(study).map(|(key, _)| key);
    let mut families = IndexMap::<_, Vec<_>>::new();
    for variant in &study.variants {
        let others = variant.values.iter().filter(|(key, _)| Some(key.as_str()) != across);
        let label = others.map(|(key, value)| format!("{} = {}", key.trim_start_matches("agents."), setting(value)));
        families.entry(label.collect::<Vec<_>>().join(", ")).or_default().push(variant);
    }
    families
}

pub fn curve(study: &StudyResult, metric: &str) -> Option<Svg> {
    let (key, values) = across(study)?;
    let (x, places) = scale(key, &values);
    let estimate = |variant: &Variant| variant.metrics.get(metric).copied().flatten();
    let place = |variant: &Variant| Some(places[values.get_index_of(&setting(variant.values.get(key)?))?]);
    let families = families(study);
    let drawn = || families.iter().take(MOST_CURVES);
    let estimates = || drawn().flat_map(|(_, variants)| variants).filter_map(|variant| estimate(variant));
    let highest = estimates().map(|found| found.mean).reduce(f64::max)?;
    // One wide interval shouldn't flatten every curve.
    let top = estimates().filter_map(|found| found.high).fold(highest, f64::max).min(highest * 1.5);
    let mut chart = Chart::new(x, key, Axis::over([if metric.ends_with("_rate") { 1.0 } else { top }], metric));
    for ((label, variants), color) in drawn().zip(SERIES) {
        let mut points: Vec<_> =
            variants.iter().filter_map(|variant| Some((place(variant)?, estimate(variant), variant.passed))).collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mean = |&(x, found, _): &(f64, Option<Estimate>, bool)| Some((x, found?.mean));
        let intervals = points.iter().filter_map(|&(x, found, _)| Some((x, found?.low.zip(found?.high)?)));
        chart.add("", color, Mark::Whiskers(intervals.collect()));
        chart.add(label, color, Mark::Line(points.iter().map(mean).collect()));
        chart.add("", color, Mark::Dots(points.iter().filter_map(mean).collect()));
        chart.failures.extend(points.iter().filter(|(.., passed)| !passed).filter_map(mean));
    }
    let capacity =
        |rate| Band { from: rate, to: rate, label: format!("capacity {}", per_second(Some(rate))), color: TEAL };
    chart.bands.extend(study.capacity_per_s.map(capacity));
    Some(chart.draw())
}
