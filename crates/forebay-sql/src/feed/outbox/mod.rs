//! The outbox: a table to which an application adds the keys that it changes, in the same transaction.
//!
//! Ids are given out before commit, so a reader that went by id would pass over a slow transaction. Instead:
//! - Any reader stamps rows that it sees committed with the next number of a sequence. One statement moves the head
//!   and stamps the rows, so numbers commit in order, and a frozen reader holds no lock.
//! - Every reader reads by that sequence, from its own position. No barrier is needed: it sees only what is visible.
//! - Each number has rows, and they are purged together. So a missing number shows that rows were lost, and clears.

mod tail;

use async_trait::async_trait;
use forebay::{Error, Feed, Key, Spelling, Tail, Watched};
use mysql_async::prelude::Queryable;

use self::tail::{OutboxTail, Position};
use super::finding::{Finding, refuse_faults};
use super::session::{Fault, Server, Session};
use crate::driver::quote;

const FORMAT: u32 = 1;

const ALTERNATIVES: &str = "Without an outbox, use follow = \"binlog\" (Follow::Binlog), or follow = \"none\" \
    (Follow::None), which leaves only the TTL.";

/// A row for the outbox. Insert it in the transaction that makes the change.
///
/// ```no_run
/// # use forebay_sql::OutboxEntry;
/// # use mysql_async::prelude::Queryable;
/// # async fn rename(mut transaction: mysql_async::Transaction<'_>) -> mysql_async::Result<()> {
/// transaction.query_drop("UPDATE film SET title = 'Alien' WHERE film_id = 42").await?;
/// OutboxEntry::key("film", &42_u64).insert(&mut transaction).await?;
/// transaction.commit().await
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutboxEntry {
    /// The name of the cache.
    pub cache: String,
    /// The spelling of the key, or `None` for the whole cache.
    pub key: Option<String>,
}

impl OutboxEntry {
    /// The statements that create the outbox, for a migration. Forebay runs them itself if it may.
    pub const TABLES: &str = include_str!("tables.sql");

    /// The statement to run with any SQL library, binding [`cache`](Self::cache) and [`key`](Self::key).
    pub const INSERT: &str = "INSERT INTO forebay_outbox (cache_name, cache_key) VALUES (?, ?)";

    /// Says that one key of a cache changed.
    pub fn key(cache: &str, key: &(impl Key + ?Sized)) -> Self {
        Self { cache: cache.to_owned(), key: Some(key.spell(&mut Spelling::default()).to_owned()) }
    }

    /// Says that any key of a cache may have changed.
    pub fn all(cache: &str) -> Self {
        Self { cache: cache.to_owned(), key: None }
    }

    /// Runs [`INSERT`](Self::INSERT) with `mysql_async`.
    pub async fn insert(&self, transaction: &mut impl Queryable) -> mysql_async::Result<()> {
        transaction.exec_drop(Self::INSERT, (&self.cache, &self.key)).await
    }
}

pub(super) struct Outbox {
    id: String,
    schema: String,
    server: Server,
}

impl Outbox {
    pub(super) fn new(schema: &str, server: Server) -> Self {
        Self { id: format!("outbox:{}/{schema}", server.address()), schema: schema.to_owned(), server }
    }

    /// What stands in the way. It changes nothing.
    pub(super) async fn findings(&self) -> Result<Vec<Finding>, Fault> {
        let mut session = self.server.connect().await?;
        Ok(match self.check(&mut session).await? {
            State::Ready => Vec::new(),
            State::Absent => {
                vec![Finding::warning("there is no outbox yet, so start-up will try to create it", create())]
            }
            State::Faulty(finding) => vec![finding],
        })
    }

    /// Connects to an outbox that works, creating it if need be.
    pub(super) async fn connect(&self) -> Result<Session, Fault> {
        let mut session = self.server.connect().await?;
        let mut state = self.check(&mut session).await?;
        if matches!(state, State::Absent) {
            for statement in OutboxEntry::TABLES.trim_end().split_terminator(';') {
                match session.run(statement).await {
                    Err(fault) if fault.is_denied() => break,
                    outcome => outcome?,
                }
            }
            state = self.check(&mut session).await?;
        }
        let finding = match state {
            State::Ready => return Ok(session),
            State::Absent => Finding::fault("there is no outbox, and the user may not create it", create()),
            State::Faulty(finding) => finding,
        };
        refuse_faults(&[finding], ALTERNATIVES)?;
        Ok(session)
    }

    async fn check(&self, session: &mut Session) -> Result<State, Fault> {
        let tried = async {
            let format: Vec<u32> = session.all("SELECT format FROM forebay_outbox_head WHERE id = 1").await?;
            if format == [FORMAT] {
                session.run("UPDATE forebay_outbox_head SET seq = seq WHERE FALSE").await?;
                session.run("UPDATE forebay_outbox SET seq = seq, stamped = stamped WHERE FALSE").await?;
                session.run("DELETE FROM forebay_outbox WHERE FALSE").await?;
            }
            Ok::<_, Fault>(format.first().copied())
        };
        Ok(match tried.await {
            Ok(Some(FORMAT)) => State::Ready,
            Ok(Some(format)) => State::Faulty(Finding::fault(
                format!(
                    "the outbox is in format {format}, and this version of Forebay knows format {FORMAT}"
                ),
                "upgrade Forebay",
            )),
            Ok(None) => State::Absent,
            Err(fault) if fault.is_missing_table() => State::Absent,
            Err(fault) if fault.is_denied() => {
                let (schema, user) = (quote(&self.schema), session.user().await?);
                let fix = format!(
                    "GRANT SELECT, UPDATE, DELETE ON {schema}.forebay_outbox TO {user}; GRANT SELECT, UPDATE ON \
                     {schema}.forebay_outbox_head TO {user}; and before that, if the tables do not exist, {}",
                    create()
                );
                State::Faulty(Finding::fault("the user may not use the outbox", fix))
            }
            Err(fault) => return Err(fault),
        })
    }
}

enum State {
    Ready,
    Absent,
    Faulty(Finding),
}

fn create() -> String {
    format!("run:\n{}", OutboxEntry::TABLES.trim_end())
}

#[async_trait]
impl Feed for Outbox {
    fn id(&self) -> &str {
        &self.id
    }

    async fn open(&self, watches: &[Watched], from: Option<&[u8]>) -> Result<Box<dyn Tail>, Error> {
        Ok(Box::new(OutboxTail::open(self.connect().await?, watches, from).await?))
    }

    fn strayed_from(&self, position: &[u8]) -> bool {
        serde_json::from_slice(position).is_ok_and(|Position { server, .. }| self.server.strayed_from(server))
    }
}
