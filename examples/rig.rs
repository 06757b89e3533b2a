//! rig over Backstop: `cargo run -p backstop-examples --features rig --example rig`.

use backstop::{
    Body,
    llm::{Client, Provider},
};
use backstop_test::{Fake, Reply};
use bytes::Bytes;
use futures_util::TryStreamExt;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Full};
use rig_core::{
    completion::CompletionRequest,
    http_client::{
        BoxedStream, Error, HttpClientExt, LazyBody, MultipartForm, Result, StreamingResponse,
    },
    providers::openai::OpenAIConfig,
};

/// rig takes no tower service, but any transport that has its trait.
struct Transport(Client);

impl Transport {
    /// rig wants a status other than 2xx as an error.
    fn open(
        &self,
        request: Request<Bytes>,
    ) -> impl Future<Output = Result<Response<Body>>> + use<> {
        let sending = self.0.send(request.map(Full::new));
        async move {
            let response = sending.await.map_err(Error::instance)?;
            if response.status().is_success() {
                return Ok(response);
            }
            let (head, body) = response.into_parts();
            let text = String::from_utf8_lossy(&read(body).await?).into_owned();
            Err(Error::non_success_with_details(head.status, head.headers, text))
        }
    }

    fn whole<U: From<Bytes> + Send + 'static>(
        &self,
        request: Result<Request<Bytes>>,
    ) -> impl Future<Output = Result<Response<LazyBody<U>>>> + use<U> {
        let opening = request.map(|request| self.open(request));
        async move {
            Ok(opening?
                .await?
                .map(|body| Box::pin(async { read(body).await.map(U::from) }) as LazyBody<U>))
        }
    }
}

async fn read(body: Body) -> Result<Bytes> {
    Ok(body.collect().await.map_err(Error::instance)?.to_bytes())
}

impl HttpClientExt for Transport {
    fn send<T: Into<Bytes> + Send, U: From<Bytes> + Send + 'static>(
        &self,
        request: Request<T>,
    ) -> impl Future<Output = Result<Response<LazyBody<U>>>> + Send + 'static {
        self.whole(Ok(request.map(Into::into)))
    }

    fn send_multipart<U: From<Bytes> + Send + 'static>(
        &self,
        request: Request<MultipartForm>,
    ) -> impl Future<Output = Result<Response<LazyBody<U>>>> + Send + 'static {
        let (mut head, form) = request.into_parts();
        let (boundary, body) = form.encode();
        let content_type = format!("multipart/form-data; boundary={boundary}").parse();
        self.whole(content_type.map_err(Error::from).map(|content_type| {
            head.headers.insert(header::CONTENT_TYPE, content_type);
            Request::from_parts(head, body)
        }))
    }

    async fn send_streaming<T: Into<Bytes> + Send>(
        &self,
        request: Request<T>,
    ) -> Result<StreamingResponse> {
        let response = self.open(request.map(Into::into)).await?;
        Ok(response
            .map(|body| Box::pin(body.into_data_stream().map_err(Error::instance)) as BoxedStream))
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let primary = Fake::new("primary").always(Reply::status(503)).serve().await?;
    let backup = Fake::new("backup").serve().await?;
    let llm = Client::builder()
        .endpoint(Provider::openai(primary.url() + "/v1").key("key-a").model("big"))
        .endpoint(Provider::openai(backup.url() + "/v1").key("key-b").model("other"))
        .build()?;

    // Backstop replaces the host and the key.
    let model = OpenAIConfig::new("unused").connect(Transport(llm)).chat("auto");
    let whole = model.call(CompletionRequest::new("Hello")).await?.text();
    let streamed = model.stream(CompletionRequest::new("Hello"))?.finish().await?.text();
    println!("whole: {whole}\nstreamed: {streamed}");
    anyhow::ensure!(whole == "Hello from backup" && streamed == whole);
    Ok(())
}

#[test]
fn the_backup_answers_whole_and_streamed() {
    main().unwrap();
}
