//! Reads a `mysql://` URL. No error repeats the part before the `@`, or a parameter's value.

use std::time::Duration;

use forebay::Error;
use mysql_async::{ClientIdentity, Opts, OptsBuilder, SslOpts};
use percent_encoding::percent_decode_str;

/// The most that MySQL's protocol allows.
const MAX_PACKET_BYTES: usize = 1 << 30;
/// For each connection. The server's default limit is 16,382 for all of its clients together.
const PREPARED_STATEMENTS: usize = 64;
const KEEPALIVE: Duration = Duration::from_secs(15);

/// Reads what follows `mysql://`. The last `@` ends the password, so its punctuation needs no escaping.
pub(super) fn options(url: &str) -> Result<Opts, Error> {
    // A path in a parameter may have one too, as in openssl@3.
    let first_parameter = ["?ssl", "?socket"].iter().filter_map(|start| url.rfind(start)).max();
    let at = first_parameter.and_then(|end| url[..end].rfind('@')).or_else(|| url.rfind('@'));
    let (login, rest) = at.map_or(("", url), |at| (&url[..at], &url[at + 1..]));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (place, parameters) = rest.split_once('?').unwrap_or((rest, ""));
    let (address, name) = place.split_once('/').unwrap_or((place, ""));
    let (host, port) = host_and_port(address)?;
    if name.is_empty() {
        return Err(Error::config("the database URL names no database: end it with /name"));
    }
    let mut parameters = Parameters::parse(parameters)?;
    Ok(OptsBuilder::default()
        .ip_or_hostname(host)
        .tcp_port(port)
        .user(Some(decode(user)?))
        .pass(Some(decode(password)?).filter(|password| !password.is_empty()))
        .db_name(Some(decode(name)?))
        .socket(parameters.socket.take())
        .ssl_opts(parameters.tls()?)
        .prefer_socket(false)
        .tcp_keepalive(Some(KEEPALIVE))
        .max_allowed_packet(Some(MAX_PACKET_BYTES))
        .stmt_cache_size(PREPARED_STATEMENTS)
        .into())
}

fn host_and_port(address: &str) -> Result<(&str, u16), Error> {
    let (host, port) =
        address.rsplit_once(':').filter(|_| !address.ends_with(']')).unwrap_or((address, "3306"));
    let port = port.parse().map_err(|_| {
        Error::config(
            "the port in the database URL is not a number: write mysql://user:password@host:3306/name",
        )
    })?;
    if host.is_empty() {
        return Err(Error::config("the database URL names no host"));
    }
    Ok((host.trim_matches(['[', ']']), port))
}

fn decode(text: &str) -> Result<String, Error> {
    percent_decode_str(text)
        .decode_utf8()
        .map(Into::into)
        .map_err(|_| Error::config("a % escape in the database URL is not UTF-8: write a literal % as %25"))
}

#[derive(Default)]
struct Parameters {
    mode: Option<String>,
    ca: Option<String>,
    cert: Option<String>,
    key: Option<String>,
    host: Option<String>,
    socket: Option<String>,
}

impl Parameters {
    fn parse(text: &str) -> Result<Self, Error> {
        let mut all = Self::default();
        for parameter in text.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            let slot = match name.to_ascii_lowercase().replace(['-', '_'], "").as_str() {
                "sslmode" => &mut all.mode,
                "sslca" => &mut all.ca,
                "sslcert" => &mut all.cert,
                "sslkey" => &mut all.key,
                "sslhost" => &mut all.host,
                "socket" => &mut all.socket,
                _ => {
                    return Err(Error::config(format!(
                        "the database URL has the unknown parameter {name:?}: it may have ssl-mode, ssl-ca, \
                         ssl-cert, ssl-key, ssl-host and socket"
                    )));
                }
            };
            *slot = Some(decode(value)?);
        }
        Ok(all)
    }

    fn tls(self) -> Result<Option<SslOpts>, Error> {
        let implied = self.ca.is_some() || self.cert.is_some() || self.key.is_some() || self.host.is_some();
        let verify = match self.mode.map(|mode| mode.to_ascii_lowercase().replace('-', "_")).as_deref() {
            None if !implied => return Ok(None),
            Some("disabled") => return Ok(None),
            Some("required") => self.ca.is_some(),
            None | Some("verify_ca" | "verify_identity") => true,
            Some(_) => return Err(Error::config("ssl-mode must be disabled, required or verify_identity")),
        };
        // With no default, rustls panics in a program that links two providers.
        #[allow(deprecated, reason = "ring builds with no tool beyond a C compiler")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut tls = SslOpts::default()
            .with_danger_accept_invalid_certs(!verify)
            .with_danger_tls_hostname_override(self.host);
        if let Some(ca) = self.ca {
            tls = tls.with_root_certs(vec![read("ssl-ca", &ca)?.into()]).with_disable_built_in_roots(true);
        }
        let identity = match (self.cert, self.key) {
            (Some(cert), Some(key)) => {
                Some(ClientIdentity::new(read("ssl-cert", &cert)?.into(), read("ssl-key", &key)?.into()))
            }
            (None, None) => None,
            _ => return Err(Error::config("ssl-cert and ssl-key must be given together")),
        };
        Ok(Some(tls.with_client_identity(identity)))
    }
}

fn read(parameter: &str, path: &str) -> Result<Vec<u8>, Error> {
    std::fs::read(path)
        .map_err(|cause| Error::config(format!("cannot read the file of {parameter}: {cause}")))
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_at_sign_may_be_in_the_password_and_in_a_path() {
        let options = super::options("app:p@ss@db/shop?socket=/opt/mysql@8.4/mysql.sock").unwrap();
        assert_eq!((options.pass(), options.ip_or_hostname()), (Some("p@ss"), "db"));
        assert_eq!(options.socket(), Some("/opt/mysql@8.4/mysql.sock"));
    }
}
