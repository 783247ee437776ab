//! Enters tasks and their spending in the ledger, for mocks and real agents alike.

use super::{Engine, Lineage, Sink, Standing};
use crate::{
    base::units::Nanos,
    record::{Ledger, Outcome, Spend},
    scenario::AgentId,
};

impl Lineage {
    /// Its place in the ledger's depths.
    #[inline]
    fn row(&self) -> usize {
        if matches!(self.standing, Standing::Unplaced | Standing::Unattributed) { 0 } else { usize::from(self.depth) }
    }
}

impl<S: Sink> Engine<S> {
    #[inline(always)]
    pub(super) fn book_arrival(&mut self, agent: AgentId, lineage: &Lineage) {
        self.progressed = self.now;
        if lineage.standing.is_measured() {
            self.ledger.agents[agent as usize].tasks += 1;
            self.ledger.depth(lineage.row()).tasks += 1;
        }
    }

    #[inline(always)]
    pub(super) fn book_end(&mut self, agent: AgentId, lineage: &Lineage, outcome: Outcome, arrived: Nanos) {
        self.progressed = self.now;
        if lineage.standing.is_measured() {
            self.ledger.end_task(agent as usize, lineage.row(), outcome, self.now - arrived);
        }
    }

    /// Counts what is still open from the engine's own tables, so that a request or a task that was lost is in no outcome.
    pub(super) fn count_unfinished(&self, ledger: &mut Ledger) {
        let open = self.requests.values().filter(|request| request.is_open && request.lineage.standing.is_measured());
        // With no load, the requests are the calls from outside.
        ledger.requests.unfinished += if self.has_load() { open.count() as u64 } else { self.load.in_flight };
        let mocks = self.tasks.values().map(|task| (task.agent, task.lineage));
        for (agent, lineage) in mocks.chain(self.open_real()).filter(|(_, lineage)| lineage.standing.is_measured()) {
            ledger.agents[agent as usize].outcomes.unfinished += 1;
            ledger.depths[lineage.row()].outcomes.unfinished += 1;
        }
    }

    pub(super) fn book_spend(&mut self, agent: AgentId, lineage: &Lineage, spend: Spend) {
        self.spend_budget(Some(lineage), spend);
        if !lineage.standing.is_measured() {
            return;
        }
        self.ledger.agents[agent as usize].spend += spend;
        self.ledger.depths[lineage.row()].spend += spend;
        self.ledger.timeline.at(self.now).picos += spend.picos;
        match lineage.standing {
            Standing::First => self.ledger.base += spend,
            Standing::Unattributed => self.ledger.unattributed += spend.picos,
            _ => {}
        }
    }
}
