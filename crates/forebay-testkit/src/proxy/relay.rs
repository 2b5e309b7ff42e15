//! Carrying a proxy's traffic.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::faults::{Action, Direction, Faults, LONGEST_PATTERN, Trap};

const CHUNK_BYTES: usize = 64 * 1024;
const CHUNKS_IN_FLIGHT: usize = 256;

/// Bytes, and when they are due at the other end if there is a delay.
type Chunk = (Vec<u8>, Option<Instant>);

/// The connection is to be closed both ways.
struct Severed;

pub(super) async fn serve(listener: std::net::TcpListener, faults: Arc<Faults>) {
    let listener = TcpListener::from_std(listener).expect("register the proxy's listener");
    loop {
        let client = match listener.accept().await {
            Ok((client, _)) => client,
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => continue,
            Err(error) => panic!("the proxy cannot accept: {error}"),
        };
        faults.connections.fetch_add(1, Ordering::Relaxed);
        let link = *faults.link.borrow();
        if !link.cut {
            let connection = Connection {
                faults: faults.clone(),
                generation: link.generation,
                on_reply: Mutex::default(),
            };
            tokio::spawn(connection.run(client, link.target));
        }
    }
}

struct Connection {
    faults: Arc<Faults>,
    generation: u64,
    /// Traps that a request has sprung, for the next reply.
    on_reply: Mutex<Vec<Trap>>,
}

impl Connection {
    async fn run(self, mut client: TcpStream, target: u16) {
        let Ok(mut server) = TcpStream::connect((Ipv4Addr::LOCALHOST, target)).await else { return };
        if client.set_nodelay(true).and(server.set_nodelay(true)).is_err() {
            return;
        }
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        let requests = self.carry(Direction::Request, from_client, to_server);
        let replies = self.carry(Direction::Reply, from_server, to_client);
        tokio::select! {
            () = self.faults.until(|link| link.generation != self.generation) => {}
            _ = async { tokio::try_join!(requests, replies) } => {}
        }
    }

    /// Reading runs ahead of writing, so that a delay adds latency and does not limit throughput.
    async fn carry(
        &self,
        direction: Direction,
        from: ReadHalf<'_>,
        to: WriteHalf<'_>,
    ) -> Result<(), Severed> {
        let (sender, receiver) = mpsc::channel(CHUNKS_IN_FLIGHT);
        tokio::try_join!(self.read(from, sender), self.write(direction, receiver, to)).map(drop)
    }

    async fn read(&self, mut from: ReadHalf<'_>, chunks: mpsc::Sender<Chunk>) -> Result<(), Severed> {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            let delay = self.faults.link.borrow().delay;
            let due = (!delay.is_zero()).then(|| Instant::now() + delay);
            chunks.send((buffer[..length].to_vec(), due)).await.map_err(|_| Severed)?;
        }
        Ok(())
    }

    async fn write(
        &self,
        direction: Direction,
        mut chunks: mpsc::Receiver<Chunk>,
        mut to: WriteHalf<'_>,
    ) -> Result<(), Severed> {
        let mut recent = Vec::new();
        while let Some((mut bytes, due)) = chunks.recv().await {
            if direction == Direction::Reply {
                self.faults.disguise(&mut bytes);
            }
            if let Some(due) = due {
                sleep_until(due).await;
            }
            recent.drain(..recent.len().saturating_sub(LONGEST_PATTERN));
            let old = recent.len();
            recent.extend_from_slice(&bytes);
            self.obey(direction, self.faults.spring(direction, &recent, old)).await?;
            self.passable(direction).await;
            // If that end has gone, the other direction finds out, after delivering what it still holds.
            let _ = to.write_all(&bytes).await;
        }
        self.passable(direction).await;
        let _ = to.shutdown().await;
        // A server that has closed reads no more, and its client must find that out when it writes.
        if direction == Direction::Reply { Err(Severed) } else { Ok(()) }
    }

    async fn obey(&self, direction: Direction, sprung: Vec<Trap>) -> Result<(), Severed> {
        let (mut now, later): (Vec<_>, Vec<_>) =
            sprung.into_iter().partition(|trap| trap.action == Action::Hold);
        if direction == Direction::Reply {
            now.append(&mut self.on_reply.lock());
        }
        for trap in now {
            trap.gate.arrive().await;
            if trap.action == Action::LoseReply {
                return Err(Severed);
            }
        }
        self.on_reply.lock().extend(later);
        Ok(())
    }

    /// Never returns once the connection is cut, so that nothing slips through before it is closed.
    async fn passable(&self, direction: Direction) {
        self.faults
            .until(|link| link.generation == self.generation && !link.stalled[direction as usize])
            .await;
    }
}
