//! What a layer remembers between calls.

mod bounded;
mod runs;
mod table;
mod window;

pub use bounded::BoundedMap;
pub use runs::FailureRuns;
pub use table::{StateRef, StateTable};
pub use window::FailureWindow;
