//! Asks the nodes of a cluster for the slot map.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use futures_util::future::join_all;

use super::failure;
use super::findings::{Findings, answers};
use super::lane::Lane;
use super::topology::{SLOTS, Survey, Topology, UNSERVED};
use super::url::Address;
use crate::Error;

/// How many nodes are asked. One is too few: a primary that was frozen still claims its slots when it wakes.
const WITNESSES: usize = 3;

/// A line of `CLUSTER NODES`.
struct Member {
    address: Address,
    epoch: u64,
    slots: Vec<RangeInclusive<usize>>,
}

pub(super) async fn survey(lane: &Lane, known: Option<&Topology>) -> Result<Findings, Error> {
    let members = known.iter().flat_map(|known| &known.survey.members);
    let candidates: BTreeSet<_> = lane.dialer.target.seeds.iter().chain(members).collect();
    let mut candidates = Vec::from_iter(candidates);
    fastrand::shuffle(&mut candidates);
    // Those known to be down fail at once, and being asked is what makes them connect again.
    let (down, mut asked): (Vec<_>, Vec<_>) =
        candidates.into_iter().partition(|it| lane.channel(it).is_down());
    asked.truncate(if known.is_some() { WITNESSES } else { usize::MAX });
    asked.extend(down.into_iter().take(WITNESSES));
    let reports =
        answers(join_all(asked.iter().map(|node| ask(lane, node))).await, "node of the Redis cluster")?;
    let complete = reports.len() == asked.len();
    let survey = merge(reports.into_iter().flatten().collect());
    if survey.primaries.is_empty() {
        return Err(failure("the Redis cluster has no slots assigned: run redis-cli --cluster create"));
    }
    Ok(Findings { survey, complete, doubt: None })
}

async fn ask(lane: &Lane, node: &Address) -> Result<Vec<Member>, Error> {
    let answer = lane.channel(node).query(redis::pipe().cmd("CLUSTER").arg("NODES")).await;
    let (report,): (String,) = answer.map_err(|error| {
        if ["cluster support disabled", "unknown command"].iter().any(|sign| error.to_string().contains(sign))
        {
            return Error::config(format!(
                "Redis at {node} is not in a cluster: use redis:// or redis+sentinel://"
            ));
        }
        error
    })?;
    Ok(report.lines().filter_map(|line| member(line, node, lane.dialer.target.tls.is_some())).collect())
}

/// Reads `id ip:port@bus[,hostname] flags primary ping pong epoch link slot...`.
fn member(line: &str, asked: &Address, tls: bool) -> Option<Member> {
    let fields: Vec<_> = line.split(' ').collect();
    let [_, endpoint, flags, _, _, _, epoch, _, slots @ ..] = fields.as_slice() else { return None };
    if flags.split(',').any(|flag| matches!(flag, "handshake" | "noaddr")) {
        return None;
    }
    let mut address = Address::announced(endpoint.split('@').next()?, asked)?;
    // A certificate is made out to the name, where there is one.
    if let Some(name) = endpoint.split(',').nth(1).filter(|name| tls && !name.is_empty()) {
        address.host = name.into();
    }
    // A slot on the move is listed again, in brackets, and that entry does not parse.
    let slots = slots.iter().filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    });
    Some(Member { address, epoch: epoch.parse().ok()?, slots: slots.collect() })
}

/// Gives each slot to the claimant with the highest config epoch, as the cluster itself does.
fn merge(mut claims: Vec<Member>) -> Survey {
    let members = Vec::from_iter(claims.iter().map(|claim| claim.address.clone()).collect::<BTreeSet<_>>());
    claims.retain(|claim| !claim.slots.is_empty());
    claims.sort_by(|a, b| (a.epoch, &a.address).cmp(&(b.epoch, &b.address)));
    let mut slots = vec![UNSERVED; SLOTS];
    for claim in &claims {
        let member = members.partition_point(|member| *member < claim.address) as u16;
        for range in &claim.slots {
            slots.get_mut(range.clone()).unwrap_or_default().fill(member);
        }
    }
    let owners: BTreeSet<u16> =
        slots.chunk_by(u16::eq).map(|run| run[0]).filter(|&it| it != UNSERVED).collect();
    let owners = Vec::from_iter(owners);
    for run in slots.chunk_by_mut(u16::eq) {
        run.fill(owners.binary_search(&run[0]).map_or(UNSERVED, |index| index as u16));
    }
    let primaries = owners.iter().map(|&member| members[usize::from(member)].clone()).collect();
    Survey { primaries, slots, epoch: claims.last().map_or(0, |claim| claim.epoch), members }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_woken_primary_loses_its_slots_to_the_higher_epoch() {
        let woken = "a :7000@17000 myself,master - 0 0 1 connected 0-99 [5->-c]";
        let promoted = "b 10.0.0.2:7000@17000,b.internal master - 0 0 4 connected 0-99";
        let other = "c ::1:7002@17002,,shard-id=1 master - 0 0 2 connected 100 102-16383";
        let asked = Address { host: "10.0.0.1".into(), port: 7000 };
        for lines in [[woken, promoted, other], [other, promoted, woken]] {
            let survey = merge(lines.iter().map(|line| member(line, &asked, true).unwrap()).collect());
            let owner =
                |slot: usize| survey.primaries.get(usize::from(survey.slots[slot])).map(Address::to_string);
            assert_eq!(
                [5, 100, 101].map(owner),
                [Some("b.internal:7000".into()), Some("[::1]:7002".into()), None]
            );
            assert_eq!((survey.epoch, survey.primaries.len(), survey.members.len()), (4, 2, 3));
        }
    }
}
