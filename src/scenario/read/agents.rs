//! Reads `[agents]`, and expands layers.

use std::{cell::Cell, sync::Arc};

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::{
    access, dist,
    field::{Field, Table},
    models, policy,
    sizing::read_replicas,
    steps::{Code, Compiler},
};
use crate::{
    base::{
        limits,
        text::{count, shorten, suggest},
        units::{Picos, picos},
    },
    scenario::{Agent, AgentId, Balance, Faults, Price, Rule},
};

/// The names that a call can use: every layer, and each layered agent for its first.
#[derive(Default)]
pub struct Names {
    ids: IndexMap<String, AgentId>,
    /// `None` where several names differ only in case.
    by_lower_case: FxHashMap<String, Option<AgentId>>,
    misses: Cell<u32>,
}

/// Each suggestion compares a name with every other, so only the first few misses get one.
const MOST_SUGGESTIONS: u32 = 30;

impl Names {
    pub fn resolve(&self, name: &str, field: &Field<'_>) -> Option<AgentId> {
        let unknown = || {
            let hint = if self.misses.replace(self.misses.get() + 1) < MOST_SUGGESTIONS {
                suggest(name, self.ids.keys().map(String::as_str))
            } else {
                "check its spelling".to_owned()
            };
            field.refuse(format!("there is no agent `{}`", shorten(name, 60)), hint)
        };
        let in_another_case = || self.by_lower_case.get(&name.to_ascii_lowercase())?.as_ref();
        self.ids.get(name).or_else(in_another_case).copied().or_else(unknown)
    }

    fn add(&mut self, name: String, id: AgentId, field: &Field<'_>) {
        self.by_lower_case.entry(name.to_ascii_lowercase()).and_modify(|only| *only = None).or_insert(Some(id));
        if self.ids.insert(name.clone(), id).is_some() {
            field.complain(format!("the name `{name}` is taken by a layer of another agent"), "rename one of them");
        }
    }
}

pub fn read<'a>(root: &Table<'a>, code: &mut Code<'a>) -> (Vec<Agent>, Names) {
    let entries = match root.get("agents") {
        Some(field) => field.entries(),
        None => Some(Vec::new()),
    };
    let serves_only_below = !root.has("load") && (root.has("models") || root.has("tools"));
    if entries.as_ref().is_some_and(Vec::is_empty) && !serves_only_below {
        root.field
            .complain("there are no agents", "add a table such as [agents.worker], or start from `hopmeter init`");
    }

    // Names come first, since a step may call an agent that is defined later.
    let mut names = Names::default();
    let mut tables = Vec::new();
    let mut total = 0;
    for (name, field) in entries.unwrap_or_default() {
        check_name(name, &field);
        names.add(name.to_owned(), total, &field);
        let Some(table) = field.table() else { continue };
        let mut layers = table.read("layers", |field| field.whole(1..=limits::HOPS)).unwrap_or(1);
        if u64::from(total + layers) > limits::AGENTS {
            field.complain(
                format!("there are more than {} agents by name", count(limits::AGENTS)),
                "use `replicas` for copies",
            );
            layers = 1;
        }
        if layers > 1 {
            for layer in 0..layers {
                names.add(format!("{name}-{}", layer + 1), total + layer, &field);
            }
        }
        total += layers;
        tables.push((name, table, layers));
    }

    (code.models, code.tools) = (models::read_models(root, &names), models::read_tools(root));
    let mut agents: Vec<Agent> = Vec::new();
    let mut replicas = 0;
    for (name, table, layers) in tables {
        let agent = read_agent(name, &table, &mut Compiler::new(code, &names, table.has("layers")));
        replicas += u64::from(agent.replicas) * u64::from(layers);
        if replicas > limits::REPLICAS {
            let what = format!("the scenario has more than {} replicas", count(limits::REPLICAS));
            table.field.complain(what, "use fewer `replicas` or `layers`, with more `slots`");
            replicas = 0;
        }
        for layer in 1..=layers {
            let name = if layers > 1 { format!("{name}-{layer}") } else { name.to_owned() };
            let next_layer = (layer < layers).then_some(agents.len() as AgentId + 1);
            agents.push(Agent { name, layer, next_layer, ..agent.clone() });
        }
    }
    (agents, names)
}

/// Names go into addresses, dotted keys and tenants, where a dot or a slash would split them.
fn check_name(name: &str, field: &Field<'_>) {
    if name == "next" {
        field.complain("`next` is reserved for the following layer", "give the agent another name");
    } else if name.is_empty() || name.len() > 200 || name.contains(['.', '/']) {
        field.complain("this can't be an agent's name", "use 1 to 200 characters, with no dot or slash");
    }
}

fn read_agent<'a>(name: &str, table: &Table<'a>, compiler: &mut Compiler<'_, 'a>) -> Agent {
    const BALANCES: [(&str, Balance); 5] = [
        ("round-robin", Balance::RoundRobin),
        ("random", Balance::Random),
        ("least-loaded", Balance::LeastLoaded),
        ("two-choices", Balance::TwoChoices),
        ("sticky", Balance::Sticky),
    ];
    let most = u64::from(u32::MAX - 1);
    let (replicas, autoscale) = read_replicas(table, limits::REPLICAS);
    let (price, hour) =
        table.read("price", |field| Some(read_agents_price(&field.table()?, table.has("url")))).unwrap_or_default();
    let agent = Agent {
        name: name.to_owned(),
        layer: 1,
        next_layer: None,
        program: compiler.program(table.get("steps").as_ref()),
        rules: table.each("rules", |field| read_rule(&field.table()?, compiler)).into(),
        replicas,
        autoscale,
        cores: table.read("cores", |field| field.number(0.001..=1e6)).unwrap_or(1.0),
        hour,
        slots: table.read("slots", |field| field.whole(1..=most)),
        queue: table.read("queue", |field| field.whole(0..=most)),
        hold_slot: table.flag("hold_slot", true),
        balance: table.read("balance", |field| field.choice(&BALANCES)).unwrap_or(Balance::RoundRobin),
        network: table.read("network", dist::time).unwrap_or_default(),
        price,
        rate_limit: table.read("rate_limit", policy::read_rate_limit),
        cold_start: table.read("cold_start", policy::read_cold_start),
        dedupe: table.read("dedupe", policy::read_dedupe),
        faults: Faults::default(),
        time_scale: 1.0,
        remote: access::read_remote(table).map(Arc::new),
        command: table.read("command", access::read_command).map(Arc::new),
        serving: Arc::new(access::read_serving(table)),
    };
    if !compiler.uses_cores {
        table.forbid("cores", "a `cpu` step");
        if agent.slots.is_none() {
            table.forbid("autoscale", "`slots` or a `cpu` step");
        }
    } else if u64::from(replicas) > limits::SERVER_REPLICAS {
        let what = format!("an agent with a `cpu` step has more than {} replicas", count(limits::SERVER_REPLICAS));
        table.field.complain(what, "use fewer, with more `cores`");
    }
    agent
}

/// That of its tasks, and that of a replica's hour. The second alone says nothing of the first.
fn read_agents_price(table: &Table<'_>, is_real: bool) -> (Option<Price>, Picos) {
    let (price, hour) = (read_price(table, is_real), table.read("hour", Field::usd).map(picos));
    let is_only_hourly = hour.is_some() && table.field.entries().is_some_and(|keys| keys.len() == 1);
    ((!is_only_hourly).then_some(price), hour.unwrap_or(0))
}

fn read_rule<'a>(table: &Table<'a>, compiler: &mut Compiler<'_, 'a>) -> Option<Rule> {
    let rule = Rule {
        text: table.read("text", Field::pattern),
        message_id: table.read("message_id", Field::pattern),
        follow_ups: table.flag("follow_ups", false),
        program: compiler.program(table.get("steps").as_ref()),
    };
    if !table.has("text") && !table.has("message_id") {
        return table.field.refuse(
            "the rule matches on nothing",
            "add `text` or `message_id`; the agent's own `steps` are the default",
        );
    }
    Some(rule)
}

pub fn read_price(table: &Table<'_>, has_cache: bool) -> Price {
    if !has_cache {
        table.forbid("cache_write", "a model, or an agent with a `url`");
    }
    let of_one_token = |key| table.read(key, Field::usd).map(|usd| picos(usd / 1e6));
    Price {
        task: table.read("task", Field::usd).map_or(0, picos),
        input: of_one_token("input").unwrap_or(0),
        output: of_one_token("output").unwrap_or(0),
        cached: of_one_token("cached"),
        cache_write: of_one_token("cache_write"),
    }
}
