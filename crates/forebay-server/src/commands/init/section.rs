//! One table's part of the config.

use std::collections::BTreeSet;
use std::fmt;

use forebay::Error;
use forebay_sql::{Database, Json, TableInfo};

use super::secrets::looks_secret;

/// It keeps a name of any script within the 200 bytes that a cache's may have.
const MAX_NAME_LETTERS: usize = 48;

pub(super) struct Section {
    name: String,
    table: String,
    key: Vec<String>,
    is_primary: bool,
    shown: Vec<String>,
    secret: Vec<String>,
    /// Why the section is commented out.
    obstacle: Option<String>,
}

impl Section {
    /// Tries each unique key of the table as `serve` would. `taken` has the names of the caches so far.
    pub(super) async fn of(
        database: &Database,
        table: &TableInfo,
        taken: &mut BTreeSet<String>,
    ) -> Result<Self, Error> {
        let names = table.columns.iter().filter(|column| !column.invisible).map(|column| column.name.clone());
        let (secret, shown) = names.partition(|name| looks_secret(name));
        let mut section = Self {
            name: free_name(&table.name, taken),
            table: table.name.clone(),
            key: Vec::new(),
            is_primary: true,
            shown,
            secret,
            obstacle: None,
        };
        let mut obstacles = Vec::new();
        for key in &table.unique_keys {
            (section.key, section.is_primary) = (key.columns.clone(), key.primary);
            match section.try_key(database).await? {
                Some(obstacle) => obstacles.push(obstacle),
                None => return Ok(section),
            }
        }
        section.obstacle = Some(obstacles.pop().unwrap_or_else(|| {
            let what = if table.view.is_some() { "it is a view" } else { "it has no unique key" };
            format!("{what}: set `key`, and `many = true` if rows share it")
        }));
        Ok(section)
    }

    async fn try_key(&self, database: &Database) -> Result<Option<String>, Error> {
        if looks_secret(&self.table) {
            return Ok(Some("its name suggests that it holds secrets".to_owned()));
        }
        if self.key.iter().any(|column| looks_secret(column)) {
            return Ok(Some("its key looks like a secret, and the dashboard shows keys".to_owned()));
        }
        let rows = database.table::<Json>(&self.table).key(&self.key);
        match if self.secret.is_empty() { rows } else { rows.columns(&self.shown) }.await {
            Ok(_) => Ok(None),
            // An outage is no property of the table.
            Err(error) => database.version().await.map(|_| Some(error.to_string())),
        }
    }

    pub(super) fn is_cached(&self) -> bool {
        self.obstacle.is_none()
    }

    /// What is left out, and why.
    pub(super) fn note(&self) -> Option<String> {
        let table = &self.table;
        match &self.obstacle {
            Some(obstacle) => Some(format!("Left out the table {table:?}, since {obstacle}")),
            None if self.secret.is_empty() => None,
            None => Some(format!("Left out columns of {table:?} that look like secrets: {:?}", self.secret)),
        }
    }
}

impl fmt::Display for Section {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let is_bare = self.name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter));
        let mut text = format!("[cache.{}]\n", if is_bare { self.name.clone() } else { quoted(&self.name) });
        if self.name != self.table {
            text += &format!("table = {}\n", quoted(&self.table));
        }
        if !self.is_primary {
            text += &format!("key = {}\n", toml::Value::from(self.key.clone()));
        }
        if !self.secret.is_empty() {
            text += &format!("columns = {}\n", toml::Value::from(self.shown.clone()));
        }
        let note = self.note().map(|note| comment(&note)).unwrap_or_default();
        if self.is_cached() {
            let usage = comment(&format!("GET {}:<{}>", self.name, self.key.join(">:<")));
            write!(formatter, "{usage}{note}{text}")
        } else {
            write!(formatter, "{note}{}", comment(&text))
        }
    }
}

/// A name that a cache may have, as near to the table's as can be.
fn free_name(table: &str, taken: &mut BTreeSet<String>) -> String {
    let plain = |letter: char| if letter.is_alphanumeric() || "-$".contains(letter) { letter } else { '_' };
    let most = if table.is_ascii() { 4 * MAX_NAME_LETTERS } else { MAX_NAME_LETTERS };
    let stem: String = table.chars().take(most).map(plain).collect();
    let mut names = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}_{number}")));
    names.find(|name| taken.insert(name.clone())).expect("the numbers do not run out")
}

pub(super) fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// No name in `text` can end the comment, or put in it a character that TOML refuses.
pub(super) fn comment(text: &str) -> String {
    text.lines().map(|line| format!("# {}\n", line.replace(char::is_control, " "))).collect()
}
