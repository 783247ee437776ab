//! A fleet in parts is the same fleet.

use crate::{
    processes::{Site, assert_refused, counts, in_seconds, notes},
    support::{assert_near, binary::command, eventually, free_port, load, serve},
};

/// Its calls cross between the parts both ways, by every channel and binding that can. No count depends on a race.
const CHAIN: &str = "seed = 5
thresholds = ['requests.offered > 50', 'agents.worker-2.tasks > 50']
load = { target = 'planner', rate = 80, duration = '1500ms', warmup = '250ms', via = 'stream', retries = 1, backoff = '1ms' }
models.m = { price = { input = 2.0, output = 8.0 } }

[agents.planner]
slots = 64
price = { task = 0.001 }
steps = [
  { model = 'm', tokens_in = { uniform = [100, 900] }, tokens_out = 50, context = true },
  { call = 'worker', fanout = 2, binding = 'grpc', forward = 0.5, on_interrupt = 'answer', on_failure = 'continue' },
  { model = 'm', context = true },
  { fail = 'failed', chance = 0.1 },
  { emit = 3 },
]

[agents.worker]
layers = 2
slots = 64
network = '1ms'
steps = [
  { model = 'm', tokens_in = 10, tokens_out = { exp = 40 }, context = true },
  { tool = 'search', work = '2ms', usd = 0.002, chance = 0.5 },
  { interrupt = 'input', chance = 0.1 },
  { fail = 'failed', chance = 0.15 },
  { call = 'next', via = 'poll', poll_every = '20ms', binding = 'rest', on_interrupt = 'answer', retries = 1, backoff = '1ms' },
]";

#[test]
fn four_shards_and_two_parts_merge_to_the_counts_and_cost_of_one_process() {
    let mut site = Site::new(CHAIN);
    let merged = site.run(4, &["planner,worker-2", "worker-1"]);
    let whole = site.hopmeter("run s.toml --json").json();
    assert_eq!(counts(&merged), counts(&whole));
    assert_eq!(counts(&merged), counts(&site.simulated()));
    assert!(merged["cost"]["wasted_usd"].as_f64() > Some(0.0) && merged["depths"][2]["tasks"].as_u64() > Some(50));
    assert_eq!((site.merge().code, &merged["thresholds"]), (0, &whole["thresholds"]));

    for piece in ["s0", "p1"].map(|name| site.result(name)) {
        assert!(piece["partial"] == true && piece["thresholds"] == serde_json::json!([]));
        assert!(piece["agents"]["planner"].is_null() && piece["multipliers"]["calls"].is_null());
        assert!(piece["cost"]["usd_partial"] == true && piece["cost"]["wasted_usd"].is_null());
    }
    for name in ["s0", "p0", "p1"] {
        assert_eq!(site.hopmeter(&format!("report {name}.json")).code, 0);
    }
    let lacking = site.hopmeter("merge --json s0.json s1.json s2.json s3.json p0.json");
    assert!(lacking.code == 1 && lacking.err.contains("worker-1 is missing"), "{}", lacking.err);
    assert!(lacking.json()["agents"]["worker-1"].is_null() && lacking.json()["cost"]["usd_per_completed"].is_null());
    assert_refused(&site.hopmeter("merge p0.json p0.json"), "twice");
}

#[test]
fn all_shards_queue_for_the_same_slots() {
    let mut site = Site::new(
        "load = { target = 'a', rate = 100, arrivals = 'constant', duration = '1s' }\nagents.a = { slots = 1, steps = [{ work = '25ms' }] }",
    );
    let merged = site.run(4, &[""]);
    // One slot takes 2.5 s over a hundred tasks. Four would keep up.
    assert!(merged["latency_ms"]["max"].as_f64() > Some(1400.0) && merged["throughput_per_s"].as_f64() <= Some(42.0));
    assert!(merged["unstable"] == true && merged["requests"]["completed"] == 100);
    assert_near(merged["agents"]["a"]["utilization"].as_f64(), 0.9, 0.1);
}

#[test]
fn utilization_of_a_counted_load_is_the_time_in_slots_over_the_window() {
    let mut site = Site::new(
        "load = { target = 'a', rate = 10, arrivals = 'constant', requests = 20 }\nagents.a = { slots = 4, steps = [{ work = '100ms' }] }",
    );
    let merged = site.run(2, &[""]);
    let (agent, window) = (&merged["agents"]["a"], merged["window_s"].as_f64().unwrap());
    let in_slots = 20.0 * (agent["latency_ms"]["mean"].as_f64().unwrap() - agent["queue_ms"]["mean"].as_f64().unwrap());
    assert_near(agent["utilization"].as_f64(), in_slots / 1e3 / 4.0 / window, 0.03);
}

#[test]
fn orphans_are_waited_for_in_every_part_and_a_hung_task_is_not() {
    let mut site = Site::new(
        "load = { target = 'a', rate = 100, requests = 12 }
        agents.a.steps = [{ fail = 'hang', chance = 0.3 }, { call = ['quick', 'slow'], wait = 'any' }]
        agents.quick = {}
        agents.slow.steps = [{ work = '1500ms' }, { call = 'last', via = 'poll', poll_every = '10ms' }]
        agents.last = { price.task = 0.5, steps = [{ work = '1500ms' }] }",
    );
    let merged = site.run(2, &["a,quick", "slow", "last"]);
    assert_eq!(counts(&merged), counts(&site.simulated()));
    assert!(merged["requests"]["unfinished"].as_u64() > Some(0) && notes(&merged).contains("hang"));
    assert!(merged["agents"]["slow"]["completed"].as_u64() > Some(0));
}

#[test]
fn a_deadline_keeps_its_length_for_a_shard_whose_clock_started_later() {
    let mut site = Site::new(
        "load = { target = 'a', rate = 20, requests = 4, deadline = '1s', cancel = false }
        agents.a.steps = [{ call = 'b' }, { call = 'c' }]
        agents.b.steps = [{ work = '10ms' }]
        agents.c.steps = [{ work = '1min' }]",
    );
    let mut parts = site.start_parts(&["a", "b,c"]);
    for index in 0..2 {
        site.start(&format!("s{index}"), &format!("run s.toml --shard={index}/2 {}", site.fleet.join(" "))).wait();
    }
    parts.iter_mut().for_each(|part| assert_eq!(part.wait(), 0));
    let merged = site.merge().json();
    assert_eq!(
        (merged["agents"]["b"]["completed"].as_u64(), merged["agents"]["c"]["canceled"].as_u64()),
        (Some(4), Some(4))
    );
    assert!(merged["channels"]["blocking"]["added_delay_ms"]["max"].as_f64() < Some(1000.0));
}

#[test]
fn a_real_agent_behind_a_part_is_billed_once_and_held_to_the_budget() {
    let real = serve("agents.r.steps = [{ work = '20ms', tokens_in = 100 }]");
    let mut site = Site::new(&format!(
        "load = {{ target = 'a', users = 2, duration = '40s', budget = '2000 tokens' }}
        agents.a.steps = [{{ call = 'r' }}]
        agents.r.url = '{}'",
        real.url()
    ));
    let (merged, seen) = (site.run(2, &[""]), real.stop());
    assert_eq!(
        (merged["stopped"]["cause"].as_str(), merged["cost"]["tokens_in"].as_u64()),
        (Some("budget"), seen.cost.bill.tokens_in)
    );
    assert!(seen.tasks >= 20 && merged["agents"]["r"]["tasks"] == seen.tasks);
}

#[test]
fn with_one_shard_killed_the_merge_is_partial_and_passes_nothing() {
    let mut site = Site::new(
        "thresholds = ['success_rate > 0.5']\nload = { target = 'a', rate = 40, duration = '3s' }\nagents.a = { slots = 9, price.task = 0.1 }",
    );
    let mut parts = site.start_parts(&[""]);
    let mut shards = site.start_shards(4, &in_seconds(1));
    eventually("the load runs", || site.read("s2.log").contains("completed"));
    shards.remove(2).signal("KILL");
    shards.iter_mut().for_each(|shard| assert_eq!(shard.wait(), 0));
    parts[0].signal("TERM");
    let ran = site.merge();
    let merged = ran.json();
    assert!(ran.code == 1 && ran.err.contains("Shard 2/4 is missing. The result is partial."), "{}", ran.err);
    assert!(merged["partial"] == true && merged["merged"]["missing_shards"] == serde_json::json!([2]));
    assert!(merged["thresholds"][0]["passed"] == false && merged["success_rate"] == 1.0);
    // The part also counted the dead shard's tasks, so nothing may be divided by the requests.
    assert!(merged["tasks"].as_u64() > merged["requests"]["offered"].as_u64());
    assert!(merged["cost"]["usd_per_completed"].is_null() && merged["multipliers"]["calls"].is_null());
}

#[test]
fn a_part_serves_one_run_of_its_own_scenario() {
    let mut site = Site::new("load = { target = 'a', rate = 100, requests = 4 }\nagents.a.slots = 1");
    let _parts = site.start_parts(&[""]);
    let run = |flags: &str| site.hopmeter(&format!("run s.toml {} {flags}", site.fleet[0]));
    assert_refused(&run("--seed=9"), "another scenario");
    let mut stranger = command(site.path(), &["run", "s.toml", &site.fleet[0]]);
    assert_refused(&stranger.env("HOPMETER_FLEET_TOKEN", "other").output().unwrap().into(), "another token");
    assert_eq!(run("--shard=0/2 --out=first").code, 0);
    assert_refused(&run("--shard=0/2"), "already served shard 0/2");
    assert_refused(&run("--shard=1/3"), "in 2 shards");

    let _others = site.start_parts(&[""]);
    assert_eq!(site.hopmeter(&format!("run s.toml {} --shard=1/2 --out=second", site.fleet[0])).code, 0);
    assert_refused(&site.hopmeter("merge first second"), "didn't call the same fleet");
    let plain = serve("agents.a = {}");
    assert_refused(&site.hopmeter(&format!("run s.toml --fleet={}", plain.url())), "is not a part");
}

#[test]
fn a_fleet_that_no_load_reached_is_no_whole_result() {
    let mut site = Site::new("agents.a = {}");
    let mut parts = site.start_parts(&[""]);
    eventually("the part serves", || site.read("p0.log").contains("Ctrl-C"));
    assert_eq!(parts[0].signal("TERM"), 0);
    let ran = site.merge();
    assert!(ran.code == 1 && ran.err.contains("The load is missing") && !ran.err.contains("CPU"), "{}", ran.err);
}

#[test]
fn each_mock_must_be_in_one_part() {
    let mut site = Site::new("load = { target = 'a', rate = 100, requests = 4 }\nagents = { a = {}, b = {} }");
    let _part = site.start_parts(&["a"]);
    let first = site.fleet[0].clone();
    assert_refused(&site.hopmeter(&format!("run s.toml {first}")), "no part hosts `b`");
    let _other = site.start_parts(&["a,b"]);
    assert_refused(&site.hopmeter(&format!("run s.toml {first} {}", site.fleet[0])), "host `a`");
}

#[test]
fn parts_that_an_outside_client_calls_merge_with_its_requests() {
    let mut site = Site::new("agents.a = { layers = 2, price.task = 0.25, steps = [{ call = 'next' }] }");
    let mut parts = site.start_parts(&["a-1", "a-2"]);
    let url = |part: usize, agent| format!("{}/agents/{agent}", site.fleet[part].trim_start_matches("--fleet="));
    eventually("the parts are ready", || {
        site.hopmeter(&format!("load {} --requests=1", url(0, "a"))).out.contains("1 completed")
    });
    assert_eq!(load(&url(0, "a"), "requests = 4").requests.outcomes.completed, 4);
    assert_eq!(site.hopmeter(&format!("load {}", url(1, "a-1"))).code, 1);
    parts.iter_mut().for_each(|part| assert_eq!(part.signal("TERM"), 0));
    let merged = site.merge().json();
    let figures = ["/requests/completed", "/depths/1/tasks", "/cost/usd", "/cost/wasted_usd", "/multipliers/cost"];
    assert_eq!(figures.map(|key| merged.pointer(key).unwrap().as_f64().unwrap()), [5.0, 5.0, 2.5, 0.0, 2.0]);
}

#[test]
fn what_can_not_cross_between_parts_is_refused() {
    let limited = "models.m.limits.requests = '5/s'\nagents.a.steps = [{ model = 'm' }]\nagents.b.steps = [{ choose = [{ weight = 1, steps = [{ model = 'm' }] }] }]";
    let cases = [
        (limited, "a", "the limits of the model `m`"),
        ("agents.a.steps = [{ call = 'b', via = 'push' }]\nagents.b = {}", "b", "by push"),
        ("agents.a.steps = [{ call = 'b' }]\nagents.b.tls = true", "a", "over TLS"),
        (
            "agents.a = { layers = 2, steps = [{ call = 'b', breaker = { failures = 2 } }] }\nagents.b = {}",
            "a-1",
            "`breaker`",
        ),
        ("agents.a.steps = [{ call = 'b' }]\nagents.b = {}", "a", "no part hosts `b`"),
        ("agents.a.require.bearer = { env = 'PATH' }", "a", "HOPMETER_FLEET_TOKEN"),
        ("agents.planner = {}", "planer", "did you mean `planner`?"),
    ];
    for (scenario, part, said) in cases {
        let site = Site::new(scenario);
        let code = site.start("p", &format!("serve s.toml --part {part} --port {}", free_port())).wait();
        assert!(code == 2 && site.read("p.log").contains(said), "{said}: {}", site.read("p.log"));
    }
}

#[test]
fn users_whose_polled_tasks_hang_end_as_they_do_in_one_process() {
    let mut site = Site::new(
        "load = { target = 'a', users = 2, requests = 30, via = 'poll', poll_every = '50ms' }
         agents.a.steps = [{ fail = 'hang', chance = 0.3 }, { work = '20ms' }]",
    );
    let merged = site.run(1, &[""]);
    assert_eq!((&merged["requests"], merged["stopped"].is_null()), (&site.simulated()["requests"], true));
    assert_eq!((&merged["requests"]["unfinished"], &merged["agents"]["a"]["unfinished"]), (&2.into(), &2.into()));
}
