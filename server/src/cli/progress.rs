//! One line on standard error that shows how far a long command has come, if a person is watching.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_millis(200);
const CLEAR_LINE: &str = "\r\x1b[K";

/// The line is cleared on drop.
pub struct Progress {
    /// `None` if standard error is no terminal.
    due: Option<Instant>,
}

impl Progress {
    pub fn start() -> Self {
        Self { due: io::stderr().is_terminal().then(Instant::now) }
    }

    pub fn update(&mut self, line: impl FnOnce() -> String) {
        if self.due.is_some_and(|due| Instant::now() >= due) {
            self.show(&line());
        }
    }

    pub fn show(&mut self, line: &str) {
        if let Some(due) = &mut self.due {
            *due = Instant::now() + PERIOD;
            eprint!("{CLEAR_LINE}{line}");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.show("");
    }
}
