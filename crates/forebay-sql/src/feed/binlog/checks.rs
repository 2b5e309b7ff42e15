//! Whether a server is set up to be followed. Start-up, each reconnection and `forebay doctor` share these checks.

use std::sync::atomic::Ordering::Relaxed;

use mysql_async::Row;

use super::Binlog;
use super::barrier::Barrier;
use super::server;
use super::stream::{Patience, Stream};
use crate::driver::{Flavor, IS_READ_ONLY};
use crate::feed::finding::{Finding, refuse_faults};
use crate::feed::session::{Fault, Session, column};

pub(super) const ALTERNATIVES: &str = "Without the binlog, use follow = \"outbox\" (Follow::Outbox), where the \
    application records its changes in a table, or follow = \"none\" (Follow::None), which leaves only the TTL.";

/// Every check. `schemas` are those that must be logged.
pub(super) async fn all(
    binlog: &Binlog,
    session: &mut Session,
    schemas: &[&str],
) -> Result<Vec<Finding>, Fault> {
    let (_, mut findings) = essentials(session).await?;
    findings.extend(settings(session).await?);
    let status = match server::status(session).await {
        Err(fault) if fault.is_denied() => None,
        // With the binlog off there is no status.
        Err(Fault::Other(_)) => return Ok(findings),
        status => Some(status?),
    };
    let mut may_read = false;
    if let Some(status) = status {
        findings.extend(filters(&column(&status, 2), &column(&status, 3), schemas));
        may_read = may_stream(binlog, session).await?;
    }
    if !may_read {
        let grant =
            format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {}", session.user().await?);
        findings.push(Finding::fault("the user may not read the binlog", grant));
    }
    Ok(findings)
}

/// Trying costs the server a connection and a thread, so it is not repeated for each cache.
async fn may_stream(binlog: &Binlog, session: &mut Session) -> Result<bool, Fault> {
    let known = binlog.database.has_read_binlog();
    if !known.load(Relaxed) {
        let head = server::head(session).await?;
        match Stream::open(binlog.connect().await?, &head, Patience::default()).await {
            Err(fault) if fault.is_denied() => return Ok(false),
            stream => stream.map(|_| known.store(true, Relaxed))?,
        }
    }
    Ok(true)
}

/// The checks without which following would seem to work, and be wrong.
pub(super) async fn before_following(session: &mut Session) -> Result<Barrier, Fault> {
    let (barrier, findings) = essentials(session).await?;
    refuse_faults(&findings, ALTERNATIVES)?;
    barrier.ok_or_else(super::barrier::invisible)
}

async fn essentials(session: &mut Session) -> Result<(Option<Barrier>, Vec<Finding>), Fault> {
    let mut findings = Vec::new();
    if !session.one::<bool>("SELECT @@log_bin").await? {
        let fix = "set log_bin=binlog and binlog_format=ROW under [mysqld], remove skip-log-bin, and \
                   restart the server";
        findings.push(Finding::fault("the binlog is off", fix));
    }
    findings.extend(role(session).await?);
    let barrier = Barrier::choose(session).await?;
    if barrier.is_none() {
        let fix = format!(
            "GRANT SELECT ON performance_schema.metadata_locks TO {}, with performance_schema=ON and its instrument \
             wait/lock/metadata/sql/mdl enabled, as they are by default; or set gtid_mode=ON",
            session.user().await?
        );
        findings
            .push(Finding::fault("there is no way to tell when a commit in the binlog becomes visible", fix));
    }
    Ok((barrier, findings))
}

async fn settings(session: &mut Session) -> Result<Vec<Finding>, Fault> {
    let (format, image): (String, String) =
        session.one("SELECT @@global.binlog_format, @@global.binlog_row_image").await?;
    let set = |setting: &str| match session.flavor {
        Flavor::MySql => format!("SET PERSIST {setting}, and reconnect the clients that write"),
        Flavor::MariaDb => {
            format!("SET GLOBAL {setting}, put that under [mysqld], and reconnect the clients that write")
        }
    };
    let mut findings = Vec::new();
    if format != "ROW" {
        let problem = format!("binlog_format is {format}, so the binlog does not say which rows change");
        findings.push(Finding::fault(problem, set("binlog_format=ROW")));
    }
    if image == "MINIMAL" {
        let problem =
            "binlog_row_image is MINIMAL, so each change clears the caches whose key is not the primary key";
        findings.push(Finding::warning(problem, set("binlog_row_image=FULL")));
    }
    Ok(findings)
}

fn filters(logged: &str, ignored: &str, schemas: &[&str]) -> Vec<Finding> {
    let lists = |list: &str, schema: &str| list.split(',').any(|listed| listed == schema);
    let is_left_out =
        |schema: &&&str| if logged.is_empty() { lists(ignored, schema) } else { !lists(logged, schema) };
    let option = if logged.is_empty() { "binlog-ignore-db" } else { "binlog-do-db" };
    let fix = format!("remove {option} from the server's options, and restart it");
    let mut findings: Vec<_> = (schemas.iter().filter(is_left_out))
        .map(|schema| Finding::fault(format!("{option} keeps the schema {schema} out of the binlog"), &fix))
        .collect();
    if findings.is_empty() && !(logged.is_empty() && ignored.is_empty()) {
        let problem = format!(
            "{option} is set, so TRUNCATE or ALTER from a session in another schema may not be logged"
        );
        findings.push(Finding::warning(problem, fix));
    }
    findings
}

/// A replica is behind its primary by no known bound. Two primaries that replicate from each other are a risk that
/// their owner has chosen, so long as each logs what it applies.
async fn role(session: &mut Session) -> Result<Option<Finding>, Fault> {
    let replicates = match session.flavor {
        Flavor::MariaDb => {
            // `Slave_running` is off for a named connection, and for one that is reconnecting.
            session.one::<(String, u32)>("SHOW STATUS LIKE 'Slaves_running'").await?.1 > 0
        }
        Flavor::MySql => {
            let word = if session.conn.server_version() >= (8, 0, 22) { "REPLICA" } else { "SLAVE" };
            match session.all::<Row>(&format!("SHOW {word} STATUS")).await {
                Err(fault) if fault.is_denied() => false,
                // The eleventh column says whether the channel is receiving.
                channels => channels?.iter().any(|channel| column(channel, 10) != "No"),
            }
        }
    };
    let fix = "give the primary's address in the database URL";
    Ok(match (replicates, is_read_only(session).await?) {
        (false, false) => None,
        (false, true) => Some(Finding::warning("the server is read-only, so it may not be the primary", fix)),
        (true, true) => {
            Some(Finding::fault("the server is a replica, which may be any distance behind", fix))
        }
        (true, false) if session.one::<bool>("SELECT @@log_slave_updates").await? => Some(Finding::warning(
            "the server is a replica of another, whose writes count only once they arrive",
            fix,
        )),
        (true, false) => Some(Finding::fault(
            "the server is a replica, and does not log the changes that it receives",
            format!("{fix}; or, if it is a primary too, set log_slave_updates=ON"),
        )),
    })
}

pub(super) async fn is_read_only(session: &mut Session) -> Result<bool, Fault> {
    session.one(&format!("SELECT {IS_READ_ONLY}")).await
}
