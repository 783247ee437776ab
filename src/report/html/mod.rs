//! Reports as one page that needs no network. Templates escape all text.

mod bench;
mod comparison;
mod page;
mod run;
mod study;

pub use bench::bench;
pub use comparison::comparison;
pub use run::run;
pub use study::study;
