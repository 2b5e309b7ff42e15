//! Gathers concurrent requests into batches, with no timer.
//!
//! A request that finds a worker free goes out at once. Those that arrive while the workers are busy leave together.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::FutureExt;
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;

/// What a batcher does with a batch. If it panics, the batch is dropped and the worker goes on.
pub(crate) trait Work: Send + Sync + 'static {
    type Item: Send + 'static;

    /// Returns how many items the next batch should have at most, since items can turn out to be large.
    fn run(&self, batch: Vec<Self::Item>) -> impl Future<Output = usize> + Send;
}

#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    /// The most items in a batch.
    pub(crate) batch: usize,
    /// Workers that start for any item. Fewer make larger batches.
    pub(crate) eager: usize,
    /// Workers in all. Those beyond `eager` start only for a full batch.
    pub(crate) workers: usize,
    /// The most items that may wait.
    pub(crate) queue: usize,
}

pub(crate) struct Batcher<W: Work>(Arc<Inner<W>>);

struct Inner<W: Work> {
    work: W,
    sizes: Sizes,
    batch: AtomicUsize,
    runtime: Handle,
    state: Mutex<State<W::Item>>,
}

struct State<T> {
    queue: VecDeque<T>,
    workers: usize,
    /// Workers that are about to take a batch.
    arriving: usize,
    holds: usize,
    /// Whether a caller is running its own item.
    solo: bool,
}

impl<W: Work> Batcher<W> {
    pub(crate) fn new(work: W, sizes: Sizes, runtime: Handle) -> Self {
        let state =
            Mutex::new(State { queue: VecDeque::new(), workers: 0, arriving: 0, holds: 0, solo: false });
        Self(Arc::new(Inner { work, sizes, batch: AtomicUsize::new(sizes.batch), runtime, state }))
    }

    pub(crate) fn work(&self) -> &W {
        &self.0.work
    }

    /// Queues an item, or gives it back if the queue is full.
    pub(crate) fn push(&self, item: W::Item) -> Result<(), W::Item> {
        self.enqueue(self.0.state.lock(), item)
    }

    fn enqueue(&self, mut state: MutexGuard<State<W::Item>>, item: W::Item) -> Result<(), W::Item> {
        if state.queue.len() >= self.0.sizes.queue {
            return Err(item);
        }
        state.queue.push_back(item);
        let hired = if state.holds == 0 { self.0.hire(&mut state) } else { 0 };
        drop(state);
        self.start(hired);
        Ok(())
    }

    /// As [`push`](Self::push), but if nothing else is going on the caller runs its item itself, which saves a lone
    /// request two changes of task. The work must be safe to cancel.
    pub(crate) async fn push_or_run(&self, item: W::Item) -> Result<(), W::Item> {
        struct Solo<'a, T>(&'a Mutex<State<T>>);
        impl<T> Drop for Solo<'_, T> {
            fn drop(&mut self) {
                self.0.lock().solo = false;
            }
        }

        let _solo = {
            let mut state = self.0.state.lock();
            if state.solo || state.workers > 0 || state.holds > 0 {
                return self.enqueue(state, item);
            }
            state.solo = true;
            Solo(&self.0.state)
        };
        Box::pin(self.0.run(vec![item])).await;
        Ok(())
    }

    /// Starts no worker until the guard goes, so that items pushed in one go leave together.
    /// It must not be kept across an `await`.
    pub(crate) fn hold(&self) -> Hold<'_, W> {
        self.0.state.lock().holds += 1;
        Hold(self)
    }

    fn start(&self, workers: usize) {
        for _ in 0..workers {
            let inner = Arc::clone(&self.0);
            self.0.runtime.spawn(async move { inner.drain().await });
        }
    }
}

impl<W: Work> Inner<W> {
    fn hire(&self, state: &mut State<W::Item>) -> usize {
        let (batch, before) = (self.batch.load(Relaxed), state.workers);
        loop {
            let unclaimed = state.queue.len().saturating_sub(state.arriving * batch);
            let most = if unclaimed >= batch { self.sizes.workers } else { self.sizes.eager };
            if unclaimed == 0 || state.workers >= most {
                return state.workers - before;
            }
            state.workers += 1;
            state.arriving += 1;
        }
    }

    async fn drain(&self) {
        while let Some(batch) = self.take() {
            let crowded = batch.len() > 1;
            self.run(batch).await;
            self.state.lock().arriving += 1;
            if crowded {
                // Those who were just answered often ask again. Letting them run first keeps batches large.
                tokio::task::yield_now().await;
            }
        }
    }

    async fn run(&self, batch: Vec<W::Item>) {
        if let Ok(most) = AssertUnwindSafe(self.work.run(batch)).catch_unwind().await {
            self.batch.store(most.clamp(1, self.sizes.batch), Relaxed);
        }
    }

    fn take(&self) -> Option<Vec<W::Item>> {
        let mut state = self.state.lock();
        state.arriving -= 1;
        let count = state.queue.len().min(self.batch.load(Relaxed));
        if count == 0 {
            state.workers -= 1;
            return None;
        }
        Some(state.queue.drain(..count).collect())
    }
}

impl<W: Work> Clone for Batcher<W> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

pub(crate) struct Hold<'a, W: Work>(&'a Batcher<W>);

impl<W: Work> Drop for Hold<'_, W> {
    fn drop(&mut self) {
        let mut state = self.0.0.state.lock();
        state.holds -= 1;
        let hired = self.0.0.hire(&mut state);
        drop(state);
        self.0.start(hired);
    }
}

/// Splits `items` into runs that end once they weigh `limit`.
pub(crate) fn runs<T>(
    mut items: &[T],
    limit: usize,
    weigh: impl Fn(&T) -> usize,
) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let mut weight = 0;
        let last = items.iter().position(|item| {
            weight += weigh(item);
            weight >= limit
        });
        items.split_off(..last.map_or(items.len(), |last| last + 1)).filter(|run| !run.is_empty())
    })
}
