//! Posts alerts, in order. The URL may hold a secret, so no message names it.

use std::collections::VecDeque;
use std::time::Duration;

use forebay::Error;
use parking_lot::Mutex;
use reqwest::redirect::Policy;
use reqwest::{Client, StatusCode};
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::sleep;

/// Past this the oldest event is dropped, since the newest say how things stand.
const MAX_WAITING: usize = 256;
const TIMEOUT: Duration = Duration::from_secs(10);
/// The pause doubles after each, so an event is tried for about four minutes.
const ATTEMPTS: u32 = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Webhook {
    client: Client,
    url: reqwest::Url,
    waiting: Mutex<VecDeque<Value>>,
    arrival: Notify,
}

impl Webhook {
    pub(super) fn new(url: &str) -> Result<Self, Error> {
        let url: reqwest::Url = url.parse().map_err(Error::config)?;
        #[allow(deprecated, reason = "ring builds with no tool beyond a C compiler")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // A redirect would turn the POST into a GET, which succeeds and delivers nothing.
        let mut client = Client::builder().timeout(TIMEOUT).redirect(Policy::none());
        if url.scheme() == "http" {
            // It then works on a machine that has no root certificates.
            client = client.tls_certs_only([]);
        }
        let client = client
            .build()
            .map_err(|error| Error::config(format!("cannot set up the webhook: {}", explain(error))))?;
        Ok(Self { client, url, waiting: Mutex::default(), arrival: Notify::new() })
    }

    pub(super) fn push(&self, payload: Value) {
        let mut waiting = self.waiting.lock();
        if waiting.len() == MAX_WAITING {
            waiting.pop_front();
            tracing::warn!("the webhook is {MAX_WAITING} alerts behind, so the oldest was dropped");
        }
        waiting.push_back(payload);
        self.arrival.notify_one();
    }

    /// Never ends.
    pub(super) async fn deliver(&self) {
        loop {
            let next = self.waiting.lock().pop_front();
            match next {
                Some(payload) => self.persist(&payload).await,
                None => self.arrival.notified().await,
            }
        }
    }

    async fn persist(&self, payload: &Value) {
        for attempt in 0..ATTEMPTS {
            let (cause, may_pass) = match self.client.post(self.url.clone()).json(payload).send().await {
                Ok(response) if response.status().is_success() => return,
                Ok(response) => (format!("it answered {}", response.status()), is_passing(response.status())),
                Err(error) => (explain(error), true),
            };
            if !may_pass || attempt + 1 == ATTEMPTS {
                return tracing::error!("an alert did not reach the webhook: {cause}");
            }
            if attempt == 0 {
                tracing::warn!("the webhook failed, and will be tried again: {cause}");
            }
            sleep(FIRST_PAUSE * (1 << attempt)).await;
        }
    }
}

fn is_passing(status: StatusCode) -> bool {
    status.is_server_error() || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
}

fn explain(error: reqwest::Error) -> String {
    format!("{:#}", anyhow::Error::new(error.without_url()))
}
