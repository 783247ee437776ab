//! Where connections go, and how a request is addressed on them.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, atomic::AtomicUsize},
};

use hyper::{
    Request, Uri,
    header::{HOST, HeaderValue, PROXY_AUTHORIZATION},
    http::uri::{Authority, PathAndQuery, Scheme},
};
use tokio_rustls::rustls::ClientConfig;
use url::{Position, Url};

use super::{Proxy, tls};

#[derive(Clone)]
pub struct Route {
    pub host: String,
    pub port: u16,
    authority: Authority,
    host_header: HeaderValue,
    pub(super) tls: Option<Arc<ClientConfig>>,
    pub http2: bool,
    pub proxy: Option<Arc<Proxy>>,
    /// Connections opened by all threads, so that together they go round a name's addresses.
    pub(super) dialed: Arc<AtomicUsize>,
}

impl Route {
    /// `tls` is used if the address is https.
    pub fn new(url: &Url, http2: bool, tls: impl FnOnce() -> anyhow::Result<ClientConfig>) -> anyhow::Result<Self> {
        let authority = &url[Position::BeforeHost..Position::AfterPort];
        let with_protocol = |mut config: ClientConfig| {
            config.alpn_protocols = vec![if http2 { tls::H2 } else { tls::HTTP1 }.to_vec()];
            Arc::new(config)
        };
        Ok(Self {
            host: url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
            port: url.port_or_known_default().unwrap_or(80),
            authority: authority.parse()?,
            host_header: authority.parse()?,
            tls: (url.scheme() == "https").then(tls).transpose()?.map(with_protocol),
            http2,
            proxy: None,
            dialed: Arc::default(),
        })
    }

    /// A proxy reads and forwards plain HTTP/1.1. Everything else goes through a tunnel.
    pub(super) fn tunnel_target(&self) -> Option<String> {
        (self.tls.is_some() || self.http2).then(|| format!("{}:{}", self.authority.host(), self.port))
    }

    /// HTTP/2 and a proxy want the origin in the address, and HTTP/1.1 wants it in a header.
    pub fn address<B>(&self, request: &mut Request<B>, path: PathAndQuery) {
        let mut parts = hyper::http::uri::Parts::default();
        parts.path_and_query = Some(path);
        let forwarder = self.proxy.as_ref().filter(|_| self.tls.is_none() && !self.http2);
        if self.http2 || forwarder.is_some() {
            parts.scheme = Some(if self.tls.is_some() { Scheme::HTTPS } else { Scheme::HTTP });
            parts.authority = Some(self.authority.clone());
        }
        if !self.http2 {
            request.headers_mut().entry(HOST).or_insert_with(|| self.host_header.clone());
        }
        if let Some(authorization) = forwarder.and_then(|proxy| proxy.authorization.clone()) {
            request.headers_mut().insert(PROXY_AUTHORIZATION, authorization);
        }
        *request.uri_mut() =
            Uri::from_parts(parts).expect("a path, with or without both scheme and authority, is an address");
    }

    /// The addresses of the host or, if there is one, of the proxy.
    pub async fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        let Self { host, port, .. } = self.proxy.as_ref().map_or(self, |proxy| &proxy.route);
        match host.parse() {
            Ok(ip) => Ok(vec![SocketAddr::new(ip, *port)]),
            Err(_) => tokio::net::lookup_host((&**host, *port)).await.map(Iterator::collect),
        }
    }
}
