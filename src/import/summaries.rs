//! Tells a spreadsheet's totals and averages from its data. A label only raises the question, since a row may
//! well be named `Max` or `count`: the arithmetic settles it.

use std::path::Path;

use super::{
    numbers,
    sheet::{Column, diagnostic_at, plain},
};
use crate::base::diagnostic::Diagnostic;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Label {
    /// Never the name of a real row.
    Total,
    Sum,
    Mean,
    Median,
    Least,
    Most,
    Count,
    /// Spreadsheets differ in how they work these out, so they go by the rows around them.
    Other,
}

impl Label {
    /// Of a row's first cell that isn't empty.
    pub fn of(cell: &str) -> Option<Self> {
        let words = cell.starts_with(char::is_alphabetic).then(|| plain(cell.split('(').next().unwrap_or(cell)))?;
        Some(match &*words {
            "total" | "totals" | "grandtotal" | "subtotal" => Self::Total,
            "sum" => Self::Sum,
            "average" | "avg" | "mean" => Self::Mean,
            "median" => Self::Median,
            "min" | "minimum" => Self::Least,
            "max" | "maximum" => Self::Most,
            "count" => Self::Count,
            "std" | "stdev" | "stddev" | "standarddeviation" | "p50" | "p75" | "p90" | "p95" | "p99" => Self::Other,
            _ => return None,
        })
    }

    fn of_sorted(self, values: &[f64]) -> Option<f64> {
        let (&least, &most) = values.first().zip(values.last())?;
        let (sum, count) = (values.iter().sum(), values.len());
        Some(match self {
            Self::Total | Self::Sum => sum,
            Self::Mean => sum / count as f64,
            Self::Median => f64::midpoint(values[(count - 1) / 2], values[count / 2]),
            Self::Least => least,
            Self::Most => most,
            Self::Count => count as f64,
            Self::Other => return None,
        })
    }
}

/// Whether the labelled rows, given by their places in `column` in order, are summaries of the others.
pub fn are_summaries(path: &Path, column: &Column, labelled: &[(usize, Label)]) -> Result<bool, Diagnostic> {
    if labelled.is_empty() || labelled.len() == column.cells().count() {
        return Ok(false);
    }
    let cells = numbers::quantities(path, column, false).or_else(|_| numbers::quantities(path, column, true))?;
    let values: Vec<_> = cells.map(|cell| Some(cell.ok()?.0?.0)).collect();
    let is_data = |place: &usize| labelled.binary_search_by_key(place, |(place, _)| *place).is_err();
    let mut data: Vec<_> = (0..values.len()).filter(is_data).filter_map(|place| values[place]).collect();
    data.sort_by(f64::total_cmp);
    // The first rows decide, so that a file with many stays quick.
    let mut above = 0;
    let adds_up = labelled.iter().take(20).any(|&(place, label)| {
        let section = &values[std::mem::replace(&mut above, place + 1)..place];
        let subtotal = (label == Label::Total).then(|| section.iter().flatten().sum());
        // A row with no figure here can't be data.
        values[place].is_none_or(|shown| {
            let rounding = (shown * 0.005).max(if shown.fract() == 0.0 { 0.5 } else { 0.0 });
            label.of_sorted(&data).into_iter().chain(subtotal).any(|exact: f64| (shown - exact).abs() <= rounding)
        })
    });
    let total = labelled.iter().find(|(_, label)| *label == Label::Total);
    match total.and_then(|&(place, _)| column.cells().nth(place)).filter(|_| !adds_up) {
        Some((_, line)) => Err(diagnostic_at(
            path,
            line,
            "the row is called a total, but isn't the sum of the others",
            "remove or rename it",
        )),
        None => Ok(adds_up),
    }
}
