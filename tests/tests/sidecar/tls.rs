//! TLS toward Redis and toward handlers.

use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, mpsc};
use std::{fs, thread};

use ebbtide_tests::*;
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair,
};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tempfile::TempDir;

use crate::support::*;

/// An authority and a certificate of its for 127.0.0.1, also as `ca.pem`, `cert.pem` and `key.pem`.
struct Pki {
    dir: TempDir,
    certificate: Certificate,
    key: KeyPair,
}

impl Pki {
    fn new() -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test authority");
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let (key, dir) = (KeyPair::generate().unwrap(), TempDir::new().unwrap());
        let subject = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        let certificate = subject.signed_by(&key, &authority).unwrap();
        for (name, pem) in
            [("ca", authority.pem()), ("cert", certificate.pem()), ("key", key.serialize_pem())]
        {
            fs::write(dir.path().join(format!("{name}.pem")), pem).unwrap();
        }
        Self { dir, certificate, key }
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}.pem", self.dir.path().display())
    }

    /// Answers 200 to `connections` clients, and passes on what each sent. Returns its URL.
    fn serve_https(&self, connections: usize, received: mpsc::Sender<String>) -> String {
        #[allow(deprecated, reason = "the provider that the sidecar uses")]
        let provider = rustls::crypto::ring::default_provider();
        let key = PrivateKeyDer::try_from(self.key.serialize_der()).unwrap();
        let config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![self.certificate.der().clone()], key);
        let (config, listener) =
            (Arc::new(config.unwrap()), TcpListener::bind("127.0.0.1:0").unwrap());
        let url = format!("https://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            for socket in listener.incoming().take(connections) {
                let mut tls =
                    StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket?);
                let (mut request, mut byte) = (String::new(), [0]);
                while !request.ends_with('}') && tls.read_exact(&mut byte).is_ok() {
                    request.push(byte[0].into());
                }
                if !request.is_empty() {
                    tls.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")?;
                    received.send(request).ok();
                }
            }
            io::Result::Ok(())
        });
        url
    }
}

#[test]
fn redis_is_reached_with_a_client_certificate_and_only_if_its_own_is_trusted() {
    let (pki, stranger, port, handler) =
        (Pki::new(), Pki::new(), Port::reserve(), Handler::start());
    let server = Server::options()
        .without_module()
        .set("tls-port", &port)
        .set("tls-ca-cert-file", pki.path("ca"))
        .set("tls-cert-file", pki.path("cert"))
        .set("tls-key-file", pki.path("key"))
        .start();
    expire_orders(&server, 0..3);
    let trusting = |authority: &Pki| {
        let (ca, cert, key) = (authority.path("ca"), pki.path("cert"), pki.path("key"));
        let files = format!("ca_file = {ca:?}\ncert_file = {cert:?}\nkey_file = {key:?}\n");
        Sidecar::start(config(
            &format!("rediss://{}", port.address()),
            &(files + &hook(&handler, "")),
        ))
    };

    let doubter = trusting(&stranger);
    assert!(doubter.logged("not ready")["cause"].to_string().contains("certificate"));
    assert_eq!(handler.count(), 0);
    let _sidecar = trusting(&pki);
    wait_for_keys(&handler, &orders(0..3));
}

#[test]
fn a_webhook_is_posted_over_https_only_to_a_trusted_handler() {
    let (pki, server, (sender, received)) = (Pki::new(), plain_server(), mpsc::channel());
    let url = pki.serve_https(2, sender);
    expire_orders(&server, 0..1);
    let rules =
        rule("trusts", &format!("webhook = {{ url = {url:?}, ca_file = {:?} }}", pki.path("ca")))
            + &rule("doubts", &format!("webhook = {{ url = {url:?} }}\nretry_for = '0s'"));
    let sidecar = run(&server.url(), &rules);

    sidecar.wait_for_outcome("trusts", "delivered", 1);
    assert!(cause(&dead_letters(&server, "doubts", 1)[0]).contains("certificate"));
    assert!(received.recv().unwrap().contains(r#""rule":"trusts""#));
    assert!(received.try_recv().is_err());
}
