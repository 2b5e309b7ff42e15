//! What a command shows.

use std::fmt::Display;
use std::io::Write;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Prints a line. A reader that has gone, as `head` does, is no reason to stop.
pub(super) fn say(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

/// Shows a count of keys and its rate, if standard error is a terminal.
pub(super) fn progress(what: String) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg}: {human_pos} keys, {per_sec:0}, {elapsed}");
    let bar = ProgressBar::new_spinner().with_style(style.expect("a valid template"));
    bar.enable_steady_tick(Duration::from_millis(100));
    bar.with_message(what).with_finish(ProgressFinish::AndClear)
}

/// Makes a count into a bar that fills.
pub(super) fn set_total(bar: &ProgressBar, keys: u64) {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len} keys, {eta} left");
    bar.set_length(keys);
    bar.set_style(style.expect("a valid template"));
}
