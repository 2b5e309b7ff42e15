//! Kills a statement whose caller has gone.

use std::sync::Arc;
use std::time::Duration;

use forebay::Place;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep, timeout};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const KILL_ATTEMPTS: u32 = 10;
const KILL_PAUSE: Duration = Duration::from_secs(1);

/// A connection as the server knows it. After a restart or a failover the id alone may be someone else's.
pub(super) struct Thread {
    id: u32,
    client_address: Option<String>,
}

impl Thread {
    pub(super) async fn of(conn: &mut Conn) -> mysql_async::Result<Self> {
        let id = conn.id();
        Ok(Self { id, client_address: client_address(conn, id).await? })
    }
}

/// It prepares nothing, so it works on a server that has all the prepared statements that it allows.
async fn client_address(conn: &mut Conn, id: u32) -> mysql_async::Result<Option<String>> {
    conn.query_first(format!("SELECT HOST FROM information_schema.PROCESSLIST WHERE ID = {id}")).await
}

/// A statement in progress. Dropping it kills the statement.
pub(super) struct Running(Option<(Opts, Arc<Thread>, OwnedSemaphorePermit, Option<Place>)>);

impl Running {
    pub(super) fn new(opts: &Opts, thread: &Arc<Thread>, permit: OwnedSemaphorePermit) -> Self {
        Self(Some((opts.clone(), Arc::clone(thread), permit, Place::current())))
    }

    pub(super) fn finish(mut self) -> OwnedSemaphorePermit {
        self.0.take().expect("only finish and drop take it").2
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let Some((opts, thread, permit, place)) = self.0.take() else { return };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        runtime.spawn(async move {
            for _ in 0..KILL_ATTEMPTS {
                match timeout(CONNECT_TIMEOUT, kill(opts.clone(), &thread)).await {
                    // A server that refuses connections runs no statements either.
                    Ok(Ok(()) | Err(mysql_async::Error::Io(_))) => break,
                    _ => sleep(KILL_PAUSE).await,
                }
            }
            drop((permit, place));
        });
    }
}

async fn kill(opts: Opts, thread: &Thread) -> mysql_async::Result<()> {
    let mut conn = Conn::new(opts).await?;
    let client_address = client_address(&mut conn, thread.id).await?;
    if client_address.is_some() && client_address == thread.client_address {
        // This fails if the thread has just ended by itself.
        let _ = conn.query_drop(format!("KILL {}", thread.id)).await;
    }
    conn.disconnect().await
}
