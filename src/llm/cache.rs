//! A provider's cache of the prompts that it has read.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::base::units::Nanos;

/// Providers cache by blocks of 128 tokens.
const BLOCK_BYTES: usize = 512;
/// Beyond twice this many blocks, the oldest are forgotten early.
const MOST_BLOCKS: usize = 500_000;

/// By the hash of each prefix: when it expires. The newer half is first.
#[derive(Default)]
pub struct PrefixCache([FxHashMap<u64, Nanos>; 2]);

impl PrefixCache {
    /// The hash of each prefix of a prompt, with its length. `model` is the name that was asked for.
    pub fn prefixes(model: &str, pieces: &[&str]) -> Vec<(u64, usize)> {
        let (mut hash, mut length) = (FxBuildHasher.hash_one(model), 0);
        let extend = |block: &[u8]| {
            (hash, length) = (FxBuildHasher.hash_one((hash, block)), length + block.len());
            (hash, length)
        };
        pieces.iter().flat_map(|piece| piece.as_bytes().chunks(BLOCK_BYTES)).map(extend).collect()
    }

    /// Returns the share of a prompt that was cached, and keeps all of it for `ttl`.
    pub fn read(&mut self, prefixes: &[(u64, usize)], now: Nanos, ttl: Nanos) -> f64 {
        let is_kept = |hash: &u64| self.0.iter().find_map(|half| half.get(hash)).is_some_and(|expiry| now < *expiry);
        let cached = prefixes.iter().take_while(|(hash, _)| is_kept(hash)).last().map_or(0, |(_, length)| *length);
        if self.0[0].len() >= MOST_BLOCKS {
            self.0.swap(0, 1);
            self.0[0].clear();
        }
        self.0[0].extend(prefixes.iter().map(|(hash, _)| (*hash, now.saturating_add(ttl))));
        prefixes.last().map_or(0.0, |(_, whole)| cached as f64 / *whole as f64)
    }
}
