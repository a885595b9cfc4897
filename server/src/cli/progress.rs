//! Shows how far a long command has come, on standard error if that is a terminal. A bar is cleared on drop.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

const PERIOD: Duration = Duration::from_millis(100);

/// For work that tells nothing until it is done.
pub fn waiting(doing: &'static str) -> ProgressBar {
    start(None, doing, "{spinner} {msg} {elapsed}")
}

pub fn during<T>(doing: &'static str, work: impl FnOnce() -> T) -> T {
    let _progress = waiting(doing);
    work()
}

/// `total` is `None` where the size is not known.
pub fn bytes(doing: &'static str, total: Option<u64>) -> ProgressBar {
    match total {
        Some(_) => {
            start(total, doing, "{spinner} {msg} {wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left")
        }
        None => start(total, doing, "{spinner} {msg} {bytes}, {bytes_per_sec}"),
    }
}

pub fn rows(doing: &'static str) -> ProgressBar {
    start(None, doing, "{spinner} {msg} {human_pos} rows in {elapsed}")
}

/// Its length is set once it is known.
pub fn segments(doing: &'static str) -> ProgressBar {
    start(Some(1), doing, "{spinner} {msg} {wide_bar} {pos} of {len} segments")
}

fn start(length: Option<u64>, doing: &'static str, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style).with_message(doing);
    bar.enable_steady_tick(PERIOD);
    bar
}
