//! Keeps enough memory for a live run to save its result.
//!
//! Under `ulimit -v` an allocation is refused, and can't be undone. The thread that carries the load is then paused
//! inside the allocator, and a reserve of address space is given back for the result. A cgroup refuses nothing and
//! kills, so its use is watched, and the load is stopped while there is still room.
//!
//! Whatever the allocator calls here must not allocate.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    path::Path,
    ptr::null_mut,
    sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use super::limits::{Limits, cap};
use crate::base::limits::MEGABYTE;

const NAP: Duration = Duration::from_millis(20);
/// How many naps a thread that saves the result waits for the others to free their memory.
const MOST_REFUSALS: u32 = 100;
/// No process fills memory faster, in bytes a second, so a limit that is far off is seldom read.
const FASTEST_GROWTH: f64 = 16e9;

static GUARDS: AtomicUsize = AtomicUsize::new(0);
static IS_SHORT: AtomicBool = AtomicBool::new(false);
static RESERVE: AtomicPtr<u8> = AtomicPtr::new(null_mut());
static RESUMPTIONS: AtomicUsize = AtomicUsize::new(0);
static LARGEST_BLOCK: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static MAY_PAUSE: Cell<bool> = const { Cell::new(false) };
}

/// Watches memory while a run lasts.
pub struct Guard {
    limits: Limits,
    threads: usize,
    next_look: Instant,
}

impl Guard {
    pub fn new(threads: usize) -> Self {
        if GUARDS.fetch_add(1, SeqCst) == 0 {
            IS_SHORT.store(false, SeqCst);
            LARGEST_BLOCK.store(0, SeqCst);
            // SAFETY: the layout is not empty. The block is never touched, so it takes only address space.
            RESERVE.store(unsafe { System.alloc(reserve_layout()) }, SeqCst);
        }
        Self { limits: Limits::find(Path::new("/")), threads, next_look: Instant::now() }
    }

    /// What memory is running out under, if it is. Call it every few milliseconds.
    pub fn shortage(&mut self) -> Option<&'static str> {
        if is_short() {
            return Some(if cap().is_some() { "`ulimit -v`" } else { "the system's limit" });
        } else if Instant::now() < self.next_look {
            return None;
        }
        // Each thread may be filling a block that it already has.
        let (spare, name) = self.limits.tightest(self.threads * LARGEST_BLOCK.load(SeqCst))?;
        self.next_look = Instant::now() + Duration::from_secs_f64((spare as f64 / FASTEST_GROWTH).min(1.0));
        if spare > 0 {
            return None;
        }
        IS_SHORT.store(true, SeqCst);
        Some(name)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if GUARDS.fetch_sub(1, SeqCst) == 1 {
            release_reserve();
        }
    }
}

pub fn is_short() -> bool {
    IS_SHORT.load(SeqCst)
}

/// Marks this thread as one that the result can be saved without.
pub fn pause_when_short() {
    MAY_PAUSE.set(true);
}

/// Lets each paused thread have the block that it asked for, in case it holds a lock that the result needs.
pub fn resume_paused() {
    release_reserve();
    RESUMPTIONS.fetch_add(1, SeqCst);
}

fn reserve_layout() -> Layout {
    let size = cap().map_or(usize::MAX, |cap| cap / 8).clamp(MEGABYTE, 256 * MEGABYTE);
    Layout::array::<u8>(size).expect("the size is bounded")
}

fn release_reserve() {
    let block = RESERVE.swap(null_mut(), SeqCst);
    if !block.is_null() {
        // SAFETY: it came from this allocator with this layout, and the swap gives it to one thread only.
        unsafe { System.dealloc(block, reserve_layout()) }
    }
}

fn pause() {
    let resumptions = RESUMPTIONS.load(SeqCst);
    while RESUMPTIONS.load(SeqCst) == resumptions {
        thread::sleep(NAP);
    }
}

#[cold]
pub(super) fn before_large_block(size: usize) {
    if MAY_PAUSE.get() {
        LARGEST_BLOCK.fetch_max(size, SeqCst);
        if is_short() {
            pause();
        }
    }
}

/// After a block has been refused so many times: waits until another try may succeed, or says that none will.
pub(super) fn wait_for_room(refusals: u32) -> bool {
    if GUARDS.load(SeqCst) == 0 && !is_short() {
        return false;
    }
    IS_SHORT.store(true, SeqCst);
    if MAY_PAUSE.get() {
        pause();
    } else {
        release_reserve();
        thread::sleep(NAP);
    }
    refusals < MOST_REFUSALS
}
