//! A command that must not outlive its lock.
//!
//! Signals reach the command and its children through a watchdog: a shell that reads their names from a pipe, and
//! kills them all when the pipe closes. That covers `kill -9` of this process too.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::Signal;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

pub(super) struct Job {
    command: Child,
    watchdog: Child,
    has_terminal: bool,
}

impl Job {
    /// `words` is a program and its arguments.
    pub(super) async fn start(words: &[OsString], token: u64) -> io::Result<Self> {
        let has_terminal = io::stdin().is_terminal();
        let mark = has_terminal.then(|| format!("FOREBAY_JOB_{:016X}", fastrand::u64(..)));
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", include_str!("watchdog.sh"), "forebay-watchdog"]).args(&mark).process_group(0);
        let watchdog = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env("FOREBAY_FENCING_TOKEN", token.to_string()).kill_on_drop(true);
        match mark {
            Some(mark) => command.env(mark, "1"),
            None => command.process_group(pid(&watchdog)),
        };
        let mut job = Self { command: command.spawn()?, watchdog, has_terminal };
        job.tell(&pid(&job.command).to_string()).await;
        Ok(job)
    }

    /// Waits for the command. What it leaves running on purpose, such as a daemon that it started, goes on.
    pub(super) async fn wait(&mut self) -> io::Result<ExitStatus> {
        let status = self.command.wait().await?;
        self.watchdog.start_kill()?;
        Ok(status)
    }

    pub(super) async fn signal(&mut self, signal: Signal) {
        match signal {
            // The terminal has sent Ctrl-C to the command already.
            Signal::INT if self.has_terminal => {}
            Signal::INT => self.tell("INT").await,
            _ => self.tell("TERM").await,
        }
    }

    /// Asks the command to end, and kills all that is left of it after `grace`.
    pub(super) async fn stop(&mut self, grace: Duration) -> io::Result<()> {
        self.signal(Signal::TERM).await;
        if tokio::time::timeout(grace, self.command.wait()).await.is_err() {
            self.command.start_kill()?;
        }
        // This closes its pipe.
        self.watchdog.wait().await?;
        self.command.wait().await.map(drop)
    }

    async fn tell(&mut self, line: &str) {
        if let Some(pipe) = &mut self.watchdog.stdin {
            // It fails only if someone has killed the watchdog, and then `stop` still kills the command.
            let _ = pipe.write_all(format!("{line}\n").as_bytes()).await;
        }
    }
}

fn pid(child: &Child) -> i32 {
    child.id().expect("it has not been waited for").cast_signed()
}
