//! Names agree with the server's `=`.

use std::collections::BTreeSet;
use std::sync::Arc;

use forebay::{Name, NameBuffer, Named, Naming, Source};
use mysql_async::prelude::Queryable;

use crate::fixture::Fixture;

/// Those that the server lacks are left out.
const COLLATIONS: &str = "utf8mb4_general_ci utf8mb4_bin utf8mb4_unicode_ci utf8mb4_unicode_520_ci utf8mb4_czech_ci \
    utf8mb4_danish_ci utf8mb4_turkish_ci utf8mb3_general_ci latin1_swedish_ci latin1_german2_ci latin1_general_cs \
    gbk_chinese_ci utf16_unicode_ci ascii_bin swe7_swedish_ci \
    sjis_japanese_ci \
    utf8mb4_0900_ai_ci utf8mb4_0900_as_ci utf8mb4_0900_as_cs utf8mb4_0900_bin utf8mb4_hu_0900_ai_ci \
    utf8mb4_da_0900_as_cs utf8mb4_ja_0900_as_cs_ks utf8mb4_zh_0900_as_cs \
    utf8mb4_nopad_bin utf8mb4_general_nopad_ci utf8mb4_thai_520_w2 utf8mb4_uca1400_ai_ci utf8mb4_uca1400_as_cs \
    utf8mb4_uca1400_ai_cs utf8mb4_uca1400_nopad_as_ci utf8mb4_uca1400_czech_as_cs";

/// Pieces that some collation takes for the same.
const ALIKE: &[&[&str]] = &[
    &["a", "A", "á", "a\u{301}", "ä", "ａ"],
    &["ss", "ß", "SS", "s"],
    &["ch", "CH", "Ch", "cH", "c\u{1}h"],
    &["aa", "å", "Aa", "AA"],
    &["ae", "ä", "æ"],
    &["i", "I", "ı", "İ"],
    &["ccs", "cscs", "cs"],
    &["", " ", "  ", "\u{a0}", "\t", "\0", "\u{200b}", "\u{3000}"],
    &["😀", "😁", "?", "\u{fffd}"],
    &["缓", "あ", "ア", "ｱ"],
    &["[", "\\", "-", "_", ":", "%", "1"],
];

fn texts(random: &mut fastrand::Rng) -> Vec<String> {
    let mut texts: BTreeSet<String> = ALIKE.concat().into_iter().map(Into::into).collect();
    for _ in 0..25 {
        let kinds: Vec<_> =
            (0..random.usize(1..4)).map(|_| ALIKE[random.usize(..ALIKE.len())]).chain([ALIKE[7]]).collect();
        texts.extend(
            (0..6).map(|_| kinds.iter().map(|kind| kind[random.usize(..kind.len())]).collect::<String>()),
        );
    }
    texts.into_iter().collect()
}

fn local_name(naming: &dyn Naming, text: &str) -> Option<Name> {
    let mut buffer = NameBuffer::new();
    match naming.name(text, &mut buffer).unwrap() {
        Named::AsSpelled => Some(Name::from_slice(text.as_bytes())),
        Named::Written => Some(Name::from_slice(&buffer)),
        Named::Unknown => None,
    }
}

async fn naming_of(fixture: &Fixture, collation: &str) -> Result<Arc<dyn Naming>, forebay::Error> {
    let charset = collation.split('_').next().unwrap();
    let column = format!("k VARCHAR(40) CHARSET {charset} COLLATE {collation}");
    fixture.run(&format!("CREATE TABLE {collation} (id INT, {column})")).await;
    let rows = fixture.table(collation).key(["k"]).many().unfollowed().await?;
    Ok(Source::<String>::naming(&rows).unwrap())
}

/// Returns how many of `collations` the server has and Forebay accepts.
async fn check(fixture: &Fixture, collations: &[&str]) -> usize {
    let mut conn = fixture.server().unwrap().connect().await;
    conn.query_drop("SET NAMES utf8mb4, sql_mode = ''").await.unwrap();
    let (mut checked, mut wrong) = (0, Vec::new());
    for (seed, collation) in collations.iter().enumerate() {
        let charset = collation.split('_').next().unwrap();
        if conn.query_drop(format!("DO CONVERT('' USING {charset}) COLLATE {collation}")).await.is_err() {
            continue;
        }
        let naming = match naming_of(fixture, collation).await {
            Err(cause) if cause.to_string().contains("another collation") => continue,
            naming => naming.unwrap(),
        };
        let texts = texts(&mut fastrand::Rng::with_seed(seed as u64));
        let before: Vec<_> = texts.iter().map(|text| local_name(&*naming, text)).collect();
        let names = naming.ask(&texts.iter().map(String::as_str).collect::<Vec<_>>()).await.unwrap();
        let names: Vec<_> = names.into_iter().map(Result::unwrap).collect();
        for ((text, name), before) in texts.iter().zip(&names).zip(before) {
            assert!(before.is_none_or(|before| before == *name), "{collation}: {text:?}");
            assert_eq!(
                local_name(&*naming, text).as_ref(),
                Some(name),
                "{collation}: {text:?} is remembered"
            );
        }

        let values: Vec<_> = texts
            .iter()
            .enumerate()
            .map(|(id, text)| format!("({id}, _utf8mb4 x'{}')", hex::encode(text)))
            .collect();
        conn.query_drop(format!("INSERT INTO {collation} VALUES {}", values.join(", "))).await.unwrap();
        let stored: Vec<(usize, String)> =
            conn.query(format!("SELECT id, k FROM {collation}")).await.unwrap();
        let held: BTreeSet<_> =
            stored.into_iter().filter(|(id, text)| texts[*id] == *text).map(|(id, _)| id).collect();
        // Written so that no hash join stands in for the comparison.
        let pairs = format!("SELECT a.id, b.id FROM {collation} a, {collation} b WHERE (a.k = b.k) + 0 > 0");
        let equal: BTreeSet<(usize, usize)> = conn.query(pairs).await.unwrap().into_iter().collect();
        let pairs = (0..texts.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
        let differs = |&(a, b): &(usize, usize)| {
            (names[a] == names[b]) != (held.contains(&a) && held.contains(&b) && equal.contains(&(a, b)))
        };
        let show = |(a, b): (usize, usize)| {
            format!("{collation}: {:?} {:?}, one name: {}", texts[a], texts[b], names[a] == names[b])
        };
        wrong.extend(pairs.filter(differs).take(2).map(show));
        checked += 1;
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    checked
}

#[tokio::test]
async fn two_texts_have_one_name_exactly_when_the_server_finds_them_equal() {
    let collations: Vec<_> = COLLATIONS.split_whitespace().collect();
    assert!(check(&Fixture::mysql("DO 0").await, &collations).await >= 20);
}

#[tokio::test]
async fn a_collation_whose_weights_mislead_is_refused() {
    let refusal = naming_of(&Fixture::mysql("DO 0").await, "big5_chinese_ci").await.err().unwrap();
    assert!(refusal.to_string().contains("big5_bin"), "{refusal}");
}

#[tokio::test]
async fn ascii_is_named_without_the_server_unless_letters_join() {
    let fixture = Fixture::mysql("DO 0").await;
    let ascii: String = (' '..='~').collect();
    let usual = if fixture.is_mariadb() {
        ["utf8mb4_uca1400_ai_ci", "utf8mb4_uca1400_as_cs"]
    } else {
        ["utf8mb4_0900_ai_ci", "utf8mb4_0900_as_cs"]
    };
    for collation in ["utf8mb4_general_ci", "utf8mb4_unicode_ci", "utf8mb4_bin", "latin1_swedish_ci"]
        .into_iter()
        .chain(usual)
    {
        let naming = naming_of(&fixture, collation).await.unwrap();
        assert!(local_name(&*naming, &ascii).is_some(), "{collation}");
        assert_eq!(naming.name("alice@example.org", &mut NameBuffer::new()).unwrap(), Named::AsSpelled);
        assert_eq!(local_name(&*naming, "é"), None);
    }
    let czech = naming_of(&fixture, "utf8mb4_czech_ci").await.unwrap();
    assert_eq!(local_name(&*czech, "Cech"), None);
    assert_eq!(local_name(&*czech, "Cesko").unwrap().as_slice(), b"cesko");
}

mod long {
    use super::*;

    /// The other encodings of Unicode have the same rules as utf8mb4.
    #[tokio::test]
    #[ignore = "long: every collation of the server"]
    async fn names_agree_with_the_server_in_every_collation() {
        let fixture = Fixture::mysql("DO 0").await;
        let all = "SELECT COLLATION_NAME FROM information_schema.COLLATIONS \
            WHERE CHARACTER_SET_NAME NOT IN ('binary', 'ucs2', 'utf16', 'utf32', 'utf8mb3') ORDER BY 1";
        let all: Vec<String> = fixture.server().unwrap().query(all).await;
        let checked = check(&fixture, &all.iter().map(String::as_str).collect::<Vec<_>>()).await;
        println!("{checked} of {} collations agree, and the rest are refused", all.len());
        assert!(checked * 10 > all.len() * 9);
    }
}
