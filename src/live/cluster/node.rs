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
    control::{ControlMessage, ControlRequest, ControlResponse},
    directory::unplaced,
};
use crate::{
    a2a::{Error, ErrorKind},
    base::{diagnostic::Diagnostic, shard::Shard, units::SECOND},
    live::{Split, shared::Shared},
    result::{Arrivals, ShardLabel},
    run::NodeStatus,
    scenario::{AgentId, Plan},
};

/// A shard that hasn't been heard from for this long is taken for dead.
const SILENCE: Duration = Duration::from_secs(20);
/// How long shards that never joined are waited for, after the others.
const NO_SHOW: Duration = Duration::from_secs(60);

pub struct NodeServer {
    /// Sorted.
    agents: Vec<AgentId>,
    /// By their index.
    shards: Mutex<BTreeMap<u32, JoinedShard>>,
    pass: OnceLock<HeaderValue>,
    /// The mocks of other parts that its own call.
    pub(super) callees: Vec<AgentId>,
}

struct JoinedShard {
    label: ShardLabel,
    last_heard: Instant,
    /// Told as it leaves.
    arrivals: Option<Arrivals>,
}

impl JoinedShard {
    fn is_running(&self) -> bool {
        self.arrivals.is_none() && self.last_heard.elapsed() < SILENCE
    }
}

fn shows(headers: &HeaderMap, pass: &HeaderValue) -> Option<bool> {
    headers.get(PASS).map(|shown| verify_slices_are_equal(shown.as_bytes(), pass.as_bytes()).is_ok())
}

impl NodeServer {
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
            _ => Ok(Self { agents, shards: Mutex::default(), pass: OnceLock::new(), callees }),
        }
    }

    pub(super) fn hosts(&self, agent: AgentId) -> bool {
        self.agents.binary_search(&agent).is_ok()
    }

    pub fn agent_names(&self, plan: &Plan) -> Vec<String> {
        self.agents.iter().map(|&agent| plan.agent(agent).name.clone()).collect()
    }

    /// Whether it has found the parts that it calls.
    fn is_ready(&self, shared: &Shared) -> bool {
        self.callees.is_empty() || shared.cluster.others.get().is_some()
    }

    /// Returns whether a call is from one of the run's own processes.
    pub fn admit(&self, shared: &Shared, headers: &HeaderMap) -> Result<bool, Error> {
        if !self.is_ready(shared) {
            return Err(ErrorKind::Unavailable.because("this part is still waiting for the other parts"));
        }
        let shown = shows(headers, self.pass.get_or_init(|| shared.cluster.pass(shared.propagator.nonce())));
        if shown == Some(false) {
            return Err(ErrorKind::Unauthenticated.because("this call is for another process at this part's address"));
        }
        // With no load to take it from, time starts at the first call.
        shared.start_clock();
        Ok(shown.is_some())
    }

    /// Answers a [`ControlRequest`], in JSON.
    pub fn receive(&self, shared: &Shared, headers: &HeaderMap, body: &[u8]) -> (StatusCode, String) {
        match self.handle(shared, headers, body) {
            Ok(response) => (StatusCode::OK, serde_json::to_string(&response).expect("it has only string keys")),
            Err(Diagnostic { what, hint }) => (StatusCode::CONFLICT, serde_json::json!([what, hint]).to_string()),
        }
    }

    fn handle(&self, shared: &Shared, headers: &HeaderMap, body: &[u8]) -> Result<ControlResponse, Diagnostic> {
        let request = serde_json::from_slice(body)
            .ok()
            .filter(|request: &ControlRequest| request.fingerprint == shared.cluster.fingerprint);
        let ControlRequest { message, .. } = request.ok_or_else(|| {
            Diagnostic::new(
                "serves another scenario",
                "give every process the same file, data files, --set and --seed, and the same version of hopmeter",
            )
        })?;
        if shows(headers, &shared.cluster.pass("")) != Some(true) {
            return Err(Diagnostic::new("has another token", format!("set {TOKEN_VARIABLE} alike for every process")));
        }
        let mut response = ControlResponse {
            id: shared.propagator.nonce().to_owned(),
            is_ready: self.is_ready(shared),
            ..ControlResponse::default()
        };
        let (mut shards, mut engine) = (self.shards.lock(), shared.engine.lock());
        match message {
            ControlMessage::Hello(shard) => {
                shard.map(|shard| check_room(shared, &shards, shard)).transpose()?;
                response.agents = self.agent_names(&shared.plan);
            }
            ControlMessage::Join { label, starts_in, unix_start } => {
                check_room(shared, &shards, label.shard)?;
                if shards.is_empty() {
                    let zero = Instant::now() + Duration::from_nanos(starts_in.min(SECOND));
                    let _ = shared.origin.set((zero, unix_start));
                    engine.on_shards_start();
                }
                shards.insert(label.shard.index(), JoinedShard { label, last_heard: Instant::now(), arrivals: None });
            }
            ControlMessage::Heartbeat { id, requests, is_over } => {
                if note_heartbeat(&mut shards, &id).is_some() {
                    engine.on_shard_progress(requests, is_over);
                }
            }
            ControlMessage::Leave { id, arrivals } => {
                if let Some(joined) = note_heartbeat(&mut shards, &id) {
                    joined.arrivals = Some(arrivals);
                }
            }
        }
        response.status = NodeStatus::of(&engine, engine.sink().inputs);
        Ok(response)
    }

    /// The shards that have joined.
    pub fn served(&self) -> Vec<ShardLabel> {
        self.shards.lock().values().map(|joined| joined.label.clone()).collect()
    }

    /// Those of the shards that have left.
    pub fn arrivals(&self) -> Vec<Arrivals> {
        self.shards.lock().values().filter_map(|joined| joined.arrivals).collect()
    }

    /// Whether a shard is running.
    pub fn is_in_use(&self) -> bool {
        self.shards.lock().values().any(JoinedShard::is_running)
    }

    /// Whether a load has joined, and every one of its shards has left or been given up on.
    pub fn is_released(&self) -> bool {
        let shards = self.shards.lock();
        let Some(count) = shards.values().next().map(|joined| joined.label.shard.count()) else { return false };
        let all_came = shards.len() == count as usize;
        shards.values().all(|joined| !joined.is_running() && (all_came || joined.last_heard.elapsed() > NO_SHOW))
    }
}

fn note_heartbeat<'a>(shards: &'a mut BTreeMap<u32, JoinedShard>, id: &str) -> Option<&'a mut JoinedShard> {
    let joined = shards.values_mut().find(|joined| joined.label.id == id)?;
    joined.last_heard = Instant::now();
    Some(joined)
}

/// A part's result is that of one run, so it takes each shard of one load, once.
fn check_room(shared: &Shared, shards: &BTreeMap<u32, JoinedShard>, shard: Shard) -> Result<(), Diagnostic> {
    let what = match shards.values().next().map(|joined| joined.label.shard.count()) {
        None if shared.origin.get().is_some() => "has already served other calls".to_owned(),
        Some(count) if count != shard.count() => format!("serves a load in {count} shards"),
        Some(_) if shards.contains_key(&shard.index()) => format!("has already served shard {shard}"),
        _ => return Ok(()),
    };
    Err(Diagnostic::new(what, "a part serves one run: start the fleet anew"))
}
