//! A config file's text, and errors that point into it.
//!
//! Any value may be a password in the wrong place, so no error quotes a line or a value: only keys are named.

use std::io;
use std::path::{Path, PathBuf};

use forebay::Error;
use toml::de::DeTable;

use super::Config;

pub(super) struct File {
    path: PathBuf,
    text: String,
}

impl File {
    pub(super) fn new(path: &Path, text: String) -> Self {
        Self { path: path.to_owned(), text }
    }

    pub(super) fn read(path: &Path) -> Result<Self, Error> {
        std::fs::read_to_string(path).map(|text| Self::new(path, text)).map_err(|cause| {
            let fix = match cause.kind() {
                io::ErrorKind::NotFound => ". Name a config file with --config",
                io::ErrorKind::InvalidData => ". Save it as UTF-8",
                _ => "",
            };
            Error::config(format!("cannot read {}: {cause}{fix}", path.display()))
        })
    }

    pub(super) fn into_config(self) -> Result<Config, Error> {
        let table = DeTable::parse(&self.text).map_err(|error| self.syntax_error(&error))?;
        let config: Result<Config, _> = serde::Deserialize::deserialize(toml::Deserializer::from(table));
        let mut config = config.map_err(|error| self.setting_error(&error))?;
        config.database = self.anchored(config.database);
        config.file = Some(self);
        Ok(config)
    }

    /// Makes a relative SQLite path start at this file's folder.
    fn anchored(&self, url: String) -> String {
        let Some(path) = url.strip_prefix("sqlite://").or(url.strip_prefix("sqlite:")) else { return url };
        if path.is_empty() || path == ":memory:" {
            return url;
        }
        format!("sqlite:{}", self.path.with_file_name("").join(path).display())
    }

    /// The file and line of the deepest key of `path` that is written in the file.
    pub(super) fn place_of(&self, path: &[&str]) -> String {
        let root = DeTable::parse(&self.text).ok();
        let mut table = root.as_ref().map(|root| root.get_ref());
        let mut offset = None;
        let mut steps = path.iter();
        while let Some(step) = steps.next() {
            let Some((key, value)) = table.and_then(|table| table.get_key_value(*step)) else { break };
            offset = Some(key.span().start);
            table = value.get_ref().as_table();
            // In a list of sections, the next step is an index.
            if let Some(item) =
                value.get_ref().as_array().and_then(|list| list.get(steps.next()?.parse::<usize>().ok()?))
            {
                (offset, table) = (Some(item.span().start), item.get_ref().as_table());
            }
        }
        self.place(offset)
    }

    fn place(&self, offset: Option<usize>) -> String {
        match offset {
            Some(offset) => {
                let line = 1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
                format!("{}, line {line}", self.path.display())
            }
            None => self.path.display().to_string(),
        }
    }

    fn syntax_error(&self, error: &toml::de::Error) -> Error {
        let place = self.place(error.span().map(|span| span.start));
        let before = error.span().and_then(|span| self.text.get(..span.start)).unwrap_or_default();
        let line = self.text.lines().nth(before.matches('\n').count()).unwrap_or_default();
        let fix = if error.message().contains("duplicate") {
            "Remove one of the two"
        } else if line.contains('\r') {
            "Save the file with Unix or Windows line ends"
        } else if line.starts_with("```") {
            "Remove the code fence that was copied with it"
        } else if line.contains(|letter: char| letter.is_whitespace() && !letter.is_ascii()) {
            "The line has a no-break or wide space, as from a web page: type a plain one"
        } else {
            "Write key = \"value\", in straight quotes; use 'single quotes' around a value that holds \\ or \""
        };
        Error::config(format!("{place}: this is not TOML: {}. {fix}", error.message()))
    }

    fn setting_error(&self, error: &toml::de::Error) -> Error {
        let offset = error.span().map(|span| span.start);
        let place = self.place(offset);
        if let Some(rest) = error.message().strip_prefix("unknown field ") {
            let fix = match rest.split('`').nth(1) {
                Some(key) if is_top_level(key) => ". It belongs at the top of the file, before any [section]",
                _ => "",
            };
            return Error::config(format!("{place}: unknown setting {rest}{fix}"));
        }
        // serde puts what it found before what it expected.
        let message = error.message();
        let expected = message.rfind(", expected ").map_or(message, |at| &message[at + 2..]);
        let expected = expected.replace("a string", "text in quotes").replace("a boolean", "true or false");
        let root = DeTable::parse(&self.text).ok();
        match root.as_ref().zip(offset).and_then(|(root, offset)| key_at(root.get_ref(), offset)) {
            Some(key) => Error::config(format!("{place}: `{key}`: {expected}")),
            None => Error::config(format!("{place}: {expected}")),
        }
    }
}

/// The innermost key whose value holds `offset`.
fn key_at<'a>(table: &'a DeTable<'_>, offset: usize) -> Option<&'a str> {
    table.iter().find_map(|(key, value)| {
        let items = value.get_ref().as_array().into_iter().flatten().chain([value]);
        let inner =
            items.filter_map(|item| item.get_ref().as_table()).find_map(|inner| key_at(inner, offset));
        inner.or(value.span().contains(&offset).then_some(key.get_ref()))
    })
}

fn is_top_level(key: &str) -> bool {
    let alone = toml::from_str::<Config>(&format!("{key:?} = 0"));
    alone.is_err_and(|error| !error.message().starts_with("unknown field"))
}
