//! Programs in other languages against the server. `interop/run` builds them, and then runs these tests.

mod clients;
mod spring;

use std::path::{Path, PathBuf};
use std::process::Command;

/// Something that `interop/run` built.
fn built(path: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../interop").join(path);
    assert!(path.exists(), "{} is missing: run these tests with interop/run", path.display());
    path
}

/// The options only make the JVM start sooner.
fn java(jar: &str) -> Command {
    let mut command = Command::new("java");
    command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-jar"]).arg(built(jar));
    command
}
