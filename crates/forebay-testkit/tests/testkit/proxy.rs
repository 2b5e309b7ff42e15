use std::time::{Duration, Instant};

use forebay_testkit::{Proxy, Redis, eventually};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

async fn start() -> (Redis, Proxy, TcpStream) {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.port());
    let client = connect(&proxy).await;
    (redis, proxy, client)
}

async fn connect(proxy: &Proxy) -> TcpStream {
    TcpStream::connect(("127.0.0.1", proxy.port())).await.unwrap()
}

/// The reply, or nothing if the connection has closed.
async fn reply(client: &mut TcpStream) -> String {
    let mut buffer = [0; 64];
    let length = client.read(&mut buffer).await.unwrap_or(0);
    String::from_utf8_lossy(&buffer[..length]).trim_end().to_owned()
}

async fn increment(client: &mut TcpStream) {
    client.write_all(b"INCR counter\r\n").await.unwrap();
}

fn counter(redis: &Redis) -> u32 {
    redis.query::<Option<u32>>(&["GET", "counter"]).unwrap_or(0)
}

fn is_silent(client: &TcpStream) -> bool {
    client.try_read(&mut [0]).is_err()
}

#[tokio::test]
async fn a_held_request_lets_others_pass_and_arrives_after_its_client_has_gone() {
    let (redis, proxy, mut client) = start().await;
    let gate = proxy.hold_request("INCR");
    increment(&mut client).await;
    gate.reached().await;
    drop(client);

    let mut other = connect(&proxy).await;
    increment(&mut other).await;
    assert_eq!(reply(&mut other).await, ":1");
    gate.open();
    eventually("the held request to run", || async { counter(&redis) == 2 }).await;
}

#[tokio::test]
async fn a_pattern_may_straddle_two_reads() {
    let (redis, proxy, mut client) = start().await;
    let gate = proxy.hold_request("counter");
    client.write_all(b"PING\r\nINCR coun").await.unwrap();
    assert_eq!(reply(&mut client).await, "+PONG");
    client.write_all(b"ter\r\n").await.unwrap();
    gate.reached().await;
    assert_eq!(counter(&redis), 0);
}

#[tokio::test]
async fn a_held_reply_is_of_a_request_that_ran() {
    let (redis, proxy, mut client) = start().await;
    for (count, gate) in [(1, proxy.hold_reply_to("INCR")), (2, proxy.hold_reply(":2"))] {
        increment(&mut client).await;
        gate.reached().await;
        assert!(counter(&redis) == count && is_silent(&client));
        gate.open();
        assert_eq!(reply(&mut client).await, format!(":{count}"));
    }
}

#[tokio::test]
async fn a_lost_reply_is_of_a_request_that_ran() {
    let (redis, proxy, mut client) = start().await;
    let gate = proxy.lose_reply_to("INCR");
    increment(&mut client).await;
    assert_eq!(reply(&mut client).await, "");
    assert_eq!((counter(&redis), gate.arrivals()), (1, 1));
}

#[tokio::test]
async fn a_cut_closes_old_and_new_connections_until_it_heals() {
    let (_redis, proxy, mut client) = start().await;
    increment(&mut client).await;
    assert_eq!(reply(&mut client).await, ":1");
    proxy.cut();
    assert_eq!(reply(&mut client).await, "");
    assert_eq!(reply(&mut connect(&proxy).await).await, "");

    proxy.heal();
    let mut client = connect(&proxy).await;
    increment(&mut client).await;
    assert_eq!(reply(&mut client).await, ":2");
}

#[tokio::test]
async fn a_one_way_black_hole_passes_the_other_way() {
    let (redis, proxy, mut client) = start().await;
    proxy.blackhole_replies();
    increment(&mut client).await;
    eventually("the request to run", || async { counter(&redis) == 1 }).await;
    assert!(tokio::time::timeout(Duration::from_millis(100), reply(&mut client)).await.is_err());
    proxy.heal();
    assert_eq!(reply(&mut client).await, ":1");
}

#[tokio::test]
async fn a_delay_applies_each_way() {
    let (_redis, proxy, mut client) = start().await;
    proxy.delay(Duration::from_millis(50));
    let sent = Instant::now();
    increment(&mut client).await;
    assert_eq!(reply(&mut client).await, ":1");
    assert!(sent.elapsed() >= Duration::from_millis(100));
}
