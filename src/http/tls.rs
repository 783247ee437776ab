//! TLS settings for either side.

use std::{path::Path, sync::Arc};

use anyhow::Context;
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore, ServerConfig,
    SignatureScheme, WantsVerifier,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::{ParsedCertificate, WebPkiClientVerifier},
};

/// PEM files of a certificate chain and its private key.
#[derive(Clone, Debug)]
pub struct Identity {
    pub cert: std::path::PathBuf,
    pub key: std::path::PathBuf,
}

pub const H2: &[u8] = b"h2";
pub const HTTP1: &[u8] = b"http/1.1";

/// A certificate chain and its key.
pub struct Certified(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn client_builder() -> anyhow::Result<ConfigBuilder<ClientConfig, WantsVerifier>> {
    Ok(ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?)
}

fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let all = all.with_context(|| format!("can't read certificates from {}", path.display()))?;
    anyhow::ensure!(!all.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(all)
}

impl Certified {
    pub fn read(identity: &Identity) -> anyhow::Result<Self> {
        let key = PrivateKeyDer::from_pem_file(&identity.key)
            .with_context(|| format!("can't read a private key from {}", identity.key.display()))?;
        Ok(Self(certificates(&identity.cert)?, key))
    }

    /// A fresh self-signed certificate, with its PEM.
    pub fn generate(hosts: Vec<String>) -> anyhow::Result<(Self, String)> {
        let made = rcgen::generate_simple_self_signed(hosts)?;
        Ok((Self(vec![made.cert.der().clone()], made.signing_key.into()), made.cert.pem()))
    }

    /// A client that trusts this certificate alone.
    pub fn trusting_client(&self) -> anyhow::Result<ClientConfig> {
        Ok(client_builder()?.with_root_certificates(roots(self.0.clone())?).with_no_client_auth())
    }

    /// With `client_ca`, callers may show a certificate; each agent decides whether they must.
    pub fn into_server(self, client_ca: Option<&Path>) -> anyhow::Result<Arc<ServerConfig>> {
        let verifier = match client_ca {
            Some(path) => WebPkiClientVerifier::builder_with_provider(roots(certificates(path)?)?.into(), provider())
                .allow_unauthenticated()
                .build()?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier);
        let mut config =
            builder.with_single_cert(self.0, self.1).context("the server's certificate and key don't go together")?;
        config.alpn_protocols = vec![H2.to_vec(), HTTP1.to_vec()];
        Ok(Arc::new(config))
    }
}

fn roots(certificates: Vec<CertificateDer<'static>>) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    certificates.into_iter().try_for_each(|certificate| roots.add(certificate))?;
    Ok(roots)
}

/// `openssl req -x509` marks a self-signed certificate as an authority, and rustls refuses such a one from a
/// server. Like curl, this takes it if the user gave that very certificate.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    given: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(own, chain, name, ocsp, now) {
            // Its dates are checked before that mark, and have errors of their own.
            Err(Error::InvalidCertificate(CertificateError::Other(_))) if self.given.contains(own) => {
                verify_server_name(&ParsedCertificate::try_from(own)?, name).map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, own, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, own, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

/// Trusts the system's roots, and those in `ca`.
pub fn client(ca: Option<&Path>, identity: Option<&Identity>) -> anyhow::Result<ClientConfig> {
    let given = ca.map(certificates).transpose()?.unwrap_or_default();
    let mut roots = roots(given.clone())?;
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), provider())
        .build()
        .context("this system trusts no certificate authority; install its ca-certificates, or give one with --ca")?;
    let builder = client_builder()?.dangerous().with_custom_certificate_verifier(Arc::new(Verifier { usual, given }));
    match identity.map(Certified::read).transpose()? {
        Some(Certified(chain, key)) => {
            builder.with_client_auth_cert(chain, key).context("the client's certificate and key don't go together")
        }
        None => Ok(builder.with_no_client_auth()),
    }
}
