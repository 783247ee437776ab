//! What hopmeter refuses rather than run out of memory or time. `docs/limits.md` lists them for users.

pub const MEGABYTE: usize = 1 << 20;

pub const SCENARIO_BYTES: usize = 16 * MEGABYTE;
/// Traces, prompts, samples and spans.
pub const DATA_FILE_BYTES: usize = 256 * MEGABYTE;
pub const DATA_FILE_LINES: usize = 20_000_000;
/// One request, reply or stream event.
pub const MESSAGE_BYTES: usize = 64 * MEGABYTE;
/// What a scenario may put in one message or chunk; base64 and JSON must still fit [`MESSAGE_BYTES`].
pub const PAYLOAD_BYTES: usize = 32 * MEGABYTE;

/// Of a request to a mock model or tool.
pub const JSON_DEPTH: usize = 100;

/// Agents by name, after layers are expanded.
pub const AGENTS: u64 = 100_000;
pub const REPLICAS: u64 = 10_000_000;
/// Of one model server, or of one agent that takes processor time.
pub const SERVER_REPLICAS: u64 = 100_000;
pub const HOPS: u64 = 10_000;
/// Calls of one step, rounds of one loop, chunks of one artifact, and users.
pub const COUNT: u64 = 1_000_000;
pub const RETRIES: u64 = 1_000;
pub const TOKENS: u64 = 1_000_000_000;
pub const RATE_PER_S: f64 = 1e8;
pub const USD: f64 = 1e6;

/// Tasks or calls at one time in `sim`.
pub const SIM_IN_FLIGHT: usize = 4_000_000;
/// Tasks or calls at one time on sockets.
pub const LIVE_IN_FLIGHT: usize = 250_000;
/// What they may take, which keeps the process under 2 GB.
pub const IN_FLIGHT_BYTES: usize = 1300 * MEGABYTE;
/// About half a day's work.
pub const SIM_REQUESTS: u64 = 100_000_000_000;
/// On average, and at all depths together.
pub const STEPS_OF_A_REQUEST: u64 = 100_000_000;
/// Steps that may run with no time passing before the scenario is taken for an endless loop.
pub const STEPS_AT_ONE_INSTANT: u64 = 30_000_000;
