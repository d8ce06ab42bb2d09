//! What `lnetctl` prints, as JSON.

use lnet_core::{Error, ErrorKind};
use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, StrInput};
use serde_json::{Map, Value};

/// Converts one of `lnetctl`'s listings. An empty one, as when there is no route, gives null.
pub fn to_json(yaml: &str) -> Result<Value, Error> {
    let value = next_value(&mut Parser::new_from_str(yaml)).map_err(|error| {
        Error::new(
            ErrorKind::Protocol,
            format!("lnetctl printed something other than YAML: {error}"),
        )
    })?;
    Ok(value.unwrap_or_default())
}

/// Gives `None` at the end of a list, a map or the text.
fn next_value<'a>(parser: &mut Parser<'a, StrInput<'a>>) -> Result<Option<Value>, ScanError> {
    let Some((event, _)) = parser.next_event().transpose()? else { return Ok(None) };
    Ok(match event {
        Event::StreamStart | Event::DocumentStart(_) => next_value(parser)?,
        Event::Scalar(text, ScalarStyle::Plain, ..) => Some(match &*text {
            "" | "~" => Value::Null,
            "true" | "True" => true.into(),
            "false" | "False" => false.into(),
            text => text.parse().map_or_else(|_| text.into(), Value::Number),
        }),
        Event::Scalar(text, ..) => Some(text.into()),
        Event::SequenceStart(..) => {
            let items = std::iter::from_fn(|| next_value(parser).transpose());
            Some(items.collect::<Result<_, _>>()?)
        }
        Event::MappingStart(..) => {
            let mut map = Map::new();
            while let Some(key) = next_value(parser)? {
                let key = key.as_str().map_or_else(|| key.to_string(), String::from);
                map.insert(key, next_value(parser)?.unwrap_or_default());
            }
            Some(map.into())
        }
        _ => None,
    })
}
