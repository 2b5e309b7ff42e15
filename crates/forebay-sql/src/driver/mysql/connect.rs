//! Logs in to a server.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use mysql_async::{Conn, DriverError, Opts};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The client library accepts two plugins of MariaDB even when it was built without them, and then panics.
pub(crate) async fn connect(opts: Opts) -> mysql_async::Result<Conn> {
    let unsupported = |_| DriverError::UnknownAuthPlugin { name: "ed25519 or parsec".into() }.into();
    AssertUnwindSafe(Conn::new(opts)).catch_unwind().await.map_err(unsupported).flatten()
}
