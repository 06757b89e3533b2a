use std::sync::LazyLock;

use memchr::memmem::Finder;

#[derive(Default)]
pub(crate) struct Escapes {
    pub(crate) count: usize,
    /// Whether one may stand for an ASCII letter or one of ` ._`, which a search would then miss.
    pub(crate) hide_letters: bool,
}

/// Counts the escapes of the form `\uXXXX`.
pub(crate) fn escapes(json: &[u8]) -> Escapes {
    static ESCAPE: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("\\u"));
    ESCAPE.find_iter(json).fold(Escapes::default(), |seen, at| Escapes {
        count: seen.count + 1,
        hide_letters: seen.hide_letters
            || json[at + 2..].strip_prefix(b"00").is_some_and(is_letter),
    })
}

/// Some writers escape all backticks and brackets, which hide no word.
fn is_letter(hex: &[u8]) -> bool {
    let code = hex.get(..2).and_then(|hex| u8::from_str_radix(str::from_utf8(hex).ok()?, 16).ok());
    code.is_some_and(|byte| byte.is_ascii_alphabetic() || b" ._".contains(&byte))
}
