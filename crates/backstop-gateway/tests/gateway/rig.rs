use std::{net::SocketAddr, time::Duration};

use backstop_gateway::{Config, ConfigFileError, Gateway};
use backstop_test::{Fake, Server, chat_request, post_json, read_body};
use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

pub(crate) type Outgoing = Request<Full<Bytes>>;

/// Each variable whose name ends in `_KEY` is set, to `secret-` and its name.
pub(crate) fn parse(text: &str) -> Result<Config, ConfigFileError> {
    Config::parse_with(text, |name| name.ends_with("_KEY").then(|| format!("secret-{name}")))
}

pub(crate) fn endpoint(name: &str, server: &Server) -> String {
    let url = server.url();
    format!(
        "\n[[endpoint]]\nname = '{name}'\nurl = '{url}/v1'\napi_key_env = '{name}_KEY'\n\
         model = '{name}-model'\nalso = ['anthropic']\n"
    )
}

/// A gateway in front of the endpoints `a` and `b`.
pub(crate) struct Rig {
    pub(crate) a: Fake,
    pub(crate) b: Fake,
    pub(crate) servers: [Server; 2],
    pub(crate) gateway: Gateway,
    pub(crate) address: SocketAddr,
    pub(crate) url: String,
}

impl Rig {
    pub(crate) async fn new(settings: &str) -> Self {
        let (a, b) = (Fake::new("a"), Fake::new("b"));
        let servers = [a.serve().await.unwrap(), b.serve().await.unwrap()];
        let gateway = Gateway::new(config(settings, &servers)).unwrap();
        let listener = backstop_gateway::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = listener.local_addr().unwrap();
        let served = gateway.clone();
        tokio::spawn(async move {
            served.serve(listener, served.monitoring().router(), std::future::pending()).await
        });
        Self { a, b, servers, gateway, address, url: format!("http://{address}") }
    }

    pub(crate) fn reload(&self, settings: &str) {
        self.gateway.reload(config(settings, &self.servers)).unwrap();
    }

    pub(crate) fn both(&self, reply: backstop_test::Reply) {
        self.a.always(reply.clone());
        self.b.always(reply);
    }

    pub(crate) fn calls(&self) -> usize {
        self.a.count() + self.b.count()
    }

    pub(crate) async fn chat(&self) -> Answer {
        send(chat_request(&self.url)).await
    }

    pub(crate) fn request(&self, path: &str, stream: bool) -> Outgoing {
        let messages = json!([{"role": "user", "content": "Hello"}]);
        let body = json!({"model": "m", "messages": messages, "input": "Hello", "stream": stream});
        post_json(&format!("{}{path}", self.url), body)
    }

    pub(crate) fn get(&self, path: &str) -> Outgoing {
        Request::get(format!("{}{path}", self.url)).body(Full::default()).unwrap()
    }
}

fn config(settings: &str, [a, b]: &[Server; 2]) -> Config {
    parse(&[settings, &endpoint("a", a), &endpoint("b", b)].concat()).unwrap()
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
    pub(crate) json: Value,
}

impl Answer {
    pub(crate) async fn of(response: Response<Incoming>) -> Self {
        let (head, body) = response.into_parts();
        let body = read_body(body).await;
        assert!(body.error.is_none(), "{:?}", body.error);
        Self {
            status: head.status.as_u16(),
            headers: head.headers,
            text: body.text(),
            json: body.json(),
        }
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

pub(crate) fn with(mut request: Outgoing, name: &'static str, value: &str) -> Outgoing {
    request.headers_mut().insert(name, value.parse().unwrap());
    request
}

pub(crate) async fn open(request: Outgoing) -> Response<Incoming> {
    Client::builder(TokioExecutor::new()).build_http().request(request).await.unwrap()
}

pub(crate) async fn send(request: Outgoing) -> Answer {
    Answer::of(open(request).await).await
}

pub(crate) async fn until(holds: impl AsyncFn() -> bool) {
    let waiting = async {
        while !holds().await {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(Duration::from_secs(30), waiting).await.expect("it never came to hold");
}
