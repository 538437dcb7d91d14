//! `cep up`, `cep join` and `cep broker`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use cep_dist::service::{self, Guest, Local, Ports};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::failure::Failure;
use crate::words::tell;

/// Below those that the system hands out, or any outgoing connection might take one before its broker does.
const PORTS: Range<u16> = 20_000..30_000;
const POLL: Duration = Duration::from_millis(50);
const RESTART: Duration = Duration::from_secs(1);
/// How long a network counts as just starting.
const START: Duration = Duration::from_secs(60);
/// How long one that has given up rests, since it may well do so again.
const RETRY: Duration = Duration::from_secs(5);
/// How long a child has to stop by itself.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
#[command(
    after_help = "SIGHUP starts the nodes that the config has gained, and reloads it. SIGTERM or Ctrl-C stops all."
)]
pub struct Arguments {
    /// A config with [nodes]
    config: PathBuf,
    /// The broker's program
    #[arg(long, value_name = "PATH", default_value = "nats-server")]
    nats_server: PathBuf,
    /// For `cep join`, the one node that it runs.
    #[arg(skip)]
    only: Option<String>,
}

#[derive(clap::Args)]
#[command(
    after_help = "The network's secret must be in network.secret, beside the config. SIGTERM or Ctrl-C stops the node."
)]
pub struct JoinArguments {
    /// Where the broker of any of the network's nodes listens
    #[arg(value_name = "HOST:PORT")]
    address: String,
    /// The node that this machine is
    node: String,
    /// Where to write the network's config. If it is there already, nothing is fetched
    #[arg(long, value_name = "PATH", default_value = "cep.toml")]
    config: PathBuf,
    /// The broker's program
    #[arg(long, value_name = "PATH", default_value = "nats-server")]
    nats_server: PathBuf,
}

#[derive(clap::Args)]
#[command(after_help = "Run the broker as: nats-server -c \"$(cep broker CONFIG.toml --node NAME)\"")]
pub struct BrokerArguments {
    /// A config with [nodes]
    config: PathBuf,
    /// The node beside which the broker runs
    #[arg(long, value_name = "NAME")]
    node: String,
}

pub fn write_broker_config(BrokerArguments { config, node }: &BrokerArguments) -> Result<bool, Failure> {
    let path = service::write_broker_config(&Local::read(config, Some(node))?, Ports::default())?;
    writeln!(io::stdout(), "{}", path.display())?;
    Ok(true)
}

#[derive(clap::Args)]
pub struct TiedArguments {
    parent: i32,
    program: PathBuf,
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

/// A command that is killed when this process ends, however that happens, on Linux. Only a process itself can ask for that.
fn tied(program: &Path) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("tied").arg(std::process::id().to_string()).arg(program).arg("--");
    Ok(command)
}

/// Becomes the program.
pub fn run_tied(TiedArguments { parent, program, arguments }: &TiedArguments) -> Result<bool, Failure> {
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).map_err(io::Error::from)?;
    if rustix::process::getppid() != Pid::from_raw(*parent) {
        return Err(Failure::usage("`cep up` has ended"));
    }
    Err(Command::new(program).args(arguments).exec().into())
}

/// A child that is started again when it dies. It stays in this process's group.
struct Kept {
    label: String,
    command: Command,
    child: Child,
    started: Instant,
    /// Whether it is one of those that began with `cep up`, and has not been started again.
    is_original: bool,
}

impl Kept {
    /// Its standard error is passed on under its label.
    fn spawn(command: &mut Command, label: &str) -> io::Result<Child> {
        let (mut child, label) = (command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn()?, label.to_owned());
        let lines =
            child.stderr.take().into_iter().flat_map(|stderr| BufReader::new(stderr).lines().map_while(Result::ok));
        // A broker tells of every attempt to reach a parent that is not up yet. Its nodes say what matters.
        thread::spawn(move || {
            lines
                .filter(|line| !label.ends_with("broker") || line.contains("[FTL]") || !line.starts_with('['))
                .for_each(|line| tell(format_args!("{label}: {line}")))
        });
        Ok(child)
    }

    fn start(mut command: Command, label: String) -> io::Result<Kept> {
        Ok(Kept {
            child: Kept::spawn(&mut command, &label)?,
            label,
            command,
            started: Instant::now(),
            is_original: false,
        })
    }

    /// One that gives up by itself has said why. That ends a network which is just starting, and none that has run.
    fn tend(&mut self) -> Result<(), Failure> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        let has_given_up = status.code().is_some_and(|code| code != 0);
        if has_given_up && self.is_original && self.started.elapsed() < START {
            return Err(Failure::usage(format!("{} has failed, so all are stopped", self.label)));
        } else if self.started.elapsed() > if has_given_up { RETRY } else { RESTART } {
            tell(format_args!("{} has ended ({status}), and is started again", self.label));
            (self.child, self.started) = (Kept::spawn(&mut self.command, &self.label)?, Instant::now());
            self.is_original = false;
        }
        Ok(())
    }

    fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, its number may be another's.
        if let Ok(None) = self.child.try_wait() {
            _ = kill_process(Pid::from_child(&self.child), signal);
        }
    }
}

fn stop(all: &mut Vec<Kept>) {
    let began = Instant::now();
    all.iter_mut().for_each(|kept| kept.signal(Signal::TERM));
    for mut kept in all.drain(..) {
        while matches!(kept.child.try_wait(), Ok(None)) && began.elapsed() < PATIENCE {
            thread::sleep(POLL);
        }
        _ = (kept.child.kill(), kept.child.wait());
    }
}

impl Arguments {
    pub fn of(config: PathBuf) -> Arguments {
        Arguments { config, nats_server: "nats-server".into(), only: None }
    }

    fn locals(&self) -> Result<Vec<Local>, cep_dist::Error> {
        match &self.only {
            Some(node) => Ok(vec![Local::read(&self.config, Some(node))?]),
            None => Local::read_all(&self.config),
        }
    }
}

#[derive(Default)]
struct Family {
    /// The root is first.
    nodes: Vec<Kept>,
    brokers: Vec<Kept>,
    /// By node, the port that was picked for its children's brokers.
    listening: BTreeMap<String, SocketAddr>,
    ports_tried: usize,
}

impl Family {
    /// None is picked twice, since its broker may not be listening just now.
    fn pick_ports(&mut self, count: usize) -> Result<Vec<SocketAddr>, Failure> {
        // Another `cep up` that starts at the same time begins elsewhere.
        let first = std::process::id() as usize % 97 * 100;
        let ports =
            PORTS.cycle().skip(first).take(PORTS.len()).skip(self.ports_tried).inspect(|_| self.ports_tried += 1);
        let addresses = ports.map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
        let free: Vec<_> = addresses.filter(|address| TcpListener::bind(address).is_ok()).take(count).collect();
        if free.len() < count {
            return Err(Failure::usage(format!("too few ports from {} to {} are free", PORTS.start, PORTS.end)));
        }
        Ok(free)
    }

    /// Starts those of the config's nodes that it has not.
    fn grow(&mut self, arguments @ Arguments { config, nats_server, .. }: &Arguments) -> Result<(), Failure> {
        let mut locals = arguments.locals()?;
        locals.retain(|local| !self.listening.contains_key(&local.name));
        let picked = self.pick_ports(2 * locals.len())?;
        for (local, picked) in locals.iter().zip(picked.chunks(2)) {
            let uplink = local.parent.as_ref().and_then(|parent| self.listening.get(parent)).copied();
            let mut broker = tied(nats_server)?;
            broker.arg("-c").arg(service::write_broker_config(
                local,
                Ports { client: Some(picked[0]), listen: Some(picked[1]), uplink },
            )?);
            self.brokers.push(Kept::start(broker, format!("{}'s broker", local.name))?);
            self.listening.insert(local.name.clone(), picked[1]);
        }
        for local in locals {
            let mut node = tied(&std::env::current_exe()?)?;
            node.arg("serve").args(["--log", "text", &format!("--node={}", local.name), "--"]).arg(config);
            local.await_broker(PATIENCE / 3);
            self.nodes.push(Kept::start(node, local.name)?);
        }
        Ok(())
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        stop(&mut self.nodes);
        stop(&mut self.brokers);
    }
}

fn check_server(program: &Path) -> Result<(), Failure> {
    let cure = "get version 2.10.27 or later from https://nats.io/download, or as the package nats-server of Debian 13 or Homebrew";
    let said = Command::new(program).arg("--version").output();
    let said = said.map_err(|cause| {
        Failure::usage(format!(
            "cannot run {}: {cause}; {cure}, and put it on the PATH or name it with --nats-server",
            program.display()
        ))
    })?;
    let version = String::from_utf8_lossy(&said.stdout).trim().trim_start_matches("nats-server: v").to_owned();
    service::check_version(&version, &program.to_string_lossy())
        .map_err(|cause| Failure::usage(format!("{cause}; {cure}")))
}

pub fn join(JoinArguments { address, node, config, nats_server }: &JoinArguments) -> Result<bool, Failure> {
    if !config.exists() {
        check_server(nats_server)?;
        let mut family = Family::default();
        let (guest, mut broker) = (Guest::new(config, address, family.pick_ports(1)?[0])?, tied(nats_server)?);
        broker.arg("-c").arg(&guest.broker_config);
        family.brokers.push(Kept::start(broker, "the guest's broker".into())?);
        std::fs::write(config, tokio::runtime::Runtime::new()?.block_on(guest.ask_for_config(node))?)?;
        tell(format_args!("The network's config is now in {}.", config.display()));
    }
    run(&Arguments { config: config.clone(), nats_server: nats_server.clone(), only: Some(node.clone()) })
}

pub fn run(arguments: &Arguments) -> Result<bool, Failure> {
    if !arguments.locals()?.iter().all(Local::has_broker) {
        return Err(Failure::usage("a config without [nodes] is one process: run it with `cep serve`"));
    }
    check_server(&arguments.nats_server)?;
    arguments.locals()?.iter().try_for_each(Local::check_unused)?;
    let (mut signals, mut family) = (Signals::new([SIGHUP, SIGINT, SIGTERM])?, Family::default());
    family.grow(arguments)?;
    family.nodes.iter_mut().chain(&mut family.brokers).for_each(|kept| kept.is_original = true);
    loop {
        for signal in signals.pending() {
            if signal != SIGHUP {
                return Ok(true);
            }
            match family.grow(arguments) {
                Ok(()) => family.nodes[0].signal(Signal::HUP),
                Err(cause) => tell(format_args!("nothing is changed: {cause}")),
            }
        }
        family.nodes.iter_mut().chain(&mut family.brokers).try_for_each(Kept::tend)?;
        thread::sleep(POLL);
    }
}
