//! Times the codecs and the channels that `run` uses.
//!
//! Whatever is compared is measured in turns, so that a machine which drifts treats all of it alike.

mod codec;
mod serialization;
mod streaming;
mod workload;

pub use codec::Codec;
pub use serialization::time_codecs;
pub use streaming::{Channel, Streams, time_channels};
pub use workload::{Payload, Shape, Specimen, Workload};

/// As the command line and the result spell it.
fn name_of(choice: &impl clap::ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
