//! The server program, and data directories for it.
//!
//! Initialising a directory takes many seconds, so it is done once for each version of the program, and
//! the result is copied. A lock on a file keeps test processes from doing it at the same time.

use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, io};

use rustix::process::geteuid;

use crate::process::Process;
use crate::program;

/// Small, and without `fsync`: the tests kill processes, never the machine, so no commit is lost.
const SETTINGS: [&str; 6] = [
    "--innodb-buffer-pool-size=64M",
    "--innodb-flush-log-at-trx-commit=2",
    "--loose-innodb-flush-method=nosync",
    "--loose-innodb-use-native-aio=0",
    "--innodb-doublewrite=0",
    "--character-set-server=utf8mb4",
];

/// Which server the tests run against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// MySQL 8.0 or later.
    MySql,
    /// MariaDB.
    MariaDb,
}

#[derive(Debug)]
pub(super) struct Install {
    program: PathBuf,
    banner: String,
    pub(super) flavor: Flavor,
    pub(super) version: (u32, u32),
}

impl Install {
    pub(super) fn get() -> &'static Self {
        static INSTALL: OnceLock<Install> = OnceLock::new();
        INSTALL.get_or_init(|| {
            let program = program::find("FOREBAY_TEST_MYSQLD", &["mariadbd", "mysqld"]);
            let output = Command::new(&program).args(["--no-defaults", "--version"]).output();
            let output = output.unwrap_or_else(|error| panic!("cannot run {program:?}: {error}"));
            let banner = String::from_utf8_lossy(&output.stdout).into_owned();
            let version =
                version(&banner).unwrap_or_else(|| panic!("{program:?} gave no version: {output:?}"));
            let flavor = if banner.contains("MariaDB") { Flavor::MariaDb } else { Flavor::MySql };
            Self { program, banner, flavor, version }
        })
    }

    /// The command for a server whose files are in `directory`.
    pub(super) fn command(&self, directory: &Path) -> Command {
        self.configure(&self.program, directory)
    }

    fn configure(&self, program: &Path, directory: &Path) -> Command {
        let mut command = Command::new(program);
        command.arg("--no-defaults").args(self.settings());
        command.arg(format!("--datadir={}/data", directory.display()));
        command.arg(format!("--tmpdir={}", directory.display()));
        command.args(geteuid().is_root().then_some("--user=root"));
        command
    }

    fn settings(&self) -> Vec<&'static str> {
        let own = match self.flavor {
            Flavor::MySql => ["--loose-innodb-redo-log-capacity=32M", "--loose-mysqlx=OFF"],
            Flavor::MariaDb => ["--innodb-log-file-size=16M", "--debug-no-sync"],
        };
        [&SETTINGS[..], &own].concat()
    }

    /// Puts a fresh data directory in `directory`, for a server that will be given `args`.
    pub(super) fn create_data(&self, directory: &Path, args: &[String]) {
        // These cannot be changed once the directory exists.
        let fixed = ["--lower-case-table-names", "--innodb-page-size"];
        let is_fixed = |arg: &&String| fixed.iter().any(|name| arg.replace('_', "-").starts_with(name));
        let args: Vec<&String> = args.iter().filter(is_fixed).collect();

        let mut digest = DefaultHasher::new();
        (&self.banner, self.settings(), &args).hash(&mut digest);
        let template = templates().join(format!("{:016x}", digest.finish()));
        let lock = File::create(template.with_extension("lock")).expect("create the lock file");
        lock.lock().expect("lock the template");
        // A cleaner of the temporary directory may have taken the files and left their directories.
        if !template.join("ibdata1").exists() {
            self.initialise(&template, &args);
        }
        lock.unlock().expect("unlock the template");
        copy(&template, &directory.join("data")).expect("copy the data directory");
    }

    fn initialise(&self, template: &Path, args: &[&String]) {
        let process = Process::new();
        let mut command;
        match self.flavor {
            Flavor::MySql => {
                command = self.command(process.directory());
                command.args(["--initialize-insecure", "--skip-log-bin"]);
            }
            Flavor::MariaDb => {
                command = self.configure(&self.mariadb_installer(), process.directory());
                command.args([
                    "--auth-root-authentication-method=normal",
                    "--skip-test-db",
                    "--skip-name-resolve",
                ]);
            }
        }
        process.start(command.args(args));
        assert!(process.wait().success(), "{command:?} failed:\n{}", process.log());

        let data = process.directory().join("data");
        if self.flavor == Flavor::MySql {
            // Each copy must make up its own server UUID.
            fs::remove_file(data.join("auto.cnf")).expect("remove auto.cnf");
        }
        if template.exists() {
            fs::remove_dir_all(template).expect("remove the broken template");
        }
        fs::rename(data, template).expect("keep the template");
    }

    /// The installer that came with the program.
    fn mariadb_installer(&self) -> PathBuf {
        let program = self.program.canonicalize().expect("resolve the program's path");
        let prefix = program.ancestors().nth(2).unwrap_or(Path::new("/"));
        let places = [prefix.join("bin"), prefix.join("scripts"), PathBuf::new()];
        let found = places.iter().find_map(|place| program::locate(&place.join("mariadb-install-db")));
        found.expect("mariadb-install-db is missing: install MariaDB's server package, as scripts/test does")
    }
}

/// The major and minor version in a line such as `mysqld  Ver 8.4.2 for Linux`.
fn version(banner: &str) -> Option<(u32, u32)> {
    let mut numbers = banner.split_once(" Ver ")?.1.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

fn templates() -> PathBuf {
    let user = geteuid().as_raw();
    let path = env::temp_dir().join(format!("forebay-templates-{user}"));
    DirBuilder::new().recursive(true).mode(0o700).create(&path).expect("make the directory of templates");
    let owner = fs::symlink_metadata(&path).expect("inspect the directory of templates").uid();
    assert_eq!(owner, user, "{path:?} belongs to another user: remove it, or set TMPDIR");
    path
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy(&entry.path(), &target)?;
        } else {
            fs::copy(entry.path(), target)?;
        }
    }
    Ok(())
}
