//! Runs the target that `FOREBAY_FUZZ` names. With no such target it lists them.

#![no_main]

use std::sync::LazyLock;
use std::{env, fs, path::Path, process};

use forebay::fuzz::Target;

/// No target may allocate on its input's word: at most this much, and this much more for each byte. The checks' own
/// copies count too, and serde may set 1 MiB aside for a list.
const MAX_BYTES: u64 = 2 << 20;
const MAX_BYTES_EACH: u64 = 512;

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let all = [forebay::fuzz::TARGETS, forebay_sql::fuzz::TARGETS, forebay_server::fuzz::TARGETS].concat();
    let wanted = env::var("FOREBAY_FUZZ").unwrap_or_default();
    all.iter().copied().find(|target| target.0 == wanted).unwrap_or_else(|| {
        println!("{}", all.iter().map(|target| target.0).collect::<Vec<_>>().join(" "));
        process::exit(2)
    })
});

fn write_samples() {
    for (index, sample) in TARGET.2.iter().enumerate() {
        if let Some(corpus) = env::var_os("FOREBAY_FUZZ_CORPUS") {
            fs::write(Path::new(&corpus).join(format!("sample-{index}")), sample).expect("write a sample");
        }
    }
}

libfuzzer_sys::fuzz_target!(init: write_samples(), |input: &[u8]| {
    let peak = allocation_counter::measure(|| _ = TARGET.1(input)).bytes_max;
    assert!(peak <= MAX_BYTES + MAX_BYTES_EACH * input.len() as u64, "{peak} bytes were allocated");
});
