//! `cep repl --connect`: looking into a running service, and trying rules on its events.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::time::Duration;

use cep_dist::Start;
use cep_dist::service::answers::{Matches, Rejects, Why, key_text};
use cep_dist::service::status::Reject;
use cep_lang::editor::declarations;
use rustyline::error::ReadlineError;
use tokio::task::JoinHandle;

use super::entries;
use super::prompt::{Known, Prompt};
use super::screen::{Screen, say};
use crate::failure::Failure;
use crate::inputs::duration;
use crate::service::{Remote, print_feed, reload, show_status};
use crate::words::{harmless, tell};

const HELP: &str = "\
Type a rule to try it on the events that come from now on. It takes the place of any of its name in
the trial, and the service is not changed.

  :status             Show rules, sources and sinks
  :open RULE          Show some of a rule's open keys
  :matches [RULE]     List the service's latest matches
  :why RULE [KEY]...  Show its latest matches with their events, and the nearest misses
  :rejects            List the latest bad and late records
  :pause RULE         Withhold a rule's matches from the sinks
  :resume RULE        Deliver them again
  :reload             Have the service read its files again
  :wait DURATION      Go on showing the trial's matches for so long
  :stop               End the trial
  :quit               Leave, as Ctrl-D does";
const COMMANDS: [&str; 12] =
    ["status", "open", "matches", "why", "rejects", "pause", "resume", "reload", "wait", "stop", "help", "quit"];

struct Session {
    remote: Remote,
    /// The declarations on trial, each with its name.
    tried: Vec<(String, String)>,
    trial: Option<JoinHandle<()>>,
    has_ended: bool,
}

pub fn run(service: &Path, node: Option<&str>) -> Result<bool, Failure> {
    let mut session =
        Session { remote: Remote::connect(service, node)?, tried: Vec::new(), trial: None, has_ended: false };
    if !io::stdin().is_terminal() {
        let (complete, rest) = entries::split(&io::read_to_string(io::stdin())?);
        let mut all_went_well = true;
        for entry in complete.into_iter().chain(rest) {
            all_went_well &= session.has_ended || session.enter(&entry.text);
        }
        return Ok(all_went_well);
    }
    let failed = |cause| Failure::usage(format!("cannot use the terminal: {cause}"));
    let (mut prompt, status) = (Prompt::new().map_err(failed)?, session.remote.status(None)?);
    say(format_args!("Connected to {}. Type a rule to try it on live events. `:help` lists commands.", status.node))?;
    while !session.has_ended {
        match prompt.read(
            Known {
                rules: status.rules.iter().map(|rule| rule.name.clone()).collect(),
                commands: Some(&COMMANDS),
                ..Known::default()
            },
            "",
        ) {
            Ok(text) => _ = entries::split(&text).0.iter().all(|entry| session.enter(&entry.text)),
            Err(ReadlineError::Interrupted) => {}
            Err(ReadlineError::Eof) => break,
            Err(cause) => return Err(failed(cause)),
        }
    }
    Ok(true)
}

impl Session {
    /// Says whether it could be done.
    fn enter(&mut self, text: &str) -> bool {
        let outcome = match text.trim().strip_prefix(':') {
            Some(command) => {
                self.obey(&shlex::split(command).unwrap_or_default().iter().map(String::as_str).collect::<Vec<_>>())
            }
            None => self.try_out(text),
        };
        outcome
            .inspect_err(|cause| tell(harmless(&format!("error: {}", cause.to_string().trim_start_matches("error: ")))))
            .is_ok()
    }

    fn obey(&mut self, words: &[&str]) -> Result<(), Failure> {
        let remote = &self.remote;
        match *words {
            ["status" | "list"] => show_status(&remote.status(None)?, None)?,
            ["open", rule] => show_status(&remote.status(Some(rule))?, Some(rule))?,
            ["matches"] | ["matches", _] => {
                let Matches { matches, .. } = remote.get(&["matches"], &[("rule", words.get(1).copied())])?;
                matches.iter().try_for_each(|it| say(serde_json::json!(it.sent)))?
            }
            ["why", rule, ref key @ ..] => {
                let key = (!key.is_empty()).then(|| key_text(&Vec::from_iter(key.iter().map(ToString::to_string))));
                let Why { stretch, explanation, .. } =
                    remote.get(&["rules", rule, "why"], &[("key", key.as_deref())])?;
                stretch.gaps.iter().try_for_each(say)?;
                explanation.lines().try_for_each(say)?
            }
            ["rejects"] => {
                let Rejects { rejects, .. } = remote.get(&["rejects"], &[("limit", Some("20"))])?;
                for Reject { source, kind, reason, record, .. } in &rejects {
                    say(format_args!("{source}: {kind}: {reason}\n  {record}"))?;
                }
            }
            [action @ ("pause" | "resume"), rule] => remote.order(&["rules", rule, action], "")?,
            ["reload"] => _ = reload(remote)?,
            ["wait", time] => {
                std::thread::sleep(Duration::from_nanos(duration(time).map_err(Failure::usage)?.unsigned_abs()))
            }
            ["stop"] => {
                self.tried.clear();
                self.trial.take().inspect(JoinHandle::abort);
            }
            ["help"] => say(HELP)?,
            ["quit" | "exit"] => self.has_ended = true,
            _ => return Err(Failure::usage("that is no command of a connected REPL; `:help` lists them")),
        }
        Ok(())
    }

    /// The trial begins anew, with these declarations beside the earlier ones.
    fn try_out(&mut self, text: &str) -> Result<(), Failure> {
        let new: Vec<_> =
            declarations(text).into_iter().filter_map(|(name, range)| Some((name?, text[range].to_owned()))).collect();
        let kept: Vec<_> =
            self.tried.iter().filter(|(name, _)| new.iter().all(|(other, _)| other != name)).cloned().collect();
        let all = kept.iter().fold(text.to_owned(), |all, (_, earlier)| all + "\n" + earlier);
        let (client, mut start) = (self.remote.client.clone(), Start::default());
        let feed = self.remote.runtime.block_on(client.subscribe(&all, &start))?;
        let showing = async move {
            _ = print_feed(&client, feed, &mut start, Screen)
                .await
                .map(|cause| tell(harmless(&format!("The trial has ended: {cause}"))));
        };
        self.trial.replace(self.remote.runtime.spawn(showing)).inspect(JoinHandle::abort);
        self.tried = [kept, new].concat();
        Ok(say(format_args!(
            "Trying {} on live events.",
            self.tried.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ")
        ))?)
    }
}
