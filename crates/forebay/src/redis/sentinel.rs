//! Asks the sentinels where the primary is.

use std::collections::HashMap;

use futures_util::future::join_all;
use redis::Value;
use tokio::time::Instant;

use super::call::parse;
use super::failure;
use super::findings::{Findings, answers};
use super::lane::Lane;
use super::topology::Survey;
use super::url::Address;
use crate::Error;

struct Opinion {
    primary: Address,
    epoch: u64,
    /// This sentinel reaches enough others to have heard of a failover.
    has_quorum: bool,
}

/// All are asked, and the highest config epoch wins: a sentinel that was cut off still names the old primary.
pub(super) async fn survey(lane: &Lane, sentinels: &[Address], service: &str) -> Result<Findings, Error> {
    let results = join_all(sentinels.iter().map(|sentinel| ask(lane, sentinel, service))).await;
    let opinions = answers(results, "sentinel")?;
    let trusted = opinions.len() > sentinels.len() / 2 || opinions.iter().any(|opinion| opinion.has_quorum);
    let complete = opinions.len() == sentinels.len();
    let latest = opinions.into_iter().max_by_key(|opinion| opinion.epoch).expect("there is an answer");
    let doubt = (!trusted).then(|| {
        failure(format!("too few sentinels are in reach to confirm that {} is the primary", latest.primary))
    });
    let survey = Survey { primaries: vec![latest.primary], epoch: latest.epoch, ..Survey::default() };
    Ok(Findings { survey, complete, doubt })
}

async fn ask(lane: &Lane, sentinel: &Address, service: &str) -> Result<Opinion, Error> {
    // During a failover MASTER gives the new epoch beside the old address, so the address is asked for after it.
    let mut commands = redis::pipe();
    for question in ["MASTER", "GET-MASTER-ADDR-BY-NAME", "CKQUORUM"] {
        commands.cmd("SENTINEL").arg(question).arg(service);
    }
    let (channel, deadline) = (lane.channel(sentinel), Instant::now() + lane.timeout);
    let replies = channel.send_all(&channel.connection(deadline).await?, &commands, deadline).await?;
    let [state, address, quorum] = replies.try_into().expect("each command has a reply");
    if let Value::ServerError(refusal) = state {
        let detail = refusal.details().unwrap_or_default();
        return Err(if detail.contains("No such master") {
            Error::config(format!("the sentinel at {sentinel} watches no primary named {service:?}"))
        } else if detail.contains("unknown command") {
            Error::config(format!(
                "Redis at {sentinel} is not a sentinel: list the sentinels, or use redis://"
            ))
        } else {
            channel.refusal(refusal)
        });
    }
    let epoch = parse::<HashMap<String, Value>>(state)?.remove("config-epoch").unwrap_or(Value::Nil);
    let (host, port): (String, u16) = parse(address)?;
    let has_quorum = !matches!(quorum, Value::ServerError(_));
    Ok(Opinion { primary: Address { host: host.into(), port }, epoch: parse(epoch)?, has_quorum })
}
