//! The Redis protocol: one task for each connection.
//!
//! - Replies leave in the order of their requests, in one write for each read unless they pass [`HIGH_WATER`].
//! - A hit is copied from memory to the output, with no allocation and no `await`.
//! - A miss leaves a gap in the output, and the next request is read. All gaps are loaded together, so that they
//!   share batches.
//! - Any other command that must wait is a barrier: it starts after all before it, and ends before any after it.
//!   A run of one command that changes rows is one barrier.
//! - A large request or reply counts against `client_memory` until the output has been sent. One that does not fit is
//!   answered with an error, before it has changed anything.

mod changes;
mod columns;
mod commands;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gaps;
mod handshake;
mod parser;
mod reads;
mod session;
mod socket;
mod writer;
mod writes;

use std::io;
use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;

use bytes::Buf;
use forebay::Error;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use self::gaps::Waiting;
use self::parser::{Limits, Parser};
use self::session::{Change, Reply, Session, Step};
use self::socket::{Received, Socket};
use self::writer::{Failure, Writer};
use crate::access::Access;
use crate::budget::ALLOWANCE;
use crate::listener::linger;
use crate::service::Service;

/// What a client is sent when the port has all the connections that it allows.
pub(crate) const TOO_MANY_CLIENTS: &str = "-ERR max number of clients reached: raise max_connections\r\n";

/// Output is sent once it reaches this size, which bounds what a client that never reads can make us hold.
const HIGH_WATER: usize = ALLOWANCE;
/// About what a command keeps for each of its arguments, besides the text.
const WORD_BYTES: usize = 64;
/// A run of changes ends with the request that brings it to this size.
const MAX_RUN_BYTES: usize = 32 << 10;
/// The most that a client may send ahead of the replies that it has read.
const MAX_BACKLOG_BYTES: usize = 64 << 20;

/// Serves one client until it leaves, breaks a limit, or `stop` is cancelled.
pub(crate) async fn serve(stream: TcpStream, service: Arc<Service>, id: u64, stop: CancellationToken) {
    let mut connection = Connection {
        socket: Socket::new(stream, service.client_timeout, service.budget.share()),
        parser: Parser::default(),
        session: Session::new(&service, id),
        output: Writer::default(),
        waiting: Waiting::new(&service.budget),
        deadline: None,
    };
    match connection.run(stop).await {
        Ok(()) => linger(connection.into_stream()).await,
        Err(error) => tracing::debug!(id, %error, "dropped a client of the Redis protocol"),
    }
}

struct Connection<'s> {
    socket: Socket,
    parser: Parser,
    session: Session<'s>,
    output: Writer,
    waiting: Waiting<'s>,
    /// When the client must have authenticated, or finished the request that it began.
    deadline: Option<Instant>,
}

impl<'s> Connection<'s> {
    async fn run(&mut self, stop: CancellationToken) -> io::Result<()> {
        let mut stopped = pin!(stop.cancelled());
        loop {
            let flow = self.answer_input().await?;
            let unanswered = self.socket.input.len();
            self.flush().await?;
            if flow.is_break() {
                return Ok(());
            }
            let more_came_while_sending = self.socket.input.len() > unanswered;
            if more_came_while_sending {
                continue;
            }
            if self.session.access == Access::None || !self.socket.input.is_empty() {
                self.deadline.get_or_insert_with(|| Instant::now() + self.session.service.client_timeout);
            }
            let deadline = self.deadline;
            tokio::select! {
                biased;
                () = &mut stopped => return Ok(()),
                () = async { sleep_until(deadline.unwrap_or_else(Instant::now)).await }, if deadline.is_some() => {
                    self.output.failure(&Failure::err("client_timeout passed before AUTH or the end of a request"));
                    return self.flush().await;
                }
                received = self.socket.receive(self.parser.size()) => match received? {
                    Received::More => {}
                    Received::End => return Ok(()),
                    Received::Refused(refusal) => {
                        self.output.failure(&refusal.into());
                        return self.flush().await;
                    }
                },
            }
        }
    }

    /// Answers every whole request in the input. Breaks if the connection must close.
    async fn answer_input(&mut self) -> io::Result<ControlFlow<()>> {
        while let Some(step) = self.next_step() {
            match step {
                Step::Done => {}
                Step::Load(load) => self.waiting.push(load, &mut self.output, &mut self.socket),
                Step::Barrier(operation) => {
                    self.waiting.settle(&mut self.output, &mut self.socket).await?;
                    let reply = operation.await;
                    self.reply(reply);
                }
                Step::Change(first) => {
                    self.waiting.settle(&mut self.output, &mut self.socket).await?;
                    if Box::pin(self.change(first)).await.is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
                Step::Close => return Ok(ControlFlow::Break(())),
            }
            let is_laden =
                self.socket.taken > ALLOWANCE && self.socket.taken >= self.session.service.budget.stride();
            if self.output.bytes.len() >= HIGH_WATER || self.waiting.is_full() || is_laden {
                self.flush().await?;
                tokio::task::yield_now().await;
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Makes `first` together with the like requests that follow it in the input.
    async fn change(&mut self, first: Change<'s>) -> ControlFlow<()> {
        let (mut run, mut flow) = (vec![first], ControlFlow::Continue(()));
        let (written, unread) = (self.output.bytes.len(), self.socket.input.len());
        while unread - self.socket.input.len() < MAX_RUN_BYTES
            && parser::next_command(&self.socket.input)
                .is_some_and(|command| changes::admits(&run[0], command))
        {
            match self.next_step() {
                Some(Step::Change(change)) => {
                    run.push(change);
                    continue;
                }
                Some(Step::Close) => flow = ControlFlow::Break(()),
                _ => {}
            }
            break;
        }
        // The error of a request that ended the run.
        let later = self.output.bytes.split_off(written);
        for reply in changes::make(self.session.service, &run).await {
            self.reply(reply);
        }
        self.output.raw(&later);
        flow
    }

    fn reply(&mut self, reply: Result<Reply, Error>) {
        match reply {
            Ok(Reply::Integer(count)) => self.output.integer(count),
            Ok(Reply::Nil) => self.output.bulk_or_nil(None::<&str>),
            Ok(Reply::Ok) => self.output.ok(),
            Err(error) => self.output.failure(&error.into()),
        }
    }

    /// Parses the next request, if it is whole, and runs as much of it as needs no waiting.
    fn next_step(&mut self) -> Option<Step<'s>> {
        let known = self.session.access != Access::None;
        let limits = if known { Limits::AUTHENTICATED } else { Limits::BEFORE_AUTH };
        let step = match self.parser.parse(&mut self.socket.input, limits) {
            Ok(request) => {
                let (size, words) = request?;
                let (start, asked) = (self.output.bytes.len(), size + words.len() * WORD_BYTES);
                let step = self.session.execute(words, &mut self.output);
                self.socket.input.advance(size);
                let bytes = asked + self.output.bytes.len() - start;
                let fits = bytes <= ALLOWANCE || self.socket.admit(bytes, &mut self.output, start);
                if fits { step } else { Step::Done }
            }
            Err(fault) => {
                let hint = if known { "" } else { " (limits are lower before AUTH)" };
                self.output.failure(&Failure::err(format!("Protocol error: {fault}{hint}")));
                Step::Close
            }
        };
        if self.session.access != Access::None {
            self.deadline = None;
            self.socket.backlog = MAX_BACKLOG_BYTES;
        }
        Some(step)
    }

    async fn flush(&mut self) -> io::Result<()> {
        self.waiting.settle(&mut self.output, &mut self.socket).await?;
        self.socket.send(&mut self.output).await?;
        self.socket.give_back(self.socket.taken);
        Ok(())
    }

    /// Frees the buffers.
    fn into_stream(self) -> TcpStream {
        self.socket.stream
    }
}
