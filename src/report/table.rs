//! Aligned columns for a terminal.

use comfy_table::{CellAlignment, Table, presets::NOTHING};
use console::style;

use super::grid::Grid;
use crate::base::text::{printable, shorten};

const WIDEST_CELL: usize = 48;

/// The first column is text and the rest are figures. Cells may hold anybody's text.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    aligned(header, 1, rows)
}

impl Grid {
    /// Nothing if it has no rows.
    pub fn text(&self) -> String {
        if self.rows.is_empty() {
            return String::new();
        }
        let header: Vec<_> = self.header.iter().map(String::as_str).collect();
        aligned(&header, self.words, self.rows.iter().map(|row| row.iter().map(|cell| cell.text.clone()).collect()))
    }
}

fn aligned(header: &[&str], words: usize, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header);
    for row in rows {
        table.add_row(row.iter().map(|cell| shorten(&printable(cell), WIDEST_CELL)));
    }
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((if index == 0 { 0 } else { 2 }, 0));
        column.set_cell_alignment(if index < words { CellAlignment::Left } else { CellAlignment::Right });
    }
    let line = |(index, line): (usize, String)| {
        if index == 0 { format!("{}\n", style(line.trim_end()).bold()) } else { format!("{}\n", line.trim_end()) }
    };
    table.lines().enumerate().map(line).collect()
}
