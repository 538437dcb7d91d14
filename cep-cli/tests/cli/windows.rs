//! Windows event logs. The tests write their own, with each record's XML spelled out where Windows uses templates.

use serde_json::json;

use crate::folder::Folder;

const CHUNK_BYTES: usize = 1 << 16;

/// A chunk that is being written. Names are referred to by their offsets in it.
struct Chunk(Vec<u8>);

impl Chunk {
    fn text(&mut self, text: &str) {
        self.0.extend((text.encode_utf16().count() as u16).to_le_bytes());
        self.0.extend(text.encode_utf16().flat_map(u16::to_le_bytes));
    }

    fn name(&mut self, name: &str) {
        self.0.extend((self.0.len() as u32 + 4).to_le_bytes());
        self.0.extend([0; 6]);
        self.text(name);
        self.0.extend([0; 2]);
    }

    fn value(&mut self, text: &str) {
        self.0.extend([0x05, 0x01]);
        self.text(text);
    }

    /// Writes something after four bytes that give its length, and `more`.
    fn sized(&mut self, more: usize, write: impl FnOnce(&mut Chunk)) {
        let at = self.0.len();
        self.0.extend([0; 4]);
        write(self);
        let length = (self.0.len() - at - 4 + more) as u32;
        self.0[at..at + 4].copy_from_slice(&length.to_le_bytes());
    }

    fn element(&mut self, name: &str, attribute: Option<(&str, &str)>, content: impl FnOnce(&mut Chunk)) {
        self.0.push(if attribute.is_some() { 0x41 } else { 0x01 });
        self.sized(0, |chunk| {
            chunk.name(name);
            if let Some((name, value)) = attribute {
                chunk.sized(0, |chunk| {
                    chunk.0.push(0x06);
                    chunk.name(name);
                    chunk.value(value);
                });
            }
            chunk.0.push(0x02);
            content(chunk);
            chunk.0.push(0x04);
        });
    }
}

/// A chunk with one record.
fn chunk(time: &str, id: &str, data: &[(&str, &str)]) -> Vec<u8> {
    let mut chunk = Chunk([&b"ElfChnk\0"[..], [1_u64; 4].map(u64::to_le_bytes).as_flattened(), &[128]].concat());
    chunk.0.resize(512, 0);
    chunk.0.extend(b"**\0\0");
    chunk.sized(12, |chunk| {
        chunk.0.extend([1, 133_827_984_000_000_000_u64].map(u64::to_le_bytes).as_flattened());
        chunk.0.extend([0x0f, 1, 1, 0]);
        chunk.element("Event", None, |event| {
            event.element("System", None, |system| {
                system.element("Provider", Some(("Name", "Auditing")), |_| {});
                system.element("EventID", Some(("Qualifiers", "0")), |it| it.value(id));
                system.element("TimeCreated", Some(("SystemTime", time)), |_| {});
                system.element("Channel", None, |it| it.value("Security"));
            });
            event.element("EventData", None, |all| {
                data.iter().for_each(|(name, value)| all.element("Data", Some(("Name", name)), |it| it.value(value)))
            });
        });
        chunk.0.push(0);
    });
    let mut bytes = chunk.0;
    bytes.extend_from_within(516..520);
    let ends = [512, bytes.len() as u32].map(u32::to_le_bytes);
    bytes[44..52].copy_from_slice(ends.as_flattened());
    bytes.resize(CHUNK_BYTES, 0);
    bytes
}

fn event_log(promised: u8, chunks: &[Vec<u8>]) -> Vec<u8> {
    let mut header = [&b"ElfFile\0"[..], &[0; 24], &[128, 0, 0, 0, 1, 0, 3, 0, 0, 16, promised]].concat();
    header.resize(4096, 0);
    [header, chunks.concat()].concat()
}

#[test]
fn records_are_flat_and_all_chunks_count_whatever_the_header_promises() {
    let folder = Folder::echoing(
        "timestamp: time, EventID: int, Provider_Name: string, User: string, EventData.Channel: string",
    );
    let later = chunk("2025-01-31T12:00:01Z", "4624", &[("User", "é"), ("Channel", "own"), ("Type", "3")]);
    let earlier = chunk("2025-01-31T12:00:00Z", "4625", &[]);
    let rows = json!([
        ["2025-01-31T12:00:00Z", 4625, "Auditing", null, null],
        ["2025-01-31T12:00:01Z", 4624, "Auditing", "é", "own"]
    ]);
    let log = event_log(1, &[later.clone(), earlier.clone(), vec![0; CHUNK_BYTES], vec![7; CHUNK_BYTES]]);
    for name in ["Security.evtx", "copy.bak"] {
        assert_eq!(folder.file(name, &log).run(name).clean_rows(), rows);
    }

    let log = event_log(4, &[later, vec![7; CHUNK_BYTES], earlier.clone(), earlier[..600].to_vec()]);
    let ran = folder.file("a.evtx", log).run("a.evtx");
    assert_eq!((ran.code, ran.rows()), (1, rows));
    let told = ran.told("a.evtx");
    assert!(told[0].starts_with("a.evtx:2: rejected: a chunk of records is damaged"), "{told:?}");
    assert_eq!(told[1..], ["a.evtx:4: rejected: the input cannot be read from here on: the event log is cut short"]);
}
