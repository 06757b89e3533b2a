//! What a layer remembers between calls.

mod bounded;
mod table;
mod window;

pub use bounded::BoundedMap;
pub use table::{StateRef, StateTable};
pub use window::FailureWindow;
