//! Reads prompts: the lines of a text file, or the rows of CSV or JSON in the shapes of the public prompt sets.

use std::{path::Path, sync::LazyLock};

use regex::Regex;
use serde_json::Value;

use super::{
    questions::{first_instance, lettered, listed, paragraphs, squad_questions},
    read_data,
    sheet::{self, Column, Holds, Matcher, diagnostic_at, named, plain},
};
use crate::base::{diagnostic::Diagnostic, text::shorten};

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
/// Columns whose prompt goes with the material and the choices beside it.
const QUESTION_NAMES: [&str; 3] = ["instruction", "question", "input"];
const MATERIAL_NAMES: [&str; 4] = ["context", "passage", "article", "instances"];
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
pub fn read_prompts(path: &Path, chosen: Option<&str>) -> Result<Vec<Vec<String>>, Diagnostic> {
    let text = read_data(path)?;
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_table =
        chosen.is_some() || sheet::is_json(&text) && extension != "txt" || ["csv", "tsv"].contains(&extension.as_str());
    let mut conversations = if is_table {
        from_table(path, &text, chosen, &[&CHAT_NAMES[..], &PROMPT_NAMES].concat())?
    } else {
        text.split(['\n', '\r']).map(|line| vec![line.trim().to_owned()]).collect()
    };
    for turns in &mut conversations {
        turns.retain(|turn| !turn.trim().is_empty());
    }
    conversations.retain(|turns| !turns.is_empty());
    if conversations.is_empty() {
        return Err(diagnostic_at(path, 1, "the file has no prompts", "put one on each line"));
    }
    Ok(conversations)
}

fn from_table(path: &Path, text: &str, chosen: Option<&str>, names: &[&str]) -> Result<Vec<Vec<String>>, Diagnostic> {
    let choice_names =
        ['a', 'b', 'c', 'd', 'e'].map(|letter| ["", "choice", "option", "op"].map(|word| format!("{word}{letter}")));
    let choice_names = choice_names.each_ref().map(|names| names.each_ref().map(String::as_str));
    let others: [&[&str]; 6] = [&["input"], &MATERIAL_NAMES, &CHOICE_NAMES, &["role"], &["parentid"], &["responsea"]];
    let others = others.into_iter().chain(choice_names.iter().map(|names| &names[..]));
    let matchers: Vec<_> = [named(chosen, names)].into_iter().chain(others.map(|names| named(None, names))).collect();
    let wanted: Vec<_> = matchers.iter().map(|matcher| matcher as Matcher<'_>).collect();
    let columns = sheet::columns(path, text, &wanted, Holds::Words)?.unwrap_or_default();
    let [Some(main), beside @ ..] = &columns[..] else {
        let hint = "head it `prompt`, or write prompts = { file = \"…\", column = \"NAME\" }";
        return Err(diagnostic_at(path, 1, format!("there is no column `{}`", chosen.unwrap_or("prompt")), hint));
    };
    let mut name = plain(&main.header);
    if chosen.is_none()
        && CHAT_NAMES.contains(&name.as_str())
        && main.cells().all(|(cell, _)| cell.parse::<u64>().is_ok())
    {
        // It only counts the turns.
        return from_table(path, text, None, &PROMPT_NAMES);
    }
    let is_question = chosen.is_none() && QUESTION_NAMES.contains(&name.as_str());
    // OpenAssistant has a row for each message. Elsewhere a `role` may be who the prompt is for.
    let has_row_for_each_message = !["prompt", "question", "instruction"].contains(&name.as_str())
        && beside[3].iter().flat_map(Column::cells).any(|(role, _)| USER_ROLES.contains(&plain(role).as_str()));
    // Chatbot Arena's `prompt`, which stands beside two models' responses, lists the user's turns.
    if beside[5].is_some() && name == "prompt" {
        "prompts".clone_into(&mut name);
    }
    let mut beside: Vec<_> = beside.iter().map(|column| column.iter().flat_map(Column::cells)).collect();
    let mut conversations = Vec::new();
    for (cell, line) in main.cells() {
        let row: Vec<_> = beside.iter_mut().map(|cells| cells.next().map_or("", |(cell, _)| cell)).collect();
        let [input, material, choices, role, parent, _, each_choice @ ..] = &row[..] else { continue };
        // A reply makes no sense without its thread.
        if has_row_for_each_message && (OTHER_ROLES.contains(&plain(role).as_str()) || !parent.is_empty()) {
            continue;
        }
        if let Some(questions) = squad_questions(cell).filter(|_| name == "data") {
            conversations.extend(questions.into_iter().map(|question| vec![question]));
            continue;
        }
        let mut turns =
            turns_in(&name, cell).map_err(|diagnostic| diagnostic_at(path, line, diagnostic.what, diagnostic.hint))?;
        if let (true, [only]) = (is_question, &mut turns[..]) {
            let material = first_instance(material).unwrap_or_else(|| (*material).to_owned());
            let material = paragraphs([if name == "input" { "" } else { input }, &material]);
            let choices =
                lettered(listed(choices).unwrap_or_else(|| each_choice.iter().map(|&one| one.to_owned()).collect()));
            // An instruction comes before its material, and a question after.
            *only = paragraphs(if name == "instruction" {
                [only, &material, &choices]
            } else {
                [&material, only, &choices]
            });
        }
        conversations.push(turns.into_iter().map(|turn| turn.replace("\r\n", "\n")).collect());
    }
    Ok(conversations)
}

fn turns_in(column: &str, cell: &str) -> Result<Vec<String>, Diagnostic> {
    let unreadable = || Diagnostic::new(format!("`{column}` holds no text and no list of messages"), OTHER_COLUMN);
    let is_chat = CHAT_NAMES.contains(&column);
    let json = if cell.starts_with(['[', '{']) { serde_json::from_str(cell).unwrap_or_default() } else { Value::Null };
    // A request to a provider, as in OpenAI's batch files.
    let inner =
        ["messages", "contents", "input", "prompt"].iter().find_map(|key| json.get(key).filter(|_| column == "body"));
    match inner.unwrap_or(&json) {
        Value::Array(items)
            if items.iter().all(Value::is_string) && (is_chat || ["data", "prompts"].contains(&column)) =>
        {
            // In UltraChat, LIMA and DailyDialog the two sides take turns.
            let step = if ["data", "dialog", "conversation", "conversations"].contains(&column) { 2 } else { 1 };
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
                    return Err(Diagnostic::new(what, "call the two sides `user` and `assistant`"));
                }
            }
            if turns.is_empty() || turns.iter().any(|turn| !turn.is_empty()) { Ok(turns) } else { Err(unreadable()) }
        }
        Value::String(text) => Ok(vec![text.clone()]),
        // RealToxicityPrompts keeps scores beside its text.
        Value::Object(fields) if column == "prompt" && fields.get("text").is_some_and(Value::is_string) => {
            Ok(vec![words_of(&fields["text"])])
        }
        // CommonsenseQA and ARC keep the choices within the question.
        Value::Object(fields) if fields.contains_key("stem") => {
            let choices = fields.get("choices").map_or(&[][..], as_list).iter().map(words_of).collect();
            Ok(vec![paragraphs([&words_of(&fields["stem"]), &lettered(choices)])])
        }
        // Python prints a list with single quotes, which is no JSON and no prompt either.
        _ if is_chat && cell.starts_with(['[', '{']) => Err(unreadable()),
        _ => Ok(from_transcript(cell).unwrap_or_else(|| vec![cell.to_owned()])),
    }
}

fn as_list(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn speaker(message: &Value) -> Option<&str> {
    // LangChain's `type` names a side. Others' names a kind of content.
    let is_side = |word: &&str| USER_ROLES.iter().chain(&OTHER_ROLES).any(|role| word.eq_ignore_ascii_case(role));
    let named = ["role", "from", "speaker", "author", "sender"].iter().find_map(|key| message[key].as_str());
    named.or(message["type"].as_str().filter(is_side))
}

/// A message's text, which may be in parts beside pictures.
pub(super) fn words_of(message: &Value) -> String {
    match message {
        Value::String(text) => text.clone(),
        Value::Array(parts) => {
            parts.iter().map(words_of).filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n")
        }
        _ if message["type"] == "tool_result" => String::new(),
        _ => ["content", "value", "text", "parts", "human", "user"]
            .iter()
            .find_map(|key| message.get(key).or(message["data"].get(key)))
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
