//! Tests that need promtool or Chromium, which CI runs: `scripts/test --test server tools:: -- --ignored`.

mod browser;
mod dashboard;
mod prometheus;
