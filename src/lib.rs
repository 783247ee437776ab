//! Load-test and simulate chains of agents that delegate over A2A.
//!
//! A scenario is compiled to a [`Plan`], which runs in virtual time with [`simulate`] or on real sockets
//! as a [`Fleet`]. Both give a [`RunResult`].
//!
//! ```
//! use hopmeter::{Source, simulate};
//!
//! let scenario = r#"
//!     [load]
//!     target = "agent"
//!     rate = "10/s"
//!     requests = 100
//!
//!     [agents.agent]
//!     layers = 3
//!     steps = [{ work = "200ms" }, { call = "next" }]
//! "#;
//! let result = simulate(&Source::parse("chain", scenario)?.compile()?);
//! assert_eq!(result.latency_ms.p99, Some(600.0));
//! assert_eq!(result.multipliers.calls, Some(3.0));
//! # Ok::<(), hopmeter::Problems>(())
//! ```
//!
//! A test can start mock agents for the code under test to call:
//!
//! ```
//! use hopmeter::{Fleet, Options, Source};
//!
//! let mocks = Source::parse("mocks", r#"agents.search.steps = [{ work = "5ms" }, { reply = "42" }]"#)?;
//! let fleet = Fleet::serve(mocks.compile()?, &Options::default())?;
//! let url = fleet.agent_url("search").expect("the scenario has it");
//! // Point the code under test at `url` here.
//! assert!(url.ends_with("/agents/search"));
//! assert_eq!(fleet.stop().agents["search"].row.tasks, 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// These are public for the binary, the tests and the benchmarks. Only what is re-exported below is stable.
#[doc(hidden)]
pub mod a2a;
#[doc(hidden)]
pub mod bench;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod engine;
mod export;
mod kube;
mod limits;
#[doc(hidden)]
pub mod live;
mod merge;
pub mod metrics;
#[doc(hidden)]
pub mod random;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod scenario;
mod shard;
#[doc(hidden)]
pub mod sim;
#[doc(hidden)]
pub mod study;
mod text;
mod units;

#[doc(inline)]
pub use self::{
    live::{Fleet, Options, Split},
    metrics::RunResult,
    scenario::{Plan, Problems, Source},
    shard::Shard,
    sim::simulate,
};
