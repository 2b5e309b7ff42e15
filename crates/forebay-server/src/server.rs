//! A node's life: listen, warm up, serve, and stop without cutting a reply short.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use forebay::Error;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::listener::Listener;
use crate::monitor::Monitor;
use crate::service::Service;
use crate::{Config, http, resp};

const DEFAULT_RESP: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 6380);
const DEFAULT_HTTP: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8380);
const FIRST_SYNC: Duration = Duration::from_secs(2);
/// How long requests under way may take to finish. It is well inside the 30 s that Kubernetes allows.
const GRACE: Duration = Duration::from_secs(10);

/// A node that is connected and listening. Clients wait until it [runs](Self::run).
pub struct Server {
    config: Config,
    pub(crate) monitor: Arc<Monitor>,
    resp: Listener,
    http: Listener,
}

impl Server {
    /// Checks the config, takes both ports, and connects to the database and Redis.
    pub async fn open(config: Config) -> Result<Self, Error> {
        Self::check(&config)?;
        let resp = Listener::bind(&config, "resp", config.resp.unwrap_or(DEFAULT_RESP))?;
        let http = Listener::bind(&config, "http", config.http.unwrap_or(DEFAULT_HTTP))?;
        let service = Arc::new(Service::open(&config).await?);
        if let Err(fault) = service.check(&config).await {
            service.close().await;
            return Err(fault);
        }
        // Rows read before the follower has started would be cleared when it does. An outage must not stop the start.
        let _ = timeout(FIRST_SYNC, service.sync()).await;
        let monitor = Arc::new(Monitor::new(&config, service).await?);
        Ok(Self { config, monitor, resp, http })
    }

    /// The checks that need no server.
    pub(crate) fn check(config: &Config) -> Result<(), Error> {
        config.check()?;
        Listener::check(config, "resp", config.resp.unwrap_or(DEFAULT_RESP))?;
        Listener::check(config, "http", config.http.unwrap_or(DEFAULT_HTTP))
    }

    /// Where it speaks the Redis protocol.
    pub fn resp_address(&self) -> SocketAddr {
        self.resp.address
    }

    /// Where it speaks HTTP.
    pub fn http_address(&self) -> SocketAddr {
        self.http.address
    }

    /// Serves until `shutdown` completes, and then finishes the requests under way.
    ///
    /// It fails if a `warm` or `pin` query of the config turns out to be wrong.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        let (config, service) = (&self.config, &self.monitor.service);
        let monitor = self.monitor.run(config, self.http.address.port());
        let (stop, tasks) = (CancellationToken::new(), TaskTracker::new());
        let api = http::Api::new(self.monitor.clone());
        // A token of its own for each connection, or they would all take one lock for each request.
        let resp = self.resp.accept(&tasks, resp::TOO_MANY_CLIENTS, |stream, id| {
            resp::serve(stream, service.clone(), id, stop.child_token())
        });
        let http = self.http.accept(&tasks, http::TOO_MANY_CLIENTS, |stream, _| {
            api.clone().serve(stream, stop.child_token())
        });
        let outcome = tokio::select! {
            () = shutdown => Ok(()),
            Err(error) = service.warm_up(config) => Err(error),
            _ = async { tokio::join!(resp, http, monitor) } => Ok(()),
        };
        tracing::info!("stopping");
        stop.cancel();
        tasks.close();
        if timeout(GRACE, tasks.wait()).await.is_err() {
            tracing::warn!(connections = tasks.len(), "some requests were still unfinished after {GRACE:?}");
        }
        service.close().await;
        outcome
    }
}
