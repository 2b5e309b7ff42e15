//! `forebay lock`.

use std::fs::File;
use std::io::Read;
use std::process::Stdio;

use forebay_testkit::{Process, Redis, eventually_blocking, free_port};

use crate::clients::assert_has;
use crate::node::{forebay, launch, run};

/// Starts a holder of the lock `job`, and waits until its script says that it runs.
fn hold(redis: &Redis, lease: &str, script: &str) -> Process {
    let process = launch(
        &forebay(&["lock", "--redis", &redis.url(), "--lease", lease, "job", "--", "sh", "-c", script]),
        "",
    );
    process.wait_until_ready("the holder", || process.log().contains("running"));
    process
}

#[test]
fn passes_on_the_status_and_a_rising_token() {
    let redis = Redis::start();
    let under_lock =
        |command: &[&str]| run(&[&["lock", "--redis", &redis.url(), "job", "--"], command].concat(), "");
    let [first, second] = [(); 2].map(|()| under_lock(&["sh", "-c", "echo $FOREBAY_FENCING_TOKEN; exit 3"]));
    assert_eq!((first.0, second.0), (3, 3));
    assert!(first.1.trim().parse::<u64>().unwrap() < second.1.trim().parse().unwrap());
    assert_eq!(under_lock(&["./no-such-program"]).0, 127);
    assert_eq!(under_lock(&["sh", "-c", "kill -9 $$"]).0, 137);
    assert_eq!(under_lock(&["true"]), (0, String::new()));
}

#[test]
fn exits_75_without_running_the_command_if_the_lock_is_not_had() {
    let redis = Redis::start();
    let holder = hold(&redis, "5m", "trap 'exit 7' TERM; echo running; while :; do sleep 1; done");
    let attempt =
        |url: &str| run(&["lock", "--redis", url, "--wait", "0s", "job", "--", "echo", "it ran"], "");
    for url in [redis.url(), format!("redis://127.0.0.1:{}", free_port())] {
        let (code, output) = attempt(&url);
        assert!(code == 75 && !output.contains("it ran"), "{code}: {output}");
    }
    holder.terminate();
    assert_eq!(holder.wait().code(), Some(7));
    assert_eq!(attempt(&redis.url()), (0, "it ran\n".to_owned()));
}

#[test]
fn stops_the_command_when_the_lock_is_lost() {
    let redis = Redis::start();
    let holder = hold(&redis, "3s", "trap '' TERM; echo running; sleep 600");
    redis.run(&["FLUSHALL"]);
    assert_eq!(holder.wait().code(), Some(75));
    assert_has(&holder.log(), "was lost");
}

#[test]
fn the_command_and_its_children_end_when_the_holder_is_killed_or_loses_the_lock() {
    let terminal = || File::options().read(true).write(true).open("/dev/ptmx").unwrap().into();
    for (input, is_killed) in
        [(Stdio::null(), true), (terminal(), true), (Stdio::null(), false), (terminal(), false)]
    {
        children_end(input, is_killed);
    }
}

fn children_end(input: Stdio, is_killed: bool) {
    let redis = Redis::start();
    // It speaks once the child has become `sleep`: in the middle of that, a process shows no environment.
    let script = "trap '' TERM; sleep 120 & \
                  until grep -q ^sleep /proc/$!/cmdline && grep -q FOREBAY /proc/$!/environ; do :; done; echo; wait";
    let mut command = forebay(&["lock", "--lease", "6s", "job", "--", "sh", "-c", script]);
    let mut holder =
        command.env("FOREBAY_REDIS", redis.url()).stdin(input).stdout(Stdio::piped()).spawn().unwrap();
    let mut output = holder.stdout.take().unwrap();
    output.read_exact(&mut [0]).unwrap();
    if is_killed {
        holder.kill().unwrap();
    } else {
        redis.run(&["FLUSHALL"]);
    }
    // The pipe ends only when every process that has it is gone.
    let reader = std::thread::spawn(move || output.read_to_end(&mut Vec::new()));
    eventually_blocking("the command's children to end", || reader.is_finished());
    holder.wait().unwrap();
}
