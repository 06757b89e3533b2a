use axum::{Router, body::Body, routing::get};
use backstop_bulkhead::BulkheadLayer;
use backstop_test::read_body;
use http::Request;
use tokio::time::sleep;
use tower::ServiceExt;

use crate::support::secs;

#[tokio::test(start_paused = true)]
async fn a_full_route_sheds_with_a_503_whatever_host_is_named() {
    let bulkhead = BulkheadLayer::builder().max_in_flight(1).max_queued(1).build().unwrap();
    let slow = get(async || {
        sleep(secs(3.0)).await;
        "done"
    });
    let app = Router::new()
        .route("/slow", slow.layer(bulkhead.for_server()))
        .route("/", get(async || "up"));
    let get = async |uri| {
        let response =
            app.clone().oneshot(Request::get(uri).body(Body::empty()).unwrap()).await.unwrap();
        let wait =
            response.headers().get("retry-after").map(|wait| wait.to_str().unwrap().to_owned());
        (response.status().as_u16(), wait, read_body(response).await.text())
    };
    get("/slow").await;
    let (first, second, third, other) =
        tokio::join!(get("http://a/slow"), get("http://b/slow"), get("http://c/slow"), get("/"));
    assert_eq!([first, second], [(200, None, "done".to_owned()), (200, None, "done".to_owned())]);
    assert_eq!(third, (503, Some("6".to_owned()), String::new()));
    assert_eq!(other, (200, None, "up".to_owned()));
}
