//! The queue in which a driver keeps the engine's timers.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::Timer;
use crate::base::units::Nanos;

/// Up to here a heap stays in the processor's cache.
const SMALL: usize = 4096;

/// Timers in order of time.
///
/// A heap of a million misses the cache at every level. So once there are many, those of the near
/// future wait unsorted in a ring of equal time slots, and enter the heap one slot at a time.
///
/// Canceled timers are swept out whenever the queue has doubled, so that its size follows what is in
/// flight even with a long timeout on every call. The ring is fitted to the timers then.
#[derive(Default)]
pub struct TimerQueue {
    /// Holds the earliest timer, and any that lie outside the ring's reach.
    heap: BinaryHeap<Reverse<Timer>>,
    /// Its length is zero or a power of two.
    ring: Vec<Vec<Timer>>,
    in_ring: usize,
    /// A timer's slot is its time shifted right by this.
    shift: u32,
    /// The first slot that hasn't entered the heap.
    cursor: u64,
    swept_len: usize,
    /// The timers that last entered the heap from the ring, for a driver that looks ahead.
    pub upcoming: Vec<Timer>,
}

impl TimerQueue {
    #[inline]
    pub fn push(&mut self, timer: Timer) {
        let slot = timer.at() >> self.shift;
        if slot.wrapping_sub(self.cursor) < self.ring.len() as u64
            && self.next_at().is_some_and(|first| first < timer.at())
        {
            let place = slot as usize & (self.ring.len() - 1);
            self.ring[place].push(timer);
            self.in_ring += 1;
        } else {
            self.heap.push(Reverse(timer));
        }
    }

    #[inline]
    pub fn next_at(&self) -> Option<Nanos> {
        self.heap.peek().map(|timer| timer.0.at())
    }

    /// The first timer, if it is due by `limit`.
    #[inline(always)]
    pub fn pop_due(&mut self, limit: Nanos) -> Option<Timer> {
        self.next_at().filter(|&at| at <= limit)?;
        let Reverse(timer) = self.heap.pop()?;
        if self.in_ring == 0 {
            self.cursor = (timer.at() >> self.shift).saturating_add(1);
        }
        while self.in_ring > 0 && self.next_at().is_none_or(|first| first >> self.shift >= self.cursor) {
            let place = self.cursor as usize & (self.ring.len() - 1);
            let slot = std::mem::take(&mut self.ring[place]);
            self.in_ring -= slot.len();
            self.heap.extend(slot.iter().copied().map(Reverse));
            self.upcoming = slot;
            self.cursor += 1;
        }
        Some(timer)
    }

    #[inline]
    pub fn needs_sweep(&self) -> bool {
        let len = self.heap.len() + self.in_ring;
        len > 2 * self.swept_len + 256 || self.swept_len > SMALL && len < self.swept_len / 4
    }

    pub fn sweep(&mut self, is_current: impl Fn(Timer) -> bool) {
        self.sweep_with(|timers| timers.retain(|timer| is_current(timer.0)));
    }

    /// `retain` takes the canceled timers out of a list of all.
    pub fn sweep_with(&mut self, retain: impl FnOnce(&mut Vec<Reverse<Timer>>)) {
        let mut timers = std::mem::take(&mut self.heap).into_vec();
        timers.reserve_exact(self.in_ring);
        timers.extend(std::mem::take(&mut self.ring).into_iter().flatten().map(Reverse));
        retain(&mut timers);
        (self.in_ring, self.swept_len) = (0, timers.len());
        if timers.len() <= SMALL {
            self.heap = timers.into();
            return;
        }
        // About 128 timers to a slot over the earliest quarter, and a reach of 32 times that stretch.
        let slots = (timers.len() / 16).next_power_of_two();
        let quartile = timers.len() / 4 * 3;
        let (_, &mut Reverse(late), earlier) = timers.select_nth_unstable(quartile);
        let first = earlier.iter().map(|timer| timer.0).min().unwrap_or(late);
        self.shift = ((late.at() - first.at()) / (slots as u64 / 32)).max(1).ilog2();
        self.cursor = (first.at() >> self.shift).saturating_add(1);
        self.ring.resize_with(slots, Vec::new);
        self.heap.push(Reverse(first));
        for Reverse(timer) in timers {
            if timer != first {
                self.push(timer);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::random::Key;

    #[test]
    fn it_gives_the_order_of_a_plain_heap_as_it_grows_and_shrinks() {
        let (mut queue, mut plain, mut now) = (TimerQueue::default(), BinaryHeap::new(), 0_u64);
        for step in 0..400_000_u32 {
            let key = Key::seeded(1).at(step.into());
            if key.unit() < if step / 100_000 % 2 == 0 { 0.7 } else { 0.3 } {
                // Ties, the near and the far future, and the past, as a late thread can set.
                let reach = [1, 1_000, 1_000_000, 1 << 40][key.at(0).below(4)];
                let timer = Timer::blank((now + key.at(1).below(reach) as u64).saturating_sub(10), step);
                queue.push(timer);
                plain.push(Reverse(timer));
            } else {
                let timer = queue.pop_due(Nanos::MAX);
                assert_eq!(timer, plain.pop().map(|timer| timer.0));
                now = timer.map_or(now, Timer::at);
            }
            if queue.needs_sweep() {
                queue.sweep(|_| true);
            }
        }
    }
}
