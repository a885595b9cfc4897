//! Steps through a document's tokens. The index needs only their text, and can often guess the next key, which
//! makes this about three times as fast as a general parser.

use std::borrow::Cow;

use jiter::Jiter;

/// Each method gives `None` where the text is not JSON.
pub(super) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    /// The next byte that is not white space.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        if *self.0.first()? <= b' ' {
            self.0 = self.0.trim_ascii_start();
        }
        self.0.first().copied()
    }

    #[inline(always)]
    pub fn next(&mut self) -> Option<u8> {
        self.peek()?;
        self.0.split_off_first().copied()
    }

    #[inline(always)]
    pub fn skip(&mut self, byte: u8) -> bool {
        self.peek() == Some(byte) && self.0.split_off_first().is_some()
    }

    /// Steps over `text` if it comes next.
    #[inline(always)]
    pub fn skip_exactly(&mut self, text: &[u8]) -> bool {
        // Keys are short, so a loop beats a call to `memcmp`.
        let is_next = self.0.len() >= text.len() && text.iter().zip(self.0).all(|(a, b)| a == b);
        is_next && self.0.split_off(..text.len()).is_some()
    }

    /// The content of the string that comes next.
    #[inline(always)]
    pub fn string(&mut self) -> Option<Cow<'a, [u8]>> {
        let content = self.0.strip_prefix(b"\"")?;
        let end = content.iter().position(|&byte| byte == b'"' || byte == b'\\')?;
        if content[end] == b'\\' {
            return self.escaped_string().map(Cow::Owned);
        }
        self.0 = &content[end + 1..];
        Some(Cow::Borrowed(&content[..end]))
    }

    #[cold]
    fn escaped_string(&mut self) -> Option<Vec<u8>> {
        let mut json = Jiter::new(self.0);
        let content = json.next_str().ok()?.as_bytes().to_vec();
        self.0 = &self.0[json.current_index()..];
        Some(content)
    }

    /// The number, `true`, `false` or `null` that comes next.
    #[inline(always)]
    pub fn word(&mut self) -> Option<&'a [u8]> {
        let is_number = matches!(self.0.first()?, b'-' | b'0'..=b'9');
        let belongs = |byte: &&u8| match is_number {
            true => matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E'),
            false => byte.is_ascii_lowercase(),
        };
        let word = self.0.split_off(..self.0.iter().take_while(belongs).count())?;
        (is_number || matches!(word, b"true" | b"false" | b"null")).then_some(word)
    }
}
