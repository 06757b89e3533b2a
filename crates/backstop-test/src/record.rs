use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Extensions, HeaderMap, Method, Uri, Version};
use parking_lot::Mutex;
use serde_json::Value;

const LOG_CALLS: usize = 10_000;
pub(crate) const MAX_BYTES: usize = 256 << 20;

/// A request that a fake received.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Call {
    /// How many calls came before this one.
    pub index: usize,
    /// When its last byte arrived, counted from when the fake was made.
    pub at: Duration,
    /// The request's method.
    pub method: Method,
    /// The request's URI. Over HTTP/1.1 it has no scheme or host.
    pub uri: Uri,
    /// The request's HTTP version.
    pub version: Version,
    /// The request's headers.
    pub headers: HeaderMap,
    /// The request's extensions, which do not cross a socket.
    pub extensions: Extensions,
    /// The whole request body.
    pub body: Bytes,
}

impl Call {
    /// The first value of a header, if there is one and it is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The body as JSON, or `Value::Null` if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

#[derive(Debug)]
pub(crate) struct Record {
    pub(crate) log: VecDeque<Arc<Call>>,
    pub(crate) log_limit: usize,
    log_bytes: usize,
    pub(crate) count: usize,
    pub(crate) in_flight: usize,
    pub(crate) abandoned: usize,
}

impl Record {
    pub(crate) fn new() -> Self {
        Self {
            log: VecDeque::new(),
            log_limit: LOG_CALLS,
            log_bytes: 0,
            count: 0,
            in_flight: 0,
            abandoned: 0,
        }
    }

    pub(crate) fn trim(&mut self) {
        while (self.log.len() > self.log_limit || self.log_bytes > MAX_BYTES)
            && let Some(oldest) = self.log.pop_front()
        {
            self.log_bytes -= oldest.body.len();
        }
    }
}

/// Counts one call as in flight, and as abandoned if it is dropped unfinished.
#[derive(Debug)]
pub(crate) struct Flight(Option<Arc<Mutex<Record>>>);

impl Flight {
    /// Numbers the call and logs it.
    pub(crate) fn begin(shared: &Arc<Mutex<Record>>, mut call: Call) -> (Self, Arc<Call>) {
        let mut record = shared.lock();
        call.index = record.count;
        let call = Arc::new(call);
        record.count += 1;
        record.in_flight += 1;
        record.log_bytes += call.body.len();
        record.log.push_back(call.clone());
        record.trim();
        (Self(Some(shared.clone())), call)
    }

    pub(crate) fn finish(&mut self) {
        if let Some(record) = self.0.take() {
            record.lock().in_flight -= 1;
        }
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        if let Some(record) = &self.0 {
            let mut record = record.lock();
            record.in_flight -= 1;
            record.abandoned += 1;
        }
    }
}
