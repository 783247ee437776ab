//! What a mock model does with a prompt. It reads its place in the agent's loop from the prompt, and keeps no session.

use std::{cell::LazyCell, sync::LazyLock};

use regex::Regex;
use serde_json::{Value, json, value::RawValue};

use super::{
    Content, Error, Prompt,
    prompt::{ToolChoice, ToolOffer, text_of},
    sample::{Hints, sample},
};
use crate::{
    protocol::Tag,
    scenario::{AgentId, Model, ModelRule},
};

/// Of the user's words, in a tool's argument.
const LONGEST_QUOTE: usize = 200;

static ADDRESS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"https?://[^\s"'<>)]*[^\s"'<>).,;]"#).expect("it is a valid pattern"));

/// A tool call or a fixed text, or `None` for words of its own. `tag` is carried into any text among a tool's arguments.
pub fn decide(
    model: &Model,
    agent: Option<AgentId>,
    prompt: &Prompt<'_>,
    tag: Option<&str>,
) -> Result<Option<Content>, Error> {
    let text = LazyCell::new(|| Tag::remove_from(&prompt.last_user_message.map(text_of).unwrap_or_default()));
    let applies = |rule: &&ModelRule| {
        rule.agent.is_none_or(|only| agent == Some(only))
            && rule.text.as_ref().is_none_or(|pattern| pattern.is_match(&text))
            && rule.tool.as_ref().is_none_or(|name| rule.reply.is_some() || offered(prompt, name).is_some())
    };
    let rule = model.rules.iter().find(applies);
    let made_from = |schema: Option<&RawValue>| {
        let system = prompt.system.map(text_of).unwrap_or_default();
        let address = ADDRESS.find(&system).or_else(|| ADDRESS.find(&text)).map(|found| found.as_str());
        let quote: String = text.trim().chars().take(LONGEST_QUOTE).collect();
        let quote = if quote.is_empty() { "example".to_owned() } else { quote };
        let hints = Hints { text: &tag.map_or(quote.clone(), |tag| Tag::add_to(&quote, tag)), address };
        schema.map_or(Ok(json!({})), |schema| serde_json::from_str(schema.get()).map(|schema| sample(&schema, &hints)))
    };

    if let Some(tool) = tool_to_call(model, prompt, rule, || text.starts_with("For context:"))? {
        let mut arguments =
            if let Value::Object(members) = made_from(tool.schema)? { members } else { serde_json::Map::new() };
        if let Some(rule) = rule.filter(|rule| rule.tool.as_ref().is_none_or(|name| *name == tool.name)) {
            arguments.extend(rule.arguments.clone());
        }
        return Ok(Some(Content::ToolCall { name: tool.name.clone().into_owned(), arguments: arguments.into() }));
    }
    Ok(match (rule.and_then(|rule| rule.reply.clone()), prompt.json) {
        (Some(reply), _) => Some(Content::Text(reply)),
        (None, Some(schema)) => Some(Content::Text(made_from(schema)?.to_string())),
        (None, None) => None,
    })
}

fn offered<'p>(prompt: &'p Prompt<'p>, name: &str) -> Option<&'p ToolOffer<'p>> {
    prompt.tools.iter().find(|tool| tool.name == name)
}

/// ADK starts a conversation that it has handed over with "For context:", and would pass it back and forth for good.
fn tool_to_call<'p>(
    model: &Model,
    prompt: &'p Prompt<'p>,
    rule: Option<&ModelRule>,
    was_handed_over: impl Fn() -> bool,
) -> Result<Option<&'p ToolOffer<'p>>, Error> {
    // Frameworks that force a call end their loop with a tool for the answer, and list it last.
    let is_final = |tool: &&ToolOffer<'_>| {
        ["final_result", "final_answer", "set_model_response"].iter().any(|name| tool.name.starts_with(name))
    };
    let last = || prompt.tools.iter().find(is_final).or(prompt.tools.last());
    let is_usual =
        |tool: &&ToolOffer<'_>| !(is_final(tool) || tool.name.starts_with("transfer_to") && was_handed_over());
    let next = || match rule {
        _ if prompt.rounds >= model.tool_rounds => None,
        Some(ModelRule { tool: Some(name), .. }) => offered(prompt, name),
        Some(ModelRule { reply: Some(_), arguments, .. }) if arguments.is_empty() => None,
        _ => prompt.tools.iter().find(is_usual),
    };
    Ok(match &prompt.choice {
        ToolChoice::None => None,
        ToolChoice::Auto => next().or_else(|| prompt.tools.iter().find(is_final)),
        ToolChoice::Required => next().or_else(last),
        ToolChoice::Named(name) => Some(
            offered(prompt, name)
                .ok_or_else(|| Error::invalid("`tool_choice` names a tool that is not among `tools`."))?,
        ),
    })
}
