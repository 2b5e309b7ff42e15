use std::path::Path;
use std::time::Duration;

use super::*;

const SHOP: &str = r#"database = "mysql://app:s3cret@127.0.0.1/shop"
memory = "2MiB"

[origin]
max_rate = 2000

[cache.product]
key = ["shop", "id"]
ttl = "1h 30m"
jitter = 0
stale_while_revalidate = "forever"
bloom = true
pin = 100

[cache.page]
query = "SELECT 1 AS id"
key = "id"
depends = { product = "id" }
pin = "SELECT 1"
"#;

fn checked(text: &str) -> Result<Config, Error> {
    let config = Config::parse(text, Path::new("etc/forebay.toml"))?;
    config.check().map(|()| config)
}

fn fault(text: &str) -> String {
    checked(text).err().unwrap_or_else(|| panic!("accepted: {text}")).to_string()
}

#[test]
fn reads_the_same_settings_with_a_bom_and_crlf() {
    for text in [SHOP.to_owned(), format!("\u{feff}{}", SHOP.replace('\n', "\r\n"))] {
        let config = checked(&text).unwrap();
        assert_eq!(config.database, "mysql://app:s3cret@127.0.0.1/shop");
        assert_eq!(config.memory, Some(2 << 20));
        assert_eq!(config.origin.max_rate.unwrap().get(), 2000);
        let product = &config.caches["product"];
        assert_eq!(product.key.as_ref().unwrap().0, ["shop", "id"]);
        assert_eq!(product.ttl, Some(Duration::from_secs(5400)));
        assert_eq!((product.jitter, product.bloom), (Some(0.0), Some(0.005)));
        assert_eq!(product.stale_while_revalidate, Some(Duration::MAX));
        assert!(matches!(product.pin, Some(Pin::Hottest(100))));
        assert_eq!(config.caches["page"].depends["product"].0, ["id"]);
        assert_eq!(
            config.blame(&["cache", "page", "key"], "x").to_string(),
            "etc/forebay.toml, line 17: cache \"page\": x"
        );
    }
}

#[test]
fn a_fault_names_its_line_and_its_fix() {
    for (setting, fix) in [
        ("tll = \"1h\"", "unknown setting `tll`, expected one of `table`"),
        ("token = \"t\"", "before any [section]"),
        ("ttl = 60", "`ttl`: expected a time with its unit"),
        ("ttl = \"60\"", "`ttl`: expected a time with its unit"),
        ("ttl = \"5M\"", "`ttl`: expected a time with its unit"),
        ("ttl = \"0s\"", "above zero"),
        ("ttl = 1h", "this is not TOML"),
        ("ttl\u{a0}= \"1h\"", "no-break or wide space"),
        ("ttl =\u{3000}\"1h\"", "no-break or wide space"),
        ("ttl = \"1h\"\rmany = true", "line ends"),
        ("```", "code fence"),
        ("jitter = 10", "a share from 0 up to 1"),
        ("jitter = nan", "a share from 0 up to 1"),
        ("bloom = 5.0", "between 0 and 1"),
        ("many = \"yes\"", "`many`: expected true or false"),
        ("key = []", "a column's name"),
        ("pin = -1", "a number of hot keys"),
        ("follow = \"binlog\"", "expected `none`"),
        ("limit = 0", "a whole number from 1"),
        ("limit = 5", "add many = true"),
        ("many = true", "a list needs `key`"),
        ("depends = { a = \"id\" }", "only a cache with a `query`"),
        ("where = \"a = 1\"\nquery = \"SELECT 1\"", "write that in the query"),
        ("bloom = true\nquery = \"SELECT 1\"", "set `key`"),
    ] {
        let message = fault(&format!("database = \"sqlite:a\"\n[cache.film]\n{setting}\n"));
        assert!(
            message.starts_with("etc/forebay.toml, line 3: ") && message.contains(fix),
            "{setting}: {message}"
        );
    }
    assert!(fault("[cache.film]").contains("FOREBAY_DATABASE"));
    assert!(fault("database = \"sqlite:a\"").contains("[cache.film]"));
    assert!(fault("database = \"sqlite:a\"\n[cache.\"a:b\"]").contains("line 2"));
    assert!(fault("database = \"sqlite:a\"\n[cache]\ntable = \"film\"").contains("[cache.NAME]"));
}

#[test]
fn no_fault_repeats_a_secret() {
    for line in [
        "redis = \"redis://:73519@h",
        "redis = redis://:73519@h",
        "redis://:73519@h",
        "redis = \"redis://:\\q73519@h\"",
        "redis = [\"redis://:73519@h\"]",
        "token = 73519",
        "token = 73519.5",
        "token = 73519735197351973519735197351973519",
        "token = \"73519\" 73519",
        "token = \" 73519\"",
        "read_token = \"73519\"",
        "origin = \"mysql://a:73519, expected 73519@h\"",
        "follow = \"mysql://a:73519@h\"",
        "resp = \"redis://:73519@h\"",
        "cache = \"redis://:73519@h\"",
    ] {
        let message = fault(&format!("database = \"sqlite:a\"\n{line}\n[cache.film]\n"));
        assert!(message.contains(", line ") && !message.contains("73519"), "{line}: {message}");
    }
}

#[test]
fn a_relative_sqlite_path_starts_at_the_file() {
    for (url, expected) in [
        ("sqlite:shop.db", "sqlite:etc/shop.db"),
        ("sqlite://shop.db", "sqlite:etc/shop.db"),
        ("sqlite:/var/shop.db", "sqlite:/var/shop.db"),
        ("sqlite:///var/shop.db", "sqlite:/var/shop.db"),
    ] {
        assert_eq!(checked(&format!("database = {url:?}\n[cache.a]")).unwrap().database, expected);
    }
}

#[test]
fn the_environment_wins_over_the_file_and_takes_the_blame() {
    let mut config = checked(&format!("redis = \"redis://file\"\n{SHOP}")).unwrap();
    config.apply_environment(|name| match name {
        "FOREBAY_DATABASE" => Some("sqlite:other.db".into()),
        "FOREBAY_REDIS" => Some(String::new()),
        "FOREBAY_TOKEN" => Some("ends in a newline\n".into()),
        _ => None,
    });
    assert_eq!(
        (config.database.as_str(), config.redis.as_deref()),
        ("sqlite:other.db", Some("redis://file"))
    );
    assert!(config.check().unwrap_err().to_string().starts_with("FOREBAY_TOKEN: a token needs"));
}
