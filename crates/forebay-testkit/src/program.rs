//! Finding the server programs.

use std::env;
use std::path::{Path, PathBuf};

/// Packages put servers here, and an ordinary user's `PATH` often leaves them out.
const SYSTEM_DIRECTORIES: [&str; 3] = ["/usr/sbin", "/usr/local/sbin", "/usr/libexec"];

/// The program that `variable` names, or else the first of `names` that is installed.
pub(crate) fn find(variable: &str, names: &[&str]) -> PathBuf {
    if let Some(chosen) = env::var_os(variable).filter(|value| !value.is_empty()) {
        return locate(Path::new(&chosen))
            .unwrap_or_else(|| panic!("{variable} is {chosen:?}, but there is no such program"));
    }
    names.iter().find_map(|name| locate(Path::new(name))).unwrap_or_else(|| {
        panic!(
            "the tests need {}, which is not installed: run them with scripts/test, which installs it, \
             or set {variable} to the program's path",
            names.join(" or ")
        )
    })
}

/// Joining leaves an absolute path as it is, so `name` may be one.
pub(crate) fn locate(name: &Path) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(SYSTEM_DIRECTORIES.map(PathBuf::from))
        .map(|directory| directory.join(name))
        .find(|path| path.is_file())
}
