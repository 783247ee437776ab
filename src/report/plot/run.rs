//! The plots of a run that have two axes. Each is `None` when there is nothing to draw.

use super::{
    axis::Axis,
    canvas::{AMBER, BLUE, PALE, Point, RED, SERIES, Svg, VIOLET},
    chart::{Band, Chart, Mark},
};
use crate::{
    record::Latencies,
    result::{DepthRow, IntervalRow, RunResult},
};

const TIME: &str = "latency_ms";
/// Fewer events than this to a point of the timeline would show mostly chance.
const EVENTS_A_POINT: u64 = 12;
const FEWEST_POINTS: usize = 16;

/// Latency against percentile, with each further nine as wide as the last. A curve ends where its samples do.
pub fn percentiles(curves: &[(&str, &RunResult, &str)]) -> Option<Svg> {
    const STEPS: u32 = 120;
    const MOST_NINES: f64 = 5.0;
    let curve = |&(label, result, key): &(_, &RunResult, &str)| {
        let latencies = Latencies::<3>::restore(result.histograms.get(key)?)?;
        let nines = (latencies.count() as f64).log10().clamp(0.3, MOST_NINES);
        let places: Vec<_> = (0..=STEPS).map(|step| nines * f64::from(step) / f64::from(STEPS)).collect();
        let mut quantiles: Vec<_> = places.iter().map(|nines| 1.0 - 10_f64.powf(-nines)).collect();
        // Unless it is cut off at the most nines, the curve ends on the slowest request.
        if let Some(last) = quantiles.last_mut()
            && nines < MOST_NINES
        {
            *last = 1.0;
        }
        Some((label, places.into_iter().zip(latencies.quantiles_ms(&quantiles)).collect::<Vec<Point>>()))
    };
    let curves: Vec<_> =
        curves.iter().zip(SERIES).filter_map(|(wanted, color)| Some((curve(wanted)?, color))).collect();
    let points = || curves.iter().flat_map(|((_, points), _)| points);
    let end = points().map(|point| point.0).reduce(f64::max)?;
    let names = [(2_f64.log10(), "p50"), (1.0, "p90"), (2.0, "p99"), (3.0, "p99.9"), (4.0, "p99.99"), (5.0, "p99.999")];
    let ticks = names.into_iter().filter(|(nines, _)| *nines <= end).map(|(nines, name)| (nines, name.to_owned()));
    let x = Axis { range: 0.0..end, ticks: ticks.collect() };
    let mut chart = Chart::new(x, "percentile", Axis::over(points().map(|point| point.1), TIME));
    for ((label, points), color) in curves {
        chart.add(label, color, Mark::Line(points.into_iter().map(Some).collect()));
    }
    Some(chart.draw())
}

fn by_depth(result: &RunResult, value: impl Fn(&DepthRow) -> Option<f64>) -> Vec<Point> {
    result.depths.iter().enumerate().filter_map(|(place, row)| Some((place as f64, value(row)?))).collect()
}

fn depth_chart(result: &RunResult, tallest: &[Point], key: &str) -> Option<Chart> {
    let labels = result.depths.iter().map(|row| row.depth.map_or("?".to_owned(), |depth| depth.to_string()));
    let y = Axis::over(tallest.iter().map(|point| point.1), key);
    tallest.iter().any(|point| point.1 > 0.0).then(|| Chart::new(Axis::of_labels(labels.collect()), "depth", y))
}

/// Half of a place's width that its columns take: less when there are few, so that they don't become slabs.
fn column_reach(result: &RunResult) -> f64 {
    (0.09 * result.depths.len() as f64).min(0.34)
}

pub fn latency_by_depth(result: &RunResult) -> Option<Svg> {
    let (p99, reach) = (by_depth(result, |depth| depth.row.latency_ms.p99), column_reach(result));
    let mut chart = depth_chart(result, &p99, TIME)?;
    chart.add("p50", BLUE, Mark::Columns(by_depth(result, |depth| depth.row.latency_ms.p50), (-reach, -0.005)));
    chart.add("p99", AMBER, Mark::Columns(p99, (0.005, reach)));
    Some(chart.draw())
}

pub fn cost_by_depth(result: &RunResult) -> Option<Svg> {
    let (spent, reach) = (by_depth(result, |depth| depth.row.bill.usd), column_reach(result));
    let mut sum = 0.0;
    let running = spent.iter().map(|&(place, usd)| {
        sum += usd;
        (place, sum)
    });
    let running: Vec<_> = running.collect();
    let mut chart = depth_chart(result, &running, "usd")?;
    let at_least = if result.cost.bill.usd_partial { ", at least" } else { "" };
    chart.add(&format!("at this depth{at_least}"), BLUE, Mark::Columns(spent, (-reach, -0.005)));
    chart.add(&format!("down to it{at_least}"), PALE, Mark::Columns(running, (0.005, reach)));
    Some(chart.draw())
}

/// The timeline in stretches of enough events, each with its middle in milliseconds.
fn stretches(result: &RunResult) -> impl Iterator<Item = (f64, &[IntervalRow])> {
    let (rows, width) = (&result.timeline.intervals, result.timeline.interval_s * 1e3);
    let points = ((result.requests.offered / EVENTS_A_POINT) as usize).max(FEWEST_POINTS);
    let each = rows.len().div_ceil(points).max(1);
    rows.chunks(each)
        .enumerate()
        .map(move |(index, rows)| (((index * each) as f64 + rows.len() as f64 / 2.0) * width, rows))
}

fn over_time(
    result: &RunResult,
    key: &str,
    lines: Vec<(&str, plotters::style::RGBColor, Vec<Option<Point>>)>,
) -> Option<Svg> {
    const MOST_FAULTS: usize = 50;
    let end = result.timeline.intervals.len() as f64 * result.timeline.interval_s * 1e3;
    let values = || lines.iter().flat_map(|(.., points)| points).flatten().map(|point| point.1);
    let top = values().reduce(f64::max).filter(|top| *top > 0.0)?;
    // Faults' labels go above the lines.
    let room = 1.0 + 0.1 * result.faults.len().min(4) as f64;
    let mut chart = Chart::new(Axis::up_to(end, TIME), "time into the run", Axis::over([top * room], key));
    let bands = result.faults.iter().filter(|fault| fault.from_s * 1e3 < end).take(MOST_FAULTS).map(|fault| Band {
        from: fault.from_s * 1e3,
        to: fault.to_s.map_or(end, |to| to * 1e3),
        label: format!("{}: {}", fault.agent, fault.what),
        color: VIOLET,
    });
    chart.bands = bands.collect();
    for (label, color, points) in lines {
        chart.add(label, color, Mark::Line(points));
    }
    Some(chart.draw())
}

pub fn rates_over_time(result: &RunResult) -> Option<Svg> {
    let rate = |number: fn(&IntervalRow) -> u64| {
        let point = |(middle, rows): (f64, &[IntervalRow])| {
            let events: f64 = rows.iter().map(|row| number(row) as f64).sum();
            Some((middle, events / (rows.len() as f64 * result.timeline.interval_s)))
        };
        stretches(result).map(point).collect()
    };
    let mut lines = vec![("offered", PALE, rate(|row| row.offered)), ("completed", BLUE, rate(|row| row.completed))];
    if result.timeline.intervals.iter().any(|row| row.unsuccessful > 0) {
        lines.push(("unsuccessful", RED, rate(|row| row.unsuccessful)));
    }
    over_time(result, "throughput_per_s", lines)
}

/// The latencies of the requests that completed in some intervals.
pub fn merged(rows: &[IntervalRow]) -> Latencies<2> {
    let mut all = Latencies::default();
    for some in rows.iter().filter_map(|row| Latencies::restore(row.histogram.as_ref()?)) {
        all.merge(&some);
    }
    all
}

pub fn latency_over_time(result: &RunResult) -> Option<Svg> {
    let found: Vec<_> = stretches(result).map(|(middle, rows)| (middle, merged(rows).percentiles())).collect();
    let p50 = found.iter().map(|(middle, latency)| Some((*middle, latency.p50?))).collect();
    let p99 = found.iter().map(|(middle, latency)| Some((*middle, latency.p99?))).collect();
    over_time(result, TIME, vec![("p50", BLUE, p50), ("p99", AMBER, p99)])
}
