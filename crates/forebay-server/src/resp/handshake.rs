//! The commands that stock clients send on their own, to set up and check a connection.

use super::parser::Words;
use super::session::{Outcome, Session, Step};
use super::writer::{Failure, Writer};
use crate::access::Access;
use crate::service::excerpt;

/// The Redis whose protocol this follows. Clients pick their handshake by it.
const REDIS_VERSION: &str = "7.0.0";
const MAX_NAME_BYTES: usize = 1024;

pub(super) fn no_auth() -> Failure {
    Failure::new("NOAUTH", "Authentication required. Give the server's token as the password")
}

/// `PING` and `ECHO`.
pub(super) fn ping<'s>(_: &mut Session<'s>, arguments: Words<'_>, out: &mut Writer) -> Outcome<'s> {
    match arguments.get(0) {
        Some(message) => out.bulk(message),
        None => out.raw(b"+PONG\r\n"),
    }
    Ok(Step::Done)
}

/// The user name, if there is one, is ignored: the token alone says what a client may do.
pub(super) fn auth<'s>(session: &mut Session<'s>, arguments: Words<'_>, out: &mut Writer) -> Outcome<'s> {
    session.authenticate(arguments.iter().last().unwrap_or_default())?;
    out.ok();
    Ok(Step::Done)
}

pub(super) fn hello<'s>(session: &mut Session<'s>, arguments: Words<'_>, out: &mut Writer) -> Outcome<'s> {
    let mut arguments = arguments.iter();
    let resp3 = match arguments.next() {
        None => out.resp3,
        Some(b"2") => false,
        Some(b"3") => true,
        Some(_) => return Err(Failure::new("NOPROTO", "unsupported protocol version: use 2 or 3")),
    };
    let syntax = || Failure::err("syntax error: use HELLO [2|3 [AUTH user token] [SETNAME name]]");
    while let Some(option) = arguments.next() {
        match option.to_ascii_uppercase().as_slice() {
            b"AUTH" => session.authenticate(arguments.nth(1).ok_or_else(syntax)?)?,
            b"SETNAME" => session.set_name(arguments.next().ok_or_else(syntax)?)?,
            _ => return Err(syntax()),
        }
    }
    if session.access == Access::None {
        return Err(no_auth());
    }
    out.resp3 = resp3;
    out.map(7);
    ["server", "forebay", "version", REDIS_VERSION, "proto"].iter().for_each(|text| out.bulk(text));
    out.integer(if resp3 { 3 } else { 2 });
    out.bulk("id");
    out.integer(session.id);
    ["mode", "standalone", "role", "master", "modules"].iter().for_each(|text| out.bulk(text));
    out.array(0);
    Ok(Step::Done)
}

pub(super) fn client<'s>(session: &mut Session<'s>, arguments: Words<'_>, out: &mut Writer) -> Outcome<'s> {
    let subcommand = arguments.get(0).unwrap_or_default();
    match (subcommand.to_ascii_uppercase().as_slice(), arguments.get(1)) {
        (b"ID", None) => out.integer(session.id),
        (b"GETNAME", None) => out.bulk_or_nil(session.name.as_ref()),
        (b"SETNAME", Some(name)) => session.set_name(name).map(|()| out.ok())?,
        (b"SETINFO" | b"NO-EVICT" | b"NO-TOUCH", Some(_)) => out.ok(),
        _ => {
            return Err(Failure::err(format!(
                "unknown subcommand '{}' or wrong number of arguments: Forebay is not a general Redis. CLIENT \
                 knows ID, GETNAME, SETNAME and SETINFO",
                excerpt(subcommand)
            )));
        }
    }
    Ok(Step::Done)
}

pub(super) fn select<'s>(_: &mut Session<'s>, arguments: Words<'_>, out: &mut Writer) -> Outcome<'s> {
    if arguments.get(0) != Some(b"0") {
        return Err(Failure::err("DB index is out of range: Forebay has only database 0"));
    }
    out.ok();
    Ok(Step::Done)
}

/// `loading` is always 0, or clients would hold back reads that a node can answer while it warms.
pub(super) fn info<'s>(session: &mut Session<'s>, _: Words<'_>, out: &mut Writer) -> Outcome<'s> {
    out.bulk(format!(
        "# Server\r\nredis_version:{REDIS_VERSION}\r\nredis_mode:standalone\r\nforebay_version:{}\r\n\r\n\
         # Persistence\r\nloading:0\r\n\r\n# Replication\r\nrole:master\r\n\r\n# Cluster\r\ncluster_enabled:0\r\n\r\n\
         # Forebay\r\nready:{}\r\ncaches:{}\r\n",
        env!("CARGO_PKG_VERSION"),
        u8::from(session.service.is_ready()),
        session.service.cache_names().join(","),
    ));
    Ok(Step::Done)
}

pub(super) fn quit<'s>(_: &mut Session<'s>, _: Words<'_>, out: &mut Writer) -> Outcome<'s> {
    out.ok();
    Ok(Step::Close)
}

impl Session<'_> {
    fn authenticate(&mut self, token: &[u8]) -> Result<(), Failure> {
        if !self.service.tokens.required() {
            return Err(Failure::err(
                "AUTH was sent, but this server has no token: set one, or send no password",
            ));
        }
        match self.service.tokens.grant(token) {
            Access::None => return Err(Failure::new("WRONGPASS", "the password is not this server's token")),
            access => self.access = access,
        }
        Ok(())
    }

    fn set_name(&mut self, name: &[u8]) -> Result<(), Failure> {
        if name.len() > MAX_NAME_BYTES {
            return Err(Failure::err(format!("a client's name may have at most {MAX_NAME_BYTES} bytes")));
        }
        self.name = (!name.is_empty()).then(|| name.to_vec());
        Ok(())
    }
}
