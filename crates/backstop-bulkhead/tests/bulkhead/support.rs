use std::time::Duration;

use backstop_core::{Deadline, Error, HttpService, service::Call};
use backstop_test::{Fake, Reply, chat_request, read_body};
use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use tokio::{task::JoinHandle, time::Instant};

pub(crate) type Outgoing = Request<Full<Bytes>>;

pub(crate) fn secs(count: f64) -> Duration {
    Duration::from_secs_f64(count)
}

pub(crate) fn taking(seconds: f64) -> Fake {
    Fake::new("api").always(Reply::ok().delay(secs(seconds)))
}

pub(crate) fn request() -> Outgoing {
    chat_request("http://api")
}

pub(crate) fn with(extension: impl Clone + Send + Sync + 'static) -> Outgoing {
    let mut request = request();
    request.extensions_mut().insert(extension);
    request
}

pub(crate) fn within(seconds: f64) -> Outgoing {
    with(Deadline::after(secs(seconds)))
}

/// Sends a request and reads its answer, and says how many seconds that or the failure took.
pub(crate) fn spawn(
    client: &impl HttpService<Full<Bytes>>,
    request: Outgoing,
) -> JoinHandle<(Result<(), Error>, f64)> {
    let (call, start) = (Call::when_ready(client.clone(), request), Instant::now());
    tokio::spawn(async move {
        let result = match call.await {
            Ok(response) => {
                read_body(response).await.error.map_or(Ok(()), |error| Err(Error::wrap(error)))
            }
            Err(error) => Err(error),
        };
        (result, start.elapsed().as_secs_f64())
    })
}

/// The seconds that a request took to be served.
pub(crate) async fn served(call: JoinHandle<(Result<(), Error>, f64)>) -> f64 {
    let (result, took) = call.await.unwrap();
    result.unwrap();
    took
}
