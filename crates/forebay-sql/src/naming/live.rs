//! Keeps what was worked out from the schema until a reset, and then works it out again.
//!
//! Invariant: a call that begins after a reset uses only what was read from the database after that reset.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::ArcSwap;
use async_trait::async_trait;
use forebay::{Error, Name, NameBuffer, Named, Naming};

use super::Keys;
use crate::value::Value;
use crate::{Database, schema};

/// Works something out from the schema that includes the columns of a key.
pub(crate) trait Reader: Send + Sync + 'static {
    type Output: Send + Sync;

    fn read(&self, database: &Database) -> impl Future<Output = Result<Self::Output, Error>> + Send;

    /// The tables that `output` rests on, by schema and name.
    fn tables<'a>(&'a self, output: &'a Self::Output) -> &'a [(String, String)];

    fn keys(output: &Self::Output) -> &Keys;
}

pub(crate) struct Live<R: Reader> {
    database: Database,
    reader: R,
    resets: AtomicU64,
    known: ArcSwap<Known<R::Output>>,
    /// The tables' fingerprint from just before they were last read. Whoever holds it reads for all who wait.
    fingerprint: tokio::sync::Mutex<Option<Vec<Value>>>,
}

struct Known<T> {
    /// How many resets there had been when it was read.
    resets: u64,
    output: Arc<T>,
}

impl<R: Reader> Live<R> {
    pub(crate) fn new(database: &Database, reader: R, output: R::Output) -> Self {
        Self {
            database: database.clone(),
            reader,
            resets: AtomicU64::new(0),
            known: ArcSwap::from_pointee(Known { resets: 0, output: Arc::new(output) }),
            fingerprint: tokio::sync::Mutex::default(),
        }
    }

    pub(crate) async fn current(&self) -> Result<Arc<R::Output>, Error> {
        let needed = self.resets.load(Ordering::Acquire);
        let known = self.known.load_full();
        if known.resets >= needed {
            return Ok(known.output.clone());
        }
        let mut fingerprint = self.fingerprint.lock().await;
        let known = self.known.load_full();
        if known.resets >= needed {
            return Ok(known.output.clone());
        }
        let resets = self.resets.load(Ordering::Acquire);
        // The clear may be for a replaced primary.
        if let Some(pool) = self.database.driver().mysql() {
            pool.follow_address().await?;
        }
        // Most clears change no schema, which one statement shows.
        let now = Some(schema::fingerprint(&self.database, self.reader.tables(&known.output)).await?);
        let output = if *fingerprint == now {
            known.output.clone()
        } else {
            // The cache was set up well, so to its readers this is a failure of the origin.
            Arc::new(self.reader.read(&self.database).await.map_err(Error::origin)?)
        };
        *fingerprint = now;
        self.known.store(Arc::new(Known { resets, output: output.clone() }));
        Ok(output)
    }
}

#[async_trait]
impl<R: Reader> Naming for Live<R> {
    fn name(&self, spelling: &str, buffer: &mut NameBuffer) -> Result<Named, Error> {
        let known = self.known.load();
        if known.resets < self.resets.load(Ordering::Acquire) {
            return Ok(Named::Unknown);
        }
        R::keys(&known.output).name(spelling, buffer)
    }

    async fn ask(&self, spellings: &[&str]) -> Result<Vec<Result<Name, Error>>, Error> {
        let output = self.current().await?;
        let resolved = R::keys(&output).resolve(spellings).await?;
        Ok(resolved.into_iter().map(|key| Ok(key?.name)).collect())
    }

    fn reset(&self) {
        self.resets.fetch_add(1, Ordering::AcqRel);
    }
}
