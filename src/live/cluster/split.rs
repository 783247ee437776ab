//! One process's share of a run that has several: when it starts, and what its result says of the others.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use url::Url;

use crate::{
    base::{
        shard::Shard,
        text::duration,
        units::{MICROSECOND, Nanos, nanos, seconds},
    },
    http,
    live::{cluster, shared::Shared},
    result::{PartialResult, RawTotals, Role, RunResult, Threshold},
};

/// How long a shard waits for the fleet to come up, beyond its time to start.
const STARTUP_WAIT: Duration = Duration::from_secs(60);
/// How long before its start a shard joins the parts.
const LEAD: Duration = Duration::from_millis(250);

/// A process's place in a run that has several. By default it runs alone.
#[derive(Clone, Debug, Default)]
pub struct Split {
    /// Send only this share of the load.
    pub shard: Option<Shard>,
    /// Start the load at this time, and not at once.
    pub start_at: Option<SystemTime>,
    /// When serving: host only these mocks, or all of them for an empty list, as a part of a fleet.
    pub part: Option<Vec<String>>,
    /// The parts' addresses. A load that has any hosts no mock itself.
    pub fleet: Vec<Url>,
}

impl Split {
    /// Whether its result is one to merge.
    pub(in crate::live) fn is_piece(&self) -> bool {
        self.shard.is_some() || self.part.is_some() || !self.fleet.is_empty()
    }

    /// Finds and joins the parts, and returns at the load's time zero, with the clock started.
    pub(in crate::live) fn start_load(&self, shared: &Shared) -> anyhow::Result<()> {
        let shard = self.shard.unwrap_or_default();
        let wait = || self.start_at.and_then(|at| at.duration_since(SystemTime::now()).ok());
        let lead = if self.fleet.is_empty() { Duration::ZERO } else { LEAD };
        if !self.fleet.is_empty() {
            let until = Instant::now() + wait().unwrap_or_default() + STARTUP_WAIT;
            http::block_on(async || {
                cluster::find_others(shared, &self.fleet, Some(shard), || Instant::now() > until).await
            })??;
        }
        // One that is late keeps its whole schedule and shifts it: catching up would be a burst that nobody asked for.
        let (wait, start) = wait().zip(self.start_at).unwrap_or_else(|| (lead, SystemTime::now() + lead));
        let origin = (Instant::now() + wait, nanos(start.duration_since(UNIX_EPOCH).unwrap_or_default()));
        if !self.fleet.is_empty() {
            std::thread::sleep(wait.saturating_sub(lead));
            http::block_on(async || cluster::join(shared, shard, origin).await)??;
        }
        std::thread::sleep(origin.0.saturating_duration_since(Instant::now()));
        let _ = shared.origin.set(origin);
        Ok(())
    }

    fn lateness(&self, shared: &Shared) -> Option<Nanos> {
        Some(shared.unix_start().saturating_sub(nanos(self.start_at?.duration_since(UNIX_EPOCH).unwrap_or_default())))
    }

    pub(in crate::live) fn note_lateness(&self, shared: &Shared) -> Option<String> {
        let late = self.lateness(shared).filter(|&late| late > 0)?;
        Some(format!(
            "Late: it started {} after --start-at, and its whole schedule was shifted by that.",
            duration(late)
        ))
    }

    /// Makes a result one to merge, and says what it lacks until then.
    pub(in crate::live) fn label(&self, shared: &Shared, result: &mut RunResult, totals: RawTotals) {
        let shard = self.shard.unwrap_or_default();
        let (role, what, lacks_counts) = match &shared.cluster.node {
            Some(host) => {
                let (agents, served) = (host.agent_names(&shared.plan), host.served());
                let lacks_counts = !served.is_empty() || agents.len() < shared.plan.mock_ids().count();
                (Role::Part { agents, served }, "one part of a fleet".to_owned(), lacks_counts)
            }
            None => {
                let fleet = shared.cluster.others.get().map(cluster::Directory::labels).unwrap_or_default();
                let load = if shard.is_only() { "the load".to_owned() } else { format!("shard {shard}") };
                let what = if fleet.is_empty() { load } else { format!("{load} without the fleet's tasks and costs") };
                (Role::Load { shard, late_s: self.lateness(shared).map(seconds), fleet }, what, !self.fleet.is_empty())
            }
        };
        if lacks_counts {
            result.leave_out(|name| !shared.serves_named(name));
        }
        result.partial = lacks_counts || !shard.is_only();
        if result.partial {
            let note = format!("Partial: this is {what}. `hopmeter merge` gives the whole, and judges the thresholds.");
            result.notes.insert(0, note);
        }
        result.piece = Some(PartialResult {
            id: shared.propagator.nonce().to_owned(),
            fingerprint: shared.cluster.fingerprint.clone(),
            start_unix_us: shared.origin.get().map(|(_, unix)| unix / MICROSECOND),
            role,
            thresholds: shared.plan.thresholds.iter().map(Threshold::to_string).collect(),
            totals: totals.save(),
        });
    }
}
