use std::sync::Arc;

use super::entry::same_bytes;
use super::*;
use crate::tier::Value;

fn put(memory: &Memory, generation: u32, key: u32, value: Option<u32>, size: usize) {
    let (key, value) = (key.to_string(), value.map(|value| Arc::new(value) as Value));
    let cached = Cached { value, as_of: 0, expires: clock::now() + 60_000 };
    memory.insert(generation, &Ident::new(key.as_bytes(), &key).unwrap(), cached, size);
}

fn get(memory: &Memory, generation: u32, key: u32) -> Option<Option<u32>> {
    memory.get(generation, key.to_string().as_bytes(), |entry| {
        entry.touch();
        Some(entry.cached.value.as_ref().map(|value| *value.downcast_ref().unwrap()))
    })
}

#[test]
fn random_use_keeps_the_budget_the_accounts_and_the_latest_values() {
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let memory = Memory::new(20_000 << seed);
        let generation = memory.new_generation(0);
        let mut model = HashMap::default();
        for step in 0..10_000 {
            let key = random.u32(0..300);
            match random.u8(0..4) {
                0 => {
                    memory.remove(generation, key.to_string().as_bytes());
                    model.remove(&key);
                }
                1 => {
                    assert!(get(&memory, generation, key).is_none_or(|got| model.get(&key) == Some(&got)))
                }
                _ => {
                    let value = (random.u8(0..5) > 0).then_some(step);
                    put(&memory, generation, key, value, random.usize(0..3000));
                    model.insert(key, value);
                }
            }
        }
        let weights: Vec<u64> = memory.map.pin().iter().map(|entry| entry.weight.into()).collect();
        assert_eq!(memory.usage(), (weights.iter().sum(), weights.len() as u64), "seed {seed}");
        assert!(memory.usage().0 <= memory.budget, "seed {seed}");
        let handles: usize = (0..3).map(|queue| memory.books.lock().order.queue(queue).handles.len()).sum();
        assert!(handles < 1500, "seed {seed}: {handles} handles for at most 300 entries");
    }
}

#[test]
fn neither_a_scan_nor_a_flood_of_missing_keys_pushes_out_hot_entries() {
    let memory = Memory::new(300_000);
    let generation = memory.new_generation(0);
    for key in 0..500 {
        put(&memory, generation, key, Some(key), 100);
        get(&memory, generation, key);
    }
    for key in 1000..20_000 {
        put(&memory, generation, key, (key % 2 == 0).then_some(key), 100);
    }
    assert!((0..500).all(|key| get(&memory, generation, key) == Some(Some(key))));
}

#[test]
fn a_full_memory_wants_a_key_only_the_second_time() {
    let memory = Memory::new(100_000);
    let generation = memory.new_generation(0);
    assert!(memory.wants(generation, b"first"));
    (0..1000).for_each(|key| put(&memory, generation, key, Some(key), 100));
    assert_eq!([memory.wants(generation, b"next"), memory.wants(generation, b"next")], [false, true]);
}

#[test]
fn short_names_are_compared_in_every_byte() {
    for length in 1..20 {
        let name = vec![1; length];
        assert!(same_bytes(&name, &name.clone()) && !same_bytes(&name, &name[1..]));
        for index in 0..length {
            let mut other = name.clone();
            other[index] = 2;
            assert!(!same_bytes(&name, &other));
        }
    }
}

#[test]
fn sweeping_frees_a_retired_generation_and_no_other() {
    let memory = Memory::new(1 << 20);
    let (old, new) = (memory.new_generation(0), memory.new_generation(0));
    (0..1000).for_each(|key| put(&memory, if key < 900 { old } else { new }, key, Some(key), 10));
    memory.retire(old);
    (0..100).for_each(|_| memory.sweep(256));
    assert_eq!(memory.usage().1, 100);
}

#[test]
fn a_repeated_ticket_leaves_the_accounts_right() {
    let memory = Memory::new(100_000);
    let generation = memory.new_generation(0);
    put(&memory, generation, 1, Some(1), 100);
    for _ in 1..u16::MAX {
        memory.books.lock().order.new_handle(0);
    }
    // Its old handle is on probation, and matches the entry that returns to the main queue.
    put(&memory, generation, 1, Some(2), 5000);
    let oldest = [PROBATION, MAIN].map(|queue| memory.books.lock().order.queue(queue).handles[0]);
    assert!(oldest[0] == oldest[1]);
    (2..1000).for_each(|key| put(&memory, generation, key, Some(key), 100));
    assert_eq!(get(&memory, generation, 1), Some(Some(2)));
    assert_eq!(memory.usage().0, memory.map.pin().iter().map(|entry| u64::from(entry.weight)).sum::<u64>());
}
