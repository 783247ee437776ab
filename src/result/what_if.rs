//! What a faster agent would change.

use serde::Serialize;

use super::Estimate;

/// The change, as a share of the figure, if one agent's own steps took half the time.
#[derive(Clone, Debug, Serialize)]
pub struct WhatIf {
    pub agent: String,
    pub p99_change: Option<Estimate>,
    pub cost_change: Option<Estimate>,
}
