//! `cep subscribe` and `cep unsubscribe`.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use cep_dist::service::{Client, Feed, Lines};
use cep_dist::{Error, Start};

use super::ask::Target;
use crate::failure::Failure;
use crate::words::{harmless, tell};

const RETRY: Duration = Duration::from_millis(500);
/// Without matches, a name's bookmark is renewed so often.
const RENEWALS: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(after_help = "It connects again by itself, to any node of the config, and goes on where it was.")]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    /// A filter such as 'Order(amount > 100)', the name of a rule, or rules of your own
    text: String,
    /// Go on after the last match that was printed under this name, at any node
    #[arg(long)]
    name: Option<String>,
    /// Begin so long ago, or at this time [default: now]
    #[arg(long, value_name = "DURATION|TIME")]
    since: Option<String>,
}

#[derive(clap::Args)]
pub struct UnsubscribeArguments {
    #[command(flatten)]
    target: Target,
    /// The name of the subscription
    name: String,
}

/// Prints batches until one fails to come. `start` follows them.
pub async fn print(client: &Client, mut feed: Feed, start: &mut Start, mut out: impl Write) -> io::Result<Error> {
    let mut acknowledged = Instant::now();
    loop {
        let Lines { matches, gaps, waits_for, bookmark } = match feed.next().await {
            Ok(lines) => lines,
            Err(cause) => return Ok(cause),
        };
        gaps.iter().for_each(|gap| tell(harmless(&format!("warning: {gap}"))));
        waits_for.inspect(|sources| match &sources[..] {
            [] => tell("It goes on."),
            _ => tell(harmless(&format!("warning: it waits for the time of `{}` to move", sources.join("`, `")))),
        });
        out.write_all(String::from_iter(matches.iter().flat_map(|line| [line, "\n"])).as_bytes())?;
        let bookmark = start.after.insert(bookmark);
        if let Some(name) = start.name.as_ref().filter(|_| !matches.is_empty() || acknowledged.elapsed() > RENEWALS) {
            match client.acknowledge(name, Some(bookmark)).await {
                Ok(()) => acknowledged = Instant::now(),
                Err(cause) => return Ok(cause),
            }
        }
    }
}

pub fn run(Arguments { target, text, name, since }: &Arguments) -> Result<bool, Failure> {
    let (mut remote, mut start) = (target.connect()?, Start { after: None, name: name.clone(), since: since.clone() });
    let mut feed = remote.runtime.block_on(remote.client.subscribe(text, &start))?;
    loop {
        tell(harmless(&format!("Subscribed at {}.", remote.node)));
        match remote.runtime.block_on(print(&remote.client, feed, &mut start, io::stdout()))? {
            Error::Unavailable(cause) => tell(harmless(&format!("warning: {cause}; trying again"))),
            cause => return Err(cause.into()),
        }
        (remote, feed) = loop {
            std::thread::sleep(RETRY);
            let Ok(remote) = target.connect() else { continue };
            match remote.runtime.block_on(remote.client.subscribe(text, &start)) {
                Ok(feed) => break (remote, feed),
                Err(Error::Unavailable(_)) => {}
                Err(cause) => return Err(cause.into()),
            }
        };
    }
}

pub fn unsubscribe(UnsubscribeArguments { target, name }: &UnsubscribeArguments) -> Result<bool, Failure> {
    let remote = target.connect()?;
    Ok(remote.runtime.block_on(remote.client.acknowledge(name, None)).map(|()| true)?)
}
