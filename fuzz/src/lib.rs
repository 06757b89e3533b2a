//! What the targets share.

use bytes::Bytes;
use http::Request;
use http_body_util::Full;

/// A `POST` of `body` to this path of the endpoint `a`.
pub fn post(path: &str, body: impl Into<Bytes>) -> Request<Full<Bytes>> {
    Request::post(format!("http://a{path}")).body(Full::new(body.into())).unwrap()
}

/// The option that a byte of the input stands for. In a seed, `0` is the first.
pub fn choose<T: Copy>(byte: u8, options: &[T]) -> T {
    options[usize::from(byte.wrapping_sub(b'0')) % options.len()]
}
