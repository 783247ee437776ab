//! The limits that Linux puts on this process's memory.

use std::{
    fs::read_to_string,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use crate::base::limits::MEGABYTE;

/// The limit on address space that `ulimit -v` sets, in bytes.
pub fn cap() -> Option<usize> {
    static CAP: LazyLock<Option<u64>> = LazyLock::new(|| {
        #[cfg(target_os = "linux")]
        return rustix::process::getrlimit(rustix::process::Resource::As).current;
        #[cfg(not(target_os = "linux"))]
        None
    });
    CAP.and_then(|bytes| bytes.try_into().ok())
}

/// The names that a version of cgroups gives its memory controller's files and counters.
struct Version {
    controller: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// Cached files count as used, but the kernel drops them before it kills.
    cache: [&'static str; 2],
}

const VERSIONS: [Version; 2] = [
    Version { controller: "", limit: "memory.max", usage: "memory.current", cache: ["active_file", "inactive_file"] },
    Version {
        controller: "memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        cache: ["total_active_file", "total_inactive_file"],
    },
];

/// The limits that are enforced by killing: the machine's memory, and that of each cgroup that this process is in.
pub struct Limits {
    root: PathBuf,
    groups: Vec<(PathBuf, &'static Version)>,
}

/// In bytes.
struct Use {
    limit: u64,
    free: u64,
}

fn number_in(file: &Path) -> Option<u64> {
    read_to_string(file).ok()?.trim().parse().ok()
}

/// The number after `name` in a file that has one of them on each line.
fn field(text: &str, name: &str) -> Option<u64> {
    let line = text.lines().find(|line| line.split_whitespace().next() == Some(name))?;
    line.split_whitespace().nth(1)?.parse().ok()
}

impl Limits {
    /// `root` is that of the file system.
    pub fn find(root: &Path) -> Self {
        let mut groups = Vec::new();
        for line in read_to_string(root.join("proc/self/cgroup")).unwrap_or_default().lines() {
            let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
            let is_listed = |version: &&Version| controllers.split(',').any(|name| name == version.controller);
            let Some(version) = VERSIONS.iter().find(is_listed) else { continue };
            // A container may see only its own group, at the top, under none of the names on the way to it.
            for group in Path::new(path.trim_start_matches('/')).ancestors() {
                let folder = root.join("sys/fs/cgroup").join(controllers).join(group);
                // The first version writes "no limit" as a number near 2⁶³.
                if number_in(&folder.join(version.limit)).is_some_and(|limit| limit < 1 << 60) {
                    groups.push((folder, version));
                }
            }
        }
        Self { root: root.to_owned(), groups }
    }

    fn of_machine(&self) -> Option<Use> {
        let text = read_to_string(self.root.join("proc/meminfo")).ok()?;
        let free = field(&text, "MemAvailable:")? + field(&text, "SwapFree:").unwrap_or(0);
        Some(Use { limit: field(&text, "MemTotal:")? * 1024, free: free * 1024 })
    }

    fn of_group(folder: &Path, version: &Version) -> Option<Use> {
        let (limit, usage) = (number_in(&folder.join(version.limit))?, number_in(&folder.join(version.usage))?);
        let counters = read_to_string(folder.join("memory.stat")).unwrap_or_default();
        let cache: u64 = version.cache.iter().filter_map(|name| field(&counters, name)).sum();
        Some(Use { limit, free: limit.saturating_sub(usage.saturating_sub(cache)) })
    }

    /// How many more bytes can be taken safely, and under which limit. `promised` bytes may be taken at any moment.
    pub fn tightest(&self, promised: usize) -> Option<(u64, &'static str)> {
        const MARGINS: [u64; 2] = [48 * MEGABYTE as u64, 256 * MEGABYTE as u64];
        let own = field(&read_to_string(self.root.join("proc/self/status")).ok()?, "VmRSS:")? * 1024;
        let spare = |Use { limit, free }| {
            let margin = ((limit / 6).clamp(MARGINS[0], MARGINS[1]) + promised as u64).min(limit / 2);
            // Where others have taken nearly all, a small run is not what will exhaust the rest.
            free.saturating_sub(margin.min(own))
        };
        let groups = self.groups.iter().filter_map(|(folder, version)| Self::of_group(folder, version));
        let machine = self.of_machine().map(|found| (spare(found), "what the machine has"));
        groups.map(|found| (spare(found), "the cgroup's limit")).chain(machine).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: u64 = MEGABYTE as u64;

    /// In megabytes, for a process of this size on a large machine.
    fn spare(own: u64, files: &[(&str, String)]) -> (u64, &'static str) {
        let root = tempfile::tempdir().unwrap();
        let machine = [
            ("proc/meminfo", "MemTotal: 16777216 kB\nMemFree: 1 kB\nMemAvailable: 8388608 kB\n".to_owned()),
            ("proc/self/status", format!("Name:\thopmeter\nVmRSS:\t {} kB\n", own * 1024)),
        ];
        for (name, text) in machine.iter().chain(files) {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let (bytes, name) = Limits::find(root.path()).tightest(0).unwrap();
        (bytes / MB, name)
    }

    #[test]
    fn a_parents_limit_counts_and_cached_files_do_not() {
        let files = |cache: u64| {
            [
                ("proc/self/cgroup", "0::/pod/app\n".to_owned()),
                ("sys/fs/cgroup/pod/app/memory.max", "max\n".to_owned()),
                ("sys/fs/cgroup/pod/memory.max", format!("{}\n", 600 * MB)),
                ("sys/fs/cgroup/pod/memory.current", format!("{}\n", 550 * MB)),
                ("sys/fs/cgroup/pod/memory.stat", format!("anon 1\ninactive_file {}\nactive_file 0\n", cache * MB)),
            ]
        };
        assert_eq!(spare(500, &files(0)), (0, "the cgroup's limit"));
        assert_eq!(spare(250, &files(300)).0, 600 - 250 - 100);
        assert_eq!(spare(20, &files(0)).0, 50 - 20);
    }

    #[test]
    fn a_container_of_the_first_version_finds_its_limit_at_the_top() {
        let files = |limit: u64| {
            [
                ("proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/\n".to_owned()),
                ("sys/fs/cgroup/memory/memory.limit_in_bytes", format!("{limit}\n")),
                ("sys/fs/cgroup/memory/memory.usage_in_bytes", format!("{}\n", 400 * MB)),
            ]
        };
        assert_eq!(spare(400, &files(600 * MB)), (100, "the cgroup's limit"));
        assert_eq!(spare(400, &files(9_223_372_036_854_771_712)), (8192 - 256, "what the machine has"));
    }
}
