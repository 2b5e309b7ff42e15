//! A client that holds the one lock for a moment, with `forebay lock`, over a node's links to Redis.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use crate::history::{Op, What};
use crate::world::node::Node;
use crate::world::{NAMESPACE, World};

/// It ends when its input does, so also when this process dies.
const JOB: &str = "echo $FOREBAY_FENCING_TOKEN; read -r line; exit 0";

pub(super) fn hold(world: &World, node: &Node, random: &mut Rng) {
    let mut command = world.options.forebay("lock");
    command.args(["--redis", &node.redis_url, "--namespace", NAMESPACE, "--wait", "3s", "--lease", "2s"]);
    command.args(["the-lock", "--", "sh", "-c", JOB]);
    let asked = world.history.now();
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("run forebay");
    let line = BufReader::new(child.stdout.take().expect("a pipe")).lines().next();
    let token = line.map(|line| line.expect("a line").parse().expect("a token"));
    let began = world.history.now();
    if token.is_some() {
        sleep(Duration::from_millis(random.u64(..1500)));
    }
    let ended = world.history.now();
    let output = child.wait_with_output().expect("wait for forebay");
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(matches!(output.status.code(), Some(0 | 75)), "forebay lock: {}: {complaint}", output.status);
    if let Some(token) = token {
        world.history.push(Op {
            began,
            ended,
            what: What::Hold { asked, token, kept: output.status.success() },
        });
    }
}
