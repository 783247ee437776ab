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
#[doc(hidden)]
pub mod memory;
mod merge;
#[doc(hidden)]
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
mod usage;

#[doc(inline)]
pub use self::{
    live::{Fleet, Options, Split},
    metrics::RunResult,
    scenario::{Plan, Problems, Source},
    shard::Shard,
    sim::simulate,
};

/// The parts of a [`RunResult`]. Their fields are the keys of the JSON result, which `docs/result.md` explains.
pub mod result {
    #[doc(inline)]
    pub use crate::metrics::{
        AgentRow, Attempts, Bill, ChannelRow, Cost, DepthRow, Mode, Multipliers, Outcome, Outcomes, Percentiles,
        Requests, Stop, StopCause, TaskRow, ToolRow, Verdict,
    };
}
