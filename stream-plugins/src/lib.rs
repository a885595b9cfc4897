//! Stream sources and decoders: bytes to Arrow.

pub mod decode;
pub mod source;
mod tls;
