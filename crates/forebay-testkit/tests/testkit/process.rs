use std::collections::HashSet;
use std::env;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;

use forebay_testkit::{Process, Redis, eventually_blocking, free_port};

const IN_CHILD: &str = "FOREBAY_TEST_IN_CHILD";

/// The test runs itself again as the process to kill.
#[test]
fn a_frozen_server_and_its_files_go_when_the_test_process_is_killed() {
    if env::var_os(IN_CHILD).is_some() {
        let redis = Redis::start();
        let (_, directory): (String, String) = redis.query(&["CONFIG", "GET", "dir"]);
        redis.freeze();
        println!("<{} {directory}>", redis.port());
        loop {
            std::thread::park();
        }
    }
    let child = Process::new();
    let this_test = std::thread::current().name().unwrap().to_owned();
    child.start(
        Command::new(env::current_exe().unwrap()).args([&this_test, "--nocapture"]).env(IN_CHILD, "1"),
    );
    child.wait_until_ready("the child", || child.log().contains('>'));
    let log = child.log();
    let (port, directory) = log.split(['<', '>']).nth(1).unwrap().split_once(' ').unwrap();
    let is_listening = || TcpListener::bind(format!("127.0.0.1:{port}")).is_err();
    assert!(is_listening() && Path::new(directory).exists());

    child.kill();
    eventually_blocking("the server to go", || !is_listening() && !Path::new(directory).exists());
}

#[test]
fn dropping_a_server_ends_it_and_removes_its_files() {
    let redis = Redis::start();
    let (_, directory): (String, String) = redis.query(&["CONFIG", "GET", "dir"]);
    let mut connection = redis.connect();
    drop(redis);
    assert!(::redis::cmd("PING").exec(&mut connection).is_err());
    assert!(!Path::new(&directory).exists());
}

#[test]
#[should_panic(expected = "no-such-setting")]
fn a_server_that_cannot_start_shows_its_output() {
    Redis::with_args(&["--no-such-setting", "1"]);
}

#[test]
fn free_ports_are_distinct_and_closed() {
    let ports: HashSet<u16> = (0..50).map(|_| free_port()).collect();
    assert_eq!(ports.len(), 50);
    assert!(ports.iter().all(|&port| TcpStream::connect(("127.0.0.1", port)).is_err()));
}
