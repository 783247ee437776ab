//! Each task's place in its `repeat` steps, which may be nested.

use crate::{
    base::random::Key,
    engine::arena::{Arena, Index, SecondaryMap, TaskIndex, tag},
};

pub struct Loops {
    rounds: Arena<tag::Round, Round>,
    innermost: SecondaryMap<tag::Task, Option<Index<tag::Round>>>,
}

struct Round {
    number: u32,
    total: u32,
    /// The round around this one, and the task's key there.
    outer: Option<Index<tag::Round>>,
    outer_key: Key,
}

impl Loops {
    pub fn new(reserved_entries: usize) -> Self {
        Self { rounds: Arena::new(reserved_entries), innermost: SecondaryMap::default() }
    }

    pub fn enter(&mut self, task: TaskIndex, total: u32, outer_key: Key) {
        let round = Round { number: 0, total, outer: self.innermost.get(task), outer_key };
        *self.innermost.entry(task) = Some(self.rounds.insert(round).index());
    }

    /// Returns the next round's number, or `None` after the last, with the task's key outside the loop.
    pub fn end_round(&mut self, task: TaskIndex) -> (Option<u32>, Key) {
        let place = self.innermost.get(task).expect("only a task in a `repeat` ends a round");
        let round = &mut self.rounds[place];
        round.number += 1;
        if round.number < round.total {
            return (Some(round.number), round.outer_key);
        }
        let round = self.rounds.remove(place);
        *self.innermost.entry(task) = round.outer;
        (None, round.outer_key)
    }

    #[inline]
    pub fn leave_all(&mut self, task: TaskIndex) {
        let mut round = self.innermost.take(task);
        while let Some(place) = round {
            round = self.rounds.remove(place).outer;
        }
    }

    pub fn len(&self) -> usize {
        self.rounds.len()
    }

    pub fn bytes(&self) -> usize {
        self.rounds.bytes()
    }
}
