//! Text whose only meaning is its size.

use crate::base::random::Key;

/// Sixty-four words, each of which tokenizers take as one token of four bytes.
const WORDS: &str = "the sun and sea sky day way man new old big red car dog cat box \
    map key top end air art bag bed bit boy bus cup cut ear egg eye \
    fan fit fly fun gas hat hot ice job law leg lot low net oil pay \
    pen pot row run set sit tax tea ten toy two van war wet win yes ";
/// These hold all 64 bits of the key.
const DRAWN_WORDS: usize = 11;

/// The word at one place in a text of words that vary, with its space.
#[inline]
pub fn filler_word(key: Key, place: u64) -> &'static str {
    let start = key.at(place).0 as usize % 64 * 4;
    &WORDS[start..start + 4]
}

/// Text of exactly this many bytes. It differs by key from its first word on, or a model's cache would serve it.
pub fn filler(bytes: usize, key: Key) -> String {
    let mut text = String::with_capacity(bytes + 4);
    for place in 0..DRAWN_WORDS.min(bytes.div_ceil(4)) {
        let start = (key.0 >> (6 * place)) as usize % 64 * 4;
        text.push_str(&WORDS[start..start + 4]);
    }
    while text.len() < bytes {
        text.push_str(&WORDS[..WORDS.len().min(bytes - text.len())]);
    }
    text.truncate(bytes);
    text
}
