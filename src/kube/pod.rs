//! The pod of a shard or of a part. It meets Kubernetes' restricted security standard.

use serde_json::{Value, json};

use super::Run;

pub const PORT: u16 = 9000;
/// Both are relative to the working directory.
pub const SCENARIO_PATH: &str = "scenario.toml";
pub const SECRETS_FOLDER: &str = "secrets";
const WORKING_DIRECTORY: &str = "/scenario";
/// The Dockerfile's.
const USER: u32 = 65532;

impl Run<'_> {
    pub(super) fn pod(&self, component: &str, arguments: &[String], serves: bool) -> Value {
        let settings = self.settings;
        let mut container = json!({
            "name": "hopmeter",
            "image": settings.image,
            "command": ["hopmeter"],
            "args": arguments,
            "workingDir": WORKING_DIRECTORY,
            "env": self.environment(),
            "volumeMounts": [{ "name": "scenario", "mountPath": WORKING_DIRECTORY, "readOnly": true }],
            // A limit on CPU would add pauses to the latencies.
            "resources": {
                "requests": { "cpu": settings.cpus.to_string(), "memory": settings.memory },
                "limits": { "memory": settings.memory },
            },
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": { "drop": ["ALL"] },
            },
        });
        if serves {
            // An overloaded part is what a load test looks for, so only a minute of silence counts against it.
            let health = json!({ "path": "/healthz", "port": "a2a" });
            let probe = |period: u32| json!({ "httpGet": health, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": 60 / period });
            container["ports"] = json!([{ "name": "a2a", "containerPort": PORT }]);
            (container["readinessProbe"], container["livenessProbe"]) = (probe(2), probe(10));
        }
        json!({
            "metadata": { "labels": self.labels(component) },
            "spec": {
                "restartPolicy": "Never",
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "securityContext": {
                    "runAsNonRoot": true,
                    "runAsUser": USER,
                    "runAsGroup": USER,
                    "seccompProfile": { "type": "RuntimeDefault" },
                },
                "containers": [container],
                "volumes": [{ "name": "scenario", "projected": { "sources": self.volume_sources() } }],
            },
        })
    }
}
