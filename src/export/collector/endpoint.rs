//! Where and how spans are posted, as OpenTelemetry's environment variables say.

use std::{path::PathBuf, time::Duration};

use hyper::{
    HeaderMap,
    header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderName, HeaderValue},
};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::{base::diagnostic::Diagnostic, http::Fetcher, http::tls::Identity};

const TRACES_PATH: &str = "v1/traces";

pub struct Endpoint {
    pub url: Url,
    pub fetcher: Fetcher,
    pub headers: HeaderMap,
    pub gzip: bool,
}

/// A variable that is set, and not empty.
struct Setting {
    name: String,
    value: String,
}

impl Setting {
    fn named(name: &str) -> Option<Self> {
        let value = std::env::var(name).ok()?.trim().to_owned();
        (!value.is_empty()).then(|| Self { name: name.to_owned(), value })
    }

    /// The variable for traces overrules the one for all signals.
    fn of_exporter(key: &str) -> Option<Self> {
        Self::named(&format!("OTEL_EXPORTER_OTLP_TRACES_{key}"))
            .or_else(|| Self::named(&format!("OTEL_EXPORTER_OTLP_{key}")))
    }

    /// The value is left out, since it may hold a secret.
    fn diagnostic(&self, what: &str, hint: &str) -> Diagnostic {
        Diagnostic::new(format!("{} {what}", self.name), hint)
    }

    /// `name=value,name=value`, with escapes as in an address.
    fn pairs(&self) -> Option<Vec<(String, String)>> {
        let pair = |entry: &str| {
            let (name, value) = entry.split_once('=')?;
            Some((name.trim().to_owned(), percent_decode_str(value.trim()).decode_utf8_lossy().into_owned()))
        };
        self.value.split(',').filter(|entry| !entry.trim().is_empty()).map(pair).collect()
    }
}

/// What `OTEL_RESOURCE_ATTRIBUTES` adds to every service. The specification has a malformed list ignored.
pub fn resource_attributes() -> Vec<(String, String)> {
    let mut all = Setting::named("OTEL_RESOURCE_ATTRIBUTES").and_then(|list| list.pairs()).unwrap_or_default();
    // Each agent is a service of its own.
    all.retain(|(key, _)| key != "service.name");
    all
}

fn url_from_environment() -> Result<Url, Diagnostic> {
    let Some(setting) = Setting::of_exporter("ENDPOINT") else {
        return Ok(Url::parse("http://localhost:4318/v1/traces").expect("it is a valid address"));
    };
    let url = Url::parse(&setting.value).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or_else(|| setting.diagnostic("is not an address", "write it as in http://127.0.0.1:4318"))?;
    if !setting.name.contains("TRACES") {
        url.set_path(&format!("{}/{TRACES_PATH}", url.path().trim_end_matches('/')));
    }
    Ok(url)
}

fn headers() -> Result<HeaderMap, Diagnostic> {
    let Some(setting) = Setting::of_exporter("HEADERS") else { return Ok(HeaderMap::new()) };
    let header =
        |(name, value): (String, String)| HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
    let headers = setting.pairs().and_then(|pairs| pairs.into_iter().map(header).collect());
    headers.ok_or_else(|| setting.diagnostic("is not a list of headers", "write name=value,name=value"))
}

impl Endpoint {
    /// An address that is given overrules the environment's, and gets the usual path if it has none.
    pub fn new(given: Option<Url>) -> Result<Self, Diagnostic> {
        let url = match given {
            Some(mut url) if url.path() == "/" => {
                url.set_path(TRACES_PATH);
                url
            }
            Some(url) => url,
            None => match Setting::of_exporter("PROTOCOL") {
                Some(protocol) if protocol.value.eq_ignore_ascii_case("grpc") => {
                    let hint = "give --otlp the collector's HTTP address, usually on port 4318";
                    return Err(protocol.diagnostic("asks for gRPC, which spans are not sent over", hint));
                }
                _ => url_from_environment()?,
            },
        };
        let timeout = match Setting::of_exporter("TIMEOUT") {
            Some(setting) => {
                setting.value.parse().map_err(|_| setting.diagnostic("is not a time", "give whole milliseconds"))?
            }
            None => 10_000,
        };
        let gzip =
            Setting::of_exporter("COMPRESSION").is_some_and(|setting| setting.value.eq_ignore_ascii_case("gzip"));
        let mut headers = headers()?;
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if gzip {
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let file = |key| Setting::of_exporter(key).map(|setting| PathBuf::from(setting.value));
        let identity = file("CLIENT_CERTIFICATE")
            .map(|cert| Identity { key: file("CLIENT_KEY").unwrap_or_else(|| cert.clone()), cert });
        let mut fetcher = Fetcher::new(file("CERTIFICATE"), identity);
        // Zero means no limit.
        fetcher.timeout = Duration::from_millis(if timeout == 0 { u32::MAX.into() } else { timeout });
        Ok(Self { url, fetcher, headers, gzip })
    }
}
