//! What holds of any scenario, checked on seeded random ones.

use std::ops::ControlFlow;

use hopmeter::{RunResult, record::Tracing, sim::Simulation};

use crate::support::{
    plan,
    random::{Kind, check_sums, scenario},
    sim,
};

#[test]
fn totals_balance_and_nothing_leaks() {
    for (seed, tame) in (0..300).flat_map(|seed| [(seed, false), (seed, true)]) {
        let text = scenario(seed, if tame { Kind::Tame } else { Kind::Wild });
        let checked = std::panic::catch_unwind(|| {
            let plan = plan(&text);
            let mut simulation = Simulation::new(&plan).traced(Tracing { share: 1.0, ..Tracing::default() });
            let result = simulation.run(|_| ControlFlow::Continue(()));
            assert_eq!(result.stopped, None);
            check_sums(&result);
            assert_eq!(simulation.leaks(), []);
            assert!(
                !tame
                    || result.requests.offered == 30
                        && result.agents.values().all(|agent| agent.row.outcomes.unfinished == 0)
            );
        });
        assert!(checked.is_ok(), "{text}");
    }
}

#[test]
fn one_seed_gives_one_result_and_another_seed_another() {
    let bytes = |text: &str| serde_json::to_string(&sim(text)).unwrap();
    for seed in 0..40 {
        let text = scenario(seed, Kind::Wild);
        assert_eq!(bytes(&text), bytes(&text));
    }
    let mean = |seed| {
        sim(&format!("seed = {seed}\nload = {{ target = 'a', rate = 5, requests = 50 }}\nagents.a.steps = [{{ work = {{ exp = '1s' }} }}]")).latency_ms.mean
    };
    assert_ne!(mean(1), mean(2));
}

#[test]
fn changing_one_agent_leaves_the_draws_of_another() {
    let leaf = |parent_steps: &str| {
        let agents = format!(
            "agents.a.steps = [{{ call = 'b' }}{parent_steps}]\nagents.b.steps = [{{ work = {{ exp = '1s' }} }}]"
        );
        sim(&format!("load = {{ target = 'a', rate = 5, requests = 200 }}\n{agents}")).agents["b"].row.latency_ms
    };
    assert_eq!(leaf(""), leaf(", { work = { exp = '3s' } }"));
}

#[test]
fn a_result_reads_back_as_it_was_written() {
    let result = sim(&scenario(7, Kind::Wild));
    assert_eq!(serde_json::from_str::<RunResult>(&serde_json::to_string(&result).unwrap()).unwrap(), result);
}
