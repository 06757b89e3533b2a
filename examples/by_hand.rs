//! A hand-made stack, with tower's and tower-http's layers among Backstop's.

use backstop::{
    BreakerLayer, DeadlineLayer, Endpoint, FailoverLayer, HealthLayer, RetryLayer, TimeoutLayer,
    ValidateLayer,
};
use backstop_test::{Fake, Reply};
use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tower::{ServiceBuilder, ServiceExt, limit::ConcurrencyLimitLayer};
use tower_http::trace::TraceLayer;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_test_writer().init();
    let down = Fake::new("primary").always(Reply::status(503)).serve().await?;
    let up = Fake::new("backup").serve().await?;

    let endpoints = [Endpoint::new("primary", down.url()), Endpoint::new("backup", up.url())];
    let failover = FailoverLayer::new(endpoints)?.per_endpoint(|_| {
        (BreakerLayer::default(), HealthLayer::default(), ConcurrencyLimitLayer::new(64))
    });
    let client = ServiceBuilder::new()
        .layer(DeadlineLayer::default())
        .buffer(1024)
        .layer(RetryLayer::default())
        .layer(failover)
        .layer(TimeoutLayer::default())
        .layer(ValidateLayer::default())
        .layer(TraceLayer::new_for_http())
        .service(Client::builder(TokioExecutor::new()).build_http());

    let response =
        client.oneshot(Request::get("/v1/models").body(Full::<Bytes>::default())?).await?;
    anyhow::ensure!(backstop::served_by(&response) == Some("backup"));
    println!("{:?}", response.into_body().collect().await?.to_bytes());
    Ok(())
}

#[test]
fn the_backup_answers() {
    main().unwrap();
}
