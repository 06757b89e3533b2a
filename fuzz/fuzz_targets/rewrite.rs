//! Any request body through the model rewrite, beside serde_json.
//!
//! The input is a byte for the API, a byte for the model, and then the body.

#![no_main]

use std::{cell::Cell, fmt, future::ready, io, ops::Range};

use backstop_core::ErrorKind;
use backstop_fuzz::{choose, post};
use backstop_llm::{InspectLayer, Provider, Providers};
use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::{Map, Value, value::RawValue};
use tower::{ServiceBuilder, ServiceExt, service_fn};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [api, model, body @ ..] = input else { return };
    let path =
        choose(*api, &["/v1/chat/completions", "/v1/responses", "/v1/messages", "/api/chat"]);
    let model = choose(*model, &["big", "a \"long\\ name/é"]);
    let sent = rewrite(path, model, body);

    // The differences from serde_json: a byte order mark is dropped, a field may be repeated only
    // so often, and values are only skimmed, so depth, half surrogates and huge numbers pass.
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let (sent, fields) = match (sent, fields(body)) {
        (Some(sent), Some(fields)) => (sent, fields),
        (Some(_), None) => panic!("what is not a JSON object was sent"),
        (None, Some(fields)) => return assert!(fields.len() > 1024, "an object was refused"),
        (None, None) => return assert!(serde_json::from_slice::<Map<_, _>>(body).is_err()),
    };
    if let Ok(mut expected) = serde_json::from_slice::<Map<_, _>>(body) {
        expected.insert("model".into(), model.into());
        assert_eq!(serde_json::from_slice::<Map<_, _>>(&sent).unwrap(), expected);
    }

    let (mut expected, name) = (body.to_vec(), Value::from(model).to_string());
    let models = Vec::from_iter(fields.iter().filter(|(key, _)| key == "model"));
    match models[..] {
        [] => {
            let at = body.iter().position(|&byte| byte == b'{').unwrap() + 1;
            let comma = if fields.is_empty() { "" } else { "," };
            expected.splice(at..at, format!("\"model\":{name}{comma}").bytes());
        }
        [(_, span)]
            if serde_json::from_slice(&body[span.clone()])
                .is_ok_and(|own: String| own == model) => {}
        _ => models
            .iter()
            .rev()
            .for_each(|(_, span)| _ = expected.splice(span.clone(), name.bytes())),
    }
    assert_eq!(sent, expected, "a byte outside the model was changed");
});

/// The body that an endpoint with this model is sent, unless the request is refused.
fn rewrite(path: &str, model: &str, body: &[u8]) -> Option<Bytes> {
    let providers = Providers::new([Provider::openai("http://a").name("a").model(model)]).unwrap();
    let sent = Cell::new(None);
    let server = service_fn(|request: Request<Full<Bytes>>| {
        let (head, body) = request.into_parts();
        let body = body.collect().now_or_never().unwrap().unwrap().to_bytes();
        assert!(head.headers.get("content-length").is_none_or(|n| *n == body.len().to_string()));
        sent.set(Some(body));
        ready(Err::<Response<Full<Bytes>>, _>(io::Error::other("no answer")))
    });
    let stack = ServiceBuilder::new()
        .layer(InspectLayer::default())
        .layer(providers.adapt("a").unwrap())
        .service(server);
    let mut request = post(path, body.to_vec());
    request.headers_mut().insert("content-length", body.len().into());
    let error = stack.oneshot(request).now_or_never().unwrap().unwrap_err();
    let sent = sent.take();
    assert_eq!(sent.is_none(), error.kind() == ErrorKind::BadRequest);
    sent
}

/// The keys of a JSON object, repeats included, and where their values lie.
fn fields(text: &[u8]) -> Option<Vec<(String, Range<usize>)>> {
    let mut reader = serde_json::Deserializer::from_str(str::from_utf8(text).ok()?);
    reader.deserialize_map(Fields(text)).ok().filter(|_| reader.end().is_ok())
}

struct Fields<'a>(&'a [u8]);

impl<'a> Visitor<'a> for Fields<'a> {
    type Value = Vec<(String, Range<usize>)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut fields = Vec::new();
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            // A key with half a surrogate pair is left to the provider too.
            let key = serde_json::from_str(key.get()).unwrap_or_default();
            let start = value.get().as_ptr().addr() - self.0.as_ptr().addr();
            fields.push((key, start..start + value.get().len()));
        }
        Ok(fields)
    }
}
