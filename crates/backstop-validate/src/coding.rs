//! The content codings that can be decoded, and so may be asked for.

use std::io::{self, BufRead, Read};

use bytes::{Buf, Bytes};
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use http::{HeaderMap, HeaderValue, header};

type MakeDecoder = fn(Input) -> Option<Box<dyn Decoder>>;

const CODINGS: &[(&str, MakeDecoder)] = &[
    ("gzip", |input| Some(Box::new(MultiGzDecoder::new(input)))),
    ("x-gzip", |input| Some(Box::new(MultiGzDecoder::new(input)))),
    ("deflate", |input| Some(Box::new(ZlibDecoder::new(input)))),
    #[cfg(feature = "brotli")]
    ("br", |input| Some(Box::new(brotli_decompressor::Decompressor::new(input, 0)))),
    #[cfg(feature = "zstd")]
    ("zstd", |input| {
        let mut decoder = zstd::Decoder::with_buffer(input).ok()?;
        // HTTP allows a window of 8 MiB, and zstd's own default would allocate 128.
        decoder.window_log_max(23).ok()?;
        Some(Box::new(decoder))
    }),
];

/// IANA's content codings.
const REGISTERED: &[&str] = &[
    "aes128gcm",
    "br",
    "compress",
    "dcb",
    "dcz",
    "deflate",
    "exi",
    "gzip",
    "pack200-gzip",
    "x-compress",
    "x-gzip",
    "zstd",
];

fn find(coding: &[u8]) -> Option<MakeDecoder> {
    CODINGS.iter().find(|(name, _)| coding.eq_ignore_ascii_case(name.as_bytes())).map(|row| row.1)
}

/// The items of a header that is a list, but for `identity`.
fn listed(headers: &HeaderMap, name: header::HeaderName) -> impl Iterator<Item = &[u8]> {
    let items =
        headers.get_all(name).into_iter().flat_map(|list| list.as_bytes().split(|&b| b == b','));
    items
        .map(<[u8]>::trim_ascii)
        .filter(|item| !item.is_empty() && !item.eq_ignore_ascii_case(b"identity"))
}

/// How a response's body is coded.
pub(crate) enum Coding {
    Identity,
    Known(Box<dyn Decoder>),
    Unknown,
}

impl Coding {
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        // Some servers put `none` or a character set here, which clients ignore.
        let is_coding =
            |item: &&[u8]| REGISTERED.iter().any(|name| item.eq_ignore_ascii_case(name.as_bytes()));
        let mut codings = listed(headers, header::CONTENT_ENCODING).filter(is_coding);
        match (codings.next().map(find), codings.next()) {
            (None, _) => Self::Identity,
            (Some(Some(make)), None) => make(Input::default()).map_or(Self::Unknown, Self::Known),
            _ => Self::Unknown,
        }
    }
}

/// Takes the codings that cannot be decoded out of a request's `Accept-Encoding`.
pub(crate) fn accept_only_known(headers: &mut HeaderMap) {
    let is_known = |item: &&[u8]| {
        item.split(|&byte| byte == b';').next().and_then(|name| find(name.trim_ascii())).is_some()
    };
    if listed(headers, header::ACCEPT_ENCODING).all(|item| is_known(&item)) {
        return;
    }
    let known: Vec<_> = listed(headers, header::ACCEPT_ENCODING).filter(is_known).collect();
    let list =
        HeaderValue::from_bytes(&known.join(&b", "[..])).ok().filter(|list| !list.is_empty());
    headers.insert(header::ACCEPT_ENCODING, list.unwrap_or(HeaderValue::from_static("identity")));
}

/// Yields decoded bytes, and would block whenever its input is used up.
pub(crate) trait Decoder: Read + Send + Sync {
    fn input(&mut self) -> &mut Input;
}

macro_rules! impl_decoder {
    ($decoder:ty) => {
        impl Decoder for $decoder {
            fn input(&mut self) -> &mut Input {
                self.get_mut()
            }
        }
    };
}

impl_decoder!(MultiGzDecoder<Input>);
impl_decoder!(ZlibDecoder<Input>);
#[cfg(feature = "brotli")]
impl_decoder!(brotli_decompressor::Decompressor<Input>);
#[cfg(feature = "zstd")]
impl_decoder!(zstd::Decoder<'static, Input>);

/// The coded bytes at hand.
#[derive(Default)]
pub(crate) struct Input {
    pub(crate) chunk: Bytes,
    pub(crate) has_ended: bool,
}

impl BufRead for Input {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        match self.chunk.is_empty() && !self.has_ended {
            true => Err(io::ErrorKind::WouldBlock.into()),
            false => Ok(&self.chunk),
        }
    }

    fn consume(&mut self, length: usize) {
        self.chunk.advance(length);
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}
