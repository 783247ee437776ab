//! Reads `autoscale`, and a model's `server`.

use super::field::{Field, Table};
use crate::{
    base::{
        limits,
        units::{SECOND, picos},
    },
    scenario::{Autoscale, ModelServer},
};

/// The most replicas that an agent or a server can have, and the rule that changes their number.
pub fn read_replicas(table: &Table<'_>, most: u64) -> (u32, Option<Autoscale>) {
    let replicas = table.read("replicas", |field| field.whole(1..=most));
    let autoscale = table.read("autoscale", |field| read_autoscale(&field.table()?, replicas, most));
    (autoscale.map(|rule| rule.max).or(replicas).unwrap_or(1), autoscale)
}

fn read_autoscale(table: &Table<'_>, replicas: Option<u32>, most: u64) -> Option<Autoscale> {
    let min: u32 = table.read("min", |field| field.whole(1..=most)).unwrap_or(1);
    let max = table.require("max", "10", |field| field.whole(min.into()..=most));
    let target = table.read("target", |field| field.within(field.share()?, 0.01..=1.0)).unwrap_or(0.8);
    let every = table.read("every", |field| match field.time()? {
        ..SECOND => field.refuse("this is under a second", "use 1s or more; Kubernetes takes 15s"),
        every => Some(every),
    });
    let (every, startup) = (every.unwrap_or(15 * SECOND), table.read("startup", Field::time).unwrap_or(0));
    let (first, max) = (replicas.unwrap_or(min), max?);
    if !(min..=max).contains(&first) {
        return table
            .field
            .refuse(format!("`replicas` is {first}, outside `min` and `max`"), "change it, or remove `autoscale`");
    }
    Some(Autoscale { min, max, first, target, every, startup })
}

pub fn read_server(table: &Table<'_>) -> Option<ModelServer> {
    let (replicas, autoscale) = read_replicas(table, limits::SERVER_REPLICAS);
    let batch = table.read("batch", |field| field.whole(1..=limits::COUNT)).unwrap_or(256);
    let step = table.require("step", "\"20ms\"", Field::positive_time);
    let [per_sequence, per_prompt_token] =
        ["per_sequence", "per_prompt_token"].map(|key| table.read(key, Field::time).unwrap_or(0));
    let hour = table.read("hour", Field::usd).map_or(0, picos);
    Some(ModelServer { replicas, batch, step: step?, per_sequence, per_prompt_token, hour, autoscale })
}
