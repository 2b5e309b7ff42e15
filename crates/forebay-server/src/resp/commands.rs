//! The table of commands, and those that change something.

use std::ops::RangeInclusive;

use forebay::Error;

use super::parser::Words;
use super::session::{Change, Outcome, Reply, Session, Step};
use super::writer::{Failure, Writer};
use super::{columns, handshake, reads, writes};
use crate::access::{Access, READ_TOKEN_ONLY};
use crate::service::excerpt;

struct Command {
    name: &'static str,
    arguments: RangeInclusive<usize>,
    needs: Access,
    run: Run,
}

type Run = for<'s> fn(&mut Session<'s>, Words<'_>, &mut Writer) -> Outcome<'s>;

const fn command(name: &'static str, arguments: RangeInclusive<usize>, needs: Access, run: Run) -> Command {
    Command { name, arguments, needs, run }
}

const ANY: usize = usize::MAX;

/// Searched in order, so the reads come first.
static COMMANDS: &[Command] = &[
    command("GET", 1..=1, Access::Read, reads::get),
    command("MGET", 1..=ANY, Access::Read, reads::mget),
    command("EXISTS", 1..=ANY, Access::Read, reads::exists),
    command("HGET", 2..=2, Access::Read, reads::hget),
    command("HMGET", 2..=1 + columns::MAX_COLUMNS, Access::Read, reads::hmget),
    command("HGETALL", 1..=1, Access::Read, reads::hgetall),
    command("DEL", 1..=ANY, Access::Write, invalidate),
    command("UNLINK", 1..=ANY, Access::Write, invalidate),
    command("SET", 2..=ANY, Access::Write, writes::set),
    command("HSET", 3..=1 + 2 * columns::MAX_COLUMNS, Access::Write, writes::hset),
    command("HINCRBY", 3..=3, Access::Write, writes::hincrby),
    command("FB.DELETE", 1..=1, Access::Write, writes::delete),
    command("FB.CLEAR", 1..=1, Access::Write, clear),
    command("FB.SYNC", 0..=0, Access::Read, sync),
    command("FB.FLUSH", 0..=0, Access::Write, flush),
    command("PING", 0..=1, Access::Read, handshake::ping),
    command("ECHO", 1..=1, Access::Read, handshake::ping),
    command("HELLO", 0..=6, Access::None, handshake::hello),
    command("AUTH", 1..=2, Access::None, handshake::auth),
    command("CLIENT", 1..=ANY, Access::Read, handshake::client),
    command("SELECT", 1..=1, Access::Read, handshake::select),
    command("INFO", 0..=ANY, Access::Read, handshake::info),
    command("COMMAND", 0..=ANY, Access::Read, describe),
    command("QUIT", 0..=0, Access::None, handshake::quit),
];

impl<'s> Session<'s> {
    /// Runs a request. If it fails, the error replaces whatever part of its reply was written.
    pub(super) fn execute(&mut self, request: Words<'_>, out: &mut Writer) -> Step<'s> {
        let start = out.bytes.len();
        self.dispatch(request, out).unwrap_or_else(|failure| {
            out.bytes.truncate(start);
            out.failure(&failure);
            Step::Done
        })
    }

    fn dispatch(&mut self, request: Words<'_>, out: &mut Writer) -> Outcome<'s> {
        let Some((name, arguments)) = request.split_first() else { return Ok(Step::Done) };
        let found = COMMANDS.iter().find(|command| name.eq_ignore_ascii_case(command.name.as_bytes()));
        if self.access < found.map_or(Access::Read, |command| command.needs) {
            return Err(match self.access {
                Access::None => handshake::no_auth(),
                _ => Failure::new("NOPERM", READ_TOKEN_ONLY),
            });
        }
        let command = found.ok_or_else(|| unknown(name))?;
        if !command.arguments.contains(&arguments.len()) {
            let name = command.name.to_lowercase();
            return Err(Failure::err(format!("wrong number of arguments for '{name}' command")));
        }
        (command.run)(self, arguments, out)
    }
}

fn unknown(name: &[u8]) -> Failure {
    let hint = if name.eq_ignore_ascii_case(b"MULTI") || name.eq_ignore_ascii_case(b"EXEC") {
        "Pipeline without a transaction".to_owned()
    } else {
        format!("It knows {}", COMMANDS.iter().map(|command| command.name).collect::<Vec<_>>().join(", "))
    };
    Failure::err(format!(
        "unknown command '{}': Forebay is a cache of database rows, not a general Redis. {hint}",
        excerpt(name)
    ))
}

/// `COMMAND`. Clients ask for it only to offer hints or to route in a cluster, so a little is enough.
fn describe<'s>(_: &mut Session<'s>, arguments: Words<'_>, out: &mut Writer) -> Outcome<'s> {
    match arguments.get(0).map(<[u8]>::to_ascii_uppercase).as_deref() {
        Some(b"COUNT") => out.integer(COMMANDS.len()),
        Some(b"LIST") => {
            out.array(COMMANDS.len());
            COMMANDS.iter().for_each(|command| out.bulk(command.name.to_lowercase()));
        }
        Some(b"DOCS") => out.map(0),
        _ => out.array(0),
    }
    Ok(Step::Done)
}

fn acknowledged<'s>(operation: impl Future<Output = Result<(), Error>> + Send + 's) -> Outcome<'s> {
    Ok(Step::Barrier(Box::pin(async { operation.await.map(|()| Reply::Ok) })))
}

fn invalidate<'s>(session: &mut Session<'s>, keys: Words<'_>, _: &mut Writer) -> Outcome<'s> {
    let service = session.service;
    let keys = keys.iter().map(|key| service.locate(key).map(|(cache, key)| (cache, key.to_owned())));
    Ok(Step::Change(Change::Invalidate(keys.collect::<Result<_, _>>()?)))
}

fn clear<'s>(session: &mut Session<'s>, arguments: Words<'_>, _: &mut Writer) -> Outcome<'s> {
    acknowledged(session.service.cache(arguments.get(0).unwrap_or_default())?.clear())
}

fn sync<'s>(session: &mut Session<'s>, _: Words<'_>, _: &mut Writer) -> Outcome<'s> {
    acknowledged(session.service.sync())
}

fn flush<'s>(session: &mut Session<'s>, _: Words<'_>, _: &mut Writer) -> Outcome<'s> {
    acknowledged(session.service.flush())
}
