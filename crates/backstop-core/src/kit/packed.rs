use http::{HeaderMap, HeaderName, HeaderValue};

/// Headers in one flat buffer. Nearly every copy is thrown away unread, and this takes one
/// allocation and no reference counts, where cloning the map takes two and one for each value.
pub(super) struct PackedHeaders(Vec<u8>);

impl PackedHeaders {
    const USUAL_SIZE: usize = 768;
    const PREFIX: usize = size_of::<u64>();

    #[inline]
    pub(super) fn new(headers: &HeaderMap) -> Self {
        let mut packed = Vec::with_capacity(if headers.is_empty() { 0 } else { Self::USUAL_SIZE });
        for (name, value) in headers {
            let name = name.as_str().as_bytes();
            // `http` keeps a name's length within 16 bits.
            let prefix = (value.len() as u64) << 17
                | (name.len() as u64) << 1
                | u64::from(value.is_sensitive());
            packed.extend_from_slice(&prefix.to_ne_bytes());
            packed.extend_from_slice(name);
            packed.extend_from_slice(value.as_bytes());
        }
        Self(packed)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8], bool)> {
        let mut rest = self.0.as_slice();
        std::iter::from_fn(move || {
            let (prefix, tail) = rest.split_first_chunk::<{ Self::PREFIX }>()?;
            let prefix = u64::from_ne_bytes(*prefix);
            let (name, tail) = tail.split_at(usize::from((prefix >> 1) as u16));
            let (value, tail) = tail.split_at((prefix >> 17) as usize);
            rest = tail;
            Some((name, value, prefix & 1 == 1))
        })
    }

    pub(super) fn unpack(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        for (name, value, sensitive) in self.iter() {
            // The lenient constructor, which HTTP/2 uses, takes every name that a map can hold.
            if let (Ok(name), Ok(mut value)) =
                (HeaderName::from_lowercase(name), HeaderValue::from_bytes(value))
            {
                value.set_sensitive(sensitive);
                headers.append(name, value);
            }
        }
        headers
    }
}
