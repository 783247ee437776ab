//! One request's tasks against time.

use plotters::style::{Color, RGBColor};

use super::{
    axis::Axis,
    canvas::{
        AMBER, BLUE, Canvas, FULL, GRID, INK, LETTER, PALE, PLAIN, Pen, QUIET, RED, Svg, TEAL, VIOLET, fitted,
        legend_layout,
    },
};
use crate::{
    base::{
        text::{counted, duration},
        units::{Nanos, millis},
    },
    record::{Activity, Outcome, Reason, RequestTrace, Span},
    report::figures,
};

const MOST_ROWS: usize = 40;
const ROW: f64 = 22.0;
const WIDEST_LABEL: f64 = 230.0;
const FIGURE: f64 = 140.0;
const ACTIVITIES: [(Activity, &str, RGBColor); 4] = [
    (Activity::Work, "work", BLUE),
    (Activity::Queue, "queue", AMBER),
    (Activity::Calls, "waiting for calls", PALE),
    (Activity::Answer, "waiting for an answer", VIOLET),
];

/// The first spans, each followed by those that it called, with how far each is indented.
fn in_tree_order(spans: &[Span]) -> Vec<(&Span, usize)> {
    let children = |parent: Option<usize>, level: usize| {
        let all = spans.iter().enumerate().rev();
        all.filter(move |(_, span)| span.parent == parent).map(move |(place, _)| (place, level))
    };
    let (mut rows, mut stack) = (Vec::new(), children(None, 0).collect::<Vec<_>>());
    while let Some((place, level)) = stack.pop().filter(|_| rows.len() < MOST_ROWS) {
        rows.push((&spans[place], level));
        stack.extend(children(Some(place), level + 1));
    }
    rows
}

fn label(span: &Span, width: f64) -> String {
    let reason = match span.reason {
        Reason::First => return fitted(&span.agent, width),
        Reason::Retry => "retry",
        Reason::Hedge => "hedge",
        Reason::Fallback => "fallback",
    };
    format!("{} ({reason})", fitted(&span.agent, width - 64.0))
}

pub fn waterfall(trace: &RequestTrace) -> Svg {
    let rows = in_tree_order(&trace.spans);
    let hidden = trace.spans.len().saturating_sub(rows.len());
    let since = |time: Nanos| millis(time.saturating_sub(trace.due_ns));
    let end = rows.iter().map(|(span, _)| span.end_ns).fold(trace.end_ns, Nanos::max);
    let axis = Axis::up_to(since(end), "_ms");
    let indent = |level: usize| 10.0 * level.min(8) as f64;
    let reach = |&(span, level): &(&Span, usize)| {
        indent(level) + LETTER * label(span, WIDEST_LABEL - indent(level)).chars().count() as f64
    };
    let left = rows.iter().map(reach).fold(0.0, f64::max) + 20.0;
    let along = |ms: f64| left + axis.share(ms) * (FULL - left - FIGURE);
    let x = |time: Nanos| along(since(time));

    let happens =
        |wanted: Activity| rows.iter().flat_map(|(span, _)| &span.activities).any(|(_, found)| *found == wanted);
    let seen = ACTIVITIES.into_iter().filter(|(activity, ..)| happens(*activity));
    let mut legend: Vec<_> = seen.map(|(_, name, color)| (name.to_owned(), color)).collect();
    legend.extend(rows.iter().any(|(span, _)| span.sent_ns < span.start_ns).then(|| ("network".to_owned(), TEAL)));
    let top = legend_layout(&legend, FULL).1 + ROW;
    let bottom = top + ROW * rows.len() as f64;
    Canvas::draw(FULL, bottom + ROW, |canvas| {
        canvas.legend(&legend)?;
        for (ms, label) in &axis.ticks {
            canvas.line([(along(*ms), top), (along(*ms), bottom)], 1.0, GRID)?;
            canvas.text(label, (along(*ms), top - ROW / 2.0), QUIET.centred())?;
        }
        for (row, &(span, level)) in rows.iter().enumerate() {
            let (indent, y) = (indent(level), top + ROW * (row as f64 + 0.5));
            let is_spare = !span.used && trace.outcome == Outcome::Completed;
            canvas.text(&label(span, WIDEST_LABEL - indent), (indent, y), if is_spare { QUIET } else { PLAIN })?;
            let stretch = |from: Nanos, to: Nanos, height: f64, color: RGBColor| {
                let (size, color) = ((x(to) - x(from), height), color.mix(if is_spare { 0.45 } else { 1.0 }));
                if to > from { canvas.block((x(from), y - height / 2.0), size, color) } else { Ok(()) }
            };
            stretch(span.sent_ns, span.start_ns, 4.0, TEAL)?;
            stretch(span.end_ns, span.heard_ns, 4.0, TEAL)?;
            if span.activities.is_empty() {
                stretch(span.start_ns, span.end_ns, 12.0, BLUE)?;
            }
            let ends = span.activities.iter().skip(1).map(|(time, _)| *time).chain([span.end_ns]);
            for (&(from, activity), to) in span.activities.iter().zip(ends) {
                let color = ACTIVITIES.iter().find(|(known, ..)| *known == activity).map_or(BLUE, |found| found.2);
                stretch(from, to, 12.0, color)?;
            }
            let took = duration(span.end_ns.saturating_sub(span.start_ns));
            match span.outcome {
                Outcome::Completed if is_spare => canvas.text(&format!("unused · {took}"), (FULL, y), QUIET.right())?,
                Outcome::Completed => canvas.text(&took, (FULL, y), PLAIN.right())?,
                outcome => {
                    canvas.block((x(span.end_ns) - 1.0, y - 8.0), (3.0, 16.0), RED)?;
                    let pen = Pen { color: RED, ..PLAIN.right() };
                    canvas.text(&format!("{} · {took}", figures::outcome(outcome)), (FULL, y), pen)?;
                }
            }
        }
        canvas.line([(x(trace.end_ns), top), (x(trace.end_ns), bottom + 2.0)], 1.0, INK)?;
        canvas.text("request ends", (x(trace.end_ns), bottom + ROW * 0.6), QUIET.centred())?;
        if hidden > 0 {
            canvas.text(&format!("and {}", counted(hidden as u64, "more task")), (0.0, bottom + ROW * 0.6), QUIET)?;
        }
        Ok(())
    })
}
