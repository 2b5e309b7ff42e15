//! Scores, and what a leaderboard says of a member.

use serde::{Serialize, Serializer};

use crate::Error;

/// Up to here a sorted set's double holds every whole number.
const LIMIT: u64 = 1 << 53;

/// A number that can be a score: any integer or `f64` from -2<sup>53</sup> to 2<sup>53</sup>.
pub trait Score: Copy + Send + std::fmt::Debug {
    /// The same number as an `f64`, or `None` if it is out of range.
    fn exact(self) -> Option<f64>;
}

impl Score for f64 {
    fn exact(self) -> Option<f64> {
        (self.abs() <= LIMIT as f64).then_some(self)
    }
}

macro_rules! integer_scores {
    ($($integer:ty)*) => {$(
        impl Score for $integer {
            fn exact(self) -> Option<f64> {
                i64::try_from(self).ok().filter(|whole| whole.unsigned_abs() <= LIMIT).map(|whole| whole as f64)
            }
        }
    )*};
}

integer_scores!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);

pub(super) fn checked(score: impl Score) -> Result<f64, Error> {
    score.exact().ok_or_else(|| {
        Error::invalid(format!(
            "the score {score:?} is out of range: a leaderboard holds -{LIMIT} to {LIMIT} exactly"
        ))
    })
}

/// Turns a score into what is stored, and back. Unlike `-score`, it never gives a negative zero.
pub(super) fn flipped(score: f64) -> f64 {
    0.0 - score
}

/// A member's place on a leaderboard.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Standing {
    /// The member's name.
    pub member: String,
    /// The score. A whole one is serialized as an integer.
    #[serde(serialize_with = "plainly")]
    pub score: f64,
    /// The best member has rank 1. No two members share a rank.
    pub rank: u64,
}

/// Where a change left a member.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Scored {
    /// The score after the change. A whole one is serialized as an integer.
    #[serde(serialize_with = "plainly")]
    pub score: f64,
    /// The rank from 1, or `None` if the score is too low for a capped board.
    pub rank: Option<u64>,
}

fn plainly<S: Serializer>(score: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    if score.fract() == 0.0 {
        serializer.serialize_i64(*score as i64)
    } else {
        serializer.serialize_f64(*score)
    }
}
