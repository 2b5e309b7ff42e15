//! Gaps in the output: the places of rows that memory lacked, which are loaded together and then filled in.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use forebay::Answer;
use forebay_sql::Json;
use futures_util::FutureExt;
use futures_util::future::join_all;

use super::HIGH_WATER;
use super::columns::Selection;
use super::socket::Socket;
use super::writer::{Failure, Writer};
use crate::budget::Budget;
use crate::service::{KEYS_AT_ONCE, Served, read_many, size_of_rows};

/// A read whose reply lacks some rows.
pub(super) struct Load<'s> {
    /// The part of the output that is this read's reply so far.
    reply: Range<usize>,
    /// The protocol when it was asked for: a later `HELLO` may change it.
    resp3: bool,
    keys: Vec<(&'s Served, String)>,
    form: Form,
}

/// How loaded rows complete a reply.
pub(super) enum Form {
    /// Each row goes at its offset in the output.
    Rows(Vec<usize>),
    /// Those that exist are added to this count.
    Count(usize),
    Columns(Selection),
}

impl<'s> Load<'s> {
    /// Waits for `keys`, to complete the reply that began at `start` in the output.
    pub(super) fn new(start: usize, out: &Writer, keys: Vec<(&'s Served, String)>, form: Form) -> Self {
        Self { reply: start..out.bytes.len(), resp3: out.resp3, keys, form }
    }

    async fn complete(
        &self,
        answers: &[Answer<Json>],
        draft: &[u8],
        out: &mut Writer,
        socket: &mut Socket,
    ) -> io::Result<()> {
        let mut copied = self.reply.start;
        let rows = answers.iter().map(|answer| answer.value.as_deref());
        match &self.form {
            Form::Rows(gaps) => {
                for (&gap, answer) in gaps.iter().zip(answers) {
                    out.raw(&draft[copied..gap]);
                    out.bulk_or_nil(answer.value.as_deref());
                    copied = gap;
                    send_if_long(out, socket).await?;
                }
            }
            Form::Count(count) => out.integer(count + rows.flatten().count()),
            Form::Columns(selection) => {
                let start = out.bytes.len();
                match selection.write(rows.flatten().next(), out) {
                    // A column may be asked for many times, so this can be far larger than the row.
                    Ok(()) => _ = socket.admit(out.bytes.len() - start, out, start),
                    Err(failure) => out.failure(&failure),
                }
            }
        }
        out.raw(&draft[copied..self.reply.end]);
        send_if_long(out, socket).await
    }
}

/// The reads whose gaps are in the output, in order.
pub(super) struct Waiting<'s> {
    budget: &'s Arc<Budget>,
    loads: Vec<Load<'s>>,
    keys: usize,
    /// The room that was taken for their rows.
    expected: usize,
}

impl<'s> Waiting<'s> {
    pub(super) fn new(budget: &'s Arc<Budget>) -> Self {
        Self { budget, loads: Vec::new(), keys: 0, expected: 0 }
    }

    /// Adds the latest read, or refuses it if there is no room for rows like those that its caches have given.
    pub(super) fn push(&mut self, load: Load<'s>, output: &mut Writer, socket: &mut Socket) {
        let expected = match load.keys.as_slice() {
            [(cache, _)] => cache.row_size.get(),
            keys => {
                keys.iter().map(|(cache, _)| cache.row_size.get()).sum::<usize>().min(self.budget.stride())
            }
        };
        if socket.admit(expected, output, load.reply.start) {
            self.expected += expected;
            self.keys += load.keys.len();
            self.loads.push(load);
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.keys >= KEYS_AT_ONCE
    }

    /// Fills every gap in `output`. Its start is sent on the way if it grows long.
    pub(super) async fn settle(&mut self, output: &mut Writer, socket: &mut Socket) -> io::Result<()> {
        if self.loads.is_empty() {
            return Ok(());
        }
        let Self { budget, loads, expected, .. } = std::mem::replace(self, Self::new(self.budget));
        let results = join_all(loads.iter().map(|load| read_many(&load.keys, budget))).boxed().await;
        socket.give_back(expected);
        let mut keep = |answers: Vec<_>| socket.take(size_of_rows(&answers)).map(|()| answers);
        let results: Vec<_> = results.into_iter().map(|result| result.and_then(&mut keep)).collect();
        let (draft, resp3) = (std::mem::take(&mut output.bytes), output.resp3);
        let mut copied = 0;
        for (load, result) in loads.iter().zip(results) {
            output.raw(&draft[copied..load.reply.start]);
            output.resp3 = load.resp3;
            match result {
                Ok(answers) => load.complete(&answers, &draft, output, socket).await?,
                Err(error) => output.failure(&Failure::from(error)),
            }
            copied = load.reply.end;
        }
        output.raw(&draft[copied..]);
        output.resp3 = resp3;
        Ok(())
    }
}

async fn send_if_long(out: &mut Writer, socket: &mut Socket) -> io::Result<()> {
    if out.bytes.len() >= HIGH_WATER { socket.send(out).await } else { Ok(()) }
}
