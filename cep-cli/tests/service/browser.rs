//! Headless Chromium, driven by WebDriver. `$CEP_SHOTS` is a folder for pictures of the pages that are inspected.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::folder::Folder;
use crate::process::{Process, Server, free_address, until};

/// WebDriver's names for these keys.
pub const TAB: char = '\u{e004}';
pub const ENTER: char = '\u{e007}';
const AXE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/tools/node_modules/axe-core/axe.min.js");

pub struct Browser {
    server: Server,
    session: String,
    _driver: Process,
    _folder: Folder,
}

impl Browser {
    pub fn start() -> Browser {
        let (address, folder) = (free_address(), Folder::with_rules(""));
        let port = format!("--port={}", address.split_once(':').unwrap().1);
        let driver = Process::listening(
            &folder,
            "log",
            Command::new("chromedriver").arg(port).env("TMPDIR", folder.path("")),
            &address,
        );
        let quiet = ["gpu", "quic", "background-networking", "component-update", "sync", "dev-shm-usage"]
            .map(|it| format!("--disable-{it}"));
        let more = ["--headless", "--no-first-run"]
            .into_iter()
            .chain(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let options = json!({ "args": Vec::from_iter(more.map(String::from).chain(quiet)) });
        let wanted = json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": options, "goog:loggingPrefs": { "browser": "SEVERE" } } } });
        let server = Server(address);
        let (code, made) = server.post("/session", &wanted.to_string());
        assert_eq!(code, 200, "{made}");
        let session = format!("/session/{}", made["value"]["sessionId"].as_str().unwrap());
        let browser = Browser { server, session, _driver: driver, _folder: folder };
        browser.emulate(1280, "light");
        browser
    }

    /// It fails while a page is on its way, or if an element has just been replaced.
    fn attempt(&self, command: &str, body: Value) -> Result<Value, Value> {
        let (code, mut answer) = self.server.post(&format!("{}/{command}", self.session), &body.to_string());
        if code == 200 { Ok(answer["value"].take()) } else { Err(answer) }
    }

    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.attempt("goog/cdp/execute", json!({ "cmd": command, "params": parameters })).unwrap()
    }

    fn emulate(&self, width: u32, scheme: &str) {
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            json!({ "width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false }),
        );
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
        );
    }

    pub fn open(&self, url: &str) {
        self.attempt("url", json!({ "url": url })).unwrap();
    }

    /// The value of an expression in the page.
    #[track_caller]
    pub fn value(&self, expression: &str) -> Value {
        self.attempt("execute/sync", json!({ "script": format!("return {expression}"), "args": [] })).unwrap()
    }

    /// Waits until the elements that a selector finds have just these texts, in which a `*` stands for any.
    #[track_caller]
    pub fn shows(&self, selector: &str, expected: &[&str]) {
        let script =
            r"return [...document.querySelectorAll(arguments[0])].map(it => it.innerText.replace(/\s+/g, ' ').trim())";
        let fits = |(text, pattern): (&String, &&str)| {
            let pattern = format!("^{}$", Vec::from_iter(pattern.split('*').map(regex::escape)).join(".*"));
            regex::Regex::new(&pattern).unwrap().is_match(text)
        };
        let mut last = Vec::new();
        until(&format!("{selector} shows {expected:?}"), || {
            let texts: Vec<String> = serde_json::from_value(
                self.attempt("execute/sync", json!({ "script": script, "args": [selector] })).ok()?,
            )
            .ok()?;
            if texts.len() == expected.len() && texts.iter().zip(expected).all(fits) {
                return Some(());
            }
            (texts != last).then(|| println!("{selector} shows {texts:?}"));
            last = texts;
            std::thread::sleep(std::time::Duration::from_millis(100));
            None
        });
    }

    #[track_caller]
    fn with_element(&self, (using, value): (&str, &str), command: &str, body: Value) {
        until(&format!("{value} takes a {command}"), || {
            let found = self.attempt("element", json!({ "using": using, "value": value })).ok()?;
            self.attempt(&format!("element/{}/{command}", found.as_object()?.values().next()?.as_str()?), body.clone())
                .ok()
        });
    }

    /// The first link or button that has this text.
    #[track_caller]
    pub fn click(&self, text: &str) {
        self.with_element(
            ("xpath", &format!("(//a | //button | //summary)[normalize-space() = '{text}']")),
            "click",
            json!({}),
        );
    }

    /// Types in the place of what the field of this name has.
    #[track_caller]
    pub fn fill(&self, name: &str, text: &str) {
        self.with_element(("css selector", &format!("[name={name}]")), "clear", json!({}));
        self.with_element(("css selector", &format!("[name={name}]")), "value", json!({ "text": text }));
    }

    pub fn press(&self, keys: &str) {
        let actions = Vec::from_iter(
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({ "type": it, "value": key }))),
        );
        self.attempt("actions", json!({ "actions": [{ "type": "key", "id": "keys", "actions": actions }] })).unwrap();
    }

    /// Presses Tab until the focus is on something with this text.
    #[track_caller]
    pub fn tab_to(&self, text: &str) {
        let is_there = |_| (self.press(&TAB.to_string()), self.value("document.activeElement.innerText") == text).1;
        assert!((0..60).any(is_there), "the keyboard does not reach {text}");
    }

    /// The page must be accessible by the rules of axe-core, and fit its width, on a desk in light and on a phone in dark. It
    /// must have had no error in its script, and no breach of its policy.
    #[track_caller]
    pub fn inspect(&self, name: &str) {
        self.attempt("execute/sync", json!({ "script": std::fs::read_to_string(AXE).unwrap(), "args": [] })).unwrap();
        for (width, scheme) in [(360, "dark"), (1280, "light")] {
            self.emulate(width, scheme);
            let faults = self.value("axe.run({ resultTypes: ['violations'] }).then(it => it.violations.map(it => [it.id, it.nodes[0].html]))");
            let overflow = self.value("document.documentElement.scrollWidth - document.documentElement.clientWidth");
            if let Ok(folder) = std::env::var("CEP_SHOTS") {
                let clip = json!({ "x": 0, "y": 0, "width": width, "height": self.value("document.documentElement.scrollHeight"), "scale": 1 });
                let shot =
                    self.devtools("Page.captureScreenshot", json!({ "captureBeyondViewport": true, "clip": clip }));
                std::fs::write(
                    format!("{folder}/{name}-{width}.png"),
                    BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap(),
                )
                .unwrap();
            }
            assert_eq!((faults, overflow), (json!([]), json!(0)), "{name} at {width}");
        }
        let log = self.attempt("se/log", json!({ "type": "browser" })).unwrap();
        assert_eq!(
            Vec::from_iter(log.as_array().unwrap().iter().filter(|it| it["source"] != "network")),
            [&Value::Null; 0]
        );
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.server.ask("DELETE", &self.session, &[], b"");
    }
}
