//! Whether the nodes come back by themselves once a fault is over, and how soon.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::clients::session::{PATIENT, Session};
use crate::history::{Table, What, seconds};
use crate::world::World;
use crate::world::node::Node;

const DEADLINE: Duration = Duration::from_secs(90);

/// Waits until every node does everything again.
pub(super) fn wait(world: &World) -> bool {
    let (began, start) = (world.history.now(), Instant::now());
    let recovers = |node| {
        let mut session = Session::new(world, node, PATIENT);
        while let Some(command) = first_failure(world, &mut session, node) {
            if start.elapsed() > DEADLINE {
                world.say(format_args!("node {} still fails {command}", node.index));
                return false;
            }
            sleep(Duration::from_millis(100));
        }
        true
    };
    let recovered = thread::scope(|scope| {
        let waits = world.nodes.each_ref().map(|node| scope.spawn(move || recovers(node)));
        waits.into_iter().all(|wait| wait.join().expect("a wait"))
    });
    world.history.record(began, What::Recovery { recovered });
    world.say(format_args!("  recovery took {}", seconds(world.history.now() - began)));
    world.nodes.iter().for_each(|node| count(world, node));
    recovered
}

/// Its keys are negative, so none is in the history. Each attempt has a new one, which no tier can answer for.
fn first_failure(world: &World, session: &mut Session, node: &Node) -> Option<String> {
    let key = -1 - (world.history.now() / 1000 * 3) as i64 - node.index as i64;
    let [followed, called, queued] = Table::ALL.map(|table| format!("{}:{key}", table.name()));
    let commands = [
        "FB.SYNC".into(),
        format!("FB.DELETE {followed}"),
        format!("FB.DELETE {queued}"),
        format!("DEL {called}"),
        "FB.FLUSH".into(),
        format!("MGET {followed} {called} {queued}"),
    ];
    commands.into_iter().find(|command| session.command(command).is_none())
}

fn count(world: &World, node: &Node) {
    let (began, id) = (world.history.now(), node.endpoint().id);
    let Some(stats) = node.stats() else { return };
    let caches = stats["caches"].as_array().expect("a list of caches");
    let sum = |path| {
        caches.iter().map(|cache| cache.pointer(path).and_then(Value::as_u64).expect(path)).sum::<u64>()
    };
    let (stale, failed_loads) = (sum("/reads/stale"), sum("/origin/failures") + sum("/origin/shed"));
    world.history.record(began, What::Counters { node: id, stale, failed_loads });
}
