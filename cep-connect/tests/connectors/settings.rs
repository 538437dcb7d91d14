use cep_connect::{Endpoint, Mqtt, Nats, SinkKind, SourceKind, Syslog};

use crate::host::parse;

#[test]
fn syslog_has_short_forms() {
    let address = "127.0.0.1:5514".parse().ok();
    assert_eq!(parse("'127.0.0.1:5514'"), Ok(Syslog { udp: address, tcp: address }));
    assert_eq!(parse("'udp://127.0.0.1:5514'"), Ok(Syslog { udp: address, tcp: None }));
    assert_eq!(parse("{ tcp = '127.0.0.1:5514' }"), Ok(Syslog { udp: None, tcp: address }));
}

#[test]
fn mistakes_are_explained_and_secrets_are_not_repeated() {
    let mqtt = |rest| parse::<Mqtt>(&format!("{{ url = 'mqtt://[::1]', {rest} }}")).unwrap_err();
    let nats = |rest| parse::<Nats>(&format!("{{ url = 'nats://h:1', {rest} }}")).unwrap_err();
    for (message, expected) in [
        (parse::<Syslog>("5514").unwrap_err(), "an IP address and a port"),
        (parse::<Syslog>("{}").unwrap_err(), "`udp`, `tcp` or both"),
        (parse::<Endpoint>("'https://me:271828@h/'").unwrap_err(), "{ env = "),
        (parse::<Endpoint>("'ftp://h/271828'").unwrap_err(), "http:// or https://"),
        (parse::<Endpoint>("{ url = 'http://h', token = '271828' }").unwrap_err(), "{ env = "),
        (parse::<Endpoint>("{ url = 'http://h', tokn = '271828' }").unwrap_err(), "unknown field `tokn`"),
        (parse::<Mqtt>("'mqtt://me:271828@h'").unwrap_err(), "topic = "),
        (mqtt("topic = 'a', user = 'me', password = 271828"), "{ env = "),
        (mqtt("topic = 'a', password = { env = 'P' }"), "needs a `user`"),
        (mqtt("topic = 'a/#/b'"), "`#` comes last"),
        (mqtt("topic = 'a', ca = 'ca.pem'"), "mqtts://"),
        (nats("subject = 'a..b'"), "words between dots"),
        (nats("subject = 'a', stream = 'a.b'"), "one word"),
        (nats("subject = 'a', token = { env = 'T' }, credentials = { env = 'C' }"), "only one way"),
    ] {
        assert!(message.contains(expected) && !message.contains("271828"), "{message}");
    }
}

#[test]
fn a_check_finds_what_parsing_cannot() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("text"), "271828").unwrap();
    let webhook = |keys| SinkKind::Webhook(parse(keys).unwrap());
    let filter: Mqtt = parse("{ url = 'mqtt://h', topic = 'a/+' }").unwrap();
    SourceKind::Mqtt(filter.clone()).check(folder.path()).unwrap();
    for (kind, expected) in [
        (SinkKind::Mqtt(filter), "has a wildcard"),
        (SinkKind::File(".".into()), "is a folder"),
        (webhook("{ url = 'http://h', token = { file = 'none' } }"), "cannot read the secret"),
        (webhook("{ url = { file = 'text' } }"), "not a valid"),
        (webhook("{ url = 'https://h', ca = 'text' }"), "none in PEM form"),
        (SinkKind::Nats(parse("{ url = 'nats://h', subject = 'a', credentials = { file = 'text' } }").unwrap()), "JWT"),
    ] {
        let message = kind.check(folder.path()).unwrap_err().to_string();
        assert!(message.contains(expected) && !message.contains("271828"), "{message}");
    }
}
