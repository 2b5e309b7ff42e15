//! The kinds of fault, and the schedule that deals them out. Each fault ends before the next begins, but a third of
//! them come with a second one, on the links.

mod database;
mod drills;
mod links;
mod nodes;
mod recovery;
mod redis;

use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, sleep};
use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;

use crate::history::What;
use crate::world::World;
use crate::world::redis::Topology;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Fault {
    CutLink,
    SilentLink,
    OneWayLink,
    SlowLink,
    LostReplies,
    SlowLoads,
    KillNode,
    FreezeNode,
    WrongClock,
    Deploy,
    KillRedis,
    FreezeRedis,
    LossyFailover,
    SplitBrain,
    ForcedFailover,
    OldSnapshot,
    FlushAll,
    Eviction,
    EvictionOfAll,
    OutOfMemory,
    TrimmedLog,
    Resharding,
    KillDatabase,
    FreezeDatabase,
    LongOutage,
    SlowReplica,
    Promotion,
    PurgedBinlog,
    SchemaChange,
    Flood,
    /// No fault: a test of G4, which needs calm.
    Stampede,
}

const ON_LINKS: [Fault; 5] =
    [Fault::CutLink, Fault::SilentLink, Fault::OneWayLink, Fault::SlowLink, Fault::LostReplies];

/// One fault in the making.
struct Nemesis<'a> {
    world: &'a World<'a>,
    random: Rng,
}

impl Fault {
    pub(crate) fn name(self) -> String {
        self.to_possible_value().expect("none is hidden").get_name().into()
    }

    pub(crate) fn applies_to(self, topology: Topology) -> bool {
        match self {
            Self::LossyFailover | Self::SplitBrain | Self::ForcedFailover => topology != Topology::Single,
            Self::Resharding => topology == Topology::Cluster,
            _ => true,
        }
    }

    fn erases(self) -> bool {
        matches!(self, Self::OldSnapshot | Self::FlushAll | Self::EvictionOfAll)
    }

    /// Whether a fault on the links would keep it from doing what it is for.
    fn comes_alone(self) -> bool {
        use Fault::*;
        matches!(self, SlowLoads | TrimmedLog | LongOutage | PurgedBinlog | Flood | Stampede)
    }
}

/// Deals out the faults, and after each waits for the servers to settle. False if the nodes did not recover.
pub(crate) fn run(world: &World, seeds: &mut Rng) -> bool {
    let history = &world.history;
    let mut schedule = schedule(world, seeds).into_iter();
    let mut recovered = recovery::wait(world);
    while recovered && let Some((fault, second, mut random)) = schedule.next() {
        sleep(Duration::from_millis(random.u64(500..1500)));
        world.settle();
        let began = history.now();
        thread::scope(|scope| {
            for fault in second.into_iter().chain([fault]) {
                let mut nemesis = Nemesis { world, random: random.fork() };
                scope.spawn(move || nemesis.inject(fault));
            }
        });
        world.settle();
        if fault.erases() {
            history.record(began, What::Erasure);
            world.erasures.fetch_add(1, Relaxed);
        }
        recovered = recovery::wait(world);
    }
    recovered
}

/// Every kind once in each round, in an order that the seed alone decides.
fn schedule(world: &World, seeds: &mut Rng) -> Vec<(Fault, Option<Fault>, Rng)> {
    let mut deck = world.options.faults();
    deck.retain(|fault| fault.applies_to(world.topology));
    let mut schedule = Vec::new();
    for _ in 0..world.options.rounds {
        seeds.shuffle(&mut deck);
        for &fault in &deck {
            let second = seeds.choice(ON_LINKS).filter(|_| seeds.u8(..3) == 0 && !fault.comes_alone());
            schedule.push((fault, second, seeds.fork()));
        }
    }
    schedule
}

impl Nemesis<'_> {
    fn inject(&mut self, fault: Fault) {
        self.world.say(fault.name());
        match fault {
            Fault::CutLink => self.break_links(|link, _| link.cut()),
            Fault::SilentLink => self.break_links(|link, _| link.blackhole()),
            Fault::OneWayLink => self.break_links(links::one_way),
            Fault::SlowLink => self.break_links(links::slow),
            Fault::LostReplies => self.lose_replies(),
            Fault::SlowLoads => self.slow_loads(),
            Fault::KillNode => self.kill_node(),
            Fault::FreezeNode => self.freeze_node(),
            Fault::WrongClock => self.set_clock(),
            Fault::Deploy => self.deploy(),
            Fault::KillRedis => self.kill_redis(),
            Fault::FreezeRedis => self.freeze_redis(),
            Fault::LossyFailover => self.fail_over_lossily(),
            Fault::SplitBrain => self.split_brain(),
            Fault::ForcedFailover => self.force_failover(),
            Fault::OldSnapshot => self.restore_snapshot(),
            Fault::FlushAll => self.flush_all(),
            Fault::Eviction => self.evict("volatile-random"),
            Fault::EvictionOfAll => self.evict("allkeys-random"),
            Fault::OutOfMemory => self.fill_memory(),
            Fault::TrimmedLog => self.trim_log(),
            Fault::Resharding => self.reshard(),
            Fault::KillDatabase => self.kill_database(),
            Fault::FreezeDatabase => self.freeze_database(),
            Fault::LongOutage => self.outlast_stale_values(),
            Fault::SlowReplica => self.slow_replica(),
            Fault::Promotion => self.promote(),
            Fault::PurgedBinlog => self.purge_binlog(),
            Fault::SchemaChange => self.change_schema(),
            Fault::Flood => self.flood(),
            Fault::Stampede => return self.stampede(),
        }
        self.world.tally.fault(fault);
    }

    /// Lets a fault last: as often as not, for longer than `max_staleness`.
    fn linger(&mut self) {
        if self.random.bool() { self.outlast_staleness() } else { self.pause(100..1500) }
    }

    fn outlast_staleness(&mut self) {
        sleep(self.world.options.max_staleness);
        self.pause(1000..3000);
    }

    fn pause(&mut self, millis: std::ops::Range<u64>) {
        sleep(Duration::from_millis(self.random.u64(millis)));
    }
}
