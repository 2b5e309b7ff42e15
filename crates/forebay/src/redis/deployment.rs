//! Keeps the topology current.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use futures_util::future::join_all;
use parking_lot::Mutex;

use super::connection::{Dialer, Purpose};
use super::findings::Findings;
use super::lane::Lane;
use super::paced::Paced;
use super::topology::{Survey, Topology, View};
use super::url::{Mode, Target};
use super::{cluster, sentinel};
use crate::{Error, clock};

pub(super) struct Deployment {
    pub main: Arc<Lane>,
    pub topology: ArcSwapOption<Topology>,
    witnesses: Lane,
    surveying: Paced<Arc<Topology>>,
    /// Surveys are numbered as they begin, so that a slow one cannot undo a later one.
    surveys: Mutex<Surveys>,
}

#[derive(Default)]
struct Surveys {
    begun: u64,
    adopted: u64,
}

impl Deployment {
    pub(super) fn new(target: Target, timeout: Duration) -> Result<Self, Error> {
        if timeout.is_zero() {
            return Err(Error::config("the Redis timeout must be longer than zero"));
        }
        let dialer = Arc::new(Dialer::new(target, clock::duration(clock::millis(timeout).max(1)))?);
        let deployment = Self {
            main: Arc::new(Lane::new(dialer.clone(), Purpose::Data, timeout)),
            topology: ArcSwapOption::empty(),
            // Half, so that a call that waits out a frozen witness still has time for its command.
            witnesses: Lane::new(dialer.clone(), Purpose::Discovery, timeout / 2),
            surveying: Paced::new(),
            surveys: Mutex::default(),
        };
        if dialer.target.mode == Mode::Single {
            deployment.install(Survey { primaries: dialer.target.seeds.clone(), ..Survey::default() });
        }
        Ok(deployment)
    }

    pub(super) fn target(&self) -> &Target {
        &self.main.dialer.target
    }

    pub(super) fn view(&self) -> View {
        self.topology.load().as_ref().map_or(View(0), |topology| topology.view())
    }

    pub(super) async fn refresh(&self) -> Result<(), Error> {
        let surveyed = self.survey().await;
        let Some(topology) = self.topology.load_full() else { return surveyed };
        let routes = self.main.routes(&topology);
        let checks = join_all(routes.channels.iter().map(|channel| channel.refresh())).await;
        checks.into_iter().chain([surveyed]).collect()
    }

    /// Waits for the first topology.
    pub(super) async fn discover(self: &Arc<Self>) -> Result<Arc<Topology>, Error> {
        self.surveying.get(self.clone().surveyed()).await
    }

    /// A call met a sign that the topology has changed: looks again in the background.
    pub(super) fn suspect(self: &Arc<Self>) {
        if self.target().mode != Mode::Single {
            self.surveying.nudge(self.clone().surveyed());
        }
    }

    async fn surveyed(self: Arc<Self>) -> Result<Arc<Topology>, Error> {
        let outcome = self.survey().await;
        self.topology
            .load_full()
            .ok_or_else(|| outcome.expect_err("a survey that succeeds leaves a topology"))
    }

    async fn survey(&self) -> Result<(), Error> {
        let number = {
            let mut surveys = self.surveys.lock();
            surveys.begun += 1;
            surveys.begun
        };
        let target = self.target();
        let findings = match &target.mode {
            Mode::Single => return Ok(()),
            Mode::Sentinel { service } => sentinel::survey(&self.witnesses, &target.seeds, service).await?,
            Mode::Cluster => cluster::survey(&self.witnesses, self.topology.load_full().as_deref()).await?,
        };
        self.adopt(number, findings)
    }

    fn adopt(&self, number: u64, Findings { survey, complete, doubt }: Findings) -> Result<(), Error> {
        let mut surveys = self.surveys.lock();
        let keep = self.topology.load().as_ref().is_some_and(|known| {
            // A lower epoch is old news from a witness that lags, unless the deployment was built anew.
            let rebuilt =
                || complete || self.main.routes(known).channels.iter().all(|channel| channel.is_down());
            let superseded = number < surveys.adopted && survey.epoch <= known.survey.epoch;
            superseded || survey == known.survey || (survey.epoch < known.survey.epoch && !rebuilt())
        });
        surveys.adopted = surveys.adopted.max(number);
        if !keep {
            self.install(survey);
        }
        doubt.map_or(Ok(()), Err)
    }

    fn install(&self, survey: Survey) {
        tracing::debug!(primaries = ?survey.primaries, epoch = survey.epoch, "found the Redis primaries");
        self.witnesses
            .keep(|address| survey.members.contains(address) || self.target().seeds.contains(address));
        let servers = survey.primaries.iter().map(|address| self.main.dialer.server(address)).collect();
        self.topology.store(Some(Arc::new(Topology { survey, servers })));
    }
}
