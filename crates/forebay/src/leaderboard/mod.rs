//! Leaderboards on sorted sets.

mod score;

use std::fmt;
use std::sync::LazyLock;

pub use score::{Score, Scored, Standing};

use crate::redis::{Call, Family, Layout, Redis, Script, check_name};
use crate::{Error, ErrorKind};
use score::{checked, flipped};

static WRITE: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!(include_str!("format.lua"), include_str!("write.lua"))));
static READ: LazyLock<Script> = LazyLock::new(|| {
    Script::new(concat!("#!lua flags=no-writes\n", include_str!("format.lua"), include_str!("read.lua")))
});

/// The most members that one read returns, which keeps Redis's share of it to a few milliseconds.
const MAX_PAGE: usize = 10_000;

/// More members than a sorted set can have.
const MAX_MEMBERS: usize = u32::MAX as usize;

/// Members ranked by score, highest first. Equal scores are in the byte order of the members' names.
///
/// Every change is one atomic step in Redis, and is never sent twice: after an error of kind [`ErrorKind::Redis`] it
/// may or may not have been made.
///
/// ```no_run
/// # async fn example(forebay: forebay::Forebay) -> Result<(), forebay::Error> {
/// let board = forebay.leaderboard("sales").keep(1000);
/// board.add("kettle", 3).await?;
/// for entry in board.top(10).await? {
///     println!("{}. {} ({})", entry.rank, entry.member, entry.score);
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Leaderboard {
    redis: Option<Redis>,
    name: String,
    /// The board, its reserve and its notes: see `write.lua`.
    keys: [Vec<u8>; 3],
    cap: Option<usize>,
}

impl Leaderboard {
    pub(crate) fn new(redis: Option<Redis>, layout: &Layout, name: &str) -> Self {
        let family = Family::new(layout, "board", name);
        let keys = ["ranks", "reserve", "notes"].map(|part| family.key(part));
        Self { redis, name: name.to_owned(), keys, cap: None }
    }

    /// Ranks only the best `cap` members. The next change stores the cap with the board, for every handle.
    ///
    /// A board that is only [`set`](Self::set) forgets the other members. From the first [`add`](Self::add) it keeps
    /// the totals of the next million aside, unranked, so that they stay right and can climb back.
    #[must_use]
    pub fn keep(self, cap: usize) -> Self {
        Self { cap: Some(cap.min(MAX_MEMBERS)), ..self }
    }

    /// Gives `member` this score, whatever it had.
    pub async fn set(&self, member: &str, score: impl Score) -> Result<Scored, Error> {
        Ok(self.write("set", member, checked(score)?).await?.0)
    }

    /// Adds `amount`, which may be negative, to the score of `member`. A new member starts from 0.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`] if the total cannot be held exactly, and [`ErrorKind::Refused`] if the cap may have
    /// made the board forget this member's score. Nothing changes in either case.
    pub async fn add(&self, member: &str, amount: impl Score) -> Result<Scored, Error> {
        Ok(self.write("add", member, checked(amount)?).await?.0)
    }

    /// Removes `member`, and says whether it had a score.
    pub async fn remove(&self, member: &str) -> Result<bool, Error> {
        Ok(self.write("remove", member, 0.0).await?.1)
    }

    /// Removes every member, and the stored cap.
    pub async fn clear(&self) -> Result<(), Error> {
        self.link()?.call(self.ranks(), |_| self.step(&WRITE, "clear")).await.map(drop)
    }

    /// The rank and score of `member`, or `None` if it is not ranked.
    pub async fn get(&self, member: &str) -> Result<Option<Standing>, Error> {
        Ok(self.around(member, 0).await?.pop())
    }

    /// The best `count` members, up to 10,000.
    pub async fn top(&self, count: usize) -> Result<Vec<Standing>, Error> {
        self.page(0, count).await
    }

    /// The `count` members, up to 10,000, that follow the best `offset`.
    pub async fn page(&self, offset: usize, count: usize) -> Result<Vec<Standing>, Error> {
        let redis = self.link()?;
        check_page(count)?;
        if count == 0 || offset > MAX_MEMBERS {
            return Ok(Vec::new());
        }
        let (first, last) = (offset as u64, offset as u64 + count as u64 - 1);
        let range = |_| self.step(&READ, "page").with(first).with(last);
        Ok(standings(redis.call(self.ranks(), range).await?.parse()?))
    }

    /// `member` with up to `reach` neighbours on each side, in rank order. Empty if it is not ranked.
    pub async fn around(&self, member: &str, reach: usize) -> Result<Vec<Standing>, Error> {
        let redis = self.link()?;
        check_name("a member's name", member)?;
        check_page(reach.saturating_mul(2).saturating_add(1))?;
        let around = |_| self.step(&READ, "around").with(member).with(reach);
        Ok(standings(redis.call(self.ranks(), around).await?.parse()?))
    }

    /// How many members are ranked.
    pub async fn len(&self) -> Result<u64, Error> {
        self.link()?.call(self.ranks(), |_| self.step(&READ, "count")).await?.parse()
    }

    /// Whether no member is ranked.
    pub async fn is_empty(&self) -> Result<bool, Error> {
        Ok(self.len().await? == 0)
    }

    /// Also says whether the member had a score before.
    async fn write(&self, step: &str, member: &str, score: f64) -> Result<(Scored, bool), Error> {
        let redis = self.link()?;
        check_name("a member's name", member)?;
        let write = |_| self.step(&WRITE, step).with(member).with(flipped(score)).with(self.cap);
        let (outcome, stored, index): (String, f64, i64) = redis.call(self.ranks(), write).await?.parse()?;
        let name = &self.name;
        match outcome.as_str() {
            "inexact" => Err(Error::invalid(format!(
                "adding {score} to {member:?} gives a total out of the range that a leaderboard holds exactly: whole \
                 numbers up to 2^53, or six decimal places below a billion"
            ))),
            "unknown" => Err(Error::new(
                ErrorKind::Refused,
                format!(
                    "the cap of the leaderboard {name:?} has dropped members, so the total of {member:?} is not \
                     known: set its whole score instead"
                ),
            )),
            _ => {
                let rank = u64::try_from(index).ok().map(|index| index + 1);
                Ok((Scored { score: flipped(stored), rank }, outcome == "old"))
            }
        }
    }

    fn step(&self, script: &'static Script, step: &str) -> Call {
        Call::script(script, self.keys.len()).with(&self.keys[..]).with(step)
    }

    fn ranks(&self) -> &[u8] {
        &self.keys[0]
    }

    fn link(&self) -> Result<&Redis, Error> {
        let redis = Redis::required(self.redis.as_ref(), "leaderboards")?;
        check_name("a leaderboard's name", &self.name)?;
        if self.cap == Some(0) {
            return Err(Error::invalid("a leaderboard must keep at least one member"));
        }
        Ok(redis)
    }
}

impl fmt::Debug for Leaderboard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Leaderboard").field("name", &self.name).field("cap", &self.cap).finish()
    }
}

fn check_page(count: usize) -> Result<(), Error> {
    if count > MAX_PAGE {
        return Err(Error::invalid(format!(
            "one read gives at most {MAX_PAGE} members: ask for them page by page"
        )));
    }
    Ok(())
}

fn standings((first, members): (u64, Vec<(String, f64)>)) -> Vec<Standing> {
    let ranked = members.into_iter().zip(first + 1..);
    ranked.map(|((member, stored), rank)| Standing { member, score: flipped(stored), rank }).collect()
}
