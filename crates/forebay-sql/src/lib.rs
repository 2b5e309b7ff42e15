//! MySQL, MariaDB and SQLite as sources and change feeds for Forebay.
