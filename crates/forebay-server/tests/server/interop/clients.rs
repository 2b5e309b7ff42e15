//! Stock clients with default settings. Each takes the same steps, and prints a line for each.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use forebay_testkit::Proxy;

use super::{built, java};
use crate::node::Node;
use crate::shop::{KETTLE, LAMP, Shop};

const TOKEN: &str = "t0ken with spaces";

/// Each step, and its reply. Of an error, only part of the message is given, since clients add to it.
fn expected() -> Vec<(&'static str, Result<String, &'static str>)> {
    let reply = |text: &str| Ok(text.to_owned());
    vec![
        ("no token", Err("Authentication required")),
        ("wrong token", Err("not this server's token")),
        ("get", reply(KETTLE)),
        ("missing", reply("nil")),
        ("mget", Ok(format!("{LAMP} | nil | {KETTLE}"))),
        ("hget", reply("Lampe à huile")),
        ("hmget", reply("19.90 | nil")),
        ("hgetall", reply("brand_id=1 | id=1 | name=Kettle \"K\" | price=19.90")),
        ("del", reply("2")),
        ("pipeline", Ok(format!("{KETTLE} | nil | Lampe à huile"))),
        ("unknown cache", Err("unknown cache \"nothing\"")),
        ("unknown command", Err("not a general Redis")),
        ("waiting", reply("for the update")),
        ("sync", reply("OK")),
        ("updated", reply("24.50")),
    ]
}

async fn check(command: &mut Command) {
    let shop = Shop::new().await;
    let proxy = Proxy::start(shop.database.port());
    let node =
        Node::serve(&shop.config_at(proxy.port(), &format!("token = {TOKEN:?}\nmax_staleness = \"60s\"")));
    let mut wire = node.wire();
    assert_eq!([wire.ask(&format!("AUTH {TOKEN:?}")), wire.ask("FB.SYNC")], ["+OK", "+OK"]);

    command.arg(node.resp.port().to_string()).arg(TOKEN).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut client = command.spawn().unwrap();
    let mut lines = BufReader::new(client.stdout.take().unwrap()).lines();
    for (step, reply) in expected() {
        let line = lines.next().unwrap_or_else(|| panic!("the client ended before {step:?}")).unwrap();
        match reply {
            Ok(reply) => assert_eq!(line, format!("{step}: {reply}")),
            Err(part) => {
                assert!(line.starts_with(&format!("{step}: error")) && line.contains(part), "{line}")
            }
        }
        if step == "waiting" {
            // With the binlog held back a little, only FB.SYNC can make the next read fresh.
            let binlog = proxy.hold_reply("Kettle");
            shop.database.run("UPDATE product SET price = 24.5 WHERE id = 1").await;
            binlog.reached().await;
            writeln!(client.stdin.as_mut().unwrap()).unwrap();
            tokio::time::sleep(Duration::from_millis(100)).await;
            binlog.open();
        }
    }
    assert!(client.wait().unwrap().success());
}

#[tokio::test]
#[ignore = "interop: needs Java"]
async fn lettuce_through_spring_data_redis() {
    check(java("java/clients/target/clients.jar").arg("lettuce")).await;
}

#[tokio::test]
#[ignore = "interop: needs Java"]
async fn jedis() {
    check(java("java/clients/target/clients.jar").arg("jedis")).await;
}

#[tokio::test]
#[ignore = "interop: needs Go"]
async fn go_redis() {
    check(&mut Command::new(built("go/target/client"))).await;
}

#[tokio::test]
#[ignore = "interop: needs Python"]
async fn redis_py() {
    check(
        Command::new(built("python/target/bin/python")).args(["-X", "utf8"]).arg(built("python/client.py")),
    )
    .await;
}

#[tokio::test]
#[ignore = "interop: needs Node"]
async fn node_redis() {
    check(Command::new("node").arg(built("node/target/node-redis.js"))).await;
}

#[tokio::test]
#[ignore = "interop: needs Node"]
async fn ioredis() {
    check(Command::new("node").arg(built("node/target/ioredis.js"))).await;
}
