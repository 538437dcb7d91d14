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
    let (log, mut lines) = (Log::of("*.log", Format::Jsonl), Vec::from_iter((0..20_000).map(login)));
    // This one is dated far ahead, and holds up no other.
    lines[1] = login(4_000_000_000);
    let file_of = |second: usize| if second % 100 == 7 { "rare.log" } else { ["a.log", "b.log"][second / 3 % 2] };
    for name in ["rare.log", "a.log", "b.log"] {
        log.append(
            name,
            String::from_iter((0..lines.len()).filter(|at| file_of(*at) == name).map(|at| format!("{}\n", lines[at]))),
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

#[tokio::test(flavor = "multi_thread")]
async fn a_new_log_that_is_named_like_a_rotated_one_is_merged_too() {
    let log = Log::of("*.log", Format::Jsonl);
    log.append("worker.log", login(0) + "\n");
    log.run_until(&[login(0)]).await;
    (1..9).for_each(|second| log.append(["worker.log", "worker-2.log"][second % 2], login(second) + "\n"));
    log.run_until(&Vec::from_iter((0..9).map(login))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_cannot_be_read_or_never_pauses_stops_time_for_no_other() {
    let log = Log::of("*", cep_io::Syntax { multiline: true, ..Format::Lines.into() });
    log.append("bad.gz", [0x1f, 0x8b, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
    log.append("busy", "10:00:00 begins\n");
    log.append("good", "10:00:01 one\n");
    let task = log.start();
    let writing = async {
        loop {
            log.append("busy", "  goes on\n");
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    let is_moving = || log.1.get().pace != Pace::Behind && log.1.get().texts.contains(&"10:00:01 one".into());
    tokio::select! {
        () = writing => {}
        () = until("time moves on", is_moving) => assert!(task.has_failed().await.contains("bad.gz")),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_is_packed_is_not_read_again() {
    for (name, packed_name) in [("app-20260101.log", "app-20260101.log.gz"), ("app.log", "app.log.1.gz")] {
        let log = Log::of("*", Format::Lines);
        log.append(name, "1\n");
        log.run_until(&["1"]).await;
        log.append(packed_name, crate::file_source::packed("1\n2\n"));
        fs::remove_file(log.path(name)).unwrap();
        for _ in 0..2 {
            let task = log.start();
            log.1.receives(&["1", "2"]).await;
            tokio::time::sleep(std::time::Duration::from_secs(3)).await;
            log.1.catches_up_with(&["1", "2"]).await;
            task.kill().await;
        }
    }
}
