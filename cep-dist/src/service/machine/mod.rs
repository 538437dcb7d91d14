//! All that a service knows, as a state machine. It is a function of the rounds that it has been given, so storing
//! those first is enough to come back from any crash.
//!
//! Records come in by the `intake`, and matches go out by `delivery`. In between is one runtime, or else a `member`
//! of a network. A `change` of rules or nodes needs the `agreement` of all members; `orders` do not.

mod agreement;
mod change;
mod delivery;
mod intake;
mod member;
mod orders;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use cep_core::internal::{Progress, Runtime};
use cep_io::{RecordReader, Records};
use cep_lang::Nanos;
pub use change::Change;
pub use delivery::{ARCHIVE, sink_queue};
pub use intake::{Receipt, Reject, SourceState};
pub use member::{LinkState, Member};
pub use orders::Order;
use serde::{Deserialize, Serialize};

use super::Error;
use super::setup::{Revision, Setup};
use super::status::MoveStatus;
use crate::Gap;
use crate::graph::Cut;
use crate::item::encode;
use crate::node::Input;

/// What is stored and applied in one piece.
#[derive(Serialize, Deserialize)]
pub struct Round {
    /// The wall clock.
    pub now: Nanos,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Entry {
    /// Records of a source, with the hash of their `Idempotency-Key` or the source's position after them.
    Records {
        source: String,
        records: Vec<Records>,
        key: Option<u128>,
        position: Bytes,
    },
    /// A source has had all that there was at this time.
    Tick {
        source: String,
        time: Nanos,
    },
    /// Some silent sources are not waited for until these times. They are its own, or lie behind a neighbour.
    GoOn {
        peer: Option<String>,
        sources: Vec<(String, Nanos)>,
    },
    /// The next that a neighbour has to say.
    Frame {
        peer: String,
        epoch: Nanos,
        bytes: Bytes,
    },
    Revise(Box<Revision>),
    /// These nodes are gone for good.
    Retire(BTreeSet<String>),
    Order(Order),
    Beat,
    Pulse,
}

pub enum Engine {
    /// It has no rules yet, or has left its network.
    None,
    Alone(Box<Runtime>),
    Member(Box<Member>),
}

/// What a checkpoint holds beside the setup and the engine.
#[derive(Default, Serialize, Deserialize)]
pub struct Kept {
    pub name: String,
    pub now: Nanos,
    /// The digest of the files that it was last given itself.
    pub read: Option<u64>,
    pub change: Change,
    pub sources: BTreeMap<String, SourceState>,
    pub rules: BTreeMap<String, RuleTally>,
    pub links: BTreeMap<String, LinkState>,
    orders: orders::Orders,
    /// Those of a process that is alone. A node has its own.
    gaps: Vec<Gap>,
    /// The latest of each.
    pub matches: VecDeque<Arc<str>>,
    pub moves: VecDeque<MoveStatus>,
    pub moves_made: u64,
    /// What its sources' events would have put on links, had all rules been on the root.
    pub central_bytes: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct RuleTally {
    /// The generation in which it last began empty.
    pub began: u64,
    pub matches: u64,
    /// In a network. A runtime counts these itself.
    pub dropped: u64,
}

/// What has come of a round.
#[derive(Default)]
pub struct Effects {
    /// One for each entry that had records.
    pub receipts: Vec<Receipt>,
    /// By queue, the items that it gets.
    pub queued: BTreeMap<String, Vec<Bytes>>,
    /// Each match once, with its rule's name.
    pub matched: Vec<(cep_lang::Text, Arc<str>)>,
    /// What the log should say.
    pub moved: Vec<MoveStatus>,
    pub warnings: Vec<String>,
}

pub struct Machine {
    /// The config's, from which its paths count.
    path: PathBuf,
    pub kept: Kept,
    pub setup: Option<Arc<Setup>>,
    pub engine: Engine,
    /// By source, for its own.
    readers: BTreeMap<usize, RecordReader>,
    /// By peer, what is to be said at the end of the round.
    words: BTreeMap<String, Vec<member::Word>>,
    effects: Effects,
}

#[derive(Serialize, Deserialize)]
enum SavedEngine<M> {
    None,
    Alone(Bytes),
    Member(M),
}

type SavedSetup = Option<(Revision, Vec<Option<Cut>>)>;

impl Machine {
    pub fn new(path: &Path, name: &str) -> Machine {
        let (kept, (readers, words, effects)) = (Kept { name: name.into(), ..Kept::default() }, Default::default());
        Machine { path: path.into(), kept, setup: None, engine: Engine::None, readers, words, effects }
    }

    pub fn save(&self) -> Vec<u8> {
        let engine = match &self.engine {
            Engine::None => SavedEngine::None,
            Engine::Alone(runtime) => SavedEngine::Alone(runtime.to_bytes().into()),
            Engine::Member(member) => SavedEngine::Member(member),
        };
        let setup = self
            .setup
            .as_ref()
            .map(|setup| (&setup.revision, setup.network.as_ref().map_or(&[][..], |network| &network.graph.cuts)));
        encode(&(&self.kept, setup, engine))
    }

    /// Gives nothing if the bytes are no machine.
    pub fn restore(path: &Path, saved: &[u8]) -> Result<Option<Machine>, Error> {
        let Ok((kept, setup, engine)) = postcard::from_bytes::<(Kept, SavedSetup, SavedEngine<Box<Member>>)>(saved)
        else {
            return Ok(None);
        };
        let setup = setup.map(|(revision, cuts)| Setup::new(path, revision, |_| cuts).map(Arc::new)).transpose()?;
        let engine = match (engine, &setup) {
            (SavedEngine::Member(member), _) => Some(Engine::Member(member)),
            (SavedEngine::Alone(saved), Some(setup)) => {
                Runtime::from_bytes(&setup.program, &saved).ok().map(|runtime| Engine::Alone(runtime.into()))
            }
            _ => Some(Engine::None),
        };
        Ok(engine.map(|engine| Machine { kept, setup, engine, ..Machine::new(path, "") }))
    }

    /// It fails only if rules that were found good elsewhere do not compile here.
    pub fn apply(&mut self, round: &Round) -> Result<Effects, Error> {
        self.kept.now = self.kept.now.max(round.now);
        for entry in &round.entries {
            match entry {
                Entry::Records { source, records, key, position } => {
                    let receipt = self.take_records(source, records, *key, position);
                    self.effects.receipts.push(receipt);
                }
                Entry::Tick { source, time } => self.tick(source, *time),
                Entry::GoOn { peer, sources } => self.go_on(peer.as_deref(), sources),
                Entry::Frame { peer, epoch, bytes } => self.hear(peer, *epoch, bytes)?,
                Entry::Revise(revision) => {
                    self.kept.read = Some(revision.digest());
                    self.propose(Revision::clone(revision))?;
                }
                Entry::Retire(nodes) => self.retire(nodes.clone())?,
                Entry::Order(order) => self.give(order),
                Entry::Beat => {
                    self.with_member(|member, network| member.node.handle(network, &Input::Beat)).unwrap_or(())
                }
                Entry::Pulse => {
                    self.with_member(|member, network| member.node.handle(network, &Input::Pulse)).unwrap_or(())
                }
            }
        }
        self.thaw_if_stuck()?;
        self.send_words();
        Ok(std::mem::take(&mut self.effects))
    }

    /// How far one of its sources has come.
    pub fn progress(&self, source: usize) -> Option<Progress> {
        match &self.engine {
            Engine::None => None,
            Engine::Alone(runtime) => Some(runtime.progress(source)),
            Engine::Member(member) => member.sequencers.get(&source).map(|sequencer| sequencer.progress()),
        }
    }
}

/// Adds to a list that keeps only its latest.
fn remember<T>(list: &mut VecDeque<T>, most: usize, item: T) {
    list.drain(..(list.len() + 1).saturating_sub(most));
    list.push_back(item);
}
