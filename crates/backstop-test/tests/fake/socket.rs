use backstop_test::*;
use bytes::Bytes;
use http_body_util::Full;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};

fn client(http2: bool) -> Client<HttpConnector, Full<Bytes>> {
    Client::builder(TokioExecutor::new()).http2_only(http2).build_http()
}

#[tokio::test]
async fn an_abrupt_cut_delivers_its_deltas_first() {
    let fake = Fake::new("a").always(Reply::stream_cut(5, End::Abrupt).text("word "));
    let server = fake.serve().await.unwrap();
    for http2 in [false, true] {
        let response = client(http2).request(stream_request(&server.url())).await.unwrap();
        let received = read_body(response).await;
        assert_eq!(received.text().matches("word").count(), 5);
        assert!(received.error.is_some());
    }
    assert_eq!((fake.in_flight(), fake.abandoned()), (0, 0));
}

#[tokio::test]
async fn a_closed_port_breaks_streams_and_refuses_until_reopened() {
    for http2 in [false, true] {
        let fake = Fake::new("a").sequence([Reply::stream_cut(1, End::Never)], Reply::ok());
        let mut server = fake.serve().await.unwrap();
        let url = server.url();
        let send = || client(http2).request(stream_request(&url));

        let open = send().await.unwrap();
        server.close().await;
        assert!(read_body(open).await.error.is_some());
        assert!(send().await.unwrap_err().is_connect());

        server.reopen().await.unwrap();
        assert!(read_body(send().await.unwrap()).await.text().ends_with("[DONE]\n\n"));
    }
}
