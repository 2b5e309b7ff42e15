//! Turns spellings into names: at once where the naming can, otherwise by asking the origin, in batches.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::oneshot;

use super::core::Core;
use super::source::MAX_QUEUED;
use crate::batcher::{Batcher, Sizes, Work};
use crate::origin::admission::shielded;
use crate::tier::ident::Ident;
use crate::{Error, MAX_LOAD_KEYS, Name, NameBuffer};

pub(super) struct Names(Batcher<Asking>);

impl Names {
    pub(super) fn new(core: &Arc<Core>) -> Self {
        let sizes = Sizes { batch: MAX_LOAD_KEYS, eager: 2, workers: 4, queue: MAX_QUEUED };
        Self(Batcher::new(Asking(Arc::clone(core)), sizes, core.node.runtime.clone()))
    }

    pub(super) fn hold(&self) -> impl Sized {
        self.0.hold()
    }

    #[inline]
    pub(super) async fn identify(&self, spelling: &str) -> Result<Ident, Error> {
        match self.known(spelling).transpose() {
            Some(ident) => ident,
            None => Box::pin(self.ask(spelling)).await,
        }
    }

    fn known(&self, spelling: &str) -> Result<Option<Ident>, Error> {
        let (local, mut buffer) = (&self.0.work().0.local, NameBuffer::new());
        local.name_of(spelling, &mut buffer)?.map(|name| Ident::new(name, spelling)).transpose()
    }

    async fn ask(&self, spelling: &str) -> Result<Ident, Error> {
        let core = &self.0.work().0;
        let (answer, name) = oneshot::channel();
        self.0.push((spelling.to_owned(), answer)).map_err(|_| core.admission.shed())?;
        let name = name.await.map_err(|_| Error::origin("the origin did not name the key"))??;
        Ident::new(&name, spelling)
    }

    pub(super) async fn identify_all(&self, spellings: &[String]) -> Vec<Result<Ident, Error>> {
        let mut idents = Vec::with_capacity(spellings.len());
        for spellings in spellings.chunks(4 * MAX_LOAD_KEYS) {
            let all = join_all(spellings.iter().map(|spelling| self.identify(spelling)));
            idents.extend(together(all, || self.hold()).await);
        }
        idents
    }
}

/// Polls `future` with batchers held, so that all that it queues in one go leaves in one batch.
pub(super) async fn together<F: Future, H>(future: F, hold: impl Fn() -> H) -> F::Output {
    let mut future = std::pin::pin!(future);
    std::future::poll_fn(|context| {
        let _hold = hold();
        future.as_mut().poll(context)
    })
    .await
}

struct Asking(Arc<Core>);

impl Work for Asking {
    type Item = (String, oneshot::Sender<Result<Name, Error>>);

    async fn run(&self, batch: Vec<Self::Item>) -> usize {
        let (spellings, answers): (Vec<String>, Vec<_>) = batch.into_iter().unzip();
        if let Some(naming) = &self.0.local.naming {
            let spellings: Vec<&str> = spellings.iter().map(String::as_str).collect();
            let names = self.0.admission.run(shielded(naming.ask(&spellings))).await;
            let names = names.unwrap_or_else(|error| vec![Err(error); answers.len()]);
            answers.into_iter().zip(names).for_each(|(answer, name)| drop(answer.send(name)));
        }
        MAX_LOAD_KEYS
    }
}
