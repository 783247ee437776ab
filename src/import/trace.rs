//! Reads a trace: when requests arrived, and how many tokens each had.

use std::path::Path;

use super::{
    dates, numbers, read_data,
    sheet::{self, Column, Holds, diagnostic_at, named, plain},
};
use crate::base::{
    diagnostic::Diagnostic,
    limits,
    units::{MICROSECOND, MILLISECOND, Nanos, SECOND},
};

/// One arrival of a recorded workload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TraceRow {
    pub at: Nanos,
    pub tokens_in: u32,
    pub tokens_out: u32,
}

const TIME_NAMES: [&str; 13] = [
    "timestamp",
    "arrivaltime",
    "arrivedat",
    "arrival",
    "time",
    "datetime",
    "starttime",
    "start",
    "createdat",
    "offset",
    "ts",
    "at",
    "t",
];
const INPUT_NAMES: [&str; 7] =
    ["tokensin", "inputtokens", "prompttokens", "contexttokens", "inputlength", "requesttokens", "numprefilltokens"];
const OUTPUT_NAMES: [&str; 7] = [
    "tokensout",
    "outputtokens",
    "completiontokens",
    "generatedtokens",
    "outputlength",
    "responsetokens",
    "numdecodetokens",
];

/// What the user says of a trace whose columns have unusual names.
#[derive(Default)]
pub struct TraceLayout<'a> {
    pub time: Option<&'a str>,
    pub tokens_in: Option<&'a str>,
    pub tokens_out: Option<&'a str>,
    /// Nanoseconds in one unit of a bare number.
    pub unit: Option<f64>,
}

/// The rows in order of time, the first at zero.
pub fn read_trace(path: &Path, layout: &TraceLayout<'_>) -> Result<Vec<TraceRow>, Diagnostic> {
    let text = read_data(path)?;
    let exact = named(layout.time, &TIME_NAMES);
    let with_unit = |header: &str| {
        numbers::header_unit(header).filter(|_| layout.time.is_none())?;
        TIME_NAMES[..11].iter().position(|name| plain(header).starts_with(name))
    };
    let time = |header: &str| exact(header).or_else(|| with_unit(header));
    let wanted: [sheet::Matcher<'_>; 3] =
        [&time, &named(layout.tokens_in, &INPUT_NAMES), &named(layout.tokens_out, &OUTPUT_NAMES)];
    let columns = sheet::columns(path, &text, &wanted, Holds::Figures)?.unwrap_or_default();
    let [Some(time), tokens_in, tokens_out] = &columns[..] else {
        let hint = "head it `timestamp`, or write trace = { file = \"…\", time = \"COLUMN\" }";
        return Err(diagnostic_at(path, 1, "there is no column of arrival times", hint));
    };
    for (name, column) in [(layout.tokens_in, tokens_in), (layout.tokens_out, tokens_out)] {
        if let (Some(name), None) = (name, column) {
            return Err(diagnostic_at(path, 1, format!("there is no column `{name}`"), "check its spelling"));
        }
    }

    let unit = layout.unit.or_else(|| numbers::header_unit(&time.header));
    let offsets = offsets(path, time, unit, unit_of_known_set(&text, time))?;
    let mut rows: Vec<_> = offsets.into_iter().map(|at| TraceRow { at, ..TraceRow::default() }).collect();
    if rows.is_empty() {
        return Err(diagnostic_at(path, 1, "the trace has no rows", "add one row for each request"));
    }
    fill_tokens(path, tokens_in.as_ref(), rows.iter_mut().map(|row| &mut row.tokens_in))?;
    fill_tokens(path, tokens_out.as_ref(), rows.iter_mut().map(|row| &mut row.tokens_out))?;
    rows.sort_by_key(|row| row.at);
    Ok(rows)
}

/// Mooncake's traces count milliseconds and Qwen-Bailian's seconds, under the same names. Only all the keys tell them apart.
fn unit_of_known_set(text: &str, time: &Column) -> Option<f64> {
    let keys = sheet::first_keys(text);
    let has = |names: &[&str]| names.iter().all(|name| keys.iter().any(|key| plain(key) == *name));
    if !has(&["timestamp", "inputlength", "outputlength", "hashids"]) {
        None
    } else if has(&["chatid", "parentchatid"]) {
        Some(SECOND as f64)
    } else {
        let is_whole = time.cells().all(|(cell, _)| cell.parse::<f64>().is_ok_and(|time| time.fract() == 0.0));
        (keys.len() == 4 && is_whole).then_some(MILLISECOND as f64)
    }
}

fn offsets(path: &Path, column: &Column, unit: Option<f64>, customary: Option<f64>) -> Result<Vec<u64>, Diagnostic> {
    if column.cells().next().is_some_and(|(cell, _)| cell.contains(':')) {
        return dates::offsets(path, column);
    }
    let mut times = Vec::new();
    for cell in numbers::quantities(path, column, false)? {
        let (quantity, line) = cell?;
        let quantity = quantity
            .ok_or_else(|| diagnostic_at(path, line, "the row has no time", "give it one, or remove the row"))?;
        times.push(numbers::time(path, line, quantity, unit.or_else(|| epoch_unit(quantity.0)).or(customary))?);
    }
    let first = times.iter().copied().fold(f64::INFINITY, f64::min);
    // Floats hold a Unix time to a quarter of a microsecond, so the gaps are rounded to whole ones.
    let grain = if first > 1e17 { MICROSECOND as f64 } else { 1.0 };
    Ok(times.into_iter().map(|time| (((time - first) / grain).round() * grain) as u64).collect())
}

/// The unit in which a number is a Unix time between 2001 and 2096.
fn epoch_unit(number: f64) -> Option<f64> {
    [SECOND, MILLISECOND, MICROSECOND, 1]
        .into_iter()
        .map(|unit| unit as f64)
        .find(|unit| (1e18..4e18).contains(&(number * unit)))
}

fn fill_tokens<'a>(
    path: &Path,
    column: Option<&Column>,
    slots: impl Iterator<Item = &'a mut u32>,
) -> Result<(), Diagnostic> {
    let Some(column) = column else { return Ok(()) };
    for (cell, slot) in numbers::quantities(path, column, true)?.zip(slots) {
        match cell? {
            (Some((count, "")), _) if count.fract() == 0.0 && count <= limits::TOKENS as f64 => *slot = count as u32,
            (_, line) => {
                return Err(diagnostic_at(
                    path,
                    line,
                    format!("`{}` needs a whole number of tokens", column.header),
                    "correct or remove the row",
                ));
            }
        }
    }
    Ok(())
}
