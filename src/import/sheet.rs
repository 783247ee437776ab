//! Picks columns out of CSV or JSON Lines, whatever the separator and whatever stands above the header.

use std::path::Path;

use serde_json::{Value, value::RawValue};

use super::{
    numbers::header_unit,
    summaries::{Label, are_summaries},
};
use crate::base::{diagnostic::Diagnostic, text::shorten};

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// How far down the header may be.
const HEADER_SEARCH_ROWS: usize = 30;

/// A table of figures may have a row of units below its header, and rows that sum it up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holds {
    Figures,
    Words,
}

/// One column's cells, end to end in one string so that a million rows stay small.
#[derive(Default)]
pub struct Column {
    pub header: String,
    text: String,
    /// Each cell's end in `text`, and its line in the file.
    ends: Vec<(u32, u32)>,
}

impl Column {
    pub fn push(&mut self, cell: &str, line: usize) {
        self.text.push_str(cell.trim());
        self.ends.push((self.text.len() as u32, line as u32));
    }

    /// `places` are in order.
    fn remove(&mut self, places: impl Iterator<Item = usize>) {
        let (mut kept, mut places) = (Self::default(), places.peekable());
        let cells = self.cells().enumerate().filter(|(place, _)| places.next_if_eq(place).is_none());
        for (_, (cell, line)) in cells {
            kept.push(cell, line);
        }
        (self.text, self.ends) = (kept.text, kept.ends);
    }

    /// Each cell with its line.
    pub fn cells(&self) -> impl Iterator<Item = (&str, usize)> + Clone {
        let starts = std::iter::once(0).chain(self.ends.iter().map(|&(end, _)| end));
        starts.zip(&self.ends).map(|(start, &(end, line))| (&self.text[start as usize..end as usize], line as usize))
    }
}

/// Says whether a header names a wanted column; a lower rank is a better match.
pub type Matcher<'a> = &'a dyn Fn(&str) -> Option<usize>;

/// A header reduced to its letters and digits, in lower case.
pub fn plain(header: &str) -> String {
    header.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Ranks a header by its place among `names`, unless the user has named the column.
pub fn named<'a>(chosen: Option<&'a str>, names: &'a [&'a str]) -> impl Fn(&str) -> Option<usize> + 'a {
    move |header| match chosen {
        Some(name) => (plain(name) == plain(header)).then_some(0),
        None => names.iter().position(|name| *name == plain(header)),
    }
}

pub fn diagnostic_at(path: &Path, line: usize, what: impl AsRef<str>, hint: impl Into<String>) -> Diagnostic {
    Diagnostic::new(format!("{}:{line}: {}", path.display(), what.as_ref()), hint)
}

/// What follows any comment lines at the top.
fn below_comments(text: &str) -> &str {
    let is_comment = |line: &&str| line.trim().is_empty() || line.starts_with('#') || line.starts_with("//");
    &text[text.split_inclusive('\n').take_while(is_comment).map(str::len).sum::<usize>()..]
}

pub fn is_json(text: &str) -> bool {
    let mut start = below_comments(text).chars().filter(|c| !c.is_whitespace());
    matches!((start.next(), start.next()), (Some('{'), Some('"')) | (Some('['), Some('{' | '"' | '0'..='9')))
}

/// The keys of the first row of JSON.
pub fn first_keys(text: &str) -> Vec<String> {
    let rows = below_comments(text).trim_start().trim_start_matches('[');
    let first = serde_json::Deserializer::from_str(rows).into_iter::<serde_json::Map<_, _>>().next();
    first.and_then(Result::ok).into_iter().flatten().map(|(key, _)| key).collect()
}

/// The wanted columns, in order. `None` if no row is a header with the first of them.
pub fn columns(
    path: &Path,
    text: &str,
    wanted: &[Matcher<'_>],
    holds: Holds,
) -> Result<Option<Vec<Option<Column>>>, Diagnostic> {
    if is_json(text) { json_columns(path, text, wanted) } else { csv_columns(path, text, wanted, holds) }
}

fn best<'a>(matcher: Matcher<'_>, headers: impl Iterator<Item = &'a str>) -> Option<(usize, &'a str)> {
    let ranked = headers.enumerate().filter_map(|(index, header)| Some((matcher(header)?, index, header)));
    ranked.min().map(|(_, index, header)| (index, header))
}

fn rows(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(separator).from_reader(text.as_bytes())
}

fn is_units(record: &csv::StringRecord, first: usize) -> bool {
    let is_unit = |cell: &str| header_unit(cell).is_some() || ["", "tokens", "bytes", "utc"].contains(&&*plain(cell));
    !record.as_slice().contains(|c: char| c.is_ascii_digit()) && record.get(first).is_some_and(is_unit)
}

/// Whether a cell with line breaks comes of two stray quotes. `raw` is the record as the file has it.
fn swallows_rows(raw: &str, record: &csv::StringRecord, width: usize, separator: u8, holds: Holds) -> bool {
    let is_stray = |cell: &str| {
        // A quote that is meant to close a cell stands at its end.
        let is_well_quoted = raw.contains(&format!("\"{}\"", cell.replace('"', "\"\"")));
        // Two strays can pass for a pair, but then the lines between them are rows of figures.
        let is_row = |line: &str| {
            line.bytes().filter(|&byte| byte == separator).count() + 1 >= width
                && line
                    .split(char::from(separator))
                    .zip(record)
                    .any(|(cell, first)| is_figure(cell) && is_figure(first))
        };
        !is_well_quoted || (holds == Holds::Figures || width > 1) && cell.lines().skip(1).all(is_row)
    };
    record.iter().any(|cell| cell.trim_end().contains('\n') && is_stray(cell))
}

fn is_figure(cell: &str) -> bool {
    cell.trim_start().starts_with(|c: char| c.is_ascii_digit())
}

fn csv_columns(
    path: &Path,
    text: &str,
    wanted: &[Matcher<'_>],
    holds: Holds,
) -> Result<Option<Vec<Option<Column>>>, Diagnostic> {
    let header_under = |separator: u8| {
        let records = rows(text, separator).into_records().take(HEADER_SEARCH_ROWS).map_while(Result::ok).enumerate();
        let headers = records.filter(|(_, record)| best(wanted[0], record.iter()).is_some());
        let found = |record: &csv::StringRecord| {
            wanted.iter().filter(|matcher| best(**matcher, record.iter()).is_some()).count()
        };
        // A title can hold a column's name too, so the fullest row wins, and then the first.
        headers
            .map(|(row, record)| ((found(&record), record.len()), row, separator, record))
            .reduce(|a, b| if b.0 > a.0 { b } else { a })
    };
    let Some((_, row, separator, header)) =
        SEPARATORS.into_iter().filter_map(header_under).reduce(|a, b| if b.0 > a.0 { b } else { a })
    else {
        return Ok(None);
    };
    // With one column, a comma is part of the value.
    let lone = header.len() == 1;
    let mut picked: Vec<_> = wanted
        .iter()
        .map(|matcher| {
            best(*matcher, header.iter())
                .map(|(index, name)| (index, Column { header: name.trim().to_owned(), ..Column::default() }))
        })
        .collect();
    let mut reader = rows(text, if lone { 0 } else { separator });
    let mut record = csv::StringRecord::new();
    let mut lines = LineCounter::default();
    let (mut taken, mut labelled) = (0, Vec::new());
    for index in 0.. {
        let more = reader.read_record(&mut record);
        let start = record.position().map_or(0, |position| position.byte() as usize);
        let line = lines.at(text, start);
        if !more.map_err(|error| diagnostic_at(path, line, error.to_string(), "save it as CSV again"))? {
            break;
        }
        let runs_to_the_end = reader.position().byte() as usize == text.len() && !text.trim_end().ends_with('"');
        if runs_to_the_end && record.iter().next_back().is_some_and(|cell| cell.contains('\n')) {
            return Err(diagnostic_at(path, line, "a quote is never closed", "close it, or remove it"));
        }
        let end = reader.position().byte() as usize;
        if index > row
            && swallows_rows(&text[start..end], &record, header.len(), if lone { 0 } else { separator }, holds)
        {
            let what =
                "a quote that opens a cell here is closed only on a later line, so the rows between would be lost";
            return Err(diagnostic_at(path, line, what, "remove the stray quote, or double it"));
        }
        if index <= row || record.iter().all(|cell| cell.trim().is_empty()) || record == header {
            continue;
        }
        if record.iter().skip(header.len()).any(|cell| !cell.trim().is_empty()) {
            let what = format!("the row has {} cells and the header {}", record.len(), header.len());
            return Err(diagnostic_at(
                path,
                line,
                what,
                format!("put quotes around a value that holds `{}`", char::from(separator)),
            ));
        }
        if holds == Holds::Figures {
            if taken == 0 && picked[0].as_ref().is_some_and(|(first, _)| is_units(&record, *first)) {
                for (index, column) in picked.iter_mut().flatten() {
                    let unit = record.get(*index).filter(|cell| header_unit(cell).is_some());
                    if unit.and_then(header_unit).zip(header_unit(&column.header)).is_some_and(|(a, b)| a != b) {
                        let what = format!("the unit is not the one in the header `{}`", column.header);
                        return Err(diagnostic_at(path, line, what, "keep one of the two"));
                    }
                    column.header.extend(unit.map(|unit| format!(" ({})", unit.trim())));
                }
                continue;
            }
            let first = record.iter().map(str::trim).find(|cell| !cell.is_empty());
            labelled.extend(first.and_then(Label::of).map(|label| (taken, label)));
        }
        taken += 1;
        for (index, column) in picked.iter_mut().flatten() {
            column.push(record.get(*index).unwrap_or_default(), line);
        }
    }
    if let Some((_, first)) = &picked[0]
        && are_summaries(path, first, &labelled)?
    {
        for (_, column) in picked.iter_mut().flatten() {
            column.remove(labelled.iter().map(|(place, _)| *place));
        }
    }
    Ok(Some(picked.into_iter().map(|found| found.map(|(_, column)| column)).collect()))
}

/// Turns rising byte offsets into the lines of the text that follows them.
#[derive(Default)]
struct LineCounter {
    offset: usize,
    passed: usize,
}

impl LineCounter {
    fn at(&mut self, text: &str, offset: usize) -> usize {
        let rest = &text.as_bytes()[offset.max(self.offset)..];
        let start = text.len() - rest.trim_ascii_start().len();
        self.passed += memchr::memchr_iter(b'\n', &text.as_bytes()[self.offset..start]).count();
        self.offset = start;
        self.passed + 1
    }
}

fn json_columns(path: &Path, text: &str, wanted: &[Matcher<'_>]) -> Result<Option<Vec<Option<Column>>>, Diagnostic> {
    let mut columns: Vec<Column> = wanted.iter().map(|_| Column::default()).collect();
    let body = below_comments(text);
    let mut lines = LineCounter::default();
    let above = lines.at(text, text.len() - body.len()) - 1;
    let bad_json = |line: usize, error: &serde_json::Error| {
        let reason = error.to_string();
        let reason = reason.split(" at line ").next().unwrap_or_default();
        diagnostic_at(
            path,
            line,
            format!("this is not JSON: {}", shorten(reason, 100)),
            "write one JSON object on each line",
        )
    };
    // Rows are parsed one at a time: a whole list of them would take ten times the file's size.
    for value in serde_json::Deserializer::from_str(body).into_iter::<&RawValue>() {
        let value = value.map_err(|error| bad_json(above + error.line(), &error))?;
        let list =
            value.get().starts_with('[').then(|| serde_json::from_str::<Vec<&RawValue>>(value.get()).ok()).flatten();
        for row in list.as_deref().unwrap_or(&[value]) {
            let line = lines.at(text, row.get().as_ptr().addr() - text.as_ptr().addr());
            let row: &Value = &serde_json::from_str(row.get()).map_err(|error| bad_json(line, &error))?;
            for (place, (column, matcher)) in columns.iter_mut().zip(wanted).enumerate() {
                let cell = match row.as_object() {
                    Some(object) => object.get(&column.header).or_else(|| {
                        best(*matcher, object.keys().map(String::as_str))?.1.clone_into(&mut column.header);
                        object.get(&column.header)
                    }),
                    None if place == 0 => {
                        "value".clone_into(&mut column.header);
                        Some(row)
                    }
                    None => None,
                };
                match cell {
                    Some(Value::String(cell)) => column.push(cell, line),
                    Some(Value::Null) | None => column.push("", line),
                    Some(other) => column.push(&other.to_string(), line),
                }
            }
        }
    }
    let columns: Vec<_> = columns.into_iter().map(|column| (!column.header.is_empty()).then_some(column)).collect();
    Ok(columns[0].is_some().then_some(columns))
}
