//! Where and how one agent is called: an interface of its card, on an origin that the user allows.

use anyhow::{Context, bail};
use hyper::http::uri::PathAndQuery;
use url::{Position, Url};

use super::card::Card;
use crate::{
    a2a::{Dialect, Interface},
    http::{Dialer, Fetcher, Route, shown},
    scenario::{Binding, Http, Version, WireChoice},
};

#[derive(Clone)]
pub struct Endpoint {
    pub dialect: Dialect,
    pub url: Url,
    pub route: Route,
    pub tenant: String,
    /// The path and query of a JSON-RPC call, parsed once.
    own_path: PathAndQuery,
}

impl WireChoice {
    pub(in crate::live) fn only(dialect: Dialect) -> Self {
        let (binding, version) = match dialect {
            Dialect::JsonRpc => (Binding::JsonRpc, Version::V1),
            Dialect::Rest => (Binding::Rest, Version::V1),
            Dialect::Grpc => (Binding::Grpc, Version::V1),
            Dialect::JsonRpc03 => (Binding::JsonRpc, Version::V03),
            Dialect::Rest03 => (Binding::Rest, Version::V03),
        };
        Self { binding: Some(binding), version: Some(version), http: None }
    }

    pub(in crate::live) fn allows(self, dialect: Dialect) -> bool {
        let only = Self::only(dialect);
        let http_fits = dialect != Dialect::Grpc || self.http != Some(Http::One);
        self.binding.or(only.binding) == only.binding && self.version.or(only.version) == only.version && http_fits
    }
}

impl Endpoint {
    pub fn new(dialect: Dialect, url: Url, route: Route, tenant: String) -> anyhow::Result<Self> {
        Ok(Self { own_path: url[Position::BeforePath..Position::AfterQuery].parse()?, dialect, url, route, tenant })
    }

    /// The first interface of a card that can be spoken and that `wire` allows. Also returns the address
    /// that the card gave, if it was not followed.
    pub async fn choose(fetcher: &Fetcher, card: &Card, wire: WireChoice) -> anyhow::Result<(Self, Option<String>)> {
        let interfaces = &card.card.supported_interfaces;
        let usable = interfaces
            .iter()
            .find_map(|interface| Some((interface, Dialect::of(interface).filter(|&dialect| wire.allows(dialect))?)));
        let Some((interface, dialect)) = usable else {
            let offered: Vec<_> = interfaces
                .iter()
                .map(|interface| format!("{} {}", interface.protocol_binding, interface.protocol_version))
                .collect();
            let offered = if offered.is_empty() { "none".to_owned() } else { offered.join(", ") };
            bail!("the card at {} has no interface that fits; it offers: {offered}", shown(&card.url));
        };
        let (url, overruled) = locate(&card.url, interface, dialect, fetcher.crosses_origins)?;
        let negotiate = async || {
            Dialer::offers_http2(&fetcher.route(&url, false)?)
                .await
                .with_context(|| format!("can't connect to {}", shown(&url)))
        };
        let http2 = match wire.http {
            _ if dialect == Dialect::Grpc => true,
            Some(http) => http == Http::Two,
            None => negotiate().await?,
        };
        let route = fetcher.route(&url, http2)?;
        Ok((Self::new(dialect, url, route, interface.tenant.clone())?, overruled))
    }

    /// The address of an operation. `suffix` is a binding's path, with any query.
    pub fn path(&self, suffix: &str) -> Option<PathAndQuery> {
        if suffix.is_empty() {
            return Some(self.own_path.clone());
        }
        let mut path = [self.url.path().trim_end_matches('/'), suffix].concat();
        if let Some(query) = self.url.query().filter(|_| self.dialect != Dialect::Grpc) {
            path.push(if suffix.contains('?') { '&' } else { '?' });
            path.push_str(query);
        }
        path.try_into().ok()
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} over HTTP/{} at {}", self.dialect, if self.route.http2 { "2" } else { "1.1" }, shown(&self.url))?;
        match &self.route.proxy {
            Some(proxy) => write!(f, ", through the proxy {}:{}", proxy.route.host, proxy.route.port),
            None => Ok(()),
        }
    }
}

/// Cards often name `0.0.0.0`, `localhost` or an inner port. Unless they are trusted, only their path is
/// taken (for gRPC, their port), so that load and credentials go nowhere but to the host that the user named.
fn locate(
    card_url: &Url,
    interface: &Interface,
    dialect: Dialect,
    trusted: bool,
) -> anyhow::Result<(Url, Option<String>)> {
    let is_bare = dialect == Dialect::Grpc && !interface.url.contains("://");
    let stated = if is_bare {
        Url::parse(&format!("{}://{}", card_url.scheme(), interface.url))
    } else {
        card_url.join(&interface.url)
    };
    let mut stated = stated.with_context(|| format!("the card's address `{}` can't be read", interface.url))?;
    let _ = (stated.set_username(""), stated.set_password(None));
    let mut kept = card_url.clone();
    kept.set_path(if dialect == Dialect::Grpc { "/" } else { stated.path() });
    kept.set_query(stated.query().or(card_url.query()));
    if dialect == Dialect::Grpc {
        let _ = kept.set_port(stated.port_or_known_default());
    }
    Ok(match (kept.origin() == stated.origin(), trusted) {
        (true, _) => (kept, None),
        (false, true) => (stated, None),
        (false, false) => (kept, Some(shown(&stated))),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn located(stated: &str, dialect: Dialect, trusted: bool) -> (String, bool) {
        let card = Url::parse("https://agent.example:8443/team/.well-known/agent-card.json").unwrap();
        let (url, overruled) =
            locate(&card, &Interface { url: stated.to_owned(), ..Interface::default() }, dialect, trusted).unwrap();
        (url.into(), overruled.is_some())
    }

    #[test]
    fn only_the_path_of_another_origin_is_taken() {
        for stated in [
            "http://0.0.0.0:9999/rpc",
            "http://localhost/rpc",
            "https://other.example:8443/rpc",
            "http://agent.example:8443/rpc",
            "//other.example/rpc",
        ] {
            assert_eq!(
                located(stated, Dialect::JsonRpc, false),
                ("https://agent.example:8443/rpc".to_owned(), true),
                "{stated}"
            );
        }
        assert_eq!(located("/rpc", Dialect::JsonRpc, false), ("https://agent.example:8443/rpc".to_owned(), false));
        assert_eq!(
            located("https://other.example/rpc", Dialect::JsonRpc, true),
            ("https://other.example/rpc".to_owned(), false)
        );
    }

    #[test]
    fn grpc_keeps_the_users_host_and_takes_the_cards_port() {
        assert_eq!(located("0.0.0.0:50051", Dialect::Grpc, false), ("https://agent.example:50051/".to_owned(), true));
        assert_eq!(
            located("agent.example:50051", Dialect::Grpc, false),
            ("https://agent.example:50051/".to_owned(), false)
        );
    }
}
