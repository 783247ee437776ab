//! The notes on a result that only the engine's state can give: why tasks never ended, and why a bill may be short.

use crate::{
    base::{
        text::{count, counted, dollars, duration},
        units::{Nanos, seconds, usd},
        usage::Shortfall,
    },
    engine::{Engine, OtherNodes, Sink, StuckTasks},
    result::RunResult,
    scenario::{DEFAULT_MODEL, Load, Model, Shape},
};

pub fn notes<S: Sink>(engine: &Engine<S>, result: &RunResult) -> Vec<String> {
    let (plan, load, mut notes) = (engine.plan(), engine.load_status(), Vec::new());
    if !engine.is_halted() {
        notes.extend(unfinished(engine));
        let real = result.agents.values().filter(|agent| agent.real);
        let unseen: u64 = real.map(|agent| agent.row.outcomes.unfinished).sum();
        if unseen > 0 {
            notes.push(format!(
                "The end of {} was never seen, so the cost may be higher: given up, still running, or told by a webhook that bypassed the tap.",
                counted(unseen, "real task")
            ));
        }
    }
    notes.extend(engine.shortfalls().map(|(agent, why)| shortfall(&plan.agent(agent).name, why)));
    notes.extend(unused_model(engine, result));
    notes.extend(spent_in_all(engine, result));
    if load.delay > 0 {
        notes.push(format!(
            "The budget held the load back for {} in all, to learn what requests cost. Rates leave that time out.",
            duration(load.delay)
        ));
    }
    notes.extend(plan.load.as_ref().filter(|_| !load.is_sharded).and_then(|load| turns_cut_off(load, result)));
    if load.issued > 0 && result.requests.offered == 0 {
        notes
            .push(format!("Nothing was measured: all {} arrived during the warm-up.", counted(load.issued, "request")));
    }
    if result.attempts.turn_limits > 0 {
        let attempts = counted(result.attempts.turn_limits, "attempt");
        notes.push(format!("{attempts} hit the turn limit (`max_turns`) while the agent was still asking questions."));
    }
    let too_deep = engine.ledger().tasks_below(plan.max_hops);
    if too_deep > 0 {
        notes.push(format!(
            "{} went deeper than `max_hops` ({}) and were rejected.",
            counted(too_deep, "task"),
            plan.max_hops
        ));
    }
    notes
}

/// The figures leave the warm-up out, but a provider's bill doesn't.
fn spent_in_all<S: Sink>(engine: &Engine<S>, result: &RunResult) -> Option<String> {
    let (spent, load) = (engine.spent(), engine.load_status());
    let is_real = result.agents.values().any(|agent| agent.real);
    (is_real && load.is_local && !load.is_sharded && load.issued > result.requests.offered && spent.tokens() > 0).then(
        || {
            let cost = if spent.picos > 0 { format!("{} and ", dollars(usd(spent.picos))) } else { String::new() };
            format!(
                "With its warm-up, which the figures leave out, the run spent {cost}{}.",
                counted(spent.tokens(), "token")
            )
        },
    )
}

/// An agent that ignores the address may be spending real money.
fn unused_model<S: Sink>(engine: &Engine<S>, result: &RunResult) -> Option<String> {
    let is_meant_for_calls = |model: &Model| model.upstream.is_some() || model.name == DEFAULT_MODEL;
    let is_unused = engine.ledger().models.iter().all(|model| model.counts.attempts == 0);
    let (name, _) = result.agents.iter().find(|(_, agent)| agent.real && agent.row.tasks > 0)?;
    (is_unused && engine.plan().models.iter().any(is_meant_for_calls)).then(|| {
        format!(
            "No model call reached hopmeter. If `{name}` has a model, it called some other address: have it take that from OPENAI_BASE_URL, ANTHROPIC_BASE_URL or GOOGLE_GEMINI_BASE_URL."
        )
    })
}

/// A conversation's later turns wait for its earlier ones, so a short run is over before it has reached its rate.
fn turns_cut_off(load: &Load, result: &RunResult) -> Option<String> {
    let Shape::Rate { stages, .. } = &load.shape else { return None };
    let ([stage], latency_s) = (&stages[..], result.latency_ms.mean? / 1e3) else { return None };
    let (to_fill_s, rate) = (load.turns.mean_earlier() * latency_s, result.throughput_per_s?);
    let is_short = seconds(load.warmup) < to_fill_s && result.window_s < 20.0 * to_fill_s;
    (is_short && !result.unstable && rate < 0.95 * stage.to * result.success_rate?).then(|| {
        let warmup = duration((2.0 * to_fill_s * 1e9) as Nanos);
        format!(
            "Later turns wait for earlier ones, so the run ended before the load had reached its rate, and the throughput is that of what was sent. Run longer, with a `warmup` of {warmup}."
        )
    })
}

fn unfinished<S: Sink>(engine: &Engine<S>) -> Option<String> {
    let (tasks, requests) = (engine.open_tasks() as u64, engine.load_status().in_flight);
    if tasks + requests == 0 || !engine.has_load() {
        return None;
    }
    let open = if tasks == 0 { counted(requests, "request") } else { counted(tasks, "task") };
    Some(match engine.stuck_tasks() {
        _ if tasks == 0 && engine.other_nodes() == OtherNodes::Quiet => {
            format!("{open} never ended: tasks in the fleet hang, or wait for a slot or an answer for good.")
        }
        _ if engine.is_waiting() => {
            engine.load_status().ended?;
            let drain = duration(engine.drain_time());
            format!(
                "{open} had not ended {drain} after the last arrival (`drain`), so the figures leave out the slowest."
            )
        }
        _ if tasks == 0 => format!("{open} never ended: a task that breaks sends no webhook. Set a `timeout`."),
        StuckTasks { queue: Some(agent), hung: 0, .. } => format!(
            "Deadlock: {open} never ended, because every slot of `{}` is held by a task that waits on a call which needs one. Set `hold_slot = false`, more `slots`, or a `timeout`.",
            engine.plan().agent(agent).name
        ),
        StuckTasks { queue: Some(agent), hung, .. } => format!(
            "{open} never ended: {} hang and keep their slots, and others queue behind them at `{}`.",
            count(hung),
            engine.plan().agent(agent).name
        ),
        StuckTasks { hung, unanswered, .. } => format!(
            "{open} never ended: {} hang, and {} wait for an answer that nobody will send.",
            count(hung),
            count(unanswered)
        ),
    })
}

pub fn shortfall(agent: &str, why: Shortfall) -> String {
    let unpriced = |what: &str, flag: &str| {
        let key = flag.replace('-', "_");
        format!("`{agent}` has no price for {what}, so its cost is a lower bound. Give --price-{flag} (`price.{key}`).")
    };
    let short = |cause: String, remedy: &str| {
        format!("{cause}, so its tokens and cost are a lower bound. For the whole, {remedy}.")
    };
    match why {
        Shortfall::LastCallOnly => short(
            format!("The replies of `{agent}` hold only their last model call's usage"),
            "use --via stream, or ask ADK for its newer executor: -H \"A2A-Extensions: https://google.github.io/adk-docs/a2a/a2a-extension/\"",
        ),
        Shortfall::MissedEvents => short(
            format!("Streams from `{agent}` were cut and may have lost reports of usage"),
            "raise the idle timeout of whatever cut them",
        ),
        Shortfall::BetweenPolls => short(
            format!("`{agent}` reports usage on statuses that it doesn't keep, and polls may have missed some"),
            "use --via stream",
        ),
        Shortfall::MaybeRepeats => short(
            format!("Reports of `{agent}` with equal input were taken for one model call and may have been several"),
            "have it report a total on the task",
        ),
        Shortfall::AgentTool => short(
            format!("`{agent}` ran another agent as a tool, and doesn't report what that spent"),
            "meter its model with --model URL, or tap that agent if it is remote",
        ),
        Shortfall::OneSided => short(
            format!("`{agent}` reported only its input or only its output in names that are known"),
            "give both paths in `usage`, and check their spelling",
        ),
        Shortfall::Canceled => short(
            format!(
                "Tasks of `{agent}` were canceled while they worked, and a model call that is cut short is never reported"
            ),
            "let them end: raise --timeout, or use --cancel false",
        ),
        Shortfall::TotalOnly => format!("`{agent}` reported only a total of its tokens, which is shown as input."),
        Shortfall::NoInputPrice => unpriced("its input", "input"),
        Shortfall::NoOutputPrice => unpriced("its output", "output"),
        Shortfall::NoCachedPrice => unpriced("the tokens that it read from a cache", "cached"),
        Shortfall::NoCacheWritePrice => unpriced("the tokens that it wrote to a cache", "cache-write"),
    }
}
