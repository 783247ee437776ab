//! hopmeter on loopback sockets: as a client of stubs that misbehave, as a server, and as a command.

#[path = "../support/mod.rs"]
mod support;

mod below;
mod bills;
mod codecs;
mod commands;
mod connections;
mod field_cases;
mod gateways;
mod generator;
mod http2;
mod prediction;
mod repeats;
mod safety;
mod security;
mod server;
mod taps;
mod usage;
mod verbose;
