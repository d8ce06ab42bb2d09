use serde_json::Value;

use crate::Input;

/// Changes a few values, and keeps the shape. Changes to the text would seldom still parse.
pub fn scramble(document: &mut Value, input: &mut Input<'_>) {
    for _ in 0..input.below(8) {
        let mut value = &mut *document;
        loop {
            let items = value.as_array().map(Vec::len).or(value.as_object().map(|map| map.len()));
            let Some(index) = items.filter(|&count| count > 0).map(|count| input.below(count))
            else {
                break;
            };
            if value.is_array() && input.byte() >= 240 {
                break;
            }
            value = match value {
                Value::Object(map) => map.values_mut().nth(index).unwrap(),
                list => &mut list[index],
            };
        }
        match value {
            Value::Array(items) if input.flag() => items.clear(),
            Value::Array(items) => items.extend(items.clone()),
            Value::Bool(flag) => *flag = !*flag,
            Value::String(text) if input.byte() >= 240 => *text = "x".repeat(70_000),
            Value::String(text) => *text = String::from_utf8_lossy(input.bytes()).into(),
            Value::Number(number) if number.is_u64() => *value = input.number().into(),
            _ if input.byte() >= 240 => *value = Value::Null,
            _ => *value = input.pick(&[0.0, -1.0, 5e-324, 1e-9, 1.0, 1e14, 1e308, -1e308]).into(),
        }
    }
}
