//! When alerts fire, and where they go.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::Deserialize;

use super::values;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a section, [alerts]")]
pub(crate) struct AlertsConfig {
    /// It often holds a secret.
    pub(crate) webhook: Option<String>,
    #[serde(deserialize_with = "values::duration")]
    pub(crate) interval: Option<Duration>,
    #[serde(deserialize_with = "values::duration")]
    pub(crate) window: Option<Duration>,
    #[serde(deserialize_with = "values::share")]
    pub(crate) max_redis_memory: Option<f64>,
    #[serde(deserialize_with = "values::count")]
    pub(crate) max_redis_keys: Option<NonZeroU32>,
    #[serde(deserialize_with = "values::share")]
    pub(crate) min_hit_rate: Option<f64>,
    #[serde(deserialize_with = "values::duration")]
    pub(crate) max_lag: Option<Duration>,
    #[serde(deserialize_with = "values::duration")]
    pub(crate) max_queue_age: Option<Duration>,
}

impl AlertsConfig {
    /// Finds a setting that cannot work, and returns its name and the fix.
    pub(super) fn check(&self) -> Result<(), (&'static str, &'static str)> {
        let is_http =
            |url: &String| url::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        if !self.webhook.iter().all(is_http) {
            return Err(("webhook", "the webhook must be a URL that starts with http:// or https://"));
        }
        if self.interval.is_some_and(|interval| interval < Duration::from_millis(100)) {
            return Err(("interval", "the alerts' interval must be at least 100ms"));
        }
        Ok(())
    }
}
