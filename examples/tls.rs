//! The whole stack around a hyper client with TLS: `cargo run --example tls -- URL`.
//!
//! With no endpoints, each request goes where its URI says, and each origin has its own breaker.

use std::time::Duration;

use anyhow::Context;
use backstop::Stack;
use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use rustls::crypto::aws_lc_rs;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let url = std::env::args().nth(1).context("give an https:// URL to fetch")?;

    // A connect timeout of its own makes an unreachable host a connect error, after which even a
    // POST is safe to send again.
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(Some(Duration::from_secs(5)));
    let roots = HttpsConnectorBuilder::new()
        .with_provider_and_native_roots(aws_lc_rs::default_provider())?;
    let tls = roots.https_only().enable_all_versions().wrap_connector(tcp);

    let client = Stack::builder().build(Client::builder(TokioExecutor::new()).build(tls))?;
    let response = client.send(Request::get(url).body(Full::<Bytes>::default())?).await?;
    println!("{} over {:?}", response.status(), response.version());
    println!("{} bytes", response.into_body().collect().await?.to_bytes().len());
    Ok(())
}
