//! What the operating system says of this process. Elsewhere than on Unix it says nothing.

use super::units::Nanos;

/// The causes under which the generator files its own failures to send.
pub const GENERATOR_LIMITS: [(&str, &str); 2] =
    [("files", "generator: out of files"), ("ports", "generator: out of ports")];

/// The processor time of the calling thread.
pub fn thread_cpu_time() -> Nanos {
    #[cfg(unix)]
    {
        let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
        time.tv_sec as Nanos * crate::base::units::SECOND + time.tv_nsec as Nanos
    }
    #[cfg(not(unix))]
    0
}

pub fn file_limit() -> u64 {
    #[cfg(unix)]
    return rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
    #[cfg(not(unix))]
    16_384
}

/// Takes as many open files as the process is allowed, since HTTP/1.1 needs one for each call in flight.
pub fn raise_file_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let maximum = getrlimit(Resource::Nofile).maximum;
        // If this fails the old limit holds, and a run that reaches it says so.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(10_240)), maximum });
    }
}

/// Thousands of idle streams each touch a little of their buffers, and huge pages would back all the rest too.
pub fn use_small_pages() {
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
}

/// The cause to report, if an error is this machine's own limit and no fault of the other side.
pub fn own_limit(error: &std::io::Error) -> Option<&'static str> {
    let [(_, files), (_, ports)] = GENERATOR_LIMITS;
    // ENFILE and EMFILE on every Unix, and WSAEMFILE on Windows.
    let out_of_files = matches!(error.raw_os_error(), Some(23 | 24 | 10024));
    if out_of_files {
        Some(files)
    } else {
        matches!(error.kind(), std::io::ErrorKind::AddrNotAvailable | std::io::ErrorKind::AddrInUse).then_some(ports)
    }
}
