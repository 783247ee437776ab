//! Finds a real agent's card, and says what is wrong with it.

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use hyper::{HeaderMap, Response, StatusCode, header::CONTENT_TYPE};
use serde_json::Value;
use url::Url;

use crate::scenario::Remote;
use crate::{
    a2a::{AgentCard, CARD_PATHS, CardVerifier, Dialect, read_card},
    base::{limits, text::shorten},
    http::{Fetcher, shown},
    import::read_text,
};

const LEGACY_REST_CARD_PATH: &str = "/v1/card";

pub struct Card {
    /// Where it was found.
    pub url: Url,
    pub json: Value,
    pub card: AgentCard,
}

/// Where a card may be, the likeliest first: at the address itself, below it, or at the root of its origin.
fn candidates(url: &Url) -> Vec<Url> {
    let at = |base: &str, path: &str| {
        let mut url = url.clone();
        url.set_path(&format!("{base}{path}"));
        url
    };
    let base = url.path().trim_end_matches('/');
    if base.ends_with(".json") {
        return vec![url.clone()];
    }
    let mut all = Vec::from(CARD_PATHS.map(|path| at(base, path)));
    all.insert(if base.to_ascii_lowercase().ends_with("card") { 0 } else { all.len() }, url.clone());
    all.push(at(base, LEGACY_REST_CARD_PATH));
    if !base.is_empty() {
        all.extend(CARD_PATHS.map(|path| at("", path)));
    }
    all
}

impl Card {
    /// `headers` hold the credentials and the version.
    pub async fn fetch(remote: &Remote, fetcher: &Fetcher, headers: &HeaderMap, http2: bool) -> anyhow::Result<Self> {
        let (given, candidates) = (&remote.url, candidates(&remote.url));
        // Gateways answer a wrong path in many ways, so the search goes on, and the likeliest place's answer is kept.
        let mut first_problem = None;
        for candidate in &candidates {
            let (url, reply) = match fetcher.get(candidate, headers, http2).await {
                Ok(answered) => answered,
                Err(error) if *candidate == candidates[0] => return Err(error),
                Err(_) => continue,
            };
            let found = match Self::read(url, &reply) {
                Ok(Some(found)) => found,
                Ok(None) => continue,
                Err(problem) => {
                    let is_meant_for_a_card = *candidate == candidates[0] || candidate.path().ends_with(".json");
                    first_problem = first_problem.or(is_meant_for_a_card.then_some(problem));
                    continue;
                }
            };
            // The root's card may be another agent's, and load must not go to one that the user didn't name.
            let base = given.path().trim_end_matches('/');
            let is_meant = |interface: &crate::a2a::Interface| {
                found.url.join(&interface.url).is_ok_and(|at| at.path().trim_end_matches('/') == base)
            };
            if !candidate.path().starts_with(base) && !found.card.supported_interfaces.iter().any(is_meant) {
                return Err(first_problem.unwrap_or_else(|| anyhow!(
                    "there is no agent card below {}. The one at {} is for other addresses; to call that agent, give its origin alone",
                    shown(given),
                    shown(&found.url)
                )));
            }
            found.verify(remote).with_context(|| format!("the card at {} is refused", shown(&found.url)))?;
            return Ok(found);
        }
        Err(first_problem.unwrap_or_else(|| {
            anyhow!("there is no agent card at {}. Give the agent's base address, or its card's", shown(&candidates[0]))
        }))
    }

    /// `None` if the server says that there is nothing at this address.
    fn read(url: Url, reply: &Response<Bytes>) -> anyhow::Result<Option<Self>> {
        match reply.status() {
            StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED | StatusCode::GONE => return Ok(None),
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => bail!(
                "{} answers HTTP {status}: the card needs credentials (--bearer-env, --api-key-env or --header)",
                shown(&url)
            ),
            status if !status.is_success() => bail!("{} answers HTTP {status}", shown(&url)),
            _ => {}
        }
        let text = String::from_utf8_lossy(reply.body());
        let json: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).with_context(|| {
            let stated = reply.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or("no type");
            format!(
                "{} is not JSON ({stated}); it starts with `{}`. Give the card's own address, and any credentials that a gateway wants",
                shown(&url),
                shorten(text.trim(), 60)
            )
        })?;
        let card = read_card(&json).with_context(|| format!("{} is not an agent card", shown(&url)))?;
        ensure!(
            !card.supported_interfaces.is_empty(),
            "{} is not an agent card: it has no interface, in `supportedInterfaces` or in `url`",
            shown(&url)
        );
        Ok(Some(Self { url, json, card }))
    }

    fn verify(&self, remote: &Remote) -> anyhow::Result<()> {
        if remote.card_keys.is_empty() {
            return Ok(());
        }
        let mut verifier = CardVerifier::default();
        for path in &remote.card_keys {
            verifier
                .add_keys(&read_text(path, limits::MEGABYTE)?)
                .with_context(|| format!("can't use {}", path.display()))?;
        }
        verifier.verify(&self.json)
    }

    /// Where the card departs from the specification. None of it stops a run.
    pub fn diagnostics(&self) -> Vec<String> {
        let card = &self.card;
        let required = [
            ("name", card.name.is_empty()),
            ("description", card.description.is_empty()),
            ("version", card.version.is_empty()),
            ("capabilities", self.json.get("capabilities").is_none()),
            ("defaultInputModes", card.default_input_modes.is_empty()),
            ("defaultOutputModes", card.default_output_modes.is_empty()),
            ("skills", self.json.get("skills").is_none()),
        ];
        let mut diagnostics: Vec<_> = required
            .iter()
            .filter(|(_, missing)| *missing)
            .map(|(key, _)| format!("The required field `{key}` is missing or empty."))
            .collect();
        if self.url.path().ends_with(CARD_PATHS[1]) {
            diagnostics.push(format!(
                "The card is only at the address of A2A 0.2; current clients look at {}.",
                CARD_PATHS[0]
            ));
        }
        for interface in &card.supported_interfaces {
            let (binding, dialect) = (&interface.protocol_binding, Dialect::of(interface));
            if interface.protocol_version.is_empty() {
                diagnostics.push(format!("The {binding} interface has no `protocolVersion`; it is taken as 1.0."));
            }
            if dialect.is_some_and(|dialect| dialect != Dialect::Grpc) && Url::parse(&interface.url).is_err() {
                diagnostics.push(format!("The {binding} interface's address `{}` is not absolute.", interface.url));
            }
        }
        for skill in card.skills.iter().filter(|skill| {
            skill.id.is_empty() || skill.name.is_empty() || skill.description.is_empty() || skill.tags.is_empty()
        }) {
            diagnostics.push(format!(
                "The skill `{}` lacks one of id, name, description and tags.",
                if skill.id.is_empty() { &skill.name } else { &skill.id }
            ));
        }
        let demanded = card.security_requirements.iter().flat_map(|requirement| requirement.schemes.keys());
        diagnostics.extend(
            demanded
                .filter(|name| !card.security_schemes.contains_key(*name))
                .map(|name| format!("The security scheme `{name}` is required but not defined.")),
        );
        diagnostics
    }
}
