//! Keeps a node from loading old rows from a former primary, to which its own DNS may lead long after a switchover.
//!
//! A former primary is read-only, but so may the real one be. Only the follower's word tells them apart. Invariants:
//! - No connection is made to a read-only server while the follower is known to be on another.
//! - If one was made before that was known, it counts as a stray, and the caches that may have its rows are cleared.

use std::time::{Duration, Instant};

use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::Flavor;

/// A follower that is silent for this long may be gone with its server, whose successor may be read-only too.
const BELIEVED_FOR: Duration = Duration::from_secs(30);

/// Tells the server behind `conn` from any that replaces it.
pub(crate) async fn identify(conn: &mut Conn, flavor: Flavor) -> mysql_async::Result<u64> {
    let identity = match flavor {
        Flavor::MySql => "SELECT @@server_uuid",
        Flavor::MariaDb => "SELECT CONCAT_WS(' ', @@server_id, @@hostname, @@port, @@datadir)",
    };
    Ok(xxh3_64(&conn.query_first::<Vec<u8>, _>(identity).await?.unwrap_or_default()))
}

#[derive(Default)]
pub(crate) struct Primary(Mutex<State>);

#[derive(Default)]
struct State {
    /// The follower's server, and when that was last heard.
    followed: Option<(u64, Instant)>,
    /// The last read-only server that a connection was made to.
    doubted: Option<u64>,
    strays: u64,
}

impl Primary {
    /// Whether a new connection to `server`, which is read-only, may be used.
    pub(super) fn admits_read_only(&self, server: u64) -> bool {
        let mut state = self.0.lock();
        if state.followed.is_some_and(|(followed, at)| followed != server && at.elapsed() < BELIEVED_FOR) {
            return false;
        }
        state.doubted = Some(server);
        true
    }

    /// Notes that the follower is on `server`. Returns how many strays there have been.
    pub(crate) fn hear(&self, server: u64) -> u64 {
        let mut state = self.0.lock();
        state.followed = Some((server, Instant::now()));
        state.strays += u64::from(state.doubted.take_if(|doubted| *doubted != server).is_some());
        state.strays
    }
}
