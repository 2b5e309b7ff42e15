//! The quick form of fuzzing: seeded damage to well-formed samples.

use std::panic::catch_unwind;

use fastrand::Rng;

const INPUTS: usize = 4000;

/// Runs `check` on each of `samples`, which it must accept, and on damaged copies. `check` panics if a property
/// fails, and says whether the input was well formed. Enough copies must be, and enough not, or little was tested.
pub fn check_mutations(name: &str, check: fn(&[u8]) -> bool, samples: &[&[u8]]) {
    let run = |input: &[u8]| {
        catch_unwind(|| check(input))
            .unwrap_or_else(|_| panic!("{name} fails on \"{}\"", input.escape_ascii()))
    };
    for sample in samples {
        assert!(run(sample), "{name} rejects the sample \"{}\"", sample.escape_ascii());
    }
    let mut random = Rng::with_seed(1);
    let accepted = (0..INPUTS).filter(|_| run(&damaged(samples, &mut random))).count();
    assert!((INPUTS / 50..INPUTS - INPUTS / 50).contains(&accepted), "{name} accepts {accepted} of {INPUTS}");
}

fn damaged(samples: &[&[u8]], random: &mut Rng) -> Vec<u8> {
    let mut input = samples[random.usize(..samples.len())].to_vec();
    for _ in 0..random.usize(1..4) {
        let (at, other) = (random.usize(..=input.len()), samples[random.usize(..samples.len())]);
        let piece = match random.u8(..4) {
            0 => Vec::new(),
            1 => vec![random.u8(..)],
            2 => vec![[0, 1, 0x7f, 0x80, 0xfe, 0xff][random.usize(..6)]],
            _ => other[random.usize(..=other.len())..].iter().copied().take(random.usize(1..12)).collect(),
        };
        let replaced = [0, 1, piece.len(), piece.len(), input.len()][random.usize(..5)];
        input.splice(at..input.len().min(at + replaced), piece);
    }
    input
}
