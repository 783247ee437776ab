//! Axes whose ticks are round in the unit that they are shown in.

use std::ops::Range;

use plotters::coord::{
    ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter},
    types::RangedCoordf64,
};

use crate::report::figures;

const TICKS: usize = 6;

#[derive(Clone)]
pub struct Axis {
    pub range: Range<f64>,
    pub ticks: Vec<(f64, String)>,
}

/// `2.50 s` as `2.5 s`: a tick is exact, so its zeros say nothing.
fn without_zeros(label: &str) -> String {
    let Some(point) = label.find('.') else { return label.to_owned() };
    let end = label[point + 1..].find(|c: char| !c.is_ascii_digit()).map_or(label.len(), |length| point + 1 + length);
    format!("{}{}", label[..end].trim_end_matches('0').trim_end_matches('.'), &label[end..])
}

impl Axis {
    /// From zero to `top`, for the values of a result key.
    pub fn up_to(top: f64, key: &str) -> Self {
        let top = if top.is_finite() && top > 1e-12 { top.min(1e18) } else { 1.0 };
        let unit = match top {
            _ if !key.contains("_ms") => 1.0,
            ..120e3 => 1.0,
            ..7200e3 => 60e3,
            _ => 3600e3,
        };
        let label = |value: f64| match value {
            0.0 => "0".to_owned(),
            _ if unit == 60e3 => format!("{} min", figures::by_key("", value / unit)),
            _ if unit == 3600e3 => format!("{} h", figures::by_key("", value / unit)),
            _ => figures::by_key(key, value),
        };
        let round = RangedCoordf64::from(0.0..top / unit).key_points(TICKS + 1);
        let ticks = round.into_iter().map(|value| (value * unit, without_zeros(&label(value * unit))));
        Self { range: 0.0..top, ticks: ticks.collect() }
    }

    /// The same, with room above the highest of `values`.
    pub fn over(values: impl IntoIterator<Item = f64>, key: &str) -> Self {
        Self::up_to(values.into_iter().fold(0.0, f64::max) * 1.06, key)
    }

    /// Round numbers around `values`, for marks that are placed by their logarithms. `None` if none is positive.
    pub fn logarithmic(values: impl IntoIterator<Item = f64>, key: &str) -> Option<Self> {
        let powers = values.into_iter().map(f64::log10).filter(|power| power.is_finite());
        let (low, high) = powers.map(|power| (power, power)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
        let steps: &[f64] = if high - low < 2.0 { &[1.0, 2.0, 5.0] } else { &[1.0] };
        let powers = low.floor() as i32..=high.floor() as i32 + 1;
        let round: Vec<_> = powers.flat_map(|power| steps.iter().map(move |step| step * 10_f64.powi(power))).collect();
        let first = round.iter().rposition(|value| value.log10() <= low).unwrap_or(0);
        let last = round.iter().position(|value| value.log10() > high)?;
        let tick = |&value: &f64| (value.log10(), without_zeros(&figures::by_key(key, value)));
        Some(Self {
            range: round[first].log10()..round[last].log10(),
            ticks: round[first..=last].iter().map(tick).collect(),
        })
    }

    /// A place for each label, at 0, 1, 2 and so on. Only as many are written as there is room for.
    pub fn of_labels(labels: Vec<String>) -> Self {
        const LETTERS: usize = 54;
        let longest = labels.iter().map(|label| label.chars().count() + 2).max().unwrap_or(1);
        let (count, every) = (labels.len().max(1), (labels.len() * longest).div_ceil(LETTERS).max(1));
        let ticks = labels.into_iter().enumerate().step_by(every).map(|(place, label)| (place as f64, label));
        Self { range: -0.5..count as f64 - 0.5, ticks: ticks.collect() }
    }

    /// How far along a value is, from 0 to 1.
    pub fn share(&self, value: f64) -> f64 {
        ((value - self.range.start) / (self.range.end - self.range.start)).clamp(0.0, 1.0)
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (from, to): (i32, i32)) -> i32 {
        from + (f64::from(to - from) * self.share(*value)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        let ticks = self.ticks.iter().map(|(value, _)| *value);
        if hint.weight().allow_light_points() { Vec::new() } else { ticks.collect() }
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        self.ticks.iter().find(|(tick, _)| tick == value).map(|(_, label)| label.clone()).unwrap_or_default()
    }
}
