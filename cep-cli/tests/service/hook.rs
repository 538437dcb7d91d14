//! A webhook that keeps what it takes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::process::until;

#[derive(Default)]
struct State {
    /// Each with its `Idempotency-Key`.
    taken: Vec<(String, Value)>,
    /// A body that has this in it is answered with 400.
    refuses: Option<&'static str>,
}

#[derive(Clone)]
pub struct Hook {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Hook {
    pub fn start() -> Hook {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hook = Hook { url: format!("http://{}", listener.local_addr().unwrap()), state: Arc::default() };
        let own = hook.clone();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = own.answer(stream)));
        hook
    }

    fn answer(&self, stream: TcpStream) -> Option<()> {
        let (mut stream, mut head) = (BufReader::new(stream), String::new());
        while stream.read_line(&mut head).ok()? > 2 {}
        let header = |name| head.lines().find_map(|line| line.strip_prefix(name));
        let (key, mut body) = (header("idempotency-key: ")?, vec![0; header("content-length: ")?.parse().ok()?]);
        stream.read_exact(&mut body).ok()?;
        let (body, mut state) = (String::from_utf8(body).unwrap(), self.state.lock().unwrap());
        let is_refused = state.refuses.is_some_and(|text| body.contains(text));
        if !is_refused && state.taken.iter().all(|(known, _)| known != key) {
            state.taken.push((key.into(), body.parse().unwrap()));
        }
        let status = if is_refused { "400 No" } else { "204 OK" };
        write!(stream.get_mut(), "HTTP/1.1 {status}\r\nconnection: close\r\n\r\n").ok()
    }

    pub fn refuse(&self, text: Option<&'static str>) {
        self.state.lock().unwrap().refuses = text;
    }

    /// Waits until it has taken so many, each counted once.
    #[track_caller]
    pub fn bodies(&self, count: usize) -> Vec<Value> {
        let bodies = || Vec::from_iter(self.state.lock().unwrap().taken.iter().map(|(_, body)| body.clone()));
        until(&format!("the webhook has {count} bodies"), || Some(bodies()).filter(|all| all.len() >= count))
    }
}
