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
//! A test can start mock agents for the code under test to call, and then ask what they saw. They run on
//! threads of their own, so the test may be async or not.
//!
//! ```
#![doc = include_str!("../examples/mock_fleet.rs")]
//! ```

// These are public for the binary, the tests and the benchmarks. Only what is re-exported below is stable.
#[doc(hidden)]
pub mod a2a;
#[doc(hidden)]
pub mod base;
#[doc(hidden)]
pub mod bench;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod engine;
mod export;
mod http;
#[doc(hidden)]
pub mod import;
mod kube;
#[doc(hidden)]
pub mod live;
#[doc(hidden)]
pub mod llm;
#[doc(hidden)]
pub mod memory;
mod merge;
#[doc(hidden)]
pub mod protocol;
#[doc(hidden)]
pub mod record;
#[doc(hidden)]
pub mod report;
pub mod result;
#[doc(hidden)]
pub mod run;
#[doc(hidden)]
pub mod scenario;
#[doc(hidden)]
pub mod sim;
#[doc(hidden)]
pub mod study;

#[doc(inline)]
pub use self::{
    base::{diagnostic::Problems, shard::Shard},
    live::{Fleet, Options, Split},
    result::RunResult,
    scenario::{Plan, Source},
    sim::simulate,
};
