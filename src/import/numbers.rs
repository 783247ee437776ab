//! Reads a column of numbers, with a decimal point or a decimal comma.

use std::path::Path;

use super::{
    quantity::{parse_time, split_unit},
    sheet::{Column, diagnostic_at, plain},
};
use crate::base::{
    diagnostic::Diagnostic,
    text::shorten,
    units::{MICROSECOND, MILLISECOND, MINUTE, SECOND},
};

/// The nanoseconds in the unit that a header ends with, as `latency_ms` and `Time (s)` do.
pub fn header_unit(header: &str) -> Option<f64> {
    let mut words = header.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let last = words.next_back()?;
    let camel_tail = last
        .rfind(char::is_uppercase)
        .filter(|_| last.contains(char::is_lowercase))
        .map_or(last, |start| &last[start..]);
    let unit = match plain(camel_tail).as_str() {
        "ns" | "nanos" | "nanoseconds" => 1,
        "us" | "µs" | "micros" | "microseconds" => MICROSECOND,
        "ms" | "msec" | "millis" | "milliseconds" => MILLISECOND,
        "s" | "sec" | "secs" | "seconds" => SECOND,
        "min" | "minutes" => MINUTE,
        _ => return None,
    };
    Some(unit as f64)
}

/// Whether `mark` could be a thousands separator here, as in 1,234,567.
pub fn could_group(digits: &str, mark: char) -> bool {
    let mut groups = digits.split(mark);
    let first = groups.next().unwrap_or_default();
    (1..=3).contains(&first.len()) && !first.starts_with('0') && groups.all(|group| group.len() == 3)
}

/// The decimal mark that one cell proves, if it proves one.
fn proven_mark(digits: &str) -> Option<char> {
    let other = |mark| if mark == '.' { ',' } else { '.' };
    let last = digits.chars().rfind(|c| matches!(c, '.' | ','))?;
    if digits.matches(last).count() > 1 {
        Some(other(last))
    } else {
        (digits.contains(other(last)) || !could_group(digits, last)).then_some(last)
    }
}

/// The column's decimal mark. `None` means that it has none, so that both marks group thousands.
fn decimal_mark(path: &Path, column: &Column, whole: bool) -> Result<Option<char>, Diagnostic> {
    let mut amounts = column.cells().map(|(cell, line)| (split_unit(cell).0, line));
    if let Some(mark) = amounts.clone().find_map(|(digits, _)| proven_mark(digits)) {
        return Ok(Some(mark));
    }
    if whole && !amounts.clone().all(|(digits, _)| digits.ends_with(".000") || digits.is_empty()) {
        return Ok(None);
    }
    match amounts.find(|(digits, _)| digits.contains(',')) {
        Some((digits, line)) => {
            let what = format!("`{digits}` is ambiguous: its comma could mark decimals or thousands");
            Err(diagnostic_at(path, line, what, "use a decimal point and no thousands separator"))
        }
        None => Ok(Some('.')),
    }
}

/// A cell's number, and the unit after it.
pub type Quantity<'a> = (f64, &'a str);

/// Every cell as a number that is not negative, with its line. Empty cells give `None`.
pub fn quantities<'a>(
    path: &'a Path,
    column: &'a Column,
    whole: bool,
) -> Result<impl Iterator<Item = Result<(Option<Quantity<'a>>, usize), Diagnostic>>, Diagnostic> {
    let mark = decimal_mark(path, column, whole)?;
    Ok(column.cells().map(move |(cell, line)| {
        if cell.is_empty() {
            return Ok((None, line));
        }
        let (digits, unit) = split_unit(cell);
        match parse(digits, mark) {
            Some(number) if number.is_finite() && number >= 0.0 => Ok((Some((number, unit)), line)),
            _ => Err(diagnostic_at(
                path,
                line,
                format!("`{}` is not a number from zero up", shorten(cell, 40)),
                "correct or remove the row",
            )),
        }
    }))
}

fn parse(digits: &str, mark: Option<char>) -> Option<f64> {
    if digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return digits.parse().ok();
    }
    let (whole, fraction) = mark.and_then(|mark| digits.split_once(mark)).unwrap_or((digits, ""));
    let grouping = whole.chars().find(|c| matches!(c, '.' | ',' | '\'' | '’' | '_') || c.is_whitespace());
    let whole = match grouping {
        Some(grouping) if could_group(whole, grouping) => whole.replace(grouping, ""),
        Some(_) => return None,
        None => whole.to_owned(),
    };
    if fraction.is_empty() { whole.parse().ok() } else { format!("{whole}.{fraction}").parse().ok() }
}

/// A cell's time in nanoseconds, by its own unit or else the column's.
pub fn time(
    path: &Path,
    line: usize,
    (amount, unit): Quantity<'_>,
    column_unit: Option<f64>,
) -> Result<f64, Diagnostic> {
    let scale = match unit {
        "" if amount == 0.0 => Some(0.0),
        "" => column_unit,
        _ => Some(parse_time(&format!("1{unit}")).map_err(|diagnostic| {
            diagnostic_at(path, line, format!("`{unit}` is not a unit of time"), diagnostic.hint)
        })? as f64),
    };
    let hint = "add unit = \"ms\", \"s\" or, for a spreadsheet's serial dates, \"d\" beside the file's name; or end the column's header with _ms or _s";
    scale
        .map(|scale| amount * scale)
        .ok_or_else(|| diagnostic_at(path, line, format!("the time {amount} has no unit"), hint))
}
