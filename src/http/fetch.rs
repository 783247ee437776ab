//! Plain HTTP requests off the timed path: cards, discovery documents and tokens.

use std::{path::PathBuf, sync::OnceLock, time::Duration};

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use http_body_util::Full;
use hyper::{HeaderMap, Method, Request, Response, header::LOCATION};
use tokio_rustls::rustls::ClientConfig;
use url::{Position, Url};

use super::{
    Error, Incoming, Pool, Proxy, Route,
    log::Confidential,
    tls::{self, Identity},
};

pub const MOST_REDIRECTS: usize = 5;

/// An address as it may be shown: a query can hold a secret.
pub fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

/// Where a reply to `from` redirects to.
pub fn location(from: &Url, headers: &HeaderMap) -> Option<Url> {
    from.join(headers.get(LOCATION)?.to_str().ok()?).ok()
}

/// Makes routes and whole requests, with one server's TLS settings.
pub struct Fetcher {
    pub timeout: Duration,
    /// Whether requests and their credentials may follow a link or a redirect to another origin.
    pub crosses_origins: bool,
    ca: Option<PathBuf>,
    identity: Option<Identity>,
    tls: OnceLock<ClientConfig>,
}

impl Fetcher {
    /// `ca` is a PEM file of authorities to trust beside the system's.
    pub fn new(ca: Option<PathBuf>, identity: Option<Identity>) -> Self {
        Self { timeout: Duration::from_secs(20), crosses_origins: false, ca, identity, tls: OnceLock::new() }
    }

    pub fn route(&self, url: &Url, http2: bool) -> anyhow::Result<Route> {
        anyhow::ensure!(matches!(url.scheme(), "http" | "https"), "{} is not an http or https address", shown(url));
        let tls = || match self.tls.get() {
            Some(config) => Ok(config.clone()),
            None => tls::client(self.ca.as_deref(), self.identity.as_ref())
                .map(|config| self.tls.get_or_init(|| config).clone()),
        };
        let mut route = Route::new(url, http2, tls)?;
        route.proxy = Proxy::for_url(url, tls)?.map(Into::into);
        Ok(route)
    }

    /// Whether requests and credentials may go from `from` to `to`.
    pub fn may_follow(&self, from: &Url, to: &Url) -> bool {
        self.crosses_origins || from.origin() == to.origin()
    }

    pub async fn send(
        &self,
        method: Method,
        url: &Url,
        headers: &HeaderMap,
        body: Bytes,
        http2: bool,
    ) -> anyhow::Result<Response<Bytes>> {
        let pool = Pool::new(self.route(url, http2)?);
        let mut request = Request::new(Full::new(body));
        if method != Method::GET {
            // What is posted this way asks for a token, or is no part of A2A.
            request.extensions_mut().insert(Confidential::Bodies);
        }
        (*request.method_mut(), *request.headers_mut()) = (method, headers.clone());
        pool.route.address(&mut request, url[Position::BeforePath..Position::AfterQuery].parse()?);
        let exchange = async {
            let mut incoming = Incoming::receive(pool.lease().await?, request).await?;
            let (bytes, _) = incoming.read_whole().await?;
            Ok::<_, Error>(Response::from_parts(incoming.head, bytes))
        };
        let reply =
            tokio::time::timeout(self.timeout, exchange).await.map_err(|_| anyhow!("no reply in {:?}", self.timeout));
        reply.and_then(|reply| Ok(reply?)).with_context(|| format!("can't fetch {}", shown(url)))
    }

    /// Follows redirects that stay on the origin. Returns where it ended up, too.
    pub async fn get(&self, url: &Url, headers: &HeaderMap, http2: bool) -> anyhow::Result<(Url, Response<Bytes>)> {
        let mut url = url.clone();
        for _ in 0..=MOST_REDIRECTS {
            let reply = self.send(Method::GET, &url, headers, Bytes::new(), http2).await?;
            let Some(next) = location(&url, reply.headers()).filter(|_| reply.status().is_redirection()) else {
                return Ok((url, reply));
            };
            if !self.may_follow(&url, &next) {
                bail!(
                    "{} redirects to another origin, {}. Use that address, or allow it with --trust-card",
                    shown(&url),
                    shown(&next)
                );
            }
            url = next;
        }
        bail!("{} redirects more than {MOST_REDIRECTS} times", shown(&url))
    }
}
