//! Puts the variants of a sweep's shards back in their order.

use super::{Named, check_same_scenario, missing_shards, not_a_piece, say_missing};
use crate::{
    base::{diagnostic::Diagnostic, text::count},
    result::StudyResult,
    study::mark_cheapest,
};

/// There must be one at least.
pub fn merge_sweeps(all: &[Named<StudyResult>]) -> Result<StudyResult, Diagnostic> {
    let pieces = all.iter().map(|Named { name, result }| match &result.piece {
        Some(piece) => Ok((name.as_str(), piece, result)),
        None => Err(not_a_piece(name)),
    });
    let pieces = pieces.collect::<Result<Vec<_>, _>>()?;
    check_same_scenario(pieces.iter().map(|(name, piece, study)| (*name, &*piece.fingerprint, &study.scenario)))?;
    let missing = missing_shards(pieces.iter().map(|(name, piece, _)| (*name, piece.shard)), 0)?;

    let mut numbered = Vec::new();
    for (_, piece, study) in &pieces {
        let own = study.variants.iter().zip(&piece.sizes).zip(0..);
        numbered.extend(own.map(|((variant, size), taken)| (piece.shard.nth(taken), variant.clone(), *size)));
    }
    numbered.sort_by_key(|(number, ..)| *number);
    let (mut variants, sizes): (Vec<_>, Vec<_>) =
        numbered.into_iter().map(|(_, variant, size)| (variant, size)).unzip();

    let (_, piece, first) = pieces[0];
    let partial = !missing.is_empty() || variants.len() < piece.variants;
    let notes = partial.then(|| {
        let cause = say_missing(&missing, piece.shard.count()).unwrap_or("A shard was interrupted.".to_owned());
        let [found, all] = [variants.len(), piece.variants].map(|number| count(number as u64));
        format!("{cause} The result is partial: it has {found} of {all} variants, so none is called the cheapest.")
    });
    if !partial && !first.thresholds.is_empty() {
        mark_cheapest(&mut variants, &sizes);
    }
    Ok(StudyResult { variants, partial, notes: notes.into_iter().collect(), piece: None, ..first.clone() })
}
