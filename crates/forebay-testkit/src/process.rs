//! A child process and its directory, neither of which outlives the test process.
//!
//! Destructors do not run for statics or after `kill -9`, so a shell does the cleaning up. It reads a pipe
//! that the test process holds open. Each line is the process group now running, or empty for none. When
//! the pipe closes, the shell kills that group and removes the directory. The child writes its own line
//! before it becomes the server, so there is no moment at which it runs unwatched.

use std::fs;
use std::io::{self, PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::wait::{self, DEADLINE};

/// The second `rm` is for files that the dying server created during the first.
const WATCH: &str = r#"
while read -r line; do group=$line; done
[ -z "$group" ] || kill -s KILL -- "-$group"
rm -rf "$0" || { sleep 1; rm -rf "$0"; }
"#;
const LAUNCH: &str = r#"echo $$; exec "$@" >>"$0" 2>&1"#;

/// A temporary directory, and one program at a time that is killed when the handle or the test process ends.
#[derive(Debug)]
pub struct Process {
    directory: PathBuf,
    running: Mutex<Option<Running>>,
    // Fields drop in order: the pipe closes, and then the watcher is waited for.
    pipe: PipeWriter,
    _watcher: Watcher,
}

#[derive(Debug)]
struct Running {
    child: Child,
    frozen: bool,
    ended: Option<ExitStatus>,
}

#[derive(Debug)]
struct Watcher(Child);

impl Process {
    /// Makes the directory. Nothing runs until [`start`](Self::start).
    pub fn new() -> Self {
        let directory = tempfile::TempDir::with_prefix("forebay-test-").expect("make a directory").keep();
        let (reader, pipe) = io::pipe().expect("make a pipe");
        let watcher = shell(WATCH, &directory).stdin(reader).stdout(Stdio::null()).spawn().expect("run sh");
        Self { directory, running: Mutex::new(None), pipe, _watcher: Watcher(watcher) }
    }

    /// The directory, which is removed at the end.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Kills what is running, and runs the program of `command` with its arguments and environment.
    /// It runs in [`directory`](Self::directory) unless `command` names another.
    pub fn start(&self, command: &Command) {
        self.kill();
        let mut launcher = shell(LAUNCH, &self.log_path());
        launcher.arg(command.get_program()).args(command.get_args());
        launcher.current_dir(command.get_current_dir().unwrap_or(&self.directory));
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => launcher.env(name, value),
                None => launcher.env_remove(name),
            };
        }
        launcher.stdin(Stdio::null()).stdout(self.pipe.try_clone().expect("copy the pipe"));
        let child = launcher.spawn().expect("run sh");
        *self.running.lock() = Some(Running { child, frozen: false, ended: None });
    }

    /// The id of the running program.
    pub fn id(&self) -> u32 {
        self.running.lock().as_ref().expect("a running program").child.id()
    }

    /// Polls `ready` until it is true. Panics with the program's output if it exits or takes too long.
    pub fn wait_until_ready(&self, what: &str, mut ready: impl FnMut() -> bool) {
        let ready = wait::poll(|| {
            if let Some(status) = self.exit_status() {
                panic!("{what} ended while starting ({status}):\n{}", self.log());
            }
            ready().then_some(())
        });
        assert!(ready.is_some(), "{what} was not ready in {DEADLINE:?}:\n{}", self.log());
    }

    /// Waits for the program to end by itself.
    pub fn wait(&self) -> ExitStatus {
        wait::poll(|| self.exit_status())
            .unwrap_or_else(|| panic!("the program did not end:\n{}", self.log()))
    }

    /// Kills the program as `kill -9` does, and waits until it is gone.
    pub fn kill(&self) {
        if let Some(mut running) = self.running.lock().take().filter(|running| running.ended.is_none()) {
            // Errors are ignored because this also runs in a destructor.
            let _ = kill_process_group(Pid::from_child(&running.child), Signal::KILL);
            let _ = running.child.wait();
            self.unwatch();
        }
    }

    /// Asks the program to end, with `SIGTERM`.
    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    /// Stops the program with `SIGSTOP`: its connections stay open, and nothing answers.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    /// Lets a frozen program go on.
    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// Whether the program is running and not frozen.
    pub fn is_up(&self) -> bool {
        self.exit_status().is_none() && self.running.lock().as_ref().is_some_and(|running| !running.frozen)
    }

    /// All that was written to standard output and standard error, over every start.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    fn log_path(&self) -> PathBuf {
        self.directory.join("output.log")
    }

    fn signal(&self, signal: Signal) {
        let mut running = self.running.lock();
        let running = running.as_mut().filter(|running| running.ended.is_none()).expect("a running program");
        kill_process_group(Pid::from_child(&running.child), signal).expect("signal the program");
        running.frozen = signal == Signal::STOP || (running.frozen && signal != Signal::CONT);
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        let mut running = self.running.lock();
        let running = running.as_mut()?;
        if running.ended.is_none() {
            running.ended = running.child.try_wait().expect("ask whether the program has ended");
            if running.ended.is_some() {
                self.unwatch();
            }
        }
        running.ended
    }

    /// The id of a process that has been waited for may be given to another, which must not be killed.
    fn unwatch(&self) {
        let _ = (&self.pipe).write_all(b"\n");
    }
}

impl Default for Process {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// In a process group of its own, so that Ctrl-C ends the test process and leaves the watcher to clean up.
fn shell(script: &str, argument: &Path) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).arg(argument).stderr(Stdio::null()).process_group(0);
    shell
}
