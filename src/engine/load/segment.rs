//! The execution segment: which of a load's conversations one shard makes. Each keeps its number, and so its due time and its draws.

use crate::{
    base::shard::Shard,
    scenario::{Budget, Load, Shape, Turns},
};

/// Conversations are dealt to the shards in rounds. In a closed loop a round has one for each user, so that a
/// shard with more users gets more of the requests.
#[derive(Clone, Copy)]
pub struct Segment {
    pub shard: Shard,
    round: u64,
    /// How many of a round's it takes. Zero when there are more shards than users.
    pub per_round: u64,
}

impl Default for Segment {
    fn default() -> Self {
        Self { shard: Shard::default(), round: 1, per_round: 1 }
    }
}

impl Segment {
    pub fn new(load: &Load, shard: Shard) -> Self {
        let round = if let Shape::Users(users) = load.shape { users } else { shard.count().into() };
        Self { shard, round, per_round: shard.share_of(round) }
    }

    /// The number of the conversation that it makes after `made` others.
    #[inline]
    pub fn conversation(self, made: u64) -> u64 {
        if self.shard.is_only() {
            return made;
        }
        made / self.per_round * self.round + self.shard.nth(made % self.per_round)
    }

    /// Its share of any whole amount. The shares of all shards sum to that amount.
    pub fn of(self, amount: u64) -> u64 {
        amount / self.round * self.per_round + self.shard.share_of(amount % self.round)
    }

    /// About the amount of which `share` is its share.
    pub fn whole(self, share: u64) -> u64 {
        (share * self.round).checked_div(self.per_round).unwrap_or(0)
    }

    /// How many of the first `total` requests it makes. The last conversation may be cut short.
    pub fn requests(self, total: u64, turns: &Turns) -> u64 {
        if self.shard.is_only() {
            return total;
        }
        let length = |conversation| turns.first(conversation + 1) - turns.first(conversation);
        let in_first =
            |conversations| (0..self.of(conversations)).map(|made| length(self.conversation(made))).sum::<u64>();
        // Both the lengths and the dealing repeat after this many conversations.
        let (whole, period) = (turns.conversation(total), self.round * turns.cycle());
        let in_periods = if whole >= period { whole / period * in_first(period) } else { 0 };
        let rest = if self.shard.owns(whole % self.round) { total - turns.first(whole) } else { 0 };
        in_periods + in_first(whole % period) + rest
    }

    pub fn budget(self, whole: Budget) -> Budget {
        Budget { picos: whole.picos.map(|picos| self.of(picos)), tokens: whole.tokens.map(|tokens| self.of(tokens)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_make_every_request_once_and_know_their_count() {
        let cases: [(_, _, &[u64], _); 6] = [
            (4, 4, &[1], 10),
            (4, 6, &[3], 100),
            (5, 2, &[2], 7),
            (3, 3, &[4], 2),
            (1, 7, &[2], 9),
            (3, 4, &[2, 1, 5], 101),
        ];
        for (count, round, lengths, total) in cases {
            let turns = &Turns::new(lengths.iter().copied());
            let mut all = Vec::new();
            for index in 0..count {
                let shard: Shard = format!("{index}/{count}").parse().unwrap();
                let segment = Segment { shard, round, per_round: shard.share_of(round) };
                let conversations = (0..total * segment.per_round).map(|made| segment.conversation(made));
                let requests = conversations.flat_map(|number| turns.first(number)..turns.first(number + 1));
                let own: Vec<_> = requests.filter(|&number| number < total).collect();
                assert_eq!(own.len() as u64, segment.requests(total, turns));
                all.extend(own);
            }
            all.sort_unstable();
            assert_eq!(all, (0..total).collect::<Vec<_>>());
        }
    }
}
