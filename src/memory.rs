//! What this process may allocate, and a plain word if it can't.

use std::{
    alloc::{GlobalAlloc, Layout},
    io::Write,
    sync::LazyLock,
};

/// The limit on address space that `ulimit -v` sets, in bytes.
pub(crate) fn cap() -> Option<usize> {
    static CAP: LazyLock<Option<u64>> = LazyLock::new(|| {
        #[cfg(target_os = "linux")]
        return rustix::process::getrlimit(rustix::process::Resource::As).current;
        #[cfg(not(target_os = "linux"))]
        None
    });
    CAP.and_then(|bytes| bytes.try_into().ok())
}

/// An allocator that ends the process with a message and exit code 1 where the inner one fails, and not by a crash.
pub struct ExitWhenFull<A>(pub A);

#[inline(always)]
fn granted(block: *mut u8) -> *mut u8 {
    if block.is_null() { exit_for_memory() } else { block }
}

#[cold]
fn exit_for_memory() -> ! {
    let _ = std::io::stderr().write_all(
        b"error: out of memory (use smaller messages or files, fewer chunks or agents, or fewer requests at once)\n",
    );
    signal_hook::low_level::exit(1)
}

// SAFETY: every call is passed on unchanged, and so is its result.
unsafe impl<A: GlobalAlloc> GlobalAlloc for ExitWhenFull<A> {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { self.0.alloc(layout) })
    }

    #[inline(always)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { self.0.alloc_zeroed(layout) })
    }

    #[inline(always)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        granted(unsafe { self.0.realloc(block, layout, size) })
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { self.0.dealloc(block, layout) }
    }
}
