//! The commands that run a service, and those that speak to one.

mod ask;
mod demo;
mod matches;
mod serve;
mod status;
mod steer;
mod subscribe;
mod up;

pub use ask::Remote;
pub use status::show as show_status;
pub use steer::reload;
pub use subscribe::print as print_feed;

use crate::failure::Failure;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a config as a service, or as one node of a network
    Serve(serve::Arguments),
    /// Run a few shops with made-up live events, to look at the console
    Demo(demo::Arguments),
    /// Start a whole network on this machine, with its brokers
    Up(up::Arguments),
    /// Fetch a network's config, and run one of its nodes here with its broker
    Join(up::JoinArguments),
    /// Write the config of a node's nats-server, and print its path
    Broker(up::BrokerArguments),
    #[command(hide = true)]
    Tied(up::TiedArguments),
    /// Show how a service or a network is doing
    Status(status::Arguments),
    /// Search the matches that a service or a network has kept
    Matches(matches::Arguments),
    /// Print the matches of a filter or a rule as they come, from the whole network
    Subscribe(subscribe::Arguments),
    /// Forget a named subscription
    Unsubscribe(subscribe::UnsubscribeArguments),
    /// Have a service read its config, rules and tables again
    Reload(steer::ReloadArguments),
    /// Withhold a rule's matches from the sinks
    Pause(steer::RuleArguments),
    /// Deliver a paused rule's matches again
    Resume(steer::RuleArguments),
    /// Withhold the matches of one key until a time
    Silence(steer::SilenceArguments),
    /// Send again the matches that a sink's server has refused
    Resend(steer::ResendArguments),
    /// Move or pin a unit, or empty a node
    Move(steer::MoveArguments),
    /// Go on without a node that is gone for good
    Retire(steer::RetireArguments),
    /// Take back a node, the root too, whose store is new or an old copy
    Replace(steer::ReplaceArguments),
    /// Copy all that a running service or node has stored
    Backup(steer::BackupArguments),
}

pub fn run(command: &Command) -> Result<bool, Failure> {
    match command {
        Command::Serve(arguments) => serve::run(arguments),
        Command::Demo(arguments) => demo::run(arguments),
        Command::Matches(arguments) => matches::run(arguments),
        Command::Silence(arguments) => steer::silence(arguments),
        Command::Up(arguments) => up::run(arguments),
        Command::Join(arguments) => up::join(arguments),
        Command::Broker(arguments) => up::write_broker_config(arguments),
        Command::Tied(arguments) => up::run_tied(arguments),
        Command::Status(arguments) => status::run(arguments),
        Command::Subscribe(arguments) => subscribe::run(arguments),
        Command::Unsubscribe(arguments) => subscribe::unsubscribe(arguments),
        Command::Reload(arguments) => steer::reload_or_plan(arguments),
        Command::Pause(arguments) => steer::pause(arguments, "pause"),
        Command::Resume(arguments) => steer::pause(arguments, "resume"),
        Command::Resend(arguments) => steer::resend(arguments),
        Command::Move(arguments) => steer::send(arguments),
        Command::Replace(arguments) => steer::replace(arguments),
        Command::Backup(arguments) => steer::back_up(arguments),
        Command::Retire(arguments) => steer::retire(arguments),
    }
}
