//! Tells from a request's head what it asks for.

use std::ops::Range;

use http::{Method, Request};

use crate::{Api, Dialect, api::Purpose};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Operation {
    pub(crate) purpose: Purpose,
    pub(crate) dialect: Dialect,
    pub(crate) api: Option<Api>,
}

/// Path segments under which an account keeps things.
const COLLECTIONS: &[&str] = &[
    "assistants",
    "async-invoke",
    "batches",
    "cachedContents",
    "completions",
    "containers",
    "conversations",
    "fileSearchStores",
    "files",
    "fine_tuning",
    "responses",
    "sessions",
    "threads",
    "uploads",
    "vector_stores",
    "videos",
];

impl Operation {
    pub(crate) fn of<B>(request: &Request<B>) -> Self {
        let path = request.uri().path().trim_end_matches('/');
        let known = Dialect::paths().filter(|(_, (end, ..))| path.ends_with(end));
        if request.method() == Method::POST
            && let Some((dialect, &(_, purpose, api))) =
                known.max_by_key(|(_, (end, ..))| end.len())
            && !appends_message(path)
        {
            return Self { purpose, dialect, api };
        }
        let has_segment = |names: &[&str]| path.split('/').any(|segment| names.contains(&segment));
        let purpose = if has_segment(COLLECTIONS) {
            Purpose::Objects
        } else if request.method() == Method::GET && has_segment(&["models", "tags"]) {
            Purpose::ListModels
        } else {
            Purpose::Unknown
        };
        let claims = |dialect: &Dialect| dialect.protocol().claims(path, request.headers());
        Self {
            purpose,
            dialect: Dialect::ALL.into_iter().find(claims).unwrap_or_default(),
            api: None,
        }
    }

    pub(crate) fn is_inference(self) -> bool {
        !matches!(self.purpose, Purpose::ListModels | Purpose::Objects | Purpose::Unknown)
    }

    pub(crate) fn takes_chat_model(self) -> bool {
        matches!(self.purpose, Purpose::Generate | Purpose::CountTokens)
    }

    /// Where `path` names the model, as Gemini's, Bedrock's and Azure's older paths do.
    pub(crate) fn model_in(self, path: &str) -> Option<Range<usize>> {
        let (before, after) =
            self.dialect.profile().model_in_path.filter(|_| self.is_inference())?;
        let start = path.rfind(before)? + before.len();
        // An ARN, which names a model at Bedrock, has slashes of its own.
        let length =
            if after == "/" { path[start..].find(after) } else { path[start..].rfind(after) }?;
        (length > 0).then_some(start..start + length)
    }
}

/// Whether it is the `/messages` of one of a collection, such as a thread, and so not Anthropic's.
fn appends_message(path: &str) -> bool {
    let mut segments = path.strip_suffix("/messages").unwrap_or_default().rsplit('/');
    let is_version = |id: &str| id.starts_with("v1");
    segments
        .next()
        .zip(segments.next())
        .is_some_and(|(id, collection)| collection.ends_with('s') && !is_version(id))
}

/// The segments of a path that may be the ids of objects.
pub(crate) fn ids_in(path: &str) -> impl Iterator<Item = &str> {
    let segments = path.split('/').skip_while(|segment| !COLLECTIONS.contains(segment));
    let names = segments.map(|segment| segment.split_once(':').map_or(segment, |(id, _verb)| id));
    names.filter(|name| !name.is_empty() && !COLLECTIONS.contains(name))
}

impl Dialect {
    /// The dialect that a request is in, by its path and else by its headers.
    pub fn of<B>(request: &Request<B>) -> Self {
        Operation::of(request).dialect
    }
}

impl Api {
    /// The API that a request calls, if it is one of these.
    pub fn of<B>(request: &Request<B>) -> Option<Self> {
        Operation::of(request).api
    }
}
