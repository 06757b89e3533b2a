//! Fills in the environment variables that a settings file names.

use std::sync::LazyLock;

use backstop::ConfigError;
use regex::bytes::Regex;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{ConfigFileError, error::Source};

pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// `${NAME}`, or `$${`, which stands for `${` itself.
static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)\$\$\{|\$\{([^}]*)\}").expect("the pattern is valid"));

/// Replaces each `${NAME}` in the file's strings, and each `api_key_env` by its `key`.
pub(super) fn fill_in(
    source: &mut Source<'_>,
    environment: Environment<'_>,
) -> Result<(), ConfigFileError> {
    expand_table(&mut source.table, source.text, environment)?;
    fetch_api_keys(source, environment)
}

fn expand_table(
    table: &mut DeTable<'_>,
    text: &str,
    environment: Environment<'_>,
) -> Result<(), ConfigFileError> {
    // These take a name, and an error about one would quote the secret that had been put there.
    let mut values = table.iter_mut().filter(|(key, _)| !key.get_ref().ends_with("_env"));
    values.try_for_each(|(key, value)| expand(key.get_ref(), value, text, environment))
}

fn expand(
    key: &str,
    value: &mut Spanned<DeValue<'_>>,
    text: &str,
    environment: Environment<'_>,
) -> Result<(), ConfigFileError> {
    let offset = Some(value.span().start);
    match value.get_mut() {
        DeValue::Table(table) => expand_table(table, text, environment),
        DeValue::Array(items) => {
            items.iter_mut().try_for_each(|item| expand(key, item, text, environment))
        }
        DeValue::String(string) => {
            let expanded = expand_string(key, string, environment);
            *string = expanded
                .map_err(|error| ConfigFileError::at(text, offset, error.to_string()))?
                .into();
            Ok(())
        }
        _ => Ok(()),
    }
}

fn expand_string(
    key: &str,
    string: &str,
    environment: Environment<'_>,
) -> Result<String, ConfigError> {
    let (mut expanded, mut copied) = (String::new(), 0);
    for reference in REFERENCE.captures_iter(string.as_bytes()) {
        let span = reference.get_match().range();
        expanded += &string[copied..span.start];
        match reference.get(1) {
            Some(name) => expanded += variable(key, &string[name.range()], environment)?.trim(),
            None => expanded += "${",
        }
        copied = span.end;
    }
    Ok(expanded + &string[copied..])
}

/// Turns each endpoint's `api_key_env` into the `key` that the client reads, on the same line.
fn fetch_api_keys(
    source: &mut Source<'_>,
    environment: Environment<'_>,
) -> Result<(), ConfigFileError> {
    let text = source.text;
    let Some(DeValue::Array(endpoints)) = source.table.get_mut("endpoint").map(Spanned::get_mut)
    else {
        return Ok(());
    };
    for endpoint in endpoints.iter_mut() {
        let DeValue::Table(endpoint) = endpoint.get_mut() else { continue };
        let Some(mut entry) = endpoint.remove("api_key_env") else { continue };
        let span = entry.span();
        let key = api_key(endpoint, entry.get_ref(), environment);
        let key =
            key.map_err(|error| ConfigFileError::at(text, Some(span.start), error.to_string()))?;
        *entry.get_mut() = DeValue::String(key.into());
        endpoint.insert(Spanned::new(span, "key".into()), entry);
    }
    Ok(())
}

fn api_key(
    endpoint: &DeTable<'_>,
    name: &DeValue<'_>,
    environment: Environment<'_>,
) -> Result<String, ConfigError> {
    ConfigError::ensure(
        !endpoint.contains_key("key"),
        "api_key_env",
        "cannot be given with `key`",
    )?;
    variable("api_key_env", name.as_str().unwrap_or_default(), environment)
}

pub(super) fn variable(
    setting: &str,
    name: &str,
    environment: Environment<'_>,
) -> Result<String, ConfigError> {
    let is_name =
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !is_name {
        return Err(ConfigError::new(
            setting.to_owned(),
            "takes the name of an environment variable",
        ));
    }
    environment(name).filter(|value| !value.trim().is_empty()).ok_or_else(|| {
        // What is long and in mixed case is more likely a key, pasted here by mistake.
        let may_be_key =
            name.len() >= 24 && name.contains(|letter: char| letter.is_ascii_lowercase());
        let name = if may_be_key { "a variable" } else { name };
        ConfigError::new(setting.to_owned(), format!("names {name}, which is unset or empty"))
    })
}
