//! hopmeter's parts, each timed alone. They are one program, since each link takes minutes.

mod codecs;
mod engine;
mod queue;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

criterion::criterion_group!(parts, codecs::round_trip, codecs::each_way, codecs::streams, engine::chains, queue::hold);
criterion::criterion_main!(parts);
