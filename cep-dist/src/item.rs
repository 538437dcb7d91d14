//! What streams carry.

use std::ops::Deref;
use std::sync::Arc;

use cep_core::internal::{Passage, Place, Sightings};
use cep_lang::{Nanos, Value};
use postcard::ser_flavors::Size;
use serde::{Deserialize, Serialize, Serializer};

#[derive(Debug, Serialize, Deserialize)]
pub struct Item {
    pub place: Place,
    /// If it is a match, or is made from one, that match's id.
    pub id: Option<u64>,
    pub body: Body,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Body {
    /// Those that the stream carries.
    Fields(Vec<Value>),
    Match {
        rule: u32,
        start: Nanos,
        fields: Vec<Value>,
    },
    /// What a gate lets through.
    Passed(Vec<Passage>),
    /// A match that was found while these sources were not waited for.
    Without(Vec<usize>, Box<Body>),
    /// An event that came to a shard under an earlier graph, as that shard's rule sees it.
    Seen(Sightings),
}

impl Item {
    pub fn fields(&self) -> &[Value] {
        match self.body.unwrapped().0 {
            Body::Fields(fields) | Body::Match { fields, .. } => fields,
            _ => &[],
        }
    }
}

impl Body {
    /// What it is, and the sources that it was found without.
    pub fn unwrapped(&self) -> (&Body, &[usize]) {
        if let Body::Without(sources, body) = self { (body, sources) } else { (self, &[]) }
    }

    pub fn without(self, sources: Vec<usize>) -> Body {
        if sources.is_empty() { self } else { Body::Without(sources, Box::new(self)) }
    }
}

/// An item that is cheap to hand to many, and knows its size on a link.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Item")]
pub struct Parcel(Arc<(Item, usize)>);

impl Parcel {
    pub fn bytes(&self) -> usize {
        self.0.1
    }
}

impl From<Item> for Parcel {
    fn from(item: Item) -> Parcel {
        let bytes = encoded_size(&item);
        Parcel(Arc::new((item, bytes)))
    }
}

impl Deref for Parcel {
    type Target = Item;
    fn deref(&self) -> &Item {
        &self.0.0
    }
}

impl Serialize for Parcel {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.0.serialize(serializer)
    }
}

pub fn encoded_size(value: &impl Serialize) -> usize {
    postcard::serialize_with_flavor(value, Size::default()).expect("our types have known lengths")
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("our types have known lengths, and a Vec grows")
}
