//! Names text as a column's collation compares it. What cannot be named locally is weighed by the server, in
//! batches, and remembered.

mod weights;

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::HashMap;
use forebay::{Error, Name, NameBuffer};

use self::weights::{Alphabet, PRINTABLE, Weight};
use crate::column::Column;
use crate::driver::{Driver, Flavor, padded, quote};
use crate::value::Value;

/// The memory for one collation's remembered names. When it is full they are all forgotten.
const MEMO_BYTES: usize = 32 << 20;
const MEMO_ENTRY_OVERHEAD: usize = 80;
/// The most texts that one statement weighs.
const BATCH: usize = 128;
/// Starts the name of text that the column's character set cannot hold. No UTF-8 text has this byte.
const IMPOSSIBLE: u8 = 0xFE;

/// The starts of the names of collations whose weights disagree with their own `=`.
const UNSOUND: [&str; 5] = ["big5_chinese", "cp1250_czech", "gb18030_chinese", "latin2_czech", "tis620_thai"];

/// The collations that one database's keys use, by name and by the server's version, which may change weights.
#[derive(Default)]
pub(crate) struct Collations(tokio::sync::Mutex<HashMap<(String, String), Arc<Collation>>>);

/// The names that one call learned, by collation and text. The memo could forget them before they are used.
pub(crate) type Told = HashMap<String, HashMap<String, Name>>;

pub(crate) struct Collation {
    name: String,
    rules: Rules,
}

enum Rules {
    /// SQLite's `BINARY`, `NOCASE` and `RTRIM`.
    Simple {
        ignores_case: bool,
        pads: bool,
    },
    Weighed(Box<Weighed>),
}

struct Weighed {
    scale: Scale,
    alphabet: Alphabet,
    memo: papaya::HashMap<Box<str>, Name>,
    memo_bytes: AtomicUsize,
}

impl Collations {
    /// The collation of `column` in `from`, which is a quoted table or a query in parentheses.
    pub(crate) async fn of_column(
        &self,
        driver: &Driver,
        from: &str,
        column: &Column,
    ) -> Result<Arc<Collation>, Error> {
        let none = format!("SELECT {} AS k FROM {from} AS t WHERE 0", quote(&column.name));
        let Some(pool) = driver.mysql() else {
            return Ok(Arc::new(sqlite(driver, &none).await?));
        };
        let sql = format!(
            "SELECT CHARSET(k), COLLATION(k), VERSION() FROM (SELECT 1) AS one LEFT JOIN ({none}) AS t ON TRUE"
        );
        let found = first_row(driver, &sql).await?;
        let [charset, name, version] = [0, 1, 2].map(|index| found[index].text());
        if UNSOUND.iter().any(|start| name.starts_with(start)) {
            return Err(Error::config(format!(
                "the column {:?} cannot be a key, since under {name} the server cannot tell which spellings are \
                 equal: give it another collation, such as {charset}_bin or one of utf8mb4",
                column.name
            )));
        }
        let mut known = self.0.lock().await;
        let id = (name.to_owned(), version.to_owned());
        if let Some(collation) = known.get(&id) {
            return Ok(collation.clone());
        }
        let (scale, alphabet) = Scale::learn(driver, pool.flavor(), charset, name).await?;
        let weighed =
            Weighed { scale, alphabet, memo: papaya::HashMap::new(), memo_bytes: AtomicUsize::new(0) };
        let collation =
            Arc::new(Collation { name: name.to_owned(), rules: Rules::Weighed(Box::new(weighed)) });
        known.insert(id, collation.clone());
        Ok(collation)
    }
}

async fn first_row(driver: &Driver, sql: &str) -> Result<Vec<Value>, Error> {
    let found = driver.select(sql, Vec::new()).await?;
    found
        .rows()
        .next()
        .map(<[_]>::to_vec)
        .ok_or_else(|| Error::origin("the database did not describe a collation"))
}

/// SQLite does not say which collation a column has, but a union takes that of its first part.
async fn sqlite(driver: &Driver, no_rows: &str) -> Result<Collation, Error> {
    let sql = format!("SELECT k = 'A', k = 'a ' FROM ({no_rows} UNION ALL SELECT 'a' LIMIT 1)");
    let found = first_row(driver, &sql).await?;
    let (ignores_case, pads) = (found[0].count() == 1, found[1].count() == 1);
    let name = if ignores_case {
        "NOCASE"
    } else if pads {
        "RTRIM"
    } else {
        "BINARY"
    };
    Ok(Collation { name: name.to_owned(), rules: Rules::Simple { ignores_case, pads } })
}

impl Collation {
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn placeholder(&self) -> String {
        match &self.rules {
            Rules::Simple { .. } => "?".to_owned(),
            Rules::Weighed(weighed) => weighed.scale.text("?"),
        }
    }

    #[inline]
    pub(crate) fn is_own_name(&self, text: &str) -> bool {
        match &self.rules {
            Rules::Simple { ignores_case, pads } => !ignores_case && !pads,
            Rules::Weighed(weighed) => weighed.alphabet.is_own_name(text),
        }
    }

    /// Returns whether the character set can hold `text`, or `None` if the server must be asked for its name.
    pub(crate) fn write_name(&self, text: &str, told: &Told, name: &mut NameBuffer) -> Option<bool> {
        match &self.rules {
            &Rules::Simple { ignores_case, pads } => {
                let text = if pads { text.trim_end_matches(' ') } else { text };
                name.extend(
                    text.bytes().map(|byte| if ignores_case { byte.to_ascii_lowercase() } else { byte }),
                );
                Some(true)
            }
            Rules::Weighed(weighed) if weighed.alphabet.name_text(text, name) => Some(true),
            Rules::Weighed(weighed) => {
                let memo = weighed.memo.pin();
                let known = memo.get(text).or_else(|| told.get(&self.name)?.get(text))?;
                name.extend_from_slice(known);
                Some(known.first() != Some(&IMPOSSIBLE))
            }
        }
    }

    /// Has the server weigh those of `texts` that cannot be named locally.
    pub(crate) async fn ask(
        &self,
        driver: &Driver,
        mut texts: Vec<Cow<'_, str>>,
        told: &mut Told,
    ) -> Result<(), Error> {
        let Rules::Weighed(weighed) = &self.rules else { return Ok(()) };
        texts.retain(|text| !weighed.alphabet.name_text(text, &mut NameBuffer::new()));
        texts.sort_unstable();
        texts.dedup();
        let told = told.entry(self.name.clone()).or_default();
        for batch in texts.chunks(BATCH) {
            for (text, weight) in batch.iter().zip(weighed.scale.weigh(driver, batch).await?) {
                let mut name = NameBuffer::new();
                match weight {
                    Some(weight) => weighed.alphabet.name_weight(&weight, &mut name),
                    None => name.extend([IMPOSSIBLE].into_iter().chain(text.bytes())),
                }
                weighed.remember(text, &name);
                told.insert(text.to_string(), Name::from_slice(&name));
            }
        }
        Ok(())
    }
}

impl Weighed {
    fn remember(&self, text: &str, name: &[u8]) {
        let memo = self.memo.pin();
        let bytes = text.len() + name.len() + MEMO_ENTRY_OVERHEAD;
        if self.memo_bytes.fetch_add(bytes, Ordering::Relaxed) > MEMO_BYTES {
            self.memo_bytes.store(bytes, Ordering::Relaxed);
            memo.clear();
        }
        memo.insert(text.into(), Name::from_slice(name));
    }
}

/// How to have the server weigh text in one collation.
struct Scale {
    charset: String,
    collation: String,
    /// The clause for each `WEIGHT_STRING` to take. MariaDB pads each level by itself, so each is taken by itself.
    clauses: Vec<&'static str>,
    /// How many levels one weight string holds. MySQL puts two zero bytes between them.
    levels: usize,
}

impl Scale {
    async fn learn(
        driver: &Driver,
        flavor: Flavor,
        charset: &str,
        collation: &str,
    ) -> Result<(Self, Alphabet), Error> {
        let mut scale =
            Self { charset: quote(charset), collation: quote(collation), clauses: vec![""], levels: 1 };
        let letter = scale.text("'a'");
        let found = first_row(driver, &format!("SELECT {letter} = 'a ', WEIGHT_STRING({letter})")).await?;
        let (pads, whole) = (found[0].count() == 1, found[1].bytes());
        if flavor == Flavor::MariaDb {
            let levels = [" LEVEL 1", " LEVEL 2", " LEVEL 3"];
            let each = levels.map(|level| format!("WEIGHT_STRING({letter}{level})")).join(", ");
            let each = first_row(driver, &format!("SELECT {each}")).await?;
            if each[0].bytes() != whole {
                let used = levels.into_iter().zip(each).filter(|(_, weight)| !weight.bytes().is_empty());
                scale.clauses = used.map(|(level, _)| level).collect();
            }
        } else if collation.contains("_0900_") && !collation.ends_with("_bin") {
            scale.levels = whole.chunks(2).filter(|unit| unit == &[0, 0]).count() + 1;
        }
        let (first, last) = PRINTABLE.into_inner();
        let sql = format!(
            "WITH RECURSIVE codes (n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM codes WHERE n < {last}) \
             SELECT s, {} FROM (SELECT CHAR(n USING ascii) AS s FROM codes UNION ALL \
             SELECT CHAR(a.n, b.n USING ascii) FROM codes AS a, codes AS b) AS texts",
            scale.columns("s")
        );
        let found = driver.select(&sql, Vec::new()).await?;
        let weights: HashMap<_, _> = found
            .rows()
            .filter_map(|row| Some((row[0].bytes(), scale.weight(row[0].text(), &row[1..])?)))
            .collect();
        if !weights.contains_key(b" ".as_slice()) {
            return Err(Error::config(format!("text in the collation {collation} cannot be a key")));
        }
        let alphabet = Alphabet::learn(pads, |text| weights.get(text));
        Ok((scale, alphabet))
    }

    fn text(&self, operand: &str) -> String {
        format!("CONVERT({operand} USING {}) COLLATE {}", self.charset, self.collation)
    }

    /// The text after a trip through the character set, and then its weights.
    fn columns(&self, operand: &str) -> String {
        let text = self.text(operand);
        let weights: Vec<_> =
            self.clauses.iter().map(|clause| format!("WEIGHT_STRING({text}{clause})")).collect();
        format!("CONVERT({text} USING utf8mb4), {}", weights.join(", "))
    }

    /// Reads what [`columns`](Self::columns) selected. `None` if the character set cannot hold `text`.
    fn weight(&self, text: &str, columns: &[Value]) -> Option<Weight> {
        if columns[0].bytes() != text.as_bytes() {
            return None;
        }
        if self.levels == 1 {
            return Some(columns[1..].iter().map(|level| level.bytes().to_vec()).collect());
        }
        let units: Vec<_> = columns[1].bytes().chunks(2).collect();
        let mut levels: Weight =
            units.splitn(self.levels, |unit| unit == &[0, 0]).map(<[_]>::concat).collect();
        levels.resize(self.levels, Vec::new());
        Some(levels)
    }

    async fn weigh(&self, driver: &Driver, texts: &[Cow<'_, str>]) -> Result<Vec<Option<Weight>>, Error> {
        let (count, width) = (padded(texts.len()), self.clauses.len() + 1);
        let sql = format!("SELECT {}", vec![self.columns("CONVERT(? USING utf8mb4)"); count].join(", "));
        let mut params: Vec<Value> =
            texts.iter().flat_map(|text| vec![text.as_ref().into(); width]).collect();
        params.resize(count * width, "".into());
        let found = driver.select(&sql, params).await?;
        let each = found.rows().flat_map(|row| row.chunks_exact(width));
        Ok(texts.iter().zip(each).map(|(text, columns)| self.weight(text, columns)).collect())
    }
}
