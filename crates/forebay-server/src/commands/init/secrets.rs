//! Guesses from a name whether a column or a table holds secrets. It errs towards yes.

/// These count anywhere in a name, whatever its case and punctuation.
const FRAGMENTS: [&str; 19] = [
    "password",
    "passwd",
    "passphrase",
    "passcode",
    "pwd",
    "secret",
    "token",
    "credential",
    "apikey",
    "appkey",
    "accesskey",
    "privatekey",
    "authkey",
    "encryptionkey",
    "signingkey",
    "creditcard",
    "cardnumber",
    "recoverycode",
    "密码",
];
/// These count only as whole words, for the sake of `passenger` and `footprint`.
const WORDS: [&str; 13] =
    ["pass", "pw", "salt", "hash", "pin", "otp", "totp", "ssn", "cvv", "cvc", "jwt", "session", "sessions"];

pub(super) fn looks_secret(name: &str) -> bool {
    let mut spaced = String::new();
    for (before, letter) in " ".chars().chain(name.chars()).zip(name.chars()) {
        if !letter.is_alphabetic() || (before.is_lowercase() && letter.is_uppercase()) {
            spaced.push(' ');
        }
        spaced.extend(letter.to_lowercase().filter(|letter| letter.is_alphabetic()));
    }
    let joined = spaced.replace(' ', "");
    FRAGMENTS.iter().any(|fragment| joined.contains(fragment))
        || spaced.split(' ').any(|word| WORDS.contains(&word))
}

#[cfg(test)]
mod tests {
    use super::looks_secret;

    #[test]
    fn tells_secrets_from_their_lookalikes() {
        for name in [
            "password",
            "PASSWORD_HASH",
            "userPass",
            "api-key",
            "ApiKey",
            "salt2",
            "refresh_token",
            "登录密码",
        ] {
            assert!(looks_secret(name), "{name}");
        }
        for name in ["passenger", "compass", "footprint", "shipping", "hashtag", "key", "email", "Asphalt"] {
            assert!(!looks_secret(name), "{name}");
        }
    }
}
