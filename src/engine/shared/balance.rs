//! Picks a replica, in constant time however many there are.

use super::slots::Replica;
use crate::engine::Lineage;
use crate::{
    base::random::{Key, Purpose},
    scenario::Balance,
};

pub enum Balancer {
    RoundRobin(u32),
    Random,
    TwoChoices,
    Sticky,
    LeastLoaded(Ranking),
}

impl Balancer {
    pub fn new(balance: Balance, replicas: u32) -> Self {
        match balance {
            Balance::RoundRobin => Self::RoundRobin(0),
            Balance::Random => Self::Random,
            Balance::TwoChoices => Self::TwoChoices,
            Balance::Sticky => Self::Sticky,
            Balance::LeastLoaded => Self::LeastLoaded(Ranking {
                order: (0..replicas).collect(),
                place: (0..replicas).collect(),
                ends: Vec::new(),
            }),
        }
    }

    #[inline(always)]
    pub fn pick(&mut self, replicas: &[Replica], lineage: &Lineage) -> u32 {
        let count = replicas.len();
        let draw = |index| lineage.key.to(Purpose::Balance).at(index).below(count);
        match self {
            Self::RoundRobin(next) => {
                let after = if *next as usize + 1 == count { 0 } else { *next + 1 };
                std::mem::replace(next, after)
            }
            Self::Random => draw(0) as u32,
            Self::TwoChoices => std::cmp::min_by_key(draw(0), draw(1), |&index| replicas[index].load()) as u32,
            Self::Sticky => Key(u64::from(lineage.context)).below(count) as u32,
            Self::LeastLoaded(ranking) => ranking.order[0],
        }
    }

    /// A replica that has been scaled away is in no ranking, though it still ends its tasks.
    #[inline]
    fn ranking_with(&mut self, replica: u32) -> Option<&mut Ranking> {
        match self {
            Self::LeastLoaded(ranking) if (replica as usize) < ranking.order.len() => Some(ranking),
            _ => None,
        }
    }

    /// Call it when a replica's load has gone up to `load`.
    #[inline]
    pub fn raised(&mut self, replica: u32, load: u32) {
        if let Some(ranking) = self.ranking_with(replica) {
            let level = load as usize - 1;
            if level == ranking.ends.len() {
                ranking.ends.push(ranking.order.len() as u32);
            }
            ranking.ends[level] -= 1;
            ranking.swap(replica, ranking.ends[level]);
        }
    }

    /// Call it when a replica's load has gone down to `load`.
    #[inline]
    pub fn lowered(&mut self, replica: u32, load: u32) {
        if let Some(ranking) = self.ranking_with(replica) {
            ranking.swap(replica, ranking.ends[load as usize]);
            ranking.ends[load as usize] += 1;
        }
    }
}

/// Replicas sorted by load. A load changes by one at a time, so one swap with the edge of its run of
/// equals keeps the order.
pub struct Ranking {
    order: Vec<u32>,
    /// Each replica's index in `order`.
    place: Vec<u32>,
    /// By load: where the replicas with a greater one start.
    ends: Vec<u32>,
}

impl Ranking {
    fn swap(&mut self, replica: u32, place: u32) {
        let other = self.order[place as usize];
        self.order.swap(self.place[replica as usize] as usize, place as usize);
        self.place.swap(replica as usize, other as usize);
    }
}
