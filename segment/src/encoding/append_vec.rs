//! A vector whose prefix can be read by other threads while it grows. This is what lets queries scan a consuming
//! segment with no lock and no copy.
//!
//! # Safety
//! The one `AppendVec` of an allocation writes only at or past its `len`, which never falls, and every frozen view
//! ends at or before the `len` at which it was taken. So no byte is written once a view covers it. Growing copies to
//! a new allocation, and the views keep the old one alive.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use arrow::buffer::{Buffer, ScalarBuffer};
use arrow::datatypes::ArrowNativeType;

pub(crate) struct AppendVec<T: ArrowNativeType> {
    /// Only owns the memory: its length stays zero and nothing reads through it.
    allocation: Arc<Vec<T>>,
    start: NonNull<T>,
    len: usize,
}

// SAFETY: `start` points into `allocation`, and is written through only with `&mut self`.
unsafe impl<T: ArrowNativeType> Send for AppendVec<T> {}
// SAFETY: as above.
unsafe impl<T: ArrowNativeType> Sync for AppendVec<T> {}

impl<T: ArrowNativeType> Default for AppendVec<T> {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl<T: ArrowNativeType> AppendVec<T> {
    pub fn with_capacity(capacity: usize) -> Self {
        let mut allocation = Vec::with_capacity(capacity);
        let start = NonNull::new(allocation.as_mut_ptr()).expect("a Vec's pointer is never null");
        Self { allocation: Arc::new(allocation), start, len: 0 }
    }

    #[inline]
    pub fn extend(&mut self, values: &[T]) {
        if values.len() > self.allocation.capacity() - self.len {
            self.grow(values.len());
        }
        // SAFETY: there is room past `len`, and no view or borrow covers it.
        unsafe { self.start.add(self.len).as_ptr().copy_from_nonoverlapping(values.as_ptr(), values.len()) };
        self.len += values.len();
    }

    #[cold]
    fn grow(&mut self, more: usize) {
        let mut grown = Self::with_capacity((self.len + more).max(self.len * 2));
        grown.extend(self);
        *self = grown;
    }

    /// What has been written so far.
    pub fn freeze(&self) -> ScalarBuffer<T> {
        let owner = Arc::new(std::panic::AssertUnwindSafe(self.allocation.clone()));
        // SAFETY: the first `len` values are initialised and never written again, and `owner` keeps them allocated.
        unsafe { Buffer::from_custom_allocation(self.start.cast(), size_of_val(&**self), owner) }.into()
    }

    pub fn heap_bytes(&self) -> usize {
        self.allocation.capacity() * size_of::<T>()
    }
}

impl<T: ArrowNativeType> std::ops::Deref for AppendVec<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the first `len` values are initialised.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn views_outlive_growth_and_the_vector() {
        let mut vector = AppendVec::<u64>::default();
        let mut views = vec![vector.freeze()];
        for value in 0..100 {
            vector.extend(&[value]);
            views.push(vector.freeze());
        }
        drop(vector);
        for (len, view) in views.iter().enumerate() {
            assert!(view.iter().copied().eq(0..len as u64));
        }
    }
}
