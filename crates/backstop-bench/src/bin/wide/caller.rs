//! Makes a job's calls, and checks what comes back.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use backstop::{
    Body, BoxClient,
    llm::{Chat, Client, Message},
};
use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, header};
use http_body_util::{BodyExt, Full};
use tower::{Service, ServiceExt};

use crate::job::Job;

#[derive(Clone)]
pub(crate) struct Caller {
    way: Way,
    job: Arc<Job>,
    /// The length of the right answer, unless the call should fail.
    expected: Option<usize>,
    sent: Arc<AtomicUsize>,
}

#[derive(Clone)]
enum Way {
    Http { service: BoxClient, body: Bytes, is_verbatim: bool },
    Chat(Client),
}

impl Caller {
    pub(crate) fn http(service: BoxClient, job: &Job, model: &str) -> Self {
        // Another gateway, which is asked for another model, may write the answer anew.
        Self::new(Way::Http { service, body: job.body(model), is_verbatim: model == "auto" }, job)
    }

    pub(crate) fn chat(client: Client, job: &Job) -> Self {
        Self::new(Way::Chat(client), job)
    }

    fn new(way: Way, job: &Job) -> Self {
        let expected = job.outcome().status.is_success().then(|| job.outcome().len());
        Self { way, job: Arc::new(job.clone()), expected, sent: Arc::default() }
    }

    /// Makes one call, and reads its answer to the end.
    pub(crate) async fn call(&mut self) -> anyhow::Result<()> {
        let is_verbatim = match &self.way {
            Way::Http { is_verbatim, .. } => *is_verbatim,
            Way::Chat(client) => return chat(client, &self.job).await,
        };
        let (result, expected) = (self.send().await, self.expected);
        let Some(expected) = expected else {
            if let Ok(response) = result {
                anyhow::ensure!(!response.status().is_success(), "a call should have failed");
                response.into_body().collect().await?;
            }
            return Ok(());
        };
        let (head, mut body) = result?.into_parts();
        anyhow::ensure!(head.status.is_success(), "the status is {}", head.status);
        let mut length = 0;
        while let Some(frame) = body.frame().await {
            length += frame?.data_ref().map_or(0, Bytes::len);
        }
        anyhow::ensure!(length == expected || !is_verbatim, "{length} bytes came, not {expected}");
        Ok(())
    }

    /// Opens a stream, and reads it as far as its first pause.
    pub(crate) async fn open_stream(&mut self) -> anyhow::Result<Body> {
        let (head, mut body) = self.send().await?.into_parts();
        anyhow::ensure!(head.status.is_success(), "the status is {}", head.status);
        let reply = self.job.outcome();
        let before_pause = reply.chunks.iter().take(reply.pauses.map_or(1, |(_, every)| every));
        let mut left: usize = before_pause.map(Bytes::len).sum();
        while left > 0 {
            let frame = body.frame().await.ok_or_else(|| anyhow::anyhow!("a stream ended"))??;
            left = left.saturating_sub(frame.data_ref().map_or(0, Bytes::len));
        }
        Ok(body)
    }

    async fn send(&mut self) -> Result<Response<Body>, backstop::Error> {
        let Way::Http { service, body, .. } = &mut self.way else {
            unreachable!("a chat has no raw response")
        };
        let mut request = Request::new(Full::new(body.clone()));
        *request.method_mut() = Method::POST;
        let turn = self.sent.fetch_add(1, Relaxed) % self.job.uris.len();
        *request.uri_mut() = self.job.uris[turn].clone();
        let json = const { HeaderValue::from_static("application/json") };
        request.headers_mut().insert(header::CONTENT_TYPE, json);
        service.ready().await?.call(request).await
    }
}

async fn chat(client: &Client, job: &Job) -> anyhow::Result<()> {
    let chat = Chat::new(job.turns().map(Message::user));
    let answer = match job.outcome().is_stream {
        true => client.chat_stream(chat).await?.finish().await?,
        false => client.chat(chat).await?,
    };
    anyhow::ensure!(!answer.text.is_empty(), "the answer is empty");
    Ok(())
}
