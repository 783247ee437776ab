//! What the replicas cost, and how full they were.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Heading, RunResult};
use crate::{
    base::units::{Picos, ratio, usd},
    record::{Ledger, ReplicaUse},
};

const HOURS_IN_A_MONTH: f64 = 30.0 * 24.0;

/// The replicas of an agent or of a model's server, over the measured window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Compute {
    /// Those that were paid for, which includes any that were starting.
    pub mean_replicas: f64,
    pub peak_replicas: u32,
    /// The share of the ready replicas' cores, or of the places in their batches, that was in use.
    pub utilization: Option<f64>,
    pub usd: f64,
}

/// What one replica has, and what it costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReplicaLabel {
    /// Cores, or places in a batch.
    pub room: f64,
    pub hour: Picos,
}

impl ReplicaLabel {
    fn compute(self, used: ReplicaUse, hours: f64) -> Compute {
        Compute {
            mean_replicas: used.paid,
            peak_replicas: used.peak,
            utilization: ratio(used.busy, used.ready * self.room).filter(|_| used.busy > 0.0),
            usd: used.paid * hours * usd(self.hour.into()),
        }
    }
}

impl Ledger {
    pub(super) fn add_compute(&self, result: &mut RunResult, heading: &Heading) {
        let hours = result.window_s / 3600.0;
        for ((id, label), row) in (0..).zip(&heading.agents).zip(result.agents.values_mut()) {
            let all = f64::from(label.replicas);
            let fixed = (label.replica.hour > 0).then_some(ReplicaUse {
                paid: all,
                ready: all,
                peak: label.replicas,
                busy: 0.0,
            });
            let counted = self.agent_replicas.get(&id).copied().filter(|_| !label.real);
            let Some(used) = counted.or(fixed) else { continue };
            row.compute = Some(label.replica.compute(used, hours));
            row.utilization = row.utilization.and_then(|share| ratio(share * all, used.ready));
        }
        for ((id, label), row) in (0..).zip(&heading.models).zip(result.models.values_mut()) {
            row.compute = self.server_replicas.get(&id).map(|used| label.replica.compute(*used, hours));
        }
        let compute_usd = result.computes().fold(0.0, |sum, (_, compute)| sum + compute.usd);
        let cost = &mut result.cost;
        // A window that includes the last requests' latency would understate the pace.
        let arrivals =
            self.pace.arrivals(self.window, self.offered).filter(|(_, length)| self.pace.users == 0 && *length > 0.0);
        let of_tasks = cost.bill.usd.and_then(|usd| ratio(usd, arrivals.map_or(hours, |(_, length)| length / 3600.0)));
        let hourly = of_tasks.zip(ratio(compute_usd, hours));
        cost.compute_usd = Some(compute_usd);
        cost.total_usd = cost.bill.usd.map(|usd| usd + compute_usd);
        cost.usd_per_month = hourly.map(|(tasks, replicas)| (tasks + replicas) * HOURS_IN_A_MONTH);
    }
}

impl RunResult {
    /// Each agent and model that has a [`Compute`].
    pub(crate) fn computes(&self) -> impl Iterator<Item = (&String, Compute)> {
        let of_agents = self.agents.iter().map(|(name, agent)| (name, agent.compute));
        let all = of_agents.chain(self.models.iter().map(|(name, model)| (name, model.compute)));
        all.filter_map(|(name, compute)| Some((name, compute?)))
    }
}
