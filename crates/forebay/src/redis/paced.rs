//! A job that many callers need and one at a time runs, such as connecting. It runs in a task of its own, so a
//! caller that gives up stops nothing.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::failure;
use crate::Error;
use crate::clock::{self, Millis};

/// The pause between two runs that nobody insists on.
const PACE: Millis = 100;

/// After a failure, how long the caller that starts the next run waits for it. A server that is back answers within
/// this, so the first call after a quiet spell succeeds.
const GRACE: Duration = Duration::from_millis(50);

type Run<T> = watch::Receiver<Option<Result<T, Error>>>;

pub(super) struct Paced<T>(Arc<Mutex<State<T>>>);

struct State<T> {
    run: Option<Run<T>>,
    failure: Option<Error>,
    not_before: Millis,
}

impl<T: Clone + Send + Sync + 'static> Paced<T> {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(State { run: None, failure: None, not_before: clock::NEVER })))
    }

    /// The job's result, or the last failure while that stands.
    pub(super) async fn get(
        &self,
        job: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let Some(failure) = self.failure() else { return self.insist(job).await };
        match self.start(true, job) {
            Some(run) => tokio::time::timeout(GRACE, outcome(run)).await.unwrap_or(Err(failure)),
            None => Err(failure),
        }
    }

    /// The result of the run under way, or of a new one.
    pub(super) async fn insist(
        &self,
        job: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        outcome(self.start(false, job).expect("an unpaced start gives a run")).await
    }

    /// Starts a run in the background, if one is due.
    pub(super) fn nudge(&self, job: impl Future<Output = Result<T, Error>> + Send + 'static) {
        self.start(true, job);
    }

    /// Records that what the last run made has failed since.
    pub(super) fn fail(&self, error: Error) {
        let mut state = self.0.lock();
        state.failure = Some(error);
        state.not_before = clock::NEVER;
    }

    pub(super) fn failure(&self) -> Option<Error> {
        self.0.lock().failure.clone()
    }

    /// If `paced`, it gives only a run that it started itself.
    fn start(
        &self,
        paced: bool,
        job: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Option<Run<T>> {
        let mut state = self.0.lock();
        // A run whose sender is gone was dropped with its runtime.
        if let Some(run) = state.run.as_ref().filter(|run| run.has_changed().is_ok()) {
            return (!paced).then(|| run.clone());
        }
        if paced && clock::now() < state.not_before {
            return None;
        }
        let (sender, run) = watch::channel(None);
        state.run = Some(run.clone());
        drop(state);
        let state = self.0.clone();
        tokio::spawn(async move {
            let result = job.await;
            let failure = result.as_ref().err().cloned();
            *state.lock() = State { run: None, failure, not_before: clock::now() + PACE };
            sender.send_replace(Some(result));
        });
        Some(run)
    }
}

async fn outcome<T: Clone>(mut run: Run<T>) -> Result<T, Error> {
    let result = run.wait_for(Option::is_some).await.ok().and_then(|result| result.clone());
    result.unwrap_or_else(|| Err(failure("the runtime shut down while connecting to Redis")))
}
