//! Reads prompts: the lines of a text file, or the rows of CSV or JSON in the shapes of the public prompt sets.

use std::{path::Path, sync::LazyLock};

use regex::Regex;
use serde_json::Value;

use super::{
    read_data,
    sheet::{self, Column, Holds, Matcher, flaw_at, named, plain},
};
use crate::{scenario::problem::Flaw, text::shorten};

/// Columns that hold a whole conversation. They come first, since some sets repeat its first turn as `prompt`.
const CHAT_NAMES: [&str; 6] = ["messages", "conversations", "conversation", "turns", "contents", "dialog"];
/// Alpaca's `text` has the answer in it, and its `input` is only half of the prompt.
const PROMPT_NAMES: [&str; 14] = [
    "prompt",
    "prompts",
    "instruction",
    "question",
    "problem",
    "text",
    "message",
    "input",
    "inputs",
    "query",
    "content",
    "chosen",
    "body",
    "data",
];
/// What an instruction or a question is about, and the answers that it offers.
const CONTEXT_NAMES: [&str; 3] = ["input", "context", "passage"];
const CHOICE_NAMES: [&str; 2] = ["choices", "options"];
const USER_ROLES: [&str; 3] = ["user", "human", "prompter"];
const OTHER_ROLES: [&str; 16] = [
    "assistant",
    "system",
    "developer",
    "tool",
    "function",
    "functioncall",
    "observation",
    "ipython",
    "model",
    "agent",
    "ai",
    "bot",
    "gpt",
    "chatgpt",
    "bing",
    "bard",
];
const OTHER_COLUMN: &str = "name another column: prompts = { file = \"…\", column = \"NAME\" }";

/// The user's turns of each conversation. An agent has its own system prompt, and gives its own answers.
pub fn read_prompts(path: &Path, chosen: Option<&str>) -> Result<Vec<Vec<String>>, Flaw> {
    let text = read_data(path)?;
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_table =
        chosen.is_some() || sheet::is_json(&text) && extension != "txt" || ["csv", "tsv"].contains(&extension.as_str());
    let mut conversations = if is_table {
        from_table(path, &text, chosen)?
    } else {
        text.split(['\n', '\r']).map(|line| vec![line.trim().to_owned()]).collect()
    };
    for turns in &mut conversations {
        turns.retain(|turn| !turn.trim().is_empty());
    }
    conversations.retain(|turns| !turns.is_empty());
    if conversations.is_empty() {
        return Err(flaw_at(path, 1, "the file has no prompts", "put one on each line"));
    }
    Ok(conversations)
}

fn from_table(path: &Path, text: &str, chosen: Option<&str>) -> Result<Vec<Vec<String>>, Flaw> {
    let names = [&CHAT_NAMES[..], &PROMPT_NAMES].concat();
    let wanted: [Matcher<'_>; 5] = [
        &named(chosen, &names),
        &named(None, &CONTEXT_NAMES),
        &named(None, &CHOICE_NAMES),
        &named(None, &["role"]),
        &named(None, &["parentid"]),
    ];
    let columns = sheet::columns(path, text, &wanted, Holds::Words)?.unwrap_or_default();
    let [Some(main), context, choices, role, parent] = &columns[..] else {
        let hint = "head it `prompt`, or write prompts = { file = \"…\", column = \"NAME\" }";
        return Err(flaw_at(path, 1, format!("there is no column `{}`", chosen.unwrap_or("prompt")), hint));
    };
    let name = plain(&main.header);
    let is_question = chosen.is_none() && ["instruction", "question"].contains(&name.as_str());
    let mut beside = [(context, is_question), (choices, is_question), (role, true), (parent, role.is_some())]
        .map(|(column, is_used)| column.iter().filter(move |_| is_used).flat_map(Column::cells));
    let mut conversations = Vec::new();
    for (cell, line) in main.cells() {
        let [context, choices, role, parent] = beside.each_mut().map(|cells| cells.next().map_or("", |(cell, _)| cell));
        // OpenAssistant has a row for each message, and a reply makes no sense without its thread.
        if OTHER_ROLES.contains(&plain(role).as_str()) || !parent.is_empty() {
            continue;
        }
        let mut turns = turns_in(&name, cell).map_err(|flaw| flaw_at(path, line, flaw.what, flaw.hint))?;
        if let [only] = &mut turns[..] {
            // An instruction comes before its material, and a question after.
            let ordered = if name == "instruction" { [only, context] } else { [context, only] };
            let pieces = ordered.map(str::to_owned).into_iter().chain(lettered(choices));
            *only = pieces.filter(|piece| !piece.is_empty()).collect::<Vec<_>>().join("\n\n");
        }
        conversations.push(turns.into_iter().map(|turn| turn.replace("\r\n", "\n")).collect());
    }
    Ok(conversations)
}

fn turns_in(column: &str, cell: &str) -> Result<Vec<String>, Flaw> {
    let unreadable = || Flaw::new(format!("`{column}` holds no text and no list of messages"), OTHER_COLUMN);
    let is_chat = CHAT_NAMES.contains(&column);
    let json = if cell.starts_with(['[', '{']) { serde_json::from_str(cell).unwrap_or_default() } else { Value::Null };
    // A request to a provider, as in OpenAI's batch files.
    let inner =
        ["messages", "contents", "input", "prompt"].iter().find_map(|key| json.get(key).filter(|_| column == "body"));
    match inner.unwrap_or(&json) {
        Value::Array(items)
            if items.iter().all(Value::is_string) && (is_chat || ["data", "prompts"].contains(&column)) =>
        {
            // In UltraChat's `data` and in a `dialog`, the two sides take turns.
            let step = if ["data", "dialog"].contains(&column) { 2 } else { 1 };
            Ok(items.iter().step_by(step).map(words_of).collect())
        }
        Value::Array(items) if is_chat || items.iter().flat_map(as_list).any(|item| speaker(item).is_some()) => {
            let mut turns = Vec::new();
            for message in items.iter().flat_map(as_list) {
                let role = speaker(message).map_or("user".to_owned(), plain);
                if USER_ROLES.contains(&role.as_str()) {
                    turns.push(words_of(message));
                } else if !OTHER_ROLES.contains(&role.as_str()) {
                    let what = format!("the role `{}` is unknown", shorten(&role, 40));
                    return Err(Flaw::new(what, "call the two sides `user` and `assistant`"));
                }
            }
            if turns.is_empty() || turns.iter().any(|turn| !turn.is_empty()) { Ok(turns) } else { Err(unreadable()) }
        }
        Value::String(text) => Ok(vec![text.clone()]),
        // Python prints a list with single quotes, which is no JSON and no prompt either.
        _ if is_chat && cell.starts_with(['[', '{']) => Err(unreadable()),
        _ => Ok(from_transcript(cell).unwrap_or_else(|| vec![cell.to_owned()])),
    }
}

fn as_list(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn speaker(message: &Value) -> Option<&str> {
    ["role", "from"].iter().find_map(|key| message[key].as_str())
}

/// A message's text, which may be in parts beside pictures.
fn words_of(message: &Value) -> String {
    match message {
        Value::String(text) => text.clone(),
        Value::Array(parts) => {
            parts.iter().map(words_of).filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n")
        }
        _ => ["content", "value", "text", "parts", "human", "user"]
            .iter()
            .find_map(|key| message.get(key))
            .map(words_of)
            .unwrap_or_default(),
    }
}

/// Anthropic's HH-RLHF and Guanaco write a conversation as one text.
fn from_transcript(text: &str) -> Option<Vec<String>> {
    static SPEAKER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?:^|\n\n|### )(Human|Assistant):").expect("it is a valid pattern"));
    if !text.trim_start_matches("### ").starts_with("Human:") {
        return None;
    }
    let said = SPEAKER.captures_iter(text).zip(SPEAKER.split(text).skip(1));
    Some(said.filter(|(speaker, _)| &speaker[1] == "Human").map(|(_, words)| words.trim().to_owned()).collect())
}

/// The options of a multiple-choice question, a line each. ARC keeps them under `text`.
fn lettered(choices: &str) -> Option<String> {
    let json: Value = serde_json::from_str(choices).ok()?;
    let options = json.get("text").unwrap_or(&json).as_array()?;
    Some(
        ('A'..='Z')
            .zip(options)
            .map(|(letter, option)| format!("{letter}. {}", words_of(option)))
            .collect::<Vec<_>>()
            .join("\n"),
    )
}
