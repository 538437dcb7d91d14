//! The thread that runs a node's exchange. It only asks the driver for records, and so no subscriber holds up the service.

use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use cep_node::format::feed::{Letter, Read};
use cep_node::pubsub::{Batch, Exchange, MOST_SUBSCRIBERS, Polled, Start};
use tokio::sync::{mpsc as channel, oneshot};

use super::compiler::Queries;
use crate::service::driver::{Handle, STACK_BYTES};
use crate::service::{Error, Local};

/// How often it takes new records while someone wants them, and looks up while nobody does.
const TAPS: Duration = Duration::from_millis(25);
const IDLE: Duration = Duration::from_secs(1);
/// A subscriber with so many batches to take gets no more.
const BATCHES: usize = 4;

pub type Batches = channel::Receiver<Result<Batch, Error>>;
type Work = Box<dyn FnOnce(&mut Desk) + Send>;

/// The way to a desk from any thread.
#[derive(Clone)]
pub struct DeskHandle(mpsc::Sender<Work>);

pub struct Desk {
    local: Arc<Local>,
    driver: Handle,
    /// Absent until the node has rules.
    exchange: Option<Exchange>,
    subscribers: BTreeMap<u64, channel::Sender<Result<Batch, Error>>>,
    /// Letters for neighbours.
    outbox: channel::Sender<(String, Letter)>,
    /// When it last took new records, while the driver keeps them for it.
    tapped: Option<Instant>,
    /// What the letters take up that wait for the next turn.
    rooms: Vec<Box<dyn Send>>,
    is_over: bool,
}

impl DeskHandle {
    pub fn start(
        local: &Arc<Local>,
        driver: &Handle,
        outbox: channel::Sender<(String, Letter)>,
    ) -> Result<Self, Error> {
        let ((sender, jobs), local, mut driver) = (mpsc::channel(), Arc::clone(local), driver.clone());
        driver.setup.mark_changed();
        let run = move || {
            let (exchange, subscribers, tapped, rooms, is_over) = Default::default();
            Desk { local, driver, exchange, subscribers, outbox, tapped, rooms, is_over }.run(&jobs)
        };
        std::thread::Builder::new()
            .name("cep desk".into())
            .stack_size(STACK_BYTES)
            .spawn(run)
            .map_err(Error::config)?;
        Ok(DeskHandle(sender))
    }

    pub async fn ask<T: Send + 'static>(&self, work: impl FnOnce(&mut Desk) -> T + Send + 'static) -> Result<T, Error> {
        let (answer, answered) = oneshot::channel();
        _ = self.0.send(Box::new(move |desk| _ = answer.send(work(desk))));
        answered.await.map_err(|_| Error::stopped())
    }

    /// `room` is dropped once the letter has been dealt with.
    pub fn receive(&self, letter: Letter, room: impl Send + 'static) {
        _ = self.0.send(Box::new(move |desk| {
            desk.exchange.iter_mut().zip([letter]).for_each(|(exchange, letter)| exchange.receive(letter));
            desk.rooms.push(Box::new(room));
        }));
    }

    /// Ends all subscriptions.
    pub fn close(&self) {
        _ = self.0.send(Box::new(|desk| desk.is_over = true));
    }
}

impl Desk {
    pub fn subscribe(&mut self, text: &str, start: Start) -> Result<Batches, Error> {
        let exchange = self.exchange.as_mut().ok_or_else(Error::stopped)?;
        if self.subscribers.len() >= MOST_SUBSCRIBERS {
            return Err(Error::Unavailable(format!("this node has {MOST_SUBSCRIBERS} subscribers already")));
        }
        // One more place is for the reason why it ends.
        let (number, (sender, batches)) = (exchange.subscribe(text, start)?, channel::channel(BATCHES + 1));
        self.subscribers.insert(number, sender);
        Ok(batches)
    }

    pub fn subscribers(&self) -> usize {
        self.subscribers.len()
    }

    fn run(mut self, jobs: &mpsc::Receiver<Work>) -> Result<(), Error> {
        while !self.is_over {
            let pause = match &self.exchange {
                Some(exchange) if exchange.is_busy() => Duration::ZERO,
                Some(exchange) if !exchange.is_idle() => TAPS,
                _ => IDLE,
            };
            let (first, began) = (jobs.recv_timeout(pause), Instant::now());
            let more = std::iter::from_fn(|| (began.elapsed() < TAPS).then(|| jobs.try_recv().ok()).flatten());
            let turn = || {
                self.follow_deployment()?;
                first.into_iter().chain(more).for_each(|work| work(&mut self));
                self.turn()
            };
            // Nothing here is stored, so after a panic it begins anew, and subscribers go on from their bookmarks.
            catch_unwind(AssertUnwindSafe(turn)).unwrap_or_else(|_| {
                (self.exchange, self.subscribers) = Default::default();
                self.driver.setup.mark_changed();
                Ok(())
            })?;
            self.rooms.clear();
        }
        Ok(())
    }

    fn follow_deployment(&mut self) -> Result<(), Error> {
        let has_changed = self.driver.setup.has_changed().map_err(|_| Error::stopped())?;
        let setup = has_changed.then(|| self.driver.setup.borrow_and_update().clone()).flatten();
        if let Some((network, queries)) = setup.map(|it| (Arc::clone(&it.network), Queries::new(&self.local, it))) {
            match &mut self.exchange {
                Some(exchange) => exchange.deploy(network, queries),
                None => self.exchange = Some(Exchange::new(cep_io::now(), &self.local.name, network, queries)),
            }
        }
        Ok(())
    }

    fn turn(&mut self) -> Result<(), Error> {
        let Some(exchange) = &mut self.exchange else { return Ok(()) };
        self.subscribers.retain(|&number, sender| {
            exchange.hold(number, sender.capacity() <= 1);
            sender.is_closed().then(|| exchange.unsubscribe(number)).is_none()
        });
        if !exchange.has_readers() {
            self.tapped.take().inspect(|_| self.driver.tell(|driver| driver.intake.untap()));
        } else if self.tapped.is_none_or(|tapped| tapped.elapsed() >= TAPS) {
            let excerpts = self.driver.call(|driver| driver.intake.tap(cep_io::now()))?;
            excerpts.iter().for_each(|excerpt| exchange.publish(excerpt));
            self.tapped = Some(Instant::now());
        }
        // Subscribers that come together ask for the same, and a busy driver answers only between two batches.
        let mut last = HashMap::<String, _>::new();
        let mut history = |Read { source, time, ordinal, .. }: &Read| {
            let (name, place) = (source.clone(), (*time, *ordinal));
            if last.get(source).is_none_or(|(known, _)| *known != place) {
                let read = self.driver.call(move |driver| driver.intake.read_history(&name, place.0, place.1));
                last.insert(source.clone(), (place, read.ok()?));
            }
            last[source].1.clone()
        };
        let Polled { letters, batches } = exchange.poll(cep_io::now(), &mut history);
        // A letter that finds no room is as one that is lost.
        letters.into_iter().for_each(|letter| _ = self.outbox.try_send(letter));
        for (number, batch) in batches {
            let has_ended = batch.is_err();
            self.subscribers.entry(number).and_modify(|sender| _ = sender.try_send(batch.map_err(Error::from)));
            has_ended.then(|| self.subscribers.remove(&number));
        }
        Ok(())
    }
}
