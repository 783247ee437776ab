//! The agent card. Each `oneof` in it is a struct of options, which encodes the same.

use std::collections::BTreeMap;

use super::{Struct, json};

messages! {
    pub struct AgentCard {
        #[prost(string, tag = "1")] pub name: String,
        #[prost(string, tag = "2")] pub description: String,
        #[prost(message, repeated, tag = "3")] #[serde(alias = "supported_interfaces")] pub supported_interfaces: Vec<Interface>,
        #[prost(message, tag = "4")] pub provider: Option<Provider>,
        #[prost(string, tag = "5")] pub version: String,
        #[prost(string, optional, tag = "6")] #[serde(alias = "documentation_url")] pub documentation_url: Option<String>,
        #[prost(message, required, tag = "7")] #[serde(deserialize_with = "json::nullable")] pub capabilities: Capabilities,
        #[prost(btree_map = "string, message", tag = "8")]
        #[serde(alias = "security_schemes")]
        pub security_schemes: BTreeMap<String, SecurityScheme>,
        #[prost(message, repeated, tag = "9")] #[serde(alias = "security_requirements")] pub security_requirements: Vec<Requirement>,
        #[prost(string, repeated, tag = "10")] #[serde(alias = "default_input_modes")] pub default_input_modes: Vec<String>,
        #[prost(string, repeated, tag = "11")] #[serde(alias = "default_output_modes")] pub default_output_modes: Vec<String>,
        #[prost(message, repeated, tag = "12")] pub skills: Vec<Skill>,
        #[prost(message, repeated, tag = "13")] pub signatures: Vec<Signature>,
        #[prost(string, optional, tag = "14")] #[serde(alias = "icon_url")] pub icon_url: Option<String>,
    }

    pub struct Interface {
        #[prost(string, tag = "1")] pub url: String,
        #[prost(string, tag = "2")] #[serde(alias = "protocol_binding", alias = "transport")] pub protocol_binding: String,
        #[prost(string, tag = "3")] pub tenant: String,
        #[prost(string, tag = "4")] #[serde(alias = "protocol_version")] pub protocol_version: String,
    }

    pub struct Provider {
        #[prost(string, tag = "1")] pub url: String,
        #[prost(string, tag = "2")] pub organization: String,
    }

    pub struct Capabilities {
        #[prost(bool, optional, tag = "1")] pub streaming: Option<bool>,
        #[prost(bool, optional, tag = "2")] #[serde(alias = "push_notifications")] pub push_notifications: Option<bool>,
        #[prost(message, repeated, tag = "3")] pub extensions: Vec<Extension>,
        #[prost(bool, optional, tag = "4")] #[serde(alias = "extended_agent_card")] pub extended_agent_card: Option<bool>,
    }

    pub struct Extension {
        #[prost(string, tag = "1")] pub uri: String,
        #[prost(string, tag = "2")] pub description: String,
        #[prost(bool, tag = "3")] pub required: bool,
        #[prost(message, tag = "4")] pub params: Option<Struct>,
    }

    pub struct Skill {
        #[prost(string, tag = "1")] pub id: String,
        #[prost(string, tag = "2")] pub name: String,
        #[prost(string, tag = "3")] pub description: String,
        #[prost(string, repeated, tag = "4")] pub tags: Vec<String>,
        #[prost(string, repeated, tag = "5")] pub examples: Vec<String>,
        #[prost(string, repeated, tag = "6")] #[serde(alias = "input_modes")] pub input_modes: Vec<String>,
        #[prost(string, repeated, tag = "7")] #[serde(alias = "output_modes")] pub output_modes: Vec<String>,
        #[prost(message, repeated, tag = "8")] #[serde(alias = "security_requirements")] pub security_requirements: Vec<Requirement>,
    }

    pub struct Signature {
        #[prost(string, tag = "1")] pub protected: String,
        #[prost(string, tag = "2")] pub signature: String,
        #[prost(message, tag = "3")] pub header: Option<Struct>,
    }

    /// Schemes that apply together, each with its scopes.
    pub struct Requirement {
        #[prost(btree_map = "string, message", tag = "1")] pub schemes: BTreeMap<String, Scopes>,
    }

    pub struct Scopes {
        #[prost(string, repeated, tag = "1")] pub list: Vec<String>,
    }

    pub struct SecurityScheme {
        #[prost(message, tag = "1")] #[serde(alias = "api_key_security_scheme")] pub api_key_security_scheme: Option<ApiKeyScheme>,
        #[prost(message, tag = "2")] #[serde(alias = "http_auth_security_scheme")] pub http_auth_security_scheme: Option<HttpScheme>,
        #[prost(message, tag = "3")] #[serde(alias = "oauth2_security_scheme")] pub oauth2_security_scheme: Option<OAuthScheme>,
        #[prost(message, tag = "4")]
        #[serde(alias = "open_id_connect_security_scheme")]
        pub open_id_connect_security_scheme: Option<OpenIdScheme>,
        #[prost(message, tag = "5")] #[serde(alias = "mtls_security_scheme")] pub mtls_security_scheme: Option<MutualTlsScheme>,
    }

    pub struct ApiKeyScheme {
        #[prost(string, tag = "1")] pub description: String,
        #[prost(string, tag = "2")] #[serde(alias = "in")] pub location: String,
        #[prost(string, tag = "3")] pub name: String,
    }

    pub struct HttpScheme {
        #[prost(string, tag = "1")] pub description: String,
        #[prost(string, tag = "2")] pub scheme: String,
        #[prost(string, tag = "3")] #[serde(alias = "bearer_format")] pub bearer_format: String,
    }

    pub struct OAuthScheme {
        #[prost(string, tag = "1")] pub description: String,
        #[prost(message, required, tag = "2")] pub flows: OAuthFlows,
        #[prost(string, tag = "3")] #[serde(alias = "oauth2_metadata_url")] pub oauth2_metadata_url: String,
    }

    /// Only the flow that needs no person.
    pub struct OAuthFlows {
        #[prost(message, tag = "2")] #[serde(alias = "client_credentials")] pub client_credentials: Option<ClientCredentials>,
    }

    pub struct ClientCredentials {
        #[prost(string, tag = "1")] #[serde(alias = "token_url")] pub token_url: String,
        #[prost(btree_map = "string, string", tag = "3")] pub scopes: BTreeMap<String, String>,
    }

    pub struct OpenIdScheme {
        #[prost(string, tag = "1")] pub description: String,
        #[prost(string, tag = "2")] #[serde(alias = "open_id_connect_url")] pub open_id_connect_url: String,
    }

    pub struct MutualTlsScheme {
        #[prost(string, tag = "1")] pub description: String,
    }
}
