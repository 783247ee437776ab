//! The HTTP proxy that the usual environment variables name.

use std::{io, sync::LazyLock};

use anyhow::ensure;
use bytes::Bytes;
use http_body_util::Empty;
use hyper::{
    Request,
    client::conn::http1,
    header::{HOST, HeaderValue, PROXY_AUTHORIZATION},
};
use hyper_util::{client::proxy::matcher::Matcher, rt::TokioIo};
use tokio_rustls::rustls::ClientConfig;
use url::{Host, Position, Url};

use super::{Route, dial::Stream};

static FROM_ENVIRONMENT: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);

pub struct Proxy {
    pub route: Route,
    pub authorization: Option<HeaderValue>,
}

/// A proxy on another machine would take these for itself.
fn is_this_machine(url: &Url) -> bool {
    let is_own = |ip: std::net::IpAddr| ip.to_canonical().is_loopback() || ip.is_unspecified();
    match url.host() {
        Some(Host::Domain(name)) => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        Some(Host::Ipv4(ip)) => is_own(ip.into()),
        Some(Host::Ipv6(ip)) => is_own(ip.into()),
        None => true,
    }
}

impl Proxy {
    /// `tls` is used if the proxy's own address is https.
    pub fn for_url(url: &Url, tls: impl FnOnce() -> anyhow::Result<ClientConfig>) -> anyhow::Result<Option<Self>> {
        if is_this_machine(url) {
            return Ok(None);
        }
        let Some(found) = FROM_ENVIRONMENT.intercept(&url[..Position::AfterPort].parse()?) else { return Ok(None) };
        let address = Url::parse(&found.uri().to_string())?;
        ensure!(
            matches!(address.scheme(), "http" | "https"),
            "the environment names a {} proxy, and only HTTP ones are spoken to. Set HTTPS_PROXY and HTTP_PROXY to one, or add the host to NO_PROXY",
            address.scheme()
        );
        Ok(Some(Self { route: Route::new(&address, false, tls)?, authorization: found.basic_auth().cloned() }))
    }

    pub fn authorization_for(url: &Url) -> Option<HeaderValue> {
        FROM_ENVIRONMENT.intercept(&url[..Position::AfterPort].parse().ok()?)?.basic_auth().cloned()
    }

    /// Turns a connection to the proxy into one to `host_and_port`.
    pub async fn tunnel(&self, stream: Stream, host_and_port: &str) -> io::Result<Stream> {
        let mut request = Request::connect(host_and_port).header(HOST, host_and_port);
        if let Some(authorization) = &self.authorization {
            request = request.header(PROXY_AUTHORIZATION, authorization);
        }
        let request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        tokio::task::spawn_local(connection.with_upgrades());
        let response = sender.send_request(request).await.map_err(io::Error::other)?;
        if !response.status().is_success() {
            return Err(io::Error::other(format!("it answers HTTP {}", response.status())));
        }
        Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await.map_err(io::Error::other)?)))
    }

    /// Says that an error was the proxy's, which the user may not know is in the way.
    pub fn blame(&self, error: io::Error) -> io::Error {
        if error.raw_os_error().is_some() && crate::base::system::own_limit(&error).is_some() {
            return error;
        }
        let Route { host, port, .. } = &self.route;
        io::Error::new(
            error.kind(),
            format!("the proxy {host}:{port}: {error}; to go round it, add the host to NO_PROXY"),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_loopback_is_this_machine() {
        let is_own = |host: &str| is_this_machine(&Url::parse(&format!("http://{host}:80")).unwrap());
        for host in ["localhost", "LOCALHOST.", "a.localhost", "127.8.0.1", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0"] {
            assert!(is_own(host), "{host}");
        }
        assert!(!is_own("localhost.example") && !is_own("mylocalhost") && !is_own("192.0.2.1"));
    }
}
