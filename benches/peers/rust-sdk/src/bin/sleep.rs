//! Prints how late tokio's own timers are at p99, in microseconds: 10,000 arrivals a second, each with a 1 ms delay.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let start = Instant::now();
    let (mut lateness, mut delays) = (Vec::new(), Vec::new());
    for arrival in 0..30_000 {
        let due = start + Duration::from_micros(100 * arrival);
        sleep_until(due).await;
        lateness.push(due.elapsed());
        let until = Instant::now() + Duration::from_millis(1);
        delays.push(tokio::spawn(async move {
            sleep_until(until).await;
            until.elapsed()
        }));
    }
    for delay in delays {
        lateness.push(delay.await.expect("sleeping can't fail"));
    }
    lateness.sort();
    println!("{}", lateness[lateness.len() * 99 / 100].as_micros());
}
