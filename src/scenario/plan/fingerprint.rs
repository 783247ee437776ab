//! Tells whether two processes run the same scenario.

use std::fmt::{self, Debug, Write};

use aws_lc_rs::digest::{Context, SHA256};

use super::Plan;

struct Hasher(Context);

impl Write for Hasher {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.update(text.as_bytes());
        Ok(())
    }
}

/// 128 bits, in hexadecimal.
pub fn fingerprint(of: &dyn Debug) -> String {
    let mut hasher = Hasher(Context::new(&SHA256));
    write!(hasher, "{of:?}").expect("hashing can't fail");
    hasher.0.finish().as_ref()[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Plan {
    /// The scenario less the keys that only judge it, which need not be the same in every process.
    pub fn settings(source: &serde_json::Value) -> serde_json::Value {
        let mut settings = source.clone();
        if let Some(keys) = settings.as_object_mut() {
            keys.retain(|key, _| !["thresholds", "stop_early"].iter().any(|name| key.eq_ignore_ascii_case(name)));
        }
        settings
    }

    /// Of its settings and of all that was read from its data files. No secret goes into it.
    pub fn fingerprint(&self) -> String {
        let agents: Vec<_> = self.agents.iter().map(|agent| (&agent.name, &agent.network)).collect();
        let settings = Self::settings(&self.source).to_string();
        fingerprint(&(settings, agents, &self.ops, &self.calls, &self.models, &self.load))
    }
}
