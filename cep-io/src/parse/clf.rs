//! Web servers' access logs, in the common and the combined format.

use cep_core::decode::Raw;
use nom::branch::alt;
use nom::bytes::complete::{is_not, tag};
use nom::character::complete::{char, space0, space1};
use nom::combinator::{opt, rest, verify};
use nom::multi::many0_count;
use nom::sequence::{delimited, preceded, terminated};
use nom::{IResult, Parser};

use super::{Fields, Flaw, Outcome, quoted, unescape, unless_dash};

const FIELDS: [&str; 10] =
    ["client", "user", "timestamp", "method", "path", "protocol", "status", "bytes", "referer", "agent"];

/// A line is a record as soon as it has its time. What is cut off after that is null.
pub fn read<'a>(line: &'a str, fields: &mut dyn Fields<'a>) -> Outcome {
    let (_, (values, flaw)) =
        entry(line).map_err(|_| "it is not an access log line: CLIENT - USER [TIME] \"REQUEST\" STATUS BYTES")?;
    FIELDS.iter().zip(values).for_each(|(name, value)| fields.set(name, value));
    Ok(flaw)
}

/// Whether a line is whole, and has a number as its status.
pub fn fits(line: &str) -> bool {
    matches!(entry(line), Ok((_, ([.., Raw::Text(status), _, _, _], None))) if status.parse::<u16>().is_ok())
}

/// Where the ` [` before the time stands. A client chooses its user name, which may have one too; but servers escape
/// quotes in it, so the time is what ends right before the request's quote.
fn start_of_time(line: &str) -> Option<usize> {
    let request = memchr::memchr_iter(b'"', line.as_bytes()).find(|&at| line[..at].ends_with("] "));
    let before = &line.as_bytes()[..request.unwrap_or(line.len())];
    let mut opened = memchr::memchr_iter(b'[', before).filter(|&at| before[..at].ends_with(b" ")).map(|at| at - 1);
    if request.is_some() { opened.next_back() } else { opened.next() }
}

fn entry(line: &str) -> IResult<&str, ([Raw<'_>; 10], Flaw)> {
    let (who, input) = line.split_at(start_of_time(line).unwrap_or(line.len()));
    let (input, timestamp) = delimited(tag(" ["), is_not("]"), char(']')).parse(input)?;
    let is_virtual_host = |word: &str| word.split_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let virtual_host = terminated(verify(is_not(" "), is_virtual_host), space1);
    // Behind proxies the client is the first of a list.
    let clients = || terminated(is_not(", "), (many0_count((char(','), space0, is_not(", "))), space1));
    let names = || (clients(), terminated(is_not(" "), space1), rest);
    let (_, (client, _, user)) = alt((preceded(virtual_host, names()), names())).parse(who)?;
    let (word, text) = (|| opt(preceded(space1, is_not(" "))), || opt(preceded(space1, quoted)));
    let (input, (request, status, bytes, referer, agent)) = (text(), word(), word(), text(), text()).parse(input)?;
    let is_cut = bytes.is_none() || [request, referer, agent].iter().flatten().any(|(_, closed)| !closed);
    let [request, referer, agent] =
        [request, referer, agent].map(|text| text.filter(|(_, closed)| *closed).map(|(text, _)| text));
    let (method, rest) = request.and_then(|request| request.split_once(' ')).unzip();
    let (path, protocol) =
        rest.and_then(|rest| rest.rsplit_once(' ')).filter(|(_, protocol)| protocol.contains('/')).unzip();
    let path = path.or(rest).or(request);
    let parts = [Some(client), Some(user), Some(timestamp), method, path, protocol, status, bytes, referer, agent];
    let values = parts.map(|part| match part {
        Some(text) if text.contains('\\') => Raw::Text(unescape(text, "\\\"nrtx")),
        part => part.map_or(Raw::Missing, unless_dash),
    });
    Ok((input, (values, is_cut.then_some("the line is cut short, and its last fields are null"))))
}
