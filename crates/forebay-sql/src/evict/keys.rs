//! From the values of changed rows to an application's keys.

use std::borrow::Cow;

use async_trait::async_trait;
use foldhash::{HashMap, HashSet};
use forebay::{Change, Error, Name};
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryFutureExt};

use super::lookup::Lookup;
use super::template::Template;
use crate::Resolve;
use crate::value::Value;

/// The most lookups of one rule that run at once.
const CONCURRENCY: usize = 4;
/// The most memory for the keys of one batch of changes. Past it they count as unknown.
const MAX_BYTES: usize = 32 << 20;

type Row = Vec<Option<String>>;

/// Where a value in a key comes from.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    Changed(usize),
    Found(usize),
}

pub(super) struct Keys {
    pub(super) id: String,
    pub(super) templates: Vec<Template<Origin>>,
    pub(super) lookup: Option<Lookup>,
}

#[derive(Default)]
struct Gathered {
    keys: HashSet<Name>,
    /// Repeats count too, so that this bounds the work as well.
    bytes: usize,
}

#[async_trait]
impl Resolve for Keys {
    fn id(&self) -> &str {
        &self.id
    }

    async fn resolve(&self, rows: &[Row]) -> Result<Change, Error> {
        let mut gathered = Gathered::default();
        // A key that needs nothing from the lookup goes even if that finds nothing.
        rows.iter().try_for_each(|row| self.gather(row, None, &mut gathered))?;
        if let Some(lookup) = &self.lookup {
            self.look_up(lookup, rows, &mut gathered).await?;
        }
        Ok(Change::Names(Vec::from_iter(gathered.keys)))
    }
}

impl Keys {
    /// Rows that give the lookup the same values share one run of it.
    async fn look_up(&self, lookup: &Lookup, rows: &[Row], gathered: &mut Gathered) -> Result<(), Error> {
        let mut groups: HashMap<_, Vec<&Row>> = HashMap::default();
        rows.iter().for_each(|row| groups.entry(lookup.arguments(row)).or_default().push(row));
        let (mut waiting, mut running) = (groups.iter(), FuturesUnordered::new());
        loop {
            while running.len() < CONCURRENCY
                && let Some((arguments, rows)) = waiting.next()
            {
                running.push(lookup.run(arguments).map_ok(move |found| (found, rows)));
            }
            let Some((found, rows)) = running.next().await.transpose()? else { return Ok(()) };
            for row in rows {
                found.rows().try_for_each(|found| self.gather(row, Some(found), gathered))?;
            }
        }
    }

    /// A NULL names no key.
    fn gather(&self, row: &Row, found: Option<&[Value]>, gathered: &mut Gathered) -> Result<(), Error> {
        let value = |origin: &Origin| match *origin {
            Origin::Changed(place) => row[place].as_deref().map(Cow::Borrowed),
            Origin::Found(place) => found?[place].spell(),
        };
        for key in self.templates.iter().filter_map(|template| template.fill(value)) {
            gathered.bytes += size_of::<Name>() + key.len();
            gathered.keys.insert(key.into_bytes().into());
        }
        if gathered.bytes > MAX_BYTES {
            return Err(Error::origin(format!(
                "one batch of changes names more than {MAX_BYTES} bytes of keys"
            )));
        }
        Ok(())
    }
}
