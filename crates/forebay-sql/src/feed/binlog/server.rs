//! What a server says about its binlog.

use mysql_async::Row;

use super::position::{Place, split_file_name};
use crate::driver::Flavor;
use crate::feed::session::{Fault, Session, column, unexpected};

/// A place, with the name that the server's files share.
#[derive(Clone, Debug)]
pub(super) struct Head {
    pub stem: String,
    pub place: Place,
}

impl Head {
    pub(super) fn parse(file: &str, offset: &str) -> Result<Self, Fault> {
        let ((stem, file), offset) = split_file_name(file)
            .zip(offset.parse().ok())
            .ok_or_else(|| unexpected("the binlog's status"))?;
        Ok(Self { stem: stem.to_owned(), place: Place { file, offset } })
    }

    pub(super) fn file_name(&self) -> String {
        format!("{}.{:06}", self.stem, self.place.file)
    }
}

/// The row with the binlog's file, its length, and the schemas that are logged and not logged.
pub(super) async fn status(session: &mut Session) -> Result<Row, Fault> {
    let is_renamed = session.flavor == Flavor::MySql && session.conn.server_version() >= (8, 2, 0);
    session.one(if is_renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" }).await
}

/// The end of the binlog. All that was committed before the call is before it, and some of that may not be visible.
pub(super) async fn head(session: &mut Session) -> Result<Head, Fault> {
    let status = status(session).await?;
    Head::parse(&column(&status, 0), &column(&status, 1))
}
