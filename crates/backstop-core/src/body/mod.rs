//! The bodies that layers share.

mod builder;
mod read_ahead;
mod request;
mod upload;

pub use builder::BytesBuilder;
pub use read_ahead::ReadAhead;
pub use request::RequestBody;
pub use upload::UploadProgress;
