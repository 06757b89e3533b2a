//! The floor for a gateway: hyper's server joined to hyper's client, reading nothing.

use std::net::SocketAddr;

use http::{Request, Uri, uri::Authority};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo},
};

pub(crate) fn client<B: http_body::Body<Data: Send> + Send>() -> Client<HttpConnector, B> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    Client::builder(TokioExecutor::new()).build(connector)
}

pub(crate) async fn serve(address: SocketAddr, provider: SocketAddr) -> anyhow::Result<()> {
    let listener = crate::upstream::listen(address)?;
    let (client, provider) = (client(), provider.to_string().parse::<Authority>()?);
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let (client, provider) = (client.clone(), provider.clone());
        let service = service_fn(move |mut request: Request<Incoming>| {
            *request.uri_mut() = at(&provider, request.uri());
            client.request(request)
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

/// The path of `uri`, on another host.
pub(crate) fn at(host: &Authority, uri: &Uri) -> Uri {
    let mut parts = uri.clone().into_parts();
    (parts.scheme, parts.authority) = (Some(http::uri::Scheme::HTTP), Some(host.clone()));
    Uri::from_parts(parts).expect("the URI has all its parts")
}
