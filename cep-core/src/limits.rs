//! What the engine refuses at run time. The compiler's limits are in `cep_lang::limits`.

/// Objects and arrays inside one another in a record.
pub const RECORD_NESTING: usize = 100;
/// The copies that one block of records may ask for, with "message repeated N times".
pub const COPIES_IN_A_BLOCK: u32 = 500_000;
/// Text that one function may build. Past it, the result is null.
pub const COMPUTED_TEXT_BYTES: usize = 16 << 20;
/// Under `mode all`, the events in all the matches that one event completes for one key.
pub const EVENTS_IN_MATCHES_AT_ONCE: usize = 4_000_000;
/// What attempts and windows may hold, unless the user says otherwise.
pub const DEFAULT_STATE_BYTES: usize = 2 << 30;
/// How late an event of a live source may be and still be repaired, and for how long its records are kept.
pub const DEFAULT_REPAIR: cep_lang::Nanos = 3600 * cep_lang::SECOND;
/// For how many periods `always` goes on without any event, so that one far-off date cannot make windows without end.
pub const SILENT_PERIODS: i64 = 100_000;
