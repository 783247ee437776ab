//! Reads measured values to draw from: one on each line, or a column of a table.

use std::path::Path;

use super::{
    numbers,
    quantity::{parse_size, split_unit},
    read_data,
    sheet::{self, Column, Holds, diagnostic_at, named, plain},
};
use crate::base::diagnostic::Diagnostic;

const TIME_NAMES: [&str; 5] = ["latency", "duration", "elapsed", "responsetime", "work"];
const COUNT_NAMES: [&str; 6] = ["tokens", "count", "bytes", "size", "value", "sample"];

/// Times come back in nanoseconds. `unit` is that of bare numbers.
pub fn read_samples(
    path: &Path,
    chosen: Option<&str>,
    unit: Option<f64>,
    are_times: bool,
) -> Result<Vec<f64>, Diagnostic> {
    let text = read_data(path)?;
    let names: &[&str] = if are_times { &TIME_NAMES } else { &COUNT_NAMES };
    let exact = named(chosen, &[]);
    // A title may start with a column's name too, but runs on.
    let likely = |header: &str| {
        names.iter().position(|name| {
            plain(header).strip_prefix(name).is_some_and(|rest| rest.is_empty() || numbers::header_unit(rest).is_some())
        })
    };
    let wanted = |header: &str| if chosen.is_some() { exact(header) } else { likely(header) };
    let column = match (
        sheet::columns(path, &text, &[&wanted], Holds::Figures)?.and_then(|mut found| found.remove(0)),
        chosen,
    ) {
        (Some(column), _) => column,
        (None, Some(name)) => {
            return Err(diagnostic_at(path, 1, format!("there is no column `{name}`"), "check its spelling"));
        }
        (None, None) => bare_lines(path, &text)?,
    };
    let unit = unit.or_else(|| numbers::header_unit(&column.header));
    let mut values = Vec::new();
    for cell in numbers::quantities(path, &column, !are_times)? {
        let (Some(quantity), line) = cell? else { continue };
        values.push(if are_times {
            numbers::time(path, line, quantity, unit)?.round()
        } else {
            parse_size(&format!("{}{}", quantity.0, quantity.1))
                .map_err(|diagnostic| diagnostic_at(path, line, diagnostic.what, diagnostic.hint))?
        });
    }
    if values.is_empty() {
        return Err(diagnostic_at(path, 1, "the file has no samples", "put one value on each line"));
    }
    Ok(values)
}

/// One value on each line, below any title and header.
fn bare_lines(path: &Path, text: &str) -> Result<Column, Diagnostic> {
    let is_value = |cell: &str| split_unit(cell).0.starts_with(|c: char| c.is_ascii_digit() || c == '-' || c == '.');
    let mut column = Column::default();
    let mut started = false;
    for (index, line) in text.lines().flat_map(|line| line.split('\r')).enumerate() {
        let cell = line.trim().trim_end_matches([',', ';']).trim_matches('"');
        if cell.is_empty() || cell.starts_with('#') {
            continue;
        }
        if !started
            && is_value(cell)
            && column.header.contains([',', ';', '\t', '|'])
            && cell.contains([',', ';', '\t', '|'])
        {
            return Err(diagnostic_at(
                path,
                index + 1,
                "the file has several columns",
                "add column = \"NAME\" beside `samples`",
            ));
        }
        started |= is_value(cell);
        if started { column.push(cell, index + 1) } else { cell.clone_into(&mut column.header) }
    }
    Ok(column)
}
