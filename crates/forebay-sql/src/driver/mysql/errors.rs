//! What the client library's errors mean, in our words.

use forebay::{Error, ErrorKind};
use mysql_async::DriverError;

/// The server's limit is for all its clients together. Closing connections frees our share.
const TOO_MANY_PREPARED: u16 = 1461;

/// Whether the connection is of no more use, and the idle ones are best closed too.
pub(super) fn ends_connection(cause: &mysql_async::Error) -> bool {
    match cause {
        // Shutdown, a killed connection, and one that was idle for too long.
        mysql_async::Error::Server(error) => matches!(error.code, 1053 | 1927 | 4031 | TOO_MANY_PREPARED),
        _ => true,
    }
}

/// A statement that the server finds fault with, rather than fails to run, is an error of configuration.
pub(super) fn failure(cause: &mysql_async::Error) -> Error {
    match cause {
        mysql_async::Error::Server(error)
            if error.state.starts_with("42") && error.code != TOO_MANY_PREPARED =>
        {
            Error::config(explain(cause))
        }
        _ => Error::origin(format!("the database failed: {}", explain(cause))),
    }
}

/// An overflow, or a subquery with too many rows, is the fault of some row that the statement met.
pub(super) fn failure_of_select(cause: &mysql_async::Error) -> Error {
    match cause {
        mysql_async::Error::Server(error)
            if ["21", "22"].iter().any(|class| error.state.starts_with(class)) =>
        {
            Error::new(ErrorKind::Refused, explain(cause))
        }
        _ => failure(cause),
    }
}

/// For a user that does not exist MySQL picks a plugin at random, which it or the client may lack.
pub(super) fn explain_login(cause: &mysql_async::Error) -> String {
    const PLUGIN_IS_NOT_LOADED: u16 = 1524;
    let lacks_plugin = match cause {
        mysql_async::Error::Server(error) => error.code == PLUGIN_IS_NOT_LOADED,
        other => matches!(other, mysql_async::Error::Driver(DriverError::UnknownAuthPlugin { .. })),
    };
    if lacks_plugin {
        format!("Access denied: the user does not exist, or its plugin cannot be used: {}", explain(cause))
    } else {
        explain(cause)
    }
}

pub(super) fn explain(cause: &mysql_async::Error) -> String {
    match cause {
        mysql_async::Error::Server(error) => format!("{} (error {})", error.message, error.code),
        _ => {
            let causes = std::iter::successors(Some(cause as &dyn std::error::Error), |error| error.source());
            causes.last().map(ToString::to_string).unwrap_or_default()
        }
    }
}

pub(super) fn allow_unknown_variable(cause: mysql_async::Error) -> mysql_async::Result<()> {
    if matches!(&cause, mysql_async::Error::Server(error) if error.code == 1193) {
        Ok(())
    } else {
        Err(cause)
    }
}
