//! Checks that shards and parts are those of one run, and adds up their raw totals.

use std::collections::BTreeSet;

use indexmap::{IndexMap, IndexSet};

use super::{Named, check_same_scenario, listed, missing_shards, not_a_piece, say_missing};
use crate::{
    RunResult,
    base::{
        diagnostic::Diagnostic,
        shard::Shard,
        text::{duration, shorten},
        units::{MICROSECOND, MILLISECOND, Nanos, seconds},
    },
    result::{Merged, PartLabel, PartialResult, RawTotals, Role, RowNames, ShardLabel, Stop, StopCause, Threshold},
};

/// Shards whose starts are further apart than both of these didn't make the load that was asked for.
const NOTICEABLE_SPREAD: Nanos = 100 * MILLISECOND;
const NOTICEABLE_SHARE: f64 = 0.01;

/// One process of the run.
struct Process<'a> {
    name: &'a str,
    result: &'a RunResult,
    piece: &'a PartialResult,
}

impl<'a> Process<'a> {
    fn as_shard(&self) -> Option<(Shard, &'a [PartLabel])> {
        if let Role::Load { shard, fleet, .. } = &self.piece.role { Some((*shard, fleet)) } else { None }
    }

    fn as_part(&self) -> Option<(&'a [String], &'a [ShardLabel])> {
        if let Role::Part { agents, served } = &self.piece.role { Some((agents, served)) } else { None }
    }

    /// What its notes are filed under.
    fn title(&self) -> String {
        match &self.piece.role {
            Role::Load { shard, .. } => format!("Shard {shard}"),
            Role::Part { agents, .. } => format!("The part with {}", agents.first().map_or("no mock", String::as_str)),
        }
    }

    fn start(&self) -> Option<Nanos> {
        self.piece.start_unix_us.map(|micros| micros.min(1 << 53) * MICROSECOND)
    }

    fn totals(&self) -> Result<RawTotals, Diagnostic> {
        RawTotals::restore(&self.piece.totals).map_err(|why| damaged(self.name, &why))
    }
}

fn damaged(name: &str, why: &str) -> Diagnostic {
    Diagnostic::new(format!("{name} is damaged: {}", shorten(why, 200)), "give the file as hopmeter wrote it")
}

/// There must be one at least. `thresholds` are judged beside the scenario's own.
pub fn merge_runs(all: &[Named<RunResult>], thresholds: &[String]) -> Result<RunResult, Diagnostic> {
    let members = all.iter().map(|Named { name, result }| match &result.piece {
        Some(piece) => Ok(Process { name, result, piece }),
        None => Err(not_a_piece(name)),
    });
    let mut members = members.collect::<Result<Vec<_>, _>>()?;
    // So that the order in which they were given changes nothing.
    members.sort_by_key(|member| {
        (member.as_part().map(|(agents, _)| agents), member.as_shard().map(|(shard, _)| shard.index()))
    });
    check_same_scenario(
        members.iter().map(|member| (member.name, &*member.piece.fingerprint, &member.result.scenario)),
    )?;

    let zero = members.iter().filter_map(Process::start).min().unwrap_or(0);
    let placed = members.iter().map(|member| Ok((member.totals()?, member.start().map_or(0, |start| start - zero))));
    let totals = placed.collect::<Result<Vec<_>, Diagnostic>>()?;
    let heading = &totals[0].0.heading;
    let fits = |(totals, _): &(RawTotals, Nanos)| {
        totals.heading.agents == heading.agents && totals.heading.tools == heading.tools
    };
    if let Some(odd) = totals.iter().position(|totals| !fits(totals)) {
        return Err(damaged(members[odd].name, "its agents are not its scenario's"));
    }
    let mocks: Vec<_> = heading.agents.iter().filter(|agent| !agent.real).map(|agent| agent.name.as_str()).collect();
    let merged = call_roll(&members, &mocks)?;

    let mut result = RawTotals::summarize(&totals);
    result.scenario = members[0].result.scenario.clone();
    result.faults.clone_from(&members[0].result.faults);
    result.notes.extend(notes(&members, &totals));
    result.stopped = members.iter().find_map(|member| {
        let stop = member.result.stopped.as_ref()?;
        Some(Stop::new(stop.cause, format!("{}: {}", member.title(), stop.message)))
    });
    // A shard that was cut short leaves a hole in the load.
    result.partial = result.stopped.as_ref().is_some_and(|stop| stop.cause == StopCause::Interrupted);
    let was_capped = result.generator.iter().flat_map(|found| &found.limits).any(|limit| limit == "max_in_flight");
    if was_capped && merged.shards > 1 {
        let note = "Each shard dropped requests at its own share of `max_in_flight`, which one process might not have.";
        result.notes.push(note.to_owned());
    }
    note_spread(&mut result, merged.start_spread_s);
    mark_missing(&mut result, &merged);
    result.merged = Some(merged);

    let rows = RowNames {
        agents: heading.agents.iter().map(|agent| agent.name.as_str()).collect(),
        models: heading.models.iter().map(|model| model.name.as_str()).collect(),
        tools: heading.tools.iter().map(String::as_str).collect(),
        has_tapped_tools: !heading.tapped_tools.is_empty(),
    };
    let texts: IndexSet<_> = members.iter().flat_map(|member| &member.piece.thresholds).chain(thresholds).collect();
    let parse = |text: &String| Threshold::parse(text, &rows).map_err(|error| Diagnostic::new(error.what, error.hint));
    result.judge(&texts.into_iter().map(parse).collect::<Result<Vec<_>, _>>()?);
    Ok(result)
}

/// Finds who is missing, and refuses whoever is there twice or is of another run.
fn call_roll(members: &[Process<'_>], mocks: &[&str]) -> Result<Merged, Diagnostic> {
    let shards: Vec<_> = members.iter().filter_map(|member| Some((member, member.as_shard()?))).collect();
    let parts: Vec<_> = members.iter().filter_map(|member| Some((member, member.as_part()?))).collect();
    let served = || parts.iter().flat_map(|(_, (_, served))| *served).map(|label| label.shard);
    let count = shards.iter().map(|(_, (shard, _))| *shard).chain(served()).next().map_or(0, Shard::count);
    let missing = missing_shards(shards.iter().map(|(member, (shard, _))| (member.name, *shard)), count)?;

    let apart = |a: &Process<'_>, b: &Process<'_>, why: &str| {
        Diagnostic::new(
            format!("{} and {} are from different runs: {why}", a.name, b.name),
            "merge the results of one run",
        )
    };
    let ids = |fleet: &[PartLabel]| fleet.iter().map(|part| part.id.clone()).collect::<BTreeSet<_>>();
    for (shard, (_, fleet)) in &shards {
        let (first, (_, first_fleet)) = shards[0];
        if ids(fleet) != ids(first_fleet) {
            return Err(apart(first, shard, "they didn't call the same fleet"));
        }
        if let Some((part, _)) = parts.iter().find(|(part, _)| !fleet.iter().any(|label| label.id == part.piece.id)) {
            return Err(apart(shard, part, "that load didn't call that part"));
        }
    }
    let mut hosts = IndexMap::new();
    for (part, (agents, _)) in &parts {
        if let Some((agent, other)) =
            agents.iter().find_map(|agent| Some((agent, hosts.insert(agent.as_str(), part.name)?)))
        {
            let what = format!("the part with `{agent}` is there twice: in {other} and in {}", part.name);
            return Err(Diagnostic::new(what, "give it once"));
        }
    }
    let has_fleet = !parts.is_empty() || shards.iter().any(|(_, (_, fleet))| !fleet.is_empty());
    let unhosted = mocks.iter().filter(|agent| has_fleet && !hosts.contains_key(**agent));
    let starts = || shards.iter().filter_map(|(member, _)| member.start());
    Ok(Merged {
        shards: count,
        parts: parts.len(),
        missing_shards: missing,
        missing_agents: unhosted.map(|agent| (*agent).to_owned()).collect(),
        start_spread_s: seconds(starts().max().unwrap_or(0) - starts().min().unwrap_or(0)),
    })
}

/// Each under the processes that made it, since its counts are theirs.
fn notes(members: &[Process<'_>], totals: &[(RawTotals, Nanos)]) -> Vec<String> {
    const MOST: usize = 50;
    let mut makers = IndexMap::<_, Vec<_>>::new();
    for (member, (totals, _)) in members.iter().zip(totals) {
        for note in &totals.notes {
            makers.entry(note).or_default().push(member.title());
        }
    }
    let more = (makers.len() > MOST).then(|| "The shards' own results have more notes.".to_owned());
    let traced = members.iter().any(|member| member.result.explanation.is_some()).then(|| {
        "Where the time went is in each shard's own report: its traced requests don't add up to the whole's.".to_owned()
    });
    let shown = makers.into_iter().take(MOST).map(|(note, titles)| format!("{}: {note}", listed(titles.into_iter())));
    shown.chain(more).chain(traced).collect()
}

fn note_spread(result: &mut RunResult, spread_s: f64) {
    if spread_s <= seconds(NOTICEABLE_SPREAD).max(NOTICEABLE_SHARE * result.window_s) {
        return;
    }
    result.notes.push(format!(
        "Unreliable: the shards started up to {} apart, so the agents didn't bear the whole load at once. Rates are taken over the time that they all span. Give every shard the same --start-at, later than the last is ready.",
        duration((spread_s * 1e9) as Nanos)
    ));
    if let Some(generator) = &mut result.generator {
        generator.reliable = false;
        generator.limits.push("late".to_owned());
    }
}

fn mark_missing(result: &mut RunResult, merged: &Merged) {
    let agents = &merged.missing_agents;
    let of_parts = (!agents.is_empty())
        .then(|| format!("The part of the fleet with {} is missing.", listed(agents.iter().cloned())));
    let is_unused = merged.shards == 0 && result.requests.offered == 0;
    let of_load = say_missing(&merged.missing_shards, merged.shards)
        .or_else(|| is_unused.then(|| "The load is missing: none reached the fleet.".to_owned()));
    let said: Vec<_> = of_load.into_iter().chain(of_parts).collect();
    if said.is_empty() {
        return;
    }
    result.partial = true;
    let earlier = result.stopped.replace(Stop::new(StopCause::Missing, said.join(" ")));
    result.notes.extend(earlier.map(|stop| stop.message));
    // The parts count the tasks of a missing shard's requests too.
    if merged.parts > 0 || !agents.is_empty() {
        let absent: BTreeSet<_> = agents.iter().map(String::as_str).collect();
        result.leave_out(|name| absent.contains(name));
    } else {
        result.make_totals_lower_bounds();
    }
}
