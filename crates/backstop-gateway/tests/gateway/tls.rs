//! The built-in client's TLS. Its roots come from the environment, so the program is run.

use std::{convert::Infallible, sync::Arc};

use backstop_test::chat_request;
use http::{Request, Response};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use rustls::{ServerConfig, crypto::aws_lc_rs};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::{
    program::{Running, program, write},
    rig::send,
};

/// Starts a provider that answers with its version of HTTP, and returns its settings and certificate.
async fn serve(certified_host: &str, protocol: &str) -> (String, String) {
    let issued = rcgen::generate_simple_self_signed([certified_host.to_owned()]).unwrap();
    let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![issued.cert.der().clone()], issued.signing_key.into())
        .unwrap();
    config.alpn_protocols = vec![protocol.into()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let settings = format!("[[endpoint]]\nurl = 'https://{}/v1'\n", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let accepting = acceptor.accept(socket);
            tokio::spawn(async move {
                let socket = TokioIo::new(accepting.await.ok()?);
                let server = auto::Builder::new(TokioExecutor::new());
                server.serve_connection(socket, service_fn(answer)).await.ok()
            });
        }
    });
    (settings, issued.cert.pem())
}

async fn answer(request: Request<Incoming>) -> Result<Response<String>, Infallible> {
    let message = json!({"content": format!("{:?}", request.version())});
    Ok(Response::new(json!({"choices": [{"message": message}]}).to_string()))
}

#[tokio::test]
async fn only_a_trusted_certificate_for_the_host_is_accepted_over_either_version() {
    for (protocol, version) in [("h2", "HTTP/2.0"), ("http/1.1", "HTTP/1.1")] {
        let (untrusted, _) = serve("127.0.0.1", protocol).await;
        let (misnamed, misnamed_root) = serve("other.example", protocol).await;
        let (good, good_root) = serve("127.0.0.1", protocol).await;
        let roots = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&roots, misnamed_root + &good_root).unwrap();
        let mut command =
            program(&["--config", &write("tls", &[untrusted, misnamed, good].concat())]);
        command
            .env("SSL_CERT_FILE", roots.path())
            .envs([("NO_PROXY", "127.0.0.1"), ("no_proxy", "127.0.0.1")]);
        let running = Running::spawn(&mut command).await;
        let answer = send(chat_request(&running.url)).await;
        assert_eq!(answer.header("backstop-attempts"), Some("3"), "{answer:?}");
        assert_eq!(answer.json["choices"][0]["message"]["content"], version);
    }
}
