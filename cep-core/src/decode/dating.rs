//! Giving each event its time: from its own field, from two fields, or from the events around it.

use cep_lang::plan::{TimeLayout, TypeId};
use cep_lang::{Nanos, SECOND, Value};

use super::record::{Raw, Record};
use super::time::{OUT_OF_RANGE, TimeContext, epoch_unit};
use super::{Decoder, complaint, name_in_record};
use crate::place::NEVER;

/// How the events of a batch got their times.
#[derive(Clone, Copy, Default)]
pub struct Dating {
    /// How many had one of their own.
    pub dated: u32,
    /// The time of the first of those.
    pub first: Option<Nanos>,
    /// Whether an event without one came before that.
    begins_undated: bool,
    /// Whether some time took its year or its hour from the events before.
    pub(super) has_leaned: bool,
}

/// A date and a time of day as one text.
pub fn joined(date: &Raw, clock: &Raw) -> Raw<'static> {
    if [date, clock].into_iter().any(|part| *part == Raw::Missing || *part == Raw::from("")) {
        return Raw::Missing;
    }
    // Parquet and spreadsheets give a date as its midnight.
    let date = date.to_text();
    let date = ["T00:00:00", " 00:00:00"].iter().find_map(|midnight| date.strip_suffix(midnight)).unwrap_or(&date);
    format!("{} {}", date.trim(), clock.to_text().trim()).into()
}

impl Decoder {
    /// Says when the next records arrived.
    pub fn set_arrival(&mut self, time: Nanos) {
        self.converter.times.arrival = time;
    }

    /// What the events so far say about the next ones' times.
    pub fn context(&self) -> TimeContext {
        self.converter.times.context
    }

    /// Goes on as if after other events.
    pub fn set_context(&mut self, context: TimeContext) {
        self.converter.times.context = context;
    }

    /// Goes on after a batch that another decoder read, whose context was `guessed` before and came to be `reached`.
    /// It refuses if the batch would have been read otherwise in its own.
    pub fn catch_up(&mut self, dating: Dating, guessed: TimeContext, reached: TimeContext) -> bool {
        let own = self.context();
        let is_same = own == guessed
            || !(self.keeps_own_time && dating.begins_undated)
                && (!dating.has_leaned || self.converter.times.reads_alike_in(own, guessed));
        match dating.dated {
            1 if is_same => self.set_context(TimeContext { earlier: own.previous, ..reached }),
            2.. if is_same => self.set_context(reached),
            _ => {}
        }
        is_same
    }

    /// Events without a time that stand before an input's first time belong with that. If a batch had such, this is the
    /// context in which to read it again.
    pub fn context_for_beginning(&self, dating: Dating, before: TimeContext) -> Option<TimeContext> {
        let is_needed = self.keeps_own_time && dating.begins_undated && before.previous.is_none();
        let arrival = self.converter.times.arrival;
        dating.first.filter(|_| is_needed).map(|first| TimeContext { previous: Some(first), earlier: None, arrival })
    }

    /// Fills the slots of times that are joined from two fields.
    pub(super) fn join(&self, record: &mut Record) {
        for &[date, clock, own] in &self.schema.joins {
            if record.slots[own] == Raw::Missing {
                record.slots[own] = joined(&record.slots[date], &record.slots[clock]);
            }
        }
    }

    /// The time of the next event, or why it has none.
    #[inline]
    pub(super) fn date(&mut self, event_type: TypeId, record: &Record) -> Result<Nanos, String> {
        let time = match self.own_time(event_type, record) {
            Ok(Some(time)) => time,
            Err(reason) if self.schema.needs_times => return Err(reason),
            Ok(None) | Err(_) => return Ok(self.undated()),
        };
        if time > self.latest {
            return Err(format!("it is dated {}, too far ahead of the wall clock", Value::Time(time)));
        }
        self.converter.times.follow(time);
        self.decoded.dating.dated += 1;
        self.decoded.dating.first.get_or_insert(time);
        Ok(time)
    }

    fn undated(&mut self) -> Nanos {
        let (times, dating) = (&self.converter.times, &mut self.decoded.dating);
        dating.begins_undated |= dating.dated == 0;
        let Some(previous) = times.context.previous.filter(|_| self.keeps_own_time) else {
            return self.first_time.unwrap_or(times.arrival);
        };
        // An input's clock runs on while it is idle.
        let idle = times.arrival.saturating_sub(times.context.arrival);
        previous.saturating_add(if idle >= SECOND { idle } else { 0 }).min(NEVER - 1)
    }

    #[inline]
    fn own_time(&self, event_type: TypeId, record: &Record) -> Result<Option<Nanos>, String> {
        let reading = &self.schema.types[event_type];
        let Some(at) = reading.time_field else { return Ok(None) };
        let (field, raw) = (&reading.declared.fields[at], record.get(reading.field_slots[at]));
        if let (&Raw::Int(count), TimeLayout::Detect) = (raw, &field.layout)
            && let Some(time) = count.checked_mul(epoch_unit(count.unsigned_abs()))
            && time != NEVER
            && time != Nanos::MIN
        {
            return Ok(Some(time));
        }
        match self.converter.convert(raw, &field.ty, &field.layout) {
            Ok(Value::Time(NEVER | Nanos::MIN)) => Err(complaint(field, raw, OUT_OF_RANGE)),
            Ok(Value::Time(time)) => Ok(Some(time)),
            Ok(_) if *raw == Raw::Undated => Ok(None),
            Ok(_) => Err(format!("it has no time: `{}` is missing or empty", name_in_record(field))),
            Err(reason) => Err(complaint(field, raw, reason)),
        }
    }
}
