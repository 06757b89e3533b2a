use bytes::Bytes;
use http::{HeaderValue, Method, Request, header};

use crate::{
    AdaptLayer, Probe, TokenLimit, extensions::Probing, operation::Operation, request::Analysis,
};

/// The least that every API accepts.
const PROBE_TOKENS: u64 = 16;

impl AdaptLayer {
    /// The endpoint's probe, to be sent through its rewrite and this layer.
    pub fn probe_request(&self) -> Option<Request<Bytes>> {
        let provider = &self.upstream.provider;
        let profile = provider.dialect.profile();
        let model = provider.dialect.path_segment(provider.model.as_deref().unwrap_or_default());
        let (path, body) = match provider.probe {
            Probe::Off => return None,
            Probe::Models => (profile.models_path?.to_owned(), ""),
            Probe::Completion => (profile.probe.0.replace("{model}", &model), profile.probe.1),
        };
        let mut request =
            Request::get(path).extension(Probing).body(Bytes::from_static(body.as_bytes())).ok()?;
        if !body.is_empty() {
            *request.method_mut() = Method::POST;
            request
                .headers_mut()
                .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
            request.extensions_mut().insert(TokenLimit(PROBE_TOKENS));
        }
        let mut analysis = Analysis::of_head(&request, Operation::of(&request));
        if !body.is_empty() {
            analysis.read(request.body()).ok()?;
        }
        analysis.attach(request.extensions_mut());
        Some(request)
    }
}
