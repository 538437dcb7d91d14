//! Who may ask, and what becomes of secrets.

use crate::folder::Folder;
use crate::intake::config;
use crate::process::{Process, Server, free_address};
use crate::workload::{ORDERS, order, second};

const TOKEN: &str = "token = { file = \"token\" }\n";

#[test]
fn with_a_token_only_health_is_told_to_strangers() {
    let folder = Folder::with_rules(ORDERS);
    let service = folder.file("token", "sesame\n").file("c.toml", TOKEN.to_owned() + &config("")).serve();
    let code = |method, path, given: &str| {
        service.ask(method, path, &[("Authorization", given)], order("Order", 1, second(0)).as_bytes()).unwrap().0
    };
    for (method, path) in
        [("GET", "/"), ("GET", "/metrics"), ("GET", "/v1/status"), ("POST", "/v1/sources/web"), ("POST", "/v1/reload")]
    {
        let offers = ["", "Bearer sesam", "Basic c2VzYW1l", "Bearer sesame", "Basic YW55OnNlc2FtZQ=="];
        assert_eq!(offers.map(|given| code(method, path, given)), [401, 401, 401, 200, 200], "{path}");
    }
    assert_eq!(service.text("/healthz"), (200, "ok\n".into()));
    assert_eq!(folder.cep("status c.toml").code, 0);
    service.process.stop();
    assert!(!folder.text("log").contains("sesame") && !folder.text("state/store.redb").contains("sesame"));
}

#[test]
fn a_token_can_be_limited_to_sending_reading_or_steering() {
    let (folder, rights) = (Folder::with_rules(ORDERS), ["send", "read", "steer"]);
    let tokens = rights
        .map(|right| (folder.file(right, format!("may-{right}")), format!("tokens.{right}.file = \"{right}\"\n")).1);
    let service = folder.file("c.toml", tokens.concat() + &config("")).serve();
    let codes = |method, path| {
        let body = order("Order", 1, second(0));
        rights.map(|it| {
            service.ask(method, path, &[("Authorization", &format!("Bearer may-{it}"))], body.as_bytes()).unwrap().0
        })
    };
    assert_eq!(codes("POST", "/v1/sources/web"), [200, 403, 403]);
    assert_eq!([codes("GET", "/"), codes("GET", "/metrics"), codes("GET", "/v1/matches")], [[403, 200, 200]; 3]);
    assert_eq!([codes("POST", "/v1/reload"), codes("POST", "/v1/rules/Paid/resume")], [[403, 403, 200]; 2]);
    assert_eq!(service.ask("GET", "/v1/backup", &[("Authorization", "Bearer may-read")], b"").unwrap().0, 403);
    assert_eq!((service.text("/v1/status").0, folder.cep("pause c.toml Paid").code), (401, 0));
}

#[test]
fn an_address_beyond_loopback_needs_a_token_from_outside_the_config() {
    let folder = Folder::with_rules(ORDERS);
    let refusal = |text: String| folder.file("c.toml", text).cep("serve c.toml").err;
    let open = config("").replace("127.0.0.1:0", "0.0.0.0:7400");
    assert_eq!(
        refusal(open),
        "error: in c.toml: others can reach 0.0.0.0:7400, so it needs a token: add token = { env = \"CEP_TOKEN\" }\n"
    );
    let written = "token = \"sesame\"\n".to_owned() + &config("");
    assert_eq!(
        refusal(written),
        "error: in c.toml, line 1: token: give a secret as { env = \"NAME\" } or { file = \"PATH\" }\n"
    );
}

#[test]
fn other_sites_cannot_use_a_browser_to_get_in() {
    let folder = Folder::with_rules(ORDERS);
    let service = folder.file("c.toml", config("")).serve();
    let own = format!("http://{}", service.0);
    let headers = [
        ("Origin", "https://example.com"),
        ("Origin", "null"),
        ("Host", "example.com:7400"),
        ("Origin", &own),
        ("Host", "localhost"),
    ];
    assert_eq!(
        headers.map(|header| service.ask("POST", "/v1/reload", &[header], b"").unwrap().0),
        [403, 403, 403, 200, 200]
    );
}

#[test]
fn tls_is_spoken_in_place_of_plain_http() {
    let (folder, made) =
        (Folder::with_rules(ORDERS), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    folder.file("cert.pem", made.cert.pem()).file("key.pem", made.signing_key.serialize_pem());
    let service =
        folder.file("c.toml", "tls = { cert = \"cert.pem\", key = \"key.pem\" }\n".to_owned() + &config("")).serve();
    assert_eq!(service.ask("GET", "/healthz", &[], b""), None);
    let ran = folder.cep("status c.toml");
    assert!(ran.code == 0 && ran.out.contains("Paid"), "{}", ran.err);
}

#[test]
fn idle_connections_make_room_for_senders() {
    let (folder, server) = (Folder::echoing("id: int"), Server(free_address()));
    folder.file("c.toml", format!("rules = [\"rules.cep\"]\nhttp = \"{}\"\n[sources.web]\nhttp = true", server.0));
    let mut limited = std::process::Command::new("sh");
    limited.args(["-c", "ulimit -n 256 && exec \"$0\" serve c.toml", env!("CARGO_BIN_EXE_cep")]);
    let _service = Process::listening(&folder, "log", &mut limited, &server.0);
    let _idle = Vec::from_iter((0..400).map(|_| std::net::TcpStream::connect(&server.0).unwrap()));
    assert_eq!(server.send("web", "{\"id\": 1}")["records"], 1);
    assert_eq!(folder.text("log").matches("128 connections are open, so each new one closes").count(), 1);
}
