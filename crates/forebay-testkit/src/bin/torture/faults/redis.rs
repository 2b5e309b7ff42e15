//! Faults of Redis.

use std::fs;

use forebay_testkit::{Proxy, Redis, eventually_blocking};

use super::Nemesis;
use crate::report::{EVICTED, LOST_WRITES, REFUSED_FOR_MEMORY, SLOTS_MOVED};
use crate::world::redis::{Deployment, LOG, QUEUE};

impl<'a> Nemesis<'a> {
    /// A key in the slot of the log, of the queue, or of nothing but entries.
    fn key(&mut self) -> &'static str {
        let key = [LOG, LOG, QUEUE, "a", "b", "c"][self.random.usize(..6)];
        self.world.say(format_args!("  the shard of {key}"));
        key
    }

    /// Most often a primary, but also a replica or a Sentinel.
    fn server(&mut self) -> &'a Redis {
        let redis = &self.world.redis;
        if self.random.u8(..3) > 0 {
            return redis.primary_of(self.key());
        }
        self.random.choice(redis.servers()).expect("a server")
    }

    pub(super) fn kill_redis(&mut self) {
        let server = self.server();
        server.kill();
        self.linger();
        server.restart();
    }

    pub(super) fn freeze_redis(&mut self) {
        let server = self.server();
        server.freeze();
        self.linger();
        server.thaw();
    }

    /// The replica misses the last writes, and is promoted all the same.
    pub(super) fn fail_over_lossily(&mut self) {
        let (redis, key) = (&self.world.redis, self.key());
        let primary = redis.primary_of(key);
        let replica = redis.partner(primary);
        replica.stop_replicating();
        self.pause(1000..3000);
        let offset = |server: &Redis| count(server, "master_repl_offset");
        self.world.tally.add(LOST_WRITES, offset(primary).saturating_sub(offset(replica)));
        primary.kill();
        redis.primary_of(key);
        replica.resume_replicating();
        self.pause(100..1500);
        primary.restart();
    }

    /// The primary is replaced while it is frozen. It wakes, and is all that one node can reach.
    pub(super) fn split_brain(&mut self) {
        let (redis, key) = (&self.world.redis, self.key());
        let primary = redis.primary_of(key);
        let links = self.strand_with(primary);
        primary.freeze();
        redis.primary_of(key);
        primary.thaw();
        self.linger();
        links.iter().for_each(|link| link.heal());
    }

    /// The log's primary is replaced while it runs, just as one node loses sight of all the other servers.
    pub(super) fn force_failover(&mut self) {
        let redis = &self.world.redis;
        let primary = redis.primary_of(LOG);
        let replica = redis.partner(primary);
        match redis {
            Deployment::Sentinel(sentinel) => sentinel.begin_failover(),
            _ => replica.run(&["CLUSTER", "FAILOVER", "TAKEOVER"]),
        }
        eventually_blocking("the promotion", || replica.is_primary());
        let links = self.strand_with(primary);
        self.outlast_staleness();
        links.iter().for_each(|link| link.heal());
    }

    /// Leaves one node with no Redis but `server`. Returns the links to heal.
    fn strand_with(&mut self, server: &Redis) -> Vec<&'a Proxy> {
        let node = self.node();
        self.world.say(format_args!("  node {}", node.index));
        let links = self.world.redis.servers().into_iter().zip(&node.redis_links);
        let links =
            Vec::from_iter(links.filter(|(other, _)| other.port() != server.port()).map(|(_, link)| link));
        links.iter().for_each(|link| link.blackhole());
        links
    }

    pub(super) fn restore_snapshot(&mut self) {
        let server = self.world.redis.primary_of(self.key());
        let file = |name| server.directory().join(name);
        eventually_blocking("a snapshot", || redis::cmd("SAVE").exec(&mut server.connect()).is_ok());
        let snapshot = fs::read(file("dump.rdb")).expect("read the snapshot");
        self.pause(1500..4000);
        server.kill();
        // Redis takes a file of this name for an append-only file from before version 7, which may be a snapshot.
        fs::remove_dir_all(file("appendonlydir")).expect("remove the append-only files");
        fs::write(file("appendonly.aof"), snapshot).expect("restore the snapshot");
        server.restart();
        self.linger();
    }

    pub(super) fn flush_all(&mut self) {
        for primary in self.some_primaries() {
            // It may have become a replica since.
            let _ = redis::cmd("FLUSHALL").exec(&mut primary.connect());
        }
        self.pause(100..1500);
    }

    pub(super) fn evict(&mut self, policy: &str) {
        let primaries = self.some_primaries();
        let evicted = || primaries.iter().map(|primary| count(primary, "evicted_keys")).sum::<usize>();
        let before = evicted();
        for _ in 0..6 {
            for primary in &primaries {
                let used = count(primary, "used_memory") - count(primary, "mem_not_counted_for_evict");
                limit(primary, policy, used - self.random.usize(20_000..120_000));
            }
            self.pause(50..300);
            primaries.iter().for_each(|primary| limit(primary, "noeviction", 0));
            self.pause(50..300);
        }
        self.world.tally.add(EVICTED, evicted() - before);
    }

    pub(super) fn fill_memory(&mut self) {
        let primaries = self.some_primaries();
        let refused = || primaries.iter().map(|primary| count(primary, "errorstat_OOM")).sum::<usize>();
        let before = refused();
        primaries.iter().for_each(|primary| limit(primary, "noeviction", 1));
        self.linger();
        primaries.iter().for_each(|primary| limit(primary, "noeviction", 0));
        self.world.tally.add(REFUSED_FOR_MEMORY, refused() - before);
    }

    /// A node is away for so long that the log no longer reaches back to where it left off.
    pub(super) fn trim_log(&mut self) {
        let links = &self.node().redis_links;
        links.iter().for_each(Proxy::cut);
        self.pause(1500..3000);
        let primary = self.world.redis.primary_of(LOG);
        let _ = redis::cmd("XTRIM").arg((LOG, "MAXLEN", 1)).exec(&mut primary.connect());
        links.iter().for_each(Proxy::heal);
    }

    /// Moves the slots of the log, the queue and some entries, each to another shard and slowly.
    pub(super) fn reshard(&mut self) {
        let Deployment::Cluster(cluster) = &self.world.redis else {
            unreachable!("only a cluster has slots")
        };
        let entries = cluster.primaries().into_iter().flat_map(|primary| {
            primary.query::<(u64, Vec<Vec<u8>>)>(&["SCAN", "0", "MATCH", "*:c:*", "COUNT", "100"]).1
        });
        let entries = entries.filter_map(|key| String::from_utf8(key).ok());
        let mut keys = self.random.choose_multiple(entries, 4);
        keys.extend([LOG, QUEUE].map(String::from));
        for key in keys {
            let (mut others, from) = (cluster.primaries(), cluster.primary_of(&key).port());
            others.retain(|primary| primary.port() != from);
            let to = self.random.choice(others).expect("another shard");
            cluster.move_slot_with(&key, to, || self.pause(100..1200));
            self.world.tally.add(SLOTS_MOVED, 1);
        }
    }

    /// One primary or all.
    fn some_primaries(&mut self) -> Vec<&'a Redis> {
        let redis = &self.world.redis;
        if self.random.bool() { redis.primaries() } else { vec![redis.primary_of(self.key())] }
    }
}

fn limit(server: &Redis, policy: &str, bytes: usize) {
    server.run(&["CONFIG", "SET", "maxmemory-policy", policy, "maxmemory", &bytes.to_string()]);
}

/// A number in `INFO`, or 0 if it is not there yet.
fn count(server: &Redis, field: &str) -> usize {
    server.info(field).map_or(0, |value| value.trim_start_matches("count=").parse().expect("a number"))
}
