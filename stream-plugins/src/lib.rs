//! Stream sources, decoders and file readers: bytes to Arrow.

pub mod decode;
pub mod files;
pub mod infer;
pub mod source;
mod tls;
