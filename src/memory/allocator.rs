//! The binary's allocator.

use std::{
    alloc::{GlobalAlloc, Layout},
    io::Write,
};

use super::shortage;
use crate::base::limits::MEGABYTE;

/// Where the inner allocator fails, a live run stops with its result. Anything else ends with a message and exit
/// code 1, and not by a crash.
pub struct ExitWhenFull<A>(pub A);

#[inline(always)]
fn granted(size: usize, allocate: impl Fn() -> *mut u8) -> *mut u8 {
    if size >= MEGABYTE {
        shortage::before_large_block(size);
    }
    let block = allocate();
    if block.is_null() { retry(allocate) } else { block }
}

#[cold]
#[inline(never)]
fn retry(allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let mut refusals = 1;
    while shortage::wait_for_room(refusals) {
        let block = allocate();
        if !block.is_null() {
            return block;
        }
        refusals += 1;
    }
    let _ = std::io::stderr().write_all(
        b"error: out of memory (use smaller messages or files, fewer chunks or agents, or fewer requests at once)\n",
    );
    signal_hook::low_level::exit(1)
}

// SAFETY: every call is passed on unchanged, and so is its result. One that failed changed nothing, so it may be repeated.
unsafe impl<A: GlobalAlloc> GlobalAlloc for ExitWhenFull<A> {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        granted(layout.size(), move || unsafe { self.0.alloc(layout) })
    }

    #[inline(always)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        granted(layout.size(), move || unsafe { self.0.alloc_zeroed(layout) })
    }

    #[inline(always)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        granted(size, move || unsafe { self.0.realloc(block, layout, size) })
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { self.0.dealloc(block, layout) }
    }
}
