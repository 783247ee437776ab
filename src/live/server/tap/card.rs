//! A real agent's card, with the tap's addresses.

use hyper::http::request::Parts;
use serde_json::{Value, json};

use crate::{
    a2a::{Dialect, add_current_shape, add_legacy_shape},
    live::{
        client::RealAgent,
        server::{cards, route::AgentTarget},
        shared::Shared,
    },
};

/// Those that pass through untouched come first. The tap translates for callers that know only one version.
fn dialects(real: &RealAgent) -> Vec<Dialect> {
    let is_tapped = |dialect: &Dialect| real.tapped.iter().any(|endpoint| endpoint.dialect == *dialect);
    let own = real.card.card.supported_interfaces.iter().filter_map(Dialect::of).filter(is_tapped);
    let mut dialects = Vec::new();
    for dialect in own.chain([Dialect::JsonRpc, Dialect::JsonRpc03]) {
        if Dialect::ALL.contains(&dialect) && !dialects.contains(&dialect) {
            dialects.push(dialect);
        }
    }
    dialects
}

/// It has the shapes of both versions. Its signatures no longer hold, so they go.
pub fn card(shared: &Shared, head: &Parts, address: AgentTarget, real: &RealAgent, original: &Value) -> Value {
    let mut members = original.as_object().cloned().unwrap_or_default();
    members.retain(|key, _| !["signatures", "additionalInterfaces", "supported_interfaces"].contains(&key.as_str()));
    let mut card = Value::from(members);
    let interfaces = dialects(real).into_iter().map(|dialect| cards::interface(shared, head, address, dialect));
    card["supportedInterfaces"] = json!(interfaces.collect::<Vec<_>>());
    add_current_shape(&mut card);
    add_legacy_shape(&mut card);
    card
}
