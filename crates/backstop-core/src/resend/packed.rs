use http::{HeaderMap, HeaderName, HeaderValue, Uri, uri};

/// A URI and headers in one flat buffer. Nearly every copy is thrown away unread, and this takes
/// one allocation and no reference counts, where clones take two and one for each part.
///
/// It is a list of pairs: the scheme and the authority, nothing and the path, and then the headers.
pub(super) struct PackedHead(Vec<u8>);

impl PackedHead {
    const USUAL_SIZE: usize = 768;
    const PREFIX: usize = size_of::<u64>();
    const URI_PAIRS: usize = 2;

    #[inline]
    pub(super) fn new(uri: &Uri, headers: &HeaderMap) -> Self {
        let mut packed = Self(Vec::with_capacity(Self::USUAL_SIZE));
        let authority = uri.authority().map_or("", uri::Authority::as_str);
        let path = uri.path_and_query().map_or("", uri::PathAndQuery::as_str);
        packed.push(uri.scheme_str().unwrap_or_default(), authority.as_bytes(), false);
        packed.push("", path.as_bytes(), false);
        for (name, value) in headers {
            packed.push(name.as_str(), value.as_bytes(), value.is_sensitive());
        }
        packed
    }

    #[inline]
    fn push(&mut self, name: &str, value: &[u8], is_sensitive: bool) {
        // `http` keeps a name's length within 16 bits.
        let prefix =
            (value.len() as u64) << 17 | (name.len() as u64) << 1 | u64::from(is_sensitive);
        self.0.extend_from_slice(&prefix.to_ne_bytes());
        self.0.extend_from_slice(name.as_bytes());
        self.0.extend_from_slice(value);
    }

    fn pairs(&self) -> impl Iterator<Item = (&[u8], &[u8], bool)> {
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

    pub(super) fn has_header(&self, wanted: &str) -> bool {
        let mut headers = self.pairs().skip(Self::URI_PAIRS);
        headers.any(|(name, value, _)| name == wanted.as_bytes() && !value.is_empty())
    }

    pub(super) fn uri(&self) -> Uri {
        let mut texts = self.pairs().flat_map(|(name, value, _)| [name, value]);
        let [scheme, authority, _, path] =
            [(); 4].map(|()| texts.next().filter(|text| !text.is_empty()));
        let mut parts = uri::Parts::default();
        parts.scheme = scheme.and_then(|text| text.try_into().ok());
        parts.authority = authority.and_then(|text| text.try_into().ok());
        parts.path_and_query = path.and_then(|text| text.try_into().ok());
        Uri::from_parts(parts).expect("the parts of a URI make it again")
    }

    pub(super) fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        for (name, value, is_sensitive) in self.pairs().skip(Self::URI_PAIRS) {
            // The lenient constructor, which HTTP/2 uses, takes every name that a map can hold.
            if let (Ok(name), Ok(mut value)) =
                (HeaderName::from_lowercase(name), HeaderValue::from_bytes(value))
            {
                value.set_sensitive(is_sensitive);
                headers.append(name, value);
            }
        }
        headers
    }
}
