use forebay_testkit::{Certificates, Cluster, Redis, Sentinel};

fn get(redis: &Redis) -> Option<String> {
    redis.query(&["GET", "key"])
}

/// Leaves the replica with a key that the primary has deleted, and kills the primary.
fn lose_a_delete(primary: &Redis, replica: &Redis) {
    primary.run(&["SET", "key", "old"]);
    replica.catch_up_with(primary);
    replica.stop_replicating();
    primary.run(&["DEL", "key"]);
    primary.kill();
}

#[test]
fn a_restart_keeps_the_port_the_password_and_what_was_saved() {
    let redis = Redis::with_password("p@ss/w%41rd");
    redis.run(&["SET", "key", "saved"]);
    redis.run(&["SAVE"]);
    redis.run(&["SET", "key", "unsaved"]);
    assert_eq!(redis.calls("SET"), 2);
    let client = redis::Client::open(redis.url()).unwrap();
    redis.restart();
    let value: String = redis::cmd("GET").arg("key").query(&mut client.get_connection().unwrap()).unwrap();
    assert_eq!(value, "saved");
}

#[test]
fn tls_verifies_against_its_authority() {
    let certificates = Certificates::generate();
    let redis = Redis::tls(&certificates);
    let trust = redis::TlsCertificates { client_tls: None, root_cert: std::fs::read(certificates.ca()).ok() };
    let client = redis::Client::build_with_tls(redis.url(), trust).unwrap();
    let pong: String = redis::cmd("PING").query(&mut client.get_connection().unwrap()).unwrap();
    assert_eq!(pong, "PONG");
}

#[test]
fn sentinel_promotes_a_replica_that_lacks_a_delete() {
    let sentinel = Sentinel::with_args(&["--requirepass", "secret"]);
    let old = sentinel.primary().port();
    assert_ne!(sentinel.failover().port(), old);
    lose_a_delete(sentinel.primary(), sentinel.replica());
    assert_eq!(sentinel.primary().port(), old);
    assert_eq!(get(sentinel.primary()).as_deref(), Some("old"));
}

#[test]
fn cluster_moves_a_slot_and_promotes_a_replica_that_lacks_a_delete() {
    let cluster = Cluster::with_replicas();
    let from = cluster.primary_of("key");
    from.run(&["SET", "key", "moved"]);
    let to = cluster.primaries().into_iter().find(|node| node.port() != from.port()).unwrap();
    cluster.move_slot("key", to);
    assert_eq!(get(to).as_deref(), Some("moved"));

    assert_ne!(cluster.failover("key").port(), to.port());
    lose_a_delete(cluster.primary_of("key"), cluster.replica_of("key"));
    assert_eq!(cluster.primary_of("key").port(), to.port());
    cluster.wait_until_healthy();
    assert_eq!(get(to).as_deref(), Some("old"));
}
