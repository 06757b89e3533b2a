//! What goes wrong on this side of the wire is not the server's fault.

use std::time::Duration;

use axum::Router;
use backstop::{
    Stack,
    llm::{Client, Probe, Provider},
};
use backstop_test::{Fake, Reply, chat_request};
use bytes::Bytes;
use futures_util::future::join_all;
use http::{Request, StatusCode};
use http_body_util::Full;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto::Builder,
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, time::sleep};
use tower::{ServiceBuilder, ServiceExt, service_fn};

use crate::support::{endpoint, get, secs};

/// Sends a burst, and checks that some of it fails and that the endpoint is blamed for none.
async fn blames_nobody(stack: Stack) {
    let outcomes = join_all((0..100).map(|_| stack.send(get()))).await;
    assert!(outcomes.iter().any(Result::is_err));
    let health = &stack.handle().health().endpoints()[0];
    assert_eq!((health.errors, stack.handle().circuits()[0].stats().openings), (0, 0));
}

fn slow() -> Fake {
    Fake::new("a").always(Reply::ok().delay(secs(2.0)))
}

#[tokio::test(start_paused = true)]
async fn a_shed_call_blames_nobody() {
    let client = ServiceBuilder::new().load_shed().concurrency_limit(1).service(slow());
    blames_nobody(Stack::builder().endpoint(endpoint("a")).build(client).unwrap()).await;
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_in_a_buffer_for_a_rate_limit_blames_nobody() {
    let client =
        ServiceBuilder::new().buffer(1000).rate_limit(1, Duration::from_secs(4)).service(slow());
    blames_nobody(Stack::builder().endpoint(endpoint("a")).build(client).unwrap()).await;
}

#[tokio::test(start_paused = true)]
async fn the_failure_of_an_inner_clients_own_call_blames_nobody() {
    let tokens = Fake::new("tokens").always(Reply::refuse());
    let tokens: Stack =
        Stack::builder().endpoint(endpoint("tokens")).deadline(secs(5.0)).build(tokens).unwrap();
    let client = service_fn(move |request: Request<_>| {
        let token = tokens.send(Request::get("/token").body(Full::<Bytes>::default()).unwrap());
        async move {
            token.await?;
            slow().oneshot(request).await.map_err(tower::BoxError::from)
        }
    });
    blames_nobody(Stack::builder().endpoint(endpoint("a")).build(client).unwrap()).await;
}

#[tokio::test]
async fn the_built_in_client_gives_up_a_kept_connection_that_only_brings_errors() {
    const ANSWER: &str = r#"{"choices":[{"message":{"content":"Hi"},"finish_reason":"stop"}]}"#;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    tokio::spawn(async move {
        for number in 0.. {
            let status = if number == 0 { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
            let answer =
                move || async move { (status, [("content-type", "application/json")], ANSWER) };
            let app = TowerToHyperService::new(Router::new().fallback(answer));
            let connection = TokioIo::new(listener.accept().await.unwrap().0);
            tokio::spawn(async move {
                Builder::new(TokioExecutor::new()).serve_connection(connection, app).await
            });
        }
    });
    let client =
        Client::builder().endpoint(Provider::openai(&url).probe(Probe::Off)).build().unwrap();
    // The connection is given up at its first failure once it is a second old.
    client.send(chat_request(&url)).await.unwrap();
    sleep(secs(1.0)).await;
    assert_eq!(client.send(chat_request(&url)).await.unwrap().status(), 200);
}
