use hopmeter::memory::ExitWhenFull;
use mimalloc::MiMalloc;

#[global_allocator]
static ALLOCATOR: ExitWhenFull<MiMalloc> = ExitWhenFull(MiMalloc);

fn main() -> std::process::ExitCode {
    hopmeter::cli::main()
}
