//! Follows DML that was logged as a statement through triggers, views and stored routines, whose writes are not logged.
//!
//! The server hides these from a user who lacks the right to change them. What may be hidden may write anything.

use std::collections::BTreeSet;

use foldhash::HashMap;
use mysql_async::Value;

use super::lexer::Dialect;
use super::position::Place;
use super::server;
use super::statement::{Object, Objects, Write};
use crate::feed::session::{Fault, Session};

/// The most schemas that are remembered. Aliases in statements can look like schemas, so there may be any number.
const MAX_SCHEMAS: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Trigger,
    View,
    Routine,
}

struct Program {
    kind: Kind,
    /// In lower case. A trigger goes by its table's name.
    name: String,
    /// `None` if it is hidden, or cannot be read.
    body: Option<Write>,
}

#[derive(Default)]
pub(super) struct Programs {
    /// `None` for a schema that may have hidden programs.
    schemas: HashMap<String, Option<Vec<Program>>>,
    /// The head of the binlog when programs were last read.
    read_at: Place,
}

impl Programs {
    /// The tables that `write` may change by way of programs, or `None` if that cannot be known.
    pub(super) async fn reach(
        &mut self,
        write: &Write,
        session: &mut Session,
    ) -> Result<Option<Objects>, Fault> {
        let mut reached = Objects::new();
        let mut seen = BTreeSet::new();
        let mut todo: Vec<_> = steps(write).collect();
        while let Some((is_call, object)) = todo.pop() {
            // Neither holds programs. Amazon RDS logs a heartbeat as a statement, with no default schema.
            if matches!(object.schema.as_str(), "" | "mysql") || !seen.insert((is_call, object.clone())) {
                continue;
            }
            let Some(programs) = self.of(&object.schema, session).await? else { return Ok(None) };
            let name = object.name.to_lowercase();
            for program in programs {
                if program.name == name && is_call == (program.kind == Kind::Routine) {
                    let Some(body) = &program.body else { return Ok(None) };
                    reached.extend(body.tables.iter().cloned());
                    todo.extend(steps(body));
                } else if let (Kind::View, Some(body)) = (program.kind, &program.body) {
                    // The statement may read this view, and so call what the view calls.
                    todo.extend(steps(body).filter(|step| step.0 && !seen.contains(step)));
                }
            }
        }
        Ok(Some(reached))
    }

    /// Notes DDL that ends at `place`. Returns whether it may have removed a program that an earlier statement ran,
    /// and that was gone by the time that statement was read here.
    pub(super) fn forget(&mut self, removes: bool, place: Place) -> bool {
        self.schemas.clear();
        removes && place <= self.read_at
    }

    async fn of(&mut self, schema: &str, session: &mut Session) -> Result<Option<&Vec<Program>>, Fault> {
        if !self.schemas.contains_key(schema) {
            if self.schemas.len() >= MAX_SCHEMAS {
                self.schemas.clear();
            }
            let grants: Vec<String> = session.all("SHOW GRANTS").await?;
            let programs = if sees_programs(&grants, schema) {
                let programs = read(schema, session).await?;
                self.read_at = server::head(session).await?.place;
                Some(programs)
            } else {
                tracing::warn!(
                    schema,
                    "a client writes in statement format, and this user cannot see which triggers that fires, so each \
                     such write clears every cache: have the client use binlog_format=ROW"
                );
                None
            };
            self.schemas.insert(schema.to_owned(), programs);
        }
        Ok(self.schemas[schema].as_ref())
    }

    /// The head of the binlog when programs were last read. Until there, [`forget`](Self::forget) may yet clear.
    pub(super) fn read_at(&self) -> Place {
        self.read_at
    }
}

fn steps(write: &Write) -> impl Iterator<Item = (bool, Object)> {
    let tables = write.tables.iter().map(|table| (false, table.clone()));
    tables.chain(write.calls.iter().map(|call| (true, call.clone())))
}

async fn read(schema: &str, session: &mut Session) -> Result<Vec<Program>, Fault> {
    let mut programs = Vec::new();
    for (kind, select) in [
        (
            Kind::Trigger,
            "EVENT_OBJECT_TABLE, ACTION_STATEMENT, SQL_MODE FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA",
        ),
        (Kind::View, "TABLE_NAME, VIEW_DEFINITION, '' FROM information_schema.VIEWS WHERE TABLE_SCHEMA"),
        (
            Kind::Routine,
            "ROUTINE_NAME, ROUTINE_DEFINITION, SQL_MODE FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA",
        ),
    ] {
        let sql = format!("SELECT {select} = {}", Value::from(schema).as_sql(false));
        for (name, body, mode) in session.all::<(String, Option<String>, String)>(&sql).await? {
            let dialect = Dialect {
                ansi: mode.contains("ANSI_QUOTES"),
                backslash: !mode.contains("NO_BACKSLASH"),
                utf8: true,
            };
            // In MariaDB's Oracle mode a routine is called by its bare name, which reads like any other.
            let body = body.filter(|body| !body.is_empty() && !mode.contains("ORACLE"));
            let body = body.and_then(|body| Write::of_body(&body, schema, dialect, kind == Kind::View));
            programs.push(Program { kind, name: name.to_lowercase(), body });
        }
    }
    Ok(programs)
}

/// Whether `SHOW GRANTS` proves that all triggers and routines of `schema` are listed for this user.
fn sees_programs(grants: &[String], schema: &str) -> bool {
    let has = |wanted: &str, scope: &str| {
        let mut grants = grants.iter().filter_map(|grant| grant.strip_prefix("GRANT ")?.split_once(" ON "));
        grants.any(|(rights, rest)| {
            rest.replace('\\', "").starts_with(scope)
                && rights.split(", ").any(|right| right == wanted || right == "ALL PRIVILEGES")
        })
    };
    let (everywhere, here) = ("*.* ", &format!("`{schema}`.* "));
    !grants.iter().any(|grant| grant.starts_with("REVOKE"))
        && (has("TRIGGER", everywhere) || has("TRIGGER", here))
        && (has("SELECT", everywhere) || has("EXECUTE", everywhere) || has("EXECUTE", here))
}
