//! Knowing a file again after it was renamed, copied or packed, and finding the one that follows it.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cep_lang::{Nanos, SECOND};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use cep_io::follow::stored::unpacked;

/// How many folders are searched for a file that has left its own.
const FOLDERS: usize = 1000;
/// A date has at least so many digits in a name, and a date with a time so many.
const DATE_DIGITS: usize = 6;
const MOMENT_DIGITS: usize = 14;

/// Fails once a long search is no longer wanted.
pub type Wanted<'w> = &'w dyn Fn() -> io::Result<()>;

/// Where rotation puts its number or date.
#[derive(Clone, Copy, PartialEq)]
enum Naming {
    /// As in `app.log.1` or `app.log-20260101.gz`.
    Suffix,
    /// As in `app.1.log`.
    Infix,
    /// As in `app-20260101.log`, to which the link `current` once led.
    Target,
    /// As in `app.log.gz`.
    Packed,
}

type Listed = (PathBuf, Metadata);

/// A file, by what was read of it. An inode alone would not do: it is used again, and a copy has another.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Mark {
    pub inode: u64,
    /// How many bytes were read, after unpacking.
    pub length: u64,
    pub hash: u64,
}

impl Mark {
    /// That of a file which somebody else reads, only to find the next by.
    pub fn of_unread(file: &File) -> io::Result<Mark> {
        Ok(Mark { inode: file.metadata()?.ino(), length: 0, hash: 0 })
    }

    /// Whether the file begins with what was read, if anything was.
    pub fn fits(&self, mut file: &File, wanted: Wanted) -> io::Result<bool> {
        let mut bytes = unpacked(file.try_clone()?)?.take(self.length);
        let (mut hash, mut buffer) = (Xxh3::new(), vec![0; 1 << 16]);
        loop {
            wanted()?;
            match bytes.read(&mut buffer) {
                Ok(0) => break,
                Ok(count) => hash.update(&buffer[..count]),
                Err(cause) if cause.raw_os_error().is_some() => return Err(cause),
                // It is packed, and damaged.
                Err(_) => break,
            }
        }
        file.rewind()?;
        Ok(self.length > 0 && bytes.limit() == 0 && hash.digest() == self.hash)
    }

    /// Looks at `path`, beside it, and then in the folders nearby.
    pub fn find(&self, path: &Path, wanted: Wanted) -> io::Result<Option<File>> {
        Ok(self.locate(path, wanted)?.map(|(_, file)| file))
    }

    fn locate(&self, path: &Path, wanted: Wanted) -> io::Result<Option<(PathBuf, File)>> {
        let names = Names::of(path);
        let beside = names.folders().flat_map(|folder| list(&folder, |_| true)).chain(describe(path.into()));
        let beside = beside.filter(|(other, about)| about.ino() == self.inode || other == path || names.has(other));
        if let found @ Some(_) = self.first_fit(beside.collect(), path, wanted)? {
            return Ok(found);
        }
        let nearby = names.folders_nearby().flat_map(|folder| list(&folder, |other| names.has(other)));
        self.first_fit(nearby.collect(), path, wanted)
    }

    fn first_fit(&self, mut files: Vec<Listed>, path: &Path, wanted: Wanted) -> io::Result<Option<(PathBuf, File)>> {
        files.sort_by_key(|(other, about)| (about.ino() == self.inode, other != path, about.modified().ok()));
        for (other, about) in files.into_iter().rev() {
            match File::open(&other) {
                Ok(file) if self.length == 0 && about.ino() == self.inode || self.fits(&file, wanted)? => {
                    return Ok(Some((other, file)));
                }
                Err(cause) if about.ino() == self.inode || cause.kind() != io::ErrorKind::PermissionDenied => {
                    return Err(cause);
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// The rotated file that was written next after this one, which is `finished`. There is one only if `path`
    /// was rotated twice in the meantime.
    pub fn successor(&self, finished: &File, path: &Path, wanted: Wanted) -> io::Result<Option<File>> {
        let (names, own) = (Names::of(path), finished.metadata()?);
        let mut folders: Vec<_> = names.folders().collect();
        let mut beside = folders.iter().flat_map(|folder| list(folder, |other| names.has(other)));
        let mut place = beside.find(|(_, about)| about.ino() == own.ino()).map(|(place, _)| place);
        if place.is_none() {
            place = self.locate(path, wanted)?.map(|(place, _)| place);
            folders.extend(place.as_deref().map(folder_of).filter(|folder| !folders.contains(folder)));
        }
        let naming = place
            .as_deref()
            .and_then(|place| names.naming(place))
            .filter(|it| *it != Naming::Packed)
            .unwrap_or(Naming::Suffix);
        // A file that is packed long after it was written has the time of its packing, so a time in the name counts first.
        let (moment, mut files) =
            (place.as_deref().and_then(|place| names.moment(place)), rotated_in(&folders, &names, naming));
        files.retain(|(other, about)| match moment.as_ref().zip(names.moment(other)) {
            Some((own, moment)) => moment > *own,
            None => about.modified().ok() > own.modified().ok(),
        });
        for (other, _) in files.into_iter().filter(|(_, about)| about.ino() != own.ino()) {
            let file = File::open(other)?;
            if !self.fits(&file, wanted)? {
                return Ok(Some(file));
            }
        }
        Ok(None)
    }
}

/// When a file was last written.
pub fn written(about: &Metadata) -> Nanos {
    about.mtime().saturating_mul(SECOND).saturating_add(about.mtime_nsec())
}

/// The oldest rotated file that was written after this time.
pub fn first_after(time: Nanos, path: &Path) -> io::Result<Option<File>> {
    let names = Names::of(path);
    let folders = Vec::from_iter(names.folders());
    let mut files =
        [Naming::Suffix, Naming::Packed].into_iter().flat_map(|naming| rotated_in(&folders, &names, naming));
    files.find(|(_, about)| written(about) > time).map(|(other, _)| File::open(other)).transpose()
}

/// From the oldest on. `app-2.log` may be another program's log, so it counts only if rotation is known to name so.
fn rotated_in(folders: &[PathBuf], names: &Names, naming: Naming) -> Vec<Listed> {
    let mut files =
        Vec::from_iter(folders.iter().flat_map(|folder| list(folder, |other| names.naming(other) == Some(naming))));
    // One that is still being packed has neither its contents nor its time yet.
    let is_whole =
        |other: &Path| other.extension().is_none_or(|ending| ending != "gz") || !other.with_extension("").exists();
    files.retain(|(other, about)| about.len() > 0 && is_whole(other));
    let by_name = files.iter().all(|(other, _)| names.moment(other).is_some());
    files.sort_by_cached_key(|(other, about)| (names.moment(other).filter(|_| by_name), about.modified().ok()));
    files
}

fn folder_of(path: &Path) -> PathBuf {
    path.with_file_name(".")
}

fn describe(path: PathBuf) -> Option<Listed> {
    fs::metadata(&path).ok().filter(Metadata::is_file).map(|about| (path, about))
}

/// Some of a folder's plain files.
fn list(folder: &Path, is_wanted: impl Fn(&Path) -> bool) -> Vec<Listed> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| is_wanted(path)).filter_map(describe).collect()
}

fn name_of(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

/// A path, and what it leads to by symbolic links. The file is rotated beside the last.
struct Names(Vec<PathBuf>);

impl Names {
    fn of(path: &Path) -> Names {
        let target = |link: &PathBuf| Some(link.with_file_name(link.read_link().ok()?));
        Names(std::iter::successors(Some(path.into()), target).take(16).collect())
    }

    fn folders(&self) -> impl Iterator<Item = PathBuf> {
        self.0.iter().map(|path| folder_of(path)).collect::<BTreeSet<_>>().into_iter()
    }

    /// Where logrotate's `olddir` may be: in its folder, or beside that. One with a log of the same name has its own.
    fn folders_nearby(&self) -> impl Iterator<Item = PathBuf> {
        let folders = self.folders().flat_map(|folder| [folder.clone(), folder.join("..")]);
        let entries = folders.flat_map(|folder| fs::read_dir(folder).into_iter().flatten().flatten());
        let nearby = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_file())).take(FOLDERS);
        nearby.map(|entry| entry.path()).filter(|folder| self.0.iter().all(|own| !folder.join(&*name_of(own)).exists()))
    }

    /// How a file is named after this one, if it is.
    fn naming(&self, other: &Path) -> Option<Naming> {
        let other = name_of(other);
        let shape = |name: &str| name.trim_end_matches(".gz").replace(|c: char| c.is_ascii_digit(), "0");
        let is_dated_like = |own: &str| own != other && digits(own).len() >= DATE_DIGITS && shape(own) == shape(&other);
        let stamped = stamps(&other).find(|(live, ..)| self.0.iter().any(|own| name_of(own) == *live));
        let target = self.0[1..].last().filter(|target| is_dated_like(&name_of(target)));
        target.map(|_| Naming::Target).or(stamped.map(|(.., naming)| naming))
    }

    fn has(&self, other: &Path) -> bool {
        self.naming(other).is_some()
    }

    /// The date and time that rotation has put into a name, in digits.
    fn moment(&self, other: &Path) -> Option<String> {
        let other = name_of(other);
        let stamp = stamps(&other).find(|(live, ..)| self.0.iter().any(|own| name_of(own) == *live))?.1;
        Some(digits(stamp)).filter(|digits| digits.len() >= MOMENT_DIGITS)
    }
}

fn digits(text: &str) -> String {
    text.chars().filter(char::is_ascii_digit).collect()
}

/// The names of which this one may be a rotated form.
pub fn live_names(name: &str) -> impl Iterator<Item = String> {
    stamps(name).map(|(live, ..)| live)
}

/// Each way to read a name as another with a number or a date in it.
fn stamps(name: &str) -> impl Iterator<Item = (String, &str, Naming)> {
    let packed = name.strip_suffix(".gz").map(|plain| (plain.to_owned(), "", Naming::Packed));
    let name = name.strip_suffix(".gz").unwrap_or(name);
    let before_ending = name.rfind('.').map(|dot| (name.split_at(dot), Naming::Infix));
    [((name, ""), Naming::Suffix)]
        .into_iter()
        .chain(before_ending)
        .flat_map(|((stem, ending), naming)| {
            let is_stamp = |stamp: &str| {
                stamp.ends_with(|c: char| c.is_ascii_digit())
                    && stamp.chars().all(|c| c.is_ascii_digit() || ".-_T".contains(c))
            };
            let starts = stem.match_indices(['.', '-', '_']).map(|(at, _)| at).filter(move |&at| is_stamp(&stem[at..]));
            starts.map(move |at| ([&stem[..at], ending].concat(), &stem[at..], naming))
        })
        .chain(packed)
}
