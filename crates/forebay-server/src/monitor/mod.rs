//! Watches a node: checks its servers now and then, raises alerts, and has the figures for metrics and the dashboard.
//!
//! Only the periodic check talks to the servers, so no number of scrapes or open dashboards adds to their load.

mod alerts;
mod metrics;
mod rules;
mod webhook;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use forebay::{Error, RedisHealth, Stats};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::{sleep, timeout};

use self::alerts::{Alert, Alerts};
use self::rules::Rules;
use self::webhook::Webhook;
use crate::Config;
use crate::service::Service;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(2);
const DEFAULT_PATIENCE: Duration = Duration::from_secs(3);

pub(crate) struct Monitor {
    pub(crate) service: Arc<Service>,
    /// A line for the top of the dashboard.
    pub(crate) notice: OnceLock<&'static str>,
    started: Instant,
    /// How long the database may take to answer a check.
    patience: Duration,
    servers: Mutex<Servers>,
    alerts: Mutex<Alerts>,
    webhook: Option<Webhook>,
}

/// What the latest check found.
#[derive(Clone, Debug, Serialize)]
struct Servers {
    database_fault: Option<String>,
    redis: Vec<RedisHealth>,
}

/// All that is known of a node at one moment.
#[derive(Debug, Serialize)]
pub(crate) struct Status {
    version: &'static str,
    namespace: String,
    notice: Option<&'static str>,
    uptime_seconds: f64,
    ready: bool,
    tasks: usize,
    client_memory_bytes: usize,
    client_memory_budget: usize,
    client_memory_refusals: u64,
    alerts: Vec<Alert>,
    #[serde(flatten)]
    servers: Servers,
    /// The caches that hold one value and take no key.
    keyless: Vec<String>,
    stats: Stats,
}

impl Monitor {
    pub(crate) async fn new(config: &Config, service: Arc<Service>) -> Result<Self, Error> {
        let webhook = config.alerts.webhook.as_deref().map(Webhook::new).transpose();
        let servers = Servers { database_fault: None, redis: service.redis_health().await };
        Ok(Self {
            service,
            notice: OnceLock::new(),
            started: Instant::now(),
            patience: config.origin.timeout.unwrap_or(DEFAULT_PATIENCE),
            servers: Mutex::new(servers),
            alerts: Mutex::default(),
            webhook: webhook.map_err(|error| config.blame(&["alerts", "webhook"], error))?,
        })
    }

    pub(crate) fn status(&self) -> Status {
        let service = &self.service;
        let is_keyless = |name: &&str| service.cache(name.as_bytes()).is_ok_and(|cache| cache.keyless);
        let (alerts, servers) = (self.alerts.lock().firing(), self.servers.lock().clone());
        Status {
            version: env!("CARGO_PKG_VERSION"),
            namespace: service.namespace.clone(),
            notice: self.notice.get().copied(),
            uptime_seconds: self.started.elapsed().as_secs_f64(),
            ready: service.is_ready(),
            tasks: tokio::runtime::Handle::current().metrics().num_alive_tasks(),
            client_memory_bytes: service.budget.used(),
            client_memory_budget: service.budget.limit,
            client_memory_refusals: service.budget.refusals(),
            alerts,
            servers,
            keyless: service.cache_names().into_iter().filter(is_keyless).map(str::to_owned).collect(),
            stats: service.stats(),
        }
    }

    /// Never ends. The host's name and `port` tell the webhook which node speaks.
    pub(crate) async fn run(&self, config: &Config, port: u16) {
        let node = &format!("{}:{port}", rustix::system::uname().nodename().to_string_lossy());
        let checks = async {
            let mut rules = Rules::new(config);
            loop {
                let conditions = rules.apply(&self.status(), Instant::now());
                let events = self.alerts.lock().update(conditions, Timestamp::now());
                for event in events {
                    event.log();
                    if let Some(webhook) = &self.webhook {
                        webhook.push(event.payload(&self.service.namespace, node));
                    }
                }
                sleep(config.alerts.interval.unwrap_or(DEFAULT_INTERVAL)).await;
                let servers = self.check_servers().await;
                *self.servers.lock() = servers;
            }
        };
        match &self.webhook {
            Some(webhook) => tokio::join!(checks, webhook.deliver()).0,
            None => checks.await,
        }
    }

    async fn check_servers(&self) -> Servers {
        let (database, redis) = tokio::join!(
            timeout(self.patience, self.service.database_version()),
            self.service.redis_health()
        );
        let database_fault = match database {
            Ok(answer) => answer.err().map(|error| error.to_string()),
            Err(_) => Some(format!("no answer within {:?}", self.patience)),
        };
        Servers { database_fault, redis }
    }
}
