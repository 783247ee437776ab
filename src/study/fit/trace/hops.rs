//! Leaves exactly one span with the role of an agent for each task: the outermost span of its hop.

use rustc_hash::{FxHashMap, FxHashSet};

use super::forest::{Below, Forest};
use crate::{
    base::units::MILLISECOND,
    import::spans::span::{Kind, Name, Role, Span},
};

/// Tracers of LangChain call any step an agent if its name holds that word.
pub fn drop_phantoms(forest: &mut Forest) {
    const BRIEF: u64 = 50 * MILLISECOND;
    let below = forest.below();
    let doubtful: Vec<_> = (0..forest.spans.len()).filter(|&index| forest.spans[index].is_doubtful).collect();
    let mut has_worked = FxHashSet::default();
    for &index in &doubtful {
        let span = &forest.spans[index];
        if below[index].has_work() || below[index].agents > 0 || span.usage.is_some() || span.duration() > BRIEF {
            has_worked.insert(span.name);
        }
    }
    for index in doubtful {
        let name = forest.spans[index].name;
        let text = forest.names.text(name);
        // `agent` is the node of LangGraph's loop that calls the model.
        let is_step = text == "agent" || text.starts_with("Runnable") || text.ends_with("Parser");
        if forest.parent(index).is_some() && (is_step || !has_worked.contains(&name)) {
            forest.spans[index].role = Role::Other;
        }
    }
}

/// What the files hold as a whole, which decides what a service without an agent's span is.
struct Census {
    agents: FxHashSet<Name>,
    services_with_agents: FxHashSet<Name>,
    has_models: bool,
}

/// Where a span is, as far as that rules out a task.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Within {
    #[default]
    Nothing,
    Tool,
    Model,
}

impl Census {
    /// Whether a service that has no agent's span here was doing an agent's work.
    fn is_agent(&self, entry: &Span, below: &Below, is_root: bool, within: Within) -> bool {
        let calls_model = below.has_model || is_root && entry.role == Role::Model;
        if within == Within::Model {
            false
        } else if !self.agents.is_empty() {
            let is_unmarked = is_root && !self.services_with_agents.contains(&entry.service);
            below.agents == 0 && calls_model && (is_unmarked || !is_root && below.serves_a2a)
        } else if calls_model || below.agents > 0 {
            true
        } else {
            let is_probe = entry.is_probe || below.has_probe;
            !is_probe && within == Within::Nothing && (!self.has_models || is_root && entry.failed)
        }
    }
}

/// Makes a task of a request to a service that no one agent's span covers: a workflow of several agents, or work that
/// no span assigns to any. Returns how many were of the second kind.
pub fn add_missing_agents(forest: &mut Forest) -> u64 {
    let agents = || forest.spans.iter().filter(|span| span.role == Role::Agent && !span.by_hopmeter);
    let census = Census {
        agents: agents().map(|span| span.name).collect(),
        services_with_agents: agents().map(|span| span.service).collect(),
        has_models: forest.spans.iter().any(|span| span.role == Role::Model),
    };
    let within = forest.inherit(|_, parent, above| match forest.spans[parent].role {
        Role::Tool => Within::Tool,
        Role::Model => Within::Model,
        Role::Agent => Within::Nothing,
        _ => above,
    });
    let (mut added, mut by_service) = (FxHashSet::default(), 0);
    forest.revise_upwards(|forest, index, below| {
        let (entry, parent) = (&forest.spans[index], forest.parent(index));
        let is_root = parent.is_none();
        let is_entry = parent.is_none_or(|parent| !forest.spans[parent].same_service(entry));
        if !is_entry || !(matches!(entry.role, Role::Other | Role::Workflow) || is_root && entry.role == Role::Model) {
            return;
        }
        let workflow = if entry.role == Role::Workflow { entry.name } else { below.workflow };
        let local = below.first_agent().map(|agent| &forest.spans[agent]).filter(|agent| agent.same_service(entry));
        let name = if let Some(agent) = local.filter(|_| below.agents == 1) {
            // What is done beside the only agent is counted as its work.
            if !below.has_work() {
                return;
            }
            agent.name
        } else if census.is_agent(entry, below, is_root, within[index]) {
            by_service += 1;
            if forest.names.text(entry.service).is_empty() { workflow } else { entry.service }
        } else if below.agents > 1 && (is_root || local.is_some()) || below.agents == 1 && is_root && below.has_work() {
            if workflow == Name::NONE && (entry.service == Name::NONE || census.agents.contains(&entry.service)) {
                let name = format!("{} workflow", forest.names.text(entry.service));
                forest.names.add(&name.trim().replace(' ', "-"))
            } else {
                workflow.or(entry.service)
            }
        } else {
            return;
        };
        let entry = &mut forest.spans[index];
        // A handler's span may end as soon as its stream has begun.
        if entry.role == Role::Other {
            entry.end = entry.end.max(below.busy_until);
        }
        (entry.role, entry.name, entry.kind) = (Role::Agent, name, Kind::Server);
        added.insert(index);
    });
    // ADK names a workflow after the agent that begins it, and the two are one.
    let above = forest.nearest_above(|index| forest.spans[index].role == Role::Agent);
    for (index, outer) in above.into_iter().enumerate() {
        let Some(outer) = outer.filter(|outer| added.contains(outer)) else { continue };
        let span = &forest.spans[index];
        if span.role == Role::Agent && span.name == forest.spans[outer].name && span.same_service(&forest.spans[outer])
        {
            forest.spans[outer].failed |= forest.spans[index].failed;
            forest.spans[index].role = Role::Other;
        }
    }
    by_service
}

/// Whether an agent's span looks like another view of the agent below it. `is_nested` says that an agent of the same
/// process called it.
fn looks_like_a_caller(forest: &Forest, span: &Span, below: &Below, is_nested: bool) -> Option<bool> {
    let callee = &forest.spans[below.first_agent()?];
    if span.by_hopmeter {
        return Some(span.is_observer() && !callee.by_hopmeter && !below.is_mixed && !below.has_work());
    }
    if below.has_work() || below.is_mixed {
        return Some(false);
    }
    let is_namesake = forest.names.alike(span.name, callee.name);
    let adds_tokens = span.usage.is_some() && span.tokens() != below.tokens;
    let only_waits = |share: f64| !adds_tokens && below.agents == 1 && below.share_of(span) >= share;
    Some(if below.is_remote || span.kind == Kind::Client && callee.kind != Kind::Client {
        span.kind == Kind::Client || is_namesake && (is_nested || !adds_tokens) || is_nested && only_waits(0.75)
    } else {
        // Two tracers in one process each wrap the same run.
        (is_namesake || span.is_doubtful) && only_waits(0.9)
    })
}

/// A caller may have a span for a remote agent, under a name of its own choosing, above the span that the agent has
/// for itself. The spans of one name are judged together, so that a slow first connection makes no new agent.
pub fn find_callers(forest: &mut Forest) {
    let below = forest.below();
    let spans = &forest.spans;
    let is_nested = forest.inherit(|index, parent, above| {
        let over = &spans[parent];
        let does_more = below[parent].agents > 1 || below[parent].has_work();
        let is_caller = over.role == Role::Agent || over.role == Role::Workflow && does_more;
        over.same_service(&spans[index]) && (is_caller || above && !over.is_transport())
    });
    let agents: Vec<_> = forest.downwards().rev().filter(|&index| spans[index].role == Role::Agent).collect();
    let key = |span: &Span, index: usize| (span.service, span.name, span.by_hopmeter, is_nested[index]);
    let mut votes: FxHashMap<_, i64> = FxHashMap::default();
    for &index in &agents {
        if let Some(is_caller) = looks_like_a_caller(forest, &spans[index], &below[index], is_nested[index]) {
            *votes.entry(key(&spans[index], index)).or_default() += if is_caller { 1 } else { -1 };
        }
    }
    let mut callee_names = FxHashMap::default();
    for &index in &agents {
        let (span, below) = (&forest.spans[index], &below[index]);
        let Some(callee) = below.first_agent().map(|callee| &forest.spans[callee]) else { continue };
        let is_caller = if span.by_hopmeter || forest.names.alike(span.name, callee.name) {
            looks_like_a_caller(forest, span, below, is_nested[index]) == Some(true)
        } else {
            votes[&key(span, index)] >= 0 && !below.has_work() && !below.is_mixed
        };
        if is_caller {
            let name = callee.name;
            callee_names.insert(key(span, index), name);
            (forest.spans[index].role, forest.spans[index].name) = (Role::Caller, name);
        }
    }
    // A call whose far end is missing goes by the same name as those that have one.
    for index in agents {
        let span = &mut forest.spans[index];
        if let Some(&name) = callee_names.get(&key(span, index)).filter(|_| span.role == Role::Agent) {
            span.name = name;
        }
    }
}

/// Moves each task out to the outermost span that serves only it, so that it lasts as long as its caller waited.
pub fn widen(forest: &mut Forest) {
    let below = forest.below();
    // Callees go first, so that each stops at its caller's own span.
    let agents: Vec<_> = forest.downwards().rev().filter(|&index| forest.spans[index].role == Role::Agent).collect();
    for index in agents {
        let (mut outermost, mut reached, mut failed) = (index, index, forest.spans[index].failed);
        while let Some(parent) = forest.parent(reached).filter(|&parent| below[parent].agents == 1) {
            let span = &forest.spans[parent];
            if below[parent].has_work() || !matches!(span.role, Role::Other | Role::Workflow | Role::Caller) {
                break;
            }
            if span.role != Role::Other || span.is_transport() {
                (outermost, failed) = (parent, failed || span.failed);
            }
            reached = parent;
        }
        if outermost != index {
            let Span { name, service, start, end, .. } = forest.spans[index];
            forest.spans[index].role = Role::Other;
            let hop = &mut forest.spans[outermost];
            (hop.role, hop.name, hop.service, hop.failed) = (Role::Agent, name, service, failed);
            // A stream's span may end with its headers.
            (hop.start, hop.end) = (hop.start.min(start), hop.end.max(end));
        }
    }
}
