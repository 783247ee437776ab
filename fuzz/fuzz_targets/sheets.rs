#![no_main]

use hopmeter::{Source, scenario::Shape};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = hopmeter_fuzz::file_with(bytes);
    let compile = |load: &str, steps: &str| {
        let scenario = format!("load = {{ target = 'a', {load} }}\nagents.a.steps = [{steps}]");
        Source::parse("fuzz", &scenario.replace("FILE", &format!("'{}'", file.path().display()))).unwrap().compile()
    };
    let steps = "{ work = { samples = FILE }, tokens_in = { samples = FILE } }";
    compile("users = 1, requests = 1, prompts = { file = FILE, column = 'prompt' }", steps).ok();
    if let Some(Shape::Trace(rows)) = compile("trace = FILE", "").ok().and_then(|plan| Some(plan.load?.shape)) {
        assert!(rows[0].at == 0 && rows.is_sorted_by_key(|row| row.at));
    }
});
