//! The names of the entries in the store.

use std::fmt;

use backstop_core::{Gate, Partition};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Drain,
    Park,
    Open,
    Cool(Partition),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Field {
    pub(crate) kind: Kind,
    /// A hash of the endpoint that it is about.
    pub(crate) subject: u64,
}

impl Field {
    /// An operator drains a name, whatever its key. What a server says holds for one account.
    pub(crate) fn of(gate: &Gate, kind: Kind) -> Self {
        let account = if kind == Kind::Drain { Partition::default() } else { gate.account() };
        Self { kind, subject: account.and(gate.name().as_bytes()).0 }
    }

    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let hex = |text: &str| u64::from_str_radix(text, 16).ok();
        let (kind, rest) = str::from_utf8(bytes).ok()?.split_once(':')?;
        let (kind, subject) = match (kind, rest.split_once(':')) {
            ("drain", None) => (Kind::Drain, rest),
            ("park", None) => (Kind::Park, rest),
            ("open", None) => (Kind::Open, rest),
            ("cool", Some((subject, part))) => (Kind::Cool(Partition(hex(part)?)), subject),
            _ => return None,
        };
        let field = Self { kind, subject: hex(subject)? };
        // Another spelling would be another entry to the store, and the same one to us.
        (field.to_string().as_bytes() == bytes).then_some(field)
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = self.subject;
        match self.kind {
            Kind::Drain => write!(f, "drain:{subject:016x}"),
            Kind::Park => write!(f, "park:{subject:016x}"),
            Kind::Open => write!(f, "open:{subject:016x}"),
            Kind::Cool(Partition(part)) => write!(f, "cool:{subject:016x}:{part:016x}"),
        }
    }
}
