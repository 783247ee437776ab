//! The signals that ask a run to stop.

use std::{
    io,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use signal_hook::{
    consts::{SIGINT, SIGTERM},
    flag, low_level,
};

use super::Exit;
use crate::base::units::nanos;

/// How long a result has to be saved. Shells, supervisors and impatient people all send signals in bursts.
const GRACE: Duration = Duration::from_secs(5);

static HUNG_UP: OnceLock<Arc<AtomicBool>> = OnceLock::new();

/// Set by Ctrl-C, SIGTERM or SIGHUP. Another of the first two ends the process at once, if it comes after the grace.
pub fn interruption() -> io::Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    let (origin, first_at) = (Instant::now(), Arc::new(AtomicU64::new(u64::MAX)));
    for signal in [SIGINT, SIGTERM] {
        let first_at = first_at.clone();
        let end_if_late = move || {
            let now = nanos(origin.elapsed());
            if now.saturating_sub(first_at.fetch_min(now, Ordering::Relaxed)) > nanos(GRACE) {
                low_level::exit(Exit::Interrupted as i32);
            }
        };
        // SAFETY: it only reads the clock, uses an atomic and calls `_exit`, all of which a signal handler may do.
        unsafe { low_level::register(signal, end_if_late) }?;
        flag::register(signal, interrupted.clone())?;
    }
    #[cfg(unix)]
    if !is_ignored(libc::SIGHUP) {
        flag::register(libc::SIGHUP, HUNG_UP.get_or_init(Arc::default).clone())?;
        flag::register(libc::SIGHUP, interrupted.clone())?;
    }
    Ok(interrupted)
}

/// Whether the terminal or the session has gone, and with it whoever would read the output.
pub fn has_hung_up() -> bool {
    HUNG_UP.get().is_some_and(|flag| flag.load(Ordering::Relaxed))
}

/// That is how `nohup` asks a run to go on.
#[cfg(unix)]
fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only reports the current one.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}
