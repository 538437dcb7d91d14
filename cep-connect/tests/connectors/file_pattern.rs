use std::fs;

use cep_connect::Pace;
use cep_io::Format;

use crate::file_source::Log;
use crate::host::until;

fn login(second: usize) -> String {
    format!(r#"{{"ts":{},"user":"{:0200}"}}"#, 1_700_000_000 + second, 0)
}

#[tokio::test(flavor = "multi_thread")]
async fn files_come_and_go() {
    let log = Log::of("*/*.log", Format::Lines);
    let task = log.start();
    assert_eq!(task.has_failed().await, "no file fits its pattern yet");
    log.append("a/0.log", "one\n");
    log.append("a/0.txt", "no log\n");
    log.1.catches_up_with(&["one"]).await;
    log.append("b/0.log", "two\nwithout a line break");
    log.1.catches_up_with(&["one", "two"]).await;
    fs::remove_dir_all(log.path("b")).unwrap();
    log.1.receives(&["one", "two", "without a line break"]).await;
    until("the file is forgotten", || !log.1.get().position.windows(7).any(|name| name == b"b/0.log")).await;
    task.kill().await;
    fs::rename(log.path("a"), log.path("c")).unwrap();
    log.append("c/0.log", "three\n");
    let task = log.start();
    log.1.receives(&["one", "two", "without a line break", "three"]).await;
    assert_eq!(log.1.get().envelopes, ["a/0.log", "b/0.log", "b/0.log", "c/0.log"]);
    assert_eq!(task.health.problem(), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn backlogs_are_merged_by_time_through_crashes() {
    let (log, lines) = (Log::of("*.log", Format::Jsonl), Vec::from_iter((0..20_000).map(login)));
    let file_of = |second: usize| if second % 100 == 7 { "rare.log" } else { ["a.log", "b.log"][second / 3 % 2] };
    for name in ["rare.log", "a.log", "b.log"] {
        log.append(
            name,
            String::from_iter((0..lines.len()).filter(|at| file_of(*at) == name).map(|at| login(at) + "\n")),
        );
    }
    log.1.get().hangs = true;
    for _ in 0..2 {
        let before = log.1.get().texts.len();
        let task = log.start();
        until("more is stored", || log.1.get().texts.len() > before).await;
        assert_eq!(log.1.get().pace, Pace::Behind);
        task.kill().await;
    }
    log.1.get().hangs = false;
    log.run_until(&lines).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs logrotate"]
async fn a_rotated_file_that_fits_is_not_read_again() {
    let rotates = async |file, directives| {
        let (log, lines) = (Log::of(file, Format::Lines), ["1", "2", "3", "4", "5", "6"]);
        let settles = async |count| {
            log.1.receives(&lines[..count]).await;
            tokio::time::sleep(std::time::Duration::from_secs(3)).await;
            log.1.catches_up_with(&lines[..count]).await;
        };
        log.append("", "1\n");
        let task = log.start();
        log.1.catches_up_with(&lines[..1]).await;
        for count in 2..=3 {
            log.rotate(directives, lines[count - 1]);
            settles(count).await;
        }
        task.kill().await;
        lines[3..].iter().for_each(|line| log.rotate(directives, line));
        let _task = log.start();
        settles(6).await;
    };
    tokio::join!(
        rotates("*.log", "extension .log"),
        rotates("*.log", "extension .log\ncopytruncate"),
        rotates("app.log*", "compress\ndelaycompress"),
        rotates("app.log*", "copytruncate"),
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn logs_with_numbers_are_each_read_and_a_second_name_is_not() {
    let log = Log::of("*.log", Format::Jsonl);
    log.append("worker.log", login(0) + "\n");
    std::os::unix::fs::symlink("worker.log", log.path("z.log")).unwrap();
    let _task = log.start();
    log.1.catches_up_with(&[login(0)]).await;
    log.append("worker-1.log", login(1) + "\n");
    log.1.receives(&[login(0), login(1)]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_path_that_becomes_a_pattern_is_not_read_again() {
    let (path, mut pattern) = (Log::new(Format::Lines), Log::of("*.log", Format::Lines));
    path.append("", "1\n");
    path.run_until(&["1"]).await;
    fs::rename(path.path(""), pattern.path("")).unwrap();
    pattern.1 = path.1;
    pattern.append("", "2\n");
    pattern.run_until(&["1", "2"]).await;
}
