//! One lane's connection to one server, replaced whenever it closes, times out or leads to a former primary.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use redis::{Cmd, InfoDict, Pipeline, RedisResult, ServerError, Value};
use tokio::time::{Instant, timeout_at};
use xxhash_rust::xxh3::xxh3_64;

use super::call::{Primary, parse};
use super::connection::{Connection, Dialer, Purpose, describe};
use super::failure;
use super::paced::Paced;
use super::topology::Server;
use super::url::{Address, Mode};
use crate::Error;
use crate::clock::{self, Millis};

/// A replica acknowledges once a second. One that has been silent for longer than this is not waited for.
const MAX_REPLICA_LAG_SECONDS: u64 = 2;

pub(super) struct Channel {
    pub server: Arc<Server>,
    dialer: Arc<Dialer>,
    purpose: Purpose,
    timeout: Duration,
    current: ArcSwapOption<Connection>,
    dialing: Paced<Arc<Connection>>,
}

impl Channel {
    pub(super) fn new(dialer: Arc<Dialer>, address: &Address, purpose: Purpose, timeout: Duration) -> Self {
        let server = dialer.server(address);
        Self { server, dialer, purpose, timeout, current: ArcSwapOption::empty(), dialing: Paced::new() }
    }

    pub(super) fn address(&self) -> &Address {
        &self.server.address
    }

    pub(super) fn is_down(&self) -> bool {
        self.dialing.failure().is_some()
    }

    pub(super) async fn connection(self: &Arc<Self>, deadline: Instant) -> Result<Arc<Connection>, Error> {
        if let Some(connection) = self.usable() {
            return Ok(connection);
        }
        let dialed = Box::pin(timeout_at(deadline, self.dialing.get(self.clone().dial())));
        dialed.await.unwrap_or_else(|_| Err(self.silence(self.timeout)))
    }

    pub(super) fn primary(&self, connection: &Connection) -> Primary {
        Primary {
            id: connection.id.load(Relaxed),
            replicas: self.server.replicas.load(Relaxed),
            connection: connection.serial,
            clock_offset: self.server.clock_offset.load(Relaxed),
        }
    }

    /// A refusal by the server comes back as a value.
    pub(super) async fn send(
        &self,
        on: &Arc<Connection>,
        command: &Cmd,
        deadline: Instant,
    ) -> Result<Value, Error> {
        self.exchange(on, deadline, Box::pin(on.wire.clone().send_packed_command(command))).await
    }

    pub(super) async fn send_all(
        &self,
        on: &Arc<Connection>,
        commands: &Pipeline,
        deadline: Instant,
    ) -> Result<Vec<Value>, Error> {
        self.exchange(
            on,
            deadline,
            Box::pin(on.wire.clone().send_packed_commands(commands, 0, commands.len())),
        )
        .await
    }

    /// Connects if need be, sends the commands, and fails if any is refused.
    pub(super) async fn query<T: redis::FromRedisValue>(
        self: &Arc<Self>,
        commands: &Pipeline,
    ) -> Result<T, Error> {
        let deadline = Instant::now() + self.timeout;
        let connection = self.connection(deadline).await?;
        self.accepted(self.send_all(&connection, commands, deadline).await?)
    }

    /// Makes sure that the server is a primary, and reads its replication id and clock again.
    pub(super) async fn refresh(self: &Arc<Self>) -> Result<(), Error> {
        let Some(connection) = self.usable() else {
            return self.dialing.insist(self.clone().dial()).await.map(drop);
        };
        let checked = self.check(&connection, Instant::now() + self.timeout).await;
        checked.inspect_err(|error| self.retire(&connection, Some(error)))
    }

    pub(super) fn refusal(&self, refusal: ServerError) -> Error {
        describe(self.address(), &refusal.into())
    }

    /// Makes every lane connect anew, and so check the server's role, before it sends anything more.
    pub(super) fn distrust(&self) {
        self.server.id.store(0, Relaxed);
    }

    /// A connection that read another id than the latest may lead to a server that has since lost the address.
    fn usable(&self) -> Option<Arc<Connection>> {
        self.current.load_full().filter(|connection| {
            let current = connection.id.load(Relaxed) == self.server.id.load(Relaxed);
            !connection.is_closed() && (current || matches!(self.purpose, Purpose::Discovery))
        })
    }

    async fn dial(self: Arc<Self>) -> Result<Arc<Connection>, Error> {
        if let Some(connection) = self.usable() {
            return Ok(connection);
        }
        self.current.store(None);
        let deadline = Instant::now() + self.dialer.timeout;
        let dialed = timeout_at(deadline, self.dialer.dial(self.address(), &self.purpose)).await;
        let connection = Arc::new(dialed.map_err(|_| self.silence(self.dialer.timeout))??);
        if !matches!(self.purpose, Purpose::Discovery) {
            self.check(&connection, deadline).await?;
        }
        self.current.store(Some(connection.clone()));
        Ok(connection)
    }

    async fn check(&self, connection: &Arc<Connection>, deadline: Instant) -> Result<(), Error> {
        let mut commands = redis::pipe();
        commands.cmd("INFO").arg("server").cmd("INFO").arg("replication").cmd("TIME");
        let mut replies = self.send_all(connection, &commands, deadline).await?;
        let rest = replies.split_off(1);
        self.check_mode(&self.accepted::<(InfoDict,)>(replies)?.0)?;
        let (replication, (seconds, micros)): (InfoDict, (Millis, Millis)) = self.accepted(rest)?;
        let id = self.replication_id(&replication).inspect_err(|_| self.distrust())?;
        self.server.clock_offset.store(seconds * 1000 + micros / 1000 - clock::now(), Relaxed);
        self.server.replicas.store(live_replicas(&replication), Relaxed);
        connection.id.store(id, Relaxed);
        self.server.id.store(id, Relaxed);
        Ok(())
    }

    fn check_mode(&self, server: &InfoDict) -> Result<(), Error> {
        let mode: Option<String> = server.get("redis_mode").or_else(|| server.get("server_mode"));
        let advice = match (mode.as_deref(), &self.dialer.target.mode) {
            (Some("sentinel"), _) => "a sentinel: use a URL like redis+sentinel://host:port/mymaster",
            (Some("cluster"), Mode::Single) => "a node of a cluster: use a redis+cluster:// URL",
            _ => return Ok(()),
        };
        Err(Error::config(format!("Redis at {} is {advice}", self.address())))
    }

    fn replication_id(&self, replication: &InfoDict) -> Result<u64, Error> {
        let address = self.address();
        let field = |name| replication.get::<String>(name);
        match (field("role").as_deref(), field("master_replid")) {
            (Some("master"), Some(id)) => Ok(xxh3_64(id.as_bytes()).max(1)),
            (Some("master") | None, _) => Err(Error::config(format!(
                "Redis at {address} does not report its role and master_replid in INFO, so a failover could not be \
                 noticed: connect to Redis or Valkey itself, not through a proxy"
            ))),
            _ if self.dialer.target.mode == Mode::Single => Err(Error::config(format!(
                "Redis at {address} is a replica: use the address of its primary, or a redis+sentinel:// URL"
            ))),
            _ => Err(failure(format!("Redis at {address} is no longer a primary"))),
        }
    }

    fn accepted<T: redis::FromRedisValue>(&self, replies: Vec<Value>) -> Result<T, Error> {
        parse(Value::Array(replies).extract_error().map_err(|cause| describe(self.address(), &cause))?)
    }

    /// The request is boxed because it takes a kilobyte, which each future above it would hold and move twice.
    async fn exchange<T>(
        &self,
        connection: &Arc<Connection>,
        deadline: Instant,
        request: Pin<Box<impl Future<Output = RedisResult<T>>>>,
    ) -> Result<T, Error> {
        let sent = clock::now();
        match timeout_at(deadline, request).await {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(cause)) => {
                self.retire(connection, None);
                Err(describe(self.address(), &cause))
            }
            Err(_) => {
                let error = self.silence(self.timeout);
                // A call that spent its time elsewhere, on redirects say, proves nothing about this server.
                if clock::now() - sent >= clock::millis(self.timeout) / 2 {
                    self.retire(connection, Some(&error));
                }
                Err(error)
            }
        }
    }

    /// Stops using `connection`. With an `outage`, calls fail at once until a new one has been made.
    fn retire(&self, connection: &Arc<Connection>, outage: Option<&Error>) {
        let before = self.current.compare_and_swap(connection, None);
        if let Some(error) = outage
            && before.as_ref().is_some_and(|before| Arc::ptr_eq(before, connection))
        {
            self.dialing.fail(error.clone());
        }
    }

    fn silence(&self, waited: Duration) -> Error {
        failure(format!("Redis at {} did not answer within {waited:?}", self.address()))
    }
}

/// Counts the lines like `slave0:ip=10.0.0.2,port=6379,state=online,offset=1,lag=0`.
fn live_replicas(replication: &InfoDict) -> u32 {
    let lines = (0..).map_while(|index| replication.get::<String>(&format!("slave{index}")));
    let lag = |line: &str| line.split(',').find_map(|field| field.strip_prefix("lag=")?.parse::<u64>().ok());
    lines.filter(|line| line.contains("state=online") && lag(line) <= Some(MAX_REPLICA_LAG_SECONDS)).count()
        as u32
}
