//! The statements that a server was sent.

use mysql_async::prelude::Queryable;

use super::server::MySql;

/// The statements that a server has had since [`MySql::log_statements`], from every client.
#[derive(Debug)]
pub struct StatementLog(MySql);

impl MySql {
    /// Empties the server's general log and turns it on. It is global, so use a server of the test's own.
    pub async fn log_statements(&self) -> StatementLog {
        self.run(
            "SET sql_log_off = 1, sql_log_bin = 0; SET GLOBAL general_log = 0; TRUNCATE mysql.general_log; \
             SET GLOBAL log_output = 'TABLE'; SET GLOBAL general_log = 1",
        )
        .await;
        StatementLog(self.clone())
    }
}

impl StatementLog {
    /// Each query and each execution of a prepared statement, in order.
    pub async fn all(&self) -> Vec<String> {
        let mut connection = self.0.connect().await;
        // Connections that read the log are left out of it.
        let rows: Vec<Vec<u8>> = connection
            .query(
                "SELECT argument FROM mysql.general_log WHERE command_type IN ('Query', 'Execute') \
                 AND thread_id NOT IN \
                 (SELECT thread_id FROM mysql.general_log WHERE argument LIKE '%mysql.general_log%')",
            )
            .await
            .expect("read the general log");
        connection.disconnect().await.expect("disconnect");
        rows.iter().map(|statement| String::from_utf8_lossy(statement).into_owned()).collect()
    }

    /// How many of them contain `text`.
    pub async fn count(&self, text: &str) -> usize {
        self.all().await.iter().filter(|statement| statement.contains(text)).count()
    }
}
