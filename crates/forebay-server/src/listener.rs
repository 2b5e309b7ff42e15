//! A port: who may reach it, and how many at once.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use forebay::Error;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use crate::Config;

const DEFAULT_MAX_CONNECTIONS: usize = 10_000;
/// Room for a whole pool of clients that connect at once. The system may lower it.
const BACKLOG: u32 = 4096;
/// How many clients past the limit are being told so at once. Any more are just closed.
const MAX_REFUSALS: usize = 128;
/// What the system takes for a client that is not reading. Left to itself it takes megabytes for each.
#[cfg(target_os = "linux")]
const MAX_UNSENT_BYTES: u32 = 128 << 10;

pub(crate) struct Listener {
    socket: TcpListener,
    pub(crate) address: SocketAddr,
    slots: Arc<Semaphore>,
    client_timeout: Duration,
}

impl Listener {
    /// Checks that `address`, which is the value of the setting `key`, is safe to listen on.
    pub(crate) fn check(config: &Config, key: &str, address: SocketAddr) -> Result<(), Error> {
        if config.token.is_none() && !address.ip().to_canonical().is_loopback() {
            let fix = "set `token` or FOREBAY_TOKEN, or listen on 127.0.0.1";
            return Err(
                config.blame(&[key], format!("{address} is beyond loopback, and needs a token: {fix}"))
            );
        }
        Ok(())
    }

    /// Listens on an address that has been checked.
    pub(crate) fn bind(config: &Config, key: &str, address: SocketAddr) -> Result<Self, Error> {
        let (socket, address) = listen(address).map_err(|cause| {
            let cause = match cause.kind() {
                io::ErrorKind::AddrInUse => "the port is in use, perhaps by another forebay".to_owned(),
                _ => cause.to_string(),
            };
            let fix = format!("Choose another address with --{key} (127.0.0.1:0 takes any free port)");
            config.blame(&[key], format!("cannot listen on {address}: {cause}. {fix}"))
        })?;
        let slots = config.max_connections.map_or(DEFAULT_MAX_CONNECTIONS, usize::from);
        let slots = Arc::new(Semaphore::new(slots.min(Semaphore::MAX_PERMITS)));
        Ok(Self { socket, address, slots, client_timeout: config.client_timeout() })
    }

    /// Runs `serve` in a task for each client, with a number of its own. Clients past the limit are sent `refusal`.
    pub(crate) async fn accept<F>(
        self,
        tasks: &TaskTracker,
        refusal: &'static str,
        serve: impl Fn(TcpStream, u64) -> F,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        let refusals = Arc::new(Semaphore::new(MAX_REFUSALS));
        for id in 1.. {
            let mut stream = self.next_client().await;
            if let Ok(slot) = self.slots.clone().try_acquire_owned() {
                let connection = serve(stream, id);
                tasks.spawn(async move {
                    connection.await;
                    drop(slot);
                });
            } else if let Ok(slot) = refusals.clone().try_acquire_owned() {
                tasks.spawn(async move {
                    let _ = stream.write_all(refusal.as_bytes()).await;
                    linger(stream).await;
                    drop(slot);
                });
            }
        }
    }

    async fn next_client(&self) -> TcpStream {
        let mut failing = false;
        loop {
            match self.socket.accept().await {
                Ok((stream, _)) if self.tune(&stream).is_ok() => return stream,
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!(address = %self.address, %error, "cannot accept clients: check `ulimit -n`");
                    }
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    /// Has the system drop a client that vanished, so that it does not keep its slot.
    fn tune(&self, stream: &TcpStream) -> io::Result<()> {
        let socket = SockRef::from(stream);
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(120)))?;
        #[cfg(target_os = "linux")]
        socket.set_tcp_user_timeout(Some(self.client_timeout.min(Duration::from_secs(3600))))?;
        #[cfg(target_os = "linux")]
        socket.set_tcp_notsent_lowat(MAX_UNSENT_BYTES)?;
        stream.set_nodelay(true)
    }
}

fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let address = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, address))
}

/// Closes a connection so that the client can still read what was sent: closing with unread input would reset it.
pub(crate) async fn linger(mut stream: TcpStream) {
    let drain = async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = timeout(Duration::from_secs(1), drain).await;
}
