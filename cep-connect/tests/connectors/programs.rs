//! Real servers on loopback.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::host::until;

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn command(line: &str, folder: &Path) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
    command.args(words).env("PATH", path).current_dir(folder).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

pub fn run(line: &str, folder: &Path) {
    assert!(command(line, folder).status().unwrap().success(), "{line}");
}

/// Writes `cert.pem` and `key.pem` for 127.0.0.1.
pub fn make_certificate(folder: &Path) {
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem";
    let about = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:false";
    run(&format!("openssl req -x509 {key} {about} -out cert.pem"), folder);
}

/// It is killed when it is dropped.
pub struct Server(Child);

impl Server {
    pub async fn start(line: &str, folder: &Path, port: u16) -> Server {
        let server = Server(command(line, folder).spawn().unwrap());
        until("the server listens", || TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
