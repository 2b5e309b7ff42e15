use forebay_testkit::{Certificates, Proxy, Redis as Server};
use futures_util::future::join_all;

use super::*;
use crate::ErrorKind;
use crate::redis::{Layout, ScanCursor};

#[tokio::test]
async fn a_reply_names_its_primary_and_a_restart_changes_the_view() {
    let server = Server::start();
    let redis = link(&server.url(), PATIENT);
    let lane = redis.lane(PATIENT);
    let primary = send(&lane, &["GET", "k"]).await.unwrap().primary;
    assert_eq!(primary.id, id_of(&server));
    assert!((primary.now() - jiff::Timestamp::now().as_millisecond()).abs() < 30_000);

    let before = redis.refresh().await.unwrap();
    server.kill();
    let error = redis.refresh().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Redis);
    assert!(error.to_string().contains(&format!("127.0.0.1:{}", server.port())), "{error}");
    assert!(!redis.health().await[0].reachable);

    server.restart();
    assert_ne!(refreshed(&redis).await, before);
    assert_eq!(send(&lane, &["GET", "k"]).await.unwrap().primary.id, id_of(&server));
}

#[tokio::test]
async fn a_lane_leaves_a_server_whose_replication_id_changed() {
    let server = Server::start();
    let redis = link(&server.url(), PATIENT);
    let lane = redis.lane(PATIENT);
    let before = send(&lane, &["GET", "k"]).await.unwrap().primary;
    // The first replica to attach makes a primary choose a new id.
    let replica = Server::with_args(&["--replicaof", "127.0.0.1", &server.port().to_string()]);
    replica.catch_up_with(&server);
    redis.refresh().await.unwrap();
    let after = send(&lane, &["GET", "k"]).await.unwrap().primary;
    assert_eq!(after.id, id_of(&server));
    assert!(after.id != before.id && after.connection != before.connection);
    assert!(config_error(&replica.url()).await.contains("is a replica"));
}

#[tokio::test]
async fn a_command_whose_reply_was_lost_is_not_repeated() {
    let server = Server::start();
    let proxy = Proxy::start(server.port());
    let redis = link(&server.url_at(proxy.port()), PATIENT);
    proxy.lose_reply_to("INCR");
    assert_eq!(send(&redis, &["INCR", "n"]).await.unwrap_err().kind(), ErrorKind::Redis);
    assert_eq!(send(&redis, &["GET", "n"]).await.unwrap().parse::<u64>().unwrap(), 1);
}

#[tokio::test]
async fn a_silent_server_times_out_once_then_fails_at_once_and_is_replaced() {
    let server = Server::start();
    let proxy = Proxy::start(server.port());
    let redis = link(&server.url_at(proxy.port()), BRIEF);
    reaches(&redis, "k", &server).await;
    let first = send(&redis, &["GET", "k"]).await.unwrap().primary.connection;
    server.freeze();
    assert!(send(&redis, &["GET", "k"]).await.unwrap_err().to_string().contains("did not answer"));

    // Were each to wait for its timeout, these would take a quarter of an hour and a connection each.
    let connections = proxy.connections();
    for _ in 0..1000 {
        assert!(send(&redis, &["GET", "k"]).await.is_err());
    }
    assert!(proxy.connections() - connections < 20);

    server.thaw();
    reaches(&redis, "k", &server).await;
    assert_ne!(send(&redis, &["GET", "k"]).await.unwrap().primary.connection, first);
}

#[tokio::test]
async fn flushed_scripts_are_loaded_again_and_run_once() {
    let server = Server::start();
    let redis = link(&server.url(), PATIENT);
    assert_eq!(increment(&redis, "n").await.unwrap(), 1);
    server.run(&["SCRIPT", "FLUSH"]);
    let mut counts =
        Vec::from_iter(join_all((0..20).map(|_| increment(&redis, "n"))).await.into_iter().flatten());
    counts.sort_unstable();
    assert_eq!(counts, Vec::from_iter(2..22));
}

#[tokio::test]
async fn passwords_and_databases_work_and_no_error_shows_a_password() {
    let password = "p@ss/w:rd?#&,";
    let server = Server::with_password(password);
    let at = format!("127.0.0.1:{}", server.port());
    send(&link(&format!("redis://:{password}@{at}/3"), PATIENT), &["SET", "k", "v"]).await.unwrap();
    assert!(server.info("db3").is_some());
    server.run(&["ACL", "SETUSER", "app", "on", ">other", "~*", "+@all"]);
    link(&format!("redis://app:other@{at}"), PATIENT).refresh().await.unwrap();

    for url in
        [format!("redis://:hunter2@{at}"), format!("redis://app:hunter2@{at}"), format!("redis://{at}")]
    {
        let message = config_error(&url).await;
        assert!(
            message.contains(&at) && message.contains("login") && !message.contains("hunter2"),
            "{message}"
        );
    }
    assert!(config_error(&format!("{}/99", server.url())).await.contains("database number"));
    assert!(config_error(&format!("redis+cluster://:{password}@{at}")).await.contains("not in a cluster"));
    assert!(
        config_error(&format!("redis+sentinel://{at}/m?sentinel_user=app&sentinel_password=other"))
            .await
            .contains("not a sentinel")
    );

    let no_auth = Server::with_args(&["--rename-command", "AUTH", "OTHER"]);
    let message = config_error(&format!("redis://:hunter2@127.0.0.1:{}", no_auth.port())).await;
    assert!(!message.contains("hunter2"), "{message}");
}

#[tokio::test]
async fn tls_trusts_only_the_named_ca() {
    let (certificates, others) = (Certificates::generate(), Certificates::generate());
    let server = Server::tls(&certificates);
    let url = |ca: &Certificates| format!("{}?ca={}", server.url(), ca.ca().display());
    assert_eq!(increment(&link(&url(&certificates), PATIENT), "n").await.unwrap(), 1);
    assert!(config_error(&url(&others)).await.contains("certificate"));
    assert!(config_error(&server.url()).await.contains("?ca="));
    assert!(config_error(&format!("{}.missing", url(&others))).await.contains(".missing"));

    server.run(&["CONFIG", "SET", "tls-auth-clients", "yes"]);
    assert!(link(&url(&certificates), PATIENT).refresh().await.is_err());
    let (cert, key) = (certificates.certificate(), certificates.key());
    let mutual = format!("{}&cert={}&key={}", url(&certificates), cert.display(), key.display());
    link(&mutual, PATIENT).refresh().await.unwrap();
}

#[tokio::test]
async fn a_scan_takes_its_prefix_as_text() {
    let server = Server::start();
    server.run(&["MSET", "a*[b]:1", "", "axb:1", "", "a*b:1", ""]);
    let redis = link(&server.url(), PATIENT);
    let (pattern, mut cursor) = (Layout::starting_with(b"a*[b]:"), ScanCursor::default());
    assert_eq!(redis.scan(&pattern, &mut cursor).await.unwrap().unwrap(), [b"a*[b]:1"]);
    assert_eq!(redis.scan(&pattern, &mut cursor).await.unwrap(), None);
}
