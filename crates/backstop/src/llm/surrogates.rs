//! Servers that cut text by UTF-16 units can split an emoji, and serde_json refuses each half.

use serde_json::Value;

const ESCAPE: usize = br"\ud83d".len();

/// Reads the JSON of one answer, and joins the halves of a character that its chunks have split.
/// A half that is never completed is dropped.
#[derive(Debug, Default)]
pub(super) struct SurrogateJoiner {
    first_half: Vec<u8>,
}

impl SurrogateJoiner {
    pub(super) fn parse(&mut self, json: &[u8]) -> serde_json::Result<Value> {
        serde_json::from_slice(json).or_else(|_| serde_json::from_slice(&self.mend(json)))
    }

    fn mend(&mut self, mut json: &[u8]) -> Vec<u8> {
        let mut mended = Vec::with_capacity(json.len() + ESCAPE);
        while let Some(at) = json.iter().position(|&byte| byte == b'\\') {
            let (plain, rest) = json.split_at(at);
            mended.extend(plain);
            let unit = code_unit(rest);
            let (escape, rest) = rest.split_at(unit.map_or(rest.len().min(2), |_| ESCAPE));
            match unit {
                Some(0xd800..=0xdbff) => self.first_half = escape.to_vec(),
                Some(0xdc00..=0xdfff) if self.first_half.is_empty() => {}
                Some(0xdc00..=0xdfff) => {
                    mended.append(&mut self.first_half);
                    mended.extend(escape);
                }
                _ => mended.extend(escape),
            }
            json = rest;
        }
        mended.extend(json);
        mended
    }
}

fn code_unit(escape: &[u8]) -> Option<u16> {
    let hex = escape.get(..ESCAPE)?.strip_prefix(br"\u")?;
    u16::from_str_radix(str::from_utf8(hex).ok()?, 16).ok()
}
