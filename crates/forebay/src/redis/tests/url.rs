use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::redis::Layout;
use crate::redis::url::{Mode, Target};

#[test]
fn every_part_is_read() {
    let url = "rediss+sentinel://app:p%40ss@a,[::1]:5/my%20shop/3?ca=/x@y/ca.pem&sentinel_password=s@t";
    let target = Target::parse(url).unwrap();
    assert_eq!(target.mode, Mode::Sentinel { service: "my shop".into() });
    assert_eq!(Vec::from_iter(target.seeds.iter().map(ToString::to_string)), ["a:26379", "[::1]:5"]);
    assert_eq!(target.database, 3);
    assert_eq!((target.login.user.unwrap(), target.login.password.unwrap()), ("app".into(), "p@ss".into()));
    assert_eq!(target.sentinel_login.password.unwrap(), "s@t");
    assert_eq!(target.tls.unwrap().ca.unwrap().to_str(), Some("/x@y/ca.pem"));
}

#[test]
fn a_bad_url_is_explained_and_not_repeated() {
    for (url, advice) in [
        ("hunter2@host:6379", "must start with"),
        ("http://:hunter2@host", "must start with"),
        ("redis://:hunter2@", "host is missing"),
        ("redis://user:hunter2", "port"),
        ("redis://hunter2@host", "follows a colon"),
        ("redis://:hunter2@host:70000", "port"),
        ("redis://:hunter2@a,b", "several hosts"),
        ("redis://:hunter2@host/x", "must be a number"),
        ("redis://host:1?password=a@hunter2", "unknown"),
        ("redis://:hunter2@host?ca=ca.pem", "use rediss"),
        ("rediss://:hunter2@host?cert=a.pem", "go together"),
        ("redis+cluster://:hunter2@host/1", "only database 0"),
        ("redis+sentinel://:hunter2@host", "name the primary"),
    ] {
        let message = Target::parse(url).err().expect(url).to_string();
        assert!(message.contains(advice) && !message.contains("hunter2"), "{url}: {message}");
    }
}

#[test]
fn a_namespace_cannot_be_a_hash_tag() {
    for namespace in ["", "a{b}", "a\nb", &"x".repeat(257)] {
        assert!(Layout::new(namespace).is_err(), "{namespace:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_password_survives_as_typed_or_encoded(password in "[!-$&-~]{1,24}") {
        for written in [password.clone(), utf8_percent_encode(&password, NON_ALPHANUMERIC).to_string()] {
            let target = Target::parse(&format!("redis://:{written}@host:1/2")).unwrap();
            prop_assert_eq!(target.login.password.as_ref(), Some(&password));
            prop_assert_eq!((target.seeds[0].to_string(), target.database), ("host:1".into(), 2));
        }
    }
}
