//! What the layers share, through its public API.

mod context;
mod rate_limits;
mod resend;
mod state;
