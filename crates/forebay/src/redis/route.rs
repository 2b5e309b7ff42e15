//! Takes commands to the primaries that hold their keys, and follows a cluster's redirects.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use redis::{Pipeline, Value};
use tokio::time::{Instant, sleep, timeout_at};

use super::channel::Channel;
use super::lane::Routes;
use super::url::Address;
use super::{Call, Primary, Redis, Reply, Script, failure, topology};
use crate::Error;

/// The pause before asking again for keys that are on their way to another node.
const MIGRATION_PAUSE: Duration = Duration::from_millis(10);

/// A call needs at most `MOVED`, `ASK` and `NOSCRIPT`. More detours mean that the nodes disagree for now.
const PROMPT_DETOURS: u32 = 3;

/// The indexes of the keys that shared a command, and its outcome.
type Scattered = (Vec<usize>, Result<Reply, Error>);

/// A refusal which proves that the command did not run, and says how it can.
enum Detour {
    Moved(Arc<Channel>),
    Ask(Arc<Channel>),
    /// Some of the keys have moved and some have not.
    TryAgain,
    NoScript,
}

enum Outcome {
    Done(Result<Reply, Error>),
    Detour(Detour),
}

/// Where and how to send a call next.
struct Hop {
    channel: Arc<Channel>,
    asking: bool,
    load_script: bool,
}

impl Hop {
    fn to(channel: &Arc<Channel>) -> Self {
        Self { channel: channel.clone(), asking: false, load_script: false }
    }
}

impl Redis {
    /// Sends one command to the primary that holds `key`. `build` runs again for each redirect.
    pub(crate) async fn call(&self, key: &[u8], build: impl Fn(Primary) -> Call) -> Result<Reply, Error> {
        let deadline = Instant::now() + self.lane.timeout;
        let routes = self.routes(deadline).await?;
        let home = routes.for_key(key).inspect_err(|_| self.deployment.suspect())?;
        match self.attempt(&Hop::to(home), &build, deadline).await {
            Outcome::Done(result) => result,
            Outcome::Detour(detour) => {
                let result = Box::pin(self.follow(home, detour, &build, false, deadline)).await;
                result.expect("a call that cannot be split is seen through")
            }
        }
    }

    /// Sends commands for many keys: one pipeline to each primary, all at once. `build` gets the ascending indexes
    /// of keys that may share a command. Each index is in exactly one of the results.
    pub(crate) async fn scatter<K: AsRef<[u8]>>(
        &self,
        keys: &[K],
        build: impl Fn(&[usize], Primary) -> Call,
    ) -> Vec<Scattered> {
        if keys.is_empty() {
            return Vec::new();
        }
        let deadline = Instant::now() + self.lane.timeout;
        let all: Vec<usize> = (0..keys.len()).collect();
        let routes = match self.routes(deadline).await {
            Ok(routes) => routes,
            Err(error) => return vec![(all, Err(error))],
        };
        if routes.topology.is_cluster() {
            return Box::pin(self.scatter_by_slot(&routes, keys, &build, deadline)).await;
        }
        let home = &routes.channels[0];
        match self.attempt(&Hop::to(home), &|primary| build(&all, primary), deadline).await {
            Outcome::Done(result) => vec![(all, result)],
            Outcome::Detour(detour) => Box::pin(self.follow_group(home, detour, all, &build, deadline)).await,
        }
    }

    pub(super) async fn routes(&self, deadline: Instant) -> Result<Arc<Routes>, Error> {
        if let Some(topology) = &*self.deployment.topology.load() {
            return Ok(self.lane.routes(topology));
        }
        let found = Box::pin(timeout_at(deadline, self.deployment.discover())).await;
        Ok(self.lane.routes(&found.map_err(|_| failure("the Redis primaries were not found in time"))??))
    }

    async fn scatter_by_slot<K: AsRef<[u8]>>(
        &self,
        routes: &Routes,
        keys: &[K],
        build: &impl Fn(&[usize], Primary) -> Call,
        deadline: Instant,
    ) -> Vec<Scattered> {
        let slots = keys.iter().map(|key| topology::slot(key.as_ref()));
        let mut placed: Vec<_> =
            slots.enumerate().map(|(index, slot)| (routes.owner(slot), slot, index)).collect();
        placed.sort_unstable();
        let mut sends = Vec::new();
        for share in placed.chunk_by(|a, b| a.0 == b.0) {
            let groups = share.chunk_by(|a, b| a.1 == b.1).map(|group| group.iter().map(|it| it.2).collect());
            sends.push(self.send_groups(routes.for_slot(share[0].1), groups.collect(), build, deadline));
        }
        join_all(sends).await.into_iter().flatten().collect()
    }

    async fn send_groups(
        &self,
        home: Result<&Arc<Channel>, Error>,
        groups: Vec<Vec<usize>>,
        build: &impl Fn(&[usize], Primary) -> Call,
        deadline: Instant,
    ) -> Vec<Scattered> {
        let sent = async {
            let home = home?;
            let connection = home.connection(deadline).await?;
            let primary = home.primary(&connection);
            let mut commands = Pipeline::with_capacity(groups.len());
            let paired: Vec<_> =
                groups.iter().map(|group| append(&mut commands, build(group, primary))).collect();
            Ok::<_, Error>((home, primary, paired, home.send_all(&connection, &commands, deadline).await?))
        };
        let (home, primary, paired, replies) = match sent.await {
            Ok(sent) => sent,
            Err(error) => {
                self.deployment.suspect();
                return groups.into_iter().map(|group| (group, Err(error.clone()))).collect();
            }
        };
        let mut replies = replies.into_iter();
        let (mut results, mut detours) = (Vec::with_capacity(groups.len()), Vec::new());
        for (group, paired) in groups.into_iter().zip(paired) {
            match self.judge(home, take_reply(&mut replies, paired), primary) {
                Outcome::Done(result) => results.push((group, result)),
                Outcome::Detour(detour) => {
                    detours.push(self.follow_group(home, detour, group, build, deadline))
                }
            }
        }
        results.extend(join_all(detours).await.into_iter().flatten());
        results
    }

    /// While a slot moves, a command on several of its keys is refused if any is missing, which for a cache may be
    /// the whole time. So the keys then go one by one.
    async fn follow_group(
        &self,
        home: &Arc<Channel>,
        detour: Detour,
        group: Vec<usize>,
        build: &impl Fn(&[usize], Primary) -> Call,
        deadline: Instant,
    ) -> Vec<Scattered> {
        let whole = |primary| build(&group, primary);
        if let Some(result) = self.follow(home, detour, &whole, group.len() > 1, deadline).await {
            return vec![(group, result)];
        }
        let singles = group.into_iter().map(|index| async move {
            let single = |primary| build(&[index], primary);
            let result = self.follow(home, Detour::Moved(home.clone()), &single, false, deadline).await;
            (vec![index], result.expect("a call that cannot be split is seen through"))
        });
        join_all(singles).await
    }

    /// Follows detours until there is an answer. `None` asks a caller that `can_split` to do so.
    async fn follow(
        &self,
        home: &Arc<Channel>,
        mut detour: Detour,
        build: &impl Fn(Primary) -> Call,
        can_split: bool,
        deadline: Instant,
    ) -> Option<Result<Reply, Error>> {
        let mut hop = Hop::to(home);
        let mut detours = 0;
        loop {
            detours += 1;
            let pause = detours > PROMPT_DETOURS || matches!(detour, Detour::TryAgain);
            match detour {
                Detour::Moved(channel) => hop = Hop::to(&channel),
                Detour::Ask(channel) => hop = Hop { asking: true, ..Hop::to(&channel) },
                Detour::TryAgain if can_split => return None,
                Detour::TryAgain => hop = Hop::to(home),
                Detour::NoScript => hop.load_script = true,
            }
            if pause {
                if Instant::now() + MIGRATION_PAUSE >= deadline {
                    let address = hop.channel.address();
                    return Some(Err(failure(format!(
                        "Redis at {address} is still moving the slot of the key"
                    ))));
                }
                sleep(MIGRATION_PAUSE).await;
            }
            match self.attempt(&hop, build, deadline).await {
                Outcome::Done(result) => return Some(result),
                Outcome::Detour(next) => detour = next,
            }
        }
    }

    async fn attempt(&self, hop: &Hop, build: &impl Fn(Primary) -> Call, deadline: Instant) -> Outcome {
        let channel = &hop.channel;
        let sent = async {
            let connection = channel.connection(deadline).await?;
            let primary = channel.primary(&connection);
            let call = build(primary);
            if !hop.asking && !hop.load_script && call.sequel.is_none() {
                return Ok((channel.send(&connection, &call.command, deadline).await?, primary));
            }
            let mut commands = preamble(call.script.filter(|_| hop.load_script), hop.asking);
            let skipped = commands.len();
            let paired = append(&mut commands, call);
            let mut replies = Box::pin(channel.send_all(&connection, &commands, deadline)).await?;
            let reply = take_reply(&mut replies.drain(skipped..), paired);
            // If the script could not be loaded, why not says more than another NOSCRIPT.
            let refusal = replies.into_iter().find(is_refusal);
            Ok::<_, Error>((refusal.filter(|_| is_refusal(&reply)).unwrap_or(reply), primary))
        };
        match sent.await {
            Ok((value, primary)) => self.judge(channel, value, primary),
            Err(error) => {
                self.deployment.suspect();
                Outcome::Done(Err(error))
            }
        }
    }

    fn judge(&self, channel: &Channel, value: Value, primary: Primary) -> Outcome {
        let Value::ServerError(refusal) = value else { return Outcome::Done(Ok(Reply { value, primary })) };
        let elsewhere = || {
            let (_slot, address) = refusal.details()?.split_once(' ')?;
            Some(self.lane.channel(&Address::announced(address, channel.address())?))
        };
        if matches!(refusal.code(), "MOVED" | "READONLY" | "CLUSTERDOWN" | "UNBLOCKED") {
            self.deployment.suspect();
        }
        let detour = match refusal.code() {
            "MOVED" => elsewhere().map(Detour::Moved),
            "ASK" => elsewhere().map(Detour::Ask),
            "TRYAGAIN" => Some(Detour::TryAgain),
            "NOSCRIPT" => Some(Detour::NoScript),
            "READONLY" => {
                channel.distrust();
                None
            }
            _ => None,
        };
        detour.map_or_else(|| Outcome::Done(Err(channel.refusal(refusal))), Outcome::Detour)
    }
}

fn preamble(script: Option<&Script>, asking: bool) -> Pipeline {
    let mut commands = redis::pipe();
    if let Some(script) = script {
        commands.cmd("SCRIPT").arg("LOAD").arg(script.source);
    }
    if asking {
        commands.cmd("ASKING");
    }
    commands
}

/// Returns whether the call has a sequel, and so two replies.
fn append(commands: &mut Pipeline, call: Call) -> bool {
    commands.add_command(call.command);
    call.sequel.map(|sequel| commands.add_command(*sequel)).is_some()
}

/// The next call's reply. That of a pair is the first refusal, if there is one.
fn take_reply(replies: &mut impl Iterator<Item = Value>, paired: bool) -> Value {
    let mut next = || replies.next().expect("each command has a reply");
    if !paired {
        return next();
    }
    match (next(), next()) {
        (refusal @ Value::ServerError(_), _) | (_, refusal @ Value::ServerError(_)) => refusal,
        (first, second) => Value::Array(vec![first, second]),
    }
}

fn is_refusal(reply: &Value) -> bool {
    matches!(reply, Value::ServerError(_))
}
