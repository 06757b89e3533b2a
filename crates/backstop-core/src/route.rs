use std::{collections::BTreeSet, sync::Arc};

/// A request extension that limits and orders the endpoints that the request may go to.
///
/// ```
/// use backstop_core::Route;
///
/// let route = Route::any().only(["eu-1", "eu-2"]).prefer(["eu-2"]);
/// assert!(route.allows("eu-1") && !route.allows("us-1"));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Route {
    only: Option<Arc<BTreeSet<Box<str>>>>,
    prefer: Option<Arc<[Box<str>]>>,
    reserves: Option<Arc<[Box<str>]>>,
}

impl Route {
    /// A route that allows every endpoint.
    pub fn any() -> Self {
        Self::default()
    }

    /// Allows only these endpoints. A route can be narrowed, but never widened.
    #[must_use]
    pub fn only(self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let allowed = names.into_iter().filter(|name| self.allows(name.as_ref()));
        let only = allowed.map(|name| name.as_ref().into()).collect();
        Self { only: Some(Arc::new(only)), reserves: None, ..self }
    }

    /// Allows only the first of these endpoints, and each later one only once the one before it
    /// has found the request [unsuitable](crate::Class::Unsuitable).
    ///
    /// This looks for the endpoint that holds something which the request names.
    #[must_use]
    pub fn search(self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let allowed = names.into_iter().filter(|name| self.allows(name.as_ref()));
        let names: Vec<_> = allowed.map(|name| name.as_ref().into()).collect();
        self.searching(&names)
    }

    /// The route on which a [search](Self::search) goes on, if any endpoint is left.
    pub fn search_on(&self) -> Option<Self> {
        Some(self.clone().searching(self.reserves.as_ref()?))
    }

    fn searching(self, names: &[Box<str>]) -> Self {
        let (first, rest) = names.split_at(names.len().min(1));
        let only = Some(Arc::new(first.iter().cloned().collect()));
        Self { only, reserves: (!rest.is_empty()).then(|| rest.into()), ..self }
    }

    /// Tries these endpoints first, in this order, in place of any earlier preference.
    #[must_use]
    pub fn prefer(self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let prefer = names.into_iter().map(|name| name.as_ref().into()).collect();
        Self { prefer: Some(prefer), ..self }
    }

    /// Allows what both routes allow. The preference of `self`, if it has one, wins.
    #[must_use]
    pub fn within(self, other: &Self) -> Self {
        let narrowed = match (&self.only, &other.only) {
            (Some(_), Some(names)) => self.only(names.iter()),
            (None, names) => Self { only: names.clone(), ..self },
            (_, None) => self,
        };
        Self { prefer: narrowed.prefer.or_else(|| other.prefer.clone()), ..narrowed }
    }

    /// Whether the request may go to this endpoint.
    pub fn allows(&self, name: &str) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(name))
    }

    /// The endpoints to try first, in order.
    pub fn preferred(&self) -> impl Iterator<Item = &str> {
        self.prefer.iter().flat_map(|names| names.iter()).map(|name| &**name)
    }
}
