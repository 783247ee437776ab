//! Puts a question together with its material and its choices, from wherever a prompt set keeps them.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::prompts::words_of;

pub fn paragraphs<const N: usize>(pieces: [&str; N]) -> String {
    pieces.into_iter().filter(|piece| !piece.is_empty()).collect::<Vec<_>>().join("\n\n")
}

/// A line for each choice.
pub fn lettered(choices: Vec<String>) -> String {
    let lines = ('A'..='Z').zip(choices).filter(|(_, choice)| !choice.is_empty());
    lines.map(|(letter, choice)| format!("{letter}. {choice}")).collect::<Vec<_>>().join("\n")
}

/// The choices in one cell: a list, ARC's list under `text`, an object by letter, or a list as Python prints it.
pub fn listed(cell: &str) -> Option<Vec<String>> {
    static QUOTED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)""#).expect("it is a valid pattern"));
    let Ok(json) = serde_json::from_str::<Value>(cell) else {
        let quoted: Vec<_> = QUOTED.captures_iter(cell).map(|found| found.extract::<1>().1[0].to_owned()).collect();
        let choices = if cell.starts_with('[') && !quoted.is_empty() { quoted } else { vec![cell.to_owned()] };
        return (!cell.is_empty()).then_some(choices);
    };
    match json.get("text").unwrap_or(&json) {
        Value::Array(choices) => Some(choices.iter().map(words_of).collect()),
        Value::Object(choices) => Some(choices.values().map(words_of).collect()),
        _ => None,
    }
}

/// Self-Instruct lists examples of each instruction's input.
pub fn first_instance(cell: &str) -> Option<String> {
    Some(serde_json::from_str::<Value>(cell).ok()?[0]["input"].as_str()?.to_owned())
}

/// SQuAD's own file is one list of articles, whose paragraphs each have several questions.
pub fn squad_questions(cell: &str) -> Option<Vec<String>> {
    let articles: Vec<Value> = serde_json::from_str(cell).ok()?;
    let mut questions = Vec::new();
    for article in &articles {
        for paragraph in article["paragraphs"].as_array()? {
            for asked in paragraph["qas"].as_array()? {
                questions.push(paragraphs([paragraph["context"].as_str()?, asked["question"].as_str()?]));
            }
        }
    }
    Some(questions)
}
