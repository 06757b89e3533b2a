//! Finds the line of a mistake in the settings file.

use std::{fmt, mem, sync::LazyLock};

use backstop::ConfigError;
use regex::Regex;
use serde::de::DeserializeOwned;
use toml::{
    Spanned,
    de::{DeTable, DeValue, Deserializer},
};

/// How serde quotes a value of the wrong type, or one too long for a variant. It may be a secret.
static QUOTED_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(string) "(?:\\.|[^"])*"|(variant) `[^`]{16,}`"#).expect("the pattern is valid")
});

/// A mistake in a settings file. It never quotes the line, which may hold a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigFileError {
    line: Option<usize>,
    cause: String,
}

impl ConfigFileError {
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

impl fmt::Display for ConfigFileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        f.write_str(&self.cause)
    }
}

impl std::error::Error for ConfigFileError {}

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
    pub(super) fn parse(text: &'i str) -> Result<Self, ConfigFileError> {
        match DeTable::parse(text) {
            Ok(table) => Ok(Self { text, table: table.into_inner() }),
            Err(error) => Err(ConfigFileError::at(
                text,
                error.span().map(|span| span.start),
                error.message().into(),
            )),
        }
    }

    /// Deserializes part of the file. `other_keys` are the top-level keys of the other part.
    pub(super) fn read<T: DeserializeOwned>(
        &self,
        part: DeTable<'i>,
        other_keys: &[&str],
    ) -> Result<T, ConfigFileError> {
        let read = |table: &DeTable<'i>| {
            T::deserialize(Deserializer::from(Spanned::new(0..0, table.clone())))
        };
        read(&part).map_err(|error| {
            // Where a struct is flattened, serde blames the whole table, so each key is tried alone.
            let fails_alike =
                |entry: &Entry<'i>| read(&entry.alone).is_err_and(|alone| alone == error);
            let culprit = entries(&part).into_iter().find(fails_alike);
            let message = QUOTED_VALUE.replace_all(error.message(), "$1$2");
            let is_unknown = message.starts_with("unknown field");
            let cause = match &culprit {
                Some(entry) if !is_unknown => format!("`{}`: {message}", entry.name),
                Some(entry) if entry.depth == 0 => {
                    format!("{message}, `{}`", other_keys.join("`, `"))
                }
                _ => message.into_owned(),
            };
            let offset = culprit.map(|entry| entry.offset).or(error.span().map(|span| span.start));
            ConfigFileError::at(self.text, offset, cause)
        })
    }

    /// Finds the key that `error` is about. Where several have its name, `check` tells them apart:
    /// it gives the error of a file that has been cut down.
    pub(super) fn locate(
        &self,
        error: &ConfigError,
        check: impl Fn(DeTable<'i>) -> Option<ConfigError>,
    ) -> ConfigFileError {
        let keys_in = |table: &DeTable<'i>| -> Vec<usize> {
            // The layers know `attempt_timeout` as `attempt`, and `client_keys_env` as `client_keys`.
            let is_it = |entry: &Entry<'i>| {
                matches!(entry.name.strip_prefix(error.setting()), Some("" | "_timeout" | "_env"))
            };
            entries(table).into_iter().filter(is_it).map(|entry| entry.offset).collect()
        };
        let culprit = |keys: Vec<usize>| {
            // They go one after another, since the same mistake may have been made twice.
            let mut table = self.table.clone();
            let mends = |offset: &usize| {
                remove(&mut table, *offset);
                check(table.clone()).as_ref() != Some(error)
            };
            keys.iter().copied().find(mends).or(keys.first().copied())
        };

        let mut outside = self.table.clone();
        let endpoints = outside.remove("endpoint");
        let endpoints =
            endpoints.as_ref().and_then(|all| all.get_ref().as_array()).map_or(&[][..], |all| all);
        let fails_alone = |endpoint: &&Spanned<DeValue<'i>>| {
            let only =
                Spanned::new(0..0, DeValue::Array([(*endpoint).clone()].into_iter().collect()));
            let file = DeTable::from_iter([(Spanned::new(0..0, "endpoint".into()), only)]);
            check(file).is_some_and(|alone| alone.setting() == error.setting())
        };
        let is_named = |endpoint: &&Spanned<DeValue<'i>>| {
            let name = endpoint.get_ref().get("name").and_then(|name| name.get_ref().as_str());
            name.is_some() && name == error.endpoint()
        };
        let offset =
            match endpoints.iter().rfind(is_named).or_else(|| endpoints.iter().find(fails_alone)) {
                Some(endpoint) => {
                    culprit(endpoint.get_ref().as_table().map(keys_in).unwrap_or_default())
                        .or(Some(endpoint.span().start))
                }
                None => culprit(keys_in(&outside)),
            };
        ConfigFileError::at(self.text, offset, error.to_string())
    }
}

/// Removes the key that stands at `offset`, at any depth.
fn remove(table: &mut DeTable<'_>, offset: usize) {
    *table = mem::take(table).into_iter().filter(|(key, _)| key.span().start != offset).collect();
    for (_, value) in table {
        let inner = match value.get_mut() {
            DeValue::Array(items) => items.iter_mut().map(Spanned::get_mut).collect(),
            value => vec![value],
        };
        for value in inner {
            if let DeValue::Table(table) = value {
                remove(table, offset);
            }
        }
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
