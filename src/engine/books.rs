//! Enters tasks and their spending in the ledger, for mocks and real agents alike.

use super::{Engine, Lineage, Sink, Standing};
use crate::{
    metrics::{Outcome, Spend},
    scenario::AgentId,
    units::Nanos,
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

    pub(super) fn book_spend(&mut self, agent: AgentId, lineage: &Lineage, spend: Spend) {
        self.spend_budget(spend);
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
