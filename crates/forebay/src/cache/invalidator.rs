//! Where every invalidation of one cache goes, from callers and from its follower, and is repeated if need be.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::OptionFuture;

use crate::clock::Millis;
use crate::node::Node;
use crate::node::backlog::Backlog;
use crate::node::set::{Scope, Target};
use crate::tier::local::Local;
use crate::{Change, Error};

pub(super) struct Invalidator {
    node: Arc<Node>,
    local: Arc<Local>,
    again: Option<(Backlog, Duration)>,
}

impl Invalidator {
    pub(super) fn new(node: &Arc<Node>, local: &Arc<Local>, again_after: Duration) -> Self {
        let backlog = || (Backlog::new(node, &format!("cache:{}", local.name)), again_after);
        Self {
            node: Arc::clone(node),
            local: Arc::clone(local),
            again: (!again_after.is_zero()).then(backlog),
        }
    }

    /// Starts an invalidation. It and its repeat happen even if the future is dropped.
    pub(super) fn start(
        &self,
        change: Change,
        scope: Scope,
    ) -> impl Future<Output = Result<(), Error>> + use<'_> {
        let journaled =
            OptionFuture::from(self.again.as_ref().map(|(backlog, delay)| backlog.add(&change, *delay)));
        let delivered = self.node.invalidate(&self.local, change, scope);
        async {
            journaled.await;
            delivered.await
        }
    }

    pub(super) fn repeats(&self) -> bool {
        self.again.is_some()
    }

    /// Makes the repeats, for as long as the cache lives.
    pub(super) async fn repeat(&self) {
        let Some((backlog, _)) = &self.again else { return };
        let invalidate = async |change| {
            // R4: the node keeps and retries one that fails.
            let _ = self.node.invalidate(&self.local, change, Scope::Fleet).await;
            Ok(())
        };
        backlog.work(invalidate).await;
    }
}

#[async_trait]
impl Target for Invalidator {
    fn name(&self) -> &str {
        &self.local.name
    }

    async fn apply(&self, change: Change, scope: Scope) -> Result<(), Error> {
        self.start(change, scope).await
    }

    fn relies_on_calls(&self) -> bool {
        self.local.relies_on_calls
    }

    fn prove(&self, time: Millis) {
        self.local.prove(time);
    }

    fn disprove(&self, after: Millis) {
        self.local.disprove(after);
    }
}
