//! Finds the line of a mistake in the settings file.

use std::fmt;

use backstop::ConfigError;
use serde::de::DeserializeOwned;
use toml::{
    Spanned,
    de::{DeTable, DeValue, Deserializer},
};

/// A mistake in a settings file. It never quotes the line, which may hold a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mistake {
    line: Option<usize>,
    cause: String,
}

impl Mistake {
    pub(super) fn at(text: &str, offset: Option<usize>, cause: String) -> Self {
        let line = offset
            .map(|offset| 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count());
        Self { line, cause }
    }

    /// Its line, counted from 1, unless it is about something that is missing.
    pub fn line(&self) -> Option<usize> {
        self.line
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Mistake {}

/// A parsed file, whose keys remember where they stand.
pub(super) struct Source<'i> {
    pub(super) text: &'i str,
    pub(super) table: DeTable<'i>,
}

/// One key of a file, at any depth.
struct Entry<'i> {
    name: String,
    offset: usize,
    depth: usize,
    /// A file that has this key and nothing else.
    alone: DeTable<'i>,
}

impl<'i> Source<'i> {
    pub(super) fn parse(text: &'i str) -> Result<Self, Mistake> {
        match DeTable::parse(text) {
            Ok(table) => Ok(Self { text, table: table.into_inner() }),
            Err(error) => {
                Err(Mistake::at(text, error.span().map(|span| span.start), error.message().into()))
            }
        }
    }

    /// Deserializes part of the file. `other_keys` are the top-level keys of the other part.
    pub(super) fn read<T: DeserializeOwned>(
        &self,
        part: DeTable<'i>,
        other_keys: &[&str],
    ) -> Result<T, Mistake> {
        let read = |table: &DeTable<'i>| {
            T::deserialize(Deserializer::from(Spanned::new(0..0, table.clone())))
        };
        read(&part).map_err(|error| {
            // Where a struct is flattened, serde blames the whole table, so each key is tried alone.
            let fails_alike =
                |entry: &Entry<'i>| read(&entry.alone).is_err_and(|alone| alone == error);
            let culprit = entries(&part).into_iter().find(fails_alike);
            let (message, is_unknown) =
                (error.message(), error.message().starts_with("unknown field"));
            let cause = match &culprit {
                Some(entry) if !is_unknown => format!("`{}`: {message}", entry.name),
                Some(entry) if entry.depth == 0 => {
                    format!("{message}, `{}`", other_keys.join("`, `"))
                }
                _ => message.to_owned(),
            };
            let offset = culprit.map(|entry| entry.offset).or(error.span().map(|span| span.start));
            Mistake::at(self.text, offset, cause)
        })
    }

    /// Looks for the setting in its endpoint's table, and then outside the endpoints.
    pub(super) fn locate(&self, error: &ConfigError) -> Mistake {
        let mut outside = self.table.clone();
        let endpoints = outside.remove("endpoint");
        let endpoints =
            endpoints.as_ref().and_then(|all| all.get_ref().as_array()).map_or(&[][..], |all| all);
        let find = |table: &DeTable<'i>| {
            // The layers know `attempt_timeout` as `attempt`, and `client_keys_env` as `client_keys`.
            let named = |suffix| {
                entries(table)
                    .into_iter()
                    .find(|entry| entry.name.strip_suffix(suffix) == Some(error.setting()))
            };
            ["", "_timeout", "_env"].into_iter().find_map(named).map(|entry| entry.offset)
        };
        let inside = |endpoint: &Spanned<DeValue<'i>>| find(endpoint.get_ref().as_table()?);

        let is_named = |endpoint: &&Spanned<DeValue<'i>>| {
            endpoint.get_ref().get("name").and_then(|name| name.get_ref().as_str())
                == error.endpoint()
        };
        let offset = match endpoints.iter().rfind(is_named).filter(|_| error.endpoint().is_some()) {
            Some(endpoint) => inside(endpoint).or(Some(endpoint.span().start)),
            None => find(&outside).or_else(|| endpoints.iter().find_map(inside)),
        };
        Mistake::at(self.text, offset, error.to_string())
    }
}

/// Every key in `table`, with a table's own key before those in it.
fn entries<'i>(table: &DeTable<'i>) -> Vec<Entry<'i>> {
    let mut all = Vec::new();
    for (key, value) in table {
        let only = |part| DeTable::from_iter([(key.clone(), Spanned::new(value.span(), part))]);
        let (shell, inner): (_, Vec<_>) = match value.get_ref() {
            DeValue::Table(table) => (DeValue::Table(DeTable::new()), vec![(table, None)]),
            DeValue::Array(items) if items.iter().all(|item| item.get_ref().is_table()) => {
                let tables = items
                    .iter()
                    .filter_map(|item| Some((item.get_ref().as_table()?, Some(item.span()))));
                (DeValue::Array(Default::default()), tables.collect())
            }
            leaf => (leaf.clone(), Vec::new()),
        };
        all.push(Entry {
            name: key.get_ref().to_string(),
            offset: key.span().start,
            depth: 0,
            alone: only(shell),
        });
        for (table, in_array) in inner {
            all.extend(entries(table).into_iter().map(|entry| {
                let part = match (DeValue::Table(entry.alone), in_array.clone()) {
                    (part, Some(span)) => {
                        DeValue::Array([Spanned::new(span, part)].into_iter().collect())
                    }
                    (part, None) => part,
                };
                Entry { depth: entry.depth + 1, alone: only(part), ..entry }
            }));
        }
    }
    all
}
