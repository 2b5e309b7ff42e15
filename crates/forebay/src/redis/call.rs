//! What is sent to a primary, and what comes back.

use redis::{Cmd, FromRedisValue, ToRedisArgs, Value};

use super::failure;
use crate::Error;
use crate::clock::{self, Millis};

/// The primary that a command is about to go to, or that answered it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Primary {
    /// A digest of its `master_replid`. Never 0.
    pub id: u64,
    /// How many replicas were keeping up with it at the last refresh.
    pub replicas: u32,
    /// Tells one connection from another. `WAIT` covers only the writes of its own connection.
    pub connection: u64,
    pub(super) clock_offset: Millis,
}

impl Primary {
    /// An estimate of the server's `TIME`, in Unix milliseconds.
    pub(crate) fn now(&self) -> Millis {
        clock::now() + self.clock_offset
    }
}

/// A Lua script. It is called by its digest, and loaded wherever it turns out to be missing.
pub(crate) struct Script {
    pub(super) source: &'static str,
    digest: String,
}

impl Script {
    pub(crate) fn new(source: &'static str) -> Self {
        Self { source, digest: sha1_smol::Sha1::from(source).digest().to_string() }
    }
}

/// One command.
#[derive(Clone)]
pub(crate) struct Call {
    pub(super) command: Cmd,
    pub(super) script: Option<&'static Script>,
    pub(super) sequel: Option<Box<Cmd>>,
}

impl Call {
    pub(crate) fn command(name: &str) -> Self {
        // Room for a typical call, which then never grows its buffers.
        let mut command = Cmd::with_capacity(12, 256);
        command.arg(name);
        Self { command, script: None, sequel: None }
    }

    /// The first `key_count` arguments must be the script's keys.
    pub(crate) fn script(script: &'static Script, key_count: usize) -> Self {
        let mut call = Self { script: Some(script), ..Self::command("EVALSHA") };
        call.arg(&script.digest).arg(key_count);
        call
    }

    /// As [`script`](Self::script), with the source in full: so it never meets `NOSCRIPT`, and can be a sequel.
    pub(crate) fn eval(script: &Script, key_count: usize) -> Self {
        Self::command("EVAL").with(script.source).with(key_count)
    }

    pub(crate) fn arg(&mut self, value: impl ToRedisArgs) -> &mut Self {
        self.command.arg(value);
        self
    }

    /// [`arg`](Self::arg), by value.
    pub(crate) fn with(mut self, value: impl ToRedisArgs) -> Self {
        self.arg(value);
        self
    }

    /// Sends a keyless command such as `WAIT` right behind this one, in the same round trip on the same connection.
    /// The reply is then the pair of both replies. The sequel must be harmless to repeat.
    pub(crate) fn then(mut self, sequel: Call) -> Self {
        self.sequel = Some(Box::new(sequel.command));
        self
    }
}

/// An answer that is not an error.
#[derive(Debug)]
pub(crate) struct Reply {
    pub value: Value,
    pub primary: Primary,
}

impl Reply {
    pub(crate) fn parse<T: FromRedisValue>(self) -> Result<T, Error> {
        parse(self.value)
    }
}

pub(super) fn parse<T: FromRedisValue>(value: Value) -> Result<T, Error> {
    T::from_redis_value(value).map_err(|cause| failure(format!("Redis gave an unexpected reply: {cause}")))
}
