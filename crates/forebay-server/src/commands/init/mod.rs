//! `forebay init`: a config, made from the schema, that `serve` takes as it is.

mod secrets;
mod section;

use std::collections::BTreeSet;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::Args;
use forebay_sql::{Database, Finding, Follow, Severity};

use self::section::{Section, comment, quoted};
use super::{environment, start_logging};

#[derive(Args)]
pub(super) struct Init {
    /// mysql://USER:PASSWORD@HOST:3306/NAME or sqlite:FILE. If FOREBAY_DATABASE gives it, it is not written down
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// redis://HOST:6379, or FOREBAY_REDIS
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
}

impl Init {
    pub(super) async fn run(self) -> Result<ExitCode> {
        start_logging("error");
        let url = self.database.clone().or_else(|| environment("FOREBAY_DATABASE"));
        let url = url.context("name the database with --database URL, or in FOREBAY_DATABASE")?;
        let mut database = Database::connect(&url).await?;
        let mut faults = database.findings().await?;
        faults.retain(|finding| finding.severity == Severity::Fault);
        if !faults.is_empty() {
            // Or every table would be left out for the same reason.
            database = Database::builder(&url).follow(Follow::None).connect().await?;
        }
        let (mut sections, mut names) = (Vec::new(), BTreeSet::new());
        for table in database.tables().await?.iter().filter(|table| !table.name.starts_with("forebay_")) {
            sections.push(Section::of(&database, table, &mut names).await?);
        }
        for note in sections.iter().filter_map(Section::note) {
            eprintln!("{note}");
        }
        let cached = sections.iter().filter(|section| section.is_cached()).count();
        if cached == 0 {
            bail!(
                "{:?} has no table that this user may read and that can be cached by a key",
                database.name()
            );
        }
        let sections: String = sections.iter().map(|section| format!("\n{section}")).collect();
        let config = format!("{}{sections}", self.head(&faults)?);
        std::io::stdout().write_all(config.as_bytes()).context("cannot write the config")?;
        for fault in &faults {
            eprintln!("Changes cannot be followed yet: {fault}");
        }
        eprintln!(
            "Caches: {cached}. Save this as forebay.toml, and run `forebay doctor`, then `forebay serve`."
        );
        Ok(ExitCode::SUCCESS)
    }

    fn head(&self, faults: &[Finding]) -> Result<String> {
        let database = match &self.database {
            Some(url) => format!("database = {}", quoted(&absolute(url)?)),
            None => "# The database is named by FOREBAY_DATABASE.".to_owned(),
        };
        let redis = match &self.redis {
            Some(url) => format!("redis = {}", quoted(url)),
            None if environment("FOREBAY_REDIS").is_some() => "# Redis is named by FOREBAY_REDIS.".to_owned(),
            None => "# redis = \"redis://127.0.0.1:6379\"  # without it, each node has only its own memory"
                .to_owned(),
        };
        let faults: String =
            faults.iter().map(|fault| comment(&format!("Changes cannot be followed yet: {fault}"))).collect();
        Ok(format!(include_str!("head.txt"), database = database, redis = redis, faults = faults))
    }
}

/// A relative path would be taken from wherever the config is saved.
fn absolute(url: &str) -> Result<String> {
    Ok(match url.strip_prefix("sqlite://").or(url.strip_prefix("sqlite:")) {
        Some(path) => format!("sqlite:{}", std::path::absolute(path)?.display()),
        None => url.to_owned(),
    })
}
