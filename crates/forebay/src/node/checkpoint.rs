//! Where followers got to, and where a new one resumes.
//!
//! A checkpoint says that for these watches, every change before this position has been delivered. That stays true
//! for ever, so a late write by a replaced follower does no harm. R10: a follower starts from the checkpoint that
//! covers the most of its watches, and clears the targets of the others.

use serde::{Deserialize, Serialize};

use super::link::Link;
use crate::Error;
use crate::clock::Millis;
use crate::redis::Call;
use crate::tier::shared::array;

const FORMAT: u8 = 1;
const HOUR: Millis = 3_600_000;
/// A checkpoint this much older than a rival would take longer to replay than clearing costs.
const OUTDATED: Millis = HOUR;
const FORGOTTEN: Millis = 30 * 24 * HOUR;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    /// Digests of the feed, target and watch.
    pub(super) watches: Vec<u64>,
    pub(super) position: Vec<u8>,
}

/// The format, when it was saved by the clock of Redis, and the checkpoint.
type Record = (u8, Millis, Checkpoint);

impl Checkpoint {
    pub(super) async fn save(&self, link: &Link, set: u64) -> Result<(), Error> {
        let key = link.layout.meta("positions");
        let build = |primary: crate::redis::Primary| {
            let record = rmp_serde::to_vec(&(FORMAT, primary.now(), self)).expect("numbers can be encoded");
            Call::command("HSET").with(&key).with(set).with(record)
        };
        link.redis.call(&key, build).await.map(drop)
    }

    /// The best checkpoint in Redis for `watches`. It also deletes those that nobody has used for a month.
    pub(super) async fn find(link: &Link, watches: &[u64]) -> Result<Option<Self>, Error> {
        let key = link.layout.meta("positions");
        let reply = link.redis.call(&key, |_| Call::command("HGETALL").with(&key)).await?;
        let mut records = Vec::new();
        for pair in array(reply.value)?.chunks(2) {
            let [::redis::Value::BulkString(field), ::redis::Value::BulkString(record)] = pair else {
                continue;
            };
            match rmp_serde::from_slice::<Record>(record) {
                Ok((FORMAT, saved, _)) if reply.primary.now() - saved > FORGOTTEN => {
                    link.redis.call(&key, |_| Call::command("HDEL").with(&key).with(field)).await?;
                }
                Ok((FORMAT, saved, checkpoint)) => records.push((saved, checkpoint)),
                _ => tracing::warn!(
                    "a saved position is in an unknown format and is not used: upgrade this node"
                ),
            }
        }
        Ok(best(records, watches))
    }
}

fn best(mut records: Vec<(Millis, Checkpoint)>, watches: &[u64]) -> Option<Checkpoint> {
    let covered =
        |checkpoint: &Checkpoint| watches.iter().filter(|watch| checkpoint.watches.contains(watch)).count();
    records.retain(|(_, checkpoint)| covered(checkpoint) > 0);
    let newest = records.iter().map(|(saved, _)| *saved).max()?;
    let recent = records.into_iter().filter(|(saved, _)| newest - saved < OUTDATED);
    recent.max_by_key(|(saved, checkpoint)| (covered(checkpoint), *saved)).map(|(_, checkpoint)| checkpoint)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_widest_recent_checkpoint_is_chosen() {
        let at = |saved, watches: &[u64]| (saved, Checkpoint { watches: watches.to_vec(), position: vec![] });
        let records =
            vec![at(0, &[1, 2, 3]), at(2 * HOUR, &[1, 2]), at(2 * HOUR + 5, &[1]), at(9 * HOUR, &[7])];
        assert_eq!(best(records.clone(), &[1, 2, 3]).unwrap().watches, [1, 2]);
        assert_eq!(best(records.clone(), &[3]).unwrap().watches, [1, 2, 3]);
        assert_eq!(best(records, &[4]), None);
    }

    #[test]
    fn format_1_opens() {
        let record: Record =
            rmp_serde::from_slice(&[0x93, 1, 0xcd, 3, 0xe8, 0x92, 0x91, 5, 0x92, 6, 7]).unwrap();
        assert_eq!(record, (FORMAT, 1000, Checkpoint { watches: vec![5], position: vec![6, 7] }));
    }
}
