//! hopmeter against the official SDKs, real frameworks and public data. `scripts/install_peers.sh` installs the SDKs, and
//! `HOPMETER_SHARED` names the folder with `captures/` and `traces/`. Run with `--ignored`.

#[path = "../support/mod.rs"]
mod support;

mod as_client;
mod as_server;
mod frameworks;
mod metering;
mod providers;
mod public_data;
mod sdk;
