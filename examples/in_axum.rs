//! A stack in an axum app: mounted as a service under `/api`, and in `State` for a handler.

use axum::{
    Router,
    body::Body,
    error_handling::HandleError,
    extract::State,
    http::{Request, StatusCode},
    routing::get,
};
use backstop::{Endpoint, Error, Stack};
use backstop_test::{Fake, Reply};
use http_body_util::BodyExt;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tokio::net::TcpListener;

fn app(primary: &str, backup: &str) -> anyhow::Result<Router> {
    let stack = Stack::builder()
        .endpoint(Endpoint::new("primary", primary).bearer("key-a"))
        .endpoint(Endpoint::new("backup", backup).bearer("key-b"))
        .build(Client::builder(TokioExecutor::new()).build_http())?;
    Ok(Router::new()
        .nest_service("/api", HandleError::new(stack.clone(), async |error| bad_gateway(error)))
        .route("/who", get(who))
        .with_state(stack))
}

async fn who(State(stack): State<Stack<Body>>) -> Result<String, (StatusCode, String)> {
    let request = Request::get("/v1/models").body(Body::empty()).expect("the URI is valid");
    let response = stack.send(request).await.map_err(bad_gateway)?;
    Ok(format!("{} answers", backstop::served_by(&response).unwrap_or("nobody")))
}

fn bad_gateway(error: Error) -> (StatusCode, String) {
    (StatusCode::BAD_GATEWAY, error.to_string())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let down = Fake::new("primary").always(Reply::status(503)).serve().await?;
    let up = Fake::new("backup").serve().await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, app(&down.url(), &up.url())?).into_future());

    let browser = Client::builder(TokioExecutor::new()).build_http::<Body>();
    for path in ["/who", "/api/v1/models"] {
        let response = browser.get(format!("http://{address}{path}").parse()?).await?;
        anyhow::ensure!(response.status() == StatusCode::OK);
        println!("{path}: {:?}", response.into_body().collect().await?.to_bytes());
    }
    Ok(())
}

#[test]
fn both_routes_answer() {
    main().unwrap();
}
