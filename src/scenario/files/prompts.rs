//! Reads prompts: the lines of a text file, or a column of CSV or JSON Lines.

use std::path::Path;

use super::{
    read_data,
    sheet::{self, Holds, flaw_at, named},
};
use crate::scenario::problem::Flaw;

const NAMES: [&str; 9] =
    ["prompt", "prompts", "text", "question", "message", "input", "query", "instruction", "content"];

pub fn read_prompts(path: &Path, chosen: Option<&str>) -> Result<Vec<String>, Flaw> {
    let text = read_data(path)?;
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_table =
        chosen.is_some() || sheet::is_json(&text) && extension != "txt" || ["csv", "tsv"].contains(&extension.as_str());
    let mut prompts: Vec<String> = if is_table {
        let Some(column) =
            sheet::columns(path, &text, &[&named(chosen, &NAMES)], Holds::Words)?.and_then(|mut found| found.remove(0))
        else {
            let hint = "head it `prompt`, or write prompts = { file = \"…\", column = \"NAME\" }";
            return Err(flaw_at(path, 1, format!("there is no column `{}`", chosen.unwrap_or("prompt")), hint));
        };
        column.cells().map(|(cell, _)| cell.replace("\r\n", "\n")).collect()
    } else {
        text.split(['\n', '\r']).map(|line| line.trim().to_owned()).collect()
    };
    prompts.retain(|prompt| !prompt.is_empty());
    if prompts.is_empty() {
        return Err(flaw_at(path, 1, "the file has no prompts", "put one on each line"));
    }
    Ok(prompts)
}
