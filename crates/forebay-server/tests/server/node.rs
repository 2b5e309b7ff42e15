//! Runs the binary.

use std::net::SocketAddr;
use std::process::Command;

use forebay_testkit::Process;
use serde_json::Value;

use crate::clients::{Response, Wire, request};

pub(crate) const ANY_PORTS: [&str; 4] = ["--resp", "127.0.0.1:0", "--http", "127.0.0.1:0"];

/// The binary with these arguments, and none of the settings of whoever runs the tests.
pub(crate) fn forebay(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_forebay"));
    command.args(arguments);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"FOREBAY_"))
    {
        command.env_remove(name);
    }
    command
}

/// Starts `command` in a new folder that has `config` as its forebay.toml.
pub(crate) fn launch(command: &Command, config: &str) -> Process {
    let process = Process::new();
    std::fs::write(process.directory().join("forebay.toml"), config).unwrap();
    process.start(command);
    process
}

/// Runs a command to its end, and returns its exit code and its output.
pub(crate) fn run(arguments: &[&str], config: &str) -> (i32, String) {
    let process = launch(&forebay(arguments), config);
    (process.wait().code().expect("an exit code"), process.log())
}

pub(crate) struct Node {
    pub(crate) process: Process,
    pub(crate) resp: SocketAddr,
    pub(crate) http: SocketAddr,
}

impl Node {
    pub(crate) fn serve(config: &str) -> Self {
        Self::start(forebay(&["serve"]).args(ANY_PORTS), config)
    }

    pub(crate) fn start(command: &Command, config: &str) -> Self {
        let process = launch(command, config);
        let address = |marker: &str| {
            let log = process.log();
            log.split_once(marker)?.1.split_once('\n')?.0.parse().ok()
        };
        process.wait_until_ready("forebay", || address("HTTP on http://").is_some());
        let (resp, http) = (address("clients on redis://").unwrap(), address("HTTP on http://").unwrap());
        Self { process, resp, http }
    }

    /// A node that has caught up with the database, so that start-up clears nothing later.
    pub(crate) fn synced(config: &str) -> Self {
        let node = Self::serve(config);
        node.sync();
        node
    }

    pub(crate) fn sync(&self) {
        forebay_testkit::eventually_blocking("a sync", || {
            self.request("POST /v1/sync", &[], "").status == 204
        });
    }

    pub(crate) fn wire(&self) -> Wire {
        Wire::connect(self.resp)
    }

    pub(crate) fn request(&self, line: &str, headers: &[&str], body: &str) -> Response {
        request(self.http, line, headers, body)
    }

    pub(crate) fn get(&self, path: &str) -> Response {
        self.request(&format!("GET {path}"), &[], "")
    }

    pub(crate) fn cache_stats(&self, name: &str) -> Value {
        let stats = self.get("/v1/stats").json();
        stats["caches"].as_array().unwrap().iter().find(|cache| cache["name"] == name).unwrap().clone()
    }

    /// A metric that has no labels.
    pub(crate) fn metric(&self, name: &str) -> f64 {
        let (page, prefix) = (self.get("/metrics").body, format!("forebay_{name} "));
        page.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok()).expect(name)
    }

    /// How many statements a cache has sent.
    pub(crate) fn statements(&self, cache: &str) -> u64 {
        self.cache_stats(cache)["origin"]["statements"].as_u64().unwrap()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let log = self.process.log();
        if std::thread::panicking() {
            eprintln!("--- the node at {}:\n{log}", self.resp);
        } else {
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}
