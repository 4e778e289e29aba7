//! The log: one line per tracing event, written in batches by a thread of its own.

mod format;
mod queue;

use std::cell::RefCell;
use std::io;

pub use format::Format;
pub use queue::Flusher;
use queue::Queue;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// Sends this process's log to standard error, or `dev`'s lines to standard output, until the flusher is dropped.
pub fn start(format: Format, level: Level) -> anyhow::Result<Flusher> {
    let (queue, flusher) = match format {
        Format::Readable => Queue::start(anstream::stdout())?,
        Format::Text | Format::Json => Queue::start(io::stderr())?,
    };
    // Libraries' finer levels can hold query parameters and headers.
    let targets = Targets::new().with_target("tillhook", level).with_default(level.min(Level::WARN));
    tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(Lines { format, queue }).with(targets),
    )?;
    Ok(flusher)
}

struct Lines {
    format: Format,
    queue: Queue,
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        thread_local!(static SPARE: RefCell<format::Line> = RefCell::default());
        // Taken rather than borrowed, since formatting a field may itself log.
        let mut line = SPARE.try_with(RefCell::take).unwrap_or_default();
        self.queue.push(line.render(self.format, event, jiff::Timestamp::now()));
        let _ = SPARE.try_with(|spare| spare.replace(line));
    }
}
