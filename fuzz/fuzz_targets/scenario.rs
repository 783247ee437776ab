#![no_main]

use std::ops::ControlFlow;

use hopmeter::{Source, scenario::Analysis, sim::Simulation};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(mut source) = Source::parse("fuzz", text) else { return };
    source.assign("load.requests=20").ok();
    let Ok(plan) = source.compile_with_load() else { return };
    if plan.agents.len() > 50 || Analysis::new(&plan).worst_tasks > 200.0 {
        return;
    }
    let mut simulation = Simulation::new(&plan);
    let result = simulation.run(|_| ControlFlow::Break(()));
    assert_eq!(result.requests.outcomes.total(), result.requests.offered);
    assert_eq!(simulation.leaks(), []);
});
