//! Says why a run ended early, and what to try.

use super::notes::shortfall;
use crate::{
    base::{
        limits,
        text::{count, counted, dollars},
        units::usd,
    },
    engine::{BudgetStop, Crowding, Engine, Overrun, Sink, StopReason, Unit},
    result::{Stop, StopCause},
};

pub fn describe<S: Sink>(engine: &Engine<S>, reason: &StopReason) -> Stop {
    match reason {
        StopReason::Given(stop) => stop.clone(),
        StopReason::Budget(why) => Stop::new(StopCause::Budget, budget(engine, *why)),
        StopReason::Overrun(what) => Stop::new(StopCause::Limit, overrun(engine, *what)),
    }
}

fn budget<S: Sink>(engine: &Engine<S>, why: BudgetStop) -> String {
    let name = |agent| &engine.plan().agent(agent).name;
    match why {
        BudgetStop::Reached(unit, amount) => {
            let limit = if unit == Unit::Tokens { counted(amount, "token") } else { dollars(usd(amount.into())) };
            let budget = if engine.load_status().is_sharded {
                format!("This shard's share of the budget, {limit},")
            } else {
                format!("The budget of {limit}")
            };
            let fate = if engine.is_halted() { "cut off" } else { "left to end" };
            format!("{budget} was reached. Requests in flight were {fate}.")
        }
        BudgetStop::NoSample => {
            "The budget can't be measured: no request has shown what it costs. Mend the errors, or raise `timeout`."
                .to_owned()
        }
        BudgetStop::NoPrice => {
            "The budget can't be measured: a model has no known price. Give one (--price-input and --price-output, or `price`), or set the budget in tokens.".to_owned()
        }
        BudgetStop::NoUsage(agent) if engine.plan().model_for("").is_some() => {
            format!("The budget can't be measured: `{}` reports no token usage, and calls no model here.", name(agent))
        }
        BudgetStop::NoUsage(agent) => format!(
            "The budget can't be measured: `{}` reports no token usage. Meter its model with --model URL, name its key with `usage`, or price it by `task`.",
            name(agent)
        ),
        BudgetStop::PartialUsage(agent, why) => {
            format!("The budget can't be measured. {}", shortfall(name(agent), why))
        }
    }
}

fn overrun<S: Sink>(engine: &Engine<S>, what: Overrun) -> String {
    match what {
        Overrun::Livelock { by_refusals } => {
            let cause = if by_refusals {
                "The load's users are refused at once and try again at once: give [load] a `think`, or the agent a `network` delay"
            } else {
                "A closed loop, a cycle or a `repeat` takes no time: give it `work` or `think`, or end the load by `requests`"
            };
            format!("{} steps ran while no time passed. {cause}.", count(limits::STEPS_AT_ONE_INSTANT))
        }
        Overrun::Cycle(too_deep) => format!(
            "{} tasks went deeper than `max_hops`; calls multiply around a cycle: lower `max_hops`, `fanout` or `retries`, or give the call a `chance`.",
            count(too_deep)
        ),
        Overrun::StepsOfARequest => {
            format!(
                "A request took more than {} steps: lower `repeat`, `fanout` or `retries`.",
                count(limits::STEPS_OF_A_REQUEST)
            )
        }
        Overrun::Requests(most) => {
            format!("The load would send more than {} requests: lower its pace, `duration` or `requests`.", count(most))
        }
        Overrun::Time => "The load's requests don't fit in a century: raise the rate, or shorten the times.".to_owned(),
        Overrun::InFlight(most) => {
            format!("More than {} tasks were in flight; {}.", count(most as u64), crowding(engine))
        }
        Overrun::Bytes(most) => {
            let why = if most < limits::IN_FLIGHT_BYTES { ", which is what `ulimit -v` leaves" } else { "" };
            let megabytes = count((most / limits::MEGABYTE) as u64);
            format!("What was in flight took more than {megabytes} MB{why}; {}.", crowding(engine))
        }
    }
}

fn crowding<S: Sink>(engine: &Engine<S>) -> String {
    let name = |agent| &engine.plan().agent(agent).name;
    match engine.crowding() {
        Crowding::RememberedMessages => "too many messages are remembered: shorten `dedupe`".to_owned(),
        Crowding::Chunks => "too many chunks are sent at once: lower `emit`, or give it an `every`".to_owned(),
        Crowding::Deadlock(agent) => format!(
            "`{}` is in a deadlock, with every slot held by a task that waits on a call which needs one: set `hold_slot = false`, more `slots`, or a `timeout`",
            name(agent)
        ),
        Crowding::Queue(agent) => format!(
            "`{}` is overloaded and its queue keeps growing: give it more `slots` or a `queue` limit, or lower the rate",
            name(agent)
        ),
        Crowding::FanOut => "calls multiply down the chain: lower `fanout`, `layers` or `max_hops`".to_owned(),
        Crowding::SlowTasks => {
            "tasks arrive faster than they end: lower the rate, or set a `timeout` with `cancel`".to_owned()
        }
    }
}
