//! Stream sources and decoders: bytes to Arrow.
