//! One precise wake-up for a thread. tokio's timers round up to a millisecond, which would double a 1 ms delay.

pub use platform::PreciseTimer;

#[cfg(target_os = "linux")]
mod platform {
    use std::{io, os::fd::OwnedFd, time::Duration};

    use rustix::time::{
        Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
    };
    use tokio::io::{Interest, unix::AsyncFd};

    pub struct PreciseTimer(AsyncFd<OwnedFd>);

    impl PreciseTimer {
        pub fn new() -> io::Result<Self> {
            let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC)?;
            // SAFETY: the descriptor is owned, so it stays open and the same for as long as it is registered.
            Ok(Self(unsafe { AsyncFd::register_with_interest(timer, Interest::READABLE) }?))
        }

        /// Replaces any earlier setting.
        pub fn set(&self, delay: Duration) {
            // Zero would disarm it.
            let it_value = Timespec { tv_sec: delay.as_secs() as _, tv_nsec: delay.subsec_nanos().max(1).into() };
            let setting = Itimerspec { it_interval: Timespec::default(), it_value };
            timerfd_settime(self.0.get_ref(), TimerfdTimerFlags::empty(), &setting)
                .expect("a valid timer takes a valid time");
        }

        pub async fn fired(&self) {
            // Setting the timer again resets it, so it needn't be read.
            match self.0.readable().await {
                Ok(mut ready) => ready.clear_ready(),
                Err(_) => std::future::pending().await,
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use std::{io, time::Duration};

    use tokio::{sync::watch, time::Instant};

    pub struct PreciseTimer(watch::Sender<Option<Instant>>);

    impl PreciseTimer {
        pub fn new() -> io::Result<Self> {
            Ok(Self(watch::Sender::new(None)))
        }

        pub fn set(&self, delay: Duration) {
            self.0.send_replace(Instant::now().checked_add(delay));
        }

        pub async fn fired(&self) {
            let mut setting = self.0.subscribe();
            loop {
                let at = *setting.borrow_and_update();
                tokio::select! {
                    () = tokio::time::sleep_until(at.unwrap_or_else(Instant::now)), if at.is_some() => break,
                    _ = setting.changed() => {}
                }
            }
            self.0.send_replace(None);
        }
    }
}
