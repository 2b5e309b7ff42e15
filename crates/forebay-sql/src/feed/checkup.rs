//! Checks of a server, its indexes and its grants that hold however changes are followed.

use forebay::Error;
use futures_util::future::try_join_all;
use mysql_async::prelude::Queryable;

use super::finding::Finding;
use super::session::{Fault, Server, Session, bounded};
use crate::Database;
use crate::driver::{Flavor, Pool, quote};
use crate::schema::{self, WATERMARK_TABLE, same_name};

/// Connections that are held at once, so that a proxy that spreads them has the occasion to.
const CONNECTIONS: usize = 4;
const MYSQL_INDEXES: &str = "SELECT COLUMN_NAME FROM information_schema.STATISTICS \
    WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? AND SEQ_IN_INDEX = 1 AND INDEX_TYPE IN ('BTREE', 'HASH')";
const SQLITE_INDEXES: &str = "SELECT c.name FROM pragma_index_list(?2, ?1) i, pragma_index_info(i.name, ?1) c \
    WHERE c.seqno = 0 AND NOT i.partial UNION SELECT name FROM pragma_table_info(?2, ?1) WHERE pk = 1";

impl Database {
    /// Asks the server for its product and version, such as `MySQL 8.4.2`. It serves as a ping too.
    pub async fn version(&self) -> Result<String, Error> {
        let (product, function) = match self.driver().mysql().map(Pool::flavor) {
            Some(Flavor::MySql) => ("MySQL", "VERSION"),
            Some(Flavor::MariaDb) => ("MariaDB", "VERSION"),
            None => ("SQLite", "sqlite_version"),
        };
        let found = self.select(&format!("SELECT {function}()"), Vec::new()).await?;
        let number: String = found.rows().filter_map(|row| row[0].text().split('-').next()).collect();
        Ok(format!("{product} {number}"))
    }

    /// Checks that the server is recent enough, and that all statements reach the same one.
    pub async fn server_findings(&self) -> Result<Vec<Finding>, Error> {
        let Some(pool) = self.driver().mysql() else { return Ok(Vec::new()) };
        let old = too_old(pool.flavor(), &self.version().await?);
        Ok(old.into_iter().chain(splitting(&Server::of(pool)).await?).collect())
    }

    /// Checks that an index of `table` starts with a column of `key`. A view or an unknown table passes.
    pub async fn index_finding(&self, table: &str, key: &[String]) -> Result<Option<Finding>, Error> {
        let (schema, name) = self.qualified(table);
        if schema::table(self, schema, name).await?.is_none_or(|table| table.view.is_some()) {
            return Ok(None);
        }
        let sql = if self.driver().is_sqlite() { SQLITE_INDEXES } else { MYSQL_INDEXES };
        let leading = self.select(sql, vec![schema.into(), name.into()]).await?;
        if leading.rows().any(|row| key.iter().any(|column| same_name(column, row[0].text()))) {
            return Ok(None);
        }
        let index: String = format!("{name}_{}", key.join("_")).chars().take(64).collect();
        let table = table.splitn(2, '.').map(quote).collect::<Vec<_>>().join(".");
        let columns = key.iter().map(|column| quote(column)).collect::<Vec<_>>().join(", ");
        Ok(Some(Finding::warning(
            format!("no index of {table} starts with {columns}, so each load may scan the table"),
            format!("CREATE INDEX {} ON {table} ({columns})", quote(&index)),
        )))
    }

    /// Checks the grants for writing `table` and, if writes are `queued`, for the watermark table.
    pub async fn write_findings(&self, table: &str, queued: bool) -> Result<Vec<Finding>, Error> {
        let Some(pool) = self.driver().mysql() else { return Ok(Vec::new()) };
        let (schema, name) = self.qualified(table);
        let Some(table) = schema::table(self, schema, name).await? else { return Ok(Vec::new()) };
        let Some(column) = table.columns.iter().rfind(|column| !column.generated) else {
            return Ok(Vec::new());
        };
        let (mut session, mut findings) = (Server::of(pool).connect().await?, Vec::new());
        let user = session.user().await?;

        let name = format!("{}.{}", quote(schema), quote(name));
        let missing = denied(&mut session, &name, &column.name, &["INSERT", "UPDATE", "DELETE"]).await?;
        if !missing.is_empty() {
            let problem = format!("the user lacks {missing} on {name}, so such writes will not be applied");
            findings.push(Finding::warning(problem, format!("GRANT {missing} ON {name} TO {user}")));
        }
        if queued {
            let name = format!("{}.{WATERMARK_TABLE}", quote(self.schema()));
            let exists = schema::table(self, self.schema(), WATERMARK_TABLE).await?.is_some();
            let needed = &["CREATE", "SELECT", "INSERT", "UPDATE"][usize::from(exists)..];
            let missing = denied(&mut session, &name, "watermark", needed).await?;
            if !missing.is_empty() {
                let problem = format!("the user lacks {missing} on {name}, which write-behind needs");
                findings.push(Finding::fault(problem, format!("GRANT {missing} ON {name} TO {user}")));
            }
        }
        Ok(findings)
    }
}

/// Lists those of `privileges` that the user lacks. Preparing a statement checks them, and runs nothing.
async fn denied(
    session: &mut Session,
    table: &str,
    column: &str,
    privileges: &[&str],
) -> Result<String, Fault> {
    const TABLE_ACCESS_DENIED: u16 = 1142;
    let (column, mut missing) = (quote(column), Vec::new());
    for &privilege in privileges {
        let sql = match privilege {
            "CREATE" => format!("CREATE TABLE {table} ({column} INT PRIMARY KEY)"),
            "INSERT" => format!("INSERT INTO {table} ({column}) VALUES (?)"),
            "UPDATE" => format!("UPDATE {table} SET {column} = ?"),
            "DELETE" => format!("DELETE FROM {table}"),
            _ => format!("SELECT 1 FROM {table}"),
        };
        match bounded(session.conn.prep(sql)).await.err().map(|fault| (fault.code(), fault)) {
            Some((Some(TABLE_ACCESS_DENIED), _)) => missing.push(privilege),
            Some((None, outage)) => return Err(outage),
            _ => {}
        }
    }
    Ok(missing.join(", "))
}

fn too_old(flavor: Flavor, version: &str) -> Option<Finding> {
    let oldest = match flavor {
        Flavor::MySql => [8, 0],
        Flavor::MariaDb => [10, 5],
    };
    let numbers: Vec<u32> = version.split([' ', '.']).filter_map(|part| part.parse().ok()).collect();
    (numbers[..] < oldest[..]).then(|| {
        let fix = format!("upgrade to {}.{} or later", oldest[0], oldest[1]);
        Finding::warning(format!("{version} is older than any version that Forebay supports"), fix)
    })
}

/// A proxy may spread connections, or send `SELECT` to a replica and `SHOW` to the primary.
async fn splitting(server: &Server) -> Result<Option<Finding>, Fault> {
    let mut sessions = try_join_all((0..CONNECTIONS).map(|_| server.connect())).await?;
    let mut is_split = sessions.iter().any(|session| session.server != sessions[0].server);
    for session in &mut sessions {
        let (_, shown): (String, u64) = session.one("SHOW VARIABLES LIKE 'server_id'").await?;
        is_split |= shown != session.one::<u64>("SELECT @@server_id").await?;
    }
    Ok(is_split.then(|| {
        Finding::fault(
            "statements reach different servers, as through a proxy that spreads reads, so an old row could be cached",
            "give the primary's address in the database URL, or a port of the proxy that leads only there",
        )
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        assert!(too_old(Flavor::MySql, "MySQL 5.7.44").is_some());
        assert!(too_old(Flavor::MySql, "MySQL 8.0.0").is_none());
        assert!(too_old(Flavor::MariaDb, "MariaDB 10.4.34").is_some());
        assert!(too_old(Flavor::MariaDb, "MariaDB 10.11.6").is_none());
    }
}
