//! Moves between the two shapes of a card. One card may carry both.

use serde_json::{Map, Value, json};

use crate::a2a::AgentCard;

/// A scheme's member in 1.0, and its `type` in 0.3.
const SCHEMES: [(&str, &str); 5] = [
    ("apiKeySecurityScheme", "apiKey"),
    ("httpAuthSecurityScheme", "http"),
    ("oauth2SecurityScheme", "oauth2"),
    ("openIdConnectSecurityScheme", "openIdConnect"),
    ("mtlsSecurityScheme", "mutualTLS"),
];

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn schemes(card: &mut Value) -> impl Iterator<Item = &mut Value> {
    card.get_mut("securitySchemes").and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut)
}

/// Adds 1.0's form of a 0.3 card's security.
pub fn add_current_shape(card: &mut Value) {
    for scheme in schemes(card) {
        if let Some((member, _)) =
            SCHEMES.iter().find(|(member, old)| scheme["type"] == *old && scheme.get(member).is_none())
        {
            scheme[member] = scheme.clone();
        }
    }
    if card.get("security").is_some() && card.get("securityRequirements").is_none() {
        let requirement = |old| json!({ "schemes": members(old).map(|(name, scopes)| (name.clone(), json!({ "list": scopes }))).collect::<Value>() });
        card["securityRequirements"] = items(&card["security"]).map(requirement).collect();
    }
}

/// Reads a card of either shape.
pub fn read_card(json: &Value) -> serde_json::Result<AgentCard> {
    if !json.is_object() {
        return Err(serde::de::Error::custom("a card is a JSON object"));
    }
    let mut card = json.clone();
    add_current_shape(&mut card);
    let mut card: AgentCard = serde_path_to_error::deserialize(card)
        .map_err(|error| serde::de::Error::custom(format_args!("`{}`: {}", error.path(), error.inner())))?;
    if card.supported_interfaces.is_empty() {
        let main = json
            .get("url")
            .map(|url| json!({ "url": url, "transport": json["preferredTransport"].as_str().unwrap_or("JSONRPC") }));
        for old in main.iter().chain(items(&json["additionalInterfaces"])) {
            let protocol_version = json["protocolVersion"].as_str().unwrap_or("0.3").to_owned();
            let interface = crate::a2a::Interface { protocol_version, ..serde_json::from_value(old.clone())? };
            if !card.supported_interfaces.contains(&interface) {
                card.supported_interfaces.push(interface);
            }
        }
    }
    let extended = &mut card.capabilities.extended_agent_card;
    *extended = extended.or(json["supportsAuthenticatedExtendedCard"].as_bool());
    Ok(card)
}

fn fill_in(object: &mut Value, defaults: [(&str, &Value); 3]) {
    for (key, default) in defaults {
        if object.is_object() && object[key].is_null() {
            object[key] = default.clone();
        }
    }
}

/// Adds what a 0.3 client looks for, if the card has a 0.3 interface.
pub fn add_legacy_shape(card: &mut Value) {
    let old = items(&card["supportedInterfaces"]).find(|interface| interface["protocolVersion"] == "0.3");
    let Some(url) = old.map(|interface| interface["url"].clone()) else { return };
    card["url"] = url;
    card["preferredTransport"] = json!("JSONRPC");
    card["protocolVersion"] = json!("0.3.0");
    // 1.0 leaves out what is empty, and 0.3's clients demand it.
    let (text, list) = (json!(""), json!([]));
    fill_in(card, [("description", &text), ("version", &text), ("capabilities", &json!({}))]);
    fill_in(card, ["defaultInputModes", "defaultOutputModes", "skills"].map(|key| (key, &list)));
    for skill in card["skills"].as_array_mut().into_iter().flatten() {
        fill_in(skill, [("name", &text), ("description", &text), ("tags", &list)]);
    }
    if card["capabilities"]["extendedAgentCard"] == true {
        card["supportsAuthenticatedExtendedCard"] = json!(true);
    }
    let requirement = |new: &Value| {
        members(&new["schemes"])
            .map(|(name, scopes)| (name.clone(), items(&scopes["list"]).cloned().collect::<Value>()))
            .collect::<Value>()
    };
    let security: Vec<_> = items(&card["securityRequirements"]).map(requirement).collect();
    if !security.is_empty() {
        card["security"] = security.into();
    }
    for scheme in schemes(card).filter(|scheme| scheme.get("type").is_none()) {
        let Some((member, old)) = SCHEMES.iter().find(|(member, _)| scheme.get(member).is_some()) else { continue };
        for (key, value) in members(&scheme[member].clone()) {
            scheme[if key == "location" { "in" } else { key }] = value.clone();
        }
        scheme["type"] = json!(old);
    }
}
