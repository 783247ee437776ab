//! Plots of labelled bars. Each is `None` when there is nothing to draw.

use plotters::style::RGBColor;

use super::canvas::{
    AMBER, BLUE, Canvas, HALF, PALE, PANEL, PLAIN, QUIET, RED, Svg, TEAL, VIOLET, fitted, legend_layout,
};
use crate::{
    base::text::{count, counted, duration_ms, percent},
    record::{CriticalPath, Outcome, Outcomes, Split, Waste},
    report::figures::{self, share},
};

const ROW: f64 = 28.0;
const LABEL: f64 = 124.0;
const FIGURE: f64 = 122.0;

struct Bar {
    label: String,
    parts: Vec<(f64, RGBColor)>,
    figure: String,
}

/// `whole` is the length of a full bar.
fn draw(bars: &[Bar], whole: f64, legend: &[(String, RGBColor)]) -> Option<Svg> {
    let (top, track) = (legend_layout(legend, HALF).1, HALF - LABEL - FIGURE);
    (whole > 0.0 && !bars.is_empty()).then(|| {
        Canvas::draw(HALF, top + ROW * bars.len() as f64, |canvas| {
            canvas.legend(legend)?;
            for (row, bar) in bars.iter().enumerate() {
                let (mut x, y) = (LABEL, top + ROW * (row as f64 + 0.5));
                canvas.text(&fitted(&bar.label, LABEL - 12.0), (0.0, y), PLAIN)?;
                canvas.block((x, y - 7.0), (track, 14.0), PANEL)?;
                for &(amount, color) in bar.parts.iter().filter(|(amount, _)| *amount > 0.0) {
                    let length = (amount / whole).min(1.0) * track;
                    canvas.block((x, y - 7.0), (length.max(1.0), 14.0), color)?;
                    x += length;
                }
                canvas.text(&bar.figure, (HALF, y), QUIET.right())?;
            }
            Ok(())
        })
    })
}

/// With `every`, also those that never happened.
pub fn outcomes(outcomes: &Outcomes, every: bool) -> Option<Svg> {
    let total = outcomes.total();
    let bar = |(outcome, number): (Outcome, u64)| Bar {
        label: figures::outcome(outcome),
        parts: vec![(number as f64, if outcome == Outcome::Completed { BLUE } else { RED })],
        figure: format!("{} · {}", count(number), share(number, total)),
    };
    let shown = outcomes.iter().filter(|&(outcome, number)| every || number > 0 || outcome == Outcome::Completed);
    draw(&shown.map(bar).collect::<Vec<_>>(), total as f64, &[])
}

/// As shares, since the amounts are those of the traced requests alone.
pub fn waste(waste: &Waste) -> Option<Svg> {
    let total: f64 = waste.parts().iter().map(|(_, usd)| usd).sum();
    let bar = |(cause, usd): (&str, f64)| Bar {
        label: cause.to_owned(),
        parts: vec![(usd, AMBER)],
        figure: format!("{} of waste", percent(usd / total)),
    };
    draw(&waste.parts().map(bar), total, &[])
}

pub fn critical_path(path: &CriticalPath) -> Option<Svg> {
    const MOST_AGENTS: usize = 8;
    const COLORS: [RGBColor; 5] = [AMBER, BLUE, TEAL, VIOLET, PALE];
    let bar = |label: String, splits: &[&Split]| {
        let amounts: [f64; 5] = std::array::from_fn(|part| splits.iter().map(|split| split.parts()[part].1).sum());
        let total: f64 = amounts.iter().sum();
        let figure = format!("{} · {}", duration_ms(total), percent((total / path.mean_ms).min(1.0)));
        Bar { label, parts: amounts.into_iter().zip(COLORS).collect(), figure }
    };
    let mut bars: Vec<_> =
        path.agents.iter().take(MOST_AGENTS).map(|(name, split)| bar(name.clone(), &[split])).collect();
    let rest: Vec<_> = path.agents.values().skip(MOST_AGENTS).collect();
    bars.extend((!rest.is_empty()).then(|| bar(counted(rest.len() as u64, "other"), &rest)));
    let parts = Split::default().parts().into_iter().zip(COLORS).enumerate();
    let present = parts.filter(|(part, _)| bars.iter().any(|bar| bar.parts[*part].0 > 0.0));
    let legend: Vec<_> = present.map(|(_, ((name, _), color))| (name.to_owned(), color)).collect();
    draw(&bars, path.mean_ms, &legend)
}
