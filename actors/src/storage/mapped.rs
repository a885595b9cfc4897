//! Files mapped into memory.

use std::fs::File;
use std::io;
use std::sync::Arc;

use bytes::Bytes;

struct Mapped {
    map: memmap2::Mmap,
    _use: Arc<()>,
}

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        &self.map
    }
}

/// `in_use` is held as long as the map.
pub(super) fn map(file: &File, in_use: Arc<()>) -> io::Result<Bytes> {
    #[allow(unsafe_code)]
    // SAFETY: segments and cached pieces are never changed once written, and removing one leaves a map of it valid.
    let map = unsafe { memmap2::Mmap::map(file) }?;
    Ok(Bytes::from_owner(Mapped { map, _use: in_use }))
}
