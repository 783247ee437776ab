//! Each agent's card, made when it is asked for, so that a million idle agents cost nothing.

use std::collections::BTreeMap;

use hyper::{
    Response, StatusCode,
    header::{CACHE_CONTROL, ETAG, HOST, HeaderValue, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED},
    http::{request::Parts, uri::Authority},
};
use serde_json::{Value, json};

use super::{guard::API_KEY_HEADER, respond, route::AgentTarget, tap};
use crate::{
    a2a::{
        self, AgentCard, ApiKeyScheme, Capabilities, Dialect, Extension, HttpScheme, Interface, Requirement, Scopes,
        SecurityScheme, add_legacy_shape,
    },
    http::{Body, digest},
    live::shared::Shared,
    protocol::dialects,
    scenario::{Require, Skill},
};

/// How an address is reached in one dialect.
pub fn interface(shared: &Shared, head: &Parts, address: AgentTarget, dialect: Dialect) -> Interface {
    let agent = shared.plan.agent(address.agent);
    let in_header = || head.headers.get(HOST)?.to_str().ok()?.parse::<Authority>().ok();
    let host = head.uri.authority().cloned().or_else(in_header).filter(|host| !host.as_str().contains('@'));
    let host = host.as_ref().map(Authority::as_str);
    let base = shared.server.base_url(agent.serving.tls, host);
    let (url, tenant) = match (dialect, address.is_root) {
        (Dialect::Grpc, is_root) => {
            let origin = url::Url::parse(&base).map_or(base, |url| {
                if agent.serving.bare_grpc_address {
                    format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(80))
                } else {
                    url.origin().ascii_serialization()
                }
            });
            let replica = address.replica.map(|replica| format!("/{replica}")).unwrap_or_default();
            (origin, if is_root { String::new() } else { format!("{}{replica}", agent.name) })
        }
        (_, true) => (base, String::new()),
        (_, false) => (shared.server.agent_url(agent, address.replica, host), String::new()),
    };
    Interface {
        url,
        protocol_binding: dialect.binding().to_owned(),
        tenant,
        protocol_version: dialect.version().to_owned(),
    }
}

fn security(require: &Require) -> BTreeMap<String, SecurityScheme> {
    let none = SecurityScheme::default;
    let key =
        ApiKeyScheme { location: "header".to_owned(), name: API_KEY_HEADER.to_owned(), ..ApiKeyScheme::default() };
    let bearer = HttpScheme { scheme: "Bearer".to_owned(), ..HttpScheme::default() };
    let mutual = a2a::MutualTlsScheme { description: "A client certificate".to_owned() };
    let schemes = [
        (!require.api_keys.is_empty(), "key", SecurityScheme { api_key_security_scheme: Some(key), ..none() }),
        (!require.bearers.is_empty(), "token", SecurityScheme { http_auth_security_scheme: Some(bearer), ..none() }),
        (require.certificate, "certificate", SecurityScheme { mtls_security_scheme: Some(mutual), ..none() }),
    ];
    schemes.into_iter().filter(|(demanded, ..)| *demanded).map(|(_, name, scheme)| (name.to_owned(), scheme)).collect()
}

fn modes() -> Vec<String> {
    vec!["text/plain".to_owned(), "application/json".to_owned()]
}

fn skill(skill: &Skill) -> a2a::Skill {
    let Skill { id, name, description, tags, examples } = skill;
    a2a::Skill {
        id: id.clone(),
        name: name.clone(),
        description: description.clone(),
        tags: tags.clone(),
        examples: examples.clone(),
        // They may be left out, but fasta2a's client demands them.
        input_modes: modes(),
        output_modes: modes(),
        ..a2a::Skill::default()
    }
}

/// A mock's card, unsigned.
pub fn of_mock(shared: &Shared, head: &Parts, address: AgentTarget, extended: bool) -> AgentCard {
    let agent = shared.plan.agent(address.agent);
    let serving = &agent.serving;
    let description = serving.description.clone().unwrap_or_else(|| "A mock agent, served by hopmeter.".to_owned());
    let mut skills: Vec<_> = serving.skills.iter().map(skill).collect();
    if skills.is_empty() {
        skills.push(skill(&Skill {
            id: agent.name.clone(),
            name: agent.name.clone(),
            description: description.clone(),
            tags: vec!["mock".to_owned()],
            examples: Vec::new(),
        }));
    }
    skills.extend(serving.extended_skills.iter().flatten().filter(|_| extended).map(skill));
    let security_schemes = security(&serving.require);
    AgentCard {
        name: address.replica.map_or_else(|| agent.name.clone(), |replica| format!("{}/{replica}", agent.name)),
        description,
        supported_interfaces: dialects(serving).map(|dialect| interface(shared, head, address, dialect)).collect(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        capabilities: Capabilities {
            streaming: Some(serving.streaming),
            push_notifications: Some(serving.push),
            extensions: serving
                .required_extensions
                .iter()
                .map(|uri| Extension { uri: uri.clone(), required: true, ..Extension::default() })
                .collect(),
            extended_agent_card: serving.extended_skills.as_ref().map(|_| true),
        },
        security_requirements: security_schemes
            .keys()
            .map(|name| Requirement { schemes: [(name.clone(), Scopes::default())].into() })
            .collect(),
        security_schemes,
        default_input_modes: modes(),
        default_output_modes: modes(),
        skills,
        ..AgentCard::default()
    }
}

/// Signs a card as it is written, and also as a reader that knows only 1.0 will see it.
fn signed(shared: &Shared, card: &AgentCard) -> Value {
    let current = json!(card);
    let mut written = current.clone();
    add_legacy_shape(&mut written);
    if let Some(signer) = &shared.server.signer {
        let mut forms = vec![&written, &current];
        forms.dedup();
        written["signatures"] = json!(forms.into_iter().flat_map(|form| signer.sign(form)).collect::<Vec<_>>());
    }
    written
}

pub fn extended(shared: &Shared, head: &Parts, address: AgentTarget) -> AgentCard {
    let card = of_mock(shared, head, address, true);
    AgentCard {
        signatures: shared.server.signer.as_ref().map(|signer| signer.sign(&json!(card))).unwrap_or_default(),
        ..card
    }
}

pub fn serve(shared: &Shared, head: &Parts, address: AgentTarget) -> Response<Body> {
    let mut card = match shared.real(address.agent) {
        Some(real) => tap::card(shared, head, address, real, &real.card.json),
        None => signed(shared, &of_mock(shared, head, address, false)),
    };
    // Signatures may differ from one request to the next while the card stays the same.
    let signatures = card.as_object_mut().and_then(|card| card.remove("signatures"));
    let tag = format!("W/\"{:x}\"", digest(card.to_string().as_bytes()));
    if let Some(signatures) = signatures {
        card["signatures"] = signatures;
    }

    let modified = httpdate::HttpDate::from(shared.server.started);
    let asked = |name| head.headers.get(name).and_then(|value: &HeaderValue| value.to_str().ok());
    let is_fresh = match asked(IF_NONE_MATCH) {
        Some(tags) => {
            tags.split(',').map(str::trim).any(|known| known == "*" || known.trim_start_matches("W/") == &tag[2..])
        }
        None => asked(IF_MODIFIED_SINCE)
            .and_then(|date| date.parse::<httpdate::HttpDate>().ok())
            .is_some_and(|date| date >= modified),
    };
    let mut response = if is_fresh {
        respond::empty(StatusCode::NOT_MODIFIED)
    } else {
        respond::typed("application/json", Body::of(card.to_string()))
    };
    let caching = [(CACHE_CONTROL, "max-age=60".to_owned()), (ETAG, tag), (LAST_MODIFIED, modified.to_string())];
    response
        .headers_mut()
        .extend(caching.into_iter().filter_map(|(name, value)| Some((name, HeaderValue::try_from(value).ok()?))));
    response
}
