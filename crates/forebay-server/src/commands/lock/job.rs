//! A command that must not outlive its lock.
//!
//! It runs in a process group of its own, so that signals reach its children too. The group's leader is a shell that
//! waits on a pipe from this process, and kills the group when the pipe closes: that covers `kill -9` of this one.
//! A command whose input is a terminal stays in the foreground group instead, or it could not read.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::process::{Child, Command};

const WATCHDOG: &str = "trap '' HUP INT TERM; read -r line; kill -s KILL 0";

pub(super) struct Job {
    command: Child,
    watchdog: Option<Child>,
}

impl Job {
    /// `words` is a program and its arguments.
    pub(super) fn start(words: &[OsString], token: u64) -> io::Result<Self> {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env("FOREBAY_FENCING_TOKEN", token.to_string()).kill_on_drop(true);
        let watchdog = (!io::stdin().is_terminal()).then(watchdog).transpose()?;
        if let Some(group) = watchdog.as_ref().and_then(pid) {
            command.process_group(group.as_raw_pid());
        }
        Ok(Self { command: command.spawn()?, watchdog })
    }

    /// Waits for the command. What it leaves running on purpose, such as a daemon that it started, goes on.
    pub(super) async fn wait(&mut self) -> io::Result<ExitStatus> {
        let status = self.command.wait().await?;
        if let Some(watchdog) = &mut self.watchdog {
            watchdog.start_kill()?;
        }
        Ok(status)
    }

    pub(super) fn signal(&self, signal: Signal) {
        // It fails only if the command has ended.
        let _ = match &self.watchdog {
            Some(watchdog) => pid(watchdog).map(|group| kill_process_group(group, signal)),
            // The terminal has sent Ctrl-C to the command already.
            None => pid(&self.command).filter(|_| signal != Signal::INT).map(|pid| kill_process(pid, signal)),
        };
    }

    /// Asks the command to end, and kills all that is left of it after `grace`.
    pub(super) async fn stop(&mut self, grace: Duration) -> io::Result<()> {
        self.signal(Signal::TERM);
        let _ = tokio::time::timeout(grace, self.command.wait()).await;
        self.signal(Signal::KILL);
        self.command.wait().await.map(drop)
    }
}

fn watchdog() -> io::Result<Child> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", WATCHDOG]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    shell.process_group(0).spawn()
}

fn pid(child: &Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}
