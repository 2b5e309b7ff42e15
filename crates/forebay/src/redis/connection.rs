//! Opens connections: TCP, TLS, the login, and a subscription if one is wanted.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::{MultiplexedConnection, SendError};
use redis::{
    AsyncConnectionConfig, ProtocolVersion, PushInfo, PushKind, RedisConnectionInfo, RedisError, Value,
};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio_rustls::TlsConnector;

use super::topology::Server;
use super::url::{Address, Mode, Target};
use super::{failure, tls};
use crate::Error;

/// How many commands may wait to be written to one connection before their callers wait too.
const SEND_QUEUE: usize = 1024;

/// Hears the messages of one channel, and `None` when a connection closed and some may have been missed.
#[derive(Clone)]
pub(crate) struct Listener {
    pub channel: Vec<u8>,
    pub hear: Arc<Hear>,
}

type Hear = dyn Fn(Option<&[u8]>) + Send + Sync;

#[derive(Clone)]
pub(super) enum Purpose {
    /// Commands to a primary.
    Data,
    Listening(Listener),
    /// Asking a sentinel, or any node of a cluster, where the primaries are.
    Discovery,
}

pub(super) struct Connection {
    pub wire: MultiplexedConnection,
    pub serial: u64,
    /// The digest of the replication id that was last read on this connection.
    pub id: AtomicU64,
    driver: JoinHandle<()>,
}

impl Connection {
    pub(super) fn is_closed(&self) -> bool {
        self.driver.is_finished()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

/// What all the lanes of a deployment share.
pub(super) struct Dialer {
    pub target: Target,
    pub timeout: Duration,
    tls: Option<TlsConnector>,
    serials: AtomicU64,
    servers: Mutex<HashMap<Address, Weak<Server>>>,
}

impl Dialer {
    pub(super) fn new(target: Target, timeout: Duration) -> Result<Self, Error> {
        let tls = target.tls.as_ref().map(tls::connector).transpose()?;
        Ok(Self { target, timeout, tls, serials: AtomicU64::new(0), servers: Mutex::default() })
    }

    /// The one record of the server at `address`.
    pub(super) fn server(&self, address: &Address) -> Arc<Server> {
        let mut servers = self.servers.lock();
        servers.get(address).and_then(Weak::upgrade).unwrap_or_else(|| {
            let server = Arc::new(Server::new(address.clone()));
            servers.retain(|_, server| server.strong_count() > 0);
            servers.insert(address.clone(), Arc::downgrade(&server));
            server
        })
    }

    pub(super) async fn dial(&self, address: &Address, purpose: &Purpose) -> Result<Connection, Error> {
        let unreachable = |cause| failure(format!("cannot connect to Redis at {address}: {cause}"));
        let tcp = TcpStream::connect((&*address.host, address.port)).await.map_err(unreachable)?;
        tcp.set_nodelay(true).map_err(unreachable)?;
        let Some(tls) = &self.tls else { return self.log_in(tcp, address, purpose).await };
        let name =
            ServerName::try_from(address.host.to_string()).map_err(|cause| untrusted(address, cause))?;
        let stream = tls.connect(name, tcp).await.map_err(|cause| match cause.kind() {
            std::io::ErrorKind::InvalidData => untrusted(address, cause),
            _ => unreachable(cause),
        })?;
        self.log_in(stream, address, purpose).await
    }

    async fn log_in(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        address: &Address,
        purpose: &Purpose,
    ) -> Result<Connection, Error> {
        let mut settings = self.settings(purpose);
        let mut config =
            AsyncConnectionConfig::new().set_response_timeout(None).set_pipeline_buffer_size(SEND_QUEUE);
        if let Purpose::Listening(Listener { hear, .. }) = purpose {
            let hear = hear.clone();
            settings = settings.set_protocol(ProtocolVersion::RESP3);
            config = config.set_push_sender(move |push: PushInfo| {
                match (push.kind, push.data.get(1)) {
                    (PushKind::Message, Some(Value::BulkString(message))) => hear(Some(message)),
                    (PushKind::Disconnection, _) => hear(None),
                    _ => {}
                }
                Ok::<(), SendError>(())
            });
        }
        let (wire, driver) = MultiplexedConnection::new_with_config(&settings, stream, config)
            .await
            .map_err(|cause| describe(address, &cause))?;
        let serial = self.serials.fetch_add(1, Relaxed);
        let mut connection = Connection { wire, serial, id: AtomicU64::new(0), driver: tokio::spawn(driver) };
        if let Purpose::Listening(Listener { channel, .. }) = purpose {
            match connection.wire.subscribe(channel).await {
                Err(cause) if cause.code() == Some("NOPERM") => tracing::warn!(
                    "Redis at {address} does not let this user subscribe, so waiters for a lock can be a second \
                     late: allow the channels of the namespace, as in ACL SETUSER name &namespace:*"
                ),
                result => result.map_err(|cause| describe(address, &cause))?,
            }
        }
        Ok(connection)
    }

    fn settings(&self, purpose: &Purpose) -> RedisConnectionInfo {
        let target = &self.target;
        let (login, database) = match (purpose, &target.mode) {
            (Purpose::Discovery, Mode::Sentinel { .. }) => (&target.sentinel_login, 0),
            _ => (&target.login, target.database),
        };
        let mut settings = RedisConnectionInfo::default().set_db(database.into()).set_skip_set_lib_name();
        if let Some(user) = &login.user {
            settings = settings.set_username(user);
        }
        if let Some(password) = &login.password {
            settings = settings.set_password(password);
        }
        settings
    }
}

fn untrusted(address: &Address, cause: impl Display) -> Error {
    Error::config(format!(
        "TLS to Redis at {address} failed: {cause}. Name a private CA in the URL with ?ca=FILE, and a client \
         certificate with cert=FILE&key=FILE"
    ))
}

/// Puts a failure of the client or a refusal by the server in our words.
pub(super) fn describe(address: &Address, cause: &RedisError) -> Error {
    let text = match (cause.code(), cause.detail()) {
        (Some(code), Some(detail)) => format!("{code} {detail}"),
        _ => cause.to_string(),
    };
    // Redis quotes the arguments of a command that it does not know, and those of AUTH are secret.
    let text = text.split(", with args").next().unwrap_or_default();
    let passing = ["max number of clients", "BUSY", "LOADING"].iter().any(|sign| text.contains(sign));
    let login = cause.kind() == redis::ErrorKind::AuthenticationFailed
        || matches!(cause.code(), Some("NOAUTH" | "WRONGPASS"));
    if login && !passing {
        Error::config(format!(
            "Redis at {address} refused the login: check the user and password in the URL, or sentinel_password \
             for a sentinel ({text})"
        ))
    } else if matches!(cause.code(), Some("NOPERM" | "DENIED")) {
        Error::config(format!("Redis at {address} denied access: {text}"))
    } else if text.contains("DB index") {
        Error::config(format!(
            "Redis at {address} has no such database: check the database number in the URL"
        ))
    } else if text.contains("SELECT is not allowed in cluster") {
        Error::config(format!("Redis at {address} is a node of a cluster: use a redis+cluster:// URL"))
    } else if text.contains("received fatal alert") {
        untrusted(address, text)
    } else {
        failure(format!("Redis at {address} failed: {text}"))
    }
}
