//! Counts of distinct visitors, on one HyperLogLog for each page and day.

use std::fmt;
use std::sync::LazyLock;

use jiff::civil::{Date, date};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use crate::Error;
use crate::redis::{Call, Family, Layout, Redis, Script, check_name};

static RECORD: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!(include_str!("format.lua"), include_str!("record.lua"))));
static COUNT: LazyLock<Script> = LazyLock::new(|| {
    Script::new(concat!("#!lua flags=allow-oom\n", include_str!("format.lua"), include_str!("count.lua")))
});

/// Enough to compare a whole month with the same month of the year before.
const DEFAULT_RETENTION_DAYS: u32 = 400;

/// With the days ahead, this bounds the keys of one count well within what Lua can unpack.
const MAX_RETENTION_DAYS: u32 = 3660;

/// A day further ahead than this is taken for a mistake.
const MAX_DAYS_AHEAD: i64 = 366;

/// Keys outlive the retention by this many days, for readers whose zone or clock is behind.
const SPARE_DAYS: i64 = 2;

const VISITORS_PER_CALL: usize = 1000;
const DAY_SECONDS: i64 = 24 * 3600;

/// The distinct visitors of one page, by day. Counts are estimates with a standard error of 0.81%, and a day takes
/// at most 12 KB however many visitors it has.
///
/// ```no_run
/// # async fn example(forebay: forebay::Forebay) -> Result<(), Box<dyn std::error::Error>> {
/// let home = forebay.visitors("/home").time_zone(forebay::TimeZone::get("Asia/Shanghai")?);
/// home.record(&["user-17"]).await?;
/// let today = home.today();
/// let this_month = home.count_between(today.first_of_month(), today).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Visitors {
    redis: Option<Redis>,
    page: String,
    family: Family,
    zone: TimeZone,
    retention_days: u32,
}

impl Visitors {
    pub(crate) fn new(redis: Option<Redis>, layout: &Layout, page: &str) -> Self {
        let family = Family::new(layout, "visitors", page);
        Self {
            redis,
            page: page.to_owned(),
            family,
            zone: TimeZone::UTC,
            retention_days: DEFAULT_RETENTION_DAYS,
        }
    }

    /// The zone in which a day begins and ends. The default is UTC, whatever the machine's zone.
    #[must_use]
    pub fn time_zone(self, zone: TimeZone) -> Self {
        Self { zone, ..self }
    }

    /// How many days are kept, today included. The default is 400, and the most 3,660.
    #[must_use]
    pub fn retention_days(self, retention_days: u32) -> Self {
        Self { retention_days, ..self }
    }

    /// Today in the [time zone](Self::time_zone).
    pub fn today(&self) -> Date {
        self.zone.to_datetime(Timestamp::now()).date()
    }

    /// Records visitors for today. A visitor counts once however often it is recorded, so it is safe to try again.
    pub async fn record(&self, visitors: &[impl AsRef<str> + Sync]) -> Result<(), Error> {
        self.record_on(self.today(), visitors).await
    }

    /// Records visitors for `day`, which must be within the retention, or at most a year ahead.
    pub async fn record_on(&self, day: Date, visitors: &[impl AsRef<str> + Sync]) -> Result<(), Error> {
        let redis = self.link()?;
        let days_ahead = self.check_day(day)?;
        visitors.iter().try_for_each(|visitor| check_name("a visitor's id", visitor.as_ref()))?;
        let seconds = |retention: u32| (days_ahead + i64::from(retention) + SPARE_DAYS) * DAY_SECONDS;
        // The list of days outlives them, so that a count under a longer retention can tell that some are gone.
        let lives = [self.retention_days.max(DEFAULT_RETENTION_DAYS) * 2, self.retention_days].map(seconds);
        let keys = [self.family.key("days"), self.family.key(day)];
        for chunk in visitors.chunks(VISITORS_PER_CALL) {
            let record = |_| {
                let call = Call::script(&RECORD, 2).with(&keys[..]).with(number(day)).with(&lives[..]);
                chunk.iter().fold(call, |call, visitor| call.with(visitor.as_ref()))
            };
            redis.call(&keys[0], record).await?;
        }
        Ok(())
    }

    /// How many distinct visitors came on `day`.
    pub async fn count(&self, day: Date) -> Result<u64, Error> {
        self.count_between(day, day).await
    }

    /// How many distinct visitors came from `from` to `to`, both included. One who came on several days counts once.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid), rather than a low count, if the range starts before the
    /// retention or has a day that Redis no longer holds.
    pub async fn count_between(&self, from: Date, to: Date) -> Result<u64, Error> {
        let redis = self.link()?;
        if to < from {
            return Err(Error::invalid(format!("the range from {from} to {to} ends before it starts")));
        }
        let recordable = MAX_DAYS_AHEAD - self.check_day(from)? + 1;
        let days: Vec<Date> =
            from.series(1.day()).take(recordable as usize).take_while(|day| *day <= to).collect();
        let mut keys = vec![self.family.key("days")];
        keys.extend(days.iter().map(|day| self.family.key(day)));
        let count = |_| Call::script(&COUNT, keys.len()).with(&keys).with(number(from));
        let (count, gone): (u64, usize) = redis.call(&keys[0], count).await?.parse()?;
        match gone.checked_sub(1).and_then(|index| days.get(index)) {
            None => Ok(count),
            Some(day) => Err(Error::invalid(format!(
                "Redis no longer has the visitors of {day}, which were evicted or kept for a shorter time: count \
                 from a later day"
            ))),
        }
    }

    /// Returns how many days `day` is ahead of today.
    fn check_day(&self, day: Date) -> Result<i64, Error> {
        let (today, retention) = (self.today(), self.retention_days);
        match number(day) - number(today) {
            ahead if ahead <= -i64::from(retention) => Err(Error::invalid(format!(
                "{day} is beyond the retention: visitors are kept for {retention} days, up to today, {today}"
            ))),
            ahead if ahead > MAX_DAYS_AHEAD => {
                Err(Error::invalid(format!("{day} is more than a year after today, {today}")))
            }
            ahead => Ok(ahead),
        }
    }

    fn link(&self) -> Result<&Redis, Error> {
        let redis = Redis::required(self.redis.as_ref(), "visitor counts")?;
        check_name("a page's name", &self.page)?;
        if !(1..=MAX_RETENTION_DAYS).contains(&self.retention_days) {
            return Err(Error::config(format!("visitors can be kept for 1 to {MAX_RETENTION_DAYS} days")));
        }
        Ok(redis)
    }
}

impl fmt::Debug for Visitors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { page, zone, retention_days, .. } = self;
        let mut visitors = f.debug_struct("Visitors");
        visitors.field("page", page).field("zone", zone).field("retention_days", retention_days).finish()
    }
}

/// Days since 1970.
fn number(day: Date) -> i64 {
    day.duration_since(date(1970, 1, 1)).as_secs() / DAY_SECONDS
}
