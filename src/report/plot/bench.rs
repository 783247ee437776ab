//! A benchmark's figures against size, a line for each binding or channel.

use indexmap::IndexSet;

use super::{
    axis::Axis,
    canvas::{SERIES, Svg},
    chart::{Chart, Mark},
};
use crate::{base::text::bytes, result::Spread};

/// Figures span several powers of ten, so the scale is logarithmic. `key` gives their unit, as in [`Axis::up_to`].
pub fn by_size(points: &[(&str, u64, Spread)], x_title: &str, key: &str) -> Option<Svg> {
    let mut sizes: IndexSet<_> = points.iter().map(|(_, size, _)| *size).collect();
    sizes.sort_unstable();
    let names: IndexSet<_> = points.iter().map(|(name, ..)| *name).collect();
    let y = Axis::logarithmic(points.iter().flat_map(|(.., spread)| [spread.low, spread.high]), key)?;
    let mut chart = Chart::new(Axis::of_labels(sizes.iter().copied().map(bytes).collect()), x_title, y);
    for (rank, (name, color)) in names.iter().zip(SERIES).enumerate() {
        // Side by side, since bindings often tie.
        let nudge = (rank as f64 - (names.len() - 1) as f64 / 2.0) * 0.02 * sizes.len() as f64;
        let own = sizes.iter().enumerate().filter_map(|(place, size)| {
            let (.., spread) = points.iter().find(|point| (point.0, point.1) == (name, *size))?;
            Some((place as f64 + nudge, spread))
        });
        let medians = own.clone().map(|(x, spread)| (x, spread.median.log10()));
        chart.add("", color, Mark::Whiskers(own.map(|(x, at)| (x, (at.low.log10(), at.high.log10()))).collect()));
        chart.add(name, color, Mark::Line(medians.clone().map(Some).collect()));
        chart.add("", color, Mark::Dots(medians.collect()));
    }
    Some(chart.draw())
}
