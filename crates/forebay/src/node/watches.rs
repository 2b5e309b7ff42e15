//! Keeps a node's sets of watches, and one task following each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use tokio_util::sync::DropGuard;

use super::Node;
use super::set::{Following, Member, Set, Target};
use crate::Changes;
use crate::clock;
use crate::stats::FeedStats;

/// By the name of the group. Dropping the guard ends the set's task.
pub(super) type Sets = BTreeMap<String, (Arc<Set>, DropGuard)>;

impl Node {
    /// Has `target` kept fresh by `changes`, which are all on one feed. Targets of one `group` share a follower, and
    /// wait for each other.
    pub(crate) fn watch(
        self: &Arc<Self>,
        group: &str,
        target: &Arc<dyn Target>,
        changes: &[Changes],
    ) -> Arc<Following> {
        self.change_set(group, |members| {
            members.extend(
                changes.iter().map(|changes| Member { changes: changes.clone(), target: Arc::clone(target) }),
            );
        })
    }

    pub(crate) fn unwatch(self: &Arc<Self>, group: &str, target: &str) {
        self.change_set(group, |members| members.retain(|member| member.target.name() != target));
    }

    fn change_set(self: &Arc<Self>, group: &str, change: impl FnOnce(&mut Vec<Member>)) -> Arc<Following> {
        let mut sets = self.sets.lock();
        let (mut members, following) = match sets.remove(group) {
            Some((set, _)) => (set.members.clone(), Arc::clone(&set.following)),
            None => (Vec::new(), Arc::new(Following::new(group))),
        };
        change(&mut members);
        if !members.is_empty() {
            let set = Arc::new(Set::new(members, Arc::clone(&following), self.tickets.issue()));
            let stop = self.stop.child_token();
            sets.insert(group.to_owned(), (Arc::clone(&set), stop.clone().drop_guard()));
            self.spawn(&stop, |node| async move { node.follow(&set).await });
        }
        following
    }

    pub(super) fn set(&self, id: u64) -> Option<Arc<Set>> {
        self.sets.lock().values().find(|(set, _)| set.id == id).map(|(set, _)| Arc::clone(set))
    }

    /// The first set for which `ticket` is not answered.
    pub(super) fn set_behind(&self, ticket: u64) -> Option<Arc<Set>> {
        let sets = self.sets.lock();
        sets.values().find(|(set, _)| set.answered.load(Acquire) < ticket).map(|(set, _)| Arc::clone(set))
    }

    pub(super) fn feed_stats(&self) -> Vec<FeedStats> {
        let interval = clock::millis(self.probe_interval());
        let stats = |(group, (set, _)): (&String, &(Arc<Set>, DropGuard))| {
            let answered = self.tickets.time(set.answered.load(Acquire).max(set.made));
            FeedStats {
                id: group.clone(),
                following: set.following.tails.load(Relaxed) > 0,
                lag_seconds: clock::duration(clock::now() - answered - interval).as_secs_f64(),
                fault: set.following.fault.cause().map(|cause| cause.to_string()),
            }
        };
        self.sets.lock().iter().map(stats).collect()
    }
}
