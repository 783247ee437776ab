#![no_main]

use hopmeter::report::{Saved, bench, compare::Comparison, csv, html, junit, markdown, study, terminal};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match Saved::open(hopmeter_fuzz::file_with(bytes).path()) {
        Ok(Saved::Run(run)) => {
            for render in [terminal::summary, html::run, markdown::run, junit::run] {
                render(&run, "title");
            }
            csv::run(&run);
            html::comparison(&Comparison::new(["a", "b"], [&run, &run], 0.05), &run, &run);
        }
        Ok(Saved::Study(variants)) => {
            for render in [study::summary, html::study, markdown::study, junit::study] {
                render(&variants, "title");
            }
            study::csv(&variants);
        }
        Ok(Saved::Bench(result)) => {
            drop([
                html::bench(&result, ""),
                markdown::bench(&result, ""),
                bench::summary(&result),
                bench::csv(&result),
            ]);
        }
        Err(_) => {}
    }
});
