//! The variables that point a started agent at hopmeter.

use super::model_variables;
use crate::{
    a2a::escape,
    live::paths::{AGENT_HEADER, MCP_PATH, OTLP_PATHS},
    scenario::{Agent, Plan},
};

const DUMMY_KEY: &str = "hopmeter-dummy-key";
/// The official SDKs don't start without these.
const USUAL_KEYS: [&str; 4] = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY"];
/// These are replaced only where they are set, since some frameworks choose a provider by which key there is.
const OTHER_KEYS: [&str; 20] = [
    "ANTHROPIC_AUTH_TOKEN",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AZURE_AI_API_KEY",
    "AZURE_API_KEY",
    "AZURE_OPENAI_AD_TOKEN",
    "AZURE_OPENAI_API_KEY",
    "CEREBRAS_API_KEY",
    "COHERE_API_KEY",
    "CO_API_KEY",
    "DASHSCOPE_API_KEY",
    "DEEPSEEK_API_KEY",
    "FIREWORKS_API_KEY",
    "GOOGLE_GENERATIVE_AI_API_KEY",
    "GROQ_API_KEY",
    "MISTRAL_API_KEY",
    "MOONSHOT_API_KEY",
    "OPENROUTER_API_KEY",
    "PERPLEXITY_API_KEY",
    "TOGETHER_API_KEY",
    "XAI_API_KEY",
];

/// `base` is hopmeter's address.
pub fn of(plan: &Plan, agent: &Agent, base: &str) -> Vec<(&'static str, String)> {
    let name = escape(&agent.name);
    let mut variables = vec![
        ("HOPMETER_URL", base.to_owned()),
        ("HOPMETER_MCP_URL", format!("{base}{MCP_PATH}/{name}")),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", base.to_owned()),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", format!("{base}{}", OTLP_PATHS[0])),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf".to_owned()),
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/protobuf".to_owned()),
        ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", format!("{AGENT_HEADER}={name}")),
        ("OTEL_BSP_SCHEDULE_DELAY", "500".to_owned()),
        ("OTEL_SERVICE_NAME", agent.name.clone()),
        ("PYTHONUNBUFFERED", "1".to_owned()),
    ];
    let exempt = std::env::var("NO_PROXY").or_else(|_| std::env::var("no_proxy")).unwrap_or_default();
    let exempt =
        if exempt == "*" { exempt } else { format!("{exempt},127.0.0.1,localhost").trim_start_matches(',').to_owned() };
    variables.extend([("NO_PROXY", exempt.clone()), ("no_proxy", exempt)]);
    if plan.models.is_empty() {
        return variables;
    }
    let [openai, anthropic, gemini] = model_variables(base, &agent.name);
    // LiteLLM and LangChain have names of their own.
    variables.extend([
        ("OPENAI_API_BASE", openai.1.clone()),
        ("ANTHROPIC_API_BASE", anthropic.1.clone()),
        ("GEMINI_API_BASE", format!("{}/v1beta", gemini.1)),
    ]);
    if plan.models.iter().all(|model| model.upstream.is_none()) {
        // A variable that is set wins over a `.env` file.
        let folder = agent.command.as_ref().map(|command| command.folder.clone()).unwrap_or_default();
        let in_file = std::fs::read_to_string(folder.join(".env")).unwrap_or_default();
        let others = OTHER_KEYS.into_iter().filter(|key| std::env::var_os(key).is_some() || in_file.contains(key));
        variables.extend(USUAL_KEYS.into_iter().chain(others).map(|key| (key, DUMMY_KEY.to_owned())));
        // Vertex AI and Bedrock take a cloud's credentials, which other services need too.
        variables.push(("GOOGLE_GENAI_USE_VERTEXAI", "false".to_owned()));
        variables.push(("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", gemini.1.clone()));
    }
    variables.extend([openai, anthropic, gemini]);
    variables
}
