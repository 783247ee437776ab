//! Reads a column of dates and times of day, in one spelling throughout.

use std::path::Path;

use jiff::{
    Timestamp,
    civil::{Date, DateTime, Time},
    fmt::{rfc2822, strtime},
};

use super::sheet::{Column, diagnostic_at};
use crate::base::{
    diagnostic::Diagnostic,
    text::shorten,
    units::{DAY, MINUTE},
};

const DATES: [&str; 14] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%m/%d/%Y",
    "%d/%m/%Y",
    "%m-%d-%Y",
    "%d-%m-%Y",
    "%d-%b-%Y",
    "%d %b %Y",
    "%b %d, %Y",
    "%d %B %Y",
    "%B %d, %Y",
    "",
];
const TIMES: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];

/// Times with no zone are read as UTC: only the gaps between rows matter.
fn since_epoch(civil: DateTime) -> i128 {
    civil.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0)).as_nanos()
}

fn standard(cell: &str) -> Option<i128> {
    let zoned = |cell: &str| cell.parse::<Timestamp>().ok().map(Timestamp::as_nanosecond);
    let cell = cell.trim_end_matches(" UTC");
    let mail = || Some(rfc2822::parse(cell).ok()?.timestamp().as_nanosecond());
    cell.parse()
        .ok()
        .filter(|_| !has_offset(cell))
        .map(since_epoch)
        .or_else(|| zoned(cell))
        .or_else(|| zoned(&cell.replace(" +", "+").replace(" -", "-")))
        .or_else(mail)
}

fn has_offset(cell: &str) -> bool {
    cell.split_once(':').is_some_and(|(_, time)| time.contains(['+', '-']))
}

fn spelled(format: &str, cell: &str) -> Option<i128> {
    let fields = strtime::parse(format, cell).ok()?;
    let date = if format.contains("%Y") { fields.to_date().ok()? } else { Date::constant(2000, 1, 1) };
    // A two-digit year is this century's, which keeps leap days right.
    let date = if date.year() < 100 { date.with().year(date.year() + 2000).build().ok()? } else { date };
    let time: Time = fields.to_time().ok()?;
    Some(since_epoch(date.to_datetime(time)))
}

/// Times of day pass midnight if they are in order, either way, and the gap there is like the others or short.
/// Otherwise they are all of one day, as in several hosts' logs end to end.
fn cross_midnights(stamps: &mut [i128]) {
    let [day, hour, jitter] = [DAY, 60 * MINUTE, 10 * MINUTE].map(i128::from);
    let shortest = |step: i128| (step + day / 2).rem_euclid(day) - day / 2;
    let steps = || stamps.windows(2).map(|pair| pair[1] - pair[0]);
    let longest = steps().map(i128::abs).filter(|&gap| gap <= day / 2).fold(hour, i128::max);
    let fits = |way: i128| steps().all(|step| (-jitter..=longest).contains(&(way * shortest(step))));
    if fits(1) || fits(-1) {
        for index in 1..stamps.len() {
            stamps[index] = stamps[index - 1] + shortest(stamps[index] - stamps[index - 1]);
        }
    }
}

/// Nanoseconds since the earliest cell.
pub fn offsets(path: &Path, column: &Column) -> Result<Vec<u64>, Diagnostic> {
    let mut furthest = column.cells().next().unwrap_or_default();
    let mut read_all = |read: &dyn Fn(&str) -> Option<i128>, has_date: bool| {
        let stamps = column.cells().map(|cell| read(cell.0).ok_or(cell)).collect::<Result<Vec<_>, _>>();
        let mut stamps =
            stamps.map_err(|failed| furthest = std::cmp::max_by_key(furthest, failed, |cell| cell.1)).ok()?;
        if !has_date {
            cross_midnights(&mut stamps);
        }
        let first = *stamps.iter().min()?;
        Some(stamps.into_iter().map(|stamp| u64::try_from(stamp - first).unwrap_or(u64::MAX)).collect::<Vec<_>>())
    };
    if let Some(offsets) = read_all(&standard, true) {
        return Ok(offsets);
    }
    let joined = |date: &'static str| {
        TIMES.iter().flat_map(move |time| [" ", ", "].map(|gap| format!("{date}{gap}{time}").trim().to_owned()))
    };
    // `%Y` takes two digits too, so a leading year must be a whole one to count.
    let year_leads =
        column.cells().next().is_some_and(|(cell, _)| cell.bytes().take_while(u8::is_ascii_digit).count() == 4);
    let formats = DATES.into_iter().filter(|date| date.starts_with("%Y") == year_leads).flat_map(joined);
    let mut readings: Vec<_> =
        formats.filter_map(|format| read_all(&|cell| spelled(&format, cell), format.contains("%Y"))).collect();
    readings.dedup();
    let hint = "write times as in 2027-01-31 09:15:00.250";
    let (cell, line) = furthest;
    match (readings.pop(), readings.is_empty()) {
        (Some(offsets), true) => Ok(offsets),
        (Some(_), false) => Err(diagnostic_at(
            path,
            line,
            format!("`{cell}` is ambiguous: the day or the month could come first"),
            hint,
        )),
        (None, _) => Err(diagnostic_at(
            path,
            line,
            format!("`{}` is not a time, or not spelled like the others", shorten(cell, 60)),
            hint,
        )),
    }
}
