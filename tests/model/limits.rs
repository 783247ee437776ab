//! Scenarios that explode are stopped, with their cause and a partial result.

use hopmeter::result::StopCause;

use crate::support::sim;

fn scenario(load: &str, agent: &str) -> String {
    format!("load = {{ target = 'a', {load} }}\nagents.a = {{ {agent} }}")
}

#[test]
fn what_would_never_end_is_stopped() {
    let once = "users = 1, requests = 1";
    let cases = [
        ("users = 1, duration = '1s'", "steps = [{ repeat = 1000, steps = [{ work = 0 }] }]", "no time passed"),
        (once, "steps = [{ call = 'a', fanout = 1000 }]", "calls multiply down"),
        (once, "steps = [{ work = '1us' }, { call = 'a', retries = 2, backoff = 0 }]", "around a cycle"),
        (once, "steps = [{ repeat = 1e6, steps = [{ work = '1ns' }, { emit = 1e3 }] }]", "A request took"),
        ("users = 1, duration = '1h'", "steps = [{ work = '1ns' }]", "would send more"),
        ("users = 1, requests = 1000", "steps = [{ work = '365d' }]", "century"),
        ("rate = 1e-300, requests = 1", "", "century"),
    ];
    for (load, agent, cause) in cases {
        let stop = sim(&scenario(load, agent)).stopped.expect(cause);
        assert!(stop.cause == StopCause::Limit && stop.message.contains(cause), "{stop:?}");
    }
}

#[cfg(target_os = "linux")]
mod under_a_cap_of_2_gb {
    use std::process::Command;

    use super::scenario;
    use crate::support::binary::{BINARY, Ran, folder_with};

    fn capped(mode: &str, load: &str, agent: &str) -> Ran {
        let folder = folder_with(&[("s.toml", &scenario(load, agent))]);
        let script = "ulimit -v 2097152 && exec \"$0\" $1 s.toml --json --threads 2";
        Command::new("sh").current_dir(&folder).args(["-c", script, BINARY, mode]).output().unwrap().into()
    }

    #[test]
    fn what_would_outgrow_memory_is_stopped() {
        let flood = "rate = 100000, duration = '1min'";
        let with_policies = &*format!("{flood}, timeout = '1h', deadline = '2h', hedge = '1s'");
        let cycle = "steps = [{ work = '1ms' }, { call = 'a', fanout = 3 }]";
        let cases = [
            ("sim", "users = 1, requests = 1", cycle, "calls multiply"),
            ("run", flood, "slots = 1, steps = [{ work = '1s' }]", "`a` is overloaded"),
            ("sim", flood, "slots = 1, steps = [{ work = '1s' }]", "`a` is overloaded"),
            (
                "sim",
                with_policies,
                "slots = 1, dedupe = true, network = '1ms', steps = [{ work = '1s' }]",
                "overloaded",
            ),
            ("sim", flood, "slots = 2, steps = [{ work = '1ms' }, { call = 'a' }]", "`a` is in a deadlock"),
            ("sim", flood, "dedupe = true", "`dedupe`"),
            ("sim", "users = 100, requests = 100, via = 'stream'", "steps = [{ emit = 1e6 }]", "`emit`"),
        ];
        for (mode, load, agent, cause) in cases {
            let ran = capped(mode, load, agent);
            let message = ran.json()["stopped"]["message"].to_string();
            assert!(ran.code == 1 && message.contains(cause), "{mode} {agent}: {message}");
        }
    }

    #[test]
    fn running_out_all_the_same_is_said_plainly() {
        let ran = capped("run", "users = 200, requests = 200, bytes = '32MB'", "steps = [{ work = '1min' }]");
        assert!(ran.code == 1 && ran.err.contains("Memory was running out"), "{}: {}", ran.code, ran.err);
    }
}
