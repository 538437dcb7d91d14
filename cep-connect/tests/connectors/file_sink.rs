use std::fs;
use std::ops::Range;

use cep_connect::SinkKind;
use tokio::io::AsyncReadExt;

use crate::host::{Queue, outgoing};
use crate::programs::run;

fn lines(numbers: Range<usize>) -> String {
    numbers.map(|number| outgoing(number).json + "\n").collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn each_match_is_there_once_wherever_writing_stopped() {
    let (folder, kind) = (tempfile::tempdir().unwrap(), SinkKind::File("out".into()));
    let (path, whole) = (folder.path().join("out"), format!("earlier\n{}", lines(0..5)));
    let line = lines(0..1).len();
    for written in [0, 1, line - 1, line, line + 9, 3 * line, 4 * line + 1, 5 * line] {
        fs::write(&path, "earlier").unwrap();
        let queue = Queue::default();
        queue.push((0..5).map(outgoing));
        queue.finish(queue.start(&kind, folder.path())).await;
        queue.forget_what_is_not_flushed();
        fs::write(&path, &whole[.."earlier\n".len() + written]).unwrap();
        queue.finish(queue.start(&kind, folder.path())).await;
        assert_eq!(fs::read_to_string(&path).unwrap(), whole);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn it_follows_rotation_whether_up_or_down() {
    let (folder, kind, queue) = (tempfile::tempdir().unwrap(), SinkKind::File("out".into()), Queue::default());
    let path = |name| folder.path().join(name);
    let task = queue.start(&kind, folder.path());
    queue.push((0..2).map(outgoing));
    queue.drains().await;
    fs::rename(path("out"), path("out.2")).unwrap();
    queue.push((2..4).map(outgoing));
    queue.finish(task).await;
    queue.forget_what_is_not_flushed();
    fs::rename(path("out"), path("out.1")).unwrap();
    queue.push((4..6).map(outgoing));
    queue.finish(queue.start(&kind, folder.path())).await;
    let texts = ["out.2", "out.1", "out"].map(|name| fs::read_to_string(path(name)).unwrap());
    assert_eq!(texts, [lines(0..2), lines(2..4), lines(4..6)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn it_waits_for_its_folder() {
    let (folder, queue) = (tempfile::tempdir().unwrap(), Queue::default());
    queue.push([outgoing(0)]);
    let task = queue.start(&SinkKind::File("later/out".into()), folder.path());
    assert!(task.has_failed().await.contains("later/out"));
    fs::create_dir(folder.path().join("later")).unwrap();
    queue.finish(task).await;
    assert_eq!(fs::read_to_string(folder.path().join("later/out")).unwrap(), lines(0..1));
}

#[tokio::test(flavor = "multi_thread")]
async fn pipes_and_devices_take_matches() {
    let (folder, queue) = (tempfile::tempdir().unwrap(), Queue::default());
    queue.push([outgoing(0)]);
    queue.finish(queue.start(&SinkKind::File("/dev/null".into()), folder.path())).await;
    run("mkfifo pipe", folder.path());
    queue.push((1..6).map(outgoing));
    let task = queue.start(&SinkKind::File("pipe".into()), folder.path());
    assert!(task.has_failed().await.contains("no reader"));
    let mut reader = tokio::net::unix::pipe::OpenOptions::new().open_receiver(folder.path().join("pipe")).unwrap();
    queue.finish(task).await;
    let mut text = String::new();
    reader.read_to_string(&mut text).await.unwrap();
    assert_eq!(text, lines(1..6));
}
