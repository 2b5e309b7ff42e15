//! Faults of the database.

use std::thread::sleep;
use std::time::Duration;

use forebay_testkit::Proxy;
use mysql_async::prelude::Queryable;

use super::Nemesis;
use crate::history::Table;
use crate::world::database::block_on;

impl<'a> Nemesis<'a> {
    fn database_links(&self) -> impl Iterator<Item = &'a Proxy> + use<'a> {
        self.world.nodes.iter().map(|node| &node.database_link)
    }

    pub(super) fn kill_database(&mut self) {
        let replica = self.world.databases.replica.lock();
        replica.primary().kill();
        self.linger();
        replica.primary().restart();
        block_on(replica.make_semi_sync());
    }

    /// With the replica frozen, commits are in the binlog and stay invisible.
    pub(super) fn freeze_database(&mut self) {
        let replica = self.world.databases.replica.lock();
        let server = if self.random.bool() { replica.primary() } else { replica.server() };
        server.freeze();
        self.linger();
        server.thaw();
    }

    /// No node reaches the database for longer than a stale value may be served, while others go on writing to it.
    pub(super) fn outlast_stale_values(&mut self) {
        self.database_links().for_each(Proxy::cut);
        sleep(self.world.options.stale_if_error);
        self.outlast_staleness();
        self.database_links().for_each(Proxy::heal);
    }

    /// Each commit is in the binlog well before a `SELECT` sees it.
    pub(super) fn slow_replica(&mut self) {
        let replica = self.world.databases.replica.lock();
        replica.link().delay(Duration::from_millis(self.random.u64(30..150)));
        self.outlast_staleness();
        replica.link().heal();
    }

    /// The replica takes over with every commit, and the address moves to it. The former primary, which may be
    /// killed on the way, becomes its replica.
    pub(super) fn promote(&mut self) {
        let databases = &self.world.databases;
        let mut replica = databases.replica.lock();
        let (old, new) = (replica.primary().clone(), replica.server().clone());
        block_on(old.run("SET GLOBAL read_only = 1"));
        block_on(replica.catch_up());
        let kills = self.random.bool();
        if kills {
            old.kill();
            self.linger();
        }
        self.database_links().chain([&databases.link]).for_each(|link| link.redirect(new.port()));
        if kills {
            old.restart();
            block_on(old.run("SET GLOBAL read_only = 1"));
            // MySQL 8.4 stops trying to reconnect after ten attempts.
            block_on(replica.make_semi_sync());
        }
        block_on(replica.swap());
        block_on(new.run("SET GLOBAL read_only = 0"));
    }

    /// The nodes are cut off, and changes that they have not seen are purged.
    pub(super) fn purge_binlog(&mut self) {
        let replica = self.world.databases.replica.lock();
        self.database_links().for_each(Proxy::cut);
        self.pause(1000..2500);
        block_on(replica.primary().run("FLUSH BINARY LOGS"));
        // A server keeps the files that a replica reads, or that it would need after a crash.
        self.pause(1500..2000);
        block_on(async {
            replica.catch_up().await;
            let mut connection = replica.primary().connect().await;
            let files: Vec<mysql_async::Row> =
                connection.query("SHOW BINARY LOGS").await.expect("list the binlog");
            let last: String = files.last().and_then(|file| file.get(0)).expect("a file");
            connection.query_drop(format!("PURGE BINARY LOGS TO '{last}'")).await.expect("purge the binlog");
        });
        self.database_links().for_each(Proxy::heal);
    }

    /// A column comes and goes ahead of the key, in the tables that follow the binlog.
    pub(super) fn change_schema(&mut self) {
        let primary = self.world.databases.primary();
        for change in ["ADD COLUMN spare INT NOT NULL DEFAULT 0 FIRST", "DROP COLUMN spare"] {
            for table in [Table::Followed, Table::Queued] {
                block_on(primary.run(&format!("ALTER TABLE shop.{} {change}", table.name())));
            }
            self.pause(1000..2500);
        }
    }
}
