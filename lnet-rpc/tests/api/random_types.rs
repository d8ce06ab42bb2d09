//! Message types that are made up and changed at random. They read and write themselves as serde's
//! derived code does.

use std::{cell::RefCell, fmt};

use fastrand::Rng;
use lnet_rpc::ErrorKind;
use serde::{
    Deserializer, Serializer,
    de::{self, DeserializeSeed, Error as _, IgnoredAny, VariantAccess},
    ser::{SerializeStruct, SerializeTuple},
};

use super::*;

const NAMES: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];

#[derive(Clone, Debug)]
enum Type {
    Unit,
    Bool,
    U8,
    U32,
    I64,
    Float,
    Text,
    Option(Box<Type>),
    List(Box<Type>),
    Tuple(Vec<Type>),
    Struct(Vec<Member>),
    Enum(Vec<Member>),
}

#[derive(Clone, Debug)]
struct Member {
    name: &'static str,
    of: Type,
    /// A field has `#[serde(default)]`, and a variant has no data.
    is_optional: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Value {
    Unit,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
    Option(Option<Box<Value>>),
    List(Vec<Value>),
    /// Without the fields that took their defaults.
    Struct(Vec<(&'static str, Value)>),
    Variant(&'static str, Box<Value>),
}

impl Type {
    fn random(random: &mut Rng, depth: u32) -> Self {
        let inner = |random: &mut Rng| Self::random(random, depth - 1);
        let members = |random: &mut Rng| {
            let count = random.usize(1..5);
            let names = random.choose_multiple(NAMES, count);
            let member = |name| Member { name, of: inner(random), is_optional: random.bool() };
            names.into_iter().map(member).collect()
        };
        match random.u8(if depth == 0 { 0..7 } else { 3..16 }) {
            0 => Self::Unit,
            1 => Self::Bool,
            2 => Self::U8,
            3 => Self::U32,
            4 => Self::I64,
            5 => Self::Float,
            6 => Self::Text,
            7 => Self::Option(Box::new(inner(random))),
            8 => Self::List(Box::new(inner(random))),
            9 => Self::Tuple((0..random.usize(1..4)).map(|_| inner(random)).collect()),
            10..14 => Self::Struct(members(random)),
            _ => Self::Enum(members(random)),
        }
    }

    /// Changes one thing somewhere. Returns whether every old value must still be readable.
    fn change(&mut self, random: &mut Rng) -> bool {
        let is_struct = matches!(self, Self::Struct(_));
        match (&mut *self, random.u8(..8)) {
            (Self::Option(inner) | Self::List(inner), 0..5) => inner.change(random),
            (Self::Tuple(parts), 0..5) => random.choice(parts).unwrap().change(random),
            (Self::Struct(members) | Self::Enum(members), 0..3) => {
                random.choice(members).unwrap().of.change(random)
            }
            (Self::Struct(members) | Self::Enum(members), 3) => {
                random.shuffle(members);
                true
            }
            (Self::Struct(members) | Self::Enum(members), 4 | 5) => {
                let is_free = |name: &&str| members.iter().all(|member| member.name != *name);
                let (name, is_optional) = (NAMES.into_iter().find(is_free).unwrap(), random.bool());
                let member = Member { name, of: Self::random(random, 1), is_optional };
                members.insert(random.usize(..=members.len()), member);
                is_optional || !is_struct
            }
            (Self::Struct(members) | Self::Enum(members), 6) if members.len() > 1 => {
                members.remove(random.usize(..members.len()));
                is_struct
            }
            (Self::U8 | Self::U32, 0..3) => {
                *self = Self::I64;
                true
            }
            (_, 7) => {
                *self = Self::Option(Box::new(self.clone()));
                false
            }
            _ => {
                let depth = random.u32(..2);
                *self = Self::random(random, depth);
                false
            }
        }
    }

    fn value(&self, random: &mut Rng) -> Value {
        match self {
            Self::Unit => Value::Unit,
            Self::Bool => Value::Bool(random.bool()),
            Self::U8 => Value::Integer(random.i64(0..256) >> random.u8(..8)),
            Self::U32 => Value::Integer(random.i64(0..1 << 32) >> random.u8(..32)),
            Self::I64 => Value::Integer(random.i64(..) >> random.u8(..64)),
            Self::Float => Value::Float(f64::from(random.i8(..)) / 4.0),
            Self::Text => Value::Text(random.choice(NAMES).unwrap().into()),
            Self::Option(inner) => Value::Option(random.bool().then(|| inner.value(random).into())),
            Self::List(of) => Value::List((0..random.u8(..4)).map(|_| of.value(random)).collect()),
            Self::Tuple(parts) => Value::List(parts.iter().map(|of| of.value(random)).collect()),
            Self::Struct(fields) => {
                Value::Struct(fields.iter().map(|f| (f.name, f.of.value(random))).collect())
            }
            Self::Enum(variants) => {
                let Member { name, of, is_optional } = random.choice(variants).unwrap();
                let data = if *is_optional { Value::Unit } else { of.value(random) };
                Value::Variant(name, data.into())
            }
        }
    }
}

impl Value {
    /// Whether a receiver that holds `read` has been told nothing that the sender did not say.
    fn means(&self, read: &Self) -> bool {
        match (self, read) {
            (Self::Option(Some(sent)), Self::Option(Some(read))) if sent.means(read) => true,
            (sent, Self::Option(Some(read))) => {
                !matches!(sent, Self::Option(None)) && sent.means(read)
            }
            (Self::Option(Some(sent)), read) => *read != Self::Option(None) && sent.means(read),
            (Self::List(sent), Self::List(read)) => {
                sent.len() == read.len() && sent.iter().zip(read).all(|(a, b)| a.means(b))
            }
            (Self::Struct(sent), Self::Struct(read)) => read.iter().all(|(name, read)| {
                sent.iter().any(|(other, sent)| other == name && sent.means(read))
            }),
            // Nothing is a struct without fields, and the other way round.
            (Self::Unit, Self::Struct(read)) => read.is_empty(),
            (Self::Variant(a, sent), Self::Variant(b, read)) => {
                let has_only_new_fields =
                    matches!((&**sent, &**read), (Self::Struct(_), Self::Unit));
                a == b && (sent.means(read) || has_only_new_fields)
            }
            _ => self == read,
        }
    }
}

struct Typed<'a>(&'a Type, &'a Value);

impl Serialize for Typed<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match (self.0, self.1) {
            (_, Value::Unit) => out.serialize_unit(),
            (_, Value::Bool(value)) => out.serialize_bool(*value),
            (Type::U8, Value::Integer(value)) => out.serialize_u8(*value as u8),
            (Type::U32, Value::Integer(value)) => out.serialize_u32(*value as u32),
            (_, Value::Integer(value)) => out.serialize_i64(*value),
            (_, Value::Float(value)) => out.serialize_f64(*value),
            (_, Value::Text(value)) => out.serialize_str(value),
            (Type::Option(of), Value::Option(value)) => {
                value.as_ref().map(|value| Typed(of, value)).serialize(out)
            }
            (Type::List(of), Value::List(values)) => {
                out.collect_seq(values.iter().map(|value| Typed(of, value)))
            }
            (Type::Tuple(parts), Value::List(values)) => {
                let mut tuple = out.serialize_tuple(parts.len())?;
                for (of, value) in parts.iter().zip(values) {
                    tuple.serialize_element(&Typed(of, value))?;
                }
                tuple.end()
            }
            (Type::Struct(fields), Value::Struct(values)) => {
                let mut out = out.serialize_struct("", fields.len())?;
                for (field, (name, value)) in fields.iter().zip(values) {
                    out.serialize_field(name, &Typed(&field.of, value))?;
                }
                out.end()
            }
            (Type::Enum(variants), Value::Variant(name, data)) => {
                let index = variants.iter().position(|variant| variant.name == *name).unwrap();
                let Member { of, is_optional, .. } = &variants[index];
                if *is_optional {
                    return out.serialize_unit_variant("", index as u32, name);
                }
                out.serialize_newtype_variant("", index as u32, name, &Typed(of, data))
            }
            other => panic!("{other:?}"),
        }
    }
}

impl<'de> DeserializeSeed<'de> for &Type {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        match self {
            Type::Unit => <()>::deserialize(from).map(|()| Value::Unit),
            Type::Bool => bool::deserialize(from).map(Value::Bool),
            Type::U8 => u8::deserialize(from).map(|value| Value::Integer(value.into())),
            Type::U32 => u32::deserialize(from).map(|value| Value::Integer(value.into())),
            Type::I64 => i64::deserialize(from).map(Value::Integer),
            Type::Float => f64::deserialize(from).map(Value::Float),
            Type::Text => String::deserialize(from).map(Value::Text),
            Type::Option(_) => from.deserialize_option(self),
            Type::List(_) => from.deserialize_seq(self),
            Type::Tuple(parts) => from.deserialize_tuple(parts.len(), self),
            Type::Struct(fields) => from.deserialize_struct("", &NAMES[..fields.len()], self),
            Type::Enum(variants) => from.deserialize_enum("", &NAMES[..variants.len()], self),
        }
    }
}

impl<'de> de::Visitor<'de> for &Type {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }

    fn visit_none<E: de::Error>(self) -> Result<Value, E> {
        matches!(self, Type::Option(_)).then_some(Value::Option(None)).ok_or(E::custom("None"))
    }

    fn visit_some<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        let Type::Option(of) = self else { return Err(D::Error::custom("Some")) };
        Ok(Value::Option(Some(of.deserialize(from)?.into())))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut from: A) -> Result<Value, A::Error> {
        let mut next = |of: &Type| from.next_element_seed(of).transpose();
        let mut needed = |of: &Type| next(of).unwrap_or(Err(A::Error::custom("too short")));
        Ok(match self {
            Type::Tuple(parts) => Value::List(parts.iter().map(needed).collect::<Result<_, _>>()?),
            Type::Struct(fields) => {
                let fields = fields.iter().map(|field| Ok((field.name, needed(&field.of)?)));
                Value::Struct(fields.collect::<Result<_, A::Error>>()?)
            }
            Type::List(of) => {
                Value::List(std::iter::from_fn(|| next(of)).collect::<Result<_, _>>()?)
            }
            _ => return Err(A::Error::custom("a sequence")),
        })
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut from: A) -> Result<Value, A::Error> {
        let Type::Struct(fields) = self else { return Err(A::Error::custom("a map")) };
        let mut values = Vec::new();
        while let Some(field) = from.next_key_seed(Name(fields))? {
            match field {
                Some(field) => values.push((field.name, from.next_value_seed(&field.of)?)),
                None => _ = from.next_value::<IgnoredAny>()?,
            }
        }
        let is_missing = |field: &&Member| values.iter().all(|(name, _)| *name != field.name);
        match fields.iter().filter(is_missing).find(|field| !field.is_optional) {
            Some(field) => Err(A::Error::missing_field(field.name)),
            None => Ok(Value::Struct(values)),
        }
    }

    fn visit_enum<A: de::EnumAccess<'de>>(self, from: A) -> Result<Value, A::Error> {
        let Type::Enum(variants) = self else { return Err(A::Error::custom("an enum")) };
        let (variant, data) = from.variant_seed(Name(variants))?;
        let Member { name, of, is_optional } = variant.ok_or(A::Error::custom("no variant"))?;
        let data = match is_optional {
            true => data.unit_variant().map(|()| Value::Unit),
            false => data.newtype_variant_seed(of),
        };
        Ok(Value::Variant(name, data?.into()))
    }
}

/// Finds a member by its name or by its place.
struct Name<'a>(&'a [Member]);

impl<'a, 'de> DeserializeSeed<'de> for Name<'a> {
    type Value = Option<&'a Member>;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Self::Value, D::Error> {
        from.deserialize_identifier(self)
    }
}

impl<'a> de::Visitor<'_> for Name<'a> {
    type Value = Option<&'a Member>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a name")
    }

    fn visit_u64<E>(self, index: u64) -> Result<Self::Value, E> {
        Ok(self.0.get(index as usize))
    }

    fn visit_str<E>(self, name: &str) -> Result<Self::Value, E> {
        Ok(self.0.iter().find(|member| member.name == name))
    }
}

thread_local! {
    /// The types of the caller and of the server.
    static TYPES: RefCell<(Type, Type)> = const { RefCell::new((Type::Unit, Type::Unit)) };
    static READ: RefCell<Value> = const { RefCell::new(Value::Unit) };
}

struct Probe(Value);

impl Request for Probe {
    const NAME: &'static str = "probe";
    type Reply = ();
}

impl Serialize for Probe {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        TYPES.with_borrow(|(of, _)| Typed(of, &self.0).serialize(out))
    }
}

impl<'de> Deserialize<'de> for Probe {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        TYPES.with_borrow(|(_, of)| of.deserialize(from).map(Self))
    }
}

#[tokio::test(start_paused = true)]
async fn a_changed_type_never_gives_a_wrong_value() {
    let keep = async |Probe(value), _| {
        READ.set(value);
        Ok(())
    };
    let (pair, mut refused) = (Pair::new(Endpoint::builder().handle(keep)).await, 0);
    for seed in 0..10_000 {
        let random = &mut Rng::with_seed(seed);
        let old = Type::random(random, 3);
        let (mut new, changes) = (old.clone(), random.u8(..3));
        let is_compatible = (0..changes).filter(|_| !new.change(random)).count() == 0;
        let sent = old.value(random);
        let story = format!("seed {seed}: {sent:?}\nof {old:?}\nas {new:?}");
        TYPES.set((old, new));
        match pair.call(&Probe(sent.clone())).await {
            Ok(()) => READ.with_borrow(|read| {
                assert!(sent.means(read) && (changes > 0 || sent == *read), "{story}\nis {read:?}");
            }),
            Err(error) => {
                // A field that was removed and added again has changed its type.
                assert!(!is_compatible || changes > 1, "{story}\n{error}");
                assert_eq!(error.kind(), ErrorKind::Encoding, "{story}");
                refused += 1;
            }
        }
    }
    assert!((1000..5000).contains(&refused), "{refused}");
}
