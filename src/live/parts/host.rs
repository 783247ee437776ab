//! A part's side: whom it takes for the fleet's own callers, and the shards of the one load that it serves.

use std::{
    collections::BTreeMap,
    sync::OnceLock,
    time::{Duration, Instant},
};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use hyper::{HeaderMap, StatusCode, header::HeaderValue};
use parking_lot::Mutex;

use super::{
    PASS, TOKEN_VARIABLE,
    directory::unplaced,
    visit::{News, Standing, Visit},
};
use crate::{
    a2a::{Error, ErrorKind},
    base::{diagnostic::Diagnostic, shard::Shard, units::SECOND},
    live::{Split, hub::Hub},
    result::{Arrivals, ShardLabel},
    scenario::{AgentId, Plan},
};

/// A shard that hasn't been heard from for this long is taken for dead.
const SILENCE: Duration = Duration::from_secs(20);
/// How long shards that never joined are waited for, after the others.
const NO_SHOW: Duration = Duration::from_secs(60);

pub struct Host {
    /// Sorted.
    agents: Vec<AgentId>,
    /// By their index.
    guests: Mutex<BTreeMap<u32, Guest>>,
    pass: OnceLock<HeaderValue>,
    /// The mocks of other parts that its own call.
    pub(super) callees: Vec<AgentId>,
}

struct Guest {
    label: ShardLabel,
    heard: Instant,
    /// Told as it leaves.
    arrivals: Option<Arrivals>,
}

impl Guest {
    fn is_running(&self) -> bool {
        self.arrivals.is_none() && self.heard.elapsed() < SILENCE
    }
}

fn shows(headers: &HeaderMap, pass: &HeaderValue) -> Option<bool> {
    headers.get(PASS).map(|shown| verify_slices_are_equal(shown.as_bytes(), pass.as_bytes()).is_ok())
}

impl Host {
    pub(super) fn new(plan: &Plan, agents: Vec<AgentId>, split: &Split, has_token: bool) -> Result<Self, Diagnostic> {
        plan.check_part(&agents)?;
        let is_guarded = |agent: &&AgentId| plan.agent(**agent).serving.require.is_any();
        if let Some(&agent) = agents.iter().find(is_guarded).filter(|_| !has_token) {
            return Err(Diagnostic::new(
                format!("`{}` requires credentials, which anyone with the scenario could skip", plan.agent(agent).name),
                format!("set {TOKEN_VARIABLE} to the same secret for every part and shard"),
            ));
        }
        let called = agents.iter().flat_map(|&agent| plan.calls_from(agent)).map(|(_, to)| to);
        let callees: Vec<_> =
            called.filter(|to| plan.agent(*to).remote.is_none() && agents.binary_search(to).is_err()).collect();
        match callees.first() {
            Some(&agent) if split.fleet.is_empty() => Err(unplaced(&plan.agent(agent).name)),
            _ => Ok(Self { agents, guests: Mutex::default(), pass: OnceLock::new(), callees }),
        }
    }

    pub(super) fn hosts(&self, agent: AgentId) -> bool {
        self.agents.binary_search(&agent).is_ok()
    }

    pub fn agent_names(&self, plan: &Plan) -> Vec<String> {
        self.agents.iter().map(|&agent| plan.agent(agent).name.clone()).collect()
    }

    /// Whether it has found the parts that it calls.
    fn is_ready(&self, hub: &Hub) -> bool {
        self.callees.is_empty() || hub.parts.others.get().is_some()
    }

    /// Returns whether a call is from one of the run's own processes.
    pub fn admit(&self, hub: &Hub, headers: &HeaderMap) -> Result<bool, Error> {
        if !self.is_ready(hub) {
            return Err(ErrorKind::Unavailable.because("this part is still waiting for the other parts"));
        }
        let shown = shows(headers, self.pass.get_or_init(|| hub.parts.pass(hub.stamp.nonce())));
        if shown == Some(false) {
            return Err(ErrorKind::Unauthenticated.because("this call is for another process at this part's address"));
        }
        // With no load to take it from, time starts at the first call.
        hub.start_clock();
        Ok(shown.is_some())
    }

    /// Answers a [`Visit`], in JSON.
    pub fn receive(&self, hub: &Hub, headers: &HeaderMap, body: &[u8]) -> (StatusCode, String) {
        match self.hear(hub, headers, body) {
            Ok(standing) => (StatusCode::OK, serde_json::to_string(&standing).expect("it has only string keys")),
            Err(Diagnostic { what, hint }) => (StatusCode::CONFLICT, serde_json::json!([what, hint]).to_string()),
        }
    }

    fn hear(&self, hub: &Hub, headers: &HeaderMap, body: &[u8]) -> Result<Standing, Diagnostic> {
        let visit =
            serde_json::from_slice(body).ok().filter(|visit: &Visit| visit.fingerprint == hub.parts.fingerprint);
        let Visit { news, .. } = visit.ok_or_else(|| {
            Diagnostic::new(
                "serves another scenario",
                "give every process the same file, data files, --set and --seed, and the same version of hopmeter",
            )
        })?;
        if shows(headers, &hub.parts.pass("")) != Some(true) {
            return Err(Diagnostic::new("has another token", format!("set {TOKEN_VARIABLE} alike for every process")));
        }
        let mut standing =
            Standing { id: hub.stamp.nonce().to_owned(), is_ready: self.is_ready(hub), ..Standing::default() };
        let (mut guests, mut engine) = (self.guests.lock(), hub.engine.lock());
        match news {
            News::Hello(shard) => {
                shard.map(|shard| check_room(hub, &guests, shard)).transpose()?;
                standing.agents = self.agent_names(&hub.plan);
            }
            News::Join { label, starts_in, unix_start } => {
                check_room(hub, &guests, label.shard)?;
                if guests.is_empty() {
                    let zero = Instant::now() + Duration::from_nanos(starts_in.min(SECOND));
                    let _ = hub.origin.set((zero, unix_start));
                    engine.serve_load();
                }
                guests.insert(label.shard.index(), Guest { label, heard: Instant::now(), arrivals: None });
            }
            News::Beat { id, requests, is_over } => {
                if hear_from(&mut guests, &id).is_some() {
                    engine.hear_of_load(requests, is_over);
                }
            }
            News::Leave { id, arrivals } => {
                hear_from(&mut guests, &id).into_iter().for_each(|guest| guest.arrivals = Some(arrivals));
            }
        }
        (standing.inputs, standing.pulse) = (engine.sink.inputs, engine.pulse());
        Ok(standing)
    }

    /// The shards that have joined.
    pub fn served(&self) -> Vec<ShardLabel> {
        self.guests.lock().values().map(|guest| guest.label.clone()).collect()
    }

    /// Those of the shards that have left.
    pub fn arrivals(&self) -> Vec<Arrivals> {
        self.guests.lock().values().filter_map(|guest| guest.arrivals).collect()
    }

    /// Whether a shard is running.
    pub fn is_in_use(&self) -> bool {
        self.guests.lock().values().any(Guest::is_running)
    }

    /// Whether a load has joined, and every one of its shards has left or been given up on.
    pub fn is_released(&self) -> bool {
        let guests = self.guests.lock();
        let Some(count) = guests.values().next().map(|guest| guest.label.shard.count()) else { return false };
        let all_came = guests.len() == count as usize;
        guests.values().all(|guest| !guest.is_running() && (all_came || guest.heard.elapsed() > NO_SHOW))
    }
}

fn hear_from<'a>(guests: &'a mut BTreeMap<u32, Guest>, id: &str) -> Option<&'a mut Guest> {
    let guest = guests.values_mut().find(|guest| guest.label.id == id)?;
    guest.heard = Instant::now();
    Some(guest)
}

/// A part's result is that of one run, so it takes each shard of one load, once.
fn check_room(hub: &Hub, guests: &BTreeMap<u32, Guest>, shard: Shard) -> Result<(), Diagnostic> {
    let what = match guests.values().next().map(|guest| guest.label.shard.count()) {
        None if hub.origin.get().is_some() => "has already served other calls".to_owned(),
        Some(count) if count != shard.count() => format!("serves a load in {count} shards"),
        Some(_) if guests.contains_key(&shard.index()) => format!("has already served shard {shard}"),
        _ => return Ok(()),
    };
    Err(Diagnostic::new(what, "a part serves one run: start the fleet anew"))
}
