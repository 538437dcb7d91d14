//! Web servers' access logs, in the common and the combined format.

use cep_core::internal::Raw;
use nom::branch::alt;
use nom::bytes::complete::{is_not, tag, take_until};
use nom::character::complete::{char, space0, space1};
use nom::combinator::{opt, rest, verify};
use nom::multi::many0_count;
use nom::sequence::{delimited, preceded, terminated};
use nom::{IResult, Parser};

use super::{Flaw, quoted, unescape, unless_dash};

pub const FIELDS: [&str; 10] =
    ["client", "user", "timestamp", "method", "path", "protocol", "status", "bytes", "referer", "agent"];

/// A line is a record as soon as it has its time. What is cut off after that is null.
pub fn read(line: &str) -> Result<([Raw<'_>; 10], Flaw), &'static str> {
    let (_, record) =
        entry(line).map_err(|_| "it is not an access log line: CLIENT - USER [TIME] \"REQUEST\" STATUS BYTES")?;
    Ok(record)
}

fn entry(input: &str) -> IResult<&str, ([Raw<'_>; 10], Flaw)> {
    let (input, (who, timestamp)) = (take_until(" ["), delimited(tag(" ["), is_not("]"), char(']'))).parse(input)?;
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
        Some(text) if text.contains('\\') => Raw::Text(unescape(text)),
        part => part.map_or(Raw::Missing, unless_dash),
    });
    Ok((input, (values, is_cut.then_some("the line is cut short, and its last fields are null"))))
}
