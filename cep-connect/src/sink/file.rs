//! Matches as lines of a file, each exactly once. The memo says where the next line would begin, and is stored
//! before any goes elsewhere. So after a crash or a failed write, what was written can be found and skipped.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
// Unlike work on another thread, this cannot go on behind the back of the task that takes this one's place.
use tokio::task::block_in_place;

use super::lines;
use crate::retry::Retry;
use crate::{Health, Outgoing, Outlet};

/// It leaves out the device, whose number may change when the machine restarts.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Memo {
    inode: u64,
    length: u64,
}

struct Writer<O> {
    path: PathBuf,
    outlet: O,
    memo: Option<Memo>,
    /// Kept open, since its reader would see an end otherwise.
    pipe: Option<pipe::Sender>,
}

pub async fn run(path: PathBuf, outlet: impl Outlet<Outgoing>, health: Arc<Health>) {
    let mut writer = Writer { path, memo: postcard::from_bytes(&outlet.memo()).ok(), outlet, pipe: None };
    let mut retry = Retry::new(health);
    // The file appears, or its trouble shows, without waiting for a match.
    if fs::metadata(&writer.path).is_err()
        && let Err(cause) = block_in_place(|| open(&writer.path))
    {
        retry.fail(writer.path.display(), &cause.into());
    }
    while let Some((_, matches)) = writer.outlet.next().await {
        let mut rest = matches.as_slice();
        while let Err(cause) = writer.write(&mut rest).await {
            tokio::time::sleep(retry.fail(writer.path.display(), &cause.into())).await;
        }
        retry.succeed();
    }
}

impl<O: Outlet<Outgoing>> Writer<O> {
    /// Leaves in `matches` those that are not done.
    async fn write(&mut self, matches: &mut &[Outgoing]) -> io::Result<()> {
        if let Some(memo) = self.memo
            && let Some((count, after)) = block_in_place(|| already_written(&self.path, memo, matches))?
        {
            self.done(count, Some(after));
            *matches = &matches[count..];
        }
        if matches.is_empty() {
            return Ok(());
        }
        let memo = match fs::metadata(&self.path).map(|about| about.file_type()) {
            Ok(kind) if kind.is_fifo() => {
                let mut pipe = self.pipe.take().map_or_else(|| open_pipe(&self.path), Ok)?;
                pipe.write_all(&lines(matches)).await?;
                self.pipe = Some(pipe);
                None
            }
            Ok(kind) if !kind.is_file() => {
                block_in_place(|| OpenOptions::new().append(true).open(&self.path)?.write_all(&lines(matches)))?;
                None
            }
            _ => Some(self.append(matches).await?),
        };
        self.done(matches.len(), memo);
        Ok(())
    }

    async fn append(&mut self, matches: &[Outgoing]) -> io::Result<Memo> {
        let (mut file, end) = block_in_place(|| open(&self.path))?;
        if self.memo != Some(end) {
            // The file's name must be as safe as the lines in it.
            block_in_place(|| File::open(self.path.with_file_name("."))?.sync_all())?;
            self.done(0, Some(end));
            self.outlet.flush().await;
        }
        block_in_place(|| {
            file.write_all(&lines(matches))?;
            file.sync_data()?;
            Ok(Memo { length: file.stream_position()?, ..end })
        })
    }

    fn done(&mut self, count: usize, memo: Option<Memo>) {
        self.memo = memo;
        self.outlet.done(count, memo.and_then(|memo| postcard::to_stdvec(&memo).ok()).unwrap_or_default().into());
    }
}

/// Opens it for appending, and ends a line that someone else has left unfinished.
fn open(path: &Path) -> io::Result<(File, Memo)> {
    let mut file = OpenOptions::new().read(true).append(true).create(true).open(path)?;
    let mut last = [b'\n'];
    file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
    if last != [b'\n'] {
        file.write_all(b"\n")?;
    }
    let about = file.metadata()?;
    Ok((file, Memo { inode: about.ino(), length: about.len() }))
}

fn open_pipe(path: &Path) -> io::Result<pipe::Sender> {
    let explained = |cause: io::Error| io::Error::new(cause.kind(), format!("the pipe may have no reader: {cause}"));
    pipe::OpenOptions::new().open_sender(path).map_err(explained)
}

/// How many of the matches follow the memo's place, and where they end. One that is there in part is completed.
fn already_written(path: &Path, memo: Memo, matches: &[Outgoing]) -> io::Result<Option<(usize, Memo)>> {
    let with_inode = |path: PathBuf| {
        let about = fs::metadata(&path).ok().filter(|about| about.is_file() && about.ino() == memo.inode)?;
        Some((path, about.len()))
    };
    let renamed = || fs::read_dir(path.with_file_name(".")).ok()?.flatten().find_map(|entry| with_inode(entry.path()));
    let Some((path, _)) = with_inode(path.into()).or_else(renamed).filter(|&(_, length)| length > memo.length) else {
        return Ok(None);
    };
    let mut reader = BufReader::new(File::open(&path)?);
    reader.seek(SeekFrom::Start(memo.length))?;
    let (mut count, mut after, mut found) = (0, memo, Vec::new());
    while count < matches.len() {
        let (line, start) = (lines(&matches[count..=count]), reader.stream_position()?);
        let steady = &line[..line.len() - 1 - matches[count].unsteady];
        found.clear();
        if reader.by_ref().take(line.len() as u64).read_until(b'\n', &mut found)? == 0 {
            break;
        }
        if let Some(missing) = line.strip_prefix(found.as_slice()) {
            after.length = reader.stream_position()? + missing.len() as u64;
            count += 1;
            if !missing.is_empty() {
                OpenOptions::new().append(true).open(&path)?.write_all(missing)?;
                break;
            }
            continue;
        }
        let is_ours = found.starts_with(steady) && steady.len() + 1 < line.len();
        if !found.ends_with(b"\n") && !is_ours {
            reader.skip_until(b'\n')?;
        } else if !found.ends_with(b"\n") {
            reader.read_until(b'\n', &mut found)?;
        }
        match (is_ours, found.ends_with(b"\n")) {
            (true, true) => (count, after.length) = (count + 1, reader.stream_position()?),
            // It was cut off in the part that has now come out otherwise.
            (true, false) => OpenOptions::new().write(true).open(&path)?.set_len(start)?,
            (false, _) => {}
        }
    }
    reader.get_ref().sync_data()?;
    Ok(Some((count, after)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_whose_events_come_out_otherwise_is_there_once_and_whole() {
        let (folder, json) = (tempfile::tempdir().unwrap(), r#"{"id":1,"events":null}"#);
        let matches = [Outgoing { json: json.into(), unsteady: r#","events":null}"#.len(), ..Outgoing::default() }];
        let after_crash = |text: &str| {
            let path = folder.path().join("out");
            fs::write(&path, text).unwrap();
            let memo = Memo { inode: fs::metadata(&path).unwrap().ino(), length: 0 };
            (already_written(&path, memo, &matches).unwrap().unwrap().0, fs::read_to_string(path).unwrap())
        };
        let whole = "{\"id\":1,\"events\":[{\"step\":1}]}\n";
        assert_eq!(after_crash(whole), (1, whole.into()));
        assert_eq!(after_crash(&whole[..28]), (0, String::new()));
        assert_eq!(after_crash(&whole[..12]), (1, format!("{json}\n")));
    }
}
