//! The threads that a command runs on.

use std::process::ExitCode;
use std::time::Duration;

/// Beyond this the one stream of commits is the limit, and more threads only take memory.
const MAX_THREADS: usize = 8;
/// How long a blocked name look-up or write may hold up the exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
/// An idle blocking thread holds on to memory, so it ends after this long, which is less than the workers' poll interval.
const SPARE_THREAD_LIFE: Duration = Duration::from_millis(200);
const COLLECT_EVERY: Duration = Duration::from_secs(1);

/// How many of the machine's cores get a thread.
#[derive(Clone, Copy)]
pub enum Cores {
    All,
    /// One is left for SQLite's writer. On two cores, a thread that competes with it costs a tenth of the answers.
    AllButOne,
}

pub fn block_on(command: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    block_on_cores(Cores::AllButOne, command)
}

pub fn block_on_cores(
    cores: Cores,
    command: impl Future<Output = anyhow::Result<ExitCode>>,
) -> anyhow::Result<ExitCode> {
    let available = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = match cores {
        Cores::All => available,
        Cores::AllButOne => available - 1,
    };
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads.clamp(1, MAX_THREADS))
        .thread_keep_alive(SPARE_THREAD_LIFE)
        .enable_all()
        .build()?;
    runtime.spawn(give_memory_back());
    let outcome = runtime.block_on(command);
    runtime.shutdown_timeout(EXIT_TIMEOUT);
    outcome
}

/// The allocator returns freed memory only while it is at work, so a server at rest would keep all that a flood took.
async fn give_memory_back() {
    loop {
        tokio::time::sleep(COLLECT_EVERY).await;
        mimalloc::collect(true);
    }
}
