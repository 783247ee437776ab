//! Kubernetes manifests for a run in shards: a ConfigMap with the scenario, a Job and a Service for each part of
//! the fleet, and an Indexed Job for the load. Every pod prints its result to its log.

mod config;
mod pod;

use std::time::SystemTime;

use serde_json::{Value, json};

use self::pod::{PORT, SCENARIO_PATH, SECRETS_FOLDER};
use crate::{
    Plan, Shard, Source,
    base::diagnostic::Diagnostic,
    scenario::{AgentId, Bundle},
};

pub struct Settings {
    /// Of the run. Its objects' names start with it.
    pub name: String,
    pub image: String,
    /// The Secret that holds the scenario's tokens and keys.
    pub secret: String,
    pub shards: u32,
    /// The mocks of each part, by name. With no parts, each shard hosts a copy of every mock.
    pub parts: Vec<Vec<String>>,
    pub start_at: SystemTime,
    /// For each pod.
    pub cpus: u16,
    pub memory: String,
}

/// What to apply, and what its Secret must hold.
pub struct Manifests {
    pub yaml: String,
    pub secret_keys: Vec<String>,
}

struct Run<'a> {
    settings: &'a Settings,
    bundle: Bundle,
    /// A mock requires credentials, so the fleet's own callers must prove themselves.
    needs_token: bool,
}

pub fn manifests(source: &Source, plan: &Plan, settings: &Settings) -> anyhow::Result<Manifests> {
    check_placement(plan, settings)?;
    let is_guarded = |agent| plan.agent(agent).serving.require.is_any();
    let needs_token = !settings.parts.is_empty() && plan.mock_ids().any(is_guarded);
    let run = Run { settings, bundle: source.bundle(SECRETS_FOLDER)?, needs_token };
    let secret_keys = run.secret_keys()?;
    let mut objects = vec![run.config_map()?];
    objects.extend((0..settings.parts.len()).flat_map(|part| [run.service(part), run.part_job(part)]));
    objects.push(run.load_job()?);
    Ok(Manifests { yaml: serde_saphyr::to_string_multiple(&objects)?, secret_keys })
}

/// Refuses now what the pods would refuse later.
fn check_placement(plan: &Plan, settings: &Settings) -> anyhow::Result<()> {
    let first: Shard = format!("0/{}", settings.shards).parse().map_err(anyhow::Error::msg)?;
    plan.check_shard(first, !settings.parts.is_empty()).map_err(|diagnostic| match settings.parts.is_empty() {
        true if plan.check_shard(first, true).is_ok() => Diagnostic::new(diagnostic.what, "leave out --no-fleet"),
        _ => diagnostic,
    })?;
    if settings.parts.is_empty() {
        return Ok(());
    }
    plan.check_load_of_fleet()?;
    let mut homes = vec![0; plan.agents.len()];
    for names in &settings.parts {
        let hosted = plan.mocks_named(names)?;
        plan.check_part(&hosted)?;
        for agent in hosted {
            homes[agent as usize] += 1;
        }
    }
    let misplaced = |agent: AgentId| {
        let what = format!("`{}` is in {} parts", plan.agent(agent).name, homes[agent as usize]);
        Err(Diagnostic::new(what, "name each mock in one --part").into())
    };
    plan.mock_ids().find(|&agent| homes[agent as usize] != 1).map_or(Ok(()), misplaced)
}

impl Run<'_> {
    fn labels(&self, component: &str) -> Value {
        json!({
            "app.kubernetes.io/name": "hopmeter",
            "app.kubernetes.io/instance": self.settings.name,
            "app.kubernetes.io/component": component,
        })
    }

    fn metadata(&self, component: &str) -> Value {
        json!({ "name": format!("{}-{component}", self.settings.name), "labels": self.labels(component) })
    }

    /// A part isn't given its own Service, which not every cluster lets a pod reach.
    fn arguments(&self, part: Option<usize>, own: impl IntoIterator<Item = String>) -> Vec<String> {
        let command = if part.is_some() { "serve" } else { "run" };
        let others = (0..self.settings.parts.len()).filter(|&other| Some(other) != part);
        let fleet = others.map(|other| format!("--fleet=http://{}-part-{other}:{PORT}", self.settings.name));
        let shared = [format!("--threads={}", self.settings.cpus), "--json".to_owned()];
        [command, SCENARIO_PATH].map(str::to_owned).into_iter().chain(own).chain(fleet).chain(shared).collect()
    }

    fn service(&self, part: usize) -> Value {
        let component = format!("part-{part}");
        json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": self.metadata(&component),
            "spec": {
                "selector": self.labels(&component),
                "ports": [{ "name": "a2a", "port": PORT, "targetPort": "a2a" }],
            },
        })
    }

    /// A Job, since a part ends with its load. A second pod would know nothing of the first one's tasks.
    fn part_job(&self, part: usize) -> Value {
        let component = format!("part-{part}");
        // Kubernetes would take `$(NAME)` in an agent's name for a variable.
        let names = self.settings.parts[part].join(",").replace('$', "$$");
        let hosted = if names.is_empty() { "--part".to_owned() } else { format!("--part={names}") };
        let arguments = self.arguments(Some(part), [hosted, "--host=0.0.0.0".to_owned(), format!("--port={PORT}")]);
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": self.metadata(&component),
            "spec": { "backoffLimit": 0, "template": self.pod(&component, &arguments, true) },
        })
    }

    /// A shard that fails isn't run again, which would send its requests twice, and doesn't stop the others.
    fn load_job(&self) -> anyhow::Result<Value> {
        let shards = self.settings.shards;
        let start_at = jiff::Timestamp::try_from(self.settings.start_at)?;
        let own = [format!("--shard=$(JOB_COMPLETION_INDEX)/{shards}"), format!("--start-at={start_at}")];
        Ok(json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": self.metadata("load"),
            "spec": {
                "completionMode": "Indexed",
                "completions": shards,
                "parallelism": shards,
                "backoffLimitPerIndex": 0,
                "template": self.pod("load", &self.arguments(None, own), false),
            },
        }))
    }
}
