//! Redis URLs. No error repeats any part of one: in a malformed URL, any part may be the password.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use percent_encoding::percent_decode_str;

use crate::Error;

/// `password` is no option, but people try it, and its value must not be taken for a host.
const OPTION_STARTS: [&str; 6] =
    ["?ca=", "?cert=", "?key=", "?sentinel_user=", "?sentinel_password=", "?password="];

/// Where a server listens.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Address {
    pub host: Arc<str>,
    pub port: u16,
}

impl Address {
    /// Reads `host:port` as Cluster writes it: IPv6 has no brackets, and no host means the server that was asked.
    pub(super) fn announced(text: &str, asked: &Address) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let host = if matches!(host, "" | "?") { asked.host.clone() } else { host.into() };
        Some(Self { host, port: port.parse().ok()? })
    }

    fn parse(text: &str, default_port: u16) -> Result<Self, &'static str> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => {
                (host, port.parse().ok().filter(|&port| port != 0).ok_or("a port must be from 1 to 65535")?)
            }
            _ => (text, default_port),
        };
        let ipv6 = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let valid = match ipv6 {
            Some(host) => host.parse::<std::net::Ipv6Addr>().is_ok(),
            None => {
                !host.is_empty() && host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
            }
        };
        if !valid {
            return Err("a host is missing or malformed (an IPv6 address goes in brackets)");
        }
        Ok(Self { host: ipv6.unwrap_or(host).into(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Single,
    Sentinel { service: String },
    Cluster,
}

#[derive(Default)]
pub(super) struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
}

#[derive(Default)]
pub(super) struct TlsFiles {
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

/// All that a URL says.
pub(super) struct Target {
    pub mode: Mode,
    pub seeds: Vec<Address>,
    pub database: u32,
    pub login: Login,
    pub sentinel_login: Login,
    pub tls: Option<TlsFiles>,
}

impl Target {
    pub(super) fn parse(url: &str) -> Result<Self, Error> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
        // A password may hold any punctuation, and an option may hold an '@'. So the login ends at the last '@'
        // before the options, which are known by their names.
        let options = OPTION_STARTS.iter().filter_map(|start| rest.find(start)).min().unwrap_or(rest.len());
        let (login, place) =
            rest[..options].rfind('@').map_or(("", rest), |at| (&rest[..at], &rest[at + 1..]));
        Self::from_parts(&scheme.to_ascii_lowercase(), login, place)
            .map_err(|fault| Error::config(format!("the Redis URL is not valid: {fault}")))
    }

    fn from_parts(scheme: &str, login: &str, place: &str) -> Result<Self, &'static str> {
        let (place, options) = place.split_once('?').unwrap_or((place, ""));
        let (hosts, path) = place.split_once('/').unwrap_or((place, ""));
        let (transport, kind) = scheme.split_at(scheme.find('+').unwrap_or(scheme.len()));
        let (mode, port, database) = match (transport, kind) {
            ("redis" | "rediss", "") => (Mode::Single, 6379, path),
            ("redis" | "rediss", "+cluster") => (Mode::Cluster, 6379, path),
            ("redis" | "rediss", "+sentinel") => {
                let (service, database) = path.split_once('/').unwrap_or((path, ""));
                let service =
                    decode(service)?.ok_or("name the primary, as in redis+sentinel://host/mymaster")?;
                (Mode::Sentinel { service }, 26379, database)
            }
            _ => {
                return Err(
                    "it must start with redis://, redis+sentinel:// or redis+cluster://, or with rediss \
                            in place of redis for TLS",
                );
            }
        };
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let mut target = Self {
            mode,
            seeds: hosts.split(',').map(|host| Address::parse(host, port)).collect::<Result<_, _>>()?,
            database: match database {
                "" => 0,
                number => {
                    number.parse().map_err(|_| "the database must be a number, as in redis://host/2")?
                }
            },
            login: Login { user: decode(user)?, password: decode(password)? },
            sentinel_login: Login::default(),
            tls: (transport == "rediss").then(TlsFiles::default),
        };
        options.split('&').filter(|option| !option.is_empty()).try_for_each(|option| target.set(option))?;
        target.check().map(|()| target)
    }

    fn set(&mut self, option: &str) -> Result<(), &'static str> {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let value = decode(value)?;
        let sentinel = matches!(self.mode, Mode::Sentinel { .. });
        match (name, &mut self.tls) {
            ("ca" | "cert" | "key", None) => return Err("the options ca, cert and key need TLS: use rediss"),
            ("ca", Some(tls)) => tls.ca = value.map(PathBuf::from),
            ("cert", Some(tls)) => tls.cert = value.map(PathBuf::from),
            ("key", Some(tls)) => tls.key = value.map(PathBuf::from),
            ("sentinel_user", _) if sentinel => self.sentinel_login.user = value,
            ("sentinel_password", _) if sentinel => self.sentinel_login.password = value,
            _ => {
                return Err(
                    "an option is unknown: there are ca, cert and key for TLS, and sentinel_user and \
                            sentinel_password for Sentinel",
                );
            }
        }
        Ok(())
    }

    fn check(&self) -> Result<(), &'static str> {
        if self.mode == Mode::Single && self.seeds.len() > 1 {
            Err("several hosts need redis+cluster:// or redis+sentinel://")
        } else if self.mode == Mode::Cluster && self.database != 0 {
            Err("Redis Cluster has only database 0")
        } else if [&self.login, &self.sentinel_login]
            .iter()
            .any(|it| it.user.is_some() && it.password.is_none())
        {
            Err("a user needs a password, and a password alone follows a colon, as in redis://:password@host")
        } else if self.tls.as_ref().is_some_and(|tls| tls.cert.is_some() != tls.key.is_some()) {
            Err("the options cert and key go together")
        } else {
            Ok(())
        }
    }
}

/// Empty text is `None`.
fn decode(text: &str) -> Result<Option<String>, &'static str> {
    let text = percent_decode_str(text).decode_utf8().map_err(|_| "write a literal % as %25")?;
    Ok((!text.is_empty()).then(|| text.into_owned()))
}
