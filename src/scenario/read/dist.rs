//! Reads a constant or a distribution.

use std::sync::Arc;

use super::field::Field;
use crate::{
    base::{limits, text::suggest, units::YEAR},
    import::{self, quantity},
    scenario::{Dist, Quantiles, Weighted},
};

/// What is being drawn, which decides how its values are spelled.
#[derive(Clone, Copy)]
pub enum Unit {
    Time,
    /// A count of at most this.
    Count(u64),
    Bytes,
}

const KINDS: [&str; 8] = ["exp", "uniform", "normal", "lognormal", "pareto", "percentiles", "mix", "samples"];

impl Unit {
    fn read(self, field: &Field<'_>) -> Option<f64> {
        match self {
            Self::Time => field.time().map(|time| time as f64),
            Self::Count(limit) => field.number(0.0..=limit as f64),
            Self::Bytes => {
                let size = field.accept(quantity::parse_size(&field.spelling("a size", "512 or \"4kB\"")?))?;
                field.within(size, 0.0..=limits::PAYLOAD_BYTES as f64)
            }
        }
    }

    fn limit(self) -> f64 {
        match self {
            Self::Time => YEAR as f64,
            Self::Count(limit) => limit as f64,
            Self::Bytes => limits::PAYLOAD_BYTES as f64,
        }
    }
}

pub fn time(field: &Field<'_>) -> Option<Dist> {
    read(field, Unit::Time)
}

pub fn read(field: &Field<'_>, unit: Unit) -> Option<Dist> {
    if !field.is_table() {
        return match unit {
            Unit::Count(limit) => field.whole(0..=limit).map(Dist::Constant),
            Unit::Time => field.time().map(Dist::Constant),
            Unit::Bytes => unit.read(field).map(|bytes| Dist::Constant(bytes as u64)),
        };
    }
    let table = field.table()?;
    let Some((kind, value)) = table.one_of(&KINDS) else {
        if field.entries()?.is_empty() {
            field.complain("the distribution is empty", suggest("", KINDS));
        }
        return None;
    };
    match kind {
        "exp" => unit.read(&value).map(|mean| Dist::Exp { mean }),
        "uniform" => uniform(&value, unit),
        "normal" => {
            let shape = value.table()?;
            let [mean, sd] = ["mean", "sd"].map(|key| shape.require(key, "…", |field| unit.read(field)));
            Some(Dist::Normal { mean: mean?, sd: sd? })
        }
        "lognormal" => {
            let shape = value.table()?;
            let [p50, p99] = ["p50", "p99"].map(|key| shape.require(key, "…", |field| unit.read(field)));
            if p50? == 0.0 {
                return value.refuse("a lognormal's p50 of zero is out of range", "use a p50 above zero");
            }
            quantiles(&value, vec![(0.5, p50?), (0.99, p99?)])
        }
        "pareto" => {
            let shape = value.table()?;
            let min = shape.require("min", "…", |field| unit.read(field));
            let alpha = shape.require("alpha", "2.5", |field| field.number(0.01..=1e6));
            Some(Dist::Pareto { min: min?, alpha: alpha? })
        }
        "percentiles" => {
            let point = |(key, field): &(&str, Field<'_>)| {
                let share = percentile(key)
                    .or_else(|| field.refuse("unknown key", "use min, max, or percentiles such as p50, p99 and p999"));
                share.zip(unit.read(field))
            };
            let points: Vec<_> = value.entries()?.iter().map(point).collect();
            quantiles(&value, points.into_iter().collect::<Option<_>>()?)
        }
        "mix" => {
            let mix = weighted(&value, |part| part.require("value", "…", |field| read(field, unit)))?;
            Some(Dist::Mix(Arc::new(mix)))
        }
        _ => {
            let column = table.read("column", Field::text);
            let scale = table.read("unit", one_unit);
            let values = import::read_samples(&value.file()?, column, scale, matches!(unit, Unit::Time));
            let values = value.accept(values)?;
            values.iter().try_for_each(|&sample| value.within(sample, 0.0..=unit.limit()).map(drop))?;
            Some(Dist::Samples(values.into()))
        }
    }
}

/// The nanoseconds in a unit such as `"ms"`.
pub fn one_unit(field: &Field<'_>) -> Option<f64> {
    let unit = quantity::parse_time(&format!("1{}", field.text()?)).ok();
    unit.map(|nanos| nanos as f64)
        .or_else(|| field.refuse("not a unit of time", "use \"ns\", \"us\", \"ms\", \"s\" or \"min\""))
}

/// A list of tables, each with a `weight` and whatever `item` reads.
pub fn weighted<'a, T>(
    list: &Field<'a>,
    mut item: impl FnMut(&super::field::Table<'a>) -> Option<T>,
) -> Option<Weighted<T>> {
    let mut read_one = |field: &Field<'a>| {
        let table = field.table()?;
        let weight = table.get("weight").map_or(Some(1.0), |field| weight(&field));
        weight.zip(item(&table))
    };
    let items: Vec<_> = list.items().iter().map(&mut read_one).collect();
    some_weight(list, items)
}

pub fn weight(field: &Field<'_>) -> Option<f64> {
    let is_percentage = field.spelling("a weight", "3")?.ends_with('%');
    if is_percentage { field.share() } else { field.number(0.0..=1e15) }
}

pub fn some_weight<T>(field: &Field<'_>, items: Vec<Option<(f64, T)>>) -> Option<Weighted<T>> {
    let items: Vec<_> = items.into_iter().collect::<Option<_>>()?;
    Weighted::new(items)
        .or_else(|| field.refuse("nothing here has a weight above zero", "give at least one entry a weight"))
}

fn uniform(field: &Field<'_>, unit: Unit) -> Option<Dist> {
    let [low, high] = &field.items()[..] else {
        return field.refuse("expected a low and a high value", "write uniform = [LOW, HIGH]");
    };
    let (low, high) = unit.read(low).zip(unit.read(high))?;
    if low > high {
        return field.refuse("the low value is above the high one", "write uniform = [LOW, HIGH]");
    }
    let whole = !matches!(unit, Unit::Time) && low.fract() == 0.0 && high.fract() == 0.0;
    Some(if whole { Dist::Integers { low: low as u64, high: high as u64 } } else { Dist::Uniform { low, high } })
}

/// `p50` is 0.5, and `p999` and `p99.9` are both 0.999.
fn percentile(key: &str) -> Option<f64> {
    let digits = match key.to_lowercase().as_str() {
        "min" | "p0" => return Some(0.0),
        "max" | "p100" => return Some(1.0),
        key => key.strip_prefix('p')?.replace('_', "."),
    };
    let share = if digits.len() > 2 && !digits.contains('.') {
        format!("0.{digits}").parse().ok()?
    } else {
        digits.parse::<f64>().ok()? / 100.0
    };
    (share > 0.0 && share < 1.0).then_some(share)
}

fn quantiles(field: &Field<'_>, mut points: Vec<(f64, f64)>) -> Option<Dist> {
    points.sort_by(|a, b| a.0.total_cmp(&b.0));
    if points.windows(2).any(|pair| pair[0].1 > pair[1].1 || pair[1].0 - pair[0].0 < 1e-12) {
        return field.refuse(
            "the percentiles are out of order",
            "give each once, and none below the one before it, such as a p99 below the p50",
        );
    }
    let bound = |share: f64| points.iter().find(|point| point.0 == share).map(|point| point.1);
    let (min, max) = (bound(0.0).unwrap_or(0.0), bound(1.0).unwrap_or(f64::INFINITY));
    points.retain(|point| point.0 > 0.0 && point.0 < 1.0);
    if points.len() < 2 {
        return field.refuse("two percentiles are needed to give a spread", "give at least p50 and p99");
    }
    Some(Dist::Quantiles(Arc::new(Quantiles::new(&points, min, max))))
}
