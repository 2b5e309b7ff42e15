//! Whatever happens to the server or the connection, the follower goes on unaided and misses nothing.

use std::path::Path;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::SeqCst;

use forebay_testkit::{MySql, Proxy, Redis, eventually};
use tokio::net::{TcpStream, UnixListener};

use super::*;
use crate::fixture::patient;

#[tokio::test]
async fn a_position_holds_across_rotations_and_a_crash_of_the_server() {
    let (db, _) = private(&[], A_AND_B).await;
    let mut follower = Follower::of_tables(&db.url(), &["a", "b"]).await;
    let rotations = "UPDATE a SET n = 1; FLUSH BINARY LOGS; SET GLOBAL binlog_checksum = NONE; \
                     INSERT INTO a VALUES (2, 0); SET GLOBAL binlog_checksum = CRC32";
    follower.after(&db, rotations, &["1;2", ""]).await;
    let crash = async {
        db.run("UPDATE b SET n = 1").await;
        db.server().restart();
        db.run("INSERT INTO b VALUES (3, 0)").await;
    };
    let mut follower = follower.restart(crash).await;
    follower.expect("a crash", &["", "1;3"]).await;
    follower.restart(async {}).await.expect("nothing", &["", ""]).await;
}

#[tokio::test]
async fn a_position_that_is_of_no_use_clears_and_following_goes_on() {
    let (db, _) = private(&[], A_AND_B).await;
    let recovers = async |follower: &mut Follower, why: &str| {
        follower.expect(why, &["*", "*"]).await;
        follower.after(&db, "UPDATE a SET n = n + 1", &["1", ""]).await;
    };
    let purge = eventually("the old files to go", || async {
        db.run("FLUSH BINARY LOGS; PURGE BINARY LOGS BEFORE NOW() + INTERVAL 1 DAY").await;
        db.query::<mysql_async::Row>("SHOW BINARY LOGS").await[0].get::<String, _>(0).unwrap()
            != "binlog.000001"
    });
    let mut follower = Follower::of_tables(&db.url(), &["a", "b"]).await.restart(purge).await;
    recovers(&mut follower, "a purge").await;

    let mut position: serde_json::Value = serde_json::from_slice(&follower.position).unwrap();
    position[1]["place"]["offset"] = (position[1]["place"]["offset"].as_u64().unwrap() - 7).into();
    for (bytes, why) in
        [(position.to_string(), "a place inside an event"), ("[9]".to_owned(), "a later format")]
    {
        follower = Follower::open(follower.watches, Some(bytes.as_bytes())).await;
        recovers(&mut follower, why).await;
    }

    let is_renamed = !is_mariadb() && db.server().version() > (8, 0);
    let reset = if is_renamed { "RESET BINARY LOGS AND GTIDS" } else { "RESET MASTER" };
    let mut follower = follower.restart(db.run(reset)).await;
    recovers(&mut follower, "a reset").await;

    // The new file has the old one's name and grows past the position, so only its age tells it apart.
    let same_name = format!("DO SLEEP(1); {reset}; UPDATE a SET n = n + 1; UPDATE a SET n = n + 1");
    recovers(&mut follower.restart(db.run(&same_name)).await, "a reset to the same file").await;
}

#[tokio::test]
async fn a_promoted_replica_clears_and_is_followed() {
    let primary = MySql::start();
    let db = primary.database();
    db.run(A_AND_B).await;
    let replica = primary.replica().await;
    replica.server().run("SET GLOBAL read_only = 1").await;
    let too_soon = Database::connect(&db.url_at(replica.server().port())).await.unwrap();
    let refusal = too_soon.changes("a", ["id"]).await.err().unwrap().to_string();
    assert!(refusal.contains("is a replica") && refusal.contains("the primary's address"), "{refusal}");

    let address = Proxy::start(primary.port());
    let follower = Follower::of_tables(&db.url_at(address.port()), &["a"]).await;
    let failover = async {
        replica.promote().await;
        address.redirect(replica.server().port());
    };
    let mut follower = follower.restart(failover).await;
    follower.expect("a failover", &["*"]).await;
    replica.server().run(&format!("UPDATE {}.a SET n = 1", db.name())).await;
    follower.expect("a write to the new primary", &["1"]).await;
}

#[tokio::test]
async fn a_connection_that_is_dead_but_open_fails_and_nothing_is_lost() {
    let (db, _) = shared(A_AND_B).await;
    let link = Proxy::start(db.port());
    let mut follower = Follower::of_tables(&db.url_at(link.port()), &["a"]).await;
    link.blackhole();
    db.run("UPDATE a SET n = 1").await;
    let fault = follower.next().await.unwrap_err().to_string();
    assert!(fault.contains("silent"), "{fault}");
    follower.restart(async { link.heal() }).await.expect("a silence", &["1"]).await;
}

#[tokio::test]
async fn a_replica_that_takes_the_same_server_id_costs_a_reconnection_and_no_more() {
    let (db, _) = private(&[], A_AND_B).await;
    let mut follower = Follower::of_tables(&db.url(), &["a"]).await;
    let list = if is_mariadb() { "SHOW SLAVE HOSTS" } else { "SHOW REPLICAS" };
    let mut rivals = Vec::new();
    for replica in db.query::<mysql_async::Row>(list).await {
        // The server lists ids as signed numbers.
        let id = replica.get::<i64, _>(0).unwrap() as u32;
        let request = mysql_async::BinlogStreamRequest::new(id).with_pos(4);
        rivals.push(db.connect().await.get_binlog_stream(request).await.unwrap());
    }
    follower.next().await.unwrap_err();
    follower.restart(db.run("UPDATE a SET n = 1")).await.expect("a clash", &["1"]).await;
}

/// An address that can move while the connections made through it stay open, as a name in DNS does.
/// It is a socket, so that nodes with one host and port in their URLs, and so one feed, can each have their own.
fn moving_address(db: &forebay_testkit::Database, socket: &Path) -> (String, Arc<AtomicU16>) {
    let (listener, port) = (UnixListener::bind(socket).unwrap(), Arc::new(AtomicU16::new(db.port())));
    let target = port.clone();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut server = TcpStream::connect(("127.0.0.1", target.load(SeqCst))).await.unwrap();
            server.set_nodelay(true).unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
    });
    (format!("{}?socket={}", db.url(), socket.display()), port)
}

/// A primary that has been made read-only, and its successor, where `n` is 7.
async fn switchover() -> (forebay_testkit::Database, MySql) {
    let (db, _) = private(&[], A_AND_B).await;
    let successor = MySql::start();
    successor.run(&format!("CREATE DATABASE {0}; USE {0}; {A_AND_B}; UPDATE a SET n = 7", db.name())).await;
    db.run("SET GLOBAL read_only = 1").await;
    (db, successor)
}

#[tokio::test]
async fn every_node_leaves_a_demoted_primary_that_still_answers() {
    let ((db, successor), redis, folder) = (switchover().await, Redis::start(), tempfile::tempdir().unwrap());
    let (url, target) = moving_address(&db, &folder.path().join("all"));
    let mut nodes = Vec::new();
    for _ in 0..2 {
        let database = Database::connect(&url).await.unwrap();
        let node = caches::node(&database, &redis).await;
        let cache = caches::counters(&node, &database, "a").await;
        caches::synced(&node).await;
        assert_eq!(cache.get(&1).await.unwrap().unwrap().n, 0);
        nodes.push((cache, node));
    }
    // The node that does not follow reads first, so it is the one that loads.
    nodes.sort_by_key(|(_, node)| node.stats().feeds[0].following);
    target.store(successor.port(), SeqCst);
    for (cache, _) in &nodes {
        eventually("the new primary's row", || async {
            matches!(cache.get(&1).await, Ok(Some(row)) if row.n == 7)
        })
        .await;
    }
}

#[tokio::test]
async fn a_node_whose_address_lags_a_switchover_keeps_no_row_of_the_old_primary() {
    let ((db, successor), redis, folder) = (switchover().await, Redis::start(), tempfile::tempdir().unwrap());
    let mut nodes = Vec::new();
    for name in ["one", "other"] {
        let (url, link) = moving_address(&db, &folder.path().join(name));
        let database = Database::connect(&url).await.unwrap();
        let node = patient("shop").redis(redis.url()).connect().await.unwrap();
        let cache = caches::counters(&node, &database, "a").await;
        caches::synced(&node).await;
        assert_eq!(cache.get(&1).await.unwrap().unwrap().n, 0);
        nodes.push((cache, link, node));
    }
    nodes.sort_by_key(|(.., node)| !node.stats().feeds[0].following);
    let [(prompt, moves_first, _), (late, moves_last, other)] = &nodes[..] else { unreachable!() };
    moves_first.store(successor.port(), SeqCst);
    eventually("the late node to give up the old primary", || async {
        other.sync().await.is_ok()
            && late.get(&1).await.is_err_and(|error| error.to_string().contains("check its DNS"))
    })
    .await;
    eventually("the new primary's row", || async {
        matches!(prompt.get(&1).await, Ok(Some(row)) if row.n == 7)
    })
    .await;
    moves_last.store(successor.port(), SeqCst);
    eventually("the late node to load again", || async { matches!(late.get(&2).await, Ok(None)) }).await;
    assert_eq!(late.get(&1).await.unwrap().unwrap().n, 7);
}

#[tokio::test]
async fn heartbeats_that_piled_up_during_a_pause_are_no_fault() {
    let (db, _) = private(&[], A_AND_B).await;
    let mut follower = Follower::of_tables(&db.url(), &["a"]).await;
    follower.after(&db, "DO SLEEP(7); UPDATE a SET n = 1", &["1"]).await;
}
